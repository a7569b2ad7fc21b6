"""The design matrix, with categorical variables stored as column indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nonresponse._linalg import algebra
from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse._linalg.block_matrix import BlockMatrix

# A variable with this many levels is faster to solve for as a diagonal block.
_MIN_DIAGONAL_BLOCK_SIZE = 40
# Above this many nonzeros per row, or columns in the dense block, conjugate gradients beat a new factorization.
_MAX_NARROW_ROW_SIZE = 60
_MAX_NARROW_BLOCK_SIZE = 300


@dataclass(frozen=True)
class PermutedDesignMatrix:
    """A design matrix whose columns are in `order`, with one many-level variable after the first `dense_block_size`."""

    dense: FloatArray
    onehot_indices: NDArray[np.uint32]
    dense_block_size: int
    order: IntArray

    def compute_gram(self, weights: FloatArray) -> FloatArray:
        return algebra.compute_gram(self.dense, self.onehot_indices, len(self.order), self.dense_block_size, weights)

    @property
    def is_wide(self) -> bool:
        return (
            self.dense.shape[1] + self.onehot_indices.shape[1] > _MAX_NARROW_ROW_SIZE
            or self.dense_block_size > _MAX_NARROW_BLOCK_SIZE
        )

    @cached_property
    def preconditioner(self) -> FloatArray:
        """The unweighted Gram matrix, which preconditions every fit. Empty unless the matrix is wide."""
        return self.compute_gram(np.ones(len(self.dense))) if self.is_wide and len(self.dense) else np.empty((0, 0))

    def invert_gram(
        self, weights: FloatArray, free: BoolArray, ridge: FloatArray | float, drop_aliased: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the inverse of the Gram matrix plus `ridge`, and its Cholesky factor, both in compact form."""
        gram = self.compute_gram(weights)
        gram[self.get_diagonal_indices()] += np.broadcast_to(ridge, len(free))[self.order]
        return algebra.invert_gram(gram, free[self.order], drop_aliased), gram

    def get_diagonal_indices(self) -> tuple[IntArray, IntArray]:
        """Return the indices of the diagonal in a compact Gram matrix."""
        rows = np.arange(len(self.order))
        return rows, np.minimum(rows, self.dense_block_size)

    def restore_order(self, values: FloatArray) -> FloatArray:
        """Return `values`, one per permuted column, in the original column order."""
        restored = np.empty(len(values))
        restored[self.order] = values
        return restored

    def find_independent_columns(self, weights: FloatArray, free: BoolArray) -> BoolArray:
        has_weight = weights > 0
        if self.is_wide and has_weight.all():
            factor = self.preconditioner.copy()
        else:
            factor = self.compute_gram(has_weight.astype(float))
        algebra.cholesky_factorize(factor, free[self.order])
        return self.restore_order(factor[self.get_diagonal_indices()]) > 0


