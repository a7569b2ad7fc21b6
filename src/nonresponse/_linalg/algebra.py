"""Compiled products, Cholesky factors and inverses for a design matrix.

A matrix is a block of `dense` columns and, per categorical variable, the index of the one column that holds
a 1 (`onehot_indices`), so the cost of a row does not grow with the number of levels.

The columns from `dense_block_size` on may be the levels of one variable, whose block of the Gram matrix is diagonal.
The Gram matrix, its factor and its inverse are then stored in compact form: `dense_block_size` + 1 columns, the last
of which holds those levels' diagonal.
"""

from math import sqrt
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

OneHotIndices = NDArray[np.uint32]

MATRIX_SIGNATURE = (make_array_type("float64", 2), make_array_type("uint32", 2))
_ALIASING_TOLERANCE = 1e-10
# Keeps an inverse finite when the range of the weights exceeds floating-point precision.
_MIN_RELATIVE_PIVOT = 1e-14
# A block of rows and one variable's part of the Gram matrix fit in the CPU cache together.
_ROWS_PER_BLOCK = 128


@jit_inline
def compute_dot(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@jit_inline
def dot_row(dense: FloatArray, onehot_indices: OneHotIndices, row: Any, vector: FloatArray) -> float:
    """Return the dot product of one row of the matrix with `vector`."""
    total = 0.0
    for column in range(dense.shape[1]):
        total += dense[row, column] * vector[column]
    for slot in range(onehot_indices.shape[1]):
        total += vector[onehot_indices[row, slot]]
    return total


@jit_inline
def add_scaled_row(
    dense: FloatArray, onehot_indices: OneHotIndices, row: Any, multiplier: float, vector: FloatArray
) -> None:
    """Add `multiplier` times one row of the matrix to `vector`, in place."""
    for column in range(dense.shape[1]):
        vector[column] += multiplier * dense[row, column]
    for slot in range(onehot_indices.shape[1]):
        vector[onehot_indices[row, slot]] += multiplier


@jit_kernel(*MATRIX_SIGNATURE, make_array_type("float64"))
def multiply_coefficients(dense: FloatArray, onehot_indices: OneHotIndices, vector: FloatArray) -> FloatArray:
    """Return X @ `vector`."""
    product = np.empty(len(dense))
    for row in range(len(dense)):
        product[row] = dot_row(dense, onehot_indices, row, vector)
    return product


@jit_kernel(*MATRIX_SIGNATURE, "int64", make_array_type("float64"))
def compute_column_totals(
    dense: FloatArray, onehot_indices: OneHotIndices, column_count: int, weights: FloatArray
) -> FloatArray:
    """Return X' @ `weights`."""
    totals = np.zeros(column_count)
    for row in range(len(dense)):
        add_scaled_row(dense, onehot_indices, row, weights[row], totals)
    return totals


@jit_inline
def _get_dense_block_size(matrix: FloatArray) -> int:
    is_compact = matrix.shape[1] < len(matrix)
    return int(matrix.shape[1] - 1 if is_compact else matrix.shape[1])


@jit_inline
def _mirror_lower_triangle(matrix: FloatArray) -> None:
    for row in range(_get_dense_block_size(matrix)):
        for column in range(row):
            matrix[column, row] = matrix[row, column]


@jit_inline
def find_weighted_rows(weights: FloatArray) -> NDArray[np.uint32]:
    """Return the indices of the positive `weights`."""
    rows = np.empty(len(weights), np.uint32)
    count = 0
    for row in range(len(weights)):
        rows[count] = row
        count += weights[row] > 0
    return rows[:count]


@jit_kernel(*MATRIX_SIGNATURE, "int64", "int64", make_array_type("float64"))
def compute_gram(
    dense: FloatArray, onehot_indices: OneHotIndices, column_count: int, dense_block_size: int, weights: FloatArray
) -> FloatArray:
    """Return X' diag(`weights`) X, over the rows of positive weight."""
    gram = np.zeros((column_count, min(dense_block_size + 1, column_count)))
    weighted_rows = find_weighted_rows(weights)
    for start in range(0, len(weighted_rows), _ROWS_PER_BLOCK):
        rows = weighted_rows[start : start + _ROWS_PER_BLOCK]
        for first in range(uint64(dense.shape[1])):
            for row in rows:
                multiplier = weights[row] * dense[row, first]
                for second in range(first + uint64(1)):
                    gram[first, second] += multiplier * dense[row, second]
        for first in range(uint64(onehot_indices.shape[1])):
            for row in rows:
                level = onehot_indices[row, first]
                weight = weights[row]
                gram[level, min(uint64(level), uint64(dense_block_size))] += weight
                for second in range(uint64(dense.shape[1])):
                    gram[level, second] += weight * dense[row, second]
                for second in range(first):
                    gram[level, onehot_indices[row, second]] += weight
    _mirror_lower_triangle(gram)
    return gram


@jit_kernel(*MATRIX_SIGNATURE, make_array_type("float64", 2), make_array_type("float64"))
def compute_leverage(
    dense: FloatArray, onehot_indices: OneHotIndices, inverse: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return `weights` times x' `inverse` x for each row x."""
    leverages = np.zeros(len(dense))
    weighted_rows = find_weighted_rows(weights)
    dense_block_size = _get_dense_block_size(inverse)
    for start in range(0, len(weighted_rows), _ROWS_PER_BLOCK):
        rows = weighted_rows[start : start + _ROWS_PER_BLOCK]
        for first in range(uint64(dense.shape[1])):
            for row in rows:
                half_product = inverse[first, first] * dense[row, first] / 2
                for second in range(first):
                    half_product += inverse[first, second] * dense[row, second]
                leverages[row] += 2 * weights[row] * dense[row, first] * half_product
        for first in range(uint64(onehot_indices.shape[1])):
            for row in rows:
                level = onehot_indices[row, first]
                half_product = inverse[level, min(uint64(level), uint64(dense_block_size))] / 2
                for second in range(uint64(dense.shape[1])):
                    half_product += inverse[level, second] * dense[row, second]
                for second in range(first):
                    half_product += inverse[level, onehot_indices[row, second]]
                leverages[row] += 2 * weights[row] * half_product
    return leverages


@jit_kernel(
    *MATRIX_SIGNATURE,
    make_array_type("float64", 2),
    make_array_type("float64"),
    make_array_type("int64"),
    make_array_type("int64"),
)
def compute_cluster_influence(
    dense: FloatArray,
    onehot_indices: OneHotIndices,
    inverse: FloatArray,
    scores: FloatArray,
    groups: IntArray,
    order: IntArray,
) -> FloatArray:
    """Return x' `inverse` s for each row x, where s is the sum of `scores` times x over the row's group.

    `order` sorts the rows by group.
    """
    influence = np.zeros(len(dense))
    group_score = np.zeros(len(inverse))
    coefficient_change = np.zeros(len(inverse))
    start = 0
    for end in range(1, len(order) + 1):
        if end < len(order) and groups[order[end]] == groups[order[start]]:
            continue
        for row in order[start:end]:
            add_scaled_row(dense, onehot_indices, row, scores[row], group_score)
        coefficient_change[:] = 0.0
        for first in range(uint64(len(group_score))):
            multiplier = group_score[first]
            group_score[first] = 0.0
            if multiplier != 0:
                for second in range(uint64(len(group_score))):
                    coefficient_change[second] += multiplier * inverse[first, second]
        for row in order[start:end]:
            influence[row] = dot_row(dense, onehot_indices, row, coefficient_change)
        start = end
    return influence


@jit_kernel(make_array_type("float64", 2, written=True), make_array_type("boolean"), "boolean")
def _factorize(matrix: FloatArray, free: BoolArray, drop_aliased: bool) -> None:
    """Overwrite the lower triangle of `matrix` with its Cholesky factor. Columns that are not `free` get zeros.

    The diagonal block is eliminated first, in time linear in its size.
    """
    dense_block_size = _get_dense_block_size(matrix)
    # Accumulated separately, because the aliasing test needs the original diagonal.
    explained = np.zeros(dense_block_size)
    for level in range(dense_block_size, len(matrix)):
        matrix[level, dense_block_size] = pivot = sqrt(matrix[level, dense_block_size]) if free[level] else 0.0
        for row in range(uint64(dense_block_size)):
            matrix[level, row] = multiplier = matrix[level, row] / pivot if pivot > 0 and free[row] else 0.0
            if multiplier != 0:
                explained[row] += multiplier**2
                for column in range(row):
                    matrix[row, column] -= multiplier * matrix[level, column]
    for row in range(dense_block_size):
        for column in range(row + 1):
            remainder = 0.0
            if free[row] and (column == row or matrix[column, column] > 0):
                remainder = matrix[row, column]
                for inner in range(uint64(column)):
                    remainder -= matrix[row, inner] * matrix[column, inner]
            if column < row:
                matrix[row, column] = remainder / matrix[column, column] if remainder != 0 else 0.0
            else:
                remainder -= explained[row]
                if drop_aliased or not free[row]:
                    matrix[row, row] = sqrt(remainder) if remainder > _ALIASING_TOLERANCE * matrix[row, row] else 0.0
                else:
                    matrix[row, row] = sqrt(max(remainder, _MIN_RELATIVE_PIVOT * matrix[row, row]))


@jit_kernel(make_array_type("float64", 2, written=True), make_array_type("boolean"))
def cholesky_factorize(matrix: FloatArray, free: BoolArray) -> None:
    """Overwrite the lower triangle of `matrix` with its Cholesky factor, zeroing aliased and non-`free` columns."""
    _factorize(matrix, free, True)


@jit_kernel(make_array_type("float64", 2, written=True), make_array_type("boolean"), "boolean")
def invert_gram(matrix: FloatArray, free: BoolArray, drop_aliased: bool) -> FloatArray:
    """Return the inverse of the Gram `matrix`, and overwrite `matrix` with its Cholesky factor.

    An aliased column gets zeros if `drop_aliased` is true, and otherwise a very large variance.
    """
    _factorize(matrix, free, drop_aliased)
    dense_block_size = _get_dense_block_size(matrix)
    # The rows of `inverse_factor` are the columns of the factor's inverse, so the sums below are contiguous.
    inverse_factor = np.zeros((dense_block_size, dense_block_size))
    inverse = np.zeros(matrix.shape)
    for row in range(uint64(dense_block_size)):
        if matrix[row, row] > 0:
            inverse_factor[row, row] = 1 / matrix[row, row]
            for column in range(row):
                total = 0.0
                for inner in range(column, row):
                    total -= matrix[row, inner] * inverse_factor[column, inner]
                inverse_factor[column, row] = total * inverse_factor[row, row]
    for row in range(uint64(dense_block_size)):
        for column in range(row + uint64(1)):
            total = 0.0
            for inner in range(row, uint64(dense_block_size)):
                total += inverse_factor[row, inner] * inverse_factor[column, inner]
            inverse[row, column] = total
    _mirror_lower_triangle(inverse)
    for level in range(dense_block_size, len(matrix)):
        if matrix[level, dense_block_size] > 0:
            for row in range(uint64(dense_block_size)):
                multiplier = matrix[level, row] / matrix[level, dense_block_size]
                if multiplier != 0:
                    for column in range(uint64(dense_block_size)):
                        inverse[level, column] -= multiplier * inverse[row, column]
            total = 1 / matrix[level, dense_block_size]
            for row in range(uint64(dense_block_size)):
                total -= matrix[level, row] * inverse[level, row]
            inverse[level, dense_block_size] = total / matrix[level, dense_block_size]
    return inverse


@jit_inline
def _divide_by_pivot(value: float, pivot: float) -> float:
    return value / pivot if pivot > 0 else 0.0


@jit_inline
def solve_newton_step(factor: FloatArray, gradient: FloatArray, step: FloatArray) -> None:
    """Set `step` to the solution of H @ `step` = -`gradient`, where `factor` is the Cholesky factor of H."""
    dense_block_size = _get_dense_block_size(factor)
    for row in range(len(step)):
        step[row] = -gradient[row]
    for level in range(dense_block_size, len(step)):
        step[level] = solved = _divide_by_pivot(step[level], factor[level, dense_block_size])
        for row in range(uint64(dense_block_size)):
            step[row] -= factor[level, row] * solved
    for row in range(dense_block_size):
        remainder = step[row]
        for inner in range(uint64(row)):
            remainder -= factor[row, inner] * step[inner]
        step[row] = _divide_by_pivot(remainder, factor[row, row])
    for row in range(dense_block_size - 1, -1, -1):
        step[row] = solved = _divide_by_pivot(step[row], factor[row, row])
        for inner in range(uint64(row)):
            step[inner] -= factor[row, inner] * solved
    for level in range(dense_block_size, len(step)):
        remainder = step[level]
        for row in range(uint64(dense_block_size)):
            remainder -= factor[level, row] * step[row]
        step[level] = _divide_by_pivot(remainder, factor[level, dense_block_size])
