"""Test statistics for the association between a node's scores and one variable.

A case's scores are uncorrelated, and their variance is the square of its weight. So the statistics' null
distributions do not depend on the weights, even if the weights depend on the variable.
"""

from math import isnan, sqrt

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.jit import jit_kernel, make_array_type

RankArray = NDArray[np.uint32]
_NODE_TYPES = (make_array_type("int64"), make_array_type("float64", 2), make_array_type("float64"))
# A serial correlation of scores within ties above this z-score indicates that the input is sorted.
_MAX_SERIAL_Z_SCORE = 4.0


@jit_kernel(make_array_type("float64", 2), make_array_type("float64", 2))
def project_rows(rows: FloatArray, directions: FloatArray) -> FloatArray:
    """Return `rows @ directions.T`. At these sizes, BLAS thread startup would cost more than the product."""
    result = np.empty((len(rows), len(directions)))
    for row in range(len(rows)):
        for direction in range(len(directions)):
            total = 0.0
            for component in range(rows.shape[1]):
                total += rows[row, component] * directions[direction, component]
            result[row, direction] = total
    return result


@jit_kernel(make_array_type("uint32"), "int64", *_NODE_TYPES)
def compute_level_statistic(
    codes: RankArray, code_count: int, rows: IntArray, scores: FloatArray, weights: FloatArray
) -> tuple[float, int]:
    """Return the chi-square statistic of the levels' mean scores, and its degrees of freedom.

    Codes of `code_count` or more are pooled with the last level.
    """
    component_count = scores.shape[1]
    sums = np.zeros((code_count, component_count + 2))
    last_code = uint64(code_count - 1)
    for index in range(len(rows)):
        code = uint64(codes[uint64(rows[index])])
        code = code if code < last_code else last_code
        sums[code, component_count] += weights[index]
        sums[code, component_count + 1] += weights[index] ** 2
        sums[code, 0] += scores[index, 0]
        for component in range(1, component_count):
            sums[code, component] += scores[index, component]
    statistic = 0.0
    df = -component_count
    for component in range(component_count):
        pooled = precision = 0.0
        for level in range(code_count):
            weight = sums[level, component_count]
            if weight > 0:
                pooled += sums[level, component] * weight / sums[level, component_count + 1]
                precision += weight**2 / sums[level, component_count + 1]
        for level in range(code_count):
            weight = sums[level, component_count]
            if weight > 0:
                statistic += (sums[level, component] - weight * pooled / precision) ** 2 / sums[
                    level, component_count + 1
                ]
                df += 1
    return statistic, df


@jit_kernel(make_array_type("float64"), *_NODE_TYPES)
def compute_trend_statistic(
    values: FloatArray, rows: IntArray, scores: FloatArray, weights: FloatArray
) -> tuple[float, int]:
    """Return the chi-square statistic of the first score's slope on nonmissing `values`, and its degrees of freedom."""
    total = weight = 0.0
    low = np.inf
    high = -np.inf
    for index in range(len(rows)):
        value = values[uint64(rows[index])]
        if not isnan(value):
            total += weights[index] * value
            weight += weights[index]
            low = min(low, value)
            high = max(high, value)
    if not low < high:
        return 0.0, 0
    mean = total / weight
    product = 0.0
    variance = 0.0
    for index in range(len(rows)):
        value = values[uint64(rows[index])]
        if not isnan(value):
            deviation = (value - mean) / (high - low)
            product += deviation * scores[index, 0]
            variance += (deviation * weights[index]) ** 2
    return product**2 / variance, 1


@jit_kernel(make_array_type("uint32"), "int64", *_NODE_TYPES)
def compute_sup_lm_statistic(
    codes: RankArray, trim_count: int, order: IntArray, scores: FloatArray, weights: FloatArray
) -> float:
    """Return the maximum chi-square statistic over the breakpoints in `order`, or NaN if there is none.

    Breakpoints within ties count, as in partykit, unless the scores within ties are serially correlated.
    """
    component_count = scores.shape[1]
    total = np.zeros(component_count + 2)
    running = np.zeros(component_count + 2)
    serial_covariance = serial_variance = 0.0
    for index in range(len(order)):
        case = order[index]
        total[component_count] += weights[case]
        total[component_count + 1] += weights[case] ** 2
        for component in range(component_count):
            total[component] += scores[case, component]
        if index and codes[case] == codes[order[index - 1]]:
            product = 0.0
            for component in range(component_count):
                product += scores[case, component] * scores[order[index - 1], component]
            serial_covariance += product
            serial_variance += product**2
    allows_cuts_within_ties = serial_covariance <= _MAX_SERIAL_Z_SCORE * sqrt(serial_variance)
    max_statistic = -1.0
    for index in range(len(order) - trim_count):
        case = order[index]
        running[component_count] += weights[case]
        running[component_count + 1] += weights[case] ** 2
        for component in range(component_count):
            running[component] += scores[case, component]
        if index + 1 >= trim_count and (allows_cuts_within_ties or codes[case] != codes[order[index + 1]]):
            weight_fraction = running[component_count] / total[component_count]
            squares = 0.0
            for component in range(component_count):
                squares += (running[component] - weight_fraction * total[component]) ** 2
            variance = (
                running[component_count + 1] * (1 - weight_fraction) ** 2
                + (total[component_count + 1] - running[component_count + 1]) * weight_fraction**2
            )
            # Rounding error can cancel the variance after a case whose weight dominates the total.
            if total[component_count + 1] - running[component_count + 1] > 1e-12 * total[component_count + 1]:
                max_statistic = max(max_statistic, squares / variance)
    return max_statistic if max_statistic >= 0 else np.nan
