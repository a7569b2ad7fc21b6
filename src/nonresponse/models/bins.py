"""Quantile bins of a numeric column."""

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray

# With code 0 for missing values, a numeric column's codes fit in a 64-bit bitset.
MAX_FOREST_BINS = 63


def compute_bin_codes(column: FloatArray | IntArray, edges: FloatArray | None) -> IntArray:
    """Return each value's bin, counting from 1, and 0 if it is missing. Without `edges`, `column` holds codes."""
    if edges is None:
        return np.asarray(column)
    return np.where(np.isnan(column), 0, np.searchsorted(edges, column) + 1)


def compute_bin_edges(values: FloatArray, max_bins: int = MAX_FOREST_BINS) -> FloatArray:
    """Return the upper edges of at most `max_bins` bins of about equal size."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    midpoints: FloatArray = unique_values[:-1] / 2 + unique_values[1:] / 2
    if len(unique_values) <= max_bins:
        return midpoints
    # Cap a frequent value, such as zero income, at the size of one bin, so that bins remain for the other values.
    sizes = counts.astype(float)
    for _ in range(10):
        sizes = np.minimum(sizes, sizes.sum() / max_bins)
    cumulative_sizes = np.cumsum(sizes) - sizes / 2
    bins = np.floor(cumulative_sizes / sizes.sum() * max_bins)
    return midpoints[np.flatnonzero(np.diff(bins))]
