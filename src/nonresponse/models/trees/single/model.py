"""The base class of the single-tree models: fitting, scoring, replicates, leaves and rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nonresponse._linalg.arrays import FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_count
from nonresponse.data.features import ColumnPredictor, ColumnPredictorFactory, Features
from nonresponse.models.base import COMMON_FIELDS, PropensityModel, ReplicateRefitter
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData
from nonresponse.models.trees.single.diagram import plot_tree
from nonresponse.models.trees.single.fitted_tree import FittedTree
from nonresponse.models.trees.single.nodes import TreeNode
from nonresponse.models.trees.single.rules import RuleNode, build_rule_tree
from nonresponse.models.trees.validation import check_tree_arrays

TreeGrower = Callable[[TrainingData], TreeNode]
MAX_DEPTH = 100


def compute_leaf_sums(leaf_indices: IntArray, leaf_count: int, cases: TrainingData) -> FloatArray:
    """Return rows of each leaf's case count, total weight and respondents' weight."""
    quantities = (cases.weights > 0, cases.weights, cases.weights * cases.responded)
    return np.array([np.bincount(leaf_indices, quantity, leaf_count) for quantity in quantities], float)


# Stored keys in model.zip, and their attributes.
TREE_FIELDS = {**COMMON_FIELDS, "tree": "tree_", "leaf_sums": "leaf_sums_", "leaf_parameters": "leaf_parameters_"}


class SingleTree(PropensityModel):
    """Base class of the single-tree models.

    Subclasses implement `check_parameters` and `_make_grower`, and set `algorithm`.
    """

    algorithm: str

    def _make_grower(self, features: Features) -> TreeGrower:
        """Encode `features` once, and return a thread-safe function that grows a tree for any weights."""
        raise NotImplementedError

    def _store_diagnostics(self, root: TreeNode) -> None:
        """Set the algorithm-specific attributes from the root of the full sample's tree."""

    def _fit_leaves(
        self, features: Features, leaf_indices: IntArray, leaf_count: int, cases: TrainingData
    ) -> FloatArray:
        """Return the leaf parameters for `_predict_leaves`.

        By default these are weighted response rates, with half a case of each outcome added to a pure leaf.
        """
        count, weight, respondent_weight = compute_leaf_sums(leaf_indices, leaf_count, cases)
        rate = safe_divide(respondent_weight, weight, respondent_weight.sum() / weight.sum())
        return np.where((rate < 1e-9) | (rate > 1 - 1e-9), (count * rate + 0.5) / (count + 1), rate)

    def _predict_leaves(self, features: Features, leaf_indices: IntArray, leaf_parameters: FloatArray) -> FloatArray:
        return leaf_parameters[leaf_indices]

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, None]:
        root = self._make_grower(features)(cases)
        self._store_diagnostics(root)
        self.tree_ = FittedTree.from_root(root, features.variables)
        leaf_indices = self.tree_.find_leaves(features)
        self.leaf_sums_ = compute_leaf_sums(leaf_indices, self.tree_.leaf_count, cases)
        self.leaf_parameters_ = self._fit_leaves(features, leaf_indices, self.tree_.leaf_count, cases)
        return self._predict_leaves(features, leaf_indices, self.leaf_parameters_), None

    def _score(self, features: Features) -> FloatArray:
        return self._predict_leaves(features, self.tree_.find_leaves(features), self.leaf_parameters_)

    def make_column_predictor(self, features: Features) -> ColumnPredictorFactory:
        leaf_indices = self.tree_.find_leaves(features)
        make_generic_predictor = super().make_column_predictor(features)

        def make_predictor(column: int) -> ColumnPredictor:
            if column in self.tree_.nodes.column:
                return make_generic_predictor(column)
            return lambda values: self._predict_leaves(
                features.with_column(column, values), leaf_indices, self.leaf_parameters_
            )

        return make_predictor

    def make_leaf_finder(self, features: Features, refit_trees: bool) -> Callable[[TrainingData], IntArray]:
        """Return a function that gives each case's leaf in a replicate, in a refitted tree if `refit_trees` is true."""
        if not refit_trees:
            leaf_indices = self.tree_.find_leaves(features)
            return lambda _: leaf_indices
        grow_tree = self._make_grower(features)
        return lambda cases: FittedTree.from_root(grow_tree(cases), features.variables).find_leaves(features)

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        find_leaves = self.make_leaf_finder(features, refit_trees)

        def refit(replicate: ReplicateTrainingData) -> FloatArray:
            leaf_indices = find_leaves(replicate)
            leaf_parameters = self._fit_leaves(features, leaf_indices, int(leaf_indices.max()) + 1, replicate)
            return self._predict_leaves(features, leaf_indices, leaf_parameters)

        return refit

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        """Return the sum of each variable's split gains, on the scale of a chi-square statistic."""
        # One outcome may have almost all the weight, so 1 - rate could round to 0.
        variance = np.prod(np.bincount(cases.responded > 0, cases.weights, 2) / cases.weights.sum())
        gains = self.tree_.nodes.compute_gains(self.tree_.binning.transform(features), cases.responded, cases.weights)
        return safe_divide(gains, np.full(len(gains), variance), 0.0)

    def check_fitted_state(self) -> None:
        super().check_fitted_state()
        check_tree_arrays([self.tree_.nodes], self.tree_.binning, self.variables_)

    def describe(self) -> str:
        return f"{self.algorithm}, with {format_count(self.tree_.leaf_count, 'leaf', 'leaves')}"

    def apply(self, X: Any) -> IntArray:
        """Return each case's leaf. An unseen value is replaced by a training value of average effect.

        Parameters
        ----------
        X : DataFrame or array-like
            The predictors.

        Returns
        -------
        ndarray of int
            Leaf numbers, from 1 as in `leaves()`.

        Examples
        --------
        >>> X = pd.DataFrame({"age": np.repeat([20, 60], 100)})
        >>> model = nr.CART().fit(X, np.arange(200) % 100 < X["age"])
        >>> model.apply(pd.DataFrame({"age": [25, 70]})).tolist()
        [1, 2]
        """
        return self.tree_.find_leaves(self.impute_unseen_missing(self.encode(X))) + 1

    def build_rules(self) -> RuleNode:
        """Return the root of the tree's rules."""
        check_is_fitted(self)
        return build_rule_tree(self.tree_, self.variables_, self.has_missing_)

    def get_size_and_rate(self, node: RuleNode) -> tuple[int, float]:
        """Return the case count and the weighted response rate of `node`."""
        count, weight, respondent_weight = self.leaf_sums_[:, node.leaves].sum(axis=1)
        return int(count), float(respondent_weight / weight)

    def leaves(self) -> pd.DataFrame:
        """Return a table of the leaves.

        Returns
        -------
        DataFrame
            The columns `leaf`, `rule`, `cases` and `response_rate`, which is weighted.

        Examples
        --------
        >>> X = pd.DataFrame({"age": np.repeat([20, 60], 100)})
        >>> model = nr.CART().fit(X, np.arange(200) % 100 < X["age"])
        >>> model.leaves()["rule"].tolist()
        ['age ≤ 40', 'age > 40']
        """
        leaf_nodes = [node for node in self.build_rules().walk() if not node.children]
        rows = [(node.leaves[0] + 1, node.rule, *self.get_size_and_rate(node)) for node in leaf_nodes]
        return pd.DataFrame(rows, columns=["leaf", "rule", "cases", "response_rate"])

    def rules(self) -> str:
        """Format the tree as indented text.

        Returns
        -------
        str
            A line per node, with its condition, response rate and size.

        Examples
        --------
        >>> X = pd.DataFrame({"age": np.repeat([20, 60], 100)})
        >>> model = nr.CART().fit(X, np.arange(200) % 100 < X["age"])
        >>> print(model.rules())
        all cases: 40.0% of 200 responded
        |   age ≤ 40: 20.0% of 100 responded [leaf 1]
        |   age > 40: 60.0% of 100 responded [leaf 2]
        """
        lines = []
        for node in self.build_rules().walk():
            count, rate = self.get_size_and_rate(node)
            suffix = "" if node.children else f" [leaf {node.leaves[0] + 1}]"
            lines.append(f"{'|   ' * node.depth}{node.label}: {rate:.1%} of {count:,} responded{suffix}")
        return "\n".join(lines)

    def plot(self, min_count: int = 0) -> Any:
        """Draw the tree.

        Parameters
        ----------
        min_count : int, default 0
            Suppress the sizes and rates that would disclose a count of respondents or nonrespondents below this.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> X = pd.DataFrame({"age": np.repeat([20, 60], 100)})
        >>> model = nr.CART().fit(X, np.arange(200) % 100 < X["age"])
        >>> model.plot().savefig("tree.png")
        """
        return plot_tree(self.build_rules(), self.get_size_and_rate, min_count)

    def __str__(self) -> str:
        return self.rules() if hasattr(self, "tree_") else repr(self)
