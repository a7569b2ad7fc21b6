"""Detection of undeclared missing codes, from a column's distribution, its value labels and the other columns."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.codebook import get_codebook_entry
from nonresponse.data.codes import format_code, parse_code
from nonresponse.data.columns import normalize_label, parse_numbers

MAX_SCALE_POINTS = 12
_HIGH_CODE = re.compile(r"[789]|9+[5-9]|99+\d|6{2,}|7{2,}|8{2,}|9+\.9+")
_LOW_CODE = re.compile(r"-(\d|9+\d|([1-8])\2+|9+\.9+)")
_SPIKE_CODES = 10.0 ** np.arange(2, 13) - 1
_NEIGHBOUR_COUNT = 10
_MAX_CODE_COUNT = 9
_MIN_EXPECTED_COUNT = 8
_MAX_SCANNED_ROWS = 20_000
_MAX_SCANNED_COLUMNS = 300
# The origins of spreadsheets, databases and SPSS, and the first and last day of any year.
_SENTINEL_DATE = re.compile(r"\d+-(01-01|12-31)|1899-12-30|1582-10-1[45]|9\d{3}-.*")
_MIN_SENTINEL_GAP_DAYS = 5 * 365


@dataclass(frozen=True)
class Frequencies:
    """A column's distinct values in ascending order, with their counts."""

    values: FloatArray
    counts: IntArray

    @classmethod
    def from_numbers(cls, numbers: FloatArray) -> Self:
        return cls(*np.unique(numbers[np.isfinite(numbers)], return_counts=True))

    def drop_values(self, values: set[float]) -> Self:
        if not values:
            return self
        is_kept = ~np.isin(self.values, list(values))
        return type(self)(self.values[is_kept], self.counts[is_kept])

    def get_neighbour_count(self, index: int) -> int:
        """Return the largest count among the values near `index`."""
        below = self.counts[max(index - _NEIGHBOUR_COUNT, 0) : index]
        above = self.counts[index + 1 : index + 1 + _NEIGHBOUR_COUNT]
        return int(max(below.max(initial=0), above.max(initial=0)))


class FileConventions:
    """The missing codes that a frame's columns show, and their labels. Each is computed on first use."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def has_code(self, value: float) -> bool:
        # A single digit is a common real value, so it needs more evidence.
        return self._column_counts_by_code[value] >= (3 if 0 <= value < 10 else 1)

    def has_label(self, label: str) -> bool:
        return normalize_label(label) in self._code_labels

    def _sample_columns(self) -> Iterator[pd.Series]:
        indices = [index for index, dtype in enumerate(self._frame.dtypes) if dtype.kind in "iuf"]
        row_step = len(self._frame) // _MAX_SCANNED_ROWS + 1
        for index in indices[:: len(indices) // _MAX_SCANNED_COLUMNS + 1]:
            yield self._frame.iloc[::row_step, index]

    @cached_property
    def _column_counts_by_code(self) -> Counter[float]:
        column_counts: Counter[float] = Counter()
        for column in self._sample_columns():
            frequencies = Frequencies.from_numbers(parse_numbers(column)[0])
            column_counts.update(_find_distribution_codes(frequencies))
        return column_counts

    @cached_property
    def _code_labels(self) -> set[str]:
        """The labels that are on a code in at least two columns, and in most of the columns that use them."""
        code_counts: Counter[str] = Counter()
        use_counts: Counter[str] = Counter()
        for column in self._sample_columns():
            if labels := get_numeric_labels(column):
                codes = _find_labelled_codes(Frequencies.from_numbers(parse_numbers(column)[0]), labels)
                code_counts.update({normalize_label(labels[code]) for code in codes})
                use_counts.update({normalize_label(label) for label in labels.values()})
        return {label for label, count in code_counts.items() if count >= max(2, use_counts[label] / 2)}


def get_numeric_labels(column: pd.Series) -> dict[float, str]:
    """Return the value labels of `column` whose codes are numbers."""
    labels = get_codebook_entry(column, column.name).get("values", {})
    return {number: label for code, label in labels.items() if (number := parse_code(code)) is not None}


def find_missing_codes(
    frequencies: Frequencies, labels: dict[float, str], conventions: FileConventions | None = None
) -> set[float]:
    """Return the values in `frequencies` that look like missing codes, given the column's value `labels`."""
    codes = _find_labelled_codes(frequencies, labels)
    if conventions:
        codes |= {value for value, label in labels.items() if conventions.has_label(label)}
    # Labelled values that are not codes are answers, end points or top codes, whatever their frequency.
    real_values = labels.keys() - codes
    codes |= _find_distribution_codes(frequencies.drop_values(codes)) - real_values
    if conventions:
        codes |= _find_conventional_codes(frequencies, codes, conventions) - real_values
    return set(frequencies.values[np.isin(frequencies.values, list(codes))].tolist()) if codes else codes


