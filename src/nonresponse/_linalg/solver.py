"""The Newton solver that response models and calibration share."""

from typing import NamedTuple

import numpy as np

from nonresponse._linalg import newton
from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._linalg.firth import fit_firth

TOLERANCE = 1e-7
NO_LIMITS = np.empty((0, 2))
NO_PRECISION = np.empty((0, 0))


class SolverResult(NamedTuple):
    coefficients: FloatArray
    converged: bool


def solve_coefficients(
    matrix: DesignMatrix,
    family: int,
    weights: FloatArray,
    *,
    targets: FloatArray | None = None,
    offset: FloatArray | None = None,
    target_totals: FloatArray | None = None,
    bounds: tuple[float, float] = (0.0, np.inf),
    limits: FloatArray = NO_LIMITS,
    ridge: FloatArray | None = None,
    precision: FloatArray = NO_PRECISION,
    free: BoolArray | None = None,
    start: FloatArray | None = None,
    max_iterations: int = 100,
    tolerance: float = TOLERANCE,
) -> SolverResult:
    """Fit a response model to `targets`, or find calibration factors within `bounds` that meet `target_totals`.

    `limits` has a row per case, with that case's minimum and maximum factor. Coefficients that are aliased or not
    `free` keep their `start` values.
    """
    permuted = matrix.unpermuted if len(precision) else matrix.permuted
    row_zeros = np.zeros(len(matrix))
    column_zeros = np.zeros(matrix.column_count)
    order = permuted.order
    coefficients = np.zeros(matrix.column_count) if start is None else start[order]
    converged = newton.run_newton(
        permuted.dense,
        permuted.onehot_indices,
        permuted.preconditioner,
        permuted.dense_block_size,
        family,
        *bounds,
        limits,
        row_zeros if targets is None else targets,
        weights,
        row_zeros if offset is None else offset,
        column_zeros if target_totals is None else target_totals[order],
        column_zeros if ridge is None else ridge[order],
        precision,
        np.ones(matrix.column_count, bool) if free is None else free[order],
        coefficients,
        max_iterations,
        tolerance,
    )
    return SolverResult(permuted.restore_order(coefficients), converged)


def solve_firth(
    matrix: DesignMatrix, family: int, responded: FloatArray, weights: FloatArray, free: BoolArray, start: FloatArray
) -> FloatArray:
    """Return the coefficients that maximize the likelihood with Firth's penalty."""
    permuted = matrix.permuted
    coefficients = start[permuted.order]
    is_independent = permuted.find_independent_columns(weights, free)[permuted.order]
    layout = (permuted.dense, permuted.onehot_indices, permuted.is_wide, permuted.dense_block_size)
    fit_firth(*layout, family, responded, weights, is_independent, coefficients, TOLERANCE)
    return permuted.restore_order(coefficients)
