"""Which nodes of a tree diagram must not show their size and response rate."""

from collections.abc import Callable, Iterator

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.models.trees.single.rules import RuleNode


def find_suppressed_nodes(
    root: RuleNode, get_size_and_rate: Callable[[RuleNode], tuple[int, float]], min_count: int
) -> set[tuple[int, ...]]:
    """Return the `leaves` of each node to suppress, so that no count below `min_count` is shown or derivable.

    A node's counts are its respondents and nonrespondents, as its size and rate imply them. A published node less
    its published descendants gives the sum of its other leaves, so that sum must not be small either.
    """
    leaf_counts: dict[int, FloatArray] = {}
    for node in root.walk():
        if not node.children:
            size, rate = get_size_and_rate(node)
            respondents = np.clip(round(size * rate), rate > 1e-9, size - (rate < 1 - 1e-9))
            leaf_counts[node.leaves[0]] = np.array([respondents, size - respondents], float)
    suppressed: set[tuple[int, ...]] = set()

    def is_small(counts: FloatArray) -> BoolArray:
        return (counts > 0) & (counts < min_count)

    def sum_leaves(node: RuleNode) -> FloatArray:
        return np.asarray(np.sum([leaf_counts[leaf] for leaf in node.leaves], axis=0))

    def sum_remainder(node: RuleNode) -> FloatArray:
        """Sum the leaves below `node` that no published descendant includes."""
        if not node.children:
            return sum_leaves(node)
        return sum((sum_remainder(child) for child in node.children if tuple(child.leaves) in suppressed), np.zeros(2))

    def list_paths(node: RuleNode) -> Iterator[list[RuleNode]]:
        """Yield the published nodes on the path from `node` to each leaf below it."""
        for child in node.children:
            published = [] if tuple(child.leaves) in suppressed else [child]
            for path in list_paths(child) if child.children else [[]]:
                yield published + path

    for node in reversed(list(root.walk())):
        if is_small(sum_leaves(node)).any():
            suppressed.add(tuple(node.leaves))
            continue
        while (is_exposed := is_small(sum_remainder(node))).any():
            paths = [
                path for path in list_paths(node) if path and _increases_exposed_count(path, is_exposed, sum_remainder)
            ]
            path = min(paths, key=lambda path: (len(path), sum_leaves(path[-1]).sum()))
            suppressed.update(tuple(member.leaves) for member in path)
    return suppressed


def _increases_exposed_count(
    path: list[RuleNode], is_exposed: BoolArray, sum_remainder: Callable[[RuleNode], FloatArray]
) -> bool:
    """Return whether suppressing `path` adds cases to an exposed count."""
    return any(sum_remainder(node)[is_exposed].any() for node in path)
