"""Parsing of the --totals file, data frame or dict into margins."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import format_label, normalize_label, to_float_array
from nonresponse.data.frames import get_column, has_column, normalize_name
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.read import read
from nonresponse.io.summary_rows import SUM_LABEL
from nonresponse.weighting.calibration.margin import SUM_BY_KIND, Margin

MAX_TOTAL_COUNT = 2_000
_KIND_BY_COLUMN_NAME = {
    **dict.fromkeys(("total", "totals", "count", "freq", "frequency", "population", "n"), "total"),
    **dict.fromkeys(("share", "proportion"), "share"),
    **dict.fromkeys(("percent", "percentage"), "percent"),
    "mean": "mean",
}
_ERROR_COLUMN_NAMES = ("se", "stderr", "std_error", "standard_error", "standard error")
_UNIT_BY_LABEL = {"": "person", "persons": "person", "people": "person", "households": "household"}
_CROSSING_OPERATOR = re.compile(r"\s*[:*]\s*")
_AMBIGUOUS_SEPARATOR = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ACCEPTED_LAYOUTS = (
    "the columns variable, level and total (or share or percent), or a column for each variable and one for total"
)
_WITHIN = re.compile(r"\s+within\s+", re.IGNORECASE)
_COMMA_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class _Cell(NamedTuple):
    """The cell of a margin that a row names. A numeric variable has no `levels`."""

    variables: tuple[str, ...]
    levels: tuple[str, ...]
    group_variables: tuple[str, ...] = ()


class _Entry(NamedTuple):
    cell: _Cell
    kind: str
    value: float
    error: float = np.nan
    unit: str = "person"


def parse_margins(source: Any, sample: pd.DataFrame, findings: Findings) -> list[Margin]:
    """Return the margins of `source`, with their values as given."""
    table = _read_totals_file(source) if isinstance(source, str) else _convert_mapping(source)
    return _group_entries(_parse_entries(table, sample, findings))


def _read_totals_file(path: str) -> pd.DataFrame:
    """Read the file, keeping the percent signs: they override the kind that the column's name gives."""
    labels = ["variable", "level"]
    number_columns = [*_KIND_BY_COLUMN_NAME, *_ERROR_COLUMN_NAMES]
    columns = [*labels, *number_columns]
    table = read(path, columns=columns, text=labels, allow_summary_rows=True)
    text_table = read(path, columns=columns, text=columns, allow_summary_rows=True)
    for column_index, (name, text) in enumerate(text_table.items()):
        if normalize_name(str(name)) not in number_columns:
            continue
        is_percent = text.map(_is_percentage).to_numpy(bool)
        if is_percent.any():
            table.isetitem(column_index, np.where(is_percent, text, table.iloc[:, column_index].astype(object)))
    return table


def _convert_mapping(source: Any) -> pd.DataFrame:
    if all(isinstance(column, list) for column in source.values()):
        if len({len(column) for column in source.values()}) > 1:
            raise InputError("The lists in --totals differ in length. Give each variable a dict of totals by level.")
        return pd.DataFrame(source, dtype=object)
    rows = [
        (variable, level, total)
        for variable, totals in source.items()
        for level, total in (totals.items() if isinstance(totals, dict) else [("", totals)])
    ]
    return pd.DataFrame(rows, columns=["variable", "level", "total"], dtype=object)


def _to_labels(column: pd.Series) -> list[str]:
    return ["" if is_blank else format_label(cell) for cell, is_blank in zip(column, column.isna(), strict=True)]


def _is_percentage(cell: object) -> bool:
    return isinstance(cell, str) and cell.rstrip().endswith("%")


def _parse_values(column: pd.Series, findings: Findings) -> tuple[FloatArray, list[str]]:
    """Return the values and the kind of each. The kind resolves separators that the reader found ambiguous."""
    column_kind = _KIND_BY_COLUMN_NAME[normalize_name(str(column.name))]
    kinds = ["percent" if _is_percentage(cell) else column_kind for cell in column]
    return _parse_numbers(column, kinds, findings), kinds


