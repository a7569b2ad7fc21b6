"""An attempt to recover small cells from published figures, by linear algebra that shares no code with suppression."""

from itertools import combinations

import numpy as np
from scipy.linalg import null_space


def find_recoverable_cells(published, counts):
    """Return cells with 1 to 4 cases in all, some linear combination of which `published` determines, or None.

    `published` has a row for each figure and a column for each cell. Empty cells are assumed to be known.
    """
    counts = np.ravel(counts)
    nonempty = np.flatnonzero(counts)
    small = np.flatnonzero(counts[nonempty] < 5)
    if not len(published) or not len(small):
        return None
    # A combination is determined exactly if it is orthogonal to every change that leaves the figures as they are.
    changes = null_space(np.array(published, float).reshape(len(published), -1)[:, nonempty])
    gram = changes @ changes.T
    for size in range(1, 5):
        subsets = np.array(list(combinations(small, size)), int).reshape(-1, size)
        subsets = subsets[counts[nonempty][subsets].sum(axis=1) < 5]
        is_dependent = np.linalg.eigvalsh(gram[subsets[:, :, None], subsets[:, None, :]])[:, 0] < 1e-9
        if is_dependent.any():
            return nonempty[subsets[is_dependent][0]].tolist()
    return None


def make_indicator(shape, row=slice(None), column=slice(None)):
    """Return the coefficients of a cell, a row total, a column total or the grand total."""
    indicator = np.zeros(shape)
    indicator[row, column] = 1
    return indicator
