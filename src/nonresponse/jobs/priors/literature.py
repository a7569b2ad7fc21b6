"""The `prior literature` job."""

from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, Unpack

import pandas as pd

from nonresponse.data.frames import to_frame
from nonresponse.fieldwork.priors.meta_analysis import pool_studies
from nonresponse.fieldwork.priors.studies import read_studies
from nonresponse.findings import Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.read import read
from nonresponse.io.write import write_csv
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.job_file import JobSource, get_input_paths
from nonresponse.jobs.keywords import PriorLiteratureKeywords
from nonresponse.jobs.priors.result import PriorResult
from nonresponse.jobs.priors.settings import LiteratureSettings
from nonresponse.reporting.page import ReportSection
from nonresponse.reporting.priors import LITERATURE_METHOD, build_studies_section

_TEXT_COLUMNS = ("variable", "level", "reference", "study")


@dataclass(kw_only=True, repr=False, eq=False)
class LiteratureResult(PriorResult):
    """The result of `prior_literature`.

    Attributes
    ----------
    prior : DataFrame
        The mean and sd of each coefficient.
    studies : DataFrame
        Each published effect as a log odds ratio per unit. `between_sd` is its variable's sd between studies, if that
        can be estimated.

    Examples
    --------
    >>> table = pd.DataFrame({"variable": ["age"], "coef": [0.2], "se": [0.05], "per": [10]})
    >>> nr.prior_literature(table).studies["coefficient"].tolist()
    [0.02]
    """

    job = "prior literature"
    studies: pd.DataFrame

    def get_file_writers(self) -> dict[str, FileWriter]:
        return super().get_file_writers() | {"coefficients.csv": partial(write_csv, self.studies)}

    def _build_extra_sections(self) -> list[ReportSection]:
        return [build_studies_section(self.studies)]


@declare_job(LiteratureSettings)
def prior_literature(file: Any, **settings: Unpack[PriorLiteratureKeywords]) -> LiteratureResult:
    """Pool published effects into a prior by random-effects meta-analysis.

    Parameters
    ----------
    file : path or DataFrame
        One row per coefficient or odds ratio, with its standard error or confidence limits.

    Returns
    -------
    LiteratureResult
        The prior, and each effect on the prior's scale.

    Examples
    --------
    >>> table = pd.DataFrame({"study": ["A", "B"], "variable": "age", "coef": [0.01, 0.03], "se": 0.005})
    >>> nr.prior_literature(table).prior["mean"].round(3).tolist()
    [0.02]
    """
    parsed = LiteratureSettings.parse(settings)
    findings = Findings()
    is_path = isinstance(file, str | PathLike)
    frame = read(file, columns=_TEXT_COLUMNS, text=_TEXT_COLUMNS) if is_path else to_frame(file)
    effects = read_studies(frame, findings, outcome=parsed.outcome, confidence=parsed.confidence, se_of=parsed.se_of)
    prior, studies = pool_studies(effects, findings)
    return LiteratureResult(
        settings=parsed,
        findings=findings,
        source=JobSource(get_input_paths({"file": file})),
        joint_prior=prior,
        method=LITERATURE_METHOD,
        studies=studies,
    ).log_findings()
