"""Replicates of a second, independent sample, with one for each replicate of the first.

One set of scales must serve both samples. So the second sample's deviations from its full-sample weights are rescaled
until, under the first sample's scales, they give the second sample's own variance of every total.
"""

from dataclasses import dataclass

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.parallel import split_into_blocks
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.replicate_scheme import ReplicateScheme
from nonresponse.design.supplied import SuppliedReplicates

_RANDOM_STREAM = 21
_BLOCK_SIZE = 16
_ROUNDING_TOLERANCE = 1e-9


class ShrunkenScheme(ReplicateScheme):
    """`scheme` with its deviations multiplied by `shrinkage`, and with scales that compensate, as in Fay's method."""

    def __init__(self, scheme: ReplicateScheme, shrinkage: float) -> None:
        self._scheme = scheme
        self._shrinkage = shrinkage
        self.kind = scheme.kind
        self.scales = scheme.scales / shrinkage**2
        self.df = scheme.df
        self.layout = scheme.layout
        self.fay = scheme.fay

    def draw_factors(self, replicate_index: int, rng: np.random.Generator) -> FloatArray:
        factors = self._scheme.draw_factors(replicate_index, rng)
        return factors if self._shrinkage == 1 else 1 + self._shrinkage * (factors - 1)

    def is_random(self, replicate_index: int) -> bool:
        return self._scheme.is_random(replicate_index)


@dataclass(frozen=True)
class _BootstrapDeviations:
    scheme: BootstrapScheme
    seed: int

    def draw(self, indices: list[int]) -> FloatArray:
        rngs = {index: np.random.default_rng([self.seed, _RANDOM_STREAM, index]) for index in indices}
        return np.subtract([self.scheme.draw_factors(index, rngs[index]) for index in indices], 1.0)

    def compute_minimums(self, count: int) -> FloatArray:
        return np.full(count, -1.0)


@dataclass(frozen=True)
class _SuppliedDeviations:
    """Each row of `coefficients` combines the supplied replicates' deviations into one of a bootstrap's size."""

    factors: FloatArray
    coefficients: FloatArray

    @classmethod
    def from_scheme(cls, scheme: SuppliedReplicates, count: int, seed: int) -> _SuppliedDeviations:
        rng = np.random.default_rng([seed, _RANDOM_STREAM])
        if scheme.kind == "jackknife":
            # One deleted PSU would have to be magnified many times. With random signs, all PSUs move a little.
            signs = rng.choice([-1.0, 1.0], (count, len(scheme)))
            return cls(scheme.factors, np.asarray(signs * np.sqrt(scheme.scales), float))
        sources = np.resize(rng.permutation(len(scheme)), count)
        use_counts = np.bincount(sources, minlength=len(scheme))
        used_share = np.count_nonzero(use_counts) / len(scheme)
        coefficients = np.zeros((count, len(scheme)))
        coefficients[np.arange(count), sources] = np.sqrt(
            count * scheme.scales[sources] / use_counts[sources] / used_share
        )
        return cls(scheme.factors, coefficients)

    def draw(self, indices: list[int]) -> FloatArray:
        coefficients = self.coefficients[indices]
        return np.asarray(coefficients @ self.factors - coefficients.sum(axis=1, keepdims=True))

    def compute_minimums(self, count: int) -> FloatArray:
        return np.concatenate([self.draw(list(block)).min(axis=1) for block in split_into_blocks(count, _BLOCK_SIZE)])


@dataclass(frozen=True)
class PairedReplicates:
    """The second sample's factors. They depend only on the seed and the replicate's index."""

    deviations: _BootstrapDeviations | _SuppliedDeviations
    multipliers: FloatArray

    def draw_factors(self, indices: list[int]) -> FloatArray:
        """Return a row of factors for each of the replicates `indices`."""
        factors = 1 + self.multipliers[indices, None] * self.deviations.draw(indices)
        return np.where(factors < _ROUNDING_TOLERANCE, 0.0, factors)


def pair_replicates(
    first: ReplicateScheme, second: BootstrapScheme | SuppliedReplicates, seed: int
) -> tuple[ReplicateScheme, PairedReplicates]:
    """Return the first sample's new scheme, whose scales serve both samples, and the second sample's replicates.

    Models cannot be fitted with negative weights. If any would arise, both samples' deviations are shrunk.
    """
    count = len(first)
    deviations: _BootstrapDeviations | _SuppliedDeviations
    if isinstance(second, SuppliedReplicates):
        deviations = _SuppliedDeviations.from_scheme(second, count, seed)
    else:
        deviations = _BootstrapDeviations(second, seed)
    # A replicate with a scale of 0 carries no variance.
    is_counted = first.scales > 0
    multipliers = np.zeros(count)
    multipliers[is_counted] = 1 / np.sqrt(is_counted.sum() * first.scales[is_counted])
    largest_decrease = float(-(multipliers * deviations.compute_minimums(count)).min())
    shrinkage = 1 / largest_decrease if largest_decrease > 1 + _ROUNDING_TOLERANCE else 1.0
    return ShrunkenScheme(first, shrinkage), PairedReplicates(deviations, shrinkage * multipliers)
