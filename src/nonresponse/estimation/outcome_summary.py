"""The finding that states each outcome's type and range, in which an undetected missing code shows."""

from collections.abc import Mapping
from math import ceil, floor, log10

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.codes import format_code
from nonresponse.data.columns import Categories, ColumnValues, holds_dates
from nonresponse.data.frames import get_column
from nonresponse.data.missing_code_detection import format_day
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.findings import FindingCode, Findings

_MIN_INTEGER_STEP = 5
_MAX_SCALE_VALUE = 10


def report_outcome_types(columns: TypedColumns, outcomes: Mapping[str, ColumnValues], findings: Findings) -> None:
    """Add one finding with the type and range of each of `outcomes`."""
    descriptions = [
        f"'{name}' is {_describe_values(values, holds_dates(get_column(columns.frame, name, 'an outcome')))}"
        for name, values in outcomes.items()
    ]
    if descriptions:
        findings.add_note(FindingCode.OUTCOME_TYPES, f"Outcomes: {'; '.join(descriptions)}.")


def compute_disclosable_range(numbers: FloatArray) -> tuple[float, float]:
    """Return the minimum and maximum of `numbers`, rounded outwards unless they are the ends of a small integer scale.

    An extreme that many cases share is rounded too, since those cases may be the members of one household.
    """
    step = 10.0 ** floor(log10(float(np.ptp(numbers)) / 2 or 1))
    is_integer = bool((numbers == np.rint(numbers)).all())
    if is_integer:
        # A step of 1 would determine an integer.
        step = max(step, _MIN_INTEGER_STEP)
    low = -_round_maximum_up(-numbers, step, is_integer)
    high = _round_maximum_up(numbers, step, is_integer)
    if numbers.min() >= 0:
        low = max(0, low)
    return float(f"{low:.15g}") + 0.0, float(f"{high:.15g}") + 0.0


def _round_maximum_up(numbers: FloatArray, step: float, is_integer: bool) -> float:
    """Return a multiple of `step` that bounds `numbers`, and that exceeds a maximum which few cases share."""
    maximum = float(numbers.max())
    step_count = round(maximum / step, 9)
    if np.count_nonzero(numbers == maximum) < MIN_DISCLOSED_COUNT:
        return (floor(step_count) + 1) * step
    return maximum if is_integer and abs(maximum) <= _MAX_SCALE_VALUE else ceil(step_count) * step


def _describe_values(values: ColumnValues, is_date: bool) -> str:
    if isinstance(values, Categories):
        level_count = np.count_nonzero(values.count_cases() >= MIN_DISCLOSED_COUNT)
        return f"categorical, with {format_count(level_count, 'level')} of {MIN_DISCLOSED_COUNT} or more cases"
    kind = "a date" if is_date else "numeric"
    numbers = values[~np.isnan(values)]
    if len(numbers) < MIN_DISCLOSED_COUNT:
        return f"{kind}, with too few values to show a range"
    low, high = map(format_day if is_date else format_code, compute_disclosable_range(numbers))
    return f"{kind}, within {low} to {high}"
