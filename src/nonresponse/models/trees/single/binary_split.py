"""Find the best binary split on a given variable, for any loss function."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from nonresponse._linalg.arrays import BoolArray, IntArray
from nonresponse.data.rounding import round_threshold_up
from nonresponse.models.trees.binning import RankedFeatures
from nonresponse.models.trees.single.nodes import LARGEST_CHILD, NodeSplit

MAX_ENUMERATED_LEVELS = 16


class SplitSearch(Protocol):
    """A search over a node's cases, which are grouped by their value of the split variable."""

    def find_best_prefix(self, order: IntArray) -> tuple[float, int]:
        """Return the minimum loss from sending a prefix of `order` left, and its length (0 if none is allowed)."""

    def find_best_subset(self) -> BoolArray | None:
        """Return a mask of the groups to send left, or None if no subset is allowed."""


def list_allowed_prefixes(group_sizes: IntArray, min_leaf_size: float) -> IntArray:
    """Return the prefix lengths that leave at least `min_leaf_size` cases in each child."""
    left_sizes = np.cumsum(group_sizes)
    return np.flatnonzero((left_sizes >= min_leaf_size) & (left_sizes[-1] - left_sizes >= min_leaf_size)) + 1


def list_allowed_subsets(group_sizes: IntArray, min_leaf_size: float) -> BoolArray:
    """Return a mask for each partition of the groups that leaves at least `min_leaf_size` cases in each child."""
    subsets = np.arange(1, 2 ** (len(group_sizes) - 1))[:, None] >> np.arange(len(group_sizes)) & 1
    left_sizes = subsets @ group_sizes
    is_allowed = (left_sizes >= min_leaf_size) & (group_sizes.sum() - left_sizes >= min_leaf_size)
    return np.asarray(subsets[is_allowed] > 0)


def make_prefix_mask(order: IntArray, prefix_length: int) -> BoolArray | None:
    """Return a mask of the first `prefix_length` groups in `order`, or None if `prefix_length` is 0."""
    return np.argsort(order) < prefix_length if prefix_length else None


def find_best_split(
    ranked: RankedFeatures, column: int, rows: IntArray, make_search: Callable[[IntArray], SplitSearch]
) -> NodeSplit | None:
    """Return the best split of `rows` on `column`, or None if no split is allowed.

    `make_search` takes each row's group index. Missing numeric values join the child where the loss is lower, or form
    a child by themselves.
    """
    codes = ranked.codes[column][rows]
    code_count = ranked.code_counts[column]
    if code_count > 4 * len(rows):
        present_codes, groups = np.unique(codes, return_inverse=True)
    else:
        is_present = np.bincount(codes, minlength=code_count) > 0
        present_codes = np.flatnonzero(is_present).astype(np.uint32)
        groups = (np.cumsum(is_present) - 1)[codes]
    search = make_search(groups)
    if not ranked.is_ordered[column]:
        goes_left = search.find_best_subset()
        if goes_left is None:
            return None
        child_indices = np.full(code_count, LARGEST_CHILD)
        child_indices[present_codes] = goes_left != goes_left[0]
        return NodeSplit(column, child_indices)

    order = np.arange(len(present_codes))
    missing_child = LARGEST_CHILD
    loss, prefix_length = search.find_best_prefix(order)
    if present_codes[0] == 0:
        missing_child = 0
        if len(present_codes) > 2:
            missing_last_loss, missing_last_length = search.find_best_prefix(np.roll(order, -1))
            if missing_last_loss < loss:
                prefix_length = missing_last_length + 1
                missing_child = 1
        if prefix_length in (1, len(present_codes)):
            return NodeSplit(column, np.array([1]))
    if not prefix_length:
        return None
    values = ranked.values[column]
    last_left_index = int(present_codes[prefix_length - 1]) - 1
    threshold = round_threshold_up(float(values[last_left_index]), float(values[last_left_index + 1]))
    return NodeSplit(column, np.array([missing_child]), (threshold,))
