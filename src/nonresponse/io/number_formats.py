"""Recognise and parse the ways in which one column's numbers can be written."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_MARKS = {"point": ".", "comma": ","}
_THOUSANDS_MARKS = {"point": ",", "comma": "."}
_GROUP_SPACES = " '\u2019\u00a0\u202f"
_NUMBER_PATTERNS = {
    decimal: rf"^[+\-\x{{2212}}]?(([1-9]\d{{0,2}}([{_THOUSANDS_MARKS[decimal]}{_GROUP_SPACES}]\d{{3}})+|\d+)"
    rf"([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for decimal, mark in DECIMAL_MARKS.items()
}
# Zero padding, more digits than a float holds, a phone number, or a flat number such as 2E1.
_CODE_PATTERN = r"^(0\d.*|\d{16,}|\+\d( ?\d){6,}|\d+[eE]\d+)$"
_CURRENCY_CODES = (
    "USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|BRL|MXN|ZAR|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|RUB|UAH|TRY"
    r"|kr\.?|Fr\.|zł|Kč|Ft|lei"
)
_UNIT = rf"[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}"
_SPACE = r"[ \x{a0}\x{202f}]*"
_FORMATTED_PATTERN = (
    rf"^(?P<outer_sign>[(\-\x{{2212}}]?)(?P<prefix>{_UNIT}|%|){_SPACE}(?P<inner_sign>[(+\-\x{{2212}}]?)"
    rf"(?P<number>[\d.,](?:[\d.,{_GROUP_SPACES}]*\d)?)(?P<inner_close>\)?){_SPACE}(?P<suffix>{_UNIT}|%|)(?P<outer_close>\)?)$"
)
_DECIMAL_POINT_UNITS = ("$", "US$", "£", "¥", "₹")
_OPTION_LIST = re.compile(r"(0|[1-9]\d?)([.,](0|[1-9]\d?))*")
_PROBE_COUNT = 20


def find_decimal_marks(values: Any) -> list[str]:
    """Return the keys of `DECIMAL_MARKS` with which all `values` are numbers. Codes are numbers with none."""
    marks = [decimal for decimal, pattern in _NUMBER_PATTERNS.items() if _match_all(values, pattern)]
    return [] if marks and match_any(values, _CODE_PATTERN) else marks


def strip_formatting(values: Any) -> tuple[Any, str] | None:
    """Return `values` without their currency or percent sign, with (1) as -1, and that unit ("" for none).

    Return None if a value is not such a number, or if the units differ.
    """
    if not _match_all(values, _FORMATTED_PATTERN):
        return None
    parts = pc.extract_regex(values, _FORMATTED_PATTERN)

    def join_parts(*names: str) -> Any:
        return pc.binary_join_element_wise(*(pc.struct_field(parts, name) for name in names), "")

    units = set(pc.unique(join_parts("prefix", "suffix")).drop_null().to_pylist())
    # Beside 10%, 0.1 could be a proportion or a percentage. An amount without its currency sign is unambiguous.
    if len(units - {""}) > 1 or units == {"%", ""}:
        return None
    signs = join_parts("outer_sign", "inner_sign", "inner_close", "outer_close")
    if not _match_all(signs, r"^(\(\)|[+\-\x{2212}]?)$"):
        return None
    numbers = pc.struct_field(parts, "number")
    if units == {""}:
        # Integers that are all in parentheses, such as (1) and (202), are codes.
        are_codes = _match_all(signs, r"\(") and not match_any(numbers, "[.,]")
        if are_codes or not match_any(signs, r"\("):
            return None
    minus = pc.if_else(pc.is_in(signs, pa.array(["", "+"])), "", "-")
    return pc.binary_join_element_wise(minus, numbers, ""), max(units)


def implies_decimal_point(unit: str) -> bool:
    """Return whether amounts in `unit` have thousands commas, so that $1,234 is an integer."""
    return unit in _DECIMAL_POINT_UNITS


def is_option_list(value: str) -> bool:
    """Return whether `value` can be small integers joined by a mark, as in the answers 2,3 or the section 1.2."""
    return bool(_OPTION_LIST.fullmatch(value))


def cast_numbers(values: Any, decimal: str) -> Any:
    """Convert `values`, which are numbers with the mark `decimal`, to int64 if all are integers, or to float64."""
    if decimal == "comma" or match_any(values, r"[^\d.\-]"):
        values = pc.replace_substring_regex(values, f"^\\+|[{_THOUSANDS_MARKS[decimal]}{_GROUP_SPACES}]", "")
        values = pc.replace_substring(values, ",", ".")
        values = pc.replace_substring(values, "\u2212", "-")
    return values.cast(pa.float64() if match_any(values, r"[.eE]|\d{16}") else pa.int64())


def match_any(values: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _match_all(values: Any, pattern: str) -> bool:
    # The first values rule out most text columns.
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (values[:_PROBE_COUNT], values)
    )
