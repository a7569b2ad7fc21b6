"""Allocate a sample to the cells of a design, and draw from that allocation."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.design.sampling_cells import SamplingCells
from nonresponse.design.selection import allocate_sample, compute_quotas
from nonresponse.exceptions import InputError


@dataclass(frozen=True)
class SamplingPlan:
    """The expected sample size of each cell. `expected_counts` holds integers unless `min_count` is 0."""

    cells: SamplingCells
    expected_counts: FloatArray
    min_count: int

    @classmethod
    def from_design(
        cls, design: str, cells: SamplingCells, size: int, min_count: int, proxy: FloatArray | None
    ) -> Self:
        """Allocate `size` units to `cells`, first among the response classes and then within each.

        `min_count`, the minimum per cell, is lowered if `size` is too small for it. Neyman allocation uses the
        standard deviations of `proxy`.
        """
        cell_sizes = cells.sizes
        class_codes = np.unique(cells.response_codes, return_inverse=True)[1]
        class_count = class_codes.max() + 1
        if size > cell_sizes.sum():
            raise InputError(f"A sample of {size:,} is larger than the frame, which has {cell_sizes.sum():,} units.")
        if size < class_count:
            raise InputError(f"A sample of {size:,} cannot cover the {class_count:,} values of --response.")
        cell_weights: FloatArray | IntArray = np.ones_like(cell_sizes) if design.endswith("equal") else cell_sizes
        if design == "neyman" and proxy is not None:
            cell_weights = cell_sizes * cells.compute_standard_deviations(proxy)
            if not cell_weights.all():
                # A cell without variance would otherwise have an inclusion probability of zero.
                min_count = max(min_count, 1)
                if size < len(cell_sizes):
                    raise InputError(f"Neyman's allocation needs a unit from each of the {len(cell_sizes):,} strata.")
        min_count = _limit_min_count(min_count, size, cell_sizes)

        class_sizes = np.bincount(class_codes, cell_sizes).astype(np.int64)
        class_weights = np.ones_like(class_sizes) if design.startswith("choice-equal") else class_sizes
        class_minimums = np.bincount(class_codes, np.minimum(min_count, cell_sizes)).astype(np.int64)
        class_totals = allocate_sample(size, class_weights, class_sizes, np.maximum(class_minimums, 1))

        allocate = allocate_sample if min_count else compute_quotas
        boundaries = np.bincount(class_codes).cumsum()[:-1]
        weights_by_class = np.split(cell_weights.astype(float), boundaries)
        sizes_by_class = np.split(cell_sizes, boundaries)
        counts_by_class = [
            allocate(total, weights, sizes, min_count)
            for total, weights, sizes in zip(class_totals, weights_by_class, sizes_by_class, strict=True)
        ]
        return cls(cells, np.concatenate(counts_by_class).astype(float), min_count)

    @property
    def probabilities(self) -> FloatArray:
        """The inclusion probability in each cell."""
        return np.asarray(self.expected_counts / self.cells.sizes)

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> IntArray:
        """Return a row of unit indices for each of `sample_count` samples."""
        # Systematic rounding keeps both the sample size and each cell's expected count exact.
        cumulative_counts = np.cumsum([0, *self.expected_counts]).round(7)
        random_starts = rng.integers(0, 10**7, (sample_count, 1)) / 1e7
        counts = np.diff(np.floor(cumulative_counts + random_starts + 5e-8)).astype(np.int64)
        return self.cells.sampler.draw_samples(np.minimum(counts, self.cells.sizes), rng)


def _limit_min_count(min_count: int, size: int, cell_sizes: IntArray) -> int:
    """Return the largest minimum per cell, up to `min_count`, that a sample of `size` can satisfy."""
    candidates = range(1, min(min_count, size) + 1)
    return bisect_right(candidates, size, key=lambda candidate: np.minimum(candidate, cell_sizes).sum())
