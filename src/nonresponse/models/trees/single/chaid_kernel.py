"""Kernel that merges each variable's categories within one CHAID node, and tests the merged groups.

A group has four sums: cases, weight, respondents' weight and squared weights. In a test it counts as Kish's
effective sample size at its weighted response rate, which gives Pearson's test if the weights are equal.
"""

from math import erfc, exp, lgamma, log, log1p, pi, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

_CASE_COUNT, _WEIGHT, _RESPONDENT_WEIGHT, _SQUARED_WEIGHT = range(4)
_NONE = -1


@jit_inline
def _log_add_exp(first: float, second: float) -> float:
    high = max(first, second)
    low = min(first, second)
    return high if low == -np.inf else high + log1p(exp(low - high))


@jit_inline
def _log_choose(count: int, chosen: int) -> float:
    return lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1) if 0 <= chosen <= count else -np.inf


@jit_kernel("int64", "int64", "boolean", "boolean")
def compute_log_multiplier(category_count: int, group_count: int, is_ordered: bool, has_floating: bool) -> float:
    """Return the log of the Bonferroni multiplier, the number of ways to form `group_count` groups.

    `category_count` includes the floating category.
    """
    if has_floating:
        return _log_add_exp(
            _log_choose(category_count - 2, group_count - 2),
            log(group_count) + _log_choose(category_count - 2, group_count - 1),
        )
    if is_ordered:
        return _log_choose(category_count - 1, group_count - 1)
    # Stirling numbers of the second kind, by their recurrence: the alternating sum cancels badly.
    log_partition_counts = np.full(group_count + 1, -np.inf)
    log_partition_counts[1] = 0.0
    for _ in range(category_count - 1):
        for count in range(group_count, 1, -1):
            log_partition_counts[count] = _log_add_exp(
                log(count) + log_partition_counts[count], log_partition_counts[count - 1]
            )
    return float(log_partition_counts[group_count])


