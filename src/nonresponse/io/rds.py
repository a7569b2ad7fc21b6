"""R data frames saved with saveRDS.

Only the library's parser is used. It returns a tree of vectors and attributes, and evaluates nothing.
"""

import lzma
import warnings
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.codebook import (
    CODEBOOK_ATTRIBUTE,
    Codebook,
    CodebookEntry,
    encode_missing_letter,
    with_missing_codes,
)
from nonresponse.data.columns import format_label
from nonresponse.data.frames import normalize_name
from nonresponse.exceptions import InputError
from nonresponse.io import temporal
from nonresponse.io.limits import check_size
from nonresponse.io.stored_numbers import decode_numbers

SUFFIX = ".rds"
_ATOMIC_TYPES = ("LGL", "INT", "REAL", "STR")
_LATIN1_FLAG = 1 << 2
_UTF8_FLAG = 1 << 3
_KINDS_BY_CLASS: dict[str, temporal.TemporalKind] = {
    "Date": "date",
    "POSIXct": "datetime",
    "hms": "time",
    "difftime": "duration",
}
_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}
# The parser has no exception class of its own.
_PARSER_ERRORS = (
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    lzma.LZMAError,
    zlib.error,
)


@dataclass(frozen=True)
class _RObject:
    """A node of the parser's tree. `encoding` is that of strings that are not marked with their own."""

    node: Any
    encoding: str

    @property
    def type_name(self) -> str:
        return str(self.node.info.type.name)

    def get_attribute(self, name: str) -> _RObject | None:
        pair = self.node.attributes
        while pair is not None and pair.tag is not None:
            symbol = pair.tag.referenced_object or pair.tag
            value, pair = pair.value
            if symbol.value.value == name.encode():
                return _RObject(value, self.encoding)
        return None

    def get_attribute_values(self, name: str) -> list[Any]:
        attribute = self.get_attribute(name)
        if attribute is None or attribute.type_name not in _ATOMIC_TYPES:
            return []
        if attribute.type_name == "STR":
            return attribute.decode_strings()
        return list(with_missing_codes(pd.Series(attribute.to_float_array())))

    def decode_strings(self) -> list[str | None]:
        return [None if string.value is None else self._decode_string(string) for string in self.node.value]

    def _decode_string(self, string: Any) -> str:
        # R treats strings that are marked as Latin-1 as Windows-1252.
        marked_encoding = {_UTF8_FLAG: "utf-8", _LATIN1_FLAG: "cp1252"}.get(
            string.info.gp & (_UTF8_FLAG | _LATIN1_FLAG)
        )
        return str(string.value, marked_encoding or self.encoding)

    def to_float_array(self) -> FloatArray:
        """Return the vector with NaN for NA. haven's tagged NAs become the missing letters that they stand for."""
        if self.type_name != "REAL":
            return np.where(np.ma.getmaskarray(self.node.value), np.nan, np.ma.getdata(self.node.value))
        stored = np.asarray(self.node.value)
        is_missing = np.isnan(stored)
        values = np.where(is_missing, np.nan, stored)
        tags = np.where(is_missing, (stored.view(np.uint64) >> 32) & 0x7F, 0)
        for tag in np.unique(tags[tags > 0]):
            values[tags == tag] = encode_missing_letter(chr(tag))
        return values


