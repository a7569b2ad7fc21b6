"""The codes that --missing and --real declare for each column, and the error for undeclared ones."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.codebook import with_missing_codes
from nonresponse.data.codes import format_code, match_cells
from nonresponse.data.columns import holds_dates, holds_numbers, parse_numbers
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.data.missing_code_detection import (
    MAX_SCALE_POINTS,
    FileConventions,
    Frequencies,
    find_missing_codes,
    find_sentinel_dates,
    format_day,
    get_numeric_labels,
)
from nonresponse.data.settings import ALL_COLUMNS, ColumnSettings
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

_MISSING_TEXTS = ("NA", "N/A", "#N/A", "NaN", "NULL", ".")
_MIN_SPIKE_RATIO = 5


@dataclass(frozen=True)
class CodeProblem:
    """A column's values that the user must declare missing or real, each with its count.

    `undeclared` look like missing codes. `contested` are named by `--missing '*=CODES'`, but look like real values.
    """

    name: str
    undeclared: dict[str, int] = field(default_factory=dict)
    contested: dict[str, int] = field(default_factory=dict)


class MissingCodes:
    """The missing codes of one frame's columns."""

    def __init__(self, frame: pd.DataFrame, settings: ColumnSettings, findings: Findings) -> None:
        self._frame = frame
        self._findings = findings
        self._missing = {normalize_name(name): codes for name, codes in settings.missing.items()}
        self._real = {normalize_name(name): codes for name, codes in settings.real.items()}
        self._design_keys = set(map(normalize_name, settings.get_design_columns()))
        self._conventions = FileConventions(frame)
        self._wildcard_matches: dict[str, tuple[list[str], dict[str, int]]] = {}

    def get_codes(self, name: str, *, use_wildcard: bool) -> list[str]:
        """Return the codes that mean missing in column `name`."""
        column_codes = self._missing.get(normalize_name(name), [])
        return [*column_codes, *self._match_wildcard(name)[0]] if use_wildcard else column_codes

    def get_real_codes(self, name: str) -> list[str]:
        """Return the codes that --real names for this column in particular."""
        return self._real.get(normalize_name(name), [])

    def get_contested_codes(self, name: str) -> dict[str, int]:
        """Return the counts of the wildcard's codes that look like real values in column `name`."""
        return self._match_wildcard(name)[1]

    def report_unmatched_codes(self, settings: ColumnSettings) -> None:
        """Report each code in `settings` that matches no cell of its column, or of any column for the wildcard."""
        for option, codes_by_column in (("--missing", settings.missing), ("--real", settings.real)):
            for name, codes in codes_by_column.items():
                if name == ALL_COLUMNS:
                    columns = self._get_wildcard_columns(settings)
                else:
                    columns = [get_column(self._frame, name, f"named in {option}")]
                unmatched = [code for code in codes if not any(_has_code(column, code) for column in columns)]
                if unmatched:
                    location = "any predictor, outcome or domain" if name == ALL_COLUMNS else f"'{name}'"
                    self._findings.add_warning(
                        FindingCode.UNMATCHED_CODES,
                        f"{option} names {format_quoted_list(unmatched)}, which matches no cell of {location}.",
                    )

    def _get_wildcard_columns(self, settings: ColumnSettings) -> list[pd.Series]:
        names = [*settings.get_predictor_columns(), *settings.get_outcome_columns(), *settings.get_domain_columns()]
        keys = set(map(normalize_name, names)) - self._design_keys
        # Some jobs, such as predict, take their columns from elsewhere than the settings.
        columns = [column for name, column in self._frame.items() if not names or normalize_name(str(name)) in keys]
        return [column for column in columns if _holds_scalars(column)]

    def find_undeclared_codes(self, column: pd.Series, *, as_text: bool) -> dict[str, int]:
        """Return the count of each value that looks like a missing code and is not declared real.

        With `as_text`, a column that does not hold numbers is searched for `NA` and the like instead.
        """
        if as_text and not holds_numbers(column):
            counts = column.value_counts().to_dict()
            suspects = {text: int(counts[text]) for text in _MISSING_TEXTS if counts.get(text, 0)}
            return self._drop_real_codes(column, suspects)
        frequencies = Frequencies.from_numbers(parse_numbers(column)[0])
        return self._drop_real_codes(
            column, _count_values(column, frequencies, self._detect_codes(column, frequencies))
        )

    def _detect_codes(self, column: pd.Series, frequencies: Frequencies) -> set[float]:
        if holds_dates(column):
            return find_sentinel_dates(frequencies)
        return find_missing_codes(frequencies, get_numeric_labels(column), self._conventions)

    def _drop_real_codes(self, column: pd.Series, counts: dict[str, int]) -> dict[str, int]:
        real_codes = [*self.get_real_codes(str(column.name)), *self._real.get(ALL_COLUMNS, [])]
        if not (real_codes and counts):
            return counts
        values = pd.Series(list(counts), name=column.name)
        values.attrs = column.attrs
        is_real = match_cells(real_codes, values)
        return {code: count for (code, count), real in zip(counts.items(), is_real, strict=True) if not real}

    def _match_wildcard(self, name: str) -> tuple[list[str], dict[str, int]]:
        """Return the wildcard's codes that apply to column `name`, and the counts of those that look real there.

        The whole column decides, so that every wave and subset treats a code alike.
        """
        key = normalize_name(name)
        codes = [code for code in self._missing.get(ALL_COLUMNS, []) if code not in self._real.get(ALL_COLUMNS, [])]
        if not codes or key in self._design_keys:
            return [], {}
        if key not in self._wildcard_matches:
            column = get_column(self._frame, name, "")
            is_declared = match_cells([*self._missing.get(key, []), *self.get_real_codes(name)], column)
            is_match = match_cells(codes, column) & ~is_declared
            contested = self._find_contested_codes(column[~is_declared], column[is_match]) if is_match.any() else {}
            self._wildcard_matches[key] = codes, contested
        return self._wildcard_matches[key]

    def _find_contested_codes(self, column: pd.Series, matched_cells: pd.Series) -> dict[str, int]:
        """Return the counts of the matched numbers that lie among the column's other values, as an age of 77 does."""
        frequencies = Frequencies.from_numbers(parse_numbers(column)[0])
        matched = set(Frequencies.from_numbers(parse_numbers(matched_cells)[0]).values.tolist())
        detected = self._detect_codes(column, frequencies)
        others = frequencies.drop_values(matched | detected).values
        if not len(others):
            return {}
        is_scale = len(others) <= MAX_SCALE_POINTS
        contested = set()
        for value in sorted(matched - detected):
            index = int(np.searchsorted(frequencies.values, value))
            is_spike = frequencies.counts[index] >= _MIN_SPIKE_RATIO * frequencies.get_neighbour_count(index)
            is_inside = others[0] < value < others[-1]
            is_adjacent = value >= 0 and others[0] - 1 <= value <= others[-1] + 1
            if (is_inside and is_scale) or ((is_inside or is_adjacent) and not is_scale and not is_spike):
                contested.add(value)
            elif is_adjacent and is_scale:
                code = format_code(value)
                self._findings.add_warning(
                    FindingCode.WILDCARD_CODE_NEAR_SCALE,
                    f"--missing '*=CODES' made {code} missing in '{column.name}', where it is next to the other "
                    f"values. If it is a point of the scale, add --real {shlex.quote(f'{column.name}={code}')}.",
                )
        return _count_values(column, frequencies, contested)


