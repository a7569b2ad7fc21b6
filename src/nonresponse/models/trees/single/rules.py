"""Describe a tree's nodes as rules, in the names and units of the input columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.features import Variable
from nonresponse.models.trees.single.fitted_tree import FittedTree

_MAX_LISTED_LEVELS = 12


@dataclass
class RuleNode:
    """A node with the `condition` that leads to it from its parent, its full `rule`, and the `leaves` below it."""

    variable: str
    condition: str
    rule: str
    depth: int
    leaves: list[int] = field(default_factory=list)
    p_value: float = np.nan
    children: list[RuleNode] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.variable} {self.condition}".strip()

    def walk(self) -> Iterator[RuleNode]:
        """Yield this node and its descendants in preorder."""
        yield self
        for child in self.children:
            yield from child.walk()


def build_rule_tree(tree: FittedTree, variables: tuple[Variable, ...], has_missing: BoolArray) -> RuleNode:
    """Return the root of `tree`'s rules. They mention missing values for the numeric variables in `has_missing`."""
    nodes = tree.nodes

    def make_full_mask(column: int) -> BoolArray:
        edges = tree.binning.edges[column]
        if edges is None:
            return np.ones(len(variables[column].levels or ()), bool)
        return np.append(has_missing[column], np.ones(len(edges) + 1, bool))

    def format_condition(column: int, code_mask: BoolArray) -> str:
        edges = tree.binning.edges[column]
        if edges is None:
            return _format_levels(variables[column].levels or (), code_mask)
        return _format_range(edges, code_mask)

    def iter_children(node: int, code_mask: BoolArray) -> Iterator[tuple[int, BoolArray]]:
        goes_left = tree.get_left_mask(node, len(code_mask))
        left_child = int(nodes.left[node])
        right_child = left_child + 1
        yield left_child, code_mask & goes_left
        if tree.is_continuation[right_child]:
            yield from iter_children(right_child, code_mask & ~goes_left)
        else:
            yield right_child, code_mask & ~goes_left

    def build_node(node: int, code_masks: dict[int, BoolArray], parent_column: int | None, depth: int) -> RuleNode:
        if parent_column is None:
            rule_node = RuleNode("", "all cases", "all cases", depth)
        else:
            conditions = {column: format_condition(column, mask) for column, mask in code_masks.items()}
            rule = " and ".join(f"{variables[column].name} {condition}" for column, condition in conditions.items())
            rule_node = RuleNode(variables[parent_column].name, conditions[parent_column], rule, depth)
        column = int(nodes.column[node])
        if column < 0:
            rule_node.leaves = [int(nodes.value[node])]
            return rule_node
        rule_node.p_value = float(tree.p_values[node])
        for child, code_mask in iter_children(node, code_masks.get(column, make_full_mask(column))):
            child_node = build_node(child, code_masks | {column: code_mask}, column, depth + 1)
            rule_node.children.append(child_node)
            rule_node.leaves += child_node.leaves
        return rule_node

    return build_node(0, {}, None, 0)


def _format_levels(labels: tuple[str, ...], code_mask: BoolArray) -> str:
    is_negated = int(code_mask.sum()) > max(_MAX_LISTED_LEVELS, len(code_mask) / 2)
    listed_labels = np.array(labels, object)[code_mask != is_negated]
    if len(listed_labels) == 1:
        operator = "≠" if is_negated else "="
        return f"{operator} {listed_labels[0]}"
    operator = "not in" if is_negated else "in"
    return f"{operator} {{{'; '.join(listed_labels)}}}"


def _format_range(edges: FloatArray, code_mask: BoolArray) -> str:
    bins = np.flatnonzero(code_mask[1:])
    if not len(bins):
        return "is missing"
    bounds = []
    if bins[0] > 0:
        bounds.append(f"> {edges[bins[0] - 1]:.10g}")
    if bins[-1] < len(edges):
        bounds.append(f"≤ {edges[bins[-1]]:.10g}")
    if not bounds:
        return "is present"
    condition = ", ".join(bounds)
    return f"{condition} or missing" if code_mask[0] else condition
