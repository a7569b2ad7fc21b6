"""Compiled kernels of the Newton solver."""

from math import erfc, exp, pi, sqrt
from typing import Any

import numpy as np

from nonresponse._linalg.algebra import (
    MATRIX_SIGNATURE,
    OneHotIndices,
    add_scaled_row,
    cholesky_factorize,
    compute_column_totals,
    compute_dot,
    compute_gram,
    dot_row,
    find_weighted_rows,
    solve_newton_step,
)
from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

# The loss families: two for response models, then three for calibration.
LOGIT, PROBIT, RAKING, LINEAR, BOUNDED_LOGIT = range(5)
_CURVATURE_AT_BOUND = 1e-4
_MIN_LOGISTIC_SLOPE = 1e-8
_MAX_STEP_HALVINGS = 60
# Conjugate gradients have converged at this fraction of the initial squared residual.
_CG_TOLERANCE = 1e-4
_MAX_CG_ITERATIONS = 30


@jit_inline
def _compute_calibration_factor(
    family: int, eta: float, lower_bound: float, upper_bound: float, limits: FloatArray, row: Any
) -> tuple[float, float]:
    """Return a calibration factor and its derivative in `eta`. The row's `limits` override the bounds."""
    if family == RAKING:
        unclipped = slope = exp(eta)
    elif family == LINEAR:
        unclipped = 1 + eta
        slope = 1.0
    else:
        fraction = 1 / (1 + exp(-eta))
        unclipped = lower_bound + (upper_bound - lower_bound) * fraction
        slope = (upper_bound - lower_bound) * max(fraction * (1 - fraction), _MIN_LOGISTIC_SLOPE)
    factor = min(max(unclipped, lower_bound), upper_bound)
    if len(limits):
        factor = min(max(factor, limits[row, 0]), limits[row, 1])
    if factor == unclipped:
        return factor, slope
    return factor, (factor if family == RAKING else 1.0) * _CURVATURE_AT_BOUND


@jit_inline
def compute_mills_ratios(eta: float) -> tuple[float, float, float]:
    """Return `eta` clipped to [-30, 30], and the inverse Mills ratios at `eta` and at -`eta`."""
    eta = min(max(eta, -30.0), 30.0)
    density = exp(-eta * eta / 2) / sqrt(2 * pi)
    tail = erfc(abs(eta) / sqrt(2)) / 2
    return eta, density / (1 - tail if eta > 0 else tail), density / (tail if eta > 0 else 1 - tail)


@jit_inline
def compute_loss_derivatives(family: int, eta: float, target: float) -> tuple[float, float]:
    """Return the first and second derivatives in `eta` of one case's negative log-likelihood."""
    if family == LOGIT:
        mean = 1 / (1 + exp(-eta))
        return mean - target, mean * (1 - mean)
    eta, success_ratio, failure_ratio = compute_mills_ratios(eta)
    return (1 - target) * failure_ratio - target * success_ratio, target * success_ratio * (success_ratio + eta) + (
        1 - target
    ) * failure_ratio * (failure_ratio - eta)


@jit_kernel("int64", make_array_type("float64"), "float64", "float64", make_array_type("float64", 2))
def compute_link_factors(
    family: int, eta: FloatArray, lower_bound: float, upper_bound: float, limits: FloatArray
) -> FloatArray:
    """Return the calibration factors at the linear predictors `eta`."""
    factors = np.empty(len(eta))
    for row in range(len(eta)):
        # The cap keeps exp() from overflowing.
        capped_eta = min(eta[row], 700.0) if family == RAKING else eta[row]
        factors[row] = _compute_calibration_factor(family, capped_eta, lower_bound, upper_bound, limits, row)[0]
    return factors


@jit_inline
def _factorize_with_penalties(
    hessian: FloatArray, ridge: FloatArray, precision: FloatArray, free: BoolArray
) -> FloatArray:
    """Add `ridge` and `precision` to `hessian`, and factorize it in place."""
    for column in range(len(ridge)):
        hessian[column, min(column, hessian.shape[1] - 1)] += ridge[column]
        for other in range(len(precision)):
            hessian[column, other] += precision[column, other]
    cholesky_factorize(hessian, free)
    return hessian


@jit_inline
def _factorize_preconditioner(
    preconditioner: FloatArray,
    curvature_totals: FloatArray,
    numeric_count: int,
    ridge: FloatArray,
    precision: FloatArray,
    free: BoolArray,
) -> FloatArray:
    """Scale `preconditioner` to the Hessian and factorize it, without unpenalized levels that have no cases."""
    scaled = np.empty(preconditioner.shape)
    is_active = free.copy()
    for column in range(len(preconditioner)):
        is_active[column] &= (
            column < numeric_count or curvature_totals[column] > 0 or ridge[column] > 0 or len(precision) > 0
        )
        for other in range(preconditioner.shape[1]):
            scaled[column, other] = preconditioner[column, other] * (curvature_totals[0] / preconditioner[0, 0])
    return _factorize_with_penalties(scaled, ridge, precision, is_active)


