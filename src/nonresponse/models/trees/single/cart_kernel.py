"""Kernel that grows one CART tree, prunes it bottom-up, and routes held-out cases through it.

A histogram cell is a code and an outcome. It holds weight and count as one complex number, so a case costs one
addition. Columns with few codes share one histogram, and the larger child's is its parent's minus its sibling's.
Indices are unsigned in the inner loops, because numba checks every signed index for wraparound.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type
from nonresponse.models.trees.tree import IndexArray

# Columns of `links`. A node's children are CHILD and CHILD + 1, and its cases are rows[START:STOP].
COLUMN, CHILD, PARENT, START, STOP, _HELD_OUT_START, _HELD_OUT_STOP, _SPLIT_COUNT = range(8)
# Columns of `sums`. WEIGHT, HELD_OUT_WEIGHT and HELD_OUT_SQUARES each start a pair: nonrespondents, then respondents.
WEIGHT = 0
HELD_OUT_WEIGHT = 2
HELD_OUT_SQUARES = 4
RISK = 6
COMPLEXITY = 7
_SUBTREE_RISK = 8
_BOUND = 9

# Gains within this relative tolerance are ties, which go to the first column and the lowest cut.
_TIE_TOLERANCE = 1e-10
_UNASSIGNED = 0
_FIRST = 1
_SECOND = 2
# A row of `groups` describes one code: the nonrespondents' and respondents' weights, the count, and these columns.
_CODE = 3
_RATE = 4
ZERO = uint64(0)
ONE = uint64(1)
TWO = uint64(2)
WORD_SHIFT = uint64(6)
BIT_INDEX_MASK = uint64(63)


@jit_inline
def _fill_histogram(
    histogram: Any, histogram_indices: Any, rows: IndexArray, responded: Any, weights: FloatArray
) -> None:
    histogram[:] = 0
    for row in rows:
        increment = complex(weights[row], 1.0)
        outcome = uint64(responded[row])
        for column in range(uint64(histogram_indices.shape[1])):
            histogram[TWO * uint64(histogram_indices[row, column]) + outcome] += increment


@jit_inline
def _append_group(nonrespondents: complex, respondents: complex, code: Any, groups: FloatArray, index: Any) -> Any:
    """Write a code to `groups[index]`, and return the next free index, which is `index` if the code has no case."""
    groups[index, 0] = nonrespondents.real
    groups[index, 1] = respondents.real
    groups[index, 2] = nonrespondents.imag + respondents.imag
    groups[index, _CODE] = code
    return index + uint64(nonrespondents.imag + respondents.imag > 0)


@jit_inline
def _tabulate_codes(
    codes: IndexArray, code_count: Any, rows: IndexArray, responded: Any, weights: FloatArray, scratch: Any
) -> Any:
    """Write the observed codes of a high-cardinality column to `groups` in order, and return their count.

    A two-level bitmap finds them without sorting.
    """
    cells, code_bitmap, word_bitmap, groups = scratch
    group_count = ZERO
    is_sparse = code_count > 4096 + 256 * len(rows)
    for row in rows:
        code = uint64(codes[row])
        cells[TWO * code + uint64(responded[row])] += complex(weights[row], 1.0)
        code_bitmap[code >> WORD_SHIFT] |= ONE << (code & BIT_INDEX_MASK)
        if is_sparse:
            word_bitmap[code >> WORD_SHIFT >> WORD_SHIFT] |= ONE << (code >> WORD_SHIFT & BIT_INDEX_MASK)
    for block in range(uint64(code_count // 4096 + 1)):
        words = (
            word_bitmap[block]
            if is_sparse
            else ~ZERO >> (BIT_INDEX_MASK - min(uint64(code_count // 64), BIT_INDEX_MASK))
        )
        word_bitmap[block] = ZERO
        while words:
            word = (block << WORD_SHIFT) + uint64(trailing_zeros(words))
            words &= words - ONE
            bits = code_bitmap[word]
            code_bitmap[word] = ZERO
            while bits:
                code = (word << WORD_SHIFT) + uint64(trailing_zeros(bits))
                bits = bits & (bits - ONE)
                group_count = _append_group(cells[TWO * code], cells[TWO * code + ONE], code, groups, group_count)
                cells[TWO * code] = cells[TWO * code + ONE] = 0
    return group_count


@jit_inline
def _find_best_cut(
    groups: FloatArray, start: int, stop: int, totals: Any, min_leaf_size: float, best_gain: float
) -> Any:
    """Find the cut of `groups[start:stop]` with the largest gain above `best_gain`.

    Returns the number of groups before it (0 if there is none), its gain, and whether those groups have the lower
    response rate.
    """
    nonrespondent_total, respondent_total, node_size = totals
    weight = nonrespondent_total + respondent_total
    nonrespondents = 0.0
    respondents = 0.0
    count = 0.0
    is_prefix_lower = False
    prefix_length: Any = 0
    for index in range(uint64(start), uint64(stop - 1)):
        nonrespondents = nonrespondents + groups[index, 0]
        respondents = respondents + groups[index, 1]
        count = count + groups[index, 2]
        contrast = respondents * nonrespondent_total - nonrespondents * respondent_total
        scale = weight * (nonrespondents + respondents) * (weight - nonrespondents - respondents)
        if (
            contrast**2 > best_gain * (1 + _TIE_TOLERANCE) * scale
            and min(count, node_size - count) >= min_leaf_size
            and scale > 0
        ):
            best_gain = contrast**2 / scale
            prefix_length = np.int64(index) + 1 - start
            is_prefix_lower = contrast < 0
    return prefix_length, best_gain, is_prefix_lower


@jit_inline
def _sort_by_rate(groups: FloatArray, group_count: int) -> None:
    """Sort `groups` by response rate, so that the best subset is a prefix. Shellsort needs no allocation."""
    for index in range(group_count):
        groups[index, _RATE] = groups[index, 1] / (groups[index, 0] + groups[index, 1])
    for step in (301, 57, 23, 10, 4, 1):
        for last in range(step, group_count):
            for index in range(last, step - 1, -step):
                if (groups[index - step, _RATE], groups[index - step, _CODE]) < (
                    groups[index, _RATE],
                    groups[index, _CODE],
                ):
                    break
                for field in range(_RATE + 1):
                    groups[index, field], groups[index - step, field] = (
                        groups[index - step, field],
                        groups[index, field],
                    )


@jit_inline
def _bound_chance_chi_square(level_count: int) -> float:
    """Return the mean plus three standard deviations of the chi-square of the best subset of unrelated levels."""
    df = level_count - 1
    return float(2 / np.pi * (df + 3 * np.sqrt(2 * df)))


@jit_inline
def _find_best_split(
    data: Any, histogram: Any, rows: IndexArray, totals: Any, min_leaf_size: float, scratch: Any, codes: IndexArray
) -> Any:
    """Find a node's best split, and write the codes of its column to `codes`, in split order.

    Returns the column (-1 if there is no split), the number of codes before the cut, the number of codes, and
    whether those before the cut have the lower response rate.
    """
    columns, code_counts, is_ordered, offsets, responded, weights, penalty_scales = data
    best_gain = _TIE_TOLERANCE * totals[0] * totals[1] / (totals[0] + totals[1])
    split = (-1, 0, 0, False)
    groups = scratch[3]
    for column in range(len(columns)):
        next_index = ZERO
        if offsets[column] < 0:
            next_index = _tabulate_codes(columns[column], code_counts[column], rows, responded, weights, scratch)
        else:
            for code in range(code_counts[column]):
                cell = uint64(2 * (offsets[column] + code))
                next_index = _append_group(histogram[cell], histogram[cell + ONE], code, groups, next_index)
        group_count: Any = np.int64(next_index)
        if group_count < 2:
            continue
        penalty = 0.0
        if not is_ordered[column]:
            _sort_by_rate(groups, group_count)
            variance = totals[0] * totals[1] / (totals[0] + totals[1]) ** 2
            penalty = penalty_scales[column] * variance * _bound_chance_chi_square(group_count)
        # Missing values are tried first, which includes separating only them, and then last.
        groups[group_count, _CODE] = 0
        for start in range(2 if is_ordered[column] and groups[0, _CODE] == 0 else 1):
            prefix_length, gain, is_prefix_lower = _find_best_cut(
                groups, start, group_count, totals, min_leaf_size, best_gain + penalty
            )
            if prefix_length:
                best_gain = gain - penalty
                split = (column, prefix_length, group_count, is_prefix_lower)
                for index in range(uint64(group_count)):
                    codes[index] = groups[index + uint64(start), _CODE]
    return split


@jit_inline
def _set_sides(sides: Any, present_codes: IndexArray, prefix_length: int, is_prefix_lower: bool) -> None:
    for index, code in enumerate(present_codes):
        sides[code] = _FIRST if (index < prefix_length) == is_prefix_lower else _SECOND


@jit_inline
def _set_unseen_sides(
    sides: Any,
    present_codes: IndexArray,
    prefix_length: int,
    values: FloatArray,
    codes: IndexArray,
    held_out_rows: IndexArray,
) -> None:
    """Assign the held-out values that are absent from the node to a child, by the midpoint threshold."""
    low = np.int64(present_codes[prefix_length - 1])
    high = np.int64(present_codes[prefix_length])
    threshold = values[low - 1] / 2 + values[high - 1] / 2 if low else -np.inf
    for row in held_out_rows:
        code = np.int64(codes[row])
        if code and sides[code] == _UNASSIGNED:
            sides[code] = sides[low if values[code - 1] < threshold else high]


@jit_inline
def _partition_rows(rows: IndexArray, codes: IndexArray, sides: Any, buffer: IndexArray) -> Any:
    """Partition `rows` stably into the first and the second child, and return the children's sizes."""
    first_count = second_count = ZERO
    for row in rows:
        side = sides[codes[row]]
        rows[first_count] = buffer[second_count] = row
        first_count = first_count + uint64(side == _FIRST)
        second_count = second_count + uint64(side == _SECOND)
    for index in range(second_count):
        rows[first_count + index] = buffer[index]
    return np.int64(first_count), np.int64(second_count)