def find_sentinel_dates(frequencies: Frequencies) -> set[float]:
    """Return the days since 1970 that look like placeholders, such as 9999-12-31 or a detached 1900-01-01."""
    sentinels: set[float] = set()
    for direction in (-1, 1):
        days = frequencies.drop_values(sentinels).values[::direction]
        for index, day in enumerate(days[:_MAX_CODE_COUNT]):
            text = format_day(day)
            if not _SENTINEL_DATE.fullmatch(text):
                break
            steps = np.abs(np.diff(days[index : index + _NEIGHBOUR_COUNT + 2]))
            is_detached = len(steps) > 1 and steps[0] > max(_MIN_SENTINEL_GAP_DAYS, 5 * steps[1:].max())
            if is_detached or text.startswith(("9", "0001")):
                sentinels.update(days[: index + 1].tolist())
    return sentinels


def format_day(day: float) -> str:
    """Format days since 1970 as an ISO date."""
    return str(np.datetime64(int(np.floor(day)), "D"))


def _is_code_like(value: float) -> bool:
    return bool((_LOW_CODE if value < 0 else _HIGH_CODE).fullmatch(format_code(value)))


def _is_integer(values: FloatArray) -> bool:
    return bool((values == np.rint(values)).all())


def _count_top_codes(values: FloatArray) -> int:
    """Count the last `values` that could be one series of codes, such as 6 to 9, or 77, 88 and 99."""
    count = 0
    for value in values[::-1][:_MAX_CODE_COUNT]:
        has_same_width = len(format_code(value)) == len(format_code(values[-1]))
        if not (value > 0 and has_same_width and (value == 6 or _is_code_like(value))):
            break
        count += 1
    return count


def _find_labelled_codes(frequencies: Frequencies, labels: dict[float, str]) -> set[float]:
    """Return the labelled values, observed or not, whose position marks them as codes. No word list is used."""
    if not labels:
        return set()
    unlabelled = frequencies.drop_values(set(labels)).values
    domain = np.union1d(unlabelled, list(labels))
    negative_codes = {value for value in labels if value < 0 and _is_code_like(value) and not _is_symmetric(domain)}

    first_top_index = len(domain) - _count_top_codes(domain)
    gap_indices = [
        index for index in range(max(first_top_index, 1), len(domain)) if domain[index] - domain[index - 1] > 1
    ]
    high_codes = set(domain[gap_indices[0] :].tolist()) & labels.keys() if gap_indices else set()
    if len(unlabelled) > len(labels):
        high_codes |= _find_sparse_label_codes(unlabelled, labels)
    if len(unlabelled):
        high_codes -= _find_end_points(unlabelled, labels)
    return negative_codes | high_codes


