"""What weighting within classes and within cells share: group rates, and merging groups that lack respondents."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, SupportsIndex

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse.data.suppression import format_case_count
from nonresponse.exceptions import InputError
from nonresponse.weighting.methods.base import AdjustmentMethod
from nonresponse.weighting.methods.small_groups import merge_small_groups
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, BlockFactors, StageBlock, StageInput

MERGED_GROUP = "a class or cell with too few respondents was merged with its neighbour"

# Takes two equally long arrays of groups, and returns the distance within each pair.
type GroupDistance = Callable[[IntArray, IntArray], FloatArray]


class MinGroupSize(NamedTuple):
    """The fewest respondents that a group may have, or 0 for no minimum.

    Unless `is_recounted`, replicates count the full sample's respondents, since they would magnify a change of merges.
    """

    respondent_count: int
    is_recounted: bool


class GroupedAdjustment(AdjustmentMethod):
    """A method whose groups differ between replicates, which are therefore adjusted one at a time.

    In the full sample, `case_groups` is each case's group, and `merged_groups` the group that each group joins.
    """

    def __init__(self, max_factor: float | None, min_size: MinGroupSize) -> None:
        super().__init__(max_factor)
        self.min_size = min_size

    @abstractmethod
    def format_group(self, group: SupportsIndex) -> str:
        """Return the definition of `group`."""

    @abstractmethod
    def __call__(self, inputs: StageInput, propensity: FloatArray) -> AdjustmentFactors:
        """Return one replicate's factors."""

    def transform_block(self, block: StageBlock, propensity: FloatArray) -> BlockFactors:
        replicates = [self(block.get_replicate(row), propensity[row]) for row in range(len(block))]
        return BlockFactors.from_replicates(replicates)

    def fit_groups(self, inputs: StageInput, groups: IntArray, group_count: int, distance: GroupDistance) -> IntArray:
        """Set the limit on factors and merge the full sample's `groups`. Return the result of `merge_groups`."""
        self._is_respondent = inputs.respondent_weights > 0
        if self.min_size.respondent_count > self._is_respondent.sum():
            raise InputError(
                f"--min-cell-size {self.min_size.respondent_count} cannot be met by "
                f"{format_case_count(self._is_respondent.sum(), 'respondent')} in all. Lower it."
            )
        self.fit_limit(inputs, compute_group_ratios(groups, inputs.target_weights, inputs.respondent_weights))
        self.case_groups = groups
        self.merged_groups = self.merge_groups(inputs, groups, group_count, distance)
        return self.merged_groups

    def describe_merge_cause(self) -> str:
        min_count = self.min_size.respondent_count
        return f"under {min_count:,} respondents" if min_count > 1 else "no respondent"

    def describe_min_size(self, plural_noun: str) -> str:
        """Return the report's sentence on the minimum size, after a space, or nothing if there is no minimum."""
        if self.min_size.respondent_count <= 1:
            return ""
        return f" {plural_noun} with {self.describe_merge_cause()} were merged with their neighbours."

    def merge_groups(self, inputs: StageInput, groups: IntArray, group_count: int, distance: GroupDistance) -> IntArray:
        """Return the group that each group joins. They merge while one is too small or has too large a factor."""
        limit = self.get_feasible_limits(inputs.to_block()).item()
        target_totals = np.bincount(groups, inputs.target_weights, group_count)
        respondent_totals = np.bincount(groups, inputs.respondent_weights, group_count)
        merged = self._merge_small_groups(inputs, groups, target_totals > 0, distance)
        is_viable = np.bincount(merged, respondent_totals, group_count) > 0
        while True:
            merged = _find_nearest_viable(is_viable, distance)[merged]
            merged_targets = np.bincount(merged, target_totals, group_count)
            merged_respondents = np.bincount(merged, respondent_totals, group_count)
            stays_viable = is_viable.copy()
            stays_viable[is_viable] = merged_targets[is_viable] <= limit * merged_respondents[is_viable]
            if stays_viable.sum() in (0, is_viable.sum()):
                return np.where(target_totals > 0, merged, np.arange(group_count))
            is_viable = stays_viable

    def get_merge_fallbacks(self, merged: IntArray) -> frozenset[str]:
        """Return a replicate's fallbacks. Merges that a minimum size asks for are none."""
        is_fallback = self.min_size.respondent_count <= 1 and len(find_merged_groups(merged)) > 0
        return frozenset([MERGED_GROUP] if is_fallback else [])

    def _merge_small_groups(
        self, inputs: StageInput, groups: IntArray, is_filled: BoolArray, distance: GroupDistance
    ) -> IntArray:
        merged = np.arange(len(is_filled))
        if self.min_size.respondent_count <= 1:
            return merged
        counts = inputs.counts * inputs.responded if self.min_size.is_recounted else self._is_respondent
        filled = np.flatnonzero(is_filled)
        # Rounding keeps a sum of replicate factors from falling just short of the minimum.
        sizes = np.bincount(groups, counts, len(is_filled))[filled].round(6)
        if sizes.min() < self.min_size.respondent_count:
            distances = distance(filled[:-1], filled[1:])
            merged[filled] = filled[merge_small_groups(sizes, distances, self.min_size.respondent_count)]
        return merged


def compute_group_ratios(
    groups: IntArray, numerators: FloatArray, denominators: FloatArray, fill_value: float = 1.0
) -> FloatArray:
    """Return, for each case, the ratio of its group's sums, or `fill_value` where the denominator is 0."""
    return safe_divide(np.bincount(groups, numerators), np.bincount(groups, denominators), fill_value)[groups]


def compute_group_rates(groups: IntArray, inputs: StageInput) -> FloatArray:
    """Return, for each case, its group's weighted response rate."""
    return compute_group_ratios(groups, inputs.respondent_weights, inputs.weights, 1 / inputs.mean_factor)


def find_merged_groups(merged: IntArray) -> IntArray:
    """Return the groups that join another, given the result of `merge_groups`."""
    return np.flatnonzero(merged != np.arange(len(merged)))


def _find_nearest_viable(is_viable: BoolArray, distance: GroupDistance) -> IntArray:
    """Return, for each group, the nearer of the viable groups before and after it. A viable group is its own."""
    groups = np.arange(len(is_viable))
    viable = np.flatnonzero(is_viable)
    following = viable[np.minimum(np.searchsorted(viable, groups), len(viable) - 1)]
    preceding = viable[np.maximum(np.searchsorted(viable, groups, side="right") - 1, 0)]
    return np.where(distance(groups, preceding) <= distance(groups, following), preceding, following)