@jit_inline
def _initialize_node(node: int, links: IntArray, sums: FloatArray, cases: Any, misclassification: bool) -> None:
    """Compute the sums of a new node, and initialize it as a leaf."""
    rows, held_out_rows, responded, weights = cases
    nonrespondents = respondents = 0.0
    for row in rows[links[node, START] : links[node, STOP]]:
        nonrespondents = nonrespondents + weights[row] * (1 - responded[row])
        respondents = respondents + weights[row] * responded[row]
    sums[node, :_BOUND] = 0.0
    for row in held_out_rows[links[node, _HELD_OUT_START] : links[node, _HELD_OUT_STOP]]:
        sums[node, HELD_OUT_WEIGHT + responded[row]] += weights[row]
        sums[node, HELD_OUT_SQUARES + responded[row]] += weights[row] ** 2
    sums[node, WEIGHT] = nonrespondents
    sums[node, WEIGHT + 1] = respondents
    sums[node, RISK] = sums[node, _SUBTREE_RISK] = (
        min(nonrespondents, respondents)
        if misclassification
        else nonrespondents * respondents / (nonrespondents + respondents)
    )
    links[node, COLUMN] = -1
    links[node, CHILD] = 0
    links[node, _SPLIT_COUNT] = 0


@jit_inline
def _update_complexity(node: int, links: IntArray, sums: FloatArray) -> None:
    """Set the risk reduction per split of the subtree at `node`, excluding children that are pruned before it."""
    first_child = links[node, CHILD]
    subtree_risk = sums[first_child, _SUBTREE_RISK] + sums[first_child + 1, _SUBTREE_RISK]
    split_count = links[first_child, _SPLIT_COUNT] + links[first_child + 1, _SPLIT_COUNT] + 1
    weaker = int(sums[first_child + 1, COMPLEXITY] <= sums[first_child, COMPLEXITY])
    for child in (first_child + weaker, first_child + 1 - weaker):
        if (sums[node, RISK] - subtree_risk) / split_count > sums[child, COMPLEXITY]:
            subtree_risk = subtree_risk + (sums[child, RISK] - sums[child, _SUBTREE_RISK])
            split_count = split_count - links[child, _SPLIT_COUNT]
    sums[node, COMPLEXITY] = (sums[node, RISK] - subtree_risk) / split_count
    sums[node, _SUBTREE_RISK] = subtree_risk
    links[node, _SPLIT_COUNT] = split_count


