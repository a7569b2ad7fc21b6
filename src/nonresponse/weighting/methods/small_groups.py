"""Merge neighbouring classes or cells until each has a minimum number of respondents."""

from itertools import groupby

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray


def merge_small_groups(sizes: FloatArray, distances: FloatArray, min_size: float) -> IntArray:
    """Return the group that each group joins: the largest of its run of neighbours.

    `distances[i]` separates groups `i` and `i + 1`. From the shortest distance up, two runs merge if either is smaller
    than `min_size`.
    """
    # A run's size is stored at both of its ends, and each end points to the other.
    run_sizes = sizes.tolist()
    other_ends = list(range(len(sizes)))
    starts_run = [True] * len(sizes)
    for _, tied in groupby(np.argsort(distances, kind="stable").tolist(), distances.tolist().__getitem__):
        boundaries = list(tied)
        # Small runs first grow to the right. Otherwise a row of small groups would all join the first full run.
        for side in (0, 1):
            for left in boundaries:
                if starts_run[left + 1] and run_sizes[left + side] < min_size:
                    first = other_ends[left]
                    last = other_ends[left + 1]
                    run_sizes[first] = run_sizes[last] = run_sizes[left] + run_sizes[left + 1]
                    other_ends[first] = last
                    other_ends[last] = first
                    starts_run[left + 1] = False
    runs = np.cumsum(starts_run) - 1
    largest_groups = np.lexsort((-sizes, runs))[np.flatnonzero(starts_run)]
    return np.asarray(largest_groups[runs])
