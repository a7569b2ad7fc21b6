"""Firth's penalized likelihood fit, by repeated calls of the Newton solver."""

from math import erfc, sqrt

import numpy as np

from nonresponse._linalg.algebra import (
    MATRIX_SIGNATURE,
    OneHotIndices,
    compute_gram,
    compute_leverage,
    dot_row,
    invert_gram,
)
from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.newton import LOGIT, compute_loss_derivatives, compute_mills_ratios, run_newton
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

_MAX_ITERATIONS = 400
# Convergence is slow with nearly as many columns as rows, so a wide matrix extrapolates in every third iteration.
_FIRST_EXTRAPOLATED_ITERATION = 12
_MAX_EXTRAPOLATION_STEP = 8.0


@jit_inline
def _extrapolate(first: FloatArray, second: FloatArray, third: FloatArray) -> None:
    """Overwrite `third` with Varadhan and Roland's squared extrapolation (SQUAREM) of three successive iterates."""
    first_difference_norm = second_difference_norm = 0.0
    for index in range(len(first)):
        first_difference_norm += (second[index] - first[index]) ** 2
        second_difference_norm += (third[index] - 2 * second[index] + first[index]) ** 2
    step_size = (
        min(max(sqrt(first_difference_norm / second_difference_norm), 1.0), _MAX_EXTRAPOLATION_STEP)
        if second_difference_norm > 0
        else 1.0
    )
    for index in range(len(first)):
        step = second[index] - first[index]
        third[index] = first[index] + 2 * step_size * step + step_size**2 * (third[index] - second[index] - step)


@jit_kernel(
    *MATRIX_SIGNATURE,
    "boolean",
    "int64",
    "int64",
    *(make_array_type("float64"),) * 2,
    make_array_type("boolean"),
    make_array_type("float64", written=True),
    "float64",
)
def fit_firth(
    dense: FloatArray,
    onehot_indices: OneHotIndices,
    is_wide: bool,
    dense_block_size: int,
    family: int,
    responded: FloatArray,
    weights: FloatArray,
    free: BoolArray,
    coefficients: FloatArray,
    tolerance: float,
) -> None:
    """Update `coefficients` in place to maximize the likelihood with Firth's penalty.

    Jeffreys' prior is equivalent to one pseudo-observation per row, weighted by the row's leverage. Each iteration
    recomputes those and takes two Newton steps.
    """
    row_count = len(dense)
    column_count = len(coefficients)
    information = np.zeros(row_count)
    targets = np.zeros(row_count)
    offset = np.zeros(row_count)
    zeros = np.zeros(column_count)
    empty = np.zeros((0, 0))
    previous_eta = np.zeros(row_count)
    recent_coefficients = np.empty((3, column_count))
    for iteration in range(_MAX_ITERATIONS):
        if is_wide and iteration >= _FIRST_EXTRAPOLATED_ITERATION and iteration % 3 == 0:
            _extrapolate(recent_coefficients[1], recent_coefficients[2], coefficients)
        for column in range(column_count):
            recent_coefficients[iteration % 3, column] = coefficients[column]
        max_change = 0.0
        for row in range(row_count):
            if weights[row] > 0:
                eta = dot_row(dense, onehot_indices, row, coefficients)
                max_change = max(max_change, abs(eta - previous_eta[row]))
                previous_eta[row] = eta
                if family == LOGIT:
                    information[row] = weights[row] * compute_loss_derivatives(LOGIT, eta, 0.0)[1]
                    targets[row] = 0.5
                else:
                    eta, success_ratio, failure_ratio = compute_mills_ratios(eta)
                    information[row] = weights[row] * success_ratio * failure_ratio
                    targets[row] = (
                        erfc(-eta / sqrt(2)) / 2
                        + (failure_ratio - success_ratio - 2 * eta) / (success_ratio + failure_ratio) / 2
                    )
        if iteration and max_change <= 10 * tolerance:
            return
        fisher_information = compute_gram(dense, onehot_indices, column_count, dense_block_size, information)
        preconditioner = fisher_information.copy() if is_wide else empty
        augmented_weights = compute_leverage(
            dense, onehot_indices, invert_gram(fisher_information, free, True), information
        )
        for row in range(row_count):
            if weights[row] > 0:
                row_leverage = augmented_weights[row]
                augmented_weights[row] = weights[row] + row_leverage
                targets[row] = (weights[row] * responded[row] + row_leverage * targets[row]) / augmented_weights[row]
        run_newton(
            dense,
            onehot_indices,
            preconditioner,
            dense_block_size,
            family,
            0.0,
            0.0,
            empty,
            targets,
            augmented_weights,
            offset,
            zeros,
            zeros,
            empty,
            free,
            coefficients,
            2,
            tolerance,
        )
