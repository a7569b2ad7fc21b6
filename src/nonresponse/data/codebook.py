"""Variable labels, value labels and user-missing codes, as SPSS, Stata and SAS files have them.

Labels travel in a frame's `attrs`. A user-missing number is a NaN that carries its code in its spare bits, so it
is missing to every calculation, and keeps its code through any sorting, filtering or joining.
"""

from collections.abc import Sequence
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.frames import normalize_name

CODEBOOK_ATTRIBUTE = "codebook"
_NAN_BITS = np.uint64(0x7FF8 << 48)
_NUMBER_FLAG = np.uint64(1 << 50)
_LETTER_FLAG = np.uint64(1 << 49)
_PAYLOAD_MASK = np.uint64((1 << 49) - 1)
_PAYLOAD_SHIFT = np.uint64(15)


class CodebookEntry(TypedDict, total=False):
    """`values` is keyed by code as text. `missing` lists the user-missing ranges, each as its two ends.

    `has_dropped_codes` marks a date or time column whose user-missing values were read without their codes.
    `period_format` is the Stata display format of a count of weeks, months, quarters or half-years.
    """

    label: str
    values: dict[str, str]
    missing: list[list[Any]]
    has_dropped_codes: bool
    period_format: str


class Codebook(dict[str, CodebookEntry]):
    """Entries by normalized column name. It is treated as immutable, so that pandas need not deep-copy it."""

    def __deepcopy__(self, _: object) -> Self:
        return self

    def with_entries_from(self, frame: pd.DataFrame) -> Codebook:
        """Return a codebook that also has the entries of `frame`'s columns."""
        return Codebook(self | {normalize_name(name): get_codebook_entry(frame, name) for name in frame.columns})


def get_codebook_entry(table: pd.DataFrame | pd.Series, name: object) -> CodebookEntry:
    """Return the entry of column `name`, which is empty if there is none."""
    entry: CodebookEntry = table.attrs.get(CODEBOOK_ATTRIBUTE, {}).get(normalize_name(str(name)), {})
    return entry


def rename_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return `frame` with the column names `names`, and with only those columns' codebook entries."""
    result = frame.set_axis(list(names), axis=1)
    entries = {
        normalize_name(new): get_codebook_entry(frame, old) for old, new in zip(frame.columns, names, strict=True)
    }
    result.attrs = {CODEBOOK_ATTRIBUTE: Codebook(entries)} if any(entries.values()) else {}
    return result


def encode_missing_numbers(codes: FloatArray) -> FloatArray:
    """Return NaNs whose payloads hold `codes`, to eleven significant digits."""
    return ((codes.view(np.uint64) >> _PAYLOAD_SHIFT) | _NAN_BITS | _NUMBER_FLAG).view(np.float64)


def encode_missing_letter(letter: str) -> float:
    """Return the NaN that encodes an extended missing value, such as Stata's `.a`."""
    return float(np.array([_NAN_BITS | _LETTER_FLAG | np.uint64(ord(letter.casefold()))]).view(np.float64)[0])


def is_user_missing(column: pd.Series) -> BoolArray:
    """Return the mask of cells that hold a user-missing code."""
    if column.dtype != np.float64:
        return np.zeros(len(column), bool)
    return has_missing_code(column.to_numpy())


def has_missing_code(values: FloatArray) -> BoolArray:
    """Return the mask of NaNs whose payload holds a code."""
    return np.asarray(np.isnan(values) & (values.view(np.uint64) & (_NUMBER_FLAG | _LETTER_FLAG) > 0))


def with_missing_codes(column: pd.Series) -> pd.Series:
    """Return `column` with its user-missing values decoded to numbers, or to text such as '.a'."""
    missing_mask = is_user_missing(column)
    if not missing_mask.any():
        return column
    distinct, index = np.unique(column.to_numpy()[missing_mask].view(np.uint64), return_inverse=True)
    numbers = ((distinct & _PAYLOAD_MASK) << _PAYLOAD_SHIFT).view(np.float64)
    codes = [
        float(f"{number:.11g}") if bits & _NUMBER_FLAG else f".{chr(int(bits & _PAYLOAD_MASK))}"
        for bits, number in zip(distinct, numbers, strict=True)
    ]
    restored = column.astype(object)
    restored[missing_mask] = np.array(codes, object)[index]
    return restored
