"""What a model is fitted to beside the features: in the full sample, in one replicate, or in a block of replicates."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.design.folds import assign_folds


def normalize_weights(weights: FloatArray) -> NDArray[np.float32]:
    """Scale each row's positive weights to a mean of 1. Rounding makes a fit bitwise invariant to their scale."""
    means = weights.sum(axis=-1, keepdims=True) / np.count_nonzero(weights > 0, axis=-1, keepdims=True)
    return np.asarray(np.multiply(weights, 1 / means, out=np.empty(weights.shape, np.float32), casting="same_kind"))


@dataclass(frozen=True)
class TrainingData:
    """The response indicators (0 or 1) and weights that a model is fitted to. The positive weights have mean 1.

    `cases_per_effective` is the number of distinct cases in a replicate per effective case; it multiplies any limit
    on a number of cases. Cases with the same code in `groups` share a fold and a tree's bootstrap sample.
    """

    responded: FloatArray
    weights: FloatArray
    cases_per_effective: float = field(default=1.0, kw_only=True)
    groups: IntArray | None = field(default=None, kw_only=True)

    @classmethod
    def from_weights(cls, responded: FloatArray, weights: FloatArray, groups: IntArray | None = None) -> TrainingData:
        """Normalize `weights`, and drop `groups` if every group has one case."""
        scaled = normalize_weights(weights).astype(float)
        is_grouped = groups is not None and np.bincount(groups).max() > 1
        return cls(responded, scaled, groups=groups if is_grouped else None)

    def take(self, mask: BoolArray) -> TrainingData:
        groups = None if self.groups is None else self.groups[mask]
        return TrainingData(self.responded[mask], self.weights[mask], groups=groups)

    def assign_folds(self, fold_count: int, seed: int) -> IntArray:
        return assign_folds(self.responded > 0, fold_count, seed, self.groups)


@dataclass(frozen=True)
class ReplicateTrainingData(TrainingData):
    """The training data under a replicate's weights. A case that is drawn twice is one row with a larger weight."""

    replicate_index: int


@dataclass(frozen=True)
class TrainingBlock:
    """The training data of several replicates, with a row for each. `get_replicate` returns one row's in full."""

    responded: NDArray[np.float32]
    weights: NDArray[np.float32]
    get_replicate: Callable[[int], ReplicateTrainingData]

    @classmethod
    def from_replicate(cls, cases: ReplicateTrainingData) -> TrainingBlock:
        return cls(cases.responded[None].astype(np.float32), cases.weights[None].astype(np.float32), lambda _: cases)
