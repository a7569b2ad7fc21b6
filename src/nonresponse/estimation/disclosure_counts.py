"""The case counts that suppression rests on, which are of households if the cases share household weights."""

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.suppression import is_small


def count_disclosed_units(
    cells: IntArray, cell_count: int, included: BoolArray, household_codes: IntArray | None
) -> FloatArray:
    """Return each cell's count of `included` cases or, with `household_codes`, of their distinct households.

    Suppression adds up the counts of small cells. A household that is in several of those is therefore divided equally
    among them, so that no sum exceeds the number of distinct households.
    """
    if household_codes is None:
        return np.bincount(cells[included], minlength=cell_count).astype(float)
    households, cells = np.divmod(np.unique(household_codes[included] * cell_count + cells[included]), cell_count)
    is_in_small_cell = is_small(np.bincount(cells, minlength=cell_count))[cells]
    small_cell_counts = np.bincount(households, is_in_small_cell)[households]
    return np.bincount(cells, 1 / np.where(is_in_small_cell, small_cell_counts, 1), cell_count).astype(float)
