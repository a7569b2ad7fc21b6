"""Cost-complexity pruning: a grown tree's nested subtrees, and their cross-validated errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.models.trees.single.cart_kernel import (
    COMPLEXITY,
    HELD_OUT_SQUARES,
    HELD_OUT_WEIGHT,
    PARENT,
    RISK,
    WEIGHT,
)
from nonresponse.models.trees.tree import IndexArray


@dataclass(frozen=True)
class UnprunedTree:
    """The output of the CART kernel, with the training rows in node order."""

    links: IntArray
    sums: FloatArray
    rows: IndexArray
    root_risk: float
    misclassification: bool

    @cached_property
    def complexity(self) -> FloatArray:
        """The cp at which each node's split is pruned, rounded so that tied splits are pruned together."""
        return np.round(self.sums[:, COMPLEXITY] / self.root_risk, 14)


class _PruningPath:
    """The concatenated nodes of several trees, sorted by the cp at which pruning removes them."""

    def __init__(self, trees: list[UnprunedTree]) -> None:
        self.sums = np.concatenate([tree.sums for tree in trees])
        self._roots = np.cumsum([0, *(len(tree.sums) for tree in trees[:-1])])
        self._parents = np.concatenate(
            [tree.links[:, PARENT] + root for tree, root in zip(trees, self._roots, strict=True)]
        )
        removal_cps = np.concatenate([tree.complexity for tree in trees])[self._parents]
        removal_cps[self._roots] = np.inf
        self._order = np.argsort(-removal_cps, kind="stable")
        self._negated_removal_cps = -removal_cps[self._order]

    def get_parent_values(self, values: FloatArray) -> FloatArray:
        """Return the entry of `values` at each node's parent, and 0 for the roots."""
        parent_values = values[self._parents]
        parent_values[self._roots] = 0
        return np.asarray(parent_values)

    def sum_remaining_nodes(self, values: FloatArray, cps: FloatArray) -> FloatArray:
        """Return, for each of `cps`, the sum of `values` over the nodes that pruning leaves."""
        return np.cumsum(values[self._order])[np.searchsorted(self._negated_removal_cps, -cps) - 1]


def tabulate_subtrees(tree: UnprunedTree, min_cp: float) -> dict[str, FloatArray]:
    """Return each subtree's minimum cp, split count and relative risk, from the root to the full tree."""
    cps = np.append(np.unique(tree.complexity[tree.complexity > 0])[::-1], min_cp)
    path = _PruningPath([tree])
    risk = tree.sums[:, RISK] / tree.root_risk
    # Each of the two children subtracts half of its parent's risk.
    error = path.sum_remaining_nodes(risk - path.get_parent_values(risk) / 2, cps)
    return {"cp": cps, "splits": path.sum_remaining_nodes(np.ones(len(risk)), cps) // 2, "error": error}


def compute_cv_errors(
    cps: FloatArray, fold_trees: list[UnprunedTree], weights: FloatArray, root_risk: float
) -> dict[str, FloatArray]:
    """Return each subtree's cross-validated error and its standard error, at the geometric mean of its cp range.

    The standard error treats `weights` as sampling weights, not as frequencies.
    """
    midpoint_cps = np.append(10 * cps[0], np.sqrt(cps[:-1] * cps[1:]))
    path = _PruningPath(fold_trees)
    nonrespondent_weight = path.sums[:, WEIGHT]
    respondent_weight = path.sums[:, WEIGHT + 1]
    if fold_trees[0].misclassification:
        predictions = (respondent_weight > nonrespondent_weight).astype(float)
    else:
        predictions = respondent_weight / (nonrespondent_weight + respondent_weight)
    losses = (predictions[:, None] - [0, 1]) ** 2
    parent_losses = path.get_parent_values(losses)

    def sum_losses(weight_column: int, power: int) -> FloatArray:
        changes = path.sums[:, weight_column : weight_column + 2] * (losses**power - parent_losses**power)
        return path.sum_remaining_nodes(np.sum(changes, axis=1), midpoint_cps)

    # With w a held-out case's weight and e its loss, these are the sums of w e, w² e and w² e².
    total_loss = sum_losses(HELD_OUT_WEIGHT, 1)
    cross_products = sum_losses(HELD_OUT_SQUARES, 1)
    sum_of_squares = sum_losses(HELD_OUT_SQUARES, 2)
    mean_loss = total_loss / weights.sum()
    variance = sum_of_squares - 2 * mean_loss * cross_products + mean_loss**2 * np.sum(weights**2)
    return {"cv_error": total_loss / root_risk, "cv_se": np.sqrt(np.maximum(variance, 0)) / root_risk}


def select_subtree(table: dict[str, FloatArray], standard_errors: float) -> int:
    """Return the index of the smallest subtree within `standard_errors` of the minimum cross-validated error."""
    errors = table["cv_error"]
    best_index = errors.argmin()
    return int(np.argmax(errors <= errors[best_index] + standard_errors * table["cv_se"][best_index] + 1e-12))


def make_complexity_table(table: dict[str, FloatArray], selected_index: int) -> pd.DataFrame:
    is_selected = np.arange(len(table["cp"])) == selected_index
    return pd.DataFrame({**table, "splits": table["splits"].astype(int), "chosen": is_selected})
