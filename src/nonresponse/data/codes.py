"""Lists of codes as users give them: values, labels and ranges such as 513..519."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.codebook import get_codebook_entry
from nonresponse.data.columns import Categories, format_label, normalize_label, parse_numbers
from nonresponse.exceptions import InputError

BLANK = "(blank)"
_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_EXACT_INTEGER = 2**53
_FLOAT32_DIGITS = 7


def parse_code(code: str) -> float | None:
    """Return `code` as a number, or None if it is not one."""
    return float(code) if re.fullmatch(_NUMBER, code.strip()) else None


def format_code(value: float) -> str:
    """Format `value` as the user would write it, without the digits that widening a float32 adds."""
    short_value = float(f"{value:.{_FLOAT32_DIGITS}g}")
    is_widened = not float(value).is_integer() and np.float32(short_value) == np.float32(value)
    return format_label(short_value if is_widened and not short_value.is_integer() else value)


def is_numeric_code(code: str) -> bool:
    """Return whether `code` is a number or a range of numbers."""
    return _parse_bounds(code) is not None


def match_numbers(codes: Sequence[str], numbers: FloatArray) -> BoolArray:
    """Return which `numbers` equal one of `codes` or lie in one of its ranges. Other codes are ignored."""
    is_match = np.zeros(len(numbers), bool)
    for bounds in filter(None, map(_parse_bounds, codes)):
        is_match |= (numbers >= bounds[0]) & (numbers <= bounds[1])
        for bound in bounds:
            # Stata and SAS store 99.99 as a float32, which is read as 99.98999786.
            if not bound.is_integer() and float(f"{bound:.{_FLOAT32_DIGITS}g}") == bound:
                is_match |= np.abs(numbers - bound) <= np.spacing(np.float32(abs(bound)))
    return is_match


def _parse_bounds(code: str) -> tuple[float, float] | None:
    if ends := _RANGE.fullmatch(code.strip()):
        low, high = map(float, ends.groups())
        if low > high:
            raise InputError(f"The range {code} runs backwards. Write it as {ends[2]}..{ends[1]}.")
        return low, high
    number = parse_code(code)
    return None if number is None or abs(number) >= _MAX_EXACT_INTEGER else (number, number)


def match_codes(codes: Sequence[str], categories: Categories) -> BoolArray:
    """Return which categories `codes` name, by value or else by label. A last entry stands for empty cells.

    A code that equals a value as text matches only that value, so the levels 1.1 and 1.10 stay distinct.
    """
    values = [*map(normalize_label, categories.values or categories.labels)]
    values += [""] * (len(categories.labels) - len(values)) + [BLANK]
    keys = {normalize_label(code) for code in codes}
    is_named = np.array([value in keys for value in values])
    other_keys = keys - set(values)
    if numeric_keys := [key for key in other_keys if is_numeric_code(key)]:
        is_named |= match_numbers(numeric_keys, np.array([*map(parse_code, values)], float))
    if dates := tuple(f"{key} " for key in other_keys if _DATE.fullmatch(key)):
        is_named |= [value.startswith(dates) for value in values]
    if categories.values:
        label_keys = {key for key in other_keys if parse_code(key) is None}
        labels = (label.removesuffix(f" ({value})") for label, value in zip(categories.labels, values, strict=False))
        is_named[:-1] |= [normalize_label(label) in label_keys for label in labels]
    return is_named


def match_cells(codes: Sequence[str], column: pd.Series) -> BoolArray:
    """Return which cells of `column` the `codes` name."""
    if column.dtype.kind in "iuf":
        # Building categories would cost a Python call for each distinct value.
        numbers = parse_numbers(column)[0]
        if all(map(is_numeric_code, codes)) or not get_codebook_entry(column, column.name).get("values"):
            return match_numbers(codes, numbers) | (np.isnan(numbers) & (BLANK in codes))
    categories = Categories.from_column(column)
    return np.asarray(match_codes(codes, categories)[categories.codes])
