"""Products of a design matrix with a block of replicates, in single or double precision.

The dense columns go through BLAS. The categorical variables are crossed into few codes, so that a case costs one table
lookup for several of them.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from nonresponse._linalg.algebra import OneHotIndices
from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

# A row for each replicate, in float32 or float64.
BlockArray = NDArray[Any]
# A crossed variable's table must stay in the fastest cache, and be much shorter than the cases.
_MAX_CELL_COUNT = 512
_MIN_CASES_PER_CELL = 16
_CROSSING_SIGNATURE = (make_array_type("uint32", 2), make_array_type("uint32"), make_array_type("uint32"))


@jit_inline
def _add_level_coefficients(
    cells: Any, cell_starts: Any, cell_columns: Any, coefficients: BlockArray, products: BlockArray
) -> None:
    table = np.empty(len(cell_starts) - 1, products.dtype)
    for replicate in range(len(products)):
        for cell in range(len(table)):
            total = 0.0
            for index in range(uint64(cell_starts[cell]), uint64(cell_starts[cell + 1])):
                total += coefficients[replicate, cell_columns[index]]
            table[cell] = total
        product = products[replicate]
        for case_cells in cells:
            for case in range(uint64(len(product))):
                product[case] += table[case_cells[case]]


@jit_inline
def _add_level_totals(cells: Any, cell_starts: Any, cell_columns: Any, values: BlockArray, totals: FloatArray) -> None:
    table = np.empty(len(cell_starts) - 1)
    for replicate in range(len(values)):
        table[:] = 0.0
        replicate_values = values[replicate]
        for case_cells in cells:
            for case in range(uint64(len(replicate_values))):
                table[case_cells[case]] += replicate_values[case]
        for cell in range(len(table)):
            for index in range(uint64(cell_starts[cell]), uint64(cell_starts[cell + 1])):
                totals[replicate, cell_columns[index]] += table[cell]


@jit_kernel(*_CROSSING_SIGNATURE, make_array_type("float64", 2), make_array_type("float32", 2, written=True))
def _add_level_coefficients_float32(cells: Any, starts: Any, columns: Any, coefficients: Any, products: Any) -> None:
    _add_level_coefficients(cells, starts, columns, coefficients, products)


@jit_kernel(*_CROSSING_SIGNATURE, make_array_type("float64", 2), make_array_type("float64", 2, written=True))
def _add_level_coefficients_float64(cells: Any, starts: Any, columns: Any, coefficients: Any, products: Any) -> None:
    _add_level_coefficients(cells, starts, columns, coefficients, products)


@jit_kernel(*_CROSSING_SIGNATURE, make_array_type("float32", 2), make_array_type("float64", 2, written=True))
def _add_level_totals_float32(cells: Any, starts: Any, columns: Any, values: Any, totals: Any) -> None:
    _add_level_totals(cells, starts, columns, values, totals)


@jit_kernel(*_CROSSING_SIGNATURE, make_array_type("float64", 2), make_array_type("float64", 2, written=True))
def _add_level_totals_float64(cells: Any, starts: Any, columns: Any, values: Any, totals: Any) -> None:
    _add_level_totals(cells, starts, columns, values, totals)


@jit_kernel(make_array_type("float64", 2), make_array_type("int64"), "int64")
def sum_by_code(values: FloatArray, codes: IntArray, code_count: int) -> FloatArray:
    """Return each row's sum of `values` for each code, all of which must be below `code_count`."""
    sums = np.zeros((len(values), code_count))
    for replicate in range(len(values)):
        for case in range(uint64(len(codes))):
            sums[replicate, uint64(codes[case])] += values[replicate, case]
    return sums


class BlockMatrix:
    """The matrix with these `dense` columns and `onehot_indices`, as in `DesignMatrix`."""

    def __init__(self, dense: FloatArray, onehot_indices: OneHotIndices, column_count: int) -> None:
        self.dense = dense
        self.column_count = column_count
        self._crossing = _cross_variables(onehot_indices)

    def take_replicates(self, rows: IntArray) -> BlockMatrix:
        """Return the matrix itself, which all replicates share."""
        return self

    def multiply(self, coefficients: FloatArray, dtype: type[np.floating]) -> BlockArray:
        """Return each replicate's linear predictors."""
        is_single = dtype is np.float32
        dense = self._single_dense if is_single else self.dense
        dense_coefficients = coefficients[:, : dense.shape[1]].astype(dtype)
        # NumPy's matrix product is slow for a single column.
        products: BlockArray = dense_coefficients @ dense.T if dense.shape[1] > 1 else dense_coefficients * dense.T
        add_levels = _add_level_coefficients_float32 if is_single else _add_level_coefficients_float64
        add_levels(*self._crossing, np.ascontiguousarray(coefficients), products)
        return products

    def compute_totals(self, values: BlockArray) -> FloatArray:
        """Return each replicate's column totals, weighted by its `values`."""
        is_single = values.dtype == np.float32
        totals = np.zeros((len(values), self.column_count))
        totals[:, : self.dense.shape[1]] = values @ (self._single_dense if is_single else self.dense)
        add_levels = _add_level_totals_float32 if is_single else _add_level_totals_float64
        add_levels(*self._crossing, np.ascontiguousarray(values), totals)
        return totals

    @cached_property
    def _single_dense(self) -> BlockArray:
        return self.dense.astype(np.float32)


def _cross_variables(onehot_indices: OneHotIndices) -> tuple[OneHotIndices, OneHotIndices, OneHotIndices]:
    """Return each case's cell in each crossed variable, and the cells' indicator columns in compressed rows."""
    case_count = len(onehot_indices)
    max_cell_count = min(_MAX_CELL_COUNT, case_count // _MIN_CASES_PER_CELL)
    # For each crossed variable: each case's cell, and a row of columns for each cell.
    crossed: list[tuple[OneHotIndices, OneHotIndices]] = []
    for indices in np.ascontiguousarray(onehot_indices.T) if case_count else ():
        columns = np.arange(indices.min(), indices.max() + 1, dtype=np.uint32)
        cells = indices - columns[0]
        cell_columns = columns[:, None]
        candidates = (index for index, (_, other) in enumerate(crossed) if len(other) * len(columns) <= max_cell_count)
        if (other_index := next(candidates, None)) is not None:
            other_cells, other_columns = crossed.pop(other_index)
            cells += other_cells * len(columns)
            repeated_columns = other_columns.repeat(len(columns), axis=0)
            cell_columns = np.column_stack([repeated_columns, np.tile(columns, len(other_columns))])
        crossed.append((cells, cell_columns))
    all_cells = np.empty((len(crossed), case_count), np.uint32)
    row_sizes = [0]
    for row, (cells, cell_columns) in zip(all_cells, crossed, strict=True):
        row[:] = cells + (len(row_sizes) - 1)
        row_sizes += [cell_columns.shape[1]] * len(cell_columns)
    all_columns = np.concatenate([np.empty(0, np.uint32), *(columns.ravel() for _, columns in crossed)])
    return all_cells, np.cumsum(row_sizes, dtype=np.uint32), all_columns
