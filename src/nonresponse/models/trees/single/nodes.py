"""The representation of a tree while it is grown: linked nodes with two or more children."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.features import Features

# A placeholder for the child with the most cases, which receives the values that are absent from the node.
LARGEST_CHILD = -1


class NodeSplit(NamedTuple):
    """A rule that assigns a node's cases to its children.

    For a categorical column, `child_indices` holds each level's child. For a numeric column, child k takes the values
    in (`thresholds[k - 1]`, `thresholds[k]`], and `child_indices` holds only the child of missing values, which may be
    an additional one.
    """

    column: int
    child_indices: IntArray
    thresholds: tuple[float, ...] = ()

    def assign_children(self, features: Features, rows: IntArray) -> IntArray:
        """Return the child index of each of `rows`."""
        values = features.columns[self.column][rows]
        if features.variables[self.column].levels is not None:
            return np.asarray(self.child_indices[np.asarray(values, np.int64)])
        return np.where(np.isnan(values), self.child_indices[0], np.searchsorted(self.thresholds, values))


@dataclass
class TreeNode:
    """A node with the p-value of its split. `diagnostics` is algorithm-specific, and is used only at the root."""

    split: NodeSplit | None = None
    p_value: float = np.nan
    diagnostics: Any = None
    children: list[TreeNode] = field(default_factory=list)


def grow_top_down(features: Features, weights: FloatArray, make_node: Callable[[IntArray, int], TreeNode]) -> TreeNode:
    """Grow a tree on the cases of positive weight. `make_node(rows, depth)` returns a node, with or without a split."""
    rows = np.flatnonzero(weights > 0)
    root = make_node(rows, 0)
    stack = [(root, rows, 0)]
    while stack:
        node, rows, depth = stack.pop()
        split = node.split
        if split is None:
            continue
        assignments = split.assign_children(features, rows)
        child_sizes = np.bincount(assignments[assignments != LARGEST_CHILD])
        largest_child = child_sizes.argmax()
        assignments[assignments == LARGEST_CHILD] = largest_child
        child_indices = np.where(split.child_indices == LARGEST_CHILD, largest_child, split.child_indices)
        node.split = split._replace(child_indices=child_indices)
        for child_index in range(len(child_sizes)):
            child_rows = rows[assignments == child_index]
            child = make_node(child_rows, depth + 1)
            node.children.append(child)
            stack.append((child, child_rows, depth + 1))
    return root