@dataclass(frozen=True)
class DesignMatrix:
    """An intercept and numeric columns in `dense`, then an indicator column for every level.

    `onehot_indices[row]` lists the indicator columns that are 1 in that row.
    """

    dense: FloatArray
    onehot_indices: NDArray[np.uint32]
    column_count: int

    @classmethod
    def from_columns(
        cls,
        row_count: int,
        numeric_columns: Sequence[FloatArray],
        categorical_columns: Sequence[tuple[NDArray[np.integer], int]] = (),
    ) -> DesignMatrix:
        """Build a matrix. `categorical_columns` holds each categorical variable's codes and level count."""
        dense = np.ascontiguousarray(np.column_stack([np.ones(row_count), *numeric_columns]))
        onehot_indices = np.empty((row_count, len(categorical_columns)), np.uint32)
        column_count = dense.shape[1]
        for index, (codes, level_count) in enumerate(categorical_columns):
            onehot_indices[:, index] = np.add(codes, column_count, dtype=np.int64)
            column_count += level_count
        return cls(dense, onehot_indices, column_count)

    def __len__(self) -> int:
        return len(self.dense)

    def __matmul__(self, coefficients: FloatArray) -> FloatArray:
        if coefficients.shape != (self.column_count,):
            raise ValueError(f"{len(coefficients)} coefficients do not fit {self.column_count} columns")
        return algebra.multiply_coefficients(self.dense, self.onehot_indices, coefficients)

    def take(self, rows: IntArray | slice) -> DesignMatrix:
        return DesignMatrix(self.dense[rows], self.onehot_indices[rows], self.column_count)

    def compute_totals(self, weights: FloatArray) -> FloatArray:
        """Return the weighted sum of each column or, if `weights` has a row for each replicate, a row of them."""
        if weights.ndim == 2:
            return self.block_matrix.compute_totals(weights)
        return algebra.compute_column_totals(self.dense, self.onehot_indices, self.column_count, weights)

    @cached_property
    def block_matrix(self) -> BlockMatrix:
        """The matrix in the form that multiplies a block of replicates."""
        return BlockMatrix(self.dense, self.onehot_indices, self.column_count)

    @cached_property
    def unpermuted(self) -> PermutedDesignMatrix:
        return PermutedDesignMatrix(self.dense, self.onehot_indices, self.column_count, np.arange(self.column_count))

    @cached_property
    def permuted(self) -> PermutedDesignMatrix:
        """The matrix with the variable of most levels last, if it has enough for a diagonal block."""
        if self.column_count - self.dense.shape[1] < _MIN_DIAGONAL_BLOCK_SIZE or not len(self):
            return self.unpermuted
        first_columns = self.onehot_indices.min(axis=0).astype(np.int64)
        level_counts = self.onehot_indices.max(axis=0) + 1 - first_columns
        largest = int(level_counts.argmax())
        if level_counts[largest] < _MIN_DIAGONAL_BLOCK_SIZE:
            return self.unpermuted
        level_columns = np.arange(level_counts[largest]) + first_columns[largest]
        order = np.append(np.delete(np.arange(self.column_count), level_columns), level_columns)
        onehot_indices = np.column_stack(
            [np.delete(self.onehot_indices, largest, axis=1), self.onehot_indices[:, largest]]
        )
        permuted_indices = np.ascontiguousarray(np.argsort(order).astype(np.uint32)[onehot_indices])
        return PermutedDesignMatrix(self.dense, permuted_indices, self.column_count - len(level_columns), order)

    def compute_gram(self, weights: FloatArray) -> FloatArray:
        """Return X' diag(`weights`) X."""
        return self.unpermuted.compute_gram(weights)

    def find_independent_columns(self, weights: FloatArray, free: BoolArray) -> BoolArray:
        """Return a mask of the `free` columns that are linearly independent of the earlier ones."""
        is_independent = self.permuted.find_independent_columns(weights, free)
        if self.permuted is self.unpermuted:
            return is_independent
        # The order of the columns matters only if a column that has cases is aliased.
        has_cases = (np.arange(self.column_count) < self.dense.shape[1]) | (self.compute_totals(weights) > 0)
        if (free & has_cases & ~is_independent).any():
            return self.unpermuted.find_independent_columns(weights, free)
        return is_independent

    def compute_inverse_gram(
        self, weights: FloatArray, free: BoolArray, ridge: FloatArray | float = 0.0, *, drop_aliased: bool = False
    ) -> FloatArray:
        """Return the inverse Gram matrix of the `free` columns, with 0 in the others.

        Unless `drop_aliased` is true, the `free` columns must be linearly independent or have a positive `ridge`.
        """
        permuted = self.permuted
        dense_size = permuted.dense_block_size
        inverse, factor = permuted.invert_gram(weights, free, ridge, drop_aliased)
        if dense_size == self.column_count:
            return inverse
        cross_block = inverse[dense_size:, :dense_size]
        level_block = (
            -cross_block @ safe_divide(factor[dense_size:, :dense_size], factor[dense_size:, dense_size:], 0.0).T
        )
        np.fill_diagonal(level_block, inverse[dense_size:, dense_size])
        other_columns = permuted.order[:dense_size]
        level_columns = slice(permuted.order[dense_size], permuted.order[-1] + 1)
        full_inverse = np.empty((self.column_count, self.column_count))
        full_inverse[np.ix_(other_columns, other_columns)] = inverse[:dense_size, :dense_size]
        full_inverse[level_columns, level_columns] = level_block
        full_inverse[level_columns, other_columns] = cross_block
        full_inverse[other_columns, level_columns] = cross_block.T
        return full_inverse

    def compute_leverage(self, weights: FloatArray, free: BoolArray, ridge: FloatArray | float = 0.0) -> FloatArray:
        """Return the diagonal of the weighted hat matrix."""
        permuted = self.permuted
        inverse, _ = permuted.invert_gram(weights, free, ridge, drop_aliased=True)
        return algebra.compute_leverage(permuted.dense, permuted.onehot_indices, inverse, weights)

    def compute_predictor_variances(self, covariance: FloatArray, weights: FloatArray | None = None) -> FloatArray:
        """Return `weights` times the variance of each linear predictor, given the coefficients' `covariance`."""
        weights = np.ones(len(self)) if weights is None else weights
        return np.maximum(algebra.compute_leverage(self.dense, self.onehot_indices, covariance, weights), 0)

    def compute_cluster_influence(self, covariance: FloatArray, scores: FloatArray, groups: IntArray) -> FloatArray:
        """Return the change in each row's linear predictor from one Newton step on the `scores` of its group."""
        return algebra.compute_cluster_influence(
            self.dense, self.onehot_indices, covariance, scores, groups, np.argsort(groups, kind="stable")
        )

    def to_sparse(self) -> sparse.csr_array:
        row_count, numeric_count = self.dense.shape
        columns = np.hstack([np.broadcast_to(np.arange(numeric_count), self.dense.shape), self.onehot_indices])
        values = np.hstack([self.dense, np.ones(self.onehot_indices.shape)])
        row_starts = np.arange(row_count + 1) * columns.shape[1]
        return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), shape=(row_count, self.column_count))