@jit_inline
def _solve_conjugate_gradient(
    hessian_operands: Any, factor: FloatArray, gradient: FloatArray, step: FloatArray
) -> bool:
    """Compute the Newton `step` by conjugate gradients, preconditioned by `factor`. Return whether they converged."""
    dense, onehot_indices, rows, curvature, ridge, precision = hessian_operands
    column_count = len(step)
    initial_norm = 0.0
    previous_norm = np.inf
    residual = gradient.copy()
    direction = np.zeros(column_count)
    buffer = np.empty(column_count)
    step[:] = 0.0
    for iteration in range(_MAX_CG_ITERATIONS):
        solve_newton_step(factor, residual, buffer)
        residual_norm = -compute_dot(residual, buffer)
        initial_norm = initial_norm if iteration else residual_norm
        if residual_norm <= _CG_TOLERANCE * initial_norm:
            return True
        for column in range(column_count):
            direction[column] = buffer[column] + residual_norm / previous_norm * direction[column]
            buffer[column] = ridge[column] * direction[column]
        for column in range(len(precision)):
            buffer[column] += compute_dot(precision[column], direction)
        for row in rows:
            add_scaled_row(
                dense, onehot_indices, row, curvature[row] * dot_row(dense, onehot_indices, row, direction), buffer
            )
        previous_norm = residual_norm
        step_size = residual_norm / compute_dot(direction, buffer)
        if not 0 < step_size < np.inf:
            break
        for column in range(column_count):
            step[column] += step_size * direction[column]
            residual[column] += step_size * buffer[column]
    return False


@jit_kernel(
    *MATRIX_SIGNATURE,
    make_array_type("float64", 2),
    *("int64", "int64", "float64", "float64", make_array_type("float64", 2)),
    *(make_array_type("float64"),) * 5,
    make_array_type("float64", 2),
    *(make_array_type("boolean"), make_array_type("float64", written=True), "int64", "float64"),
)
def run_newton(
    dense: FloatArray,
    onehot_indices: OneHotIndices,
    preconditioner: FloatArray,
    dense_block_size: int,
    family: int,
    lower_bound: float,
    upper_bound: float,
    limits: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    offset: FloatArray,
    target_totals: FloatArray,
    ridge: FloatArray,
    precision: FloatArray,
    free: BoolArray,
    coefficients: FloatArray,
    max_iterations: int,
    tolerance: float,
) -> bool:
    """Update the `free` entries of `coefficients` in place by Newton's method. Return whether it converged.

    The objective in b is sum(weights * loss) - target_totals'b + ridge'b²/2 + b' precision b/2. It has converged when
    a step changes no linear predictor by more than `tolerance`.

    `precision` must be empty unless `dense_block_size` covers all columns. `preconditioner` is empty or, for a wide
    matrix whose Hessian costs dozens of gradients, its Gram matrix under other weights.
    """
    column_count = len(coefficients)
    rows = find_weighted_rows(weights)
    row_count = len(rows)
    eta = np.empty(row_count)
    eta_change = np.zeros(row_count)
    curvature = np.zeros(len(dense))
    for index in range(row_count):
        eta[index] = offset[rows[index]] + dot_row(dense, onehot_indices, rows[index], coefficients)
    gradient = np.empty(column_count)
    step = np.zeros(column_count)
    factor = np.empty((0, 0))
    initial_slope = max_change = 0.0
    previous_max_change = np.inf

    for iteration in range(max_iterations):
        step_size = 1.0
        for _ in range(_MAX_STEP_HALVINGS):
            for column in range(column_count):
                gradient[column] = (
                    ridge[column] * (coefficients[column] + step_size * step[column]) - target_totals[column]
                )
                for other in range(len(precision)):
                    gradient[column] += precision[column, other] * (coefficients[other] + step_size * step[other])
            for index in range(row_count):
                row = rows[index]
                if family < RAKING:
                    loss_slope, loss_curvature = compute_loss_derivatives(
                        family, eta[index] + step_size * eta_change[index], targets[row]
                    )
                else:
                    loss_slope, loss_curvature = _compute_calibration_factor(
                        family, eta[index] + step_size * eta_change[index], lower_bound, upper_bound, limits, row
                    )
                curvature[row] = weights[row] * loss_curvature
                add_scaled_row(dense, onehot_indices, row, weights[row] * loss_slope, gradient)
            trial_slope = compute_dot(gradient, step)
            # The loss is convex: it has decreased if the slope is still negative, or a short step barely overshot.
            if trial_slope <= 0 or (step_size * max_change < 0.5 and trial_slope <= -initial_slope / 2):
                break
            step_size /= 2
        for column in range(column_count):
            coefficients[column] += step_size * step[column]
        for index in range(row_count):
            eta[index] += step_size * eta_change[index]

        if len(preconditioner):
            if iteration == 0:
                factor = _factorize_preconditioner(
                    preconditioner,
                    compute_column_totals(dense, onehot_indices, column_count, curvature),
                    dense.shape[1],
                    ridge,
                    precision,
                    free,
                )
            is_stale = not _solve_conjugate_gradient(
                (dense, onehot_indices, rows, curvature, ridge, precision), factor, gradient, step
            )
        else:
            # A Hessian costs several gradients, so its factor is reused while the steps shrink fast.
            is_stale = iteration == 0 or step_size < 1 or max_change > min(0.1, previous_max_change / 10)
        if is_stale:
            factor = _factorize_with_penalties(
                compute_gram(dense, onehot_indices, column_count, dense_block_size, curvature), ridge, precision, free
            )
        if is_stale or not len(preconditioner):
            solve_newton_step(factor, gradient, step)
        previous_max_change = max_change if iteration else np.inf
        max_change = 0.0
        initial_slope = compute_dot(gradient, step)
        for index in range(row_count):
            eta_change[index] = dot_row(dense, onehot_indices, rows[index], step)
            max_change = max(max_change, abs(eta_change[index]))
        if max_change <= tolerance:
            for column in range(column_count):
                coefficients[column] += step[column]
            return True
    return False
