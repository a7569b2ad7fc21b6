"""A grown tree as `TreeArrays`, with a binner whose edges are the tree's thresholds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features, Variable
from nonresponse.models.schema import register_record
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.models.trees.single.nodes import NodeSplit, TreeNode
from nonresponse.models.trees.tree import WORD_BITS, TreeArrays


@register_record("fitted_tree", binner="binning", nodes="nodes", is_continuation="is_continuation", p_values="p_values")
@dataclass(frozen=True)
class FittedTree:
    """A single tree, in which a leaf's `value` is its index from left to right.

    A multiway split is stored as a sequence of binary splits, and `is_continuation` marks all but the first of them.
    """

    binning: FeatureBinner
    nodes: TreeArrays
    is_continuation: BoolArray
    p_values: FloatArray

    @classmethod
    def from_root(cls, root: TreeNode, variables: tuple[Variable, ...]) -> FittedTree:
        binner = _make_binner(root, variables)
        # By node index: column, left child, bitset offset, value, is_continuation and p-value.
        records: dict[int, tuple[int, int, int, float, bool, float]] = {}
        bitsets = bytearray()
        leaf_count = 0
        node_count = 1
        stack = [(0, root, 0)]
        while stack:
            node_index, node, child_index = stack.pop()
            if node.split is None:
                records[node_index] = (-1, 0, 0, leaf_count, False, np.nan)
                leaf_count += 1
                continue
            records[node_index] = (node.split.column, node_count, len(bitsets) // 8, 0, child_index > 0, node.p_value)
            goes_left = _map_codes_to_children(node.split, binner.edges[node.split.column]) == child_index
            bitsets += np.packbits(np.pad(goes_left, (0, -len(goes_left) % WORD_BITS)), bitorder="little").tobytes()
            if child_index + 2 < len(node.children):
                stack.append((node_count + 1, node, child_index + 1))
            else:
                stack.append((node_count + 1, node.children[-1], 0))
            stack.append((node_count, node.children[child_index], 0))
            node_count += 2
        column, left, bitset_offset, value, is_continuation, p_values = zip(
            *(records[index] for index in range(node_count)), strict=True
        )
        nodes = TreeArrays(
            roots=np.zeros(1, np.uint32),
            column=np.array(column, np.int32),
            left=np.array(left, np.uint32),
            bitset_offset=np.array(bitset_offset, np.uint32),
            value=np.array(value, float),
            bitsets=np.frombuffer(bitsets, "<u8").copy(),
        )
        return cls(binner, nodes, np.array(is_continuation), np.array(p_values))

    @property
    def leaf_count(self) -> int:
        return int(np.count_nonzero(self.nodes.column < 0))

    def find_leaves(self, features: Features) -> IntArray:
        """Return each case's leaf index."""
        return self.nodes.sum_leaf_values(self.binning.transform(features)).astype(np.int64)

    def get_left_mask(self, node: int, code_count: int) -> BoolArray:
        """Return which codes the split at `node` sends to its left child."""
        word_count = (code_count + WORD_BITS - 1) // WORD_BITS
        words = self.nodes.bitsets[self.nodes.bitset_offset[node] :][:word_count]
        return np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little")[:code_count] > 0


def _make_binner(root: TreeNode, variables: tuple[Variable, ...]) -> FeatureBinner:
    thresholds: dict[int, list[float]] = defaultdict(list)
    for split in _iter_splits(root):
        thresholds[split.column] += split.thresholds
    edges = (
        np.unique(thresholds[column]) if variable.levels is None else None for column, variable in enumerate(variables)
    )
    return FeatureBinner(tuple(edges))


def _iter_splits(root: TreeNode) -> Iterator[NodeSplit]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.split:
            yield node.split
            stack += node.children


def _map_codes_to_children(split: NodeSplit, edges: FloatArray | None) -> IntArray:
    if edges is None:
        return split.child_indices
    return np.append(split.child_indices, np.searchsorted(split.thresholds, np.append(edges, np.inf)))
