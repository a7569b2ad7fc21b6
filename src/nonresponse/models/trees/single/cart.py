"""Classification and regression trees (Breiman, Friedman, Olshen and Stone 1984) as a propensity model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.parallel import run_tasks
from nonresponse.data.features import Features
from nonresponse.models.clustering import compute_intraclass_correlation, compute_root_design_effects
from nonresponse.models.parameters import is_count, is_number
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.binning import RankedFeatures
from nonresponse.models.trees.single import cart_kernel
from nonresponse.models.trees.single.cart_kernel import CHILD, COLUMN, START, STOP
from nonresponse.models.trees.single.model import MAX_DEPTH, TREE_FIELDS, SingleTree, TreeGrower
from nonresponse.models.trees.single.nodes import LARGEST_CHILD, NodeSplit, TreeNode
from nonresponse.models.trees.single.pruning import (
    UnprunedTree,
    compute_cv_errors,
    make_complexity_table,
    select_subtree,
    tabulate_subtrees,
)

STANDARD_ERRORS_BY_RULE = {"min": 0.0, "1se": 1.0}
# A cp of c / n is the gain of a split whose chi-square is about c. Cross-validation seldom keeps one under 4.
_MIN_CHI_SQUARE = 4
# A gain this small is rounding error.
_GAIN_TOLERANCE = 1e-12
_MIN_PARALLEL_CELLS = 10_000
_MAX_SHARED_HISTOGRAM_CODES = 64
_MAX_UNPENALIZED_LEVELS = 10


@register_estimator(
    "cart",
    parameters=(
        "cp min_cp n_folds cv_rule loss min_samples_split min_samples_leaf max_depth n_jobs "
        "random_state penalize_levels"
    ),
    fitted={**TREE_FIELDS, "complexity_table": "complexity_table_", "selected_cp": "cp_"},
)
class CART(SingleTree):
    """A tree of binary Gini splits, pruned by cost-complexity.

    Parameters
    ----------
    cp : float or None, default None
        Keep the subtrees that reduce the error by more than this fraction of the root's error per split. None
        selects it by cross-validation.
    min_cp : float or "auto", default "auto"
        The smallest `cp` that cross-validation tries. "auto" is 4 divided by the number of cases, and at most 0.01.
    n_folds : int, default 10
        The number of cross-validation folds.
    cv_rule : {"min", "1se"}, default "min"
        "min" selects the subtree of minimum cross-validated error, and "1se" the smallest within one standard error
        of it.
    loss : {"squared_error", "misclassification"}, default "squared_error"
        The error that pruning measures: that of rpart's method "anova" or "class".
    min_samples_split : int, default 20
        The minimum number of cases in a node that is split.
    min_samples_leaf : int, default 7
        The minimum number of cases in a leaf.
    max_depth : int, default 30
        The maximum number of splits from the root to a leaf.
    n_jobs : int or None, default None
        The number of cores, or None for all. The result does not depend on it.
    random_state : int or None, default None
        The random seed of the folds. None means the `seed` of the job, or 0 outside a job.
    penalize_levels : bool or "auto", default "auto"
        Subtract the chance gain from the gain of a categorical variable with over 10 levels. False is rpart's rule.
        "auto" applies the penalty only with households or small PSUs.

    Attributes
    ----------
    propensity_ : ndarray
        The in-sample propensity of each training case.
    cp_ : float
        The complexity parameter of the selected subtree.
    complexity_table_ : DataFrame
        Each nested subtree's `cp`, number of splits and error, and its cross-validated error if `cp` is None.

    Examples
    --------
    >>> X = pd.DataFrame({"mode": ["mail", "web"] * 200})
    >>> responded = np.arange(400) % 10 < np.tile([2, 8], 200)
    >>> model = nr.CART().fit(X, responded)
    >>> sorted(model.leaves()["response_rate"].round(1))
    [0.2, 0.8]
    """

    algorithm = "a CART tree pruned by cost-complexity"

    def __init__(
        self,
        cp: float | None = None,
        min_cp: float | str = "auto",
        n_folds: int = 10,
        cv_rule: str = "min",
        loss: str = "squared_error",
        min_samples_split: int = 20,
        min_samples_leaf: int = 7,
        max_depth: int = 30,
        n_jobs: int | None = None,
        random_state: int | None = None,
        penalize_levels: bool | str = "auto",
    ) -> None:
        self.cp = cp
        self.min_cp = min_cp
        self.n_folds = n_folds
        self.cv_rule = cv_rule
        self.loss = loss
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.penalize_levels = penalize_levels

    def check_parameters(self) -> None:
        self._check_parameter(
            "cp", self.cp is None or is_number(self.cp, 0, 1), "from 0 to 1, or None to cross-validate"
        )
        self._check_parameter("min_cp", self.min_cp == "auto" or is_number(self.min_cp, 0, 1), "'auto' or from 0 to 1")
        self._check_parameter("n_folds", is_count(self.n_folds, 2, 1000), "a number of folds from 2 to 1,000")
        self._check_parameter("cv_rule", self.cv_rule in tuple(STANDARD_ERRORS_BY_RULE), "'min' or '1se'")
        losses = ("squared_error", "misclassification")
        self._check_parameter("loss", self.loss in losses, "'squared_error' or 'misclassification'")
        self._check_parameter("min_samples_split", is_count(self.min_samples_split, 2), "an integer of at least 2")
        self._check_parameter("min_samples_leaf", is_count(self.min_samples_leaf), "an integer of at least 1")
        self._check_parameter("max_depth", is_count(self.max_depth, 1, MAX_DEPTH), f"from 1 to {MAX_DEPTH}")
        self._check_parameter("penalize_levels", self.penalize_levels in ("auto", True, False), "'auto', true or false")
        self._check_jobs_and_seed()

    def describe(self) -> str:
        rule = "least error" if self.cv_rule == "min" else "one-standard-error rule"
        selection = f", chosen by {self.n_folds}-fold cross-validation, {rule}" if self.cp is None else ""
        return f"{super().describe()} (cp {self.cp_:.3g}{selection})"

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, None]:
        self.likeness_ = compute_intraclass_correlation(features, cases.groups)
        return super()._fit(features, cases)

    def _compute_penalty_scales(self, cases: TrainingData) -> FloatArray:
        level_counts = np.array([len(variable.levels or ()) for variable in self.variables_])
        # Among independent cases, the penalty loses accuracy where a category has a strong effect.
        is_enabled = self.likeness_.any() if self.penalize_levels == "auto" else self.penalize_levels
        is_penalized = (level_counts > _MAX_UNPENALIZED_LEVELS) & bool(is_enabled)
        weight_per_effective_case = np.sum(cases.weights**2) / cases.weights.sum()
        return np.asarray(is_penalized * weight_per_effective_case * compute_root_design_effects(cases, self.likeness_))

    def _store_diagnostics(self, root: TreeNode) -> None:
        table, selected_index = root.diagnostics
        self.complexity_table_ = make_complexity_table(table, selected_index)
        self.cp_ = float(table["cp"][selected_index])

    def _make_grower(self, features: Features) -> TreeGrower:
        ranked = RankedFeatures.from_features(features)
        columns = _make_kernel_columns(ranked)

        def grow_pruned_tree(cases: TrainingData) -> TreeNode:
            rows = np.flatnonzero(cases.weights > 0)
            cp = self._resolve_min_cp(len(rows))
            grow_unpruned, root_risk = self._make_unpruned_grower(columns, cases, cp)
            tree = grow_unpruned(rows, rows[:0])
            table = tabulate_subtrees(tree, cp)
            selected_index = len(table["cp"]) - 1
            if self.cp is None and len(rows) > 1:
                folds = cases.take(cases.weights > 0).assign_folds(self.n_folds, self._seed)
                map_folds = partial(run_tasks, jobs=self.n_jobs) if ranked.codes.size > _MIN_PARALLEL_CELLS else map
                trees = map_folds(
                    lambda fold: grow_unpruned(rows[folds != fold], rows[folds == fold]), range(folds.max() + 1)
                )
                table |= compute_cv_errors(table["cp"], list(trees), cases.weights, root_risk)
                selected_index = select_subtree(table, STANDARD_ERRORS_BY_RULE[self.cv_rule])
            root = _build_pruned_tree(tree, 0, table["cp"][selected_index], ranked)
            root.diagnostics = (table, selected_index)
            return root

        return grow_pruned_tree

    def _resolve_min_cp(self, case_count: int) -> float:
        if self.cp is not None:
            return float(self.cp)
        return min(0.01, _MIN_CHI_SQUARE / case_count) if self.min_cp == "auto" else float(self.min_cp)

    def _make_unpruned_grower(
        self, columns: tuple[Any, ...], cases: TrainingData, cp: float
    ) -> tuple[Callable[[IntArray, IntArray], UnprunedTree], float]:
        """Return a function of the training and held-out rows that grows a tree, and the full sample's root risk."""
        responded = cases.responded.astype(np.uint8)
        weights = np.ascontiguousarray(cases.weights, float)
        data = (*columns, responded, weights, self._compute_penalty_scales(cases))
        min_split_size = self.min_samples_split * cases.cases_per_effective
        min_leaf_size = self.min_samples_leaf * cases.cases_per_effective
        limits = (min_split_size, min_leaf_size, int(self.max_depth))
        is_misclassification = self.loss == "misclassification"
        nonrespondent_weight, respondent_weight = np.bincount(responded, weights, 2)
        total_weight = nonrespondent_weight + respondent_weight
        if is_misclassification:
            root_risk = float(min(nonrespondent_weight, respondent_weight))
        else:
            root_risk = float(nonrespondent_weight * respondent_weight / total_weight)
        # A replicate with a constant outcome has no risk to divide by.
        root_risk = root_risk or 1.0

        def grow_unpruned(rows: IntArray, held_out_rows: IntArray) -> UnprunedTree:
            training_fraction = 1 - weights[held_out_rows].sum() / total_weight
            order = rows.astype(np.uint32)
            fold_root_risk = root_risk * max(training_fraction, _GAIN_TOLERANCE)
            split_cost = (cp + _GAIN_TOLERANCE) * fold_root_risk
            arguments: tuple[Any, ...] = (
                *data,
                order,
                held_out_rows.astype(np.uint32),
                *limits,
                split_cost,
                is_misclassification,
            )
            links, sums = cart_kernel.grow_tree(*arguments)
            return UnprunedTree(links, sums, order, fold_root_risk, is_misclassification)

        return grow_unpruned, root_risk