def _parse_numbers(column: pd.Series, kinds: list[str], findings: Findings) -> FloatArray:
    advice = "Write the values in --totals as plain numbers, without thousands separators."

    def normalize_cell(cell: Any, kind: str) -> Any:
        if not isinstance(cell, str) or any(map(str.isalpha, cell)):
            return cell
        text = "".join(cell.split()).removesuffix("%")
        if kind in SUM_BY_KIND:
            return text.replace(",", ".")
        if kind == "total" and _COMMA_GROUPED.fullmatch(text):
            findings.add_note(
                FindingCode.TOTALS_THOUSANDS_SEPARATORS,
                "Commas in the values of --totals were read as thousands separators.",
            )
            return text.replace(",", "")
        if _AMBIGUOUS_SEPARATOR.fullmatch(text):
            raise InputError(f"The mark in {text} could be for decimals or for thousands. {advice}")
        return text

    if column.dtype.kind == "O":
        column = pd.Series(list(map(normalize_cell, column, kinds, strict=True)), name=column.name, dtype=object)
    return to_float_array(column, advice)


def _pop_column(table: pd.DataFrame, names: Iterable[str], sample: pd.DataFrame) -> pd.Series | None:
    """Remove and return the first of the columns `names`. In a crossed table, a column of the sample is a variable."""
    for name in names:
        if has_column(table, name) and (has_column(table, "variable") or not has_column(sample, name)):
            column = get_column(table, name, "in --totals")
            del table[next(key for key in table.columns if normalize_name(key) == name)]
            return column
    return None


def _parse_error(cell: pd.Series, entries: list[_Entry], findings: Findings) -> float:
    """Return the standard error in `cell`, in the unit of the row's value. `entries` has one for each such value."""
    kind = entries[0].kind
    (error,) = _parse_numbers(cell, ["percent" if _is_percentage(cell.iloc[0]) else kind], findings)
    name = f"{':'.join(entries[0].cell.variables)} {':'.join(entries[0].cell.levels)}".strip()
    if error < 0:
        raise InputError(f"In --totals, the standard error of {name} is negative.")
    if error > 0 and len(entries) > 1:
        raise InputError(f"In --totals, {name} has several values, and its standard error could be either's. Keep one.")
    if not _is_percentage(cell.iloc[0]):
        return float(error)
    if kind not in SUM_BY_KIND:
        raise InputError(f"In --totals, {name} is a {kind}, so its standard error must not be a percentage.")
    return float(error * SUM_BY_KIND[kind] / 100)


def _parse_entries(table: pd.DataFrame, sample: pd.DataFrame, findings: Findings) -> Iterator[_Entry]:
    errors = _pop_column(table, _ERROR_COLUMN_NAMES, sample)
    units = _pop_column(table, ["unit"], sample)
    unit_labels = [""] * len(table) if units is None else list(map(normalize_label, _to_labels(units)))
    is_long = has_column(table, "variable")
    value_columns = [name for name in table.columns if normalize_name(name) in _KIND_BY_COLUMN_NAME]
    if not is_long and len(value_columns) > 1:
        value_columns = [name for name in value_columns if not has_column(sample, name)] or value_columns
    if not value_columns or table.empty or len(value_columns) == table.shape[1]:
        description = f"It has the columns {format_quoted_list(table.columns)}." if len(table) else "It has no rows."
        raise InputError(f"--totals must have {_ACCEPTED_LAYOUTS}. {description}")
    if len(table) > MAX_TOTAL_COUNT:
        raise InputError(f"--totals has {len(table):,} rows, and the limit is {MAX_TOTAL_COUNT:,}. Group the levels.")
    value_columns.sort(key=lambda name: list(_KIND_BY_COLUMN_NAME).index(normalize_name(name)))
    columns = [_parse_values(get_column(table, name, "in --totals"), findings) for name in value_columns]
    cells = _parse_long_cells(table, sample) if is_long else _parse_crossed_cells(table.drop(columns=value_columns))
    for row_index, cell in enumerate(cells):
        entries = [
            _Entry(cell, kinds[row_index], values[row_index])
            for values, kinds in columns
            if not np.isnan(values[row_index])
        ]
        if cell.variables and not entries:
            description = f"{':'.join(cell.variables)} {':'.join(cell.levels)}".strip()
            raise InputError(f"--totals has no value for {description}.")
        if entries and not cell.variables:
            raise InputError(f"Data row {row_index + 1} of --totals names no variable. Fill it in, or remove the row.")
        if entries:
            error = np.nan if errors is None else _parse_error(errors.iloc[[row_index]], entries, findings)
            unit = unit_labels[row_index]
            yield entries[0]._replace(error=error, unit=_UNIT_BY_LABEL.get(unit, unit))


