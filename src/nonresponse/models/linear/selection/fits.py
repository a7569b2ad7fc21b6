"""Unpenalized maximum likelihood fits of subsets of terms to one sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.solver import solve_coefficients
from nonresponse.data.features import Features
from nonresponse.models.clustering import compute_effective_weights, compute_intraclass_correlation
from nonresponse.models.linear.bases import TermBlock, stack_blocks
from nonresponse.models.linear.binary import Link
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.terms import Effect
from nonresponse.models.training_data import TrainingData

# Keeps separated coefficients finite without affecting the deviance, so that they can warm-start later fits.
_RIDGE = 1e-9
_DEVIANCE_TOLERANCE = 1e-7
_MAX_ROUNDS = 20
_ITERATIONS_PER_ROUND = 8
# Newton's method converges slowly from a start that gives an observed response lower log-odds than this.
_MIN_START_LOG_ODDS = -8.0


@dataclass(frozen=True)
class SubsetFit:
    """The fit of one subset of terms.

    `columns` gives each term's slice of `matrix`. `estimable` includes aliased columns, and `free` does not.
    """

    effects: tuple[Effect, ...]
    matrix: DesignMatrix
    columns: dict[Effect, slice]
    estimable: BoolArray
    free: BoolArray
    coefficients: FloatArray
    eta: FloatArray
    deviance: float

    @property
    def rank(self) -> int:
        return int(self.free.sum())


class SubsetFitter:
    """Fits subsets of terms to the cases of positive weight, with weights that sum to the effective sample size."""

    def __init__(self, design_info: DesignInfo, features: Features, cases: TrainingData, link: Link) -> None:
        has_weight = cases.weights > 0
        features = features.take(has_weight)
        cases = cases.take(has_weight)
        self.link = link
        self.responded = cases.responded
        self.weights = compute_effective_weights(cases, compute_intraclass_correlation(features, cases.groups))
        self.effective_size = float(self.weights.sum())
        self._factor_blocks = {basis.factor: basis.build_block(features) for basis in design_info.bases}

    def build_block(self, effect: Effect) -> TermBlock:
        return reduce(TermBlock.multiply, (self._factor_blocks[factor] for factor in effect))

    def build_matrix(self, effect: Effect) -> tuple[DesignMatrix, BoolArray]:
        """Return the design matrix of `effect` with an intercept, and a mask of its independent columns."""
        block = self.build_block(effect)
        matrix = stack_blocks(len(self.weights), [block])
        return matrix, matrix.find_independent_columns(self.weights, np.append(True, block.find_estimable_columns()))

    def fit(self, effects: Sequence[Effect], warm_start: SubsetFit | None = None) -> SubsetFit:
        """Fit `effects`, sorted by interaction order, starting from the coefficients of `warm_start`."""
        blocks = {effect: self.build_block(effect) for effect in sorted(effects, key=len)}
        matrix = stack_blocks(len(self.weights), list(blocks.values()))
        columns = {}
        estimable = np.ones(matrix.column_count, bool)
        start = np.zeros(matrix.column_count)
        first_column = 1
        for effect in sorted(blocks, key=lambda effect: blocks[effect].values is None):
            is_estimable = blocks[effect].find_estimable_columns()
            columns[effect] = slice(first_column, first_column + len(is_estimable))
            first_column += len(is_estimable)
            estimable[columns[effect]] = is_estimable
            if warm_start and effect in warm_start.columns:
                start[0] = warm_start.coefficients[0]
                start[columns[effect]] = warm_start.coefficients[warm_start.columns[effect]]
        free = matrix.find_independent_columns(self.weights, estimable)
        start *= free
        if ((2 * self.responded - 1) * (matrix @ start)).min() < _MIN_START_LOG_ODDS:
            start[:] = 0
        coefficients, eta, deviance = self._maximize_likelihood(matrix, free, start)
        return SubsetFit(tuple(blocks), matrix, columns, estimable, free, coefficients, eta, deviance)

    def _maximize_likelihood(
        self, matrix: DesignMatrix, free: BoolArray, coefficients: FloatArray
    ) -> tuple[FloatArray, FloatArray, float]:
        """Return the coefficients, linear predictors and deviance. Under separation only the deviance converges."""
        ridge = np.full(matrix.column_count, _RIDGE)
        deviance = np.inf
        for _ in range(_MAX_ROUNDS):
            coefficients, converged = solve_coefficients(
                matrix,
                self.link.family,
                self.weights,
                targets=self.responded,
                ridge=ridge,
                free=free,
                start=coefficients,
                max_iterations=_ITERATIONS_PER_ROUND,
            )
            eta = matrix @ coefficients
            previous_deviance = deviance
            deviance = self.link.compute_deviance(eta, self.responded, self.weights)
            if converged or previous_deviance - deviance < _DEVIANCE_TOLERANCE:
                break
        return coefficients, eta, deviance