def _is_symmetric(domain: FloatArray) -> bool:
    """Return whether `domain`, less its high codes, is a scale such as -3 to 3 with no gap below zero."""
    negatives = domain[domain < 0]
    if not len(negatives) or (0 not in domain and len(negatives) < 2):
        return False
    is_centred = -domain[0] in domain and -domain[0] + 1 not in domain
    return is_centred and (domain[0] >= -5 or len(negatives) > -domain[0] / 2)


def _find_sparse_label_codes(unlabelled: FloatArray, labels: dict[float, str]) -> set[float]:
    """Return the codes among the few labelled values of a column that is otherwise unlabelled."""
    above = {value for value in labels if value > unlabelled[-1]}
    codes = {value for value in above if value - unlabelled[-1] > max(np.ptp(unlabelled), MAX_SCALE_POINTS)}
    codes |= {value for value in labels if value > 10 and _is_code_like(value)}
    if len(above) > 1:
        codes |= {value for value in above if _is_code_like(value)}
    return codes


def _find_end_points(unlabelled: FloatArray, labels: dict[float, str]) -> set[float]:
    """Return the labelled top code ("90 or older") or upper end point of a scale, if there is one."""
    top = min((value for value in labels if value > unlabelled[-1]), default=None)
    if top is None:
        return set()
    has_lower_end_point = any(0 <= value < unlabelled[0] for value in labels)
    if has_lower_end_point and (top in (7, 100) or top - unlabelled[-1] <= 1):
        return {top}
    # A top code's label states its threshold, in any language. Some files prefix every label with its code.
    numbers = {value: re.findall(r"\d+", re.sub(r"(?<=\d)[,. ](?=\d{3})", "", text)) for value, text in labels.items()}
    has_prefixes = len(labels) > 1 and all(numbers.values())
    has_threshold = len(numbers[top]) > has_prefixes and abs(float(numbers[top][-1]) - top) <= 1
    is_far = _is_code_like(top) and top - unlabelled[-1] > np.ptp(unlabelled)
    return {top} if has_threshold and not is_far else set()


def _find_distribution_codes(frequencies: Frequencies) -> set[float]:
    """Return the values whose form, sign and distance from the rest mark them as codes."""
    values, counts = frequencies.values, frequencies.counts
    low_count = _count_outlying_codes(values, counts, _LOW_CODE)
    high_count = _count_outlying_codes(values[low_count:][::-1], counts[low_count:][::-1], _HIGH_CODE)
    codes = {*values[:low_count].tolist(), *values[len(values) - high_count :].tolist()}
    codes |= _find_spike_codes(frequencies)
    return codes | _find_scale_codes(frequencies)


def _find_spike_codes(frequencies: Frequencies) -> set[float]:
    """Return the spikes at 999 and the like in a column's upper tail, where a few real values lie beyond them."""
    values, counts = frequencies.values, frequencies.counts
    if len(values) <= 2 * _NEIGHBOUR_COUNT or values[-1] < _SPIKE_CODES[0]:
        return set()
    return {
        float(values[index])
        for index in np.flatnonzero(np.isin(values, _SPIKE_CODES)).tolist()
        if counts[index + 1 :].sum() < counts.sum() / 10
        and counts[index] >= 10 * frequencies.get_neighbour_count(index)
    }


def _count_outlying_codes(values: FloatArray, counts: IntArray, pattern: re.Pattern[str]) -> int:
    """Count the leading `values` that are codes. `values` run from one end of the column inwards."""
    code_count = 0
    for candidate_count in range(1, min(_MAX_CODE_COUNT, len(values) - 2) + 1):
        candidate = values[candidate_count - 1]
        if not pattern.fullmatch(format_code(candidate)):
            break
        rest = values[candidate_count:]
        gap = abs(rest[0] - candidate)
        spread = abs(rest[-1] - rest[0])
        step = np.abs(np.diff(rest[: _NEIGHBOUR_COUNT + 1])).max() if len(rest) > 3 else abs(rest[1] - rest[0])
        candidate_counts = counts[code_count:candidate_count]
        case_count = candidate_counts.sum()
        is_spike = case_count >= 3 and candidate_counts.max() > 2 * counts[candidate_count]
        is_far = gap > 3 * spread and (case_count >= 2 or len(rest) > _NEIGHBOUR_COUNT or candidate > 60)
        is_detached = gap > (2 if len(rest) > 3 else 3) * step and (is_spike or case_count >= 5)
        # In a column of amounts, -1 is a code however close it lies to 0.
        has_other_sign = candidate < 0 and len(rest) > 2 * _NEIGHBOUR_COUNT and min(rest[0], rest[-1]) >= 0
        is_amount = spread > 100 * abs(values[0])
        if is_far or is_detached or (has_other_sign and (is_spike or (is_amount and case_count >= 2))):
            code_count = candidate_count
    return code_count


