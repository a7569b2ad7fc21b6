"""Kernels that turn a block's linear predictors into propensities or calibration factors, in vectorized loops."""

from math import factorial, log
from typing import Any

import numpy as np
from numpy import uint64

from nonresponse._linalg.block_matrix import BlockArray
from nonresponse._linalg.newton import BOUNDED_LOGIT, LINEAR, RAKING
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

_MAX_EXPONENT = 80.0
_LOG_2 = log(2)
_TAYLOR_COEFFICIENTS = tuple(1 / factorial(power) for power in reversed(range(12)))
# Adding this to a small integer leaves it, with the exponent's bias, in the low bits of a float64.
_EXPONENT_SHIFT = 2.0**52 + 1023


@jit_inline
def _compute_exp(value: Any, first_term: int) -> Any:
    """Return exp(`value`) from the Taylor terms after `first_term`. Unlike the C library's, this loop vectorizes."""
    value = min(max(np.float64(value), -_MAX_EXPONENT), _MAX_EXPONENT)
    power = np.floor(value * (1 / _LOG_2) + 0.5)
    remainder = value - power * _LOG_2
    total = _TAYLOR_COEFFICIENTS[first_term]
    for index in range(first_term + 1, len(_TAYLOR_COEFFICIENTS)):
        total = total * remainder + _TAYLOR_COEFFICIENTS[index]
    return total * uint64(np.float64(power + _EXPONENT_SHIFT).view(uint64) << uint64(52)).view(np.float64)


@jit_inline
def _apply_link(family: int, values: BlockArray, case_arrays: Any, bounds: Any, first_term: int) -> BlockArray:
    weights, targets, base_factors, lower_limits, upper_limits = case_arrays
    slopes = np.empty_like(values)
    cases = range(uint64(values.shape[1]))
    for row in range(len(values)):
        fitted = values[row]
        lower = bounds[row, 0]
        upper = bounds[row, 1]
        if family == RAKING:
            for case in cases:
                fitted[case] = _compute_exp(fitted[case], first_term)
        elif family == LINEAR:
            for case in cases:
                fitted[case] += 1
        else:
            offset = lower if family == BOUNDED_LOGIT else 0.0
            span = upper - lower if family == BOUNDED_LOGIT else 1.0
            for case in cases:
                fitted[case] = offset + span / (1 + _compute_exp(-fitted[case], first_term))
        if len(targets):
            for case in cases:
                slopes[row, case] = weights[row, case] * (fitted[case] - targets[row, case])
            continue
        if len(base_factors):
            for case in cases:
                fitted[case] *= base_factors[row, case]
        for case in cases:
            fitted[case] = min(max(fitted[case], lower), upper)
        if len(lower_limits):
            for case in cases:
                fitted[case] = min(max(fitted[case], lower_limits[row, case]), upper_limits[row, case])
        for case in cases:
            slopes[row, case] = weights[row, case] * fitted[case]
    return slopes


def _make_signature(dtype: str) -> tuple[Any, ...]:
    case_arrays = (make_array_type(dtype, 2),) * 5
    return "int64", make_array_type(dtype, 2, written=True), make_array_type(dtype, 2), *case_arrays


@jit_kernel(*_make_signature("float32"))
def _apply_link_float32(
    family: int, values: Any, bounds: Any, weights: Any, targets: Any, base_factors: Any, lower: Any, upper: Any
) -> BlockArray:
    return _apply_link(family, values, (weights, targets, base_factors, lower, upper), bounds, 4)


@jit_kernel(*_make_signature("float64"))
def _apply_link_float64(
    family: int, values: Any, bounds: Any, weights: Any, targets: Any, base_factors: Any, lower: Any, upper: Any
) -> BlockArray:
    return _apply_link(family, values, (weights, targets, base_factors, lower, upper), bounds, 0)


def apply_link(family: int, values: BlockArray, bounds: BlockArray, *case_arrays: BlockArray | None) -> BlockArray:
    """Overwrite the linear predictors `values` with fitted values, and return the slopes of the weighted losses.

    `case_arrays` are the weights, targets, base factors, lower limits and upper limits, as in `BlockProblem`.
    """
    kernel = _apply_link_float32 if values.dtype == np.float32 else _apply_link_float64
    empty = np.empty((0, 0), values.dtype)
    return kernel(family, values, bounds, *(empty if array is None else array for array in case_arrays))
