"""Parses the cells of manually entered tables: labels, numbers and units."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.columns import MISSING_NUMBER_TOKENS, Categories, format_label, normalize_label
from nonresponse.data.frames import get_column, has_column
from nonresponse.exceptions import InputError

DOUBLING = "doubling"
_MISSING_WORDS = {*MISSING_NUMBER_TOKENS, "-", "?", "dk", "don't know", "\N{EN DASH}", "\N{EM DASH}"}
_AMBIGUOUS_SEPARATOR = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SYMBOL_TRANSLATION = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})


def get_optional_column(frame: pd.DataFrame, *names: str) -> pd.Series:
    """Return the column that has one of `names`, or a column of NaN if there is none."""
    matches = [name for name in names if has_column(frame, name)]
    if len(matches) > 1:
        raise InputError(f"The columns {format_quoted_list(matches)} mean the same. Keep one.")
    return get_column(frame, matches[0], "of the table") if matches else pd.Series(np.nan, frame.index, name=names[0])


def to_labels(column: pd.Series) -> pd.Series:
    """Return each cell in its most frequent spelling, or '' if it is missing."""
    categories = Categories.from_column(column)
    return pd.Series(np.array([*categories.labels, ""], object)[categories.codes], column.index, object)


def to_strings(column: pd.Series) -> pd.Series:
    """Return each cell as a string, or '' if it is missing."""
    return column.astype(object).where(column.notna(), "").map(format_label).astype(object)


def check_rows(rows: pd.DataFrame, is_invalid: pd.Series, problem: str, remedy: str) -> None:
    """Raise `InputError` with the `location` of each of `rows` that `is_invalid`, if there is any."""
    if is_invalid.any():
        raise InputError(f"{problem}: {format_list(rows['location'][is_invalid].unique(), 4)}. {remedy}")


def parse_number_cells(rows: pd.DataFrame, texts: pd.Series, name: str, missing_words: Sequence[str] = ()) -> pd.Series:
    """Parse `texts`, the column `name` of `rows`. A comma is a decimal mark, since the values are below 1,000."""
    is_missing = texts.str.casefold().isin([*_MISSING_WORDS, *missing_words])
    normalized = texts.str.translate(_SYMBOL_TRANSLATION).str.replace(r"^([+-])\s+", r"\1", regex=True)
    numbers: pd.Series = pd.to_numeric(normalized.mask(is_missing), errors="coerce").astype(float)
    is_invalid = ~is_missing & ~np.isfinite(numbers)
    check_rows(
        rows,
        is_invalid,
        f"The {name} {format_quoted_list(texts[is_invalid].unique(), 3)} is not one number",
        "Correct it, or clear it.",
    )
    return numbers


def parse_step_sizes(rows: pd.DataFrame, per: pd.Series) -> pd.Series:
    """Return the number of units that each effect refers to, or NaN. A doubling is log 2 units of a logarithm."""
    is_ambiguous = per.map(lambda cell: isinstance(cell, str) and bool(_AMBIGUOUS_SEPARATOR.fullmatch(cell.strip())))
    check_rows(
        rows, is_ambiguous.astype(bool), "The mark in 'per' could be for decimals or thousands", "Write 10000 or 10.0."
    )
    texts = to_strings(per)
    is_doubling = texts.map(normalize_label) == DOUBLING
    check_rows(
        rows,
        is_doubling & ~rows["variable"].str.match(r"(?i)log[_(]"),
        "An effect per doubling belongs to a logarithm",
        "Name the term as the model does, such as log_attempt or log(income).",
    )
    step_sizes = parse_number_cells(rows, texts.mask(is_doubling, ""), "per").mask(is_doubling, math.log(2))
    check_rows(rows, step_sizes <= 0, "'per' must be above 0", "Give the number of units that the effect is for.")
    return step_sizes
