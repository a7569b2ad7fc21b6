"""The input and output of the adjustment methods, for one replicate and for a block of them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.models.training_data import ReplicateTrainingData, TrainingBlock, TrainingData, normalize_weights


@dataclass(frozen=True)
class StageInput:
    """The cases of one stage in one replicate, or in the full sample if `replicate_index` is None.

    The respondents start from `weights`, and must come to represent `target_weights`. `counts` is each case's
    replicate factor, or 0 if it has no weight. The cases of one of the `groups` are held out together.
    """

    target_weights: FloatArray
    weights: FloatArray
    responded: BoolArray
    counts: FloatArray
    replicate_index: int | None = None
    groups: IntArray | None = None

    @cached_property
    def respondent_weights(self) -> FloatArray:
        return self.weights * self.responded

    @cached_property
    def target_total(self) -> float:
        return float(self.target_weights.sum())

    @property
    def mean_factor(self) -> float:
        return self.target_total / float(self.respondent_weights.sum())

    @property
    def has_full_response(self) -> bool:
        return bool(self.responded[self.weights > 0].all())

    def get_training_data(self, mask: BoolArray | None = None) -> ReplicateTrainingData:
        """Return the cases as a model's training data. Those outside `mask` get no weight."""
        weights = self.weights if mask is None else self.weights * mask
        counts = self.counts if mask is None else self.counts * mask
        effective_size = counts.sum() ** 2 / np.sum(counts**2)
        scaled = TrainingData.from_weights(self.responded.astype(float), weights)
        return ReplicateTrainingData(
            scaled.responded,
            scaled.weights,
            self.replicate_index or 0,
            cases_per_effective=np.count_nonzero(counts) / effective_size,
            groups=self.groups,
        )

    def to_block(self) -> StageBlock:
        arrays = (self.target_weights[None], self.weights[None], self.responded[None], self.counts[None])
        return StageBlock(*arrays, indices=(self.replicate_index,), groups=self.groups)

    def scale_to_total(self, factors: FloatArray) -> FloatArray:
        """Return `factors` rescaled so that the respondents' weights sum to `target_total`."""
        return factors * (self.target_total / np.sum(self.respondent_weights * factors))


@dataclass(frozen=True)
class StageBlock:
    """The `StageInput` of several replicates, with a row for each. `counts` need not be 0 where `weights` are."""

    target_weights: FloatArray
    weights: FloatArray
    responded: BoolArray
    counts: FloatArray
    _: KW_ONLY
    indices: tuple[int | None, ...]
    groups: IntArray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def respondent_weights(self) -> FloatArray:
        return self.weights * self.responded

    @cached_property
    def target_totals(self) -> FloatArray:
        """A column of each replicate's total."""
        return np.asarray(self.target_weights.sum(axis=1, keepdims=True))

    @cached_property
    def mean_factors(self) -> FloatArray:
        """A column of each replicate's mean factor."""
        return np.asarray(self.target_totals / self.respondent_weights.sum(axis=1, keepdims=True))

    @cached_property
    def has_weight(self) -> BoolArray:
        return self.weights > 0

    @property
    def has_full_response(self) -> BoolArray:
        return np.asarray(~(self.has_weight & ~self.responded).any(axis=1))

    def get_replicate(self, row: int) -> StageInput:
        counts = self.counts[row] * (self.target_weights[row] + self.weights[row] > 0)
        arrays = (self.target_weights[row], self.weights[row], self.responded[row], counts)
        return StageInput(*arrays, self.indices[row], self.groups)

    def take(self, rows: IntArray) -> StageBlock:
        arrays = (self.target_weights[rows], self.weights[rows], self.responded[rows], self.counts[rows])
        return StageBlock(*arrays, indices=tuple(self.indices[row] for row in rows), groups=self.groups)

    def get_training_block(self) -> TrainingBlock:
        return TrainingBlock(
            self.responded.astype(np.float32),
            normalize_weights(self.weights),
            lambda row: self.get_replicate(row).get_training_data(),
        )


@dataclass(frozen=True)
class AdjustmentFactors:
    """A factor for every case, of which only the respondents' are used, and the fallbacks that they needed."""

    values: FloatArray
    fallbacks: frozenset[str] = frozenset()


@dataclass(frozen=True)
class BlockFactors:
    """The `AdjustmentFactors` of several replicates."""

    values: FloatArray
    fallbacks: Sequence[frozenset[str]]

    @classmethod
    def from_values(cls, values: FloatArray) -> BlockFactors:
        return cls(values, [frozenset()] * len(values))

    @classmethod
    def from_replicates(cls, replicates: Sequence[AdjustmentFactors]) -> BlockFactors:
        return cls(np.array([item.values for item in replicates]), [item.fallbacks for item in replicates])

    def get_replicate(self, row: int) -> AdjustmentFactors:
        return AdjustmentFactors(self.values[row], self.fallbacks[row])
