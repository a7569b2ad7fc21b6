"""Allocate a sample to strata, and draw it without replacement."""

import sys
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import FloatArray, IntArray

# Python draws this many units in less time than numba takes to load.
_MAX_INTERPRETED_DRAW_COUNT = 100_000


def compute_quotas(
    total: int, weights: FloatArray | IntArray, sizes: IntArray, min_count: int | IntArray = 0
) -> FloatArray:
    """Divide `total` among strata in proportion to `weights`, with each quota between `min_count` and its size.

    What exceeds a stratum's size is redistributed proportionally to the other strata.
    """
    lower_bounds = np.minimum(min_count, sizes)
    # Strata with a weight of zero must be able to absorb what the others cannot.
    shares = np.maximum(weights / (weights.sum() or 1), 1e-12 * sizes / (sizes.sum() or 1))
    shares = np.maximum(shares, 1e-30)
    # The allocated total is piecewise linear in the scale, with a knot wherever a stratum reaches a bound.
    knots = np.unique(np.concatenate([lower_bounds / shares, sizes / shares]))

    def compute_allocated_total(scale: float) -> float:
        return float(np.clip(scale * shares, lower_bounds, sizes).sum())

    upper_index = bisect_left(knots, float(total), key=compute_allocated_total)
    bracket = knots[max(upper_index - 1, 0) : upper_index + 1]
    scale = np.interp(total, [compute_allocated_total(knot) for knot in bracket], bracket)
    return np.asarray(np.clip(scale * shares, lower_bounds, sizes))


def allocate_sample(
    total: int, weights: FloatArray | IntArray, sizes: IntArray, min_count: int | IntArray = 0
) -> IntArray:
    """Round the result of `compute_quotas` to integers by the largest remainder method."""
    quotas = compute_quotas(total, weights, sizes, min_count)
    counts = np.floor(quotas + 1e-9).astype(np.int64)
    remainder_order = np.argsort(np.where(counts < sizes, counts - quotas, 1), kind="stable")
    unallocated_count = max(total - counts.sum(), 0)
    counts[remainder_order[:unallocated_count]] += 1
    return np.asarray(counts, np.int64)


class StratifiedSampler:
    """Draw simple random samples without replacement within strata."""

    def __init__(self, stratum_codes: IntArray, stratum_count: int) -> None:
        self.sizes = np.bincount(stratum_codes, minlength=stratum_count)
        # A stable sort of narrow integers is a radix sort.
        narrow_codes = stratum_codes.astype(np.min_scalar_type(stratum_count))
        self.members = np.argsort(narrow_codes, kind="stable").astype(np.int32)

    def draw_samples(self, counts: IntArray, rng: np.random.Generator) -> IntArray:
        """Return a row of unit indices, ordered by stratum, for each row of `counts`. The rows must have equal sums."""
        uniforms = rng.random((len(counts), counts[0].sum()))
        is_interpreted = uniforms.size <= _MAX_INTERPRETED_DRAW_COUNT and "numba" not in sys.modules
        select_units = _select_units if is_interpreted else _compile_select_units()
        return select_units(self.members.copy(), self.sizes, np.ascontiguousarray(counts), uniforms)


@cache
def _compile_select_units() -> Callable[..., IntArray]:
    from nonresponse._runtime.jit import jit_kernel, make_array_type

    return jit_kernel(
        make_array_type("int32", written=True),
        make_array_type("int64"),
        make_array_type("int64", 2),
        make_array_type("float64", 2),
    )(_select_units)


def _select_units(members: NDArray[np.int32], sizes: IntArray, counts: IntArray, uniforms: FloatArray) -> IntArray:
    """Run a partial Fisher-Yates shuffle of `members` in each stratum, for each sample."""
    # The shuffle is uniform from any initial order, so `members` is not reset between samples.
    samples = np.empty(uniforms.shape, np.int64)
    for sample_index in range(len(counts)):
        stratum_start = 0
        draw_index = 0
        for stratum in range(len(sizes)):
            for offset in range(counts[sample_index, stratum]):
                index = stratum_start + offset
                swap_index = index + int(uniforms[sample_index, draw_index] * (sizes[stratum] - offset))
                members[index], members[swap_index] = members[swap_index], members[index]
                samples[sample_index, draw_index] = members[index]
                draw_index += 1
            stratum_start += sizes[stratum]
    return samples
