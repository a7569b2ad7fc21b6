"""Decision trees in flat arrays, and the kernels that route cases through them."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64
from numpy.typing import NDArray

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type
from nonresponse.models.schema import register_record
from nonresponse.models.trees.binning import BinnedFeatures

CodeArray = NDArray[np.uint16]
IndexArray = NDArray[np.uint32]
WordArray = NDArray[np.uint64]
WORD_BITS = 64
_ZERO = uint64(0)
_ONE = uint64(1)
# Cases are routed in blocks whose codes fit in the CPU cache.
_BLOCK_SIZE = 16_384
_ROUTING_TYPES = (
    make_array_type("uint16", 2),
    make_array_type("uint32"),
    make_array_type("int32"),
    make_array_type("uint32"),
    make_array_type("uint32"),
)


@register_record(
    "tree_arrays",
    roots="roots",
    split_column="column",
    left_child="left",
    bitset_offset="bitset_offset",
    value="value",
    bitsets="bitsets",
)
class TreeArrays(NamedTuple):
    """One or more trees in flat arrays.

    A node whose `column` is -1 is a leaf and predicts `value`. Any other node has a bitset that starts at
    `bitsets[bitset_offset]`. It sends a case to node `left` if the bit of its code is set, and otherwise to node
    `left + 1`.
    """

    roots: NDArray[np.uint32]
    column: NDArray[np.int32]
    left: NDArray[np.uint32]
    bitset_offset: NDArray[np.uint32]
    value: FloatArray
    bitsets: NDArray[np.uint64]

    def sum_leaf_values(self, binned: BinnedFeatures) -> FloatArray:
        """Return each case's leaf values, summed over the trees."""
        return np.asarray(_sum_leaves(binned.codes, *self, -1, 1)[0])

    def sum_leaf_values_by_code(self, binned: BinnedFeatures, column: int) -> FloatArray:
        """Return `sum_leaf_values` with a row for each code of `column`, which has at most WORD_BITS codes."""
        return np.cumsum(_sum_leaves(binned.codes, *self, column, int(binned.code_counts[column]))[:-1], axis=0)

    def compute_gains(self, binned: BinnedFeatures, targets: FloatArray, weights: FloatArray) -> FloatArray:
        """Return each column's decrease in weighted squared error, summed over its splits."""
        return _compute_gains(binned.codes, *self[:4], self.bitsets, targets, weights)

    def is_valid(self, code_counts: IntArray) -> bool:
        """Return whether routing terminates and stays in bounds, which the kernels do not check."""
        split_nodes = np.flatnonzero(self.column >= 0)
        node_count = len(self.column)
        left_children = self.left[split_nodes].astype(np.int64)
        return bool(
            len(self.left) == len(self.bitset_offset) == len(self.value) == node_count
            and (self.roots < node_count).all()
            and (self.column < len(code_counts)).all()
            and ((left_children > split_nodes) & (left_children + 1 < node_count)).all()
            and np.bincount(np.concatenate([self.roots, left_children, left_children + 1])).max(initial=0) <= 1
            and (
                self.bitset_offset[split_nodes] + (code_counts[self.column[split_nodes]] + WORD_BITS - 1) // WORD_BITS
                <= len(self.bitsets)
            ).all()
        )


@jit_inline
def _partition_rows(
    codes: CodeArray, column: Any, bitsets: WordArray, bitset_offset: Any, rows: IndexArray, start: Any, stop: Any
) -> Any:
    """Partition `rows[start:stop]` in place without branches, and return the start of the right child."""
    boundary = start
    for index in range(start, stop):
        row = rows[index]
        code = uint64(codes[column, row])
        rows[index] = rows[boundary]
        rows[boundary] = row
        boundary += (bitsets[bitset_offset + (code >> uint64(6))] >> (code & uint64(63))) & _ONE
    return boundary