def read_rds(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Read the data frame in `path`. `encoding` applies to unmarked strings, unless the file declares UTF-8."""
    from rdata.parser import DEFAULT_ALTREP_MAP, parse_data

    constructors = {**DEFAULT_ALTREP_MAP, b"deferred_string": _expand_deferred_strings}
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = parse_data(path.read_bytes(), altrep_constructor_dict=constructors, extension=SUFFIX)
    except _PARSER_ERRORS:
        raise InputError("it is damaged, or not a data frame that R's saveRDS() wrote.") from None
    declared_encoding = parsed.extra.encoding
    if declared_encoding == "UTF-8" or not encoding:
        # R in the C locale declares ASCII, and stores the bytes of other text unchanged.
        encoding = "utf-8" if declared_encoding in (None, "ANSI_X3.4-1968") else str(declared_encoding)
    try:
        return _decode_data_frame(_RObject(parsed.object, encoding))
    except UnicodeError as error:
        raise InputError(f"its text cannot be decoded ({error}). Name its encoding with --encoding.") from None


def _expand_deferred_strings(state: Any) -> tuple[Any, list[Any]]:
    """Expand as.character(numbers), which R saves as the numbers.

    The library's own expansion gives "nan" for NA, "1e+05" for the integer 100000, and 17 digits where R gives 15.
    """
    from rdata.parser import DEFAULT_ALTREP_MAP

    vector = _RObject(state.value[0], "ascii")
    numbers = vector.to_float_array()
    rounded = replace(vector.node, value=np.array([float(f"{number:.15g}") for number in numbers]))
    info, strings = DEFAULT_ALTREP_MAP[b"deferred_string"](replace(state, value=(rounded, state.value[1])))
    for string, number in zip(strings, numbers, strict=True):
        if np.isnan(number):
            string.value = None
        elif vector.type_name == "INT":
            string.value = b"%d" % number
    return info, strings


def _decode_data_frame(table: _RObject) -> pd.DataFrame:
    classes = table.get_attribute_values("class")
    if table.type_name != "VEC" or "data.frame" not in classes:
        description = f"an R object of class '{classes[0]}'" if classes else "an R object"
        raise InputError(f"it holds {description} that is not a data frame. Save one data frame with saveRDS().")
    vectors = [_RObject(node, table.encoding) for node in table.node.value]
    if not vectors:
        raise InputError("its data frame has no columns.")
    columns = []
    codebook = Codebook()
    for name, vector in zip(map(str, table.get_attribute_values("names")), vectors, strict=True):
        # scale() returns a matrix with one column.
        is_matrix = np.prod(vector.get_attribute_values("dim")[1:]) > 1
        if vector.type_name not in _ATOMIC_TYPES or is_matrix:
            raise InputError(f"its column '{name}' is a list, a matrix or the like. Each cell must hold one value.")
        check_size(len(vector.node.value), len(vectors))
        values, codebook[normalize_name(name)] = _decode_vector(vector)
        columns.append(pd.Series(values, name=name))
    row_names = table.get_attribute("row.names")
    if row_names and row_names.type_name == "STR" and "row_names" not in codebook:
        columns.insert(0, pd.Series(row_names.decode_strings(), name="row_names", dtype="str"))
    frame = pd.concat(columns, axis=1)
    frame.attrs[CODEBOOK_ATTRIBUTE] = codebook
    return frame


def _decode_vector(vector: _RObject) -> tuple[Any, CodebookEntry]:
    entry = _read_entry(vector)
    classes = vector.get_attribute_values("class")
    if vector.type_name == "STR":
        return pd.array([string or None for string in vector.decode_strings()], dtype="str"), entry
    if "integer64" in classes:
        # bit64 stores integers in the bits of doubles, with the minimum as NA.
        integers = np.asarray(vector.node.value).view(np.int64)
        return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min), entry
    values = vector.to_float_array()
    if vector.type_name == "LGL":
        is_missing = np.isnan(values)
        return (pd.arrays.BooleanArray(values == 1, is_missing) if is_missing.any() else values == 1), entry
    if "factor" in classes:
        # A level may itself be NA.
        level_codes, levels = pd.factorize(pd.Series(vector.get_attribute_values("levels"), dtype="str"))
        codes = np.append(-1, level_codes)[np.nan_to_num(values).astype(int)]
        return pd.Categorical.from_codes(codes, levels, ordered="ordered" in classes), entry
    kind = next((kind for name, kind in _KINDS_BY_CLASS.items() if name in classes), None)
    if "difftime" in classes:
        values *= _SECONDS_PER_UNIT[vector.get_attribute_values("units")[0]]
    column, entry = decode_numbers(values, entry, temporal.R, kind)
    if kind == "datetime" and column.dtype.kind == "M":
        # Without a zone of its own, a POSIXct is an instant whose local time is unknown.
        zone = next(iter(vector.get_attribute_values("tzone")), None) or "UTC"
        column = _convert_to_zone(pd.DatetimeIndex(column, tz="UTC"), zone)
    return column, entry


def _convert_to_zone(instants: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    try:
        return instants.tz_convert(zone)
    except LookupError, ValueError:
        raise InputError(f"it has times in the unknown time zone '{zone}'.") from None


def _read_entry(vector: _RObject) -> CodebookEntry:
    """Read the attributes that haven and labelled use for labels and user-missing codes."""
    labels = vector.get_attribute("labels")
    label_texts = labels.get_attribute_values("names") if labels else []
    ranges = [[code, code] for code in vector.get_attribute_values("na_values")]
    if missing_range := vector.get_attribute_values("na_range"):
        ranges.append(missing_range)
    return CodebookEntry(
        label=str(next(iter(vector.get_attribute_values("label")), None) or ""),
        values=dict(zip(map(format_label, vector.get_attribute_values("labels")), label_texts, strict=False)),
        missing=ranges,
    )
