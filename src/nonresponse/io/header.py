"""Locate and parse the header among the first rows of a text file or worksheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nonresponse.data.frames import normalize_name
from nonresponse.exceptions import InputError

SEARCHED_ROW_COUNT = 100
_NUMBER = re.compile(r"\s*[+-]?\d[\d.,]*\s*")

type Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """`labels` is empty, or has one variable label ("" for none) per name. `data_start` indexes the first data row.

    `unanswered_text` is what the survey platform writes for an unanswered question with two options.
    """

    names: Sequence[str]
    data_start: int
    labels: Sequence[str] = ()
    unanswered_text: str | None = None


def find_header_index(rows: Sequence[Row], expected_names: Sequence[str]) -> int:
    """Return the index of the row that holds most of `expected_names` or, failing that, the first mostly filled row."""
    expected = set(map(normalize_name, expected_names)) - {""}
    is_first_row_filled = bool(rows) and _count_filled(rows[0]) > max(map(len, rows)) / 2
    if is_first_row_filled and expected <= set(map(normalize_name, rows[0])):
        return 0 if expected or not _is_data_row(rows, 0) else _find_header_above(rows, 0)
    widths = list(map(_count_filled, rows))
    if not any(widths):
        raise InputError("it is empty.")
    max_width = max(widths)
    best_score = (-1, False)
    best_index = 0
    max_width_above = 0
    for index, (row, width) in enumerate(zip(rows, widths, strict=True)):
        match_count = len(expected.intersection(map(normalize_name, row))) if expected else 0
        # Below a row that is as wide, one match can be a value that equals an expected name, such as the level N.
        if match_count == 1 and width <= max_width_above and (len(expected) > 1 or _has_number(row)):
            match_count = 0
        score = (match_count, width > max_width / 2)
        if score > best_score:
            best_score, best_index = score, index
        max_width_above = max(max_width_above, width)
    if best_score[0] == 0 and _is_data_row(rows, best_index):
        return _find_header_above(rows, best_index)
    return best_index


def _find_header_above(rows: Sequence[Row], index: int) -> int:
    """Return a sparsely filled header above `rows[index]`, which resembles data, or `index` if it can be the header."""
    for candidate in reversed(range(index)):
        row = rows[candidate]
        if len(row) == len(rows[index]) and _count_filled(row) > 1 and not _has_number(row):
            return candidate
    # Column names can be numbers, such as years, but they do not recur among their own column's values.
    for column_index, cell in enumerate(rows[index]):
        is_label = bool(cell.strip()) and not _NUMBER.fullmatch(cell)
        if is_label and any(cell in row[column_index : column_index + 1] for row in rows[index + 1 :]):
            raise InputError("it has no header: its first row holds data. Add a row of column names.")
    return index


def _is_data_row(rows: Sequence[Row], index: int) -> bool:
    """Return whether `rows[index]` has numbers, and has them in the same columns as the next row."""
    if index + 1 == len(rows) or not _has_number(rows[index]):
        return False
    pairs = zip(rows[index], rows[index + 1], strict=False)
    return all(
        bool(_NUMBER.fullmatch(cell)) == bool(_NUMBER.fullmatch(below)) for cell, below in pairs if cell and below
    )


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _count_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))
