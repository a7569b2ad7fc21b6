"""The `simulate designs` job: find the design and sample size that estimate a logit best."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import pandas as pd

from nonresponse._runtime.memory import check_memory
from nonresponse._runtime.parallel import check_cluster, get_thread_count, run_tasks
from nonresponse.data.frames import to_frame
from nonresponse.data.typed import TypedColumns
from nonresponse.design.sampling_cells import BandingRule
from nonresponse.findings import Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.jobs.checkpoint import CheckpointStore, StudyResult
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.keywords import SimulateDesignsKeywords
from nonresponse.jobs.sample.settings import DesignStudySettings
from nonresponse.reporting.design_study import build_design_study_page, summarize_design_study
from nonresponse.reporting.page import ReportPage
from nonresponse.simulation.designs.populations import LogitPopulation, generate_population, read_population
from nonresponse.simulation.designs.spec import DesignStudySpec
from nonresponse.simulation.designs.study import DesignStudy, DesignStudyTables

# A predictor, an outcome, and each unit's cell in the designs' layouts.
_BYTES_PER_GENERATED_UNIT = 48
# An estimate and its standard error, their concatenated copies, and the temporaries of `compute_performance`.
_BYTES_PER_ESTIMATE = 64


@dataclass(kw_only=True, repr=False, eq=False)
class DesignStudyResult(StudyResult):
    """The result of `simulate_designs`.

    Attributes
    ----------
    results : pandas.DataFrame
        Bias, standard error, RMSE, coverage and feasibility for each population, design, size, estimator and
        coefficient, with their Monte Carlo standard errors.
    recommendations : pandas.DataFrame
        The best plan for each population.
    keys : list of str
        The columns that identify a population.

    Examples
    --------
    >>> result = nr.simulate_designs(odds_ratio=2, prevalence=0.3, x_mean=6, designs="srs", sizes=100, samples=20)
    >>> result.keys
    ['odds_ratio', 'prevalence', 'x_mean', 'x_sd']
    """

    job = "simulate designs"
    settings: DesignStudySettings
    results: pd.DataFrame
    recommendations: pd.DataFrame
    keys: list[str]

    def format_summary(self) -> str:
        return "\n".join(summarize_design_study(self._get_tables()))

    def build_page(self) -> ReportPage:
        return build_design_study_page(self._get_tables())

    def get_file_writers(self) -> dict[str, FileWriter]:
        return self.get_csv_writers(["results", "recommendations"])

    def _get_tables(self) -> DesignStudyTables:
        return DesignStudyTables(make_study_spec(self.settings), self.results, self.recommendations, self.keys)


@declare_job(DesignStudySettings)
def simulate_designs(frame: Any = None, **settings: Unpack[SimulateDesignsKeywords]) -> DesignStudyResult:
    """Draw many samples by each design and size, fit a logit to each, and compare it with the population's.

    Parameters
    ----------
    frame : pandas.DataFrame or polars.DataFrame, optional
        One row per unit of a complete population. By default, populations are generated.

    Returns
    -------
    DesignStudyResult
        The performance of each plan, and the best plan for each population.

    Examples
    --------
    >>> result = nr.simulate_designs(odds_ratio=2, prevalence=0.3, x_mean=6, designs="srs", sizes=[50, 400], samples=50)
    >>> result.recommendations["size"].tolist()
    [400]
    """
    parsed = DesignStudySettings.parse(settings)
    frame = None if frame is None else to_frame(frame)
    parsed.check_population(None if frame is None else len(frame))
    check_cluster(parsed.cluster)
    spec = make_study_spec(parsed)
    findings = Findings()
    if frame is None:
        populations = _generate_populations(parsed, spec)
        checkpoint = CheckpointStore(parsed)
    else:
        populations = [read_population(TypedColumns(frame, parsed, findings), spec, findings)]
        checkpoint = CheckpointStore(parsed, *populations[0].list_data_arrays())
    study = DesignStudy(populations, spec)
    study.check_plans()
    if not parsed.cluster:
        _check_study_memory(parsed, len(populations[0].coefficient_names))
    tables = study.build_tables(checkpoint.run_tasks(study.run_task, study.list_tasks(), "Simulating", findings))
    return DesignStudyResult(
        settings=parsed,
        findings=findings,
        results=tables.results,
        recommendations=tables.recommendations,
        keys=tables.keys,
        checkpoint=checkpoint,
    ).log_findings()


def make_study_spec(settings: DesignStudySettings) -> DesignStudySpec:
    """Convert the job's settings to the parameters of the study."""
    return DesignStudySpec(
        designs=settings.designs,
        sizes=settings.sizes,
        estimators=settings.estimators,
        sample_count=settings.samples,
        min_cell_count=settings.least_per_cell,
        banding=BandingRule(settings.bands, settings.band_cuts),
        seed=settings.seed,
        target_rmse=settings.precision,
        min_feasible_percent=settings.least_feasible,
        population_size=settings.population_size,
        response=settings.response,
        respondent_codes=settings.respondent,
        predictors=settings.predictors,
        strata=settings.strata,
    )


def _generate_populations(settings: DesignStudySettings, spec: DesignStudySpec) -> list[LogitPopulation]:
    grid = settings.expand_grid()
    unit_count = len(grid) * settings.population_size
    remedy = "Lower --population-size, or give fewer values of --odds-ratio, --prevalence, --x-mean and --x-sd."
    check_memory(unit_count * _BYTES_PER_GENERATED_UNIT, f"populations of {unit_count:,} units in all", remedy)
    return list(run_tasks(partial(generate_population, spec=spec), grid, settings.jobs))


def _check_study_memory(settings: DesignStudySettings, coefficient_count: int) -> None:
    concurrent_task_count = min(get_thread_count(settings.jobs), len(settings.designs) * len(settings.sizes))
    estimate_count = concurrent_task_count * settings.samples * len(settings.estimators) * coefficient_count
    check_memory(
        estimate_count * _BYTES_PER_ESTIMATE,
        f"{settings.samples:,} samples with {coefficient_count:,} coefficients each",
        "Lower --samples or --jobs, or give fewer --estimators.",
    )
