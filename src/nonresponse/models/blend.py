"""Combine several models' held-out predictions, with coefficients that may not be negative.

Leaving a case out biases its prediction away from its response, so a negative coefficient would leak the response.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.block_matrix import BlockArray
from nonresponse._linalg.block_solver import BlockProblem, BlockSolver
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.newton import LOGIT
from nonresponse._linalg.solver import solve_coefficients
from nonresponse.models.training_data import TrainingBlock, TrainingData

# Standard normal priors keep a fit finite and rare levels near the mean. They are worth about four cases.
_PRIOR_PRECISION = 1.0


def make_ridge_penalty(size: int) -> FloatArray:
    return np.append(0.0, np.full(size - 1, _PRIOR_PRECISION))


def fit_blend(log_odds: Sequence[FloatArray], cases: TrainingData) -> FloatArray:
    """Return the intercept and the coefficients of a logit on `log_odds`."""
    is_free = np.ones((1, len(log_odds) + 1), bool)
    return np.asarray(_search_active_sets(is_free, lambda _, free: _solve_replicate(log_odds, cases, free))[0])


def fit_linear_blend(predictions: Sequence[FloatArray], values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the intercept and the coefficients of `predictions` that have the least weighted squared error."""
    columns = np.column_stack([np.ones(len(values)), *predictions])
    gram = columns.T @ (columns * weights[:, None])
    moments = (weights * values) @ columns

    def solve(_: IntArray, is_free: BoolArray) -> tuple[FloatArray, FloatArray]:
        blend = np.zeros(len(is_free))
        blend[is_free] = np.linalg.lstsq(gram[np.ix_(is_free, is_free)], moments[is_free], rcond=1e-10)[0]
        return blend, gram @ blend - moments

    return np.asarray(_search_active_sets(np.ones((1, len(moments)), bool), solve)[0])


@dataclass(frozen=True)
class BlendColumns:
    """An intercept and `log_odds`, each of which has a row for every replicate."""

    log_odds: Sequence[BlockArray]

    def take_replicates(self, rows: IntArray) -> BlendColumns:
        return BlendColumns([values[rows] for values in self.log_odds])

    def multiply(self, coefficients: FloatArray, dtype: type[np.floating]) -> BlockArray:
        intercepts, *slopes = coefficients.T[:, :, None].astype(dtype)
        products: BlockArray = slopes[0] * self.log_odds[0]
        for slope, values in zip(slopes[1:], self.log_odds[1:], strict=True):
            products += slope * values
        products += intercepts
        return products

    def compute_totals(self, values: BlockArray) -> FloatArray:
        totals = [values.sum(axis=1), *(np.vecdot(values, column) for column in self.log_odds)]
        return np.column_stack(totals).astype(float)


class BlendRefitter:
    """Refit the `blend` that `cases` gave to `log_odds`, in blocks of replicates."""

    def __init__(self, log_odds: Sequence[FloatArray], cases: TrainingData, blend: FloatArray) -> None:
        self.blend = blend
        matrix = DesignMatrix.from_columns(len(cases.weights), log_odds)
        ridge = make_ridge_penalty(len(blend))
        self._solvers = {}
        for is_free in product([True], *[(True, False)] * len(log_odds)):
            free = np.array(is_free)
            start = _solve_replicate(log_odds, cases, free)[0]
            propensity = expit(matrix @ start)
            curvatures = propensity * (1 - propensity)
            self._solvers[is_free] = BlockSolver(matrix, cases.weights, curvatures, start, ridge, free)

    def refit(self, columns: BlendColumns, block: TrainingBlock) -> FloatArray:
        """Return a row of coefficients for each replicate."""
        problem = BlockProblem(columns, LOGIT, block.weights, block.responded)

        def solve(rows: IntArray, is_free: BoolArray) -> tuple[FloatArray, FloatArray]:
            solver = self._solvers[tuple(is_free.tolist())]
            coefficients, gradients, _, converged = solver.solve(problem.take_replicates(rows, np.float32))
            for index in np.flatnonzero(~converged):
                log_odds = [values[rows[index]].astype(float) for values in columns.log_odds]
                coefficients[index], gradients[index] = _solve_replicate(
                    log_odds, block.get_replicate(rows[index]), is_free
                )
            return coefficients, gradients

        return _search_active_sets(np.tile(np.append(True, self.blend[1:] > 0), (len(block.weights), 1)), solve)


def _solve_replicate(
    log_odds: Sequence[FloatArray], cases: TrainingData, is_free: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients, of which those that are not free are 0, and the loss's gradient in those."""
    matrix = DesignMatrix.from_columns(len(cases.weights), log_odds)
    ridge = make_ridge_penalty(matrix.column_count)
    blend = solve_coefficients(matrix, LOGIT, cases.weights, targets=cases.responded, ridge=ridge, free=is_free)[0]
    return blend, matrix.compute_totals(cases.weights * (expit(matrix @ blend) - cases.responded))


def _search_active_sets(
    is_free: BoolArray, solve: Callable[[IntArray, BoolArray], tuple[FloatArray, FloatArray]]
) -> FloatArray:
    """Return constrained coefficients for each row of the initial active sets `is_free`, which are overwritten."""
    blends = np.zeros(is_free.shape)
    gradients = np.zeros(is_free.shape)
    pending = np.arange(len(is_free))
    # Changing the first coefficient that violates its constraint (Murty's rule) visits no active set twice.
    for _ in range(2 ** (is_free.shape[1] - 1)):
        keys = is_free[pending] @ 2 ** np.arange(is_free.shape[1])
        for key in set(keys.tolist()):
            rows = pending[keys == key]
            blends[rows], gradients[rows] = solve(rows, is_free[rows[0]])
        violations = np.where(is_free, blends < 0, gradients < 0)[:, 1:]
        pending = np.flatnonzero(violations.any(axis=1))
        if not len(pending):
            break
        is_free[pending, 1 + violations[pending].argmax(axis=1)] ^= True
    blends[:, 1:] = blends[:, 1:].clip(0)
    return blends
