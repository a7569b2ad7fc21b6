"""Convert columns of text cells to a data frame, with numbers wherever the conversion loses nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.data.columns import MISSING_NUMBER_TOKENS
from nonresponse.data.frames import normalize_name
from nonresponse.exceptions import InputError
from nonresponse.io import number_formats
from nonresponse.io.header import Header
from nonresponse.io.plain import parse_plain_numbers

_LARGE_CELL_COUNT = 5_000_000
_LONG_WORD = re.compile(r"[^\W\d]{4}")
_EMPTY = pa.scalar("")
_NA = pa.scalar("NA")
_NULL = pa.scalar(None, pa.string())
_MISSING_WORDS = pa.array(MISSING_NUMBER_TOKENS)


@dataclass
class CellTable:
    """A file's data rows as chunked Arrow arrays. Only a workbook has columns that are not strings.

    `separator` is "" for a workbook.
    """

    header: Header
    columns: list[Any]
    separator: str


def build_frame(table: CellTable, text_names: Sequence[str], decimal: str | None) -> pd.DataFrame:
    """Return `table` as a frame without empty rows, indexed by row position. `table.columns` is emptied.

    Columns in `text_names` stay text, as do numbers such as 1,234 whose mark neither `decimal` nor the file settles.
    """
    names = list(table.header.names)
    columns = _examine_columns(table, set(map(normalize_name, text_names)) - {""}, decimal)
    is_filled = _find_filled_rows(columns)
    arrays = _convert_columns(columns, is_filled)
    if table.header.unanswered_text:
        arrays = [_mask_unanswered(array, table.header.unanswered_text) for array in arrays]
    if not len(arrays[0]):
        raise InputError("it has a header but no data.")
    kept = [index for index, name in enumerate(names) if name or arrays[index].null_count < len(arrays[index])]
    arrays = [arrays[index] for index in kept]
    frame = _move_to_pandas(arrays, [names[index] for index in kept])
    if is_filled is not None:
        frame.index = pd.Index(np.flatnonzero(is_filled))
    if any(table.header.labels):
        labels = zip(names, table.header.labels, strict=True)
        frame.attrs[CODEBOOK_ATTRIBUTE] = Codebook(
            {normalize_name(name): {"label": label} for name, label in labels if label}
        )
    return frame


def build_text_frame(table: CellTable) -> pd.DataFrame:
    """Return the string columns of `table` unconverted, with empty cells as missing values."""
    named = zip(table.header.names, table.columns, strict=True)
    texts = {name: _replace_with_null(column, _EMPTY) for name, column in named if pa.types.is_string(column.type)}
    frame: pd.DataFrame = pa.table(texts).to_pandas(use_threads=False)
    return frame


def downcast_to_integers(values: FloatArray) -> FloatArray | IntArray:
    """Return `values` as integers if that is lossless, so that an id of 7 is not written back as 7.0."""
    is_exact = (np.abs(values) <= 2**53).all() and (values == np.rint(values)).all()
    return values.astype(np.int64) if is_exact else values


def _find_filled_rows(columns: list[_ColumnParser]) -> Any:
    """Return a mask of the rows that have a cell, even if only an NA, or None if all rows have."""
    is_filled = None
    for column in columns:
        is_valid = pc.is_valid(column.values)
        is_valid = is_valid if column.indices is None else pc.fill_null(is_valid.take(column.indices), False)
        is_filled = is_valid if is_filled is None else pc.or_(is_filled, is_valid)
        if pc.all(is_filled, min_count=0).as_py():
            return None
    return is_filled


def _move_to_pandas(arrays: list[Any], names: list[str]) -> pd.DataFrame:
    """Return `arrays` as a frame. A large table is moved column by column, which empties `arrays`."""
    cell_count = len(arrays) * len(arrays[0])
    if cell_count < _LARGE_CELL_COUNT:
        frame: pd.DataFrame = pa.table(list(map(_widen_integers, arrays)), names).to_pandas(use_threads=False)
        return frame
    columns = {}
    for index in range(len(names)):
        array = _widen_integers(arrays.pop(0))
        # Row access on a chunked string column would copy it. A view of Arrow's numbers would be read-only.
        if pa.types.is_string(array.type):
            array = array.cast(pa.large_string()).combine_chunks()
        columns[index] = array.to_pandas(use_threads=False).copy()
        del array
        _release_memory(cell_count)
    return pd.DataFrame(columns, copy=False).set_axis(names, axis=1)


def _widen_integers(array: Any) -> Any:
    return array.cast(pa.int64()) if pa.types.is_int8(array.type) else array


def _release_memory(cell_count: int) -> None:
    """Return Arrow's freed memory to the operating system, if a table of `cell_count` cells makes that worthwhile."""
    if cell_count >= _LARGE_CELL_COUNT:
        pa.default_memory_pool().release_unused()


