"""Format numbers with a fixed count of decimals, for messages and reports."""

import math

MISSING_VALUE_TEXT = "\N{EN DASH}"


def format_fixed(value: float, decimals: int = 2) -> str:
    if not math.isfinite(value):
        return MISSING_VALUE_TEXT
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def count_decimals(scale: float, digits: int) -> int:
    """Return the number of decimals that gives a value of magnitude `scale` that many significant `digits`."""
    if not math.isfinite(scale) or scale == 0:
        return 2
    return min(max(digits - 1 - math.floor(math.log10(abs(scale))), 0), 12)
