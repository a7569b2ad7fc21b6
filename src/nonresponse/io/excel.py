"""Read a worksheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from nonresponse._runtime.messages import format_quoted_list, format_suggestion
from nonresponse.data.columns import format_label
from nonresponse.data.frames import normalize_name
from nonresponse.exceptions import InputError
from nonresponse.io.cells import CellTable, downcast_to_integers
from nonresponse.io.header import SEARCHED_ROW_COUNT
from nonresponse.io.limits import check_size
from nonresponse.io.platforms import is_repeat_sheet, parse_header

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_worksheet(path: Path, columns: Sequence[str], sheet: str | None) -> CellTable:
    """Return the cells of the worksheet `sheet` or, without one, of the worksheet that holds `columns`."""
    try:
        _check_declared_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = _read_sheet_rows(book, sheet, columns)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"it is damaged, protected by a password, or in an unsupported format ({error}).") from None
    header = parse_header([list(map(format_label, row)) for row in rows[:SEARCHED_ROW_COUNT]], columns)
    if header.data_start >= len(rows):
        raise InputError("it has a header but no data.")
    cells = np.array(rows[header.data_start :], object)
    return CellTable(header, [pa.chunked_array([_to_arrow_array(column)]) for column in cells.T], separator="")


def _check_declared_size(path: Path) -> None:
    """Check the unpacked size and each worksheet's declared dimensions, which can be huge in a small file."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_size(byte_count=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as member:
                match = _LAST_CELL.search(member.read(4096)) if name.startswith("xl/worksheets/") else None
            if match:
                check_size(int(match[2]), _parse_column_letters(match[1]))


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of a column such as b"AB", counting from 1."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _read_sheet_rows(book: Any, sheet_name: str | None, columns: Sequence[str]) -> list[list[Any]]:
    """Return the rows of `sheet_name`, or else of the sheet that holds most of `columns`, or else of the largest."""
    names = [
        name for name in book.sheet_names if sheet_name is None or normalize_name(name) == normalize_name(sheet_name)
    ]
    if not names:
        raise InputError(f"it has no sheet '{sheet_name}'. {format_suggestion(sheet_name or '', book.sheet_names)}")
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    expected_keys = set(map(normalize_name, columns)) - {""}

    def score_sheet(sheet: Any) -> int:
        if not expected_keys or len(sheets) == 1:
            return int(sheet.height * sheet.width)
        first_rows = sheet.to_python(nrows=SEARCHED_ROW_COUNT)
        row_keys = ({normalize_name(format_label(cell)) for cell in row} for row in first_rows)
        return max((len(expected_keys & keys) for keys in row_keys), default=0)

    repeat_names = {name for name, sheet in sheets.items() if is_repeat_sheet(sheet.to_python(nrows=1))}
    scores = {
        name: score_sheet(sheet) if expected_keys or name not in repeat_names else 0 for name, sheet in sheets.items()
    }
    max_score = max(scores.values())
    best_names = [name for name, score in scores.items() if score == max_score]
    best_names = [name for name in best_names if name not in repeat_names] or best_names
    if len(best_names) > 1 and max_score:
        raise InputError(
            f"the sheets {format_quoted_list(best_names)} could each be the data. Choose one with --sheet."
        )
    rows: list[list[Any]] = sheets[best_names[0]].to_python()
    return rows


def _to_arrow_array(cells: Any) -> Any:
    """Convert a column of numbers, dates or booleans to that type, and any other column to strings."""
    is_empty = cells == ""
    values = cells[~is_empty]
    kind = pd.api.types.infer_dtype(values)
    if kind in ("floating", "integer", "mixed-integer-float"):
        numbers = np.zeros(len(cells))
        numbers[~is_empty] = values
        return pa.array(downcast_to_integers(numbers), mask=is_empty)
    if kind in ("datetime", "date"):
        return pa.array(pd.to_datetime(pd.Series(cells).mask(is_empty)))
    if kind in ("boolean", "string"):
        return pa.array(cells, pa.string() if kind == "string" else pa.bool_(), mask=is_empty)
    return pa.array([format_label(cell) for cell in cells], pa.string())
