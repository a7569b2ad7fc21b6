"""Trim calibrated weights by solving the calibration again with a limit on each weight."""

from dataclasses import replace
from typing import Any

import numpy as np

from nonresponse._linalg.arrays import FloatArray, safe_divide
from nonresponse._linalg.newton import LINEAR
from nonresponse._runtime.messages import format_list
from nonresponse.data.suppression import format_case_count
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.calibration import infeasibility
from nonresponse.weighting.calibration.block import BlockCalibration
from nonresponse.weighting.calibration.calibrator import (
    NEGATIVE_WEIGHTS,
    CalibrationBlock,
    CalibrationOutput,
    Calibrator,
    check_nonnegative,
)
from nonresponse.weighting.calibration.margin import format_total
from nonresponse.weighting.calibration.problem import CALIBRATION_TOLERANCE, CalibrationProblem

RELAXED_LIMITS = "the trimming limits were widened to meet the totals"
_SLACK = 1e-8


class Trimmer:
    """Keep the weights between `lower` and `upper`, in `unit`. `fit` must precede `transform_block`."""

    def __init__(self, calibrator: Calibrator, lower: float, upper: float, unit: str) -> None:
        self.calibrator = calibrator
        self.lower = lower
        self.upper = upper
        self.unit = unit
        self._case_matrix = calibrator.controls.expand_matrix()
        # The limits as weights or, unless `unit` is "absolute", as multiples of the mean weight.
        self._limits = (lower, upper)

    def fit(self, calibrated: CalibrationOutput, findings: Findings) -> FloatArray:
        """Return the full sample's trimmed weights. Raise `InputError` if they cannot meet the totals."""
        weights = calibrated.input_weights
        has_weight = weights > 0
        if self.unit in ("median", "percentile"):
            self._limits = self._convert_limits(calibrated.weights[has_weight])
        problem = self._build_problem(calibrated, np.ones(len(weights)))
        solution = problem.solve(calibrated.coefficients)
        self._block_calibration = BlockCalibration(problem, solution)
        if not _exceeds_limits(problem, calibrated.weights):
            findings.add_note(FindingCode.NO_WEIGHTS_TRIMMED, "No weight was outside the limits of --trim.")
            return calibrated.weights
        if not solution.meets_totals:
            raise self._make_infeasible_error(problem)
        check_nonnegative(weights * solution.factors)
        min_weight, max_weight = self._compute_weight_limits(problem.target_totals[0], int(has_weight.sum()))
        # The clip only removes rounding error.
        trimmed_weights = np.where(has_weight, np.clip(weights * solution.factors, min_weight, max_weight), 0.0)
        _report_trimming(calibrated.weights[has_weight], trimmed_weights[has_weight], min_weight, max_weight, findings)
        self._report_violated_bounds(solution.factors[has_weight], findings)
        return trimmed_weights

    def transform_block(
        self, calibrated: CalibrationBlock, counts: FloatArray
    ) -> tuple[FloatArray, list[frozenset[str]]]:
        """Return the replicates' trimmed weights and fallbacks: solved together where possible, and else singly."""
        input_weights = calibrated.input_weights
        with np.errstate(all="ignore"):
            limits = self._compute_factor_limits(input_weights, counts, calibrated.target_totals[:, :1])
            factors, _, is_regular = self._block_calibration.solve(input_weights, calibrated.target_totals, limits)
            weights = input_weights * factors
        is_regular &= calibrated.is_regular & (weights.min(axis=1) >= 0)
        fallbacks = [frozenset[str]()] * len(weights)
        for row in np.flatnonzero(~is_regular).tolist():
            weights[row], replicate_fallbacks = self._transform_replicate(calibrated.get_replicate(row), counts[row])
            fallbacks[row] = frozenset(replicate_fallbacks)
        return weights, fallbacks

    def _transform_replicate(self, calibrated: CalibrationOutput, counts: FloatArray) -> tuple[FloatArray, set[str]]:
        """Return a replicate's trimmed weights, and the fallbacks that they needed."""
        if calibrated.problem is None:
            return calibrated.weights, set()
        weights = calibrated.calibrated_weights
        fallbacks = set()
        problem = self._build_problem(calibrated, counts)
        if _exceeds_limits(problem, weights):
            solution = problem.solve(calibrated.coefficients)
            if not solution.meets_totals:
                _, _, solution = problem.relax_bounds()
                fallbacks.add(RELAXED_LIMITS)
            if solution.meets_totals:
                weights = calibrated.input_weights * solution.factors
        if self.calibrator.family == LINEAR and weights.min() < 0:
            fallbacks.add(NEGATIVE_WEIGHTS)
        return weights + calibrated.fixed_weights, fallbacks

    def describe(self) -> str:
        """Return the sentence for the report's methods section."""
        if self.upper == np.inf:
            limits = f"at least {self.lower:g}"
        elif self.lower:
            limits = f"between {self.lower:g} and {self.upper:g}"
        else:
            limits = f"at most {self.upper:g}"
        units = {"absolute": "", "percentile": " in percentiles of the untrimmed weights"}
        unit = units.get(self.unit, f" times the {self.unit} weight")
        constraints = "those totals" if self.calibrator.totals.margins else "their total"
        return f"The weights were trimmed to {limits}{unit}, keeping {constraints}."

    def _compute_weight_limits(self, weight_total: Any, case_count: Any) -> tuple[Any, Any]:
        unit = 1.0 if self.unit == "absolute" else weight_total / case_count
        return self._limits[0] * unit, self._limits[1] * unit

    def _convert_limits(self, weights: FloatArray) -> tuple[float, float]:
        """Return the limits as multiples of the mean of `weights`.

        Replicates keep these ratios: a quantile moves in jumps, which a jackknife would magnify.
        """
        relative_weights = weights / weights.mean()
        if self.unit == "median":
            median = float(np.median(relative_weights))
            return self.lower * median, self.upper * median
        lower, upper = np.percentile(relative_weights, [self.lower, self.upper]).tolist()
        # The slack keeps rounding error from trimming the weights that equal a percentile.
        return lower * (1 - _SLACK) if self.lower else 0.0, upper * (1 + _SLACK) if self.upper < 100 else np.inf

    def _make_infeasible_error(self, problem: CalibrationProblem) -> InputError:
        is_percentile = self.unit == "percentile"
        limits = self._limits if is_percentile else (self.lower, self.upper)
        given_limits = list(limits if self.lower else limits[1:])
        error = infeasibility.make_infeasible_error(self.calibrator.controls, problem, "--trim", given_limits)
        if not is_percentile:
            return error
        return InputError(f"With the percentiles as multiples of the mean weight (--trim-unit mean): {error}")

    def _compute_factor_limits(
        self, weights: FloatArray, counts: FloatArray, weight_totals: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each case's lowest and highest factor. A case that counts twice may weigh twice as much."""
        is_counted = (weights > 0) & (counts > 0)
        case_counts = np.vecdot(counts, is_counted)[..., None]
        min_weights, max_weights = self._compute_weight_limits(weight_totals, case_counts)
        factor_per_weight = np.divide(counts, weights, out=np.ones(weights.shape), where=is_counted)
        lower_limits = np.where(is_counted & (self.lower > 0), min_weights * factor_per_weight, -np.inf)
        return lower_limits, np.where(is_counted, max_weights * factor_per_weight, np.inf)

    def _build_problem(self, calibrated: CalibrationOutput, counts: FloatArray) -> CalibrationProblem:
        """Add limits on each case's factor to the calibration."""
        assert calibrated.problem is not None
        weights = calibrated.input_weights
        limits = np.column_stack(self._compute_factor_limits(weights, counts, calibrated.problem.target_totals[:1]))
        return replace(calibrated.problem, matrix=self._case_matrix, weights=weights, limits=limits)

    def _report_violated_bounds(self, factors: FloatArray, findings: Findings) -> None:
        min_factor, max_factor = self.calibrator.bounds
        is_outside = (factors < min_factor * (1 - CALIBRATION_TOLERANCE)) | (
            factors > max_factor * (1 + CALIBRATION_TOLERANCE)
        )
        if is_outside.any():
            findings.add_warning(
                FindingCode.TRIMMING_OVERRIDES_BOUNDS,
                f"--trim and --bounds cannot both hold for {format_case_count(is_outside.sum(), 'respondent')}. Their "
                "weights are within --trim, so their factors are outside --bounds.",
            )


def _exceeds_limits(problem: CalibrationProblem, calibrated_weights: FloatArray) -> bool:
    factors = safe_divide(calibrated_weights, problem.weights, 1.0)
    return bool(((factors < problem.limits[:, 0]) | (factors > problem.limits[:, 1])).any())


def _report_trimming(
    weights: FloatArray, trimmed_weights: FloatArray, min_weight: float, max_weight: float, findings: Findings
) -> None:
    clauses = []
    for side, limit in (("upper", max_weight), ("lower", min_weight)):
        if count := np.isclose(trimmed_weights, limit, rtol=1e-12, atol=0).sum():
            clauses.append(f"{format_case_count(count, 'weight')} at the {side} limit of {format_total(limit)}")
    moved_share = np.abs(trimmed_weights - weights).sum() / 2 / trimmed_weights.sum()
    findings.add_note(
        FindingCode.WEIGHTS_TRIMMED,
        f"Trimming held {format_list(clauses) or 'no weight at a limit'}, and moved {moved_share:.1%} of the total.",
    )