def _make_kernel_columns(ranked: RankedFeatures) -> tuple[Any, ...]:
    """Return the kernel's arguments that describe the predictors."""
    is_low_cardinality = ranked.code_counts <= _MAX_SHARED_HISTOGRAM_CODES
    ends = np.cumsum(ranked.code_counts * is_low_cardinality)
    offsets = np.where(is_low_cardinality & (ends < 2**16), ends - ranked.code_counts, -1)
    histogram_indices = np.empty((ranked.codes.shape[1], np.count_nonzero(offsets >= 0)), np.uint16)
    for index, column in enumerate(np.flatnonzero(offsets >= 0)):
        histogram_indices[:, index] = ranked.codes[column] + int(offsets[column])
    value_starts = np.cumsum([0, *map(len, ranked.values)])
    return (
        ranked.codes,
        ranked.code_counts,
        ranked.is_ordered,
        histogram_indices,
        offsets,
        np.concatenate(ranked.values),
        value_starts,
    )


def _build_pruned_tree(tree: UnprunedTree, node: int, cp: float, ranked: RankedFeatures) -> TreeNode:
    """Return the subtree at `node`, pruned at `cp`. Each split is reconstructed from its children's rows."""
    if tree.complexity[node] <= cp:
        return TreeNode()
    column, first_child = (int(link) for link in tree.links[node, [COLUMN, CHILD]])
    codes = {
        child: ranked.codes[column, tree.rows[tree.links[child, START] : tree.links[child, STOP]]]
        for child in (first_child, first_child + 1)
    }
    children = list(codes)
    if ranked.is_ordered[column]:
        # Order the children by value. A child of only missing values is last.
        children.sort(key=lambda child: codes[child].max() or np.inf)
    low_codes, high_codes = (codes[child] for child in children)
    child_indices = np.full(1 if ranked.is_ordered[column] else ranked.code_counts[column], LARGEST_CHILD)
    for child_index, child_codes in enumerate((low_codes, high_codes)):
        child_indices[child_codes[child_codes < len(child_indices)]] = child_index
    child_indices[child_indices == LARGEST_CHILD] = len(high_codes) > len(low_codes)
    thresholds: tuple[float, ...] = ()
    if ranked.is_ordered[column] and high_codes.any():
        thresholds = (_compute_threshold(ranked.values[column], low_codes.max(), high_codes[high_codes > 0].min()),)
    return TreeNode(
        NodeSplit(column, child_indices, thresholds),
        children=[_build_pruned_tree(tree, child, cp, ranked) for child in children],
    )


def _compute_threshold(values: FloatArray, low_code: int, high_code: int) -> float:
    """Return the midpoint of two codes' values. A value equal to it goes above the threshold, as in rpart."""
    midpoint = values[low_code - 1] / 2 + values[high_code - 1] / 2
    upper_index = max(int(np.searchsorted(values, midpoint)), low_code)
    if values[upper_index] == midpoint:
        midpoint = values[upper_index - 1] / 2 + midpoint / 2
    return float(min(midpoint, np.nextafter(values[upper_index], -np.inf)))
