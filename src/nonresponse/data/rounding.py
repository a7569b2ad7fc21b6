"""Rounding of summary values, so that they do not disclose a single case's value."""

from decimal import ROUND_CEILING, Context
from math import floor, log10

import numpy as np

from nonresponse._linalg.arrays import FloatArray

MIN_DISCLOSED_COUNT = 5


def round_significant(value: float, scale: float, digits: int = 2) -> float:
    """Round `value` to the decimals that give `scale` (or `value`, if `scale` is 0) `digits` significant digits."""
    magnitude = scale or abs(value)
    return round(float(value), digits - 1 - floor(log10(magnitude))) + 0.0 if 0 < magnitude < np.inf else float(value)


def get_trimmed_range(
    sorted_values: FloatArray, share: float, min_count: int = MIN_DISCLOSED_COUNT
) -> tuple[float, float]:
    """Return the values that lie `share` of the cases, and at least `min_count` cases, from each end."""
    trim_count = min(max(int(share * len(sorted_values)), min_count - 1), (len(sorted_values) - 1) // 2)
    return float(sorted_values[trim_count]), float(sorted_values[-1 - trim_count])


def round_threshold_up(value: float, next_value: float) -> float:
    """Round `value` up to the fewest significant digits, at least four, that keep it below `next_value`."""
    thresholds = (float(Context(digits, ROUND_CEILING).create_decimal(repr(value))) for digits in range(4, 16))
    return next((threshold for threshold in thresholds if threshold < next_value), value)
