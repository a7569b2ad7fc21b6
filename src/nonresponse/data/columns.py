"""Conversion of a column to numbers or categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.codebook import get_codebook_entry
from nonresponse.exceptions import InputError

MISSING_LABEL = "(missing)"
# How R, Stata, SAS, Excel and databases write a missing number. In a text column these are plain labels.
MISSING_NUMBER_TOKENS = ("", ".", "na", "n/a", "#n/a", "nan", "null", "#null!", "<na>")
_EXACT_DIGITS = 15
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal"}
_DATE_KINDS = {"date", "datetime", "datetime64"}
_DURATION_KINDS = {"timedelta", "timedelta64"}
_INTEGER = re.compile(r"[+-]?\d+(\.0*)?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")


def format_label(cell: object) -> str:
    """Format `cell` with normalized whitespace, and without a decimal point if it is an integer."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return " ".join(str(cell).split())


def normalize_label(label: str) -> str:
    """Return a key for `label` that ignores letter case, whitespace, Unicode form and zero padding."""
    key = " ".join(unicodedata.normalize("NFKC", label).split()).casefold()
    if key.endswith(".") and key[-2:-1].isalpha():
        return key[:-1]
    if _INTEGER.fullmatch(key) and len(key) <= _EXACT_DIGITS:
        return format_label(float(key))
    return key


def _get_natural_sort_key(key: str) -> tuple[int, float, str]:
    return (0, float(key), key) if _NUMBER.fullmatch(key) else (1, 0.0, key)


def _factorize(column: pd.Series) -> tuple[IntArray, Any]:
    if isinstance(column.dtype, pd.StringDtype):
        # pd.factorize would also build an Index, which takes longer than the factorization.
        codes, texts = column.array.factorize()
        return codes, np.asarray(texts, object)
    try:
        return pd.factorize(column)
    except TypeError, NotImplementedError:
        raise InputError(f"Column '{column.name}' holds lists or the like. Each cell must hold one value.") from None


@dataclass(frozen=True)
class Categories:
    """A categorical column. `codes` has each case's index in `labels`, or -1 for a missing value.

    `merged_spellings` are the variants that were merged into a label. In a labelled column, `values` has the stored
    value of each label.
    """

    codes: IntArray
    labels: tuple[str, ...]
    merged_spellings: tuple[str, ...] = ()
    values: tuple[str, ...] = ()

    @classmethod
    def from_column(cls, column: pd.Series) -> Categories:
        """Encode `column`, with levels in its declared order or else in natural sort order."""
        raw_codes, cells = _factorize(column)
        labels = [format_label(cell) for cell in cells.tolist()]
        keys = [normalize_label(label) for label in labels]
        counts = np.bincount(raw_codes + 1, minlength=len(labels) + 1)[1:]
        # The most frequent spelling names the category.
        label_by_key: dict[str, str] = {}
        for index in np.argsort(-counts, kind="stable"):
            if keys[index]:
                label_by_key.setdefault(keys[index], labels[index])
        if isinstance(column.dtype, pd.CategoricalDtype):
            declared_index = dict(zip(keys, column.cat.categories.get_indexer(cells), strict=True))
            ordered_keys = sorted(label_by_key, key=declared_index.__getitem__)
        else:
            ordered_keys = sorted(label_by_key, key=_get_natural_sort_key)
        level_by_key = {key: index for index, key in enumerate(ordered_keys)}
        recode = np.array([*(level_by_key.get(key, -1) for key in keys), -1])
        merged_spellings = (
            label for key, label in zip(keys, labels, strict=True) if key and label != label_by_key[key]
        )
        levels = tuple(label_by_key[key] for key in ordered_keys)
        if value_labels := get_codebook_entry(column, column.name).get("values"):
            return cls(recode[raw_codes], _apply_value_labels(levels, value_labels), tuple(merged_spellings), levels)
        return cls(recode[raw_codes], levels, tuple(merged_spellings))

    def with_missing_level(self) -> Categories:
        """Return the categories with missing values as a level, if there are any."""
        missing_mask = self.codes < 0
        if not missing_mask.any():
            return self
        level = [*map(normalize_label, self.labels), MISSING_LABEL].index(MISSING_LABEL)
        labels = (*self.labels[:level], MISSING_LABEL, *self.labels[level + 1 :])
        return replace(self, codes=np.where(missing_mask, level, self.codes), labels=labels)

    def count_cases(self, weights: FloatArray | BoolArray | None = None) -> FloatArray:
        """Return the count, or the sum of `weights`, at each level."""
        return np.bincount(self.codes + 1, weights, len(self.labels) + 1)[1:].astype(float)

    def find_constant_levels(self, flag: BoolArray, among: BoolArray) -> IntArray:
        """Return the indices of the levels in which `flag` is constant over the cases `among`."""
        return np.flatnonzero((self.count_cases(flag & among) > 0) != (self.count_cases(~flag & among) > 0))


