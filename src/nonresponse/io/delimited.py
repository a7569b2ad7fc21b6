"""Split UTF-8 CSV and TSV content into a header and columns of text."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nonresponse.exceptions import InputError
from nonresponse.io.cells import CellTable
from nonresponse.io.header import SEARCHED_ROW_COUNT, Header
from nonresponse.io.limits import check_size
from nonresponse.io.platforms import parse_header

_SEPARATORS = [",", ";", "\t", "|"]
# clevercsv's time grows with the number of cells in its sample.
_SAMPLE_LINE_COUNT = 4
_SAMPLE_LINE_LENGTH = 300
_BLOCK_BYTES = 1 << 21


def split_delimited(content: bytes, expected_names: Sequence[str], *, keep_na: bool = False) -> CellTable:
    """Return the cells of `content`. With `keep_na`, an unquoted NA is never converted to null."""
    separator = _detect_separator(content)
    header, header_lines = _read_header(content, separator, expected_names)
    column_count = len(header.names)
    line_count = (_count_byte(content, b"\n") or _count_byte(content, b"\r")) + (not content.endswith((b"\n", b"\r")))
    check_size(line_count - len(header_lines), column_count)
    # R quotes all text, and readr the text NA, so that an unquoted NA is a missing value.
    has_quotes = b'"' in content
    quotes_na = has_quotes and (
        header_lines[-1].count('"') >= 2 * column_count or f'{separator}"NA"'.encode() in content
    )
    null_values = ["", "NA"] if quotes_na and not keep_na else [""]
    table = _parse_body(content, separator, column_count, len(header_lines), null_values)
    if has_quotes and line_count - len(header_lines) > len(table):
        _check_quotes_are_closed(table, content, separator)
    return CellTable(header, table.columns, separator)


def _count_byte(content: bytes, byte: bytes) -> int:
    """Count in blocks, which is several times as fast as `bytes.count`."""
    blocks = np.array_split(np.frombuffer(content, np.uint8), len(content) // _BLOCK_BYTES + 1)
    return sum(int(np.count_nonzero(block == ord(byte))) for block in blocks)


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")


def _detect_separator(content: bytes) -> str:
    lines = [line.rstrip("\r\n") for line in islice(_iterate_lines(content), SEARCHED_ROW_COUNT) if line.strip()]
    if any("\0" in line for line in lines):
        raise InputError("it holds NUL characters, so it is damaged or in an unsupported format. Export it as CSV.")
    # The first lines usually include the header, and the last lines are the least likely to be a title.
    sampled_lines = lines[:_SAMPLE_LINE_COUNT] + lines[_SAMPLE_LINE_COUNT:][-_SAMPLE_LINE_COUNT:]
    sample = "\n".join(line[:_SAMPLE_LINE_LENGTH] for line in sampled_lines)
    if set(sample).intersection(_SEPARATORS) <= {","}:
        return ","
    # Importing clevercsv takes longer than reading most files.
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS, method="consistency")
    return str(dialect.delimiter or ",") if dialect else ","


def _read_header(content: bytes, separator: str, expected_names: Sequence[str]) -> tuple[Header, list[str]]:
    """Return the header, and all lines above the first data row."""
    reader = csv.reader(_iterate_lines(content), delimiter=separator, skipinitialspace=True)
    rows = []
    row_end_lines = []
    # A cell past the csv module's size limit ends the search. `_parse_body` reads or reports it.
    with suppress(csv.Error):
        for row in islice(reader, SEARCHED_ROW_COUNT):
            rows.append(row)
            row_end_lines.append(reader.line_num)
    if not rows and reader.line_num:
        raise InputError("its first row is too long for a header. Look for a quote that is not closed.")
    header = parse_header(rows, expected_names)
    return header, list(islice(_iterate_lines(content), row_end_lines[header.data_start - 1]))


def _parse_body(content: bytes, separator: str, column_count: int, skipped_lines: int, null_values: list[str]) -> Any:
    """Return the rows after the first `skipped_lines` lines as an Arrow table of strings."""
    invalid_rows = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        invalid_rows.append(row)
        return "error"

    if not any(map(str.strip, islice(_iterate_lines(content), skipped_lines, None))):
        raise InputError("it has a header but no data.")
    names = [str(index) for index in range(column_count)]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(content),
            # Threads would each hold a parsed block, which raises the peak memory.
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skipped_lines, block_size=_BLOCK_BYTES, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=null_values,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise InputError(f"{error}. Look for a quote that is not closed.") from None
        raise InputError(
            f"the header has {column_count} fields, but the row that begins {invalid_rows[0].text[:40]!r} has "
            f"{invalid_rows[0].actual_columns}. Remove notes below the table, and quote values that hold {separator!r}."
        ) from None


def _check_quotes_are_closed(table: Any, content: bytes, separator: str) -> None:
    """Raise `InputError` if a cell contains whole rows, as it does after an unclosed quote."""
    # In a narrow table, a line of an open answer can have as many separators as a row.
    if table.num_columns < 5 and content.count(b'"') % 2 == 0:
        return
    row_pattern = rf"[\r\n]([^\r\n{separator}]*[{separator}]){{{min(table.num_columns - 1, 100)}}}"
    for column in table.columns:
        row_index = pc.index(pc.match_substring_regex(column, row_pattern), True).as_py()
        if row_index >= 0:
            raise InputError(f"a quote in data row {row_index + 1} is not closed, so the rows after it would be lost.")