def make_code_error(problems: Sequence[CodeProblem]) -> InputError:
    """Return one error for all `problems`, with the options that resolve them."""
    paragraphs = []
    if undeclared := {problem.name: problem.undeclared for problem in problems if problem.undeclared}:
        paragraphs.append(
            f"These values look like missing codes: {_format_counts(undeclared)}. Declare them with "
            f"{_format_options('--missing', undeclared)} or, if they are real values, with "
            f"{_format_options('--real', undeclared)}"
        )
    if contested := {problem.name: problem.contested for problem in problems if problem.contested}:
        paragraphs.append(
            f"--missing '*=CODES' names values that look real: {_format_counts(contested)}. Keep them with "
            f"{_format_options('--real', contested)} or, if they are missing codes there too, add "
            f"{_format_options('--missing', contested)}"
        )
    return InputError("\n".join(paragraphs))


def _format_counts(counts_by_column: dict[str, dict[str, int]]) -> str:
    return "; ".join(
        f"'{name}' has {format_list(f'{code} (n = {count:,})' for code, count in counts.items())}"
        for name, counts in counts_by_column.items()
    )


def _format_options(option: str, counts_by_column: dict[str, dict[str, int]]) -> str:
    return " ".join(f"{option} {shlex.quote(f'{name}={",".join(codes)}')}" for name, codes in counts_by_column.items())


def _count_values(column: pd.Series, frequencies: Frequencies, values: set[float]) -> dict[str, int]:
    format_value = format_day if values and holds_dates(column) else format_code
    indices = np.searchsorted(frequencies.values, sorted(values))
    return {format_value(frequencies.values[index]): int(frequencies.counts[index]) for index in indices}


def _holds_scalars(column: pd.Series) -> bool:
    return column.dtype != object or all(map(pd.api.types.is_scalar, column))


def _has_code(column: pd.Series, code: str) -> bool:
    """Return whether a cell has `code`, counting those that the file itself declares missing."""
    if match_cells([code], column).any():
        return True
    restored = with_missing_codes(column)
    return restored is not column and bool(match_cells([code], restored[column.isna()]).any())
