"""Chi-square automatic interaction detection (Kass 1980) as a propensity model."""

import numpy as np
from scipy.special import chdtri

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.features import MAX_LEVEL_COUNT, Features
from nonresponse.models.clustering import compute_design_effects
from nonresponse.models.parameters import is_count
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.models.trees.single.chaid_kernel import merge_and_test_categories
from nonresponse.models.trees.single.model import TreeGrower
from nonresponse.models.trees.single.nodes import NodeSplit, TreeNode, grow_top_down
from nonresponse.models.trees.single.significance import SIGNIFICANCE_TREE_FIELDS, SignificanceTree


@register_estimator(
    "chaid",
    parameters="alpha alpha_merge adjust_for_predictors max_bins min_samples_split min_samples_leaf max_depth",
    fitted=SIGNIFICANCE_TREE_FIELDS,
)
class CHAID(SignificanceTree):
    """A tree that merges each variable's similar categories, and splits on the most significant variable.

    Parameters
    ----------
    alpha : float, default 0.05
        A node is split if its smallest adjusted p-value is at most this.
    alpha_merge : float, default 0.05
        Two categories are merged if the p-value of their difference is above this.
    adjust_for_predictors : bool, default True
        Also multiply p-values by the number of variables that vary in the node. False is Kass's rule, whose rate of
        spurious splits increases with the number of predictors.
    max_bins : int, default 10
        A numeric variable with more distinct values starts from this many quantile bins.
    min_samples_split : int, default 100
        The minimum number of cases in a node that is split.
    min_samples_leaf : int, default 50
        The minimum number of cases in a leaf.
    max_depth : int or None, default 5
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
    >>> model = nr.CHAID().fit(X, responded)
    >>> sorted(model.leaves()["response_rate"].round(1))
    [0.2, 0.8]
    """

    algorithm = "a CHAID tree"

    def __init__(
        self,
        alpha: float = 0.05,
        alpha_merge: float = 0.05,
        adjust_for_predictors: bool = True,
        max_bins: int = 10,
        min_samples_split: int = 100,
        min_samples_leaf: int = 50,
        max_depth: int | None = 5,
    ) -> None:
        self.alpha = alpha
        self.alpha_merge = alpha_merge
        self.adjust_for_predictors = adjust_for_predictors
        self.max_bins = max_bins
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth

    def check_parameters(self) -> None:
        super().check_parameters()
        self._check_significance_level("alpha_merge")
        self._check_parameter("adjust_for_predictors", self.adjust_for_predictors in (True, False), "true or false")
        self._check_parameter("max_bins", is_count(self.max_bins, 2, MAX_LEVEL_COUNT), f"from 2 to {MAX_LEVEL_COUNT:,}")
        self._check_parameter("min_samples_split", is_count(self.min_samples_split, 2), "an integer of at least 2")
        self._check_parameter("min_samples_leaf", is_count(self.min_samples_leaf), "an integer of at least 1")

    def _make_grower(self, features: Features) -> TreeGrower:
        critical_value = float(chdtri(1, self.alpha_merge))

        def grow_tree(cases: TrainingData) -> TreeNode:
            binner = FeatureBinner.from_features(features.take(cases.weights > 0), self.max_bins)
            binned = binner.transform(features)
            min_leaf_size = self.min_samples_leaf * cases.cases_per_effective
            min_split_size = max(self.min_samples_split * cases.cases_per_effective, 2 * min_leaf_size)

            def make_node(rows: IntArray, depth: int) -> TreeNode:
                if len(rows) < min_split_size or self._is_at_max_depth(depth):
                    return TreeNode(diagnostics=np.ones(len(binned.code_counts)))
                responded = cases.responded[rows]
                weights = cases.weights[rows]
                residuals = responded - np.sum(weights * responded) / weights.sum()
                design_effects = compute_design_effects(cases, rows, residuals, self.likeness_)
                log_p, best_column, groups, tested_count = merge_and_test_categories(
                    binned.codes,
                    binned.code_counts,
                    binned.is_ordered,
                    rows,
                    responded,
                    weights,
                    design_effects,
                    critical_value,
                    min_leaf_size,
                )
                if self.adjust_for_predictors:
                    log_p += np.log(max(tested_count, 1))
                p_values = np.exp(np.fmin(log_p, 0))
                if best_column < 0 or p_values[best_column] > self.alpha:
                    return TreeNode(diagnostics=p_values)
                return TreeNode(
                    _make_split(best_column, groups, binner.edges[best_column]), p_values[best_column], p_values
                )

            return grow_top_down(features, cases.weights, make_node)

        return grow_tree


def _make_split(column: int, groups: IntArray, edges: FloatArray | None) -> NodeSplit:
    """Return the split into `groups`, which holds a child per code, and LARGEST_CHILD for absent codes."""
    if edges is None:
        return NodeSplit(column, groups)
    bins = np.flatnonzero(groups[1:] >= 0)
    last_bins = bins[np.flatnonzero(np.diff(groups[1:][bins]))]
    return NodeSplit(column, groups[:1], tuple(edges[last_bins]))
