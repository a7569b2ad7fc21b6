"""Write a table in a given format, within the format's rules for names and sizes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.codebook import CodebookEntry, get_codebook_entry, is_user_missing
from nonresponse.data.frames import make_unique_name, normalize_name
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.changes import FormatChange
from nonresponse.io.write import needs_excel_text, to_basic_type, to_uniform_type, write_csv, write_excel, write_parquet
from nonresponse.io.write_labelled import encode_variable, truncate_utf8, write_labelled

_MAX_ROW_COUNTS = {".xlsx": 1_048_575}
_MAX_COLUMN_COUNTS = {".xlsx": 16_384, ".dta": 32_767}
_MAX_TEXT_LENGTHS = {".xlsx": 32_767, ".sav": 32_767}
_MAX_SPSS_NAME_BYTES = 64
_MAX_STATA_NAME_CHARACTERS = 32
_MAX_SUFFIX_LENGTH = len("_input999")
_NAME_PUNCTUATION = {".sav": "_.$#@", ".dta": "_"}
_RESERVED_NAMES = {
    ".sav": re.compile("all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with", re.IGNORECASE),
    ".dta": re.compile(
        r"byte|double|float|if|in|int|long|str\d+|strL|using|with|_(all|b|coef|cons|n|N|pi|pred|rc|se|skip|r_\w+)"
    ),
}


def make_valid_names(names: Sequence[str], suffix: str, reserved_names: Iterable[str]) -> list[str]:
    """Return `names` made valid for a `suffix` file, and distinct from each other and `reserved_names` in any case."""
    used_keys = set(map(normalize_name, reserved_names))
    valid_names = [_make_valid_name(name, suffix) for name in names]
    needs_change = [
        valid_name != name or normalize_name(name) in used_keys
        for name, valid_name in zip(names, valid_names, strict=True)
    ]
    # Names that need no change are assigned first, so that none of them comes to mean another column.
    for index in sorted(range(len(names)), key=needs_change.__getitem__):
        if normalize_name(valid_names[index]) in used_keys:
            stem = _truncate_name(valid_names[index], suffix, _MAX_SUFFIX_LENGTH)
            valid_names[index] = make_unique_name(stem, "_input", used_keys)
        used_keys.add(normalize_name(valid_names[index]))
    return valid_names


def _make_valid_name(name: str, suffix: str) -> str:
    """Apply the naming rules of SPSS or Stata, which both allow the letters and combining marks of any script."""
    if suffix not in _NAME_PUNCTUATION:
        return name
    name = "".join(character if _is_name_character(character, suffix) else "_" for character in name)
    has_valid_start = name[:1].isalpha() or (suffix == ".dta" and name.startswith("_"))
    if not has_valid_start or _RESERVED_NAMES[suffix].fullmatch(name):
        name = f"v_{name}"
    return re.sub(r"\.$", "_", _truncate_name(name, suffix))


def _is_name_character(character: str, suffix: str) -> bool:
    return character in _NAME_PUNCTUATION[suffix] or unicodedata.category(character).startswith(("L", "M", "Nd"))


def _truncate_name(name: str, suffix: str, reserved_length: int = 0) -> str:
    if suffix == ".sav":
        return truncate_utf8(name, _MAX_SPSS_NAME_BYTES - reserved_length)
    return name[: _MAX_STATA_NAME_CHARACTERS - reserved_length] if suffix == ".dta" else name


def find_format_changes(frame: pd.DataFrame, suffix: str) -> dict[FormatChange, list[str]]:
    """Return what a `suffix` file cannot hold of `frame`, each with the names of the affected columns."""
    changes = [
        (str(name), _find_column_changes(column, get_codebook_entry(frame, name), suffix))
        for name, column in frame.items()
    ]
    names_by_change = {
        change: [name for name, column_changes in changes if change in column_changes] for change in FormatChange
    }
    return {change: names for change, names in names_by_change.items() if names}


def report_format_changes(frame: pd.DataFrame, suffix: str, file_name: str, findings: Findings) -> None:
    """Add a note for each result of `find_format_changes`."""
    for change, names in find_format_changes(frame, suffix).items():
        message = change.value.format(file=file_name, columns=format_quoted_list(names))
        findings.add_note(FindingCode.OUTPUT_FORMAT_CHANGE, message)


def _find_column_changes(column: pd.Series, entry: CodebookEntry, suffix: str) -> set[FormatChange]:
    is_labelled_format = suffix in (".sav", ".dta")
    is_unlabelled_format = suffix in (".csv", ".xlsx")
    has_time_zone = isinstance(column.dtype, pd.DatetimeTZDtype)
    cells = to_basic_type(column)
    is_inexact = pd.api.types.infer_dtype(cells) == "integer" and (cells.dropna().abs() > 2**53).any()
    conditions = {
        FormatChange.LABELS_DROPPED: is_unlabelled_format and (entry.get("label") or entry.get("values")),
        FormatChange.MISSING_CODES_DROPPED: is_unlabelled_format and is_user_missing(column).any(),
        FormatChange.MISSING_TEXT_UNDECLARED: is_unlabelled_format
        and any(isinstance(low, str) for low, _ in entry.get("missing", [])),
        FormatChange.MISSING_DATE_CODES_DROPPED: entry.get("has_dropped_codes"),
        FormatChange.TIME_ZONE_DROPPED: has_time_zone and suffix not in (".csv", ".parquet"),
        FormatChange.PERIOD_FORMAT_DROPPED: entry.get("period_format") and suffix not in (".dta", ".parquet"),
        FormatChange.WRITTEN_AS_TEXT: needs_excel_text(cells)
        if suffix == ".xlsx"
        else is_labelled_format and is_inexact,
    }
    changes = {change for change, applies in conditions.items() if applies}
    return changes | encode_variable(column, entry, suffix).changes if is_labelled_format else changes


def check_format_limits(frame: pd.DataFrame, extra_column_count: int, suffix: str) -> None:
    """Raise `InputError` if a `suffix` file cannot hold `frame` and `extra_column_count` more columns."""
    if suffix == ".dta":
        for name, column in frame.select_dtypes(float).items():
            if np.isinf(column).any():
                raise InputError(f"'{name}' has infinite numbers, which a .dta file cannot hold")
    sizes = [
        (len(frame), _MAX_ROW_COUNTS, "rows"),
        (frame.shape[1] + extra_column_count, _MAX_COLUMN_COUNTS, "columns"),
    ]
    for name, column in frame.items():
        if suffix in _MAX_TEXT_LENGTHS and not pd.api.types.is_numeric_dtype(column):
            cells = to_uniform_type(column).dropna().astype("string")
            lengths = (cells.str.encode("utf-8") if suffix == ".sav" else cells).map(len)
            sizes.append((max(lengths, default=0), _MAX_TEXT_LENGTHS, f"characters in a cell of '{name}'"))
    for size, limits, unit in sizes:
        if suffix in limits and size > limits[suffix]:
            raise InputError(f"it would have {size:,} {unit}, and a {suffix} file holds {limits[suffix]:,}")


def write_table(frame: pd.DataFrame, suffix: str, path: Path) -> None:
    """Write `frame` to `path` in the format that `suffix` names."""
    if suffix == ".csv":
        columns = [_restore_integers(column) for _, column in frame.items()]
        write_csv(pd.concat(columns, axis=1), path)
    elif suffix == ".parquet":
        write_parquet(frame, path)
    elif suffix == ".xlsx":
        write_excel({"data": frame}, path)
    else:
        write_labelled(frame, path, suffix)


def _restore_integers(column: pd.Series) -> pd.Series:
    """Convert `column` to nullable integers if it is a float column only because it has missing values."""
    if column.dtype != np.float64 or not column.hasnans:
        return column
    values = column.dropna()
    return column.astype("Int64") if ((values.abs() <= 2**53) & (values == values.round())).all() else column
