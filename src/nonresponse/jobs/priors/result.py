"""The base class of the results of the prior jobs."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pandas as pd

from nonresponse.io.atomic import FileWriter, write_text
from nonresponse.io.write import write_csv
from nonresponse.jobs.result import JobResult
from nonresponse.models.linear.prior import PRIOR_FILE_NAME, Prior
from nonresponse.reporting.page import ReportPage, ReportSection
from nonresponse.reporting.priors import build_prior_page, format_prior_summary


@dataclass(kw_only=True, repr=False, eq=False)
class PriorResult(JobResult):
    """A prior and its report. The result itself can be passed as `prior=`, which includes any correlations.

    Attributes
    ----------
    prior : DataFrame
        The mean and sd of each coefficient, as in prior.csv.
    method : str
        A paragraph that describes how the prior was computed.

    Examples
    --------
    >>> result = nr.prior_experts(nr.simulate_experts(), baseline=24)
    >>> result.prior["variable"].iloc[0]
    'area'
    """

    _table_note: ClassVar[str] = ""
    joint_prior: Prior
    method: str

    @property
    def prior(self) -> pd.DataFrame:
        return self.joint_prior.table

    def format_summary(self) -> str:
        return format_prior_summary(self.joint_prior, self._select_published_rows())

    def get_file_writers(self) -> dict[str, FileWriter]:
        return {
            PRIOR_FILE_NAME: partial(write_text, self.joint_prior.to_json()),
            "prior.csv": partial(write_csv, self.prior),
        }

    def build_page(self) -> ReportPage:
        return build_prior_page(
            self.joint_prior,
            self._select_published_rows(),
            title=f"Prior from {self.job.removeprefix('prior ')}",
            table_note=self._table_note,
            extra_sections=self._build_extra_sections(),
            method=self.method,
        )

    def _select_published_rows(self) -> pd.DataFrame:
        """Return the rows of `prior` that the report may disclose."""
        return self.prior

    def _build_extra_sections(self) -> list[ReportSection]:
        """Return the report sections that are specific to the prior's source."""
        return []
