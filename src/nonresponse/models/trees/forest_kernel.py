"""Kernel that grows a forest's trees, or boosted ones, on binned columns and predicts the out-of-bag cases.

A case's weight and weighted target are packed in the two halves of one integer, so a histogram costs one exact
addition per case. Indices are unsigned, because numba checks every signed index for wraparound.
"""

from math import exp, factorial
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import int64, uint64

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type
from nonresponse.models.trees.tree import CodeArray, IndexArray, WordArray

MAX_DRAW_COUNT = 7
NODE_BUDGET = 30_000
ZERO = uint64(0)
ONE = uint64(1)
TWO = uint64(2)
WORD_SHIFT = uint64(6)
HALF_WORD_BITS = uint64(32)
WORD_BITS = uint64(64)
LANE_COUNT = uint64(4)
_MAX_RANK_SORT_LEVELS = uint64(64)
LOW_HALF_MASK = uint64(0xFFFFFFFF)
POSITION_MASK = uint64(0xFFFF)
BIT_INDEX_MASK = uint64(63)

# Poisson(1) bootstrap counts come from a lookup table of equally likely entries.
_TABLE_SIZE = 4096
_POISSON_CDF = np.cumsum([exp(-1) / factorial(draws) for draws in range(MAX_DRAW_COUNT)])
DRAW_COUNT_TABLE = np.searchsorted(_POISSON_CDF, (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE).astype(np.uint8)


@jit_inline
def hash_counter(state: Any) -> Any:
    """Hash a counter to pseudorandom bits with the SplitMix64 output function."""
    bits = state * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@jit_inline
def _unpack_sums(packed: Any) -> tuple[float, float]:
    """Return the weight and the weighted target that `packed` holds."""
    return float(int64(packed >> HALF_WORD_BITS)), float(int64(packed & LOW_HALF_MASK))


@jit_inline
def _pack_residuals(packed: WordArray, targets: FloatArray, prediction_sums: FloatArray) -> None:
    """Replace the targets in `packed` by `targets` less the predictions so far, clipped to [0, 1]."""
    for case in range(uint64(len(packed))):
        weight = packed[case] >> HALF_WORD_BITS
        residual = min(max(targets[case] - prediction_sums[case, 0], 0.0), 1.0)
        packed[case] = (weight << HALF_WORD_BITS) | uint64(int64(float(int64(weight)) * residual + 0.5))


@jit_inline
def _draw_bootstrap_sample(
    state: Any,
    packed: WordArray,
    is_scored: BoolArray,
    groups: IndexArray,
    bag_values: WordArray,
    rows: IndexArray,
    oob_rows: IndexArray,
) -> Any:
    """Draw a bootstrap sample, and return its size, the out-of-bag count and its packed total.

    Fills `bag_values` with `packed` times the draw counts, `rows` with the in-bag cases, and `oob_rows` with the
    out-of-bag cases for which `is_scored` is true.
    """
    in_bag_count = oob_count = total = bits = ZERO
    for case in range(uint64(len(packed))):
        if len(groups):
            bits = hash_counter(state + groups[case])
        else:
            bits = hash_counter(state + case) if case & uint64(3) == ZERO else bits >> uint64(16)
        bag_values[case] = bag_value = packed[case] * DRAW_COUNT_TABLE[bits & uint64(_TABLE_SIZE - 1)]
        rows[in_bag_count] = oob_rows[oob_count] = case
        total += bag_value
        in_bag_count += uint64(bag_value != ZERO)
        oob_count += uint64((bag_value == ZERO) & is_scored[case])
    return in_bag_count, oob_count, total


@jit_inline
def _build_histograms(
    codes: CodeArray,
    candidate_columns: Any,
    rows: IndexArray,
    bag_values: WordArray,
    start: Any,
    stop: Any,
    bins: WordArray,
) -> Any:
    """Build the histograms of three columns, and return a bitmask of the observed codes for each.

    One pass serves all three, so that the CPU pipelines their additions.
    """
    seen_a = seen_b = seen_c = ZERO
    for index in range(start, stop):
        row = rows[index]
        bag_value = bag_values[row]
        code_a = uint64(codes[candidate_columns[0], row])
        code_b = uint64(codes[candidate_columns[1], row])
        code_c = uint64(codes[candidate_columns[2], row])
        bins[code_a * LANE_COUNT] += bag_value
        bins[code_b * LANE_COUNT + ONE] += bag_value
        bins[code_c * LANE_COUNT + TWO] += bag_value
        seen_a |= ONE << (code_a & BIT_INDEX_MASK)
        seen_b |= ONE << (code_b & BIT_INDEX_MASK)
        seen_c |= ONE << (code_c & BIT_INDEX_MASK)
    return seen_a, seen_b, seen_c


@jit_inline
def _collect_bins(
    bins: WordArray, lane: Any, seen_mask: Any, code_count: Any, present_codes: IndexArray, sums: WordArray
) -> Any:
    """Move the nonempty bins of histogram `lane` to `present_codes` and `sums`, and return their count."""
    count = ZERO
    if code_count <= WORD_BITS:
        while seen_mask:
            code = uint64(trailing_zeros(seen_mask))
            seen_mask &= seen_mask - ONE
            present_codes[count] = code
            sums[count] = bins[code * LANE_COUNT + lane]
            bins[code * LANE_COUNT + lane] = ZERO
            count += ONE
    else:
        for level in range(code_count):
            present_codes[count] = level
            sums[count] = bins[level * LANE_COUNT + lane]
            bins[level * LANE_COUNT + lane] = ZERO
            count += uint64(sums[count] != ZERO)
    return count


@jit_inline
def _make_sort_key(value: float, position: Any) -> Any:
    """Return an integer that sorts like the nonnegative `value` and has `position` in its low bits."""
    return (np.float64(value).view(uint64) & ~POSITION_MASK) | uint64(position)


@jit_inline
def _sort_in_buckets(count: Any, keys: WordArray) -> None:
    """Sort the pairs in rows 0 and 1 of `keys` into rows 2 and 3, by bucket sort and then insertion sort."""
    low = np.inf
    high = 0.0
    for index in range(count + ONE):
        keys[4, index] = ZERO
    for index in range(count):
        mean = uint64(keys[0, index]).view(np.float64)
        low = min(low, mean)
        high = max(high, mean)
    scale = (int64(count) - 1) / (high - low + 1e-12)
    for index in range(count):
        keys[5, index] = bucket = uint64(int64((uint64(keys[0, index]).view(np.float64) - low) * scale))
        keys[4, bucket + ONE] += ONE
    for index in range(count):
        keys[4, index + ONE] += keys[4, index]
    for index in range(count):
        destination = keys[4, keys[5, index]]
        keys[2, destination] = keys[0, index]
        keys[3, destination] = keys[1, index]
        keys[4, keys[5, index]] = destination + ONE
    for index in range(count):
        key = keys[2, index]
        bag_value = keys[3, index]
        destination = index
        while destination > ZERO and keys[2, destination - ONE] > key:
            keys[2, destination] = keys[2, destination - ONE]
            keys[3, destination] = keys[3, destination - ONE]
            destination -= ONE
        keys[2, destination] = key
        keys[3, destination] = bag_value


@jit_inline
def _sort_by_mean(count: Any, present_codes: IndexArray, sums: WordArray, keys: WordArray) -> None:
    """Sort the levels by mean target, so that the best subset is a prefix."""
    for index in range(count):
        weight, target = _unpack_sums(sums[index])
        keys[0, index] = _make_sort_key(target / weight, present_codes[index])
        keys[1, index] = sums[index]
    if count > _MAX_RANK_SORT_LEVELS:
        _sort_in_buckets(count, keys)
        for index in range(count):
            present_codes[index] = keys[2, index] & POSITION_MASK
            sums[index] = keys[3, index]
        return
    # Ranking by counting smaller keys is branch-free and vectorizes.
    for index in range(count, count + uint64(7)):
        keys[0, index] = ~ZERO >> ONE
    for index in range(count):
        key = int64(keys[0, index])
        rank = ZERO
        for block in range((count + uint64(7)) >> uint64(3)):
            for offset in range(uint64(8)):
                rank += uint64(int64(keys[0, block * uint64(8) + offset]) < key)
        present_codes[rank] = uint64(key) & POSITION_MASK
        sums[rank] = keys[1, index]


@jit_inline
def _find_best_cut(sums: WordArray, first: Any, count: Any, total: Any, min_weight: float, left_sums: WordArray) -> Any:
    """Find the `cut` for which sending `sums[first:cut]` left decreases the squared error most.

    Returns the decrease, `cut`, and the packed sum of the left child, which is 0 if no cut is allowed.
    """
    weight, target = _unpack_sums(total)
    mean = target / weight
    best_key = left = ZERO
    for index in range(first, count - ONE + first):
        left_sums[index] = left = left + sums[index]
        left_weight, left_target = _unpack_sums(left)
        left_residual = left_target - left_weight * mean
        gain = left_residual * left_residual / (left_weight * (weight - left_weight))
        best_key = max(
            best_key, _make_sort_key(gain, index) * uint64(min(left_weight, weight - left_weight) >= min_weight)
        )
    last_left_index = best_key & POSITION_MASK
    return (
        uint64(best_key - last_left_index).view(np.float64) * weight,
        last_left_index + ONE,
        left_sums[last_left_index] * uint64(best_key > POSITION_MASK),
    )


@jit_inline
def _write_bitset(
    bitsets: WordArray,
    offset: Any,
    code_count: Any,
    is_ordered: bool,
    is_left_heavier: bool,
    present_codes: IndexArray,
    first: Any,
    cut: Any,
    count: Any,
) -> None:
    """Set the bits of the codes that go left. Codes absent from the node go to the child with more weight."""
    if is_ordered:
        last_left_code = uint64(present_codes[cut - ONE])
        threshold_code = (
            BIT_INDEX_MASK
            if cut == count
            else (last_left_code + uint64(present_codes[cut])) >> ONE
            if last_left_code
            else ZERO
        )
        missing_goes_left = first == ZERO if present_codes[0] == 0 else is_left_heavier
        bitsets[offset] = (((TWO << threshold_code) - ONE) & ~ONE) | uint64(missing_goes_left)
        return
    for word in range((code_count + BIT_INDEX_MASK) >> WORD_SHIFT):
        bitsets[offset + word] = ~ZERO if is_left_heavier else ZERO
    for level in range(cut if is_left_heavier else ZERO, count if is_left_heavier else cut):
        code = uint64(present_codes[level])
        bitsets[offset + (code >> WORD_SHIFT)] ^= ONE << (code & BIT_INDEX_MASK)


@jit_inline
def _partition_rows(
    codes: CodeArray,
    column: Any,
    code_count: Any,
    bitsets: WordArray,
    bitset_offset: Any,
    rows: IndexArray,
    start: Any,
    stop: Any,
    shift: Any,
) -> Any:
    """Copy `rows[start:stop]` to an offset of `shift`, left child first, and return the start of the right child."""
    low = start + shift
    high = stop + shift - ONE
    word = bitsets[bitset_offset]
    for index in range(start, stop):
        row = rows[index]
        code = uint64(codes[column, row])
        bits = word if code_count <= WORD_BITS else bitsets[bitset_offset + (code >> WORD_SHIFT)]
        goes_left = (bits >> (code & BIT_INDEX_MASK)) & ONE
        # Writing to both ends avoids an unpredictable branch.
        rows[low] = rows[high] = row
        low += goes_left
        high += goes_left - ONE
    return low


@jit_kernel(
    make_array_type("uint16", 2),
    make_array_type("int64"),
    make_array_type("boolean"),
    make_array_type("float64"),
    make_array_type("float64"),
    make_array_type("uint64", written=True),
    make_array_type("boolean"),
    make_array_type("uint32"),
    make_array_type("uint64"),
    make_array_type("float64"),
    "float64",
    "float64",
    "uint64",
    "int64",
    "float64",
    "float64",
    "boolean",
    "boolean",
    make_array_type("float64", 2, written=True),
)
def grow_trees(
    codes: CodeArray,
    code_counts: IntArray,
    is_ordered: BoolArray,
    chance_gain: FloatArray,
    design_effects: FloatArray,
    packed: WordArray,
    is_scored: BoolArray,
    groups: IndexArray,
    seeds: WordArray,
    boosted_targets: FloatArray,
    target_mean: float,
    learning_rate: float,
    max_depth: int,
    max_features: int,
    min_split_size: float,
    min_leaf_size: float,
    vote: bool,
    keep_trees: bool,
    oob_sums: FloatArray,
) -> Any:
    """Grow a tree per seed until NODE_BUDGET is exceeded, and return the fields of `TreeArrays`.

    The result has no nodes unless `keep_trees` is true. For each out-of-bag case with `is_scored`, the tree's
    prediction and 1 are added to its row of `oob_sums`. `chance_gain[k]` is the expected gain of the best subset of
    k uninformative levels among independent cases; it is multiplied by the column's entry in `design_effects`. Sizes
    count distinct cases. Cases with the same entry in `groups` are drawn together; it is empty without groups.

    Unless `boosted_targets` is empty, the trees are boosted, and `packed` is overwritten. A leaf's value is then
    `learning_rate` times its deviation from `target_mean`, and is added for the in-bag cases too.
    """
    column_count = uint64(codes.shape[0])
    case_count = uint64(codes.shape[1])
    max_code_count = len(chance_gain)
    bins = np.zeros(max_code_count * int64(LANE_COUNT), uint64)
    bag_values = np.empty(case_count, uint64)
    present_codes = np.empty(max_code_count, np.uint32)
    sums = np.empty(max_code_count, uint64)
    left_sums = np.empty(max_code_count, uint64)
    keys = np.empty((6, max_code_count + 8), uint64)
    # Double buffering: a split reads its rows from one half and writes them, partitioned, to the other.
    buffer_size = case_count + ONE
    rows = np.empty(TWO * buffer_size, np.uint32)
    oob_rows = np.empty(TWO * buffer_size, np.uint32)
    column_order = np.empty(column_count, uint64)
    stack = np.empty((buffer_size, 7), uint64)

    roots = np.empty(len(seeds), np.uint32)
    # Capacity for the largest possible tree beyond NODE_BUDGET. Pages that are never written use no memory.
    capacity = NODE_BUDGET + 2 * int64(buffer_size)
    words_per_split = max_code_count // 64 + 1
    node_columns = np.empty(capacity, np.int32)
    left_children = np.empty(capacity, np.uint32)
    bitset_offsets = np.empty(capacity, np.uint32)
    node_values = np.empty(capacity)
    bitsets = np.empty((capacity // 2 + 1) * words_per_split, uint64)
    node_count = word_count = ZERO

    for tree in range(len(seeds)):
        if node_count > NODE_BUDGET:
            roots = roots[:tree]
            break
        if len(boosted_targets):
            _pack_residuals(packed, boosted_targets, oob_sums)
        state = seeds[tree]
        total = ZERO
        # The bootstrap sample of a few cases can be empty.
        while total == ZERO:
            stop, oob_stop, total = _draw_bootstrap_sample(state, packed, is_scored, groups, bag_values, rows, oob_rows)
            state += case_count
        for index in range(column_count):
            column_order[index] = index
        roots[tree] = node = node_count
        node_count += ONE
        start = oob_start = stack_size = depth = ZERO

        while True:
            weight, target = _unpack_sums(total)
            node_size = float(int64(stop - start))
            best_gain = -np.inf
            best_column = ZERO
            best_left = ZERO
            can_split = node_size >= min_split_size and depth < max_depth and 0 < target < weight
            tried_count = ZERO if can_split else column_count
            # Beyond `max_features` columns, the search continues only until a valid split is found.
            while tried_count < column_count and (tried_count < max_features or best_left == ZERO):
                last = min(tried_count + TWO, column_count - ONE)
                for index in range(tried_count, last + ONE):
                    state += ONE
                    swap_index = index + (
                        ((hash_counter(state) >> HALF_WORD_BITS) * (column_count - index)) >> HALF_WORD_BITS
                    )
                    column_order[swap_index], column_order[index] = column_order[index], column_order[swap_index]
                candidate_columns = (
                    column_order[tried_count],
                    column_order[min(tried_count + ONE, last)],
                    column_order[last],
                )
                seen_mask = _build_histograms(codes, candidate_columns, rows, bag_values, start, stop, bins)
                for lane in range(uint64(3)):
                    column = candidate_columns[lane]
                    code_count = uint64(code_counts[column])
                    is_column_ordered = is_ordered[column]
                    count = _collect_bins(bins, lane, seen_mask[lane], code_count, present_codes, sums)
                    tried_count += ONE
                    if count < 2 or tried_count > column_count or (tried_count > max_features and best_left != ZERO):
                        continue
                    if not is_column_ordered and count > 2:
                        _sort_by_mean(count, present_codes, sums, keys)
                    # A numeric column's missing values sort first, and are also tried in the right child.
                    for first in range(TWO if is_column_ordered and present_codes[0] == 0 else ONE):
                        gain, cut, left = _find_best_cut(
                            sums, first, count, total, min_leaf_size * weight / node_size, left_sums
                        )
                        gain -= 0.0 if is_column_ordered else chance_gain[count] * design_effects[column]
                        if left != ZERO and gain > best_gain:
                            best_gain = gain
                            best_column = column
                            best_left = left
                            is_left_heavier = left >= total - left
                            _write_bitset(
                                bitsets,
                                word_count,
                                code_count,
                                is_column_ordered,
                                is_left_heavier,
                                present_codes,
                                first,
                                cut,
                                count,
                            )

            if best_left != ZERO:
                code_count = uint64(code_counts[best_column])
                shift = buffer_size if start < buffer_size else ZERO - buffer_size
                middle = _partition_rows(codes, best_column, code_count, bitsets, word_count, rows, start, stop, shift)
                oob_middle = _partition_rows(
                    codes, best_column, code_count, bitsets, word_count, oob_rows, oob_start, oob_stop, shift
                )
                node_columns[node] = best_column
                left_children[node] = node_count
                bitset_offsets[node] = word_count
                node_values[node] = 0.0
                right_state = (node_count + ONE, middle, stop + shift, oob_middle, oob_stop + shift, total - best_left)
                for field in range(6):
                    stack[stack_size, field] = right_state[field]
                stack[stack_size, 6] = depth = depth + ONE
                node = node_count
                start = start + shift
                stop = middle
                total = best_left
                oob_start = oob_start + shift
                oob_stop = oob_middle
                stack_size = stack_size + ONE
                node_count = node_count + TWO
                word_count = word_count + ((code_count + BIT_INDEX_MASK) >> WORD_SHIFT)
                continue

            value = (np.sign(2 * target - weight) + 1) / 2 if vote else target / weight
            if len(boosted_targets):
                value = learning_rate * (value - target_mean)
                for index in range(start, stop):
                    oob_sums[rows[index], 0] += value
            node_columns[node] = -1
            left_children[node] = 0
            bitset_offsets[node] = 0
            node_values[node] = value
            for index in range(oob_start, oob_stop):
                oob_sums[oob_rows[index], 0] += value
                oob_sums[oob_rows[index], 1] += 1.0
            if stack_size == ZERO:
                break
            stack_size -= ONE
            node = stack[stack_size, 0]
            start = stack[stack_size, 1]
            stop = stack[stack_size, 2]
            oob_start = stack[stack_size, 3]
            oob_stop = stack[stack_size, 4]
            total = stack[stack_size, 5]
            depth = stack[stack_size, 6]

        if not keep_trees:
            node_count = word_count = ZERO
    return (
        roots,
        node_columns[:node_count],
        left_children[:node_count],
        bitset_offsets[:node_count],
        node_values[:node_count],
        bitsets[:word_count],
    )
