"""The `simulate weighting` job: compare weighting methods on a population whose true values are known."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from nonresponse._runtime.memory import check_memory
from nonresponse._runtime.messages import format_count
from nonresponse._runtime.parallel import get_thread_count
from nonresponse.data.frames import to_frame
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.jobs.checkpoint import CheckpointStore
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.keywords import SimulateWeightingKeywords
from nonresponse.jobs.simulate_weighting.result import WeightingStudyResult
from nonresponse.jobs.simulate_weighting.settings import WeightingStudySettings
from nonresponse.simulation.weighting.default_mechanisms import build_default_mechanisms
from nonresponse.simulation.weighting.measures import PerformanceMeasures
from nonresponse.simulation.weighting.mechanisms import ResponseMechanism, check_mechanism, read_mechanism
from nonresponse.simulation.weighting.population import StudyPopulation
from nonresponse.simulation.weighting.recipes import build_recipes
from nonresponse.simulation.weighting.tasks import list_tasks, stack_outputs
from nonresponse.simulation.weighting.trial import TrialRunner

_DEFAULT_SAMPLE_SIZE = 1000
_MAX_REPLICATE_WEIGHT_COUNT = 100_000_000
# Five arrays from each trial, their stacked copies, and the four that `PerformanceMeasures` derives.
_BYTES_PER_ESTIMATE = 14 * 8


@declare_job(WeightingStudySettings)
def simulate_weighting(data: Any, **settings: Unpack[SimulateWeightingKeywords]) -> WeightingStudyResult:
    """Draw samples, simulate their response, weight them in several ways, and compare the results with the truth.

    Parameters
    ----------
    data : pandas.DataFrame or polars.DataFrame
        One row per member of the population. It is not modified.

    Returns
    -------
    WeightingStudyResult
        The bias, variance and coverage of each weighting under each response mechanism.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> age = rng.uniform(18, 90, 2000)
    >>> people = pd.DataFrame({"age": age, "income": age + rng.normal(0, 10, 2000)})
    >>> study = nr.simulate_weighting(
    ...     people, predictors="age", outcomes="income", mechanism={"by_age": "logit: z(age)"},
    ...     models="logit", methods="inverse", samples=5, replicates=0,
    ... )
    >>> study.summary.sort_values("rms_bias")["method"].tolist()
    ['inverse', 'none']
    """
    parsed = WeightingStudySettings.parse(settings)
    frame = to_frame(data)
    findings = Findings()
    groups = build_recipes(parsed)
    weightings = [weighting for group in groups for weighting in group]
    sample_size = _resolve_sample_size(parsed, len(frame))
    columns = TypedColumns(frame, parsed, findings)
    population = StudyPopulation.from_columns(columns, parsed.predictors, parsed.outcomes, findings)
    mechanisms = _read_mechanisms(columns, population, parsed, findings)
    for mechanism in mechanisms:
        check_mechanism(mechanism, sample_size, parsed.predictors, findings)
    mechanism_texts = {mechanism.name: mechanism.text for mechanism in mechanisms}
    parsed = parsed.model_copy(update={"mechanism": mechanism_texts, "size": sample_size})

    truth = population.compute_true_values()
    _check_study_memory(parsed, sample_size, len(mechanisms) * len(weightings) * len(truth))
    checkpoint = CheckpointStore(parsed, population, [mechanism.propensity for mechanism in mechanisms])
    tasks = list_tasks(parsed.samples, len(mechanisms), len(groups))
    trials = TrialRunner.from_population(population, mechanisms, groups, sample_size, parsed.seed)
    outputs = checkpoint.run_tasks(trials, tasks, "Samples", findings)

    performances = []
    for mechanism_index, mechanism in enumerate(mechanisms):
        labels = pd.DataFrame(
            [(mechanism.name, weighting.name, weighting.method) for weighting in weightings],
            columns=["mechanism", "model", "method"],
        )
        performances.append(PerformanceMeasures(stack_outputs(tasks, outputs, mechanism_index), truth, labels))
    return WeightingStudyResult(
        settings=parsed,
        findings=findings,
        results=pd.concat([performance.build_results() for performance in performances], ignore_index=True),
        summary=pd.concat([performance.build_summary() for performance in performances], ignore_index=True),
        mechanisms={mechanism.name: mechanism for mechanism in mechanisms},
        recipes=weightings,
        size=sample_size,
        population_size=population.size,
        suppressed_outcomes=population.find_suppressed_outcomes(),
        checkpoint=checkpoint,
    ).log_findings()


def _resolve_sample_size(settings: WeightingStudySettings, population_size: int) -> int:
    size = settings.size or min(_DEFAULT_SAMPLE_SIZE, population_size // 2)
    if not MIN_RESPONDENT_COUNT <= size <= population_size:
        raise InputError(
            f"The population has {format_count(population_size, 'row')}, too few for samples of "
            f"{max(size, MIN_RESPONDENT_COUNT):,} drawn without replacement. Use a smaller --size or a larger file."
        )
    if size * settings.replicates > _MAX_REPLICATE_WEIGHT_COUNT:
        raise InputError(
            f"--size times --replicates may be up to {_MAX_REPLICATE_WEIGHT_COUNT:,}. Use fewer replicates."
        )
    return size


def _read_mechanisms(
    columns: TypedColumns, population: StudyPopulation, settings: WeightingStudySettings, findings: Findings
) -> list[ResponseMechanism]:
    texts = settings.mechanism
    if not texts:
        texts = build_default_mechanisms(population.predictors, population.outcomes, settings.response_rate)
        findings.add_note(
            FindingCode.DEFAULT_MECHANISMS,
            "No --mechanism was given, so they were built from the predictors. The report has the formulas.",
        )
    return [read_mechanism(name, text, columns, settings.response_rate) for name, text in texts.items()]


def _check_study_memory(settings: WeightingStudySettings, size: int, estimates_per_sample: int) -> None:
    required_bytes = settings.samples * estimates_per_sample * _BYTES_PER_ESTIMATE
    if not settings.cluster:
        concurrent_task_count = min(get_thread_count(settings.jobs), settings.samples)
        required_bytes += concurrent_task_count * size * settings.replicates * np.dtype(float).itemsize
    check_memory(
        required_bytes,
        f"{settings.samples:,} samples of {size:,} cases with {settings.replicates:,} replicates",
        "Lower --samples, --size, --replicates or --jobs, or give fewer --outcomes or --models.",
    )