ColumnValues = FloatArray | Categories


def is_answered(values: ColumnValues) -> BoolArray:
    """Return the mask of nonmissing `values`."""
    return values.codes >= 0 if isinstance(values, Categories) else ~np.isnan(values)


def _apply_value_labels(values: tuple[str, ...], value_labels: dict[str, str]) -> tuple[str, ...]:
    """Return the label of each value. A label shared by several values gets the value as a suffix, in any subset."""
    labels = {value: format_label(label) for value, label in value_labels.items() if format_label(label)}
    label_counts = Counter(map(normalize_label, labels.values()))

    def format_level(value: str) -> str:
        label = labels.get(value, value)
        return f"{label} ({value})" if label_counts[normalize_label(label)] > (value in labels) else label

    return tuple(map(format_level, values))


def holds_numbers(column: pd.Series) -> bool:
    """Return whether `column` holds numbers, dates or durations."""
    return types.infer_dtype(column) in _NUMBER_KINDS | _DATE_KINDS | _DURATION_KINDS


def holds_dates(column: pd.Series) -> bool:
    """Return whether `column` holds dates or timestamps."""
    return types.infer_dtype(column) in _DATE_KINDS


def parse_numbers(column: pd.Series) -> tuple[FloatArray, BoolArray]:
    """Return `column` as floats, with dates and durations in days, and the mask of unparsable or infinite cells."""
    kind = types.infer_dtype(column)
    if kind in _DATE_KINDS:
        # Nanoseconds would overflow outside the years 1677 to 2262.
        timestamps = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        column = pd.Series((timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
    elif kind in _DURATION_KINDS:
        column = pd.to_timedelta(column) / pd.Timedelta(days=1)
    if types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        return numbers, np.isinf(numbers)
    codes, cells = _factorize(column)
    texts = cells if isinstance(column.dtype, pd.StringDtype) else pd.Index(cells).astype(str)
    words = [text.strip().casefold() for text in texts.tolist()]
    numbers = np.asarray(pd.to_numeric(np.array(words, object), errors="coerce"), float)
    is_unparsable = ~np.isfinite(numbers) & np.array([word not in MISSING_NUMBER_TOKENS for word in words], bool)
    return np.append(numbers, np.nan)[codes], np.append(is_unparsable, False)[codes]


def to_float_array(column: pd.Series, advice: str = "", *, dates: bool = False) -> FloatArray:
    """Convert `column` to floats. Raise `InputError` with `advice` for text, and for dates unless `dates` is true."""
    numbers, is_unparsable = parse_numbers(column)
    if not dates and types.infer_dtype(column) in _DATE_KINDS | _DURATION_KINDS:
        is_unparsable = ~np.isnan(numbers)
        advice = "If the file is a workbook, format those cells as numbers."
    if is_unparsable.any():
        raise InputError(
            f"Column '{column.name}' must hold finite numbers, but has "
            f"{format_quoted_list(column[is_unparsable].unique(), 5)} in {format_row_numbers(column, is_unparsable)}. "
            f"{advice or 'Correct those cells.'}"
        )
    return numbers


def format_row_numbers(column: pd.Series, where: BoolArray | Sequence[bool]) -> str:
    """Format the first row numbers in `where`. They come from the index, so a subset keeps its original numbers."""
    index = column.index[np.asarray(where)]
    row_numbers = [row + 1 if isinstance(row, int) else row for row in index[:5].tolist()]
    if len(index) > len(row_numbers):
        return f"{format_count(len(index), 'row')} (the first are data rows {format_list(row_numbers)})"
    return f"data row{'s' if len(row_numbers) > 1 else ''} {format_list(row_numbers)}"
