"""Detection of sum, subtotal and mean rows, which would otherwise be counted as cases."""

import re
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.exceptions import InputError

SUM_LABEL = re.compile(
    r"((grand|sub)[ -]?)?(total(s|e|es|en)?|totaal|sum(me|ma|a)?|somme|gesamt(summe|ergebnis)?|insgesamt|итого|всего)",
    re.IGNORECASE,
)
_SUM_WORD = re.compile(rf"\b({SUM_LABEL.pattern})\b", re.IGNORECASE)
_MEAN_WORD = re.compile(r"\b(mean|average|avg|median|mittelwert|durchschnitt|moyenne|promedio)\b", re.IGNORECASE)
_MAX_FOOTER_ROWS = 6
_MAX_CANDIDATE_ROWS = 20
_MAX_COMPARED_COLUMNS = 20
_HEAD_ROW_COUNT = 1_000
# A sum may be rounded to three significant digits.
_MAX_RELATIVE_ERROR = 0.005
# A match is conclusive if its tolerance is at most this fraction of the sum, or of the standard deviation for a mean.
_SUM_PRECISION = 1e-3
_MEAN_PRECISION = 1e-2
# A sum of this many terms is also conclusive if it is this many times the largest term.
_MIN_TERM_COUNT = 5
# Smaller sums, such as 1 + 2 = 3, are common among cases.
_MIN_INCONCLUSIVE_SUM = 10


class _Match(NamedTuple):
    """A cell that equals a statistic of its column. `is_conclusive` means that a coincidence is improbable."""

    column_name: str
    is_conclusive: bool


def check_summary_rows(frame: pd.DataFrame) -> None:
    """Raise `InputError` if a row of `frame` summarizes the rows above or below it."""
    if len(frame) < 4 or frame.empty:
        return
    columns = [(str(name), _get_array(column)) for name, column in frame.items()]
    for direction, step in (("above", 1), ("below", -1)):
        table = _Table(columns, step)
        for row_index in table.find_candidate_rows():
            if reason := table.describe_summary(row_index, direction):
                row_number = row_index + 1 if step == 1 else len(frame) - row_index
                raise InputError(
                    f"data row {row_number:,} is a summary and not a case: {reason}. Remove that row and any other "
                    "total, subtotal or mean rows."
                )


def _get_array(column: pd.Series) -> Any:
    """Return a NumPy array for a numeric column, and otherwise the pandas array, without a copy where possible."""
    if column.dtype.kind not in "iuf":
        return column.array
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)


