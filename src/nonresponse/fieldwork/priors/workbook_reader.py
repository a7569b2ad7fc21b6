"""Finds and reads the files that hold experts' answers."""

import glob
import re
import tempfile
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from nonresponse.exceptions import InputError
from nonresponse.fieldwork.priors.workbook import ANSWER_COLUMN
from nonresponse.io import excel
from nonresponse.io.paths import get_file_identity
from nonresponse.io.read import read

_COLUMNS = ("expert", "variable", "level", "rate", "change", ANSWER_COLUMN)
_TABLE_SUFFIXES = (*excel.SUFFIXES, ".csv", ".tsv", ".parquet", ".sav", ".dta")
_OOXML_SUFFIXES = (".xlsx", ".xlsm")
_BUILT_IN_PERCENT_FORMAT_IDS = {"9", "10"}
# In a number format, a % that is quoted or escaped is only shown, and multiplies nothing.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')


def resolve_sources(files: Any) -> list[Any]:
    """Return the distinct data frames and files in `files`, with directories and glob patterns expanded."""
    items = list(files) if isinstance(files, list | tuple | set) or hasattr(files, "__next__") else [files]
    sources: dict[object, Any] = {}
    for item in items:
        if isinstance(item, str | PathLike):
            sources |= {get_file_identity(path): path for path in _expand_path(Path(item))}
        else:
            sources[id(item)] = item
    if not sources:
        raise InputError("No answers were given. Name the returned workbooks, their directory, or a table.")
    return list(sources.values())


def _expand_path(path: Path) -> list[Path]:
    if path.is_file() or not (path.is_dir() or re.search(r"[*?\[]", str(path))):
        return [path]
    candidates = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    # Excel keeps a ~$ file beside each open workbook.
    files = [
        file
        for file in candidates
        if file.suffix.casefold() in _TABLE_SUFFIXES and not file.name.startswith(("~$", "."))
    ]
    if not files:
        raise InputError(f"There is no workbook or table at {path}.")
    return sorted(files)


def loses_percent_format(path: Path) -> bool:
    """Return whether, in this file type, a cell formatted as 5% is indistinguishable from 0.05."""
    return path.suffix.casefold() in set(excel.SUFFIXES) - set(_OOXML_SUFFIXES)


def read_answer_file(path: Path) -> pd.DataFrame:
    """Read the table at `path`, with a cell formatted as 35% read as the text '35%'."""
    frame = read(path, columns=_COLUMNS, text=_COLUMNS)
    if path.suffix.casefold() not in _OOXML_SUFFIXES or not zipfile.is_zipfile(path):
        return frame
    try:
        with zipfile.ZipFile(path) as workbook, tempfile.TemporaryDirectory() as directory:
            styles = _find_percent_styles(workbook)
            if not styles:
                return frame
            converted_path = Path(directory) / path.name
            with zipfile.ZipFile(converted_path, "w") as converted:
                for name in workbook.namelist():
                    content = workbook.read(name)
                    if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                        content = _convert_percent_cells(content, styles)
                    converted.writestr(name, content)
            return read(converted_path, columns=_COLUMNS, text=_COLUMNS)
    except (ElementTree.ParseError, zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"Cannot read {path}: it is damaged ({error}).") from None


def _find_percent_styles(workbook: zipfile.ZipFile) -> set[str]:
    if "xl/styles.xml" not in workbook.namelist():
        return set()
    styles = ElementTree.fromstring(workbook.read("xl/styles.xml"))
    percent_format_ids = _BUILT_IN_PERCENT_FORMAT_IDS | {
        number_format.get("numFmtId", "")
        for number_format in styles.iterfind("{*}numFmts/{*}numFmt")
        if "%" in _FORMAT_LITERAL.sub("", number_format.get("formatCode", ""))
    }
    return {
        str(index)
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if style.get("numFmtId") in percent_format_ids
    }


def _convert_percent_cells(sheet: bytes, styles: set[str]) -> bytes:
    """Return the XML of `sheet` with the numbers in one of the percent `styles` replaced by text."""
    root = ElementTree.fromstring(sheet)
    for cell in root.iterfind(".//{*}c"):
        value = cell.find("{*}v")
        if cell.get("s", "0") in styles and cell.get("t", "n") == "n" and value is not None and value.text:
            cell.set("t", "str")
            value.text = f"{100 * float(value.text):.12g}%"
    return bytes(ElementTree.tostring(root))