@jit_kernel(*_ROUTING_TYPES, make_array_type("float64"), make_array_type("uint64"), "int64", "int64")
def _sum_leaves(
    codes: CodeArray,
    roots: IndexArray,
    column: NDArray[np.int32],
    left: IndexArray,
    bitset_offsets: IndexArray,
    value: FloatArray,
    bitsets: WordArray,
    varied_column: int,
    code_count: int,
) -> FloatArray:
    """Sum the leaf values for each code of `varied_column`, or once if it is -1.

    At a split on `varied_column` the cases go to both children, each with a mask of the codes that lead there. Row k
    of the result is the difference between the sums for codes k and k - 1.
    """
    case_count = codes.shape[1]
    differences = np.zeros((code_count + 1, case_count))
    rows = np.empty(_BLOCK_SIZE, np.uint32)
    stack = np.empty((len(column) + 1, 4), uint64)
    for block_start in range(0, case_count, _BLOCK_SIZE):
        block_size = min(_BLOCK_SIZE, case_count - block_start)
        for index in range(block_size):
            rows[index] = block_start + index
        for root in roots:
            node = uint64(root)
            start = _ZERO
            stop = uint64(block_size)
            depth = _ZERO
            mask = ~_ZERO if varied_column < 0 else ~_ZERO >> uint64(WORD_BITS - code_count)
            while True:
                if start < stop and mask and column[node] >= 0:
                    left_stop = stop
                    right_start = start
                    left_mask = mask
                    right_mask = mask
                    if column[node] == varied_column:
                        left_mask = mask & bitsets[bitset_offsets[node]]
                        right_mask = mask & ~bitsets[bitset_offsets[node]]
                    else:
                        left_stop = right_start = _partition_rows(
                            codes, uint64(column[node]), bitsets, bitset_offsets[node], rows, start, stop
                        )
                    stack[depth, 0] = left[node] + _ONE
                    stack[depth, 1] = right_start
                    stack[depth, 2] = stop
                    stack[depth, 3] = right_mask
                    node = uint64(left[node])
                    stop = left_stop
                    mask = left_mask
                    depth = depth + _ONE
                    continue
                mask_transitions = mask ^ (mask << _ONE)
                difference = value[node]
                while mask_transitions:
                    code = uint64(trailing_zeros(mask_transitions))
                    for index in range(start, stop):
                        differences[code, rows[index]] += difference
                    mask_transitions = mask_transitions & (mask_transitions - _ONE)
                    difference = -difference
                if not depth:
                    break
                depth -= _ONE
                node = stack[depth, 0]
                start = stack[depth, 1]
                stop = stack[depth, 2]
                mask = stack[depth, 3]
    return differences


@jit_kernel(*_ROUTING_TYPES, make_array_type("uint64"), make_array_type("float64"), make_array_type("float64"))
def _compute_gains(
    codes: CodeArray,
    roots: IndexArray,
    column: NDArray[np.int32],
    left: IndexArray,
    bitset_offsets: IndexArray,
    bitsets: WordArray,
    targets: FloatArray,
    weights: FloatArray,
) -> FloatArray:
    rows = np.empty(codes.shape[1], np.uint32)
    gains = np.zeros(codes.shape[0])
    for index in range(len(rows)):
        rows[index] = index
    starts = np.zeros(len(column), uint64)
    stops = np.zeros(len(column), uint64)
    weight_sums = np.zeros(len(column))
    target_sums = np.zeros(len(column))
    # Each tree's nodes are contiguous, and children follow their parent.
    for root in roots:
        stops[root] = len(rows)
    for node in range(len(column)):
        if column[node] >= 0:
            left_stop = _partition_rows(
                codes, uint64(column[node]), bitsets, bitset_offsets[node], rows, starts[node], stops[node]
            )
            starts[left[node]] = starts[node]
            stops[left[node]] = left_stop
            starts[left[node] + 1] = left_stop
            stops[left[node] + 1] = stops[node]
        else:
            for index in range(starts[node], stops[node]):
                weight_sums[node] += weights[rows[index]]
                target_sums[node] += weights[rows[index]] * targets[rows[index]]
    for node in range(len(column) - 1, -1, -1):
        if column[node] >= 0:
            left_child = left[node]
            right_child = left[node] + 1
            weight_sums[node] = weight_sums[left_child] + weight_sums[right_child]
            target_sums[node] = target_sums[left_child] + target_sums[right_child]
            if weight_sums[left_child] * weight_sums[right_child] > 0:
                difference = (
                    target_sums[left_child] / weight_sums[left_child]
                    - target_sums[right_child] / weight_sums[right_child]
                )
                gains[column[node]] += (
                    difference**2 * weight_sums[left_child] * weight_sums[right_child] / weight_sums[node]
                )
    return gains
