"""Conditional inference trees (Hothorn, Hornik and Zeileis 2006), with partykit's defaults."""

from functools import partial
from math import ceil, sqrt

import numpy as np
from scipy.special import chdtrc

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features
from nonresponse.models.clustering import compute_design_effects
from nonresponse.models.parameters import is_count, is_number
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.binning import RankedFeatures
from nonresponse.models.trees.single.binary_split import (
    MAX_ENUMERATED_LEVELS,
    find_best_split,
    list_allowed_prefixes,
    list_allowed_subsets,
    make_prefix_mask,
)
from nonresponse.models.trees.single.instability import standardize_scores
from nonresponse.models.trees.single.model import TreeGrower
from nonresponse.models.trees.single.nodes import TreeNode, grow_top_down
from nonresponse.models.trees.single.p_values import adjust_p_values
from nonresponse.models.trees.single.score_kernels import compute_level_statistic, compute_trend_statistic
from nonresponse.models.trees.single.significance import SIGNIFICANCE_TREE_FIELDS, SignificanceTree

_MAX_VARIABLES_TRIED = 2
# partykit treats p-values below this as tied, and selects the larger statistic.
_MIN_P_VALUE = sqrt(np.finfo(float).tiny)


@register_estimator(
    "ctree",
    parameters="alpha min_samples_split min_samples_leaf min_fraction_leaf max_depth",
    fitted=SIGNIFICANCE_TREE_FIELDS,
)
class CTree(SignificanceTree):
    """A tree that splits on the variable most associated with response, while that association is significant.

    Parameters
    ----------
    alpha : float, default 0.05
        The significance level of a node's test, adjusted for the number of variables.
    min_samples_split : int, default 20
        The minimum number of cases in a node that is split.
    min_samples_leaf : int, default 7
        The minimum number of cases in a leaf.
    min_fraction_leaf : float, default 0.01
        The minimum fraction of a node's cases in each of its children.
    max_depth : int or None, default None
        The maximum number of splits from the root to a leaf.

    Attributes
    ----------
    propensity_ : ndarray
        The in-sample propensity of each training case.
    root_p_values_ : Series
        The adjusted p-value of each partitioning variable at the root.

    Examples
    --------
    >>> X = pd.DataFrame({"mode": ["mail", "web"] * 200})
    >>> responded = np.arange(400) % 10 < np.tile([2, 8], 200)
    >>> model = nr.CTree().fit(X, responded)
    >>> sorted(model.leaves()["response_rate"].round(1))
    [0.2, 0.8]
    """

    algorithm = "a conditional inference tree"

    def __init__(
        self,
        alpha: float = 0.05,
        min_samples_split: int = 20,
        min_samples_leaf: int = 7,
        min_fraction_leaf: float = 0.01,
        max_depth: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_fraction_leaf = min_fraction_leaf
        self.max_depth = max_depth

    def check_parameters(self) -> None:
        super().check_parameters()
        self._check_parameter("min_samples_split", is_count(self.min_samples_split, 2), "an integer of at least 2")
        self._check_parameter("min_samples_leaf", is_count(self.min_samples_leaf), "an integer of at least 1")
        self._check_parameter("min_fraction_leaf", is_number(self.min_fraction_leaf, 0, 0.5), "from 0 to 0.5")

    def _make_grower(self, features: Features) -> TreeGrower:
        ranked = RankedFeatures.from_features(features)
        numeric_columns = {
            int(column): np.ascontiguousarray(features.columns[column], float)
            for column in np.flatnonzero(ranked.is_ordered)
        }
        incomplete_columns = {column for column, values in numeric_columns.items() if np.isnan(values).any()}

        def compute_statistic(
            column: int, rows: IntArray, scores: FloatArray, weights: FloatArray
        ) -> tuple[float, int]:
            if column not in numeric_columns:
                return compute_level_statistic(ranked.codes[column], ranked.code_counts[column], rows, scores, weights)
            trend_statistic, df = compute_trend_statistic(numeric_columns[column], rows, scores, weights)
            if column not in incomplete_columns:
                return trend_statistic, df
            missingness_statistic, missingness_df = compute_level_statistic(
                ranked.codes[column], 2, rows, scores, weights
            )
            return trend_statistic + missingness_statistic, df + missingness_df

        def make_node(cases: TrainingData, rows: IntArray, depth: int) -> TreeNode:
            if len(rows) < self.min_samples_split * cases.cases_per_effective:
                return TreeNode()
            responded = cases.responded[rows]
            weights = cases.weights[rows]
            if self._is_at_max_depth(depth) or responded.min() == responded.max():
                return TreeNode()
            residuals = responded - np.sum(weights * responded) / weights.sum()
            # The variance under permutation has the divisor n - 1.
            scores = standardize_scores(residuals[:, None], weights) * sqrt(1 - 1 / len(rows))
            tests = [compute_statistic(column, rows, scores, weights) for column in range(len(ranked.codes))]
            statistics, df = np.array(tests).T
            design_effects = compute_design_effects(cases, rows, residuals, self.likeness_)
            statistics /= design_effects
            p_values = adjust_p_values(np.where(df > 0, chdtrc(np.maximum(df, 1), statistics), np.nan))
            min_leaf_size = self.min_samples_leaf * cases.cases_per_effective * design_effects
            min_leaf_size = np.maximum(min_leaf_size, ceil(len(rows) * self.min_fraction_leaf))
            for column in _rank_variables(p_values, statistics)[:_MAX_VARIABLES_TRIED]:
                if p_values[column] < self.alpha:
                    make_search = partial(_RateSearch, weights, residuals, min_leaf_size[column])
                    split = find_best_split(ranked, int(column), rows, make_search)
                    if split is not None:
                        return TreeNode(split, p_values[column], p_values)
            return TreeNode(diagnostics=p_values)

        return lambda cases: grow_top_down(features, cases.weights, partial(make_node, cases))


def _rank_variables(p_values: FloatArray, statistics: FloatArray) -> IntArray:
    """Order the variables by significance. Of those tied up to rounding error, the last is first, as in partykit."""
    log_p = np.log(np.maximum(p_values, _MIN_P_VALUE))
    return np.lexsort((-np.arange(len(log_p)), -statistics.round(8), log_p.round(8)))


class _RateSearch:
    """A `SplitSearch` by response rate.

    The loss is minus the weighted sum of squares between the children, which is monotonic in the two-sample
    statistic.
    """

    def __init__(self, weights: FloatArray, residuals: FloatArray, min_leaf_size: float, groups: IntArray) -> None:
        self.min_leaf_size = min_leaf_size
        self.group_sizes = np.bincount(groups)
        self.weights = np.asarray(np.bincount(groups, weights), float)
        self.residual_sums = np.asarray(np.bincount(groups, weights * residuals), float)

    def find_best_prefix(self, order: IntArray) -> tuple[float, int]:
        prefix_lengths = list_allowed_prefixes(self.group_sizes[order], self.min_leaf_size)
        if not len(prefix_lengths):
            return np.inf, 0
        losses = self._compute_prefix_losses(order)[prefix_lengths - 1]
        return float(losses.min()), int(prefix_lengths[_find_first_minimum(losses)])

    def find_best_subset(self) -> BoolArray | None:
        order = np.argsort(self.residual_sums / self.weights, kind="stable")
        loss, prefix_length = self.find_best_prefix(order)
        # The best subset is a prefix in the order of the rates, unless that prefix violates the minimum leaf size.
        if len(order) > MAX_ENUMERATED_LEVELS or loss <= self._compute_prefix_losses(order).min():
            return make_prefix_mask(order, prefix_length)
        subsets = list_allowed_subsets(self.group_sizes, self.min_leaf_size)
        if not len(subsets):
            return None
        losses = _compute_losses(subsets @ self.residual_sums, subsets @ self.weights, ~subsets @ self.weights)
        return np.asarray(subsets[_find_first_minimum(losses)])

    def _compute_prefix_losses(self, order: IntArray) -> FloatArray:
        weights = self.weights[order]
        return _compute_losses(
            np.cumsum(self.residual_sums[order])[:-1], np.cumsum(weights)[:-1], np.cumsum(weights[::-1])[-2::-1]
        )


def _compute_losses(left_sums: FloatArray, left_weights: FloatArray, right_weights: FloatArray) -> FloatArray:
    return -(left_sums**2) * (1 / left_weights + 1 / right_weights)


def _find_first_minimum(losses: FloatArray) -> int:
    """Return the index of the first minimum, treating losses that differ only by rounding error as ties."""
    return int(np.argmax(losses <= losses.min() * (1 - 1e-11)))
