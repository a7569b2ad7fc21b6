"""Weighted sums by cell, for one vector of weights or for a block of replicates."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
from scipy import sparse

from nonresponse._linalg.arrays import FloatArray, IntArray


def sum_by_cell(cell: IntArray, cell_count: int, values: FloatArray) -> FloatArray:
    """Return each cell's sum of `values`. A `cell` of -1 excludes a case."""
    if cell_count == 1:
        return values.sum(where=cell >= 0, keepdims=True, dtype=float)
    return np.asarray(np.bincount(cell + 1, values, cell_count + 1)[1:], float)


class CellSums:
    """Maps weights to each cell's weighted sum of `values`, which default to 1. A `cell` of -1 excludes a case."""

    def __init__(self, cell: IntArray, cell_count: int, values: FloatArray | None = None) -> None:
        self.cell = cell
        self.cell_count = cell_count
        self.values = values
        # The same sums within groups, ordered by group and then by cell. Adding those up saves a pass over the cases.
        self.by_group: CellSums | None = None

    def __call__(self, weights: FloatArray) -> FloatArray:
        return sum_by_cell(self.cell, self.cell_count, weights if self.values is None else weights * self.values)


class StackedSums:
    """Several `CellSums` as one sparse matrix, so that one product evaluates them all on a block of weights."""

    def __init__(self, all_sums: Iterable[CellSums]) -> None:
        distinct = dict.fromkeys(all_sums)
        self._pooled = {sums: sums.by_group for sums in distinct if sums.by_group}
        stacked = list(dict.fromkeys(sums.by_group or sums for sums in distinct))
        # Excluded cases go to a spare row before each one's cells, so that every column has equally many entries.
        *starts, end = accumulate((sums.cell_count + 1 for sums in stacked), initial=1)
        self._rows = {sums: slice(start, start + sums.cell_count) for sums, start in zip(stacked, starts, strict=True)}
        case_count = len(stacked[0].cell)
        index_type = sparse.get_index_dtype(maxval=max(end, case_count * len(stacked)))
        rows = np.empty((case_count, len(stacked)), index_type)
        entries = np.empty(rows.shape)
        for index, (sums, start) in enumerate(zip(stacked, starts, strict=True)):
            rows[:, index] = sums.cell + start
            entries[:, index] = 1 if sums.values is None else sums.values
        column_starts = np.arange(0, rows.size + 1, len(stacked), dtype=index_type)
        self._matrix = sparse.csc_array((entries.ravel(), rows.ravel(), column_starts), (end - 1, case_count))

    def __call__(self, block: FloatArray) -> dict[CellSums, FloatArray]:
        """Return the sums with a row for each cell, and a column for each row of `block`."""
        products = self._matrix @ block.T
        results = {sums: products[rows] for sums, rows in self._rows.items()}
        for sums, group_sums in self._pooled.items():
            # Unlike `sum`, `cumsum` adds in the same order whatever the size of the block.
            by_group = results[group_sums].reshape(-1, sums.cell_count, len(block))
            results[sums] = by_group.cumsum(axis=0)[-1].copy()
        return results
