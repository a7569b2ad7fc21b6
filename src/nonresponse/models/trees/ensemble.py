"""Grow random forests or boosted trees for a binary or numeric target, and tune a forest's node size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.parallel import run_tasks, split_into_blocks
from nonresponse.models.schema import register_record
from nonresponse.models.trees.binning import BinnedFeatures
from nonresponse.models.trees.forest_kernel import MAX_DRAW_COUNT, grow_trees
from nonresponse.models.trees.tree import TreeArrays

# The expected number of distinct cases per bootstrap draw.
DISTINCT_PER_DRAW = 1 - np.exp(-1)
_TREES_PER_TASK = 25
_PILOT_TREE_COUNT = 20
_WINSORIZED_FRACTION = 0.001


@register_record(
    "forest_params",
    tree_count="tree_count",
    max_features="max_features",
    min_split_size="min_split_size",
    min_leaf_size="min_leaf_size",
    vote="vote",
)
@dataclass(frozen=True)
class ForestParams:
    """A forest's hyperparameters. Sizes count bootstrap draws, and nodes below `min_split_size` are not split."""

    tree_count: int
    max_features: int
    min_split_size: float
    min_leaf_size: float = 0.0
    vote: bool = False

    def scale_node_sizes(self, factor: float) -> ForestParams:
        return replace(self, min_split_size=self.min_split_size * factor, min_leaf_size=self.min_leaf_size * factor)


class BoostingParams(NamedTuple):
    learning_rate: float
    max_depth: int


class ForestTrainingData:
    """Training data in the kernel's format.

    A case of weight 0 does not affect the trees, but is predicted if `is_scored` is true for it. The bootstrap
    resamples whole `groups`. `design_effects` holds the factor by which the groups inflate each column's chance gain,
    by default 1.
    """

    def __init__(
        self,
        binned: BinnedFeatures,
        targets: FloatArray,
        weights: FloatArray,
        is_scored: BoolArray | None = None,
        groups: IntArray | None = None,
        design_effects: FloatArray | None = None,
    ) -> None:
        self.design_effects = np.ones(len(binned.code_counts)) if design_effects is None else design_effects
        self.groups = np.array([] if groups is None else groups, np.uint32)
        self.binned = binned
        self.is_scored = np.ones(len(weights), bool) if is_scored is None else is_scored
        is_training = weights > 0
        self.case_count = int(is_training.sum())

        # Targets are scaled to [0, 1] and quantized. Winsorizing keeps outliers from using up the resolution.
        training_targets = targets[is_training]
        low, high = np.quantile(training_targets, [_WINSORIZED_FRACTION, 1 - _WINSORIZED_FRACTION], method="nearest")
        if low == high:
            low = training_targets.min()
            high = training_targets.max()
        self.target_offset = float(low)
        self.target_scale = float(high - low) or 1.0
        self.targets = np.where(is_training, np.clip(targets, low, high) - low, 0.0) / self.target_scale

        # The integer weights of any bootstrap sample must sum to less than 2**32.
        max_weight_sum = 2**32 // MAX_DRAW_COUNT - len(weights) - 1
        self.weights = np.maximum(np.rint(weights * (max_weight_sum / weights.sum())), is_training)
        weighted_targets = np.rint(self.weights * self.targets).astype(np.uint64)
        self.packed = (self.weights.astype(np.uint64) << np.uint64(32)) | weighted_targets
        self.mean = float(np.average(self.targets, weights=self.weights))

        # The best split of k noisy level means gains about 2/pi of their chi-square, and a bootstrap doubles
        # that noise. Without this penalty, columns with many levels would be selected by chance.
        noise = 2 * np.sum((self.weights * (self.targets - self.mean)) ** 2) / self.weights.sum()
        self.chance_gain = noise * 2 / np.pi * np.maximum(np.arange(binned.code_counts.max() + 1) - 2, 0)

    def grow_trees(
        self, params: ForestParams, seeds: NDArray[np.uint64], keep_trees: bool, boosting: BoostingParams | None = None
    ) -> tuple[FloatArray, list[TreeArrays]]:
        """Grow a tree per seed. Return each case's sum and count of out-of-bag predictions, and any kept trees.

        With `boosting`, the sums are those of all trees. Sums and trees are in the scaled targets' units.
        """
        oob_sums = np.zeros((len(self.weights), 2))
        order, codes = self.binned.cache_friendly_layout
        groups = self.groups[order] if len(self.groups) else self.groups
        columns = (codes, self.binned.code_counts, self.binned.is_ordered, self.chance_gain, self.design_effects)
        cases = (self.packed[order].copy() if boosting else self.packed[order], self.is_scored[order], groups)
        boosted_targets = self.targets[order] if boosting else np.empty(0)
        min_split_size = float(params.min_split_size * DISTINCT_PER_DRAW)
        min_leaf_size = float(params.min_leaf_size * DISTINCT_PER_DRAW)
        forest = []
        while len(seeds):
            arrays = grow_trees(
                *columns,
                *cases,
                seeds,
                boosted_targets,
                self.mean,
                *(boosting or BoostingParams(0.0, len(self.weights))),
                params.max_features,
                min_split_size,
                min_leaf_size,
                params.vote,
                keep_trees,
                oob_sums,
            )
            # Copying releases the unused capacity of the kernel's buffers.
            trees = TreeArrays(*(array.copy() for array in arrays))
            seeds = seeds[len(trees.roots) :]
            if keep_trees:
                forest.append(trees)
        oob_sums[order] = oob_sums.copy()
        return oob_sums, forest

    def unscale_targets(self, values: FloatArray) -> FloatArray:
        """Convert `values` from [0, 1] to the targets' original units."""
        return self.target_offset + self.target_scale * values


