"""Array type aliases, and small array operations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def safe_divide(numerator: NDArray[Any], denominator: NDArray[Any], fill_value: float = np.nan) -> FloatArray:
    """Return `numerator / denominator`, with `fill_value` where `denominator` is 0."""
    return np.asarray(
        np.divide(numerator, denominator, out=np.full(np.shape(numerator), fill_value), where=denominator != 0)
    )


def expand_columns(values: FloatArray, columns: IntArray, column_count: int, fill_value: float = 0.0) -> FloatArray:
    """Return a matrix that has `values` in `columns`, which are in increasing order, and `fill_value` elsewhere."""
    if len(columns) == column_count:
        return values
    expanded = np.full((len(values), column_count), fill_value)
    # Assigning by rows is several times as fast as indexing the second axis.
    for expanded_row, row in zip(expanded, values, strict=True):
        expanded_row[columns] = row
    return expanded
