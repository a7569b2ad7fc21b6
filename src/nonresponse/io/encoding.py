"""Decode text files, and report the encoding that was assumed."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import chardet
import pandas as pd

from nonresponse._runtime.option_spelling import translate_message
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding, FindingCode, Findings, Severity

DEFAULT_CODE_PAGE = "cp1252"
_UTF8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
_DETECTED_ENCODINGS = (*_UTF8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be", DEFAULT_CODE_PAGE)
_REMEDY = "Name its encoding with --encoding, such as cp1251. If it is not text, it is in an unsupported format."
_CHUNK_CHARACTERS = 1 << 20
# A rarer value could identify a case, so it is never shown as an example.
_MIN_EXAMPLE_COUNT = 10
_EXAMPLE_ROW_COUNT = 10_000
_NON_ASCII_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]+")

_job_encoding: ContextVar[str | None] = ContextVar("job_encoding", default=None)
_job_findings: ContextVar[Findings | None] = ContextVar("job_findings", default=None)


@contextmanager
def use_encoding(encoding: str | None) -> Iterator[Findings]:
    """Make `encoding` the default of every file read in this context. Yield the findings on assumed encodings."""
    findings = Findings()
    with _job_encoding.set(encoding), _job_findings.set(findings):
        yield findings


def get_job_encoding() -> str | None:
    """Return the encoding set by the enclosing `use_encoding`, if any."""
    return _job_encoding.get()


def convert_to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """Return `content` in UTF-8, and the encoding that it had. `encoding` applies unless `content` is UTF-8."""
    detected = chardet.detect(
        content,
        include_encodings=_DETECTED_ENCODINGS,
        max_bytes=len(content) + 1,
        no_match_encoding=None,
        compat_names=False,
    )
    if detected["encoding"] in _UTF8_ENCODINGS:
        return content, "utf-8"
    if detected["encoding"] is None and detected["confidence"] > 0:
        raise InputError(
            f"it is a binary file in an unsupported format ({detected['mime_type']}). Export the table as CSV or, if "
            "it is a workbook or a Parquet, SPSS, Stata, SAS or .rds file, give its name that format's extension."
        )
    encoding = encoding or detected["encoding"]
    if encoding is None:
        raise InputError(f"it is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    output = io.BytesIO()
    try:
        with io.TextIOWrapper(io.BytesIO(content), encoding, newline="") as stream:
            while chunk := stream.read(_CHUNK_CHARACTERS):
                output.write(chunk.encode())
    except UnicodeError:
        raise InputError(f"it is not valid {encoding} text. {_REMEDY}") from None
    return output.getvalue(), encoding


def find_non_ascii_character(content: bytes) -> str | None:
    """Return the first non-ASCII character of the UTF-8 `content`, if any."""
    match = _NON_ASCII_CHARACTER.search(content)
    return match[0].decode() if match else None


def report_assumed_encoding(file_name: str, encoding: str, frame: pd.DataFrame, character: str | None) -> None:
    """Log that the file was read as `encoding`, with an example, and add that to the job's findings."""
    # Only a code page can be mistaken for another.
    is_uncertain = encoding == DEFAULT_CODE_PAGE
    message = f"{file_name} is not UTF-8, and was read as {'Windows-1252' if is_uncertain else 'UTF-16'}"
    message += f"{_format_example(frame, character)}."
    if is_uncertain:
        message += " If that is garbled, name the file's encoding with --encoding, such as cp1250 or cp1251."
    logging.getLogger("nonresponse").log(logging.WARNING if is_uncertain else logging.INFO, translate_message(message))
    findings = _job_findings.get()
    if findings is not None:
        severity = Severity.WARNING if is_uncertain else Severity.NOTE
        findings.add(Finding(message, FindingCode.ASSUMED_ENCODING, severity))


def _format_example(frame: pd.DataFrame, character: str | None) -> str:
    """Quote a non-ASCII column name or frequent label or, if there is none, `character`."""
    for name in frame.columns:
        if not name.isascii():
            return f", which gives the column name {name[:60]!r}"
    for _, column in frame.items():
        if isinstance(column.dtype, pd.StringDtype):
            for label, count in Counter(column.array[:_EXAMPLE_ROW_COUNT].dropna().tolist()).most_common():
                if count >= _MIN_EXAMPLE_COUNT and not label.isascii():
                    return f", which gives the label {label[:60]!r}"
    return f", which gives the character {character!r}" if character else ""