def _generate_tree_seeds(seed: int | Sequence[int], tree_count: int) -> NDArray[np.uint64]:
    return np.asarray(np.random.SeedSequence(seed).generate_state(tree_count, np.uint64), np.uint64)


def grow_forest(
    training: ForestTrainingData,
    params: ForestParams,
    seed: int | Sequence[int],
    n_jobs: int | None,
    keep_trees: bool = False,
) -> tuple[FloatArray, list[TreeArrays]]:
    """Return each scored case's out-of-bag prediction, and the trees if `keep_trees` is true."""
    seeds = _generate_tree_seeds(seed, params.tree_count)
    oob_sums = np.zeros((len(training.weights), 2))
    forest = []
    for block_oob_sums, trees in run_tasks(
        lambda block: training.grow_trees(params, seeds[block], keep_trees),
        split_into_blocks(params.tree_count, _TREES_PER_TASK),
        n_jobs,
        "Growing trees",
    ):
        oob_sums += block_oob_sums
        forest += [batch._replace(value=training.unscale_targets(batch.value)) for batch in trees]
    sums, counts = oob_sums.T
    # With very few trees, a case can be in every bootstrap sample.
    means = np.divide(sums, counts, out=np.full(len(sums), training.mean), where=counts > 0)
    return training.unscale_targets(means), forest


def boost_trees(
    training: ForestTrainingData, params: ForestParams, boosting: BoostingParams, seed: Sequence[int], keep_trees: bool
) -> tuple[FloatArray, list[TreeArrays]]:
    """Fit the targets' deviations from their mean by least-squares boosting, each tree to a bootstrap sample.

    Return the predictions, which need `is_scored` to cover the training cases, and the trees if `keep_trees` is true.
    """
    sums, trees = training.grow_trees(params, _generate_tree_seeds(seed, params.tree_count), keep_trees, boosting)
    scale = training.target_scale
    return scale * sums[:, 0], [batch._replace(value=scale * batch.value) for batch in trees]


def make_default_params(case_count: int, tree_count: int, max_features: int) -> ForestParams:
    """Return node sizes proportional to the square root of `case_count`, which suits noisy targets such as response."""
    min_split_size = max(2 * case_count**0.5, 8)
    return ForestParams(tree_count, max_features, min_split_size, min_split_size / 16)


def tune_node_size(
    training: ForestTrainingData, initial_params: ForestParams, seed: int, n_jobs: int | None
) -> ForestParams:
    """Halve or double the node sizes for as long as the out-of-bag error of two small pilot forests decreases."""
    pilot_seeds = list(_generate_tree_seeds([seed, 1], 2 * _PILOT_TREE_COUNT).reshape(2, -1))

    def compute_oob_error(params: ForestParams) -> float:
        pilots = list(run_tasks(lambda seeds: training.grow_trees(params, seeds, False)[0], pilot_seeds, n_jobs))
        is_predicted = (pilots[0][:, 1] > 0) & (pilots[1][:, 1] > 0)
        first_residuals, second_residuals = (
            training.targets[is_predicted] - oob_sums[is_predicted, 0] / oob_sums[is_predicted, 1]
            for oob_sums in pilots
        )
        # The product of two independent forests' residuals is not biased by the Monte Carlo error of few trees.
        return float(np.sum(training.weights[is_predicted] * first_residuals * second_residuals))

    best_params = initial_params
    min_error = compute_oob_error(initial_params)
    for factor in (0.5, 2.0):
        params = best_params.scale_node_sizes(factor)
        while 4 <= params.min_split_size <= training.case_count / 8:
            error = compute_oob_error(params)
            if error >= min_error:
                break
            best_params = params
            min_error = error
            params = params.scale_node_sizes(factor)
        if best_params is not initial_params:
            break
    return best_params