class _Table:
    """Columns in the row order in which a summary follows the rows that it summarizes. A `step` of -1 reverses them."""

    def __init__(self, columns: list[tuple[str, Any]], step: int) -> None:
        self.arrays = [array for _, array in columns]
        self.step = step
        self.row_count = len(self.arrays[0])
        self.numeric_columns = [(name, array[::step]) for name, array in columns if isinstance(array, np.ndarray)]

    def _get_rows(self, column_index: int, start: int, stop: int) -> Any:
        """Return rows `start:stop` of a column in the file's order, since reversing a string array would copy it."""
        if self.step < 0:
            start, stop = self.row_count - stop, self.row_count - start
        return self.arrays[column_index][start:stop]

    def _find_empty_rows(self, column_index: int, start: int, stop: int) -> IntArray:
        return start + np.flatnonzero(np.asarray(pd.isna(self._get_rows(column_index, start, stop)))[:: self.step])

    def find_candidate_rows(self) -> list[int]:
        """Return the footer rows, and the rows that could be the first subtotal or group mean."""
        candidates = set()
        for _, values in self.numeric_columns[:_MAX_COMPARED_COLUMNS]:
            candidates.update(_find_running_sum_matches(values))
        for column_index in range(min(len(self.arrays), 2)):
            empty_rows = self._find_empty_rows(column_index, 0, min(self.row_count, _HEAD_ROW_COUNT))
            candidates.update(empty_rows[:1].tolist())
        footer = range(max(self.row_count - _MAX_FOOTER_ROWS, 0), self.row_count)
        return [index for index in sorted({*sorted(candidates)[-_MAX_CANDIDATE_ROWS:], *footer}) if index >= 2]

    def describe_summary(self, row_index: int, direction: str) -> str | None:
        """Return the evidence that the row summarizes the preceding rows, or None if it may be a case."""
        is_last = row_index == self.row_count - 1
        is_footer = row_index >= self.row_count - _MAX_FOOTER_ROWS
        file_row = row_index if self.step > 0 else self.row_count - 1 - row_index
        cells = [array[file_row] for array in self.arrays]
        label = self._find_summary_label(row_index, cells)
        irregular_columns = self._find_irregular_columns(min(row_index, _HEAD_ROW_COUNT), cells)
        if not (is_last or label or irregular_columns):
            return None

        if sums := self._match_sums(0, row_index):
            is_confirmed = (
                label
                or any(match.is_conclusive for match in sums)
                or any(self._has_second_subtotal(row_index, index) for index in irregular_columns)
            )
            if is_confirmed:
                return f"its value of '{sums[0].column_name}' is the sum of the rows {direction} it"
        if row_index >= _MIN_TERM_COUNT and (means := self._match_means(row_index)):
            conclusive_count = sum(match.is_conclusive for match in means)
            if conclusive_count + bool(label) + bool(irregular_columns) >= 2:
                return f"its value of '{means[0].column_name}' is the mean of the rows {direction} it"
        # The values of a labelled footer may be out of date, or a statistic other than the sum and the mean.
        if label and is_footer and len(irregular_columns) >= max(2, len(cells) / 4):
            return f"it is labelled '{label}' and lacks values that the other rows have"
        return None

    def _get_filled_columns(self, row_index: int) -> list[tuple[str, FloatArray]]:
        """Return the first `_MAX_COMPARED_COLUMNS` numeric columns in which the row has a value."""
        columns = ((name, values) for name, values in self.numeric_columns if np.isfinite(values[row_index]))
        return list(islice(columns, _MAX_COMPARED_COLUMNS))

    def _match_sums(self, start: int, row_index: int) -> list[_Match]:
        """Return the row's cells that equal the sum of rows `start:row_index`, if at least half of its numbers do."""
        columns = self._get_filled_columns(row_index)
        matches = [_match_sum(name, values[start:row_index], float(values[row_index])) for name, values in columns]
        return _require_majority(matches)

    def _match_means(self, row_index: int) -> list[_Match]:
        columns = self._get_filled_columns(row_index)
        matches = [_match_mean(name, values[:row_index], float(values[row_index])) for name, values in columns]
        return _require_majority(matches)

    def _has_second_subtotal(self, row_index: int, column_index: int) -> bool:
        """Return whether the next row that is empty in the column is the sum of the rows in between."""
        empty_rows = self._find_empty_rows(column_index, row_index + 1, self.row_count)
        return len(empty_rows) > 0 and bool(self._match_sums(row_index + 1, int(empty_rows[0])))

    def _count_equal_cells(self, column_index: int, stop: int, cell: str) -> int:
        return int(pd.Series(self._get_rows(column_index, 0, stop), copy=False).eq(cell).sum())

    def _find_summary_label(self, row_index: int, cells: list[object]) -> str | None:
        """Return a short cell such as 'North total', unless it is a level of its column."""
        for column_index, cell in enumerate(cells):
            if not isinstance(cell, str) or len(cell.split()) > 3:
                continue
            # A subtotal's label recurs in later rows, but 'Average' that recurs is a rating.
            if _SUM_WORD.search(cell) and self._count_equal_cells(column_index, row_index, cell) == 0:
                return cell
            if _MEAN_WORD.search(cell) and self._count_equal_cells(column_index, self.row_count, cell) == 1:
                return cell
        return None

    def _find_irregular_columns(self, head_count: int, cells: list[object]) -> list[int]:
        """Return the columns in which the cell is empty or a word, although the first rows are filled or numeric."""
        empty_columns = np.flatnonzero(pd.isna(np.array(cells, dtype=object))).tolist()
        indices = [index for index in empty_columns if not len(self._find_empty_rows(index, 0, head_count))]
        first_row = 0 if self.step > 0 else -1
        for index, cell in enumerate(cells):
            is_word = isinstance(cell, str) and cell[:1].isalpha()
            if is_word and str(self.arrays[index][first_row]).isdigit():
                head = pd.Series(self._get_rows(index, 0, head_count), dtype=str)
                indices += [index] if head.str.isdigit().all() else []
        return indices


