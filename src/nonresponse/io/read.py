"""Read a data file into a data frame."""

import gzip
import io
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from nonresponse._runtime.option_spelling import translate_errors
from nonresponse._runtime.settings import format_cli_flag
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.data.frames import to_frame
from nonresponse.data.settings import FileSettings
from nonresponse.data.source_text import SOURCES_ATTRIBUTE, SourceRecord
from nonresponse.exceptions import InputError
from nonresponse.io import excel, rds, statistical
from nonresponse.io.atomic import recover_interrupted_save
from nonresponse.io.cells import build_frame, build_text_frame
from nonresponse.io.delimited import split_delimited
from nonresponse.io.encoding import convert_to_utf8, find_non_ascii_character, get_job_encoding, report_assumed_encoding
from nonresponse.io.limits import check_size
from nonresponse.io.summary_rows import check_summary_rows

# The key in `attrs` for the file that a frame came from, which a release must not replace.
ORIGIN_ATTRIBUTE = "file"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_CHUNK_BYTES = 1 << 22


@translate_errors()
def read(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] = (),
    text: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    catalog: str | os.PathLike[str] | None = None,
    allow_summary_rows: bool = False,
) -> pd.DataFrame:
    """Read a CSV or TSV (also gzipped), Excel, Parquet, SPSS, Stata, SAS or R file. Its suffix sets the format.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    columns : sequence of str, optional
        Names that the header is known to hold. They help to find the header below a title, and the worksheet.
    text : sequence of str, optional
        Columns to keep exactly as written, such as an id. Zero-padded and very long numbers always are.
    decimal : {"point", "comma"}, optional
        The decimal mark, if the file's numbers are ambiguous.
    encoding : str, optional
        The encoding of a file that is not UTF-8, such as "cp1251". The default is UTF-16 or Windows-1252.
    sheet : str, optional
        The worksheet of a workbook.
    catalog : str or path-like, optional
        The .sas7bcat file with a SAS file's value labels, if it is not in the same directory.
    allow_summary_rows : bool, default False
        Whether to read rows of sums and means as data. By default they raise an error.

    Returns
    -------
    pandas.DataFrame
        Labelled columns hold their codes, with the labels in `attrs["codebook"]`. User-missing numbers are NaN, and
        can still be named as response codes.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or in an unsupported format.

    Examples
    --------
    >>> pd.DataFrame({"id": ["001", "002"], "age": [34, 58]}).to_csv("cases.csv", sep=";", index=False)
    >>> nr.read("cases.csv")
        id  age
    0  001   34
    1  002   58
    """
    path = Path(path)
    suffix = path.suffix.casefold()
    encoding = encoding or get_job_encoding()
    settings = FileSettings.parse(
        {"decimal": decimal, "encoding": encoding, "sheet": sheet, "catalog": catalog and str(catalog)}
    )
    recover_interrupted_save(path)
    try:
        for key, suffixes in (("sheet", excel.SUFFIXES), ("catalog", (".sas7bdat",))):
            if getattr(settings, key) and suffix not in suffixes:
                raise InputError(f"{format_cli_flag(key)} applies only to a file such as {suffixes[0]}.")
        path.open("rb").close()
        if suffix in statistical.SUFFIXES:
            frame = statistical.read_statistical(path, Path(catalog) if catalog else _find_sas_catalog(path), encoding)
        elif suffix == rds.SUFFIX:
            frame = rds.read_rds(path, encoding)
        elif suffix in excel.SUFFIXES:
            table = excel.read_worksheet(path, columns, settings.sheet)
            frame = build_frame(table, text, settings.decimal).reset_index(drop=True)
        elif suffix in _PARQUET_SUFFIXES:
            frame = _read_parquet(path)
        else:
            frame = _read_text_file(path, columns, text, settings.decimal, encoding).reset_index(drop=True)
        if not allow_summary_rows:
            check_summary_rows(frame)
    except MemoryError:
        # PyArrow's is an ArrowException too, but it is not the file's fault.
        raise
    except (InputError, OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}{'' if cause.endswith('?') else '.'}") from None
    frame.attrs[ORIGIN_ATTRIBUTE] = str(path.absolute())
    if suffix not in (*statistical.SUFFIXES, rds.SUFFIX, *_PARQUET_SUFFIXES):
        options = {
            "columns": list(columns),
            "text": list(text),
            "decimal": settings.decimal,
            "encoding": encoding,
            "sheet": settings.sheet,
        }
        frame.attrs[SOURCES_ATTRIBUTE] = [_FileSource(path=frame.attrs[ORIGIN_ATTRIBUTE], options=options, renamed={})]
    return frame


class _FileSource(SourceRecord):
    def read_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return _read_with_source_text(self["path"], self["options"])


def _read_with_source_text(path: str, options: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the frame that `read(path, **options)` parses, and its text columns with the cells as written."""
    file = Path(path)
    columns = options["columns"]
    try:
        if file.suffix.casefold() in excel.SUFFIXES:
            table = excel.read_worksheet(file, columns, options["sheet"])
            written = build_text_frame(table)
        else:
            content, _ = convert_to_utf8(_read_bytes(file), options["encoding"])
            written = build_text_frame(split_delimited(content, columns, keep_na=True))
            table = split_delimited(content, columns)
            del content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    parsed = build_frame(table, options["text"], options["decimal"])
    return parsed, written.reindex(parsed.index)


def _read_text_file(
    path: Path, columns: Sequence[str], text: Sequence[str], decimal: str | None, encoding: str | None
) -> pd.DataFrame:
    content, used_encoding = convert_to_utf8(_read_bytes(path), encoding)
    is_assumed = encoding is None and used_encoding != "utf-8"
    character = find_non_ascii_character(content) if is_assumed else None
    table = split_delimited(content, columns)
    # Release the bytes before the columns are converted, to lower the peak memory.
    del content
    frame = build_frame(table, text, decimal)
    if is_assumed:
        report_assumed_encoding(path.name, used_encoding, frame, character)
    return frame


def _find_sas_catalog(path: Path) -> Path | None:
    """Return the .sas7bcat file in the directory of the SAS file `path`, if there is one."""
    if path.suffix.casefold() != ".sas7bdat":
        return None
    candidates = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next(filter(Path.exists, candidates), None)


def _read_bytes(path: Path) -> bytes:
    """Return the file's bytes. A gzip file is unpacked in chunks, so that the size limits apply before memory fills."""
    check_size(byte_count=path.stat().st_size)
    if path.suffix.casefold() != ".gz":
        return path.read_bytes()
    content = io.BytesIO()
    line_count = 0
    with gzip.open(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content.write(chunk)
            line_count += chunk.count(b"\n")
            check_size(row_count=line_count - 1, byte_count=content.tell())
    return content.getvalue()


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pa.OSFile(os.fsencode(path)) as file:
        metadata = pyarrow.parquet.read_metadata(file)
        check_size(metadata.num_rows, metadata.num_columns)
        frame = to_frame(pd.read_parquet(file))
    if isinstance(frame.attrs.get(CODEBOOK_ATTRIBUTE), dict):
        frame.attrs[CODEBOOK_ATTRIBUTE] = Codebook(frame.attrs[CODEBOOK_ATTRIBUTE])
    if isinstance(frame.attrs.get(SOURCES_ATTRIBUTE), list):
        records = frame.attrs[SOURCES_ATTRIBUTE]
        frame.attrs[SOURCES_ATTRIBUTE] = [_FileSource(record) for record in records if isinstance(record, dict)]
    return frame
