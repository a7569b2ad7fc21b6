"""Data frames as SPSS and Stata files, with labels and user-missing codes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from nonresponse.data.codebook import CodebookEntry, get_codebook_entry, is_user_missing, with_missing_codes
from nonresponse.data.columns import format_label
from nonresponse.exceptions import InputError
from nonresponse.io import temporal
from nonresponse.io.changes import FormatChange
from nonresponse.io.write import to_basic_type

_MAX_SPSS_LABEL_BYTES = 255
_MAX_SPSS_VALUE_LABEL_BYTES = 120
_MAX_SPSS_MISSING_CODES = 3
_MAX_SPSS_MISSING_TEXT_BYTES = 8
_MAX_STATA_LABEL_CHARACTERS = 80
_MAX_STATA_VALUE_LABEL_BYTES = 32_000
_STATA_LABEL_CODE = re.compile(r"-?\d{1,9}")
_NUMERIC_CODE = re.compile(r"-?[\d.]*\d(e[+-]?\d+)?")
_LETTER_CODE = re.compile(r"\.[a-z_]")
_SPSS_FORMATS = {"date": "DATE11", "datetime": "DATETIME20", "time": "TIME8", "duration": "DTIME12"}
_STATA_FORMATS = {"date": "%td", "datetime": "%tc", "time": "%tcHH:MM:SS"}


@dataclass
class LabelledVariable:
    """A column as the library writes it, and the `changes` that the format required."""

    values: pd.Series
    label: str = ""
    value_labels: dict[Any, str] = field(default_factory=dict)
    missing_codes: list[Any] = field(default_factory=list)
    display_format: str = ""
    changes: set[FormatChange] = field(default_factory=set)

    def truncate_labels(self, label: str, max_value_label_bytes: int) -> None:
        """Replace the variable label with its truncation `label`, and truncate the value labels."""
        value_labels = {code: truncate_utf8(text, max_value_label_bytes) for code, text in self.value_labels.items()}
        if label != self.label:
            self.changes.add(FormatChange.LABEL_TRUNCATED)
        if value_labels != self.value_labels:
            self.changes.add(FormatChange.VALUE_LABELS_TRUNCATED)
        self.label = label
        self.value_labels = value_labels


def truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def write_labelled(frame: pd.DataFrame, path: Path, suffix: str) -> None:
    import pyreadstat

    variables = {
        name: encode_variable(column, get_codebook_entry(frame, name), suffix) for name, column in frame.items()
    }
    table = pd.DataFrame({name: variable.values for name, variable in variables.items()})

    def collect_attribute(attribute: str) -> dict[Any, Any]:
        return {name: value for name, variable in variables.items() if (value := getattr(variable, attribute))}

    options = {
        "column_labels": collect_attribute("label"),
        "variable_value_labels": collect_attribute("value_labels"),
        "variable_format": collect_attribute("display_format"),
    }
    try:
        if suffix == ".sav":
            pyreadstat.write_sav(table, path, missing_ranges=collect_attribute("missing_codes"), **options)
        else:
            # Stata 14's format is the oldest that holds Unicode.
            missing_letters = collect_attribute("missing_codes")
            pyreadstat.write_dta(table, path, version=14, missing_user_values=missing_letters, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if "Unable to write data" in str(error):
            raise OSError("the disk may be full") from None
        raise InputError(f"Cannot write the {suffix} file: {error}.") from None


def encode_variable(column: pd.Series, entry: CodebookEntry, suffix: str) -> LabelledVariable:
    """Convert `column` and its codebook `entry` to a variable of a .sav or .dta file."""
    values = _to_storage_type(column)
    if suffix == ".sav":
        variable = _encode_spss_values(values, entry)
        variable.label = entry.get("label", "")
        variable.truncate_labels(truncate_utf8(variable.label, _MAX_SPSS_LABEL_BYTES), _MAX_SPSS_VALUE_LABEL_BYTES)
    else:
        variable = _encode_stata_values(values, entry)
        variable.label = entry.get("label", "")
        variable.truncate_labels(variable.label[:_MAX_STATA_LABEL_CHARACTERS], _MAX_STATA_VALUE_LABEL_BYTES)
    return variable


def _to_storage_type(column: pd.Series) -> pd.Series:
    """Convert numbers to floats unless that would round them, and all else but dates and times to text."""
    column = to_basic_type(column)
    if temporal.get_temporal_kind(column):
        return column
    inferred_type = pd.api.types.infer_dtype(column)
    is_too_large = inferred_type == "integer" and (column.dropna().abs() > 2**53).any()
    if inferred_type in ("integer", "floating", "boolean") and not is_too_large:
        return column.astype(float)
    return column.astype("string").fillna("")


def _split_missing_codes(column: pd.Series, labels: dict[str, str]) -> tuple[pd.Series, list[Any]]:
    """Return `column` with its user-missing codes restored, and those codes and the letters in `labels`."""
    coded = with_missing_codes(column)
    return coded, sorted({*coded[is_user_missing(column)].unique(), *filter(_LETTER_CODE.fullmatch, labels)}, key=str)


def _encode_spss_values(column: pd.Series, entry: CodebookEntry) -> LabelledVariable:
    if kind := temporal.get_temporal_kind(column):
        return LabelledVariable(
            pd.Series(temporal.SPSS.encode(column, kind), column.index), display_format=_SPSS_FORMATS[kind]
        )
    return _encode_spss_numbers(column, entry) if column.dtype == np.float64 else _encode_spss_text(column, entry)


def _encode_spss_text(column: pd.Series, entry: CodebookEntry) -> LabelledVariable:
    """SPSS counts blank text as a valid value unless it is declared missing."""
    codes = [low for low, _ in entry.get("missing", []) if isinstance(low, str)]
    if (column == "").any() and "" not in codes:
        codes.append("")
    declared = [code for code in codes if len(code.encode()) <= _MAX_SPSS_MISSING_TEXT_BYTES][:_MAX_SPSS_MISSING_CODES]
    changes = set() if declared == codes else {FormatChange.MISSING_TEXT_UNDECLARED}
    return LabelledVariable(column, value_labels=dict(entry.get("values", {})), missing_codes=declared, changes=changes)


def _encode_spss_numbers(column: pd.Series, entry: CodebookEntry) -> LabelledVariable:
    """Codes that SPSS cannot declare, such as letters, become a range of numbers below all others."""
    labels = entry.get("values", {})
    ranges = entry.get("missing", [])
    coded, codes = _split_missing_codes(column, labels)
    numbers = {code: float(code) for code in labels if _NUMERIC_CODE.fullmatch(code)}
    changes = set()
    # A range takes two of the three slots.
    if sum(1 if low == high else 2 for low, high in ranges) > _MAX_SPSS_MISSING_CODES:
        ranges = [[code, code] for code in codes if not isinstance(code, str)][:_MAX_SPSS_MISSING_CODES]
    if not all(not isinstance(code, str) and any(low <= code <= high for low, high in ranges) for code in codes):
        max_magnitude = np.abs([0, *column[np.isfinite(column)], *numbers.values()]).max()
        start = -(10.0 ** len(str(int(max_magnitude) + 99)))
        recoded = {code: start - offset for offset, code in enumerate(codes, 1)}
        coded = coded.map(lambda cell: recoded.get(cell, cell))
        ranges = [[start - len(codes), start - 1]]
        numbers |= {format_label(code): number for code, number in recoded.items()}
        labels = {format_label(code): format_label(code) for code in codes} | labels
        changes.add(FormatChange.MISSING_CODES_AS_NUMBERS)
    return LabelledVariable(
        coded.astype(float),
        value_labels={number: labels[code] for code, number in numbers.items()},
        missing_codes=[low if low == high else {"lo": low, "hi": high} for low, high in ranges],
        changes=changes,
    )


def _encode_stata_values(column: pd.Series, entry: CodebookEntry) -> LabelledVariable:
    kind = temporal.get_temporal_kind(column)
    if kind == "duration":
        seconds = pd.to_timedelta(column).dt.total_seconds()
        return LabelledVariable(seconds, changes={FormatChange.DURATION_AS_SECONDS})
    if kind:
        numbers = pd.Series(temporal.STATA.encode(column, kind), column.index)
        return LabelledVariable(numbers, display_format=_STATA_FORMATS[kind])
    if column.dtype == np.float64:
        return _encode_stata_numbers(column, entry)
    variable = LabelledVariable(column)
    if entry.get("values"):
        variable.changes.add(FormatChange.VALUE_LABELS_DROPPED)
    if entry.get("missing"):
        variable.changes.add(FormatChange.MISSING_TEXT_UNDECLARED)
    return variable


def _encode_stata_numbers(column: pd.Series, entry: CodebookEntry) -> LabelledVariable:
    """Stata has only letters, so numbers become .a, .b and so on, labelled as the number was, or with the number."""
    labels = entry.get("values", {})
    coded, codes = _split_missing_codes(column, labels)
    variable = LabelledVariable(column, display_format=entry.get("period_format", ""))
    letters = {code: code[1] for code in codes if isinstance(code, str) and code[1] in ascii_lowercase}
    if len(letters) < len(codes):
        variable.changes.add(FormatChange.MISSING_CODES_AS_LETTERS)
    unused_letters = (letter for letter in ascii_lowercase if f".{letter}" not in codes)
    letters |= {code: next(unused_letters, "z") for code in codes if code not in letters}
    recoded_keys = set(map(format_label, letters))
    for key, label in labels.items():
        if key in recoded_keys:
            continue
        if _STATA_LABEL_CODE.fullmatch(key):
            variable.value_labels[int(key)] = label
        elif _NUMERIC_CODE.fullmatch(key):
            variable.changes.add(FormatChange.VALUE_LABELS_DROPPED)
    for code, letter in letters.items():
        if format_label(code) in labels or code != f".{letter}":
            variable.value_labels[letter] = labels.get(format_label(code), format_label(code))
    if list(letters.values()).count("z") > 1:
        variable.value_labels["z"] = "Other missing codes"
        variable.changes.add(FormatChange.MISSING_CODES_MERGED)
    if codes:
        cells = pd.Series([letters.get(cell, cell) for cell in coded], column.index, dtype=object)
        variable.values = _to_mixed_categorical(cells)
        variable.missing_codes = sorted(set(letters.values()))
    return variable


def _to_mixed_categorical(column: pd.Series) -> pd.Series:
    """The library takes objects for text if the first 100 are text or missing, unless they are categories."""
    if pd.api.types.infer_dtype(column) == "string":
        return column
    distinct = sorted(column.dropna().unique(), key=lambda cell: isinstance(cell, str))
    return column.astype(pd.CategoricalDtype(pd.Index(distinct, dtype=object)))