def _require_majority(matches: list[_Match | None]) -> list[_Match]:
    successes = [match for match in matches if match]
    return successes if 2 * len(successes) >= len(matches) else []


def _find_running_sum_matches(values: FloatArray) -> list[int]:
    """Return the indices of the last few values that are close to the sum of all values before them."""
    # In most columns the running sum soon exceeds every value, so no later row can match.
    if np.nansum(values[:_HEAD_ROW_COUNT], dtype=float) > 2.0 * np.fmax.reduce(values):
        values = values[:_HEAD_ROW_COUNT]
    terms = np.nan_to_num(values.astype(float), posinf=0.0, neginf=0.0)
    running_sums = np.cumsum(terms)[:-1]
    is_close = np.abs(terms[1:] - running_sums) <= 2 * _MAX_RELATIVE_ERROR * running_sums
    exceeds_terms = terms[1:] > np.maximum.accumulate(terms)[:-1]
    indices: list[int] = (np.flatnonzero(is_close & exceeds_terms)[-3:] + 1).tolist()
    return indices


def _get_rounding_unit(values: FloatArray, max_exponent: int) -> float:
    """Return the largest power of ten, up to `10**max_exponent`, of which all `values` are multiples."""
    for exponent in range(max_exponent, -9, -1):
        scaled = values / 10.0**exponent
        if (np.abs(scaled - np.rint(scaled)) <= 1e-12 * np.abs(scaled)).all():
            return 10.0**exponent
    return 1e-9


def _match_sum(column_name: str, values: FloatArray, value: float) -> _Match | None:
    # The largest of the first values rules out most rows without a pass over the column.
    if len(values) < 2 or abs(value) <= np.fmax.reduce(np.abs(values[:_HEAD_ROW_COUNT])):
        return None
    terms = values[np.isfinite(values) & (values != 0)].astype(float)
    if len(terms) < 2 or abs(value) <= (largest_term := np.abs(terms).max()):
        return None
    # A spreadsheet adds unrounded terms, and then rounds both the terms and the sum for display.
    term_error = _get_rounding_unit(terms[:_HEAD_ROW_COUNT], 0) * np.sqrt(len(terms))
    sum_error = _get_rounding_unit(np.array([value]), 12) / 2
    error = abs(value - terms.sum())
    if error > min(term_error + sum_error, _MAX_RELATIVE_ERROR * abs(value)) + 1e-7 * abs(value):
        return None
    is_precise = max(error, sum_error) <= _SUM_PRECISION * abs(value)
    is_outlier = abs(value) >= _MIN_TERM_COUNT * largest_term
    is_conclusive = bool(len(terms) >= _MIN_TERM_COUNT and (is_precise or is_outlier))
    return _Match(column_name, is_conclusive) if is_conclusive or abs(value) >= _MIN_INCONCLUSIVE_SUM else None


def _match_mean(column_name: str, values: FloatArray, value: float) -> _Match | None:
    # A constant column matches its mean in every row.
    if np.fmin.reduce(values[:_HEAD_ROW_COUNT]) == np.fmax.reduce(values[:_HEAD_ROW_COUNT]):
        return None
    tolerance = _get_rounding_unit(np.array([value]), 0) / 2 + 1e-7 * abs(value)
    is_finite = np.isfinite(values)
    if not is_finite.any() or abs(value - np.mean(values, where=is_finite, dtype=float)) > tolerance:
        return None
    terms = values[is_finite]
    # A value that also occurs in a case may have been imputed.
    is_precise = tolerance <= _MEAN_PRECISION * terms.std() and value not in terms
    return _Match(column_name, bool(is_precise))
