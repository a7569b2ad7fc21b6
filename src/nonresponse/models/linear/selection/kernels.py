"""Compiled kernels for the bound on a candidate's deviance. `codes` and `values` are those of a `TermBlock`."""

from math import log

import numpy as np

from nonresponse._linalg.algebra import MATRIX_SIGNATURE, OneHotIndices
from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.jit import jit_kernel, make_array_type

_BLOCK = (make_array_type("int64"), make_array_type("float64", 2))
# Larger log-odds are treated as infinite.
_MAX_LOG_ODDS = 30.0


@jit_kernel(*MATRIX_SIGNATURE, "int64", *_BLOCK, "int64", make_array_type("float64"), make_array_type("float64"))
def compute_block_products(
    dense: FloatArray,
    onehot_indices: OneHotIndices,
    column_count: int,
    codes: IntArray,
    values: FloatArray,
    cell_count: int,
    weights: FloatArray,
    residuals: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return Z' diag(`weights`) X, Z' diag(`weights`) Z and Z' `residuals`, for the matrix X and the block Z."""
    width = values.shape[1]
    block_column_count = cell_count * width
    cross_gram = np.zeros((block_column_count, column_count))
    block_gram = np.zeros((block_column_count, block_column_count))
    score = np.zeros(block_column_count)
    for row in range(len(dense)):
        first_column = codes[row] * width
        for value_index in range(width):
            column = np.uint64(first_column + value_index)
            weighted_value = weights[row] * values[row, value_index]
            score[column] += residuals[row] * values[row, value_index]
            for other in range(width):
                block_gram[column, np.uint64(first_column + other)] += weighted_value * values[row, other]
            for other in range(dense.shape[1]):
                cross_gram[column, other] += weighted_value * dense[row, other]
            for slot in range(onehot_indices.shape[1]):
                cross_gram[column, onehot_indices[row, slot]] += weighted_value
    return cross_gram, block_gram, score


@jit_kernel(*_BLOCK, make_array_type("float64"), make_array_type("float64", written=True))
def add_block_product(codes: IntArray, values: FloatArray, coefficients: FloatArray, eta: FloatArray) -> None:
    """Add Z @ `coefficients` to `eta` in place, for the block Z."""
    width = values.shape[1]
    for row in range(len(eta)):
        for value_index in range(width):
            eta[row] += values[row, value_index] * coefficients[codes[row] * width + value_index]


@jit_kernel(make_array_type("float64"), make_array_type("float64"))
def compute_deviance_bound(probabilities: FloatArray, weights: FloatArray) -> float:
    """Return twice the weighted entropy of `probabilities`.

    This is a lower bound on a logit's deviance if `probabilities` have the response's totals in the logit's columns.
    A value outside [0, 1] lowers the bound by the most that it could gain at `_MAX_LOG_ODDS`.
    """
    total = 0.0
    for row in range(len(probabilities)):
        tail = min(probabilities[row], 1 - probabilities[row])
        entropy = -tail * log(tail) - (1 - tail) * log(1 - tail) if tail > 0 else tail * _MAX_LOG_ODDS
        total += weights[row] * entropy
    return 2 * total
