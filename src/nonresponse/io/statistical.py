"""SPSS, Stata and SAS files, with their labels and user-missing codes."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook, CodebookEntry, encode_missing_letter
from nonresponse.data.columns import format_label
from nonresponse.data.frames import normalize_name
from nonresponse.exceptions import InputError
from nonresponse.io import temporal
from nonresponse.io.limits import check_size
from nonresponse.io.stored_numbers import decode_numbers, widen_float32

SUFFIXES = {
    ".sav": temporal.SPSS,
    ".zsav": temporal.SPSS,
    ".por": temporal.SPSS,
    ".dta": temporal.STATA,
    ".sas7bdat": temporal.SAS,
    ".xpt": temporal.SAS,
}
_MAX_UNCHECKED_BYTES = 10_000_000
_XPORT_RECORD_BYTES = 80
_UNICODE_STATA_HEADER = re.compile(rb"<stata_dta><header><release>(?!117)")
_STATA_PERIOD_FORMAT = re.compile(r"%-?t[wmqh].*")


def read_statistical(path: Path, catalog: Path | None, encoding: str | None = None) -> pd.DataFrame:
    """Read `path`, with the SAS value labels in `catalog`. `encoding` applies unless the file declares UTF-8."""
    import pyreadstat

    suffix = path.suffix.casefold()
    if suffix == ".xpt" and path.stat().st_size % _XPORT_RECORD_BYTES:
        # The format has no row count, so the library reads a truncated file without an error.
        raise InputError("it is cut short, or not a .xpt file.")
    # The library converts dates before missing ranges apply, and wraps durations at 24 hours.
    read_file = partial(_get_reader(suffix), path, disable_datetime_conversion=True)
    iconv_name = None
    if encoding and not _declares_utf8(path, read_file):
        iconv_name = codecs.lookup(encoding).name.replace("_", "-")
    try:
        if path.stat().st_size > _MAX_UNCHECKED_BYTES:
            header = read_file(metadataonly=True, encoding=iconv_name)[1]
            check_size(header.number_rows or 0, header.number_columns)
        frame, metadata = read_file(encoding=iconv_name)
        label_sets = metadata.value_labels
        if catalog:
            label_sets |= pyreadstat.read_sas7bcat(catalog, encoding=iconv_name)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise InputError(f"its text cannot be decoded ({error}). Name its encoding with --encoding.") from None
        raise InputError(f"it is damaged, or not a {path.suffix} file ({error}).") from None
    check_size(*frame.shape)

    columns = {}
    codebook = Codebook()
    for name in frame.columns:
        value_labels = label_sets.get(metadata.variable_to_label.get(name), {})
        columns[name], codebook[normalize_name(name)] = _decode_column(
            frame[name], metadata, value_labels, SUFFIXES[suffix]
        )
    result = pd.DataFrame(columns)
    result.attrs[CODEBOOK_ATTRIBUTE] = codebook
    return result


def _get_reader(suffix: str) -> Callable[..., Any]:
    import pyreadstat

    if suffix == ".xpt":
        return partial(pyreadstat.read_xport)
    if suffix == ".por":
        # read_por wraps this function, but has no user_missing parameter and so discards the codes.
        return partial(pyreadstat.pyreadstat.parser_entry_point, parser_format="por", user_missing=True)
    readers = {".dta": pyreadstat.read_dta, ".sas7bdat": pyreadstat.read_sas7bdat}
    return partial(readers.get(suffix, pyreadstat.read_sav), user_missing=True)


def _declares_utf8(path: Path, read_file: Callable[..., Any]) -> bool:
    """One --encoding serves all files of a job, and must not corrupt those that are known to be Unicode."""
    import pyreadstat

    if path.suffix.casefold() == ".dta":
        with path.open("rb") as file:
            return bool(_UNICODE_STATA_HEADER.match(file.read(64)))
    with suppress(pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        return bool(read_file(metadataonly=True)[1].file_encoding == "UTF-8")
    return False


def _decode_column(
    column: pd.Series, metadata: Any, value_labels: dict[Any, str], encoding: temporal.TemporalEncoding
) -> tuple[Any, CodebookEntry]:
    storage_type = metadata.readstat_variable_types[column.name]
    is_text = storage_type == "string"
    ranges = metadata.missing_ranges.get(column.name, [])
    entry = CodebookEntry(
        label=metadata.column_names_to_labels.get(column.name) or "",
        values={
            f".{code.casefold()}" if isinstance(code, str) and not is_text else format_label(code): label
            for code, label in value_labels.items()
        },
        # Blank text is read as missing whether or not it is declared so.
        missing=[[bounds["lo"], bounds["hi"]] for bounds in ranges if bounds["lo"] != ""],
    )
    if is_text:
        return column.mask(column == "").array, entry
    values = _to_float_array(column, metadata.missing_user_values.get(column.name, []))
    if storage_type == "float":
        values = widen_float32(values)
    display_format = metadata.original_variable_types.get(column.name) or ""
    if _STATA_PERIOD_FORMAT.fullmatch(display_format):
        entry["period_format"] = display_format
    return decode_numbers(values, entry, encoding, encoding.classify_format(display_format))


def _to_float_array(column: pd.Series, missing_letters: list[str]) -> FloatArray:
    """Convert `column` to floats, with each of `missing_letters` as the NaN that carries it."""
    if not missing_letters:
        return column.to_numpy(float, copy=True, na_value=np.nan)
    cells = column.to_numpy(object, copy=True, na_value=np.nan)
    for letter in missing_letters:
        cells[cells == letter] = encode_missing_letter(letter)
    return cells.astype(float)