def _examine_columns(table: CellTable, text_keys: set[str], decimal: str | None) -> list[_ColumnParser]:
    # Each column's text is released as soon as it is converted, so the table is never in memory twice.
    cell_count = sum(map(len, table.columns))
    columns = []
    for name in table.header.names:
        column = _ColumnParser(
            table.columns.pop(0), table.separator, decimal, keep_text=normalize_name(name) in text_keys
        )
        columns.append(column)
        _release_memory(cell_count)
    return columns


def _convert_columns(columns: list[_ColumnParser], is_filled: Any) -> list[Any]:
    """Return the final arrays, with only the rows in the mask `is_filled` if there is one. `columns` is emptied."""
    proven_marks = {column.proven_mark for column in columns} - {None}
    file_mark = proven_marks.pop() if len(proven_marks) == 1 else None
    na_is_missing = any(column.has_missing_na for column in columns)
    arrays = []
    while columns:
        array = columns.pop(0).convert(file_mark, na_is_missing=na_is_missing)
        arrays.append(array if is_filled is None else array.filter(is_filled))
    return arrays


class _ColumnParser:
    """One column. Unless it is plainly text or numbers, it is dictionary-encoded and its distinct values are parsed."""

    def __init__(self, cells: Any, separator: str, decimal: str | None, *, keep_text: bool) -> None:
        self.separator = separator
        self.decimal = decimal
        self.values = cells
        self.indices: Any = None
        self.numbers: Any = None
        self.unit: str | None = None
        # The decimal marks with which every value is a number, and the one that holds beyond doubt, if any.
        self.possible_marks: list[str] = []
        self.proven_mark: str | None = None
        self.has_missing_na = False
        if not pa.types.is_string(cells.type):
            return
        if keep_text or _starts_with_text(cells):
            self.values = _trim_cells(cells)
        elif plain := parse_plain_numbers(cells, separator):
            self.values, self.proven_mark = plain
        else:
            self._examine_values(pc.dictionary_encode(cells))

    def _examine_values(self, encoded: Any) -> None:
        if not encoded.num_chunks:
            return
        self.indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
        self.values = _trim_cells(encoded.chunk(0).dictionary)
        is_missing = pc.is_in(pc.utf8_lower(self.values), _MISSING_WORDS)
        self.numbers = pc.if_else(is_missing, _NULL, self.values)
        if self.numbers.null_count == len(self.values) > self.values.null_count:
            return
        self.possible_marks = number_formats.find_decimal_marks(self.numbers)
        if not self.possible_marks and (stripped := number_formats.strip_formatting(self.numbers)):
            self.numbers, self.unit = stripped
            self.possible_marks = number_formats.find_decimal_marks(self.numbers)
        if len(self.possible_marks) == 1:
            self._check_only_mark(self.possible_marks[0])
        if self.possible_marks and is_missing.true_count:
            self.has_missing_na = pc.equal(self.values, _NA).true_count > 0

    def _check_only_mark(self, mark: str) -> None:
        """Record `mark` as proven unless the values can be lists of options, and reject it if they probably are."""
        is_point_in_csv = mark == "point" and self.separator == ","
        values = (value for scalar in self.numbers if (value := scalar.as_py()))
        if self.unit is not None or is_point_in_csv or not all(map(number_formats.is_option_list, values)):
            self.proven_mark = mark
        elif mark == "comma" and self.decimal != "comma" and self._is_multiple_choice():
            self.possible_marks = []

    def _is_multiple_choice(self) -> bool:
        if self.separator == "," or self.decimal == "point":
            return True
        # Where a decimal comma is usual, require what exports show: ascending options, and some single options.
        answers = [list(map(int, value.split(","))) for value in self.numbers.drop_null().to_pylist()]
        is_ascending = all(first < second for options in answers for first, second in pairwise(options))
        is_half_steps = all(options[1:] in ([], [5]) for options in answers)
        return is_ascending and not is_half_steps and any(len(options) == 1 for options in answers)

    def convert(self, file_mark: str | None, *, na_is_missing: bool) -> Any:
        """Return the final array. `file_mark` is the decimal mark that the file's columns prove, if they agree."""
        mark = self._choose_mark(file_mark)
        values = number_formats.cast_numbers(self.numbers, mark) if mark else self.values
        if na_is_missing and pa.types.is_string(values.type):
            values = _replace_with_null(values, _NA)
        return values if self.indices is None else values.take(self.indices)

    def _choose_mark(self, file_mark: str | None) -> str | None:
        """Return the column's decimal mark, or None if the column is text or its mark is ambiguous."""
        if len(self.possible_marks) < 2:
            return self.possible_marks[0] if self.possible_marks else None
        if self.decimal:
            return self.decimal
        # Values such as 1,234 or 1.234. Another column settles them only in agreement with the separator's convention.
        if file_mark == "comma" and self.separator != ",":
            return "comma"
        if not number_formats.match_any(self.numbers, ","):
            is_ambiguous = self.separator == ";" and file_mark is None and number_formats.match_any(self.numbers, r"\.")
            return None if is_ambiguous or self._has_ambiguous_amounts(file_mark) else "point"
        if self.unit and number_formats.implies_decimal_point(self.unit):
            return "point"
        is_accounting_csv = self.unit == "" and self.separator == "," and file_mark is None
        return "point" if is_accounting_csv or (file_mark == "point" and self.separator != ";") else None

    def _has_ambiguous_amounts(self, file_mark: str | None) -> bool:
        """Return whether the values, such as 1.234 €, are amounts in a currency that may use thousands points."""
        if not self.unit or self.unit == "%" or number_formats.implies_decimal_point(self.unit):
            return False
        return file_mark != "point" and number_formats.match_any(self.numbers, r"\.")


def _mask_unanswered(cells: Any, unanswered_text: str) -> Any:
    """Replace `unanswered_text` with null. Beside more than two other values it is an answer option, and stays."""
    is_binary = pa.types.is_string(cells.type) and pc.count_distinct(cells).as_py() <= 3
    return _replace_with_null(cells, pa.scalar(unanswered_text)) if is_binary else cells


def _starts_with_text(cells: Any) -> bool:
    """Return whether the first cell has a word that is too long for a currency and is no missing-value marker."""
    first = (cells[0].as_py() or "") if len(cells) else ""
    return bool(_LONG_WORD.search(first)) and first.strip().casefold() not in MISSING_NUMBER_TOKENS


def _trim_cells(cells: Any) -> Any:
    return _replace_with_null(pc.utf8_trim_whitespace(cells), _EMPTY)


def _replace_with_null(cells: Any, value: Any) -> Any:
    is_match = pc.equal(cells, value)
    return pc.if_else(is_match, _NULL, cells) if pc.any(is_match).as_py() else cells