def _find_scale_codes(frequencies: Frequencies) -> set[float]:
    """Return the codes next to a rating scale or a list of answers, such as -1 or 9 beside 1 to 7."""
    values, counts = frequencies.values, frequencies.counts
    if not _is_integer(values):
        return set()
    is_scale: BoolArray = (values >= 0) & (values <= MAX_SCALE_POINTS)
    first_index = int(np.argmax(is_scale)) if is_scale.any() else len(values)
    if first_index == len(values) or values[first_index] > 1:
        return set()
    end_index = first_index + 1
    while end_index < len(values) and is_scale[end_index] and values[end_index] - values[end_index - 1] == 1:
        end_index += 1
    negatives = values[:first_index]
    scale = values[first_index:end_index]
    above = values[end_index:]
    if len(scale) < 2 or len(negatives) > _MAX_CODE_COUNT or len(above) > _count_top_codes(above):
        return set()

    codes: set[float] = set()
    if len(above) and above[0] - scale[-1] > 1:
        # The tail of a count thins out before it has gaps. A scale is still well filled at its last point.
        last_count = counts[end_index - 1]
        expected_next_count = last_count * min(last_count / counts[end_index - 2], 1)
        # Lists of answers often skip one number, so only 9 counts across so small a gap.
        has_wide_gap = above[0] - scale[-1] > 2
        if expected_next_count >= _MIN_EXPECTED_COUNT and (has_wide_gap or above[0] == 9):
            codes.update(above.tolist())
    if len(negatives) and all(map(_is_code_like, negatives)) and not _is_symmetric(values):
        is_rating = scale[-1] >= 4 * len(negatives) and counts[end_index - 1] >= 5
        if (scale[0] - negatives[-1] > 1 and counts[first_index] >= 5) or is_rating:
            codes.update(negatives.tolist())
    return codes


def _find_conventional_codes(frequencies: Frequencies, codes: set[float], conventions: FileConventions) -> set[float]:
    """Return the extreme values that other columns use as codes, on weaker evidence than they would need alone."""
    values, counts = frequencies.values, frequencies.counts
    conventional_codes: set[float] = set()
    negatives = values[values < 0]
    is_nonnegative_otherwise = len(negatives) <= _MAX_CODE_COUNT and all(map(_is_code_like, negatives))
    if is_nonnegative_otherwise and not _is_symmetric(values):
        other_negatives = set(negatives.tolist()) - codes
        if all(map(conventions.has_code, other_negatives)):
            conventional_codes |= other_negatives

    for index in range(max(len(values) - _count_top_codes(values), 1), len(values)):
        value = float(values[index])
        gap = value - values[index - 1]
        step = np.diff(values[max(index - 1 - _NEIGHBOUR_COUNT, 0) : index]).max(initial=1)
        is_detached = gap > 2 * step if value > 10 else gap > step and counts[index - 1] >= 3
        is_spike = counts[index] >= max(5 * counts[index - 1], counts.sum() / 4 if value < 10 else 10)
        if value in codes or ((is_detached or is_spike) and conventions.has_code(value)):
            return conventional_codes | set(values[index:].tolist())
    return conventional_codes
