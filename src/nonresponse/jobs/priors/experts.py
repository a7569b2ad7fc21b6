"""The `prior experts` job."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from nonresponse._runtime.messages import format_count
from nonresponse.fieldwork.priors.answers import read_answers
from nonresponse.fieldwork.priors.expert_pooling import compute_expert_coefficients, pool_expert_coefficients
from nonresponse.fieldwork.priors.workbook_reader import resolve_sources
from nonresponse.findings import Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.write import write_csv
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.job_file import JobSource, get_input_paths
from nonresponse.jobs.keywords import PriorExpertsKeywords
from nonresponse.jobs.priors.result import PriorResult
from nonresponse.jobs.priors.settings import ExpertSettings
from nonresponse.models.linear.prior import Prior
from nonresponse.reporting.expert_opinions import build_experts_section
from nonresponse.reporting.page import ReportPage, ReportSection
from nonresponse.reporting.priors import format_expert_method


@dataclass(kw_only=True, repr=False, eq=False)
class ExpertsResult(PriorResult):
    """The result of `prior_experts`.

    Attributes
    ----------
    prior : DataFrame
        The mean and sd of each coefficient.
    coefficients : DataFrame
        Each expert's coefficients per unit, with the expert's attributes.
    experts : DataFrame
        The attributes of each expert, indexed by name.

    Examples
    --------
    >>> len(nr.prior_experts(nr.simulate_experts(size=8), baseline=24).experts)
    8
    """

    job = "prior experts"
    coefficients: pd.DataFrame
    experts: pd.DataFrame

    def build_page(self) -> ReportPage:
        # The default subject lists the input files, which are often named after their experts.
        return replace(super().build_page(), subject="The experts are not named here")

    def get_file_writers(self) -> dict[str, FileWriter]:
        return super().get_file_writers() | {"coefficients.csv": partial(write_csv, self.coefficients)}

    def _build_extra_sections(self) -> list[ReportSection]:
        return [build_experts_section(self.coefficients, self.experts, self.prior)]


@declare_job(ExpertSettings)
def prior_experts(files: Any, **settings: Unpack[PriorExpertsKeywords]) -> ExpertsResult:
    """Pool experts' answers into a prior.

    Parameters
    ----------
    files : path, DataFrame or list
        Returned questionnaires, or tables with the columns expert, variable, level and rate, or change and per.
        A path may be a directory, or a pattern such as "returned/*.xlsx".

    Returns
    -------
    ExpertsResult
        The prior, and each expert's coefficients.

    Examples
    --------
    >>> result = nr.prior_experts(nr.simulate_experts(), baseline=24)
    >>> result.prior["level"].head(2).tolist()
    ['suburban', 'urban']
    """
    parsed = ExpertSettings.parse(settings)
    findings = Findings()
    sources = resolve_sources(files)
    answers, experts = read_answers(sources, findings, baseline=parsed.baseline, small_rates=parsed.small_rates)
    coefficients = compute_expert_coefficients(answers, findings)
    table = pool_expert_coefficients(
        coefficients, answers, findings, pseudo_size=parsed.pseudo_size, min_sd=parsed.min_sd
    )
    experts = experts[experts.index.isin(coefficients["expert"])]
    input_paths = get_input_paths({"files": sources}) if all(isinstance(source, Path) for source in sources) else {}
    return ExpertsResult(
        settings=parsed,
        findings=findings,
        source=JobSource(input_paths),
        joint_prior=Prior.of(table, source=format_count(len(experts), "expert")),
        method=format_expert_method(parsed.pseudo_size, parsed.min_sd),
        coefficients=coefficients.merge(experts, left_on="expert", right_index=True, suffixes=("", "_of_expert")),
        experts=experts,
    ).log_findings()