@jit_kernel(
    make_array_type("uint32", 2),
    make_array_type("int64"),
    make_array_type("boolean"),
    make_array_type("uint16", 2),
    make_array_type("int64"),
    make_array_type("float64"),
    make_array_type("int64"),
    make_array_type("uint8"),
    make_array_type("float64"),
    make_array_type("float64"),
    make_array_type("uint32", written=True),
    make_array_type("uint32", written=True),
    "float64",
    "float64",
    "int64",
    "float64",
    "boolean",
)
def grow_tree(
    codes: IndexArray,
    code_counts: IntArray,
    is_ordered: BoolArray,
    histogram_indices: NDArray[np.uint16],
    offsets: IntArray,
    values: FloatArray,
    value_starts: IntArray,
    responded: NDArray[np.uint8],
    weights: FloatArray,
    penalty_scales: FloatArray,
    rows: IndexArray,
    held_out_rows: IndexArray,
    min_split_size: float,
    min_leaf_size: float,
    max_depth: int,
    split_cost: float,
    misclassification: bool,
) -> tuple[IntArray, FloatArray]:
    """Grow a tree, and return the `links` and `sums` of the nodes whose complexity exceeds `split_cost`.

    Reorders `rows` and overwrites `held_out_rows`. `histogram_indices[case]` holds the codes of the low-cardinality
    columns plus their `offsets`; the other columns have the offset -1. `penalty_scales[column]` converts a
    chi-square into a gain per unit of variance, and 0 disables the penalty. The first child has the lower response
    rate. A held-out case whose level is absent from a node stays in that node.
    """
    max_code_count = code_counts.max()
    capacity = 2 * int(len(rows) / min_leaf_size) + 3
    links = np.empty((capacity, 8), np.int64)
    sums = np.empty((capacity, 10))
    code_bitmap = np.zeros(max_code_count // 64 + 64, np.uint64)
    word_bitmap = np.zeros(max_code_count // 4096 + 1, np.uint64)
    scratch = (
        np.zeros(2 * max_code_count, np.complex128),
        code_bitmap,
        word_bitmap,
        np.empty((max_code_count + 1, _RATE + 1)),
    )
    data = (codes, code_counts, is_ordered, offsets, responded, weights, penalty_scales)
    best_codes = np.zeros(max_code_count, np.uint32)
    last_histogram_column = offsets.argmax()
    histograms = np.zeros(
        (
            max_depth + 1,
            2,
            2
            * (offsets[last_histogram_column] + code_counts[last_histogram_column])
            * (offsets[last_histogram_column] >= 0),
        ),
        np.complex128,
    )
    _fill_histogram(histograms[0, 1], histogram_indices, rows, responded, weights)
    links[0, :] = 0
    sides = np.zeros(max_code_count, np.uint8)
    buffer = np.zeros(len(rows) + len(held_out_rows), np.uint32)
    links[0, STOP] = len(rows)
    links[0, _HELD_OUT_STOP] = len(held_out_rows)
    sums[0, _BOUND] = np.inf
    node = 0
    node_count = 1
    depth = 0
    while True:
        _initialize_node(node, links, sums, (rows, held_out_rows, responded, weights), misclassification)
        node_rows = rows[links[node, START] : links[node, STOP]]
        node_held_out_rows = held_out_rows[links[node, _HELD_OUT_START] : links[node, _HELD_OUT_STOP]]
        totals = (sums[node, WEIGHT], sums[node, WEIGHT + 1], float(len(node_rows)))
        bound = min(sums[node, RISK], sums[node, _BOUND])
        column = -1
        prefix_length = 0
        group_count = 0
        is_prefix_lower = False
        if len(node_rows) >= min_split_size and depth < max_depth and bound > split_cost:
            histogram = histograms[depth, 1 - node % 2]
            column, prefix_length, group_count, is_prefix_lower = _find_best_split(
                data, histogram, node_rows, totals, min_leaf_size, scratch, best_codes
            )
        if column >= 0:
            column_codes = codes[column]
            present_codes = best_codes[:group_count]
            _set_sides(sides, present_codes, prefix_length, is_prefix_lower)
            if is_ordered[column]:
                _set_unseen_sides(
                    sides,
                    present_codes,
                    prefix_length,
                    values[value_starts[column] :],
                    column_codes,
                    node_held_out_rows,
                )
            for field, members in ((START, node_rows), (_HELD_OUT_START, node_held_out_rows)):
                first_count, second_count = _partition_rows(members, column_codes, sides, buffer)
                links[node_count, field] = links[node, field]
                links[node_count, field + 1] = links[node_count + 1, field] = links[node, field] + first_count
                links[node_count + 1, field + 1] = links[node, field] + first_count + second_count
            for code in present_codes:
                sides[code] = _UNASSIGNED
            for row in held_out_rows[links[node_count, _HELD_OUT_START] : links[node_count + 1, _HELD_OUT_STOP]]:
                sides[column_codes[row]] = _UNASSIGNED
            smaller = int(2 * (links[node_count, STOP] - links[node_count, START]) > len(node_rows))
            parent_histogram = histograms[depth, 1 - node % 2]
            smaller_histogram = histograms[depth + 1, smaller]
            larger_histogram = histograms[depth + 1, 1 - smaller]
            _fill_histogram(
                smaller_histogram,
                histogram_indices,
                rows[links[node_count + smaller, START] : links[node_count + smaller, STOP]],
                responded,
                weights,
            )
            for cell in range(len(parent_histogram)):
                larger_histogram[cell] = parent_histogram[cell] - smaller_histogram[cell]
            links[node, COLUMN] = column
            links[node, CHILD] = node_count
            links[node_count, PARENT] = links[node_count + 1, PARENT] = node
            sums[node_count, _BOUND] = bound - split_cost
            node = node_count
            node_count = node_count + 2
            depth = depth + 1
            continue

        while node and node != links[links[node, PARENT], CHILD]:
            node = links[node, PARENT]
            depth = depth - 1
            _update_complexity(node, links, sums)
            if sums[node, COMPLEXITY] <= split_cost:
                node_count = links[node, CHILD]
                links[node, COLUMN] = -1
                links[node, CHILD] = 0
                links[node, _SPLIT_COUNT] = 0
                sums[node, COMPLEXITY] = 0.0
                sums[node, _SUBTREE_RISK] = sums[node, RISK]
        if node == 0:
            break
        # The first child's risk reduction bounds the complexity of its sibling's subtree.
        parent = links[node, PARENT]
        risk_reduction = (sums[parent, RISK] - sums[node, _SUBTREE_RISK]) / (links[node, _SPLIT_COUNT] + 1)
        sums[node + 1, _BOUND] = (
            min(max(risk_reduction, sums[parent, RISK] - sums[node, RISK]), sums[parent, _BOUND]) - split_cost
        )
        node += 1

    # A split is pruned no later than its parent.
    for node in range(1, node_count):
        sums[node, COMPLEXITY] = min(sums[node, COMPLEXITY], sums[links[node, PARENT], COMPLEXITY])
    return links[:node_count].copy(), sums[:node_count].copy()
