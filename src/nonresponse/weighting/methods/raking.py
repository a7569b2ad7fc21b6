"""Rake the respondents' factors to the whole sample's totals, in the full sample and in blocks of replicates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, expand_columns
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver, compute_curvatures
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.newton import RAKING, compute_link_factors
from nonresponse._linalg.solver import NO_LIMITS, solve_coefficients
from nonresponse.weighting.methods.base import cap_adjustment_factors
from nonresponse.weighting.methods.margins import BalancingMargins
from nonresponse.weighting.methods.stage_data import StageBlock

MIN_FACTOR = 0.5
# Against a reference the mean factor is 1, and a group may be overrepresented many times.
MIN_REFERENCE_FACTOR = 0.01
# In respondents, as are all ridges here.
_RELAXED_RIDGE = 1.0
_MAX_EXACT_STEP_COUNT = 25
_MAX_RELAXED_STEP_COUNT = 200
# Both are relative to the weight total.
_RELATIVE_TOLERANCE = 1e-7
_BLOCK_TOLERANCE = 1e-8


class _RakingInput(NamedTuple):
    """A row for each replicate. The `weights` and `start_factors` are those of the full sample's respondents."""

    weights: FloatArray
    start_factors: FloatArray
    target_totals: FloatArray
    limits: FloatArray


class MarginRaker:
    """Rake to the columns of `matrix`, each with its `ridge`. If that fails, or unless `is_exact`, relax them all.

    `full_sample` is a block of one. After `fit`, replicates are solved in blocks, from the full sample's solution.
    """

    def __init__(
        self,
        margins: BalancingMargins,
        matrix: DesignMatrix,
        ridge: FloatArray,
        full_sample: StageBlock,
        is_exact: bool,
        min_factor: float = MIN_FACTOR,
    ) -> None:
        self.margins = margins
        self.min_factor = min_factor
        self.is_exact = is_exact
        self._ridges = {True: ridge, False: np.append(0.0, np.maximum(ridge[1:], _RELAXED_RIDGE))}
        self._respondents = np.flatnonzero(full_sample.responded[0])
        self._respondent_matrix = matrix.take(self._respondents)
        self._nonrespondents = np.flatnonzero(~full_sample.responded[0])
        self._nonrespondent_matrix = matrix.take(self._nonrespondents)
        self._respondent_count = np.count_nonzero(full_sample.respondent_weights)
        self._solution: tuple[FloatArray, FloatArray, FloatArray] | None = None

    def fit(self, full_sample: StageBlock, propensity: FloatArray, limits: FloatArray) -> FloatArray:
        """Return the full sample's factors, and record whether its margins were met in `is_exact`."""
        inputs = self._make_input(full_sample, propensity, limits)
        coefficients, factors, self.is_exact = self._solve_replicate(inputs, 0)
        is_within_bounds = (factors > self.min_factor) & (factors < limits[0])
        self._solution = (inputs.weights[0], compute_curvatures(factors, is_within_bounds), coefficients)
        return self._expand_factors(inputs, factors[None])

    @cached_property
    def _solver(self) -> BlockSolver | None:
        if self._solution is None:
            return None
        return BlockSolver(self._respondent_matrix, *self._solution, self._ridges[self.is_exact])

    def transform_block(
        self, block: StageBlock, propensity: FloatArray, limits: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the replicates' factors, and whether each met its margins exactly."""
        inputs = self._make_input(block, propensity, limits)
        factors = np.empty(inputs.weights.shape)
        converged = np.zeros(len(block), bool)
        if self._solver:
            problem = BlockProblem(
                self._respondent_matrix.block_matrix,
                RAKING,
                inputs.weights,
                target_totals=inputs.target_totals,
                tolerances=_BLOCK_TOLERANCE * inputs.target_totals[:, :1],
                base_factors=inputs.start_factors,
                bounds=np.column_stack([np.full(len(block), self.min_factor), limits]),
            )
            _, _, factors, converged = self._solver.solve(problem)
        is_exact = np.full(len(block), self.is_exact)
        for row in np.flatnonzero(~converged).tolist():
            _, factors[row], is_exact[row] = self._solve_replicate(inputs, row)
        return self._expand_factors(inputs, factors), is_exact

    def _make_input(self, block: StageBlock, propensity: FloatArray, limits: FloatArray) -> _RakingInput:
        weights = block.respondent_weights.take(self._respondents, axis=1)
        inverses = 1 / propensity.take(self._respondents, axis=1)
        start_factors = cap_adjustment_factors(inverses, weights, block.target_totals, limits)
        # In this unit a respondent of the full sample weighs 1 on average, whatever the scale of the weights.
        units = block.target_totals / self._respondent_count
        weights *= 1 / units
        totals = self._respondent_matrix.compute_totals(block.target_weights.take(self._respondents, axis=1))
        totals += self._nonrespondent_matrix.compute_totals(block.target_weights.take(self._nonrespondents, axis=1))
        target_totals = self.margins.share_unrepresented(totals) / units
        return _RakingInput(weights, start_factors, target_totals, limits)

    def _expand_factors(self, inputs: _RakingInput, factors: FloatArray) -> FloatArray:
        """Return a factor for every case, with the solver's residual removed from the weight total."""
        capped = cap_adjustment_factors(factors, inputs.weights, inputs.target_totals[:, :1], inputs.limits)
        return expand_columns(capped, self._respondents, self.margins.case_count, fill_value=1.0)

    def _solve_replicate(self, inputs: _RakingInput, row: int) -> tuple[FloatArray, FloatArray, bool]:
        """Return a replicate's coefficients and factors from the safeguarded solver, and whether they are exact."""
        matrix = self._respondent_matrix
        weights, start_factors, target_totals, (limit,) = (values[row] for values in inputs)
        offset = np.log(start_factors)
        for is_exact in (True, False) if self.is_exact else (False,):
            ridge = self._ridges[is_exact]
            coefficients = solve_coefficients(
                matrix,
                RAKING,
                weights,
                offset=offset,
                target_totals=target_totals,
                bounds=(self.min_factor, limit),
                ridge=ridge,
                max_iterations=_MAX_EXACT_STEP_COUNT if is_exact else _MAX_RELAXED_STEP_COUNT,
            ).coefficients
            factors = compute_link_factors(RAKING, offset + matrix @ coefficients, self.min_factor, limit, NO_LIMITS)
            residuals = matrix.compute_totals(weights * factors) + ridge * coefficients - target_totals
            if np.abs(residuals).max() < _RELATIVE_TOLERANCE * target_totals[0]:
                break
        return coefficients, factors, is_exact
