"""Primary and complementary suppression: which figures of a table a report must omit.

A set of 1 to `FEWEST_SHOWN - 1` cases is small. An empty cell describes no case, so it is not small, and it protects
no other cell. Every function takes unweighted case counts, and its mask is true where a figure is suppressed.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT

SUPPRESSED = "suppressed"
SUPPRESSION_NOTE = (
    f"Figures for fewer than {MIN_DISCLOSED_COUNT} cases are suppressed, as are others from which they could be "
    "derived."
)
_TOLERANCE = 1e-8


def is_small(counts: ArrayLike) -> BoolArray:
    """Return true where a count is positive and below `FEWEST_SHOWN`."""
    values = np.asarray(counts)
    return np.asarray((values > 0) & (values < MIN_DISCLOSED_COUNT))


def format_case_count(count: float | np.number, noun: str = "", plural: str = "") -> str:
    """Format `count`, followed by `noun` if given. A small count is replaced by its upper bound."""
    if is_small(count):
        return f"under {MIN_DISCLOSED_COUNT} {plural or noun + 's'}" if noun else f"under {MIN_DISCLOSED_COUNT}"
    return format_count(count, noun, plural) if noun else f"{count:,.0f}"


def suppress_rows(counts: ArrayLike, suppressed: BoolArray | None = None) -> BoolArray:
    """Return the rows to omit from a table whose rows partition the cases and whose column totals are known.

    `counts` has one count per row, or one column for each set of cases that a row's figures describe, such as its
    respondents and its nonrespondents. Rows with a small count are suppressed, with those in `suppressed`. Then, column
    by column, the smallest other row is added if the suppressed rows' sum is small. A small total suppresses every
    row.
    """
    columns = np.atleast_2d(np.asarray(counts).T)
    mask = np.zeros(columns.shape[1], bool) if suppressed is None else suppressed.copy()
    if not (mask.any() or is_small(columns).any()):
        return mask
    # Rows of zeros would locate the few cases of a small total.
    if is_small(columns.sum(axis=1)).any():
        return np.ones_like(mask)
    # The first column is completed first, so that tables that share it suppress the same complementary row.
    for column_count in range(1, len(columns) + 1):
        mask |= is_small(columns[column_count - 1])
        completed = columns[:column_count]
        while (is_exposed := is_small(completed[:, mask].sum(axis=1))).any():
            candidates = np.flatnonzero(~mask & (completed[is_exposed] > 0).any(axis=0))
            mask[candidates[np.argmin(columns[0, candidates])]] = True
    return mask


def suppress_sums(membership: ArrayLike, counts: ArrayLike) -> BoolArray:
    """Return the figures to omit from a few hundred overlapping sums, such as running totals and their increments.

    `counts` has the sizes of disjoint sets of cases. `membership[i, j]` is true if figure `i` includes set `j`. Figures
    are accepted in order, unless those accepted would then determine a small set, a small figure, a small difference
    between two figures, or a small remainder.
    """
    sizes = np.asarray(counts, float)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    sizes = sizes[order]
    figures = np.asarray(membership, float)[:, order]
    totals = figures @ sizes
    difference_sizes = totals[:, None] + totals - 2 * (figures * sizes) @ figures.T
    first, second = np.nonzero(np.triu(is_small(difference_sizes)))
    targets = np.vstack([figures[is_small(totals)], figures[first] - figures[second]])

    # Gauss-Jordan elimination that pivots on the largest sets, which leaves any small remainder as a row of `basis`.
    basis = np.empty((0, len(sizes)))
    pivots: list[int] = []
    mask = np.zeros(len(figures), bool)
    for index, figure in enumerate(figures):
        residual = figure - figure[pivots] @ basis
        support = np.flatnonzero(np.abs(residual) > _TOLERANCE)
        if not len(support):
            continue
        pivot = int(support[0])
        residual /= residual[pivot]
        new_basis = np.vstack([basis - np.outer(basis[:, pivot], residual), residual])
        new_targets = targets - np.outer(targets[:, pivot], residual)
        has_small_remainder = is_small((np.abs(new_basis) > _TOLERANCE) @ sizes).any()
        determines_target = (np.abs(new_targets) < _TOLERANCE).all(axis=1).any()
        if has_small_remainder or determines_target:
            mask[index] = True
            continue
        basis = new_basis
        targets = new_targets
        pivots.append(pivot)
    return mask


def merge_small_bins(counts: IntArray) -> IntArray:
    """Return the indices of the histogram edges to keep, so that no bin is small unless the total is."""
    edges = [0]
    pending = 0
    for edge, count in enumerate(counts, 1):
        pending += count
        if not is_small(pending):
            edges.append(edge)
            pending = 0
    if pending:
        while len(edges) > 1 and is_small(counts[edges[-1] :].sum()):
            edges.pop()
        edges.append(len(counts))
    return np.array(edges)


def compute_bin_heights(values: FloatArray, edges: FloatArray) -> FloatArray:
    """Return the share of `values` in each bin, averaged over merged bins. The end bins include values beyond them."""
    counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
    heights = np.empty(len(counts))
    for start, stop in pairwise(merge_small_bins(counts)):
        heights[start:stop] = counts[start:stop].mean() / len(values)
    return heights
