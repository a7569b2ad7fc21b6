"""Compare the sample, before and after weighting, with its reference."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, safe_divide
from nonresponse._runtime.messages import format_list
from nonresponse.data.features import Features
from nonresponse.data.frames import stack_columns
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.design.replicate_weights import ReplicateWeights
from nonresponse.evaluation.metrics import compute_auc
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.weighting.bias_analysis.analysis import MAX_NEGLIGIBLE_DIFFERENCE
from nonresponse.weighting.pipeline import FittedPipeline
from nonresponse.weighting.reference.reader import ReferenceSample
from nonresponse.weighting.reference.step import FittedReferenceAdjustment
from nonresponse.weighting.sample import SurveySample

_COLUMNS = [
    *("variable", "level", "cases", "reference_cases"),
    *("sample", "reference", "weighted", "sd", "gap_before", "gap_after"),
]


@dataclass(frozen=True, kw_only=True)
class ReferenceComparison:
    """How the sample compares with the reference.

    `table` has a row for each level, and one with the level "" for a number's mean. `model` predicts being in the
    sample, and `auc` is its out-of-fold AUC, or NaN without a model.
    """

    table: pd.DataFrame
    description: str
    is_population: bool
    model: PropensityModel | None
    auc: float


def compare_with_reference(
    sample: SurveySample, pipeline: FittedPipeline, findings: Findings
) -> ReferenceComparison | None:
    """Return the comparison under the final weights, or None without a reference. Warn of the gaps that remain."""
    reference: ReferenceSample | None = sample.reference
    if reference is None:
        return None
    steps = [step for step in pipeline.steps.values() if isinstance(step, FittedReferenceAdjustment)]
    if not steps:
        raise InputError("--reference needs a nonresponse.ReferenceAdjustment among the steps of the pipeline.")
    table = _build_table(reference, pipeline.full_sample.final_weights)
    _report_residual_imbalance(table, findings)
    return ReferenceComparison(
        table=table,
        description=reference.description,
        is_population=reference.is_population,
        model=steps[-1].adjuster.model,
        auc=_compute_membership_auc(steps[-1], sample, reference),
    )


def scale_to_same_total(weights: ReplicateWeights, target: ReplicateWeights) -> ReplicateWeights:
    """Return `weights` with the total of `target` in each replicate, so that their estimates of totals compare."""

    def scale_weights(values: FloatArray, target_values: FloatArray) -> FloatArray:
        return values * float(target_values.sum() / values.sum())

    return replace(
        weights,
        full_sample=scale_weights(weights.full_sample, target.full_sample),
        get_replicate=lambda index: scale_weights(weights.get_replicate(index), target.get_replicate(index)),
    )


def _build_table(reference: ReferenceSample, final_weights: FloatArray) -> pd.DataFrame:
    stacked = reference.stacked_weights
    weights = {
        "sample": stacked.sample,
        "reference": stacked.reference,
        "weighted": np.concatenate([final_weights, np.zeros(len(reference.weights))]),
    }
    counts = {"cases": (stacked.sample > 0).astype(float), "reference_cases": (stacked.reference > 0).astype(float)}
    if reference.is_population and reference.weights.sum() >= len(final_weights):
        counts["reference_cases"] = stacked.reference * reference.weights.sum()
    parts = []
    for name, values in reference.variables.items():
        features = Features.from_values({name: values})
        variable_parts = [_compare_means(numbers, weights, counts) for _, numbers in features.iter_numeric()]
        for _, categories in features.iter_as_categorical():
            part = {key: categories.count_cases(column) / column.sum() for key, column in weights.items()}
            # A level that the reference lacks has a gap too.
            shares = np.where(part["reference"] % 1 > 0, part["reference"], part["sample"])
            part["sd"] = np.sqrt(np.maximum(shares * (1 - shares), 0))
            part["level"] = np.array(categories.labels, object)
            variable_parts.append(part | {key: categories.count_cases(column) for key, column in counts.items()})
        parts += [part | {"variable": np.full(len(part["level"]), name, object)} for part in variable_parts]
    for part in parts:
        part["gap_before"] = safe_divide(part["sample"] - part["reference"], part["sd"])
        part["gap_after"] = safe_divide(part["weighted"] - part["reference"], part["sd"])
    table = stack_columns(parts, _COLUMNS)
    return table.round(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, np.int64))


def _compare_means(
    values: FloatArray, weights: dict[str, FloatArray], counts: dict[str, FloatArray]
) -> dict[str, np.ndarray]:
    is_known = ~np.isnan(values)
    known = values[is_known]
    row = {key: np.average(known, weights=column[is_known]) for key, column in weights.items()}
    row["sd"] = np.sqrt(np.average((known - row["reference"]) ** 2, weights=weights["reference"][is_known]))
    row |= {key: column[is_known].sum() for key, column in counts.items()}
    return {key: np.array([value]) for key, value in row.items()} | {"level": np.array([""], object)}


def _compute_membership_auc(step: FittedReferenceAdjustment, sample: SurveySample, reference: ReferenceSample) -> float:
    adjuster = step.adjuster
    if adjuster.model is None:
        return np.nan
    cases = step.cases
    is_sample = np.arange(len(cases)) < cases.sample_size
    weights = np.concatenate([sample.base_weights, cases.reference_weights])
    patterns = reference.features.patterns[cases.rows]
    return compute_auc(adjuster.oof_propensity, is_sample, weights, patterns, adjuster.folds)


def _report_residual_imbalance(table: pd.DataFrame, findings: Findings) -> None:
    is_large = table[["cases", "reference_cases"]].max(axis=1) >= MIN_DISCLOSED_COUNT
    rows = table[is_large & (table["gap_after"].abs() > MAX_NEGLIGIBLE_DIFFERENCE)]
    if len(rows):
        names = (rows["variable"] + " = " + rows["level"]).str.removesuffix(" = ")
        findings.add_warning(
            FindingCode.RESIDUAL_IMBALANCE,
            f"After weighting, the sample still differs from the reference by over {MAX_NEGLIGIBLE_DIFFERENCE} "
            f"standard deviations in {format_list(names)}.",
        )