@jit_kernel("float64", "int64")
def compute_log_tail(statistic: float, df: int) -> float:
    """Return the log of the chi-square upper tail, so that p-values that underflow can still be ranked."""
    half = statistic / 2
    total = -np.inf
    if half <= 0:
        return 0.0
    if df % 2:
        total = log(erfc(sqrt(half))) if half < 600 else -half - log(pi * half) / 2 + log1p(-0.5 / half)
    for step in range(df // 2):
        power = step + df % 2 / 2
        total = _log_add_exp(total, power * log(half) - half - lgamma(power + 1))
    return min(total, 0.0)


@jit_inline
def _compute_size_and_rate(sums: FloatArray, group: int) -> tuple[float, float]:
    """Return the effective sample size and the weighted response rate of `group`."""
    return sums[group, _WEIGHT] ** 2 / sums[group, _SQUARED_WEIGHT], sums[group, _RESPONDENT_WEIGHT] / sums[
        group, _WEIGHT
    ]


@jit_inline
def _compute_pair_statistic(sums: FloatArray, first: int, second: int) -> float:
    (size, rate) = _compute_size_and_rate(sums, first)
    (other_size, other_rate) = _compute_size_and_rate(sums, second)
    respondents = size * rate + other_size * other_rate
    nonrespondents = size * (1 - rate) + other_size * (1 - other_rate)
    return (
        size * other_size * (size + other_size) * (rate - other_rate) ** 2 / (respondents * nonrespondents)
        if respondents * nonrespondents > 0
        else 0.0
    )


@jit_inline
def _compute_table_statistic(sums: FloatArray, groups: IntArray) -> float:
    total = respondents = sum_of_squares = 0.0
    for group in groups:
        size, rate = _compute_size_and_rate(sums, group)
        total = total + size
        respondents = respondents + size * rate
    mean = respondents / total
    for group in groups:
        size, rate = _compute_size_and_rate(sums, group)
        sum_of_squares += size * (rate - mean) ** 2
    return sum_of_squares / (mean * (1 - mean)) if 0 < mean < 1 else 0.0


@jit_inline
def _find_most_similar_pair(
    sums: FloatArray, order: IntArray, pair_statistics: FloatArray, has_floating: bool, member: int
) -> Any:
    """Find the mergeable pair with the smallest statistic, among those that include `member` unless it is _NONE.

    Returns the statistic, the index of the pair in `order`, and whether its second group is the floating one, code
    0.
    """
    min_statistic = np.inf
    pair_index = _NONE
    merges_floating = False
    for index in range(len(order) - 1):
        if pair_statistics[index] < min_statistic and (
            member == _NONE or member == order[index] or member == order[index + 1]
        ):
            min_statistic = pair_statistics[index]
            pair_index = index
            if min_statistic == 0:
                break
    for index in range(len(order) if has_floating else 0):
        if member <= 0 or member == order[index]:
            statistic = _compute_pair_statistic(sums, order[index], 0)
            if statistic < min_statistic:
                min_statistic = statistic
                pair_index = index
                merges_floating = True
    return min_statistic, pair_index, merges_floating


@jit_inline
def _merge_groups(
    sums: FloatArray,
    order: IntArray,
    has_floating: bool,
    merged_into: IntArray,
    critical_value: float,
    min_leaf_size: float,
) -> Any:
    """Merge adjacent groups in `order`, recording each absorbed code's destination in `merged_into`.

    Returns the number of groups left in `order`, and whether the floating group is still separate.
    """
    count = len(order)
    pair_statistics = np.empty(len(order))
    for index in range(count - 1):
        pair_statistics[index] = _compute_pair_statistic(sums, order[index], order[index + 1])
    while count + has_floating > 1:
        member = _NONE
        for _ in range(2):
            min_statistic, pair_index, merges_floating = _find_most_similar_pair(
                sums, order[:count], pair_statistics, has_floating, member
            )
            if member != _NONE or (min_statistic < critical_value and count + has_floating > 2):
                break
            member = 0 if has_floating else order[0]
            for group in order[:count]:
                member = group if sums[group, _CASE_COUNT] < sums[member, _CASE_COUNT] else member
            if sums[member, _CASE_COUNT] >= min_leaf_size:
                return count, has_floating
        absorbed_code = 0 if merges_floating else order[pair_index + 1]
        merged_into[absorbed_code] = order[pair_index]
        for field in range(4):
            sums[order[pair_index], field] += sums[absorbed_code, field]
        if merges_floating:
            has_floating = False
        else:
            count -= 1
            later_codes = order[pair_index + 1 :]
            later_statistics = pair_statistics[pair_index + 1 :]
            for index in range(count - pair_index - 1):
                later_codes[index] = later_codes[index + 1]
                later_statistics[index] = later_statistics[index + 1]
        for index in range(max(pair_index - 1, 0), min(pair_index + 1, count - 1)):
            pair_statistics[index] = _compute_pair_statistic(sums, order[index], order[index + 1])
    return count, has_floating


@jit_inline
def _compute_weighting_factor(responded: FloatArray, weights: FloatArray) -> float:
    """Return the factor by which Kish's effective size overstates the information.

    It exceeds 1 if the rarer outcome has the larger weights.
    """
    total = respondents = squares = respondent_squares = 0.0
    for index in range(len(weights)):
        total = total + weights[index]
        respondents = respondents + weights[index] * responded[index]
        squares = squares + weights[index] ** 2
        respondent_squares = respondent_squares + weights[index] ** 2 * responded[index]
    rate = respondents / total
    if not 0 < rate < 1:
        return 1.0
    return max(
        1.0, (respondent_squares * (1 - rate) / rate + (squares - respondent_squares) * rate / (1 - rate)) / squares
    )


@jit_kernel(
    make_array_type("uint16", 2),
    make_array_type("int64"),
    make_array_type("boolean"),
    make_array_type("int64"),
    make_array_type("float64"),
    make_array_type("float64"),
    make_array_type("float64"),
    *("float64", "float64"),
)
def merge_and_test_categories(
    codes: NDArray[np.uint16],
    code_counts: IntArray,
    is_ordered: BoolArray,
    rows: IntArray,
    responded: FloatArray,
    weights: FloatArray,
    design_effects: FloatArray,
    critical_value: float,
    min_leaf_size: float,
) -> tuple[FloatArray, int, IntArray, int]:
    """Merge and test the categories of each variable in the node that holds `rows`.

    Returns each variable's adjusted log p-value (NaN if it cannot split), the best variable, its group for each code
    (-1 for codes absent from the node), and the number of nonconstant variables. `responded` and `weights` are those
    of `rows`.
    """
    log_p = np.full(len(codes), np.nan)
    best_column = _NONE
    best_groups = np.full(0, _NONE)
    weighting_factor = _compute_weighting_factor(responded, weights)
    tested_count = 0
    for column in range(len(codes)):
        sums = np.zeros((code_counts[column], 4))
        column_codes = codes[column]
        code_count = code_counts[column]
        for index in range(len(rows)):
            code = column_codes[np.uint64(rows[index])]
            weight = weights[index]
            sums[code, _CASE_COUNT] += 1.0
            sums[code, _WEIGHT] += weight
            sums[code, _RESPONDENT_WEIGHT] += weight * responded[index]
            sums[code, _SQUARED_WEIGHT] += weight**2
        keys = np.full(code_count, np.inf)
        count = 0
        for code in range(int(is_ordered[column]), code_count):
            if sums[code, _CASE_COUNT]:
                # The two most similar levels are adjacent when sorted by response rate.
                keys[code] = code if is_ordered[column] else _compute_size_and_rate(sums, code)[1]
                count = count + 1
        order = np.argsort(keys, kind="mergesort")
        merged_into = np.full(code_count, _NONE)
        has_floating = is_ordered[column] and sums[0, _CASE_COUNT] > 0
        tested_count += count + has_floating > 1
        factor = weighting_factor * design_effects[column]
        group_count, is_floating_separate = _merge_groups(
            sums,
            order[:count],
            has_floating,
            merged_into,
            critical_value * factor,
            min_leaf_size * design_effects[column],
        )
        if group_count + is_floating_separate < 2:
            continue
        if is_floating_separate:
            order[group_count] = 0
        groups = order[: group_count + is_floating_separate]
        log_p[column] = compute_log_tail(_compute_table_statistic(sums, groups) / factor, len(groups) - 1)
        log_p[column] += compute_log_multiplier(count + has_floating, len(groups), is_ordered[column], has_floating)
        if best_column == _NONE or log_p[column] < log_p[best_column] - 1e-9:
            best_column = column
            best_groups = np.full(code_count, _NONE)
            for index, group in enumerate(groups):
                best_groups[group] = index
            for code in range(code_count):
                final_code = code
                while merged_into[final_code] != _NONE:
                    final_code = merged_into[final_code]
                best_groups[code] = best_groups[final_code]
    return log_p, best_column, best_groups, tested_count
