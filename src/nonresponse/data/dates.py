"""Parsing of dates and times of day in common formats."""

import re
from datetime import date, datetime, time
from functools import lru_cache

import numpy as np
import pandas as pd
from dateutil import parser

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import MISSING_NUMBER_TOKENS, format_label, format_row_numbers
from nonresponse.exceptions import InputError

_EPOCH = date(1970, 1, 1)
_VALID_YEARS = range(1950, 2101)
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./\- ](\d{1,2})[./\- ](\d{4}|\d{2})")
_TIME_SUFFIX = re.compile(r"[ T,]+\d{1,2}:\d\d.*")
_EXCEL_EPOCH_DAY = (date(1899, 12, 30) - _EPOCH).days
_EXCEL_SERIAL_RANGE = (30_000, 60_000)


def date_to_day(value: date) -> int:
    """Return the date `value` as days since 1970-01-01."""
    return date(value.year, value.month, value.day).toordinal() - _EPOCH.toordinal()


def day_to_date(day: float) -> date:
    """Return the date that is `day` days after 1970-01-01."""
    return date.fromordinal(int(day) + _EPOCH.toordinal())


def _factorize_text(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, cells = pd.factorize(column)
    texts = [format_label(cell) for cell in cells]
    return codes, ["" if text.casefold() in (*MISSING_NUMBER_TOKENS, "nat") else text for text in texts]


def parse_dates(column: pd.Series, order: str | None) -> FloatArray:
    """Return days since 1970-01-01, NaN where missing. `order`, "dmy" or "mdy", resolves dates like 03/04/2025."""
    codes, texts = _factorize_text(column)
    date_codes, dates = pd.factorize(np.array([_TIME_SUFFIX.sub("", text) for text in texts], object))
    day_first = (order or _infer_date_order(dates.tolist(), column.name)) == "dmy"
    days = np.array([_parse_date_text(text, day_first) for text in dates], float)[date_codes]
    return _validate_parsed(np.append(days, np.nan)[codes], column, "dates, such as 2025-03-31")


def _infer_date_order(dates: list[str], column_name: object) -> str:
    """Return "dmy" or "mdy". Raise `InputError` if the order matters, and `dates` imply both or neither."""
    matches = list(filter(None, map(_DAY_AND_MONTH.fullmatch, dates)))
    fields = np.array([match.groups()[:2] for match in matches], int).reshape(-1, 2)
    implied_orders = [order for index, order in enumerate(("dmy", "mdy")) if (fields[:, index] > 12).any()]
    if len(implied_orders) != 1 and (fields[:, 0] != fields[:, 1]).any():
        problem = f"has dates such as {matches[0][0]}, which could be day-first or month-first"
        if implied_orders:
            problem = "mixes day-first and month-first dates"
        raise InputError(f"Column '{column_name}' {problem}. Say which with --date-order dmy or --date-order mdy.")
    return implied_orders[0] if implied_orders else "dmy"


def _parse_date_text(text: str, day_first: bool) -> float:
    """Return days since 1970-01-01: NaN if `text` is empty, and infinite if it is not a date."""
    if not text:
        return np.nan
    try:
        if match := _DAY_AND_MONTH.fullmatch(text):
            first, second, year = map(int, match.groups())
            if year <= 99:
                year += 2000 if year < 70 else 1900
            parsed = date(year, second, first) if day_first else date(year, first, second)
        elif re.fullmatch(r"\d{5}(\.\d+)?", text) and _EXCEL_SERIAL_RANGE[0] < float(text) < _EXCEL_SERIAL_RANGE[1]:
            parsed = day_to_date(int(float(text)) + _EXCEL_EPOCH_DAY)
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            parsed = date.fromisoformat(text)
        else:
            # A field that the text lacks would differ between the two defaults.
            parsed = parser.parse(text, default=datetime(1, 1, 1))
            if parsed != parser.parse(text, default=datetime(2, 2, 2)):
                return np.inf
    except ValueError, OverflowError:
        return np.inf
    return date_to_day(parsed) if parsed.year in _VALID_YEARS else np.inf


def parse_times(column: pd.Series) -> FloatArray:
    """Parse 14, 14.5, 14:30, 1430, 2:30 pm or a timestamp to hours since midnight, NaN where missing."""
    codes, texts = _factorize_text(column)
    hours = np.array([*map(parse_hour, texts), np.nan])
    if 0 < np.nanmax(hours, initial=0) < 1:
        # Spreadsheets store a time as a fraction of a day.
        hours *= 24
    return _validate_parsed(hours[codes], column, "times of day, such as 14 or 14:30")


@lru_cache(maxsize=100_000)
def parse_hour(text: str) -> float:
    """Return the hours since midnight: NaN if `text` is empty, and infinite if it is not a time."""
    if not text:
        return np.nan
    if re.fullmatch(r"\d{1,2}(\.\d+)?", text):
        return float(text) if float(text) <= 24 else np.inf
    try:
        parsed = (
            time(int(text[:-2]), int(text[-2:]))
            if re.fullmatch(r"\d{3,4}", text)
            else parser.parse(text.removeprefix("0 days ")).time()
        )
    except ValueError, OverflowError:
        return np.inf
    return parsed.hour + parsed.minute / 60 + parsed.second / 3600


def _validate_parsed(values: FloatArray, column: pd.Series, expected: str) -> FloatArray:
    is_unparsable = np.isinf(values)
    if is_unparsable.any():
        examples = format_quoted_list(column[is_unparsable].unique(), 5)
        raise InputError(
            f"Column '{column.name}' must hold {expected}, but has {examples} in "
            f"{format_row_numbers(column, is_unparsable)}. Correct those cells, or declare them with --missing "
            f"{column.name}=CODES."
        )
    return values
