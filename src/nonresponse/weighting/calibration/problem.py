"""The calibration problem: find factors, within bounds and limits, that make the weights meet the control totals."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from nonresponse._linalg import newton
from nonresponse._linalg.arrays import BoolArray, FloatArray, safe_divide
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.newton import BOUNDED_LOGIT, LINEAR, RAKING
from nonresponse._linalg.solver import NO_LIMITS, solve_coefficients

# Relative to the total or, for a numeric variable, to its standard deviation times the population size.
CALIBRATION_TOLERANCE = 1e-8
_RELAXATION_FACTORS = (1.1, 1.25, 1.5, 2.0, 4.0, np.inf)
# Relative to the population size.
_RIDGE = 1e-4
# Under tight limits a Newton step may release only one row from its limit, so small problems get more rounds.
_ITERATIONS_PER_ROUND = 20
_ROUND_COUNT_RANGE = (5, 100)
_MAX_ROW_ROUNDS = 1e5


class CalibrationSolution(NamedTuple):
    factors: FloatArray
    coefficients: FloatArray
    achieved_totals: FloatArray
    meets_totals: bool


@dataclass(frozen=True)
class CalibrationProblem:
    """A calibration of `weights` to a target total for each column of `matrix`, within a relative tolerance.

    `bounds` apply to all factors. `limits` is empty, or has each row's minimum and maximum factor. Only the
    coefficients of the `free` columns are solved for.
    """

    matrix: DesignMatrix
    family: int
    weights: FloatArray
    target_totals: FloatArray
    is_level: BoolArray
    tolerances: FloatArray
    bounds: tuple[float, float]
    limits: FloatArray = field(default_factory=lambda: NO_LIMITS)
    free: BoolArray | None = field(default=None, kw_only=True)

    def solve(self, start: FloatArray | None = None) -> CalibrationSolution:
        """Solve for the factors, from the coefficients `start` and, if that fails, from the default start."""
        if self.find_unreachable_totals().any():
            unadjusted = self._make_solution(np.ones(len(self.weights)), np.zeros(self.matrix.column_count))
            return unadjusted._replace(meets_totals=False)
        if self.has_one_margin:
            ratios = safe_divide(self.target_totals, self.matrix.compute_totals(self.weights), 1.0)
            if ratios.min() > 0:
                return self._make_solution(ratios[self.matrix.onehot_indices[:, 0]], np.zeros(self.matrix.column_count))
        solution = self._run_solver(start, 0.0)
        return solution if solution.meets_totals or start is None else self._run_solver(None, 0.0)

    def solve_penalized(self) -> CalibrationSolution:
        """Return ridge-penalized factors, which keep the weight total and approximate the other totals."""
        return self._run_solver(None, _RIDGE)

    def widen_bounds(self, relaxation: float) -> CalibrationProblem:
        """Return the problem with its limits, or else its bounds, widened by the factor `relaxation`."""
        if len(self.limits):
            return replace(
                self, limits=self.limits * [1 / relaxation, relaxation] if relaxation < np.inf else NO_LIMITS
            )
        family = RAKING if self.family == BOUNDED_LOGIT and relaxation == np.inf else self.family
        low, high = self.bounds
        return replace(self, family=family, bounds=(low / relaxation if low > 0 else low, high * relaxation))

    def relax_bounds(self) -> tuple[float, CalibrationProblem, CalibrationSolution]:
        """Return the smallest feasible relaxation factor, or else the largest, with its problem and solution."""
        for relaxation in _RELAXATION_FACTORS if len(self.limits) or self.is_bounded else _RELAXATION_FACTORS[-1:]:
            problem = self.widen_bounds(relaxation)
            solution = problem.solve()
            if solution.meets_totals:
                break
        return relaxation, problem, solution

    @property
    def fixes_weight_total(self) -> bool:
        """Whether the first target must be met. If not, it only scales the weights before they are calibrated."""
        return bool(np.isfinite(self.tolerances[0]))

    def with_weight_total(self, total: float) -> CalibrationProblem:
        """Return the problem with the weight total fixed at `total`."""
        return replace(
            self,
            target_totals=np.append(total, self.target_totals[1:]),
            tolerances=np.append(CALIBRATION_TOLERANCE, self.tolerances[1:]),
            free=None if self.free is None else np.append(True, self.free[1:]),
        )

    @property
    def is_bounded(self) -> bool:
        return self.bounds[0] > 0 or self.bounds[1] < np.inf

    def compute_total_ranges(self) -> tuple[FloatArray, FloatArray]:
        """Return the minimum and maximum total that each level could have, ignoring the other totals."""
        min_weights, max_weights = self._compute_weight_range()
        return self.matrix.compute_totals(min_weights), self.matrix.compute_totals(max_weights)

    def _compute_weight_range(self) -> list[FloatArray]:
        """Return the minimum and maximum calibrated weight of each row."""
        factors = (np.clip(bound, *self.limits.T) if len(self.limits) else bound for bound in self.bounds)
        return [
            np.multiply(self.weights, factor, out=np.zeros(len(self.weights)), where=self.weights > 0)
            for factor in factors
        ]

    def _is_infeasibility_certificate(self, direction: FloatArray) -> bool:
        """Return whether no allowed weights attain the linear combination `direction` of the target totals."""
        min_weights, max_weights = self._compute_weight_range()
        scores = self.matrix @ direction
        active_scores = scores[self.weights > 0]
        # Shifting by a multiple of the intercept keeps the maximum finite when the weights are unbounded.
        if not self.fixes_weight_total:
            shift = 0.0
        elif np.isinf(max_weights).any():
            shift = float(active_scores.max())
        elif np.isinf(min_weights).any():
            shift = float(active_scores.min())
        else:
            shift = 0.0
        scores -= shift
        max_combination = scores @ np.where(scores > 0, max_weights, np.where(scores < 0, min_weights, 0.0))
        return bool(max_combination < direction @ self.target_totals - shift * self.target_totals[0])

    def find_unreachable_totals(self) -> BoolArray:
        """Return a mask of the levels, and the weight total, whose target is outside its attainable range."""
        if not (len(self.limits) or self.is_bounded):
            return np.zeros(self.matrix.column_count, bool)
        min_totals, max_totals = self.compute_total_ranges()
        tolerances = self.compute_absolute_tolerances(self.target_totals)
        is_count = self.is_level | (np.arange(self.matrix.column_count) == 0)
        return np.asarray(
            is_count & ((self.target_totals < min_totals - tolerances) | (self.target_totals > max_totals + tolerances))
        )

    def compute_absolute_tolerances(self, target_totals: FloatArray) -> FloatArray:
        """Return the tolerances of `target_totals`, which may have a row for each replicate."""
        return np.asarray(self.tolerances * np.where(self.is_level, np.abs(target_totals), target_totals[..., :1]))

    @property
    def has_one_margin(self) -> bool:
        """Whether one margin's totals fix the factors, whatever the family. It may have thousands of cells."""
        return self.matrix.dense.shape[1] == self.matrix.onehot_indices.shape[1] == 1 and not len(self.limits)

    def _run_solver(self, start: FloatArray | None, ridge: float) -> CalibrationSolution:
        # The solver gets weights and targets that sum to 1, so that the result does not depend on their scales.
        weight_total = self.weights.sum()
        population_size = self.target_totals[0]
        scale = population_size / weight_total
        low = self.bounds[0] / scale
        high = self.bounds[1] / scale
        limits = self.limits / scale
        if start is None:
            start = np.zeros(self.matrix.column_count)
            if self.family == BOUNDED_LOGIT:
                start[0] = logit(np.clip((1 - low) / (high - low), 0.01, 0.99))
        coefficients = start
        for _ in range(int(np.clip(_MAX_ROW_ROUNDS / len(self.weights), *_ROUND_COUNT_RANGE))):
            previous_coefficients = coefficients
            coefficients, converged = solve_coefficients(
                self.matrix,
                self.family,
                self.weights / weight_total,
                target_totals=self.target_totals / population_size,
                bounds=(low, high),
                limits=limits,
                ridge=np.where(np.arange(self.matrix.column_count) > 0, ridge, 0.0),
                free=None if ridge else self.free,
                start=previous_coefficients,
                max_iterations=_ITERATIONS_PER_ROUND,
            )
            if converged or (not ridge and self._is_infeasibility_certificate(coefficients - previous_coefficients)):
                break
        factors = newton.compute_link_factors(self.family, self.matrix @ coefficients, low, high, limits)
        return self._make_solution(scale * np.where(self.weights > 0, np.minimum(factors, 1e100), 1.0), coefficients)

    def _make_solution(self, factors: FloatArray, coefficients: FloatArray) -> CalibrationSolution:
        achieved_totals = self.matrix.compute_totals(self.weights * factors)
        tolerances = self.compute_absolute_tolerances(self.target_totals)
        is_within_tolerance = np.abs(achieved_totals - self.target_totals) <= tolerances
        return CalibrationSolution(factors, coefficients, achieved_totals, bool(is_within_tolerance.all()))

    def to_unbounded_linear(self) -> CalibrationProblem:
        """Return the unbounded linear problem, which is feasible unless the totals are inconsistent."""
        return replace(self, family=LINEAR, bounds=(-np.inf, np.inf), limits=NO_LIMITS)