def _parse_long_cells(table: pd.DataFrame, sample: pd.DataFrame) -> Iterator[_Cell]:
    names = _to_labels(get_column(table, "variable", "in --totals"))
    levels = _to_labels(get_column(table, "level", "in --totals"))
    for name, level in zip(names, levels, strict=True):
        terms = [tuple(_CROSSING_OPERATOR.split(term)) for term in _WITHIN.split(name, maxsplit=1)]
        variables = tuple(variable for term in terms for variable in term)
        if len(variables) == 1 or has_column(sample, name):
            yield _Cell((name,) if name else (), (level,) if level else ())
            continue
        parts = tuple(_CROSSING_OPERATOR.split(level))
        if SUM_LABEL.fullmatch(level):
            parts *= len(variables)
        if len(parts) != len(variables) or not all(parts):
            raise InputError(
                f"In --totals, '{name}' crosses {len(variables)} variables, so each level needs {len(variables)} "
                f"parts joined by ':', but one is '{level}'."
            )
        yield _Cell(variables, parts, terms[1] if len(terms) > 1 else ())


def _parse_crossed_cells(table: pd.DataFrame) -> Iterator[_Cell]:
    """A row crosses the variables that it fills in, so one table can hold several margins."""
    for row in zip(*(_to_labels(column) for _, column in table.items()), strict=True):
        variables = tuple(name for name, cell in zip(table.columns, row, strict=True) if cell)
        yield _Cell(variables, tuple(filter(None, row)))


def _group_entries(entries: Iterator[_Entry]) -> list[Margin]:
    grouped: dict[tuple[tuple[str, ...], bool, str], list[_Entry]] = {}
    for entry in entries:
        key = (tuple(map(normalize_name, entry.cell.variables)), bool(entry.cell.levels), entry.unit)
        grouped.setdefault(key, []).append(entry)
    if not grouped:
        raise InputError(f"--totals holds no values. It must have {_ACCEPTED_LAYOUTS}.")
    margins = []
    for group in grouped.values():
        cells, kinds, values, errors, units = zip(*group, strict=True)
        levels = tuple(cell.levels for cell in cells if cell.levels)
        margin = Margin(cells[0].variables, levels, kinds[0], np.array(values), cells[0].group_variables, unit=units[0])
        if not np.isnan(errors).all():
            margin = replace(margin, errors=np.array(errors))
        if len(set(kinds)) > 1:
            raise InputError(
                f"In --totals, '{margin.name}' mixes {format_quoted_list(dict.fromkeys(kinds))}. Use one of them."
            )
        if margin.levels and (margin.kind == "mean" or margin.values.min() < 0 or margin.values.sum() == 0):
            raise InputError(
                f"In --totals, the levels of '{margin.name}' need totals or shares that are not negative or all 0."
            )
        margins.append(margin)
    return margins
