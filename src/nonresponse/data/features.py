"""Predictors encoded once as arrays, and the schema that encodes new cases the same way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook, CodebookEntry, get_codebook_entry
from nonresponse.data.columns import (
    MISSING_LABEL,
    Categories,
    holds_numbers,
    normalize_label,
    parse_numbers,
    to_float_array,
)
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.exceptions import InputError

MAX_LEVEL_COUNT = 2_000
_ALWAYS_ALLOWED_LEVEL_COUNT = 50
# The code of a label that is not among its variable's levels.
UNKNOWN_LEVEL = -1


@dataclass(frozen=True)
class Variable:
    """A predictor's schema: numeric if `levels` is None, and else categorical with most frequent level `mode`.

    For a labelled file, `codes` has each level's stored value, and `missing` the bounds of the user-missing ranges.
    """

    name: str
    levels: tuple[str, ...] | None = None
    mode: int = 0
    codes: tuple[str, ...] = ()
    missing: tuple[tuple[Any, Any], ...] = ()

    def mask_missing_codes(self, column: pd.Series) -> pd.Series:
        """Return `column` with the variable's user-missing codes masked, unless it has its own codebook entry."""
        entry = get_codebook_entry(column, column.name)
        if not self.missing or entry.get("values") or entry.get("missing"):
            return column
        numbers = parse_numbers(column)[0]
        is_code = np.zeros(len(column), bool)
        for low, high in self.missing:
            if isinstance(low, str):
                categories = Categories.from_column(column)
                is_match = [normalize_label(label) == normalize_label(low) for label in categories.labels]
                is_code |= np.array([*is_match, False])[categories.codes]
            else:
                is_code |= (numbers >= low) & (numbers <= high)
        return column.mask(is_code) if is_code.any() else column

    def match_levels(self, categories: Categories) -> IntArray:
        """Return each label's level, or `UNKNOWN_LEVEL`. Unlabelled data match by code, unless more match by label."""

        def find_levels(level_by_name: dict[str, int]) -> IntArray:
            level_by_key = {normalize_label(name): level for name, level in level_by_name.items()}
            return np.array(
                [level_by_key.get(normalize_label(label), UNKNOWN_LEVEL) for label in categories.labels], np.int64
            )

        levels = {label: level for level, label in enumerate(self.levels or ())}
        by_label = find_levels(levels)
        if categories.values or not self.codes:
            return by_label
        codes = {code: level for level, code in enumerate(self.codes)}
        by_code = find_levels(codes | {MISSING_LABEL: levels.get(MISSING_LABEL, UNKNOWN_LEVEL)})
        return by_code if (by_code >= 0).sum() >= (by_label >= 0).sum() else by_label


@dataclass(frozen=True)
class Features:
    """Numbers (NaN where missing) and category codes (missing is a level), one array per variable."""

    variables: tuple[Variable, ...]
    columns: tuple[FloatArray | IntArray, ...]

    def __len__(self) -> int:
        return len(self.columns[0])

    def iter_numeric(self) -> Iterator[tuple[Variable, FloatArray]]:
        """Yield each numeric variable with its values."""
        for variable, column in zip(self.variables, self.columns, strict=True):
            if variable.levels is None:
                yield variable, np.asarray(column, np.float64)

    def iter_categorical(self) -> Iterator[tuple[Variable, Categories]]:
        """Yield each categorical variable with its categories."""
        for variable, column in zip(self.variables, self.columns, strict=True):
            if variable.levels is not None:
                yield variable, Categories(np.asarray(column, np.int64), variable.levels)

    def iter_as_categorical(self) -> Iterator[tuple[Variable, Categories]]:
        """Yield the categorical variables, then a missingness indicator for each incomplete numeric one."""
        yield from self.iter_categorical()
        for variable, values in self.iter_numeric():
            missing_mask = np.isnan(values)
            if missing_mask.any():
                yield variable, Categories(missing_mask.astype(np.int64), ("(present)", MISSING_LABEL))

    @cached_property
    def patterns(self) -> IntArray:
        """Each case's covariate pattern: a code shared by the cases that are equal on every variable."""
        pattern = np.zeros(len(self), np.int64)
        for column in self.columns:
            codes, values = pd.factorize(column, use_na_sentinel=False)
            pattern, distinct = pd.factorize(pattern * len(values) + codes)
            if len(distinct) == len(self):
                break
        return pattern

    def has_levels_outside(self, rows: BoolArray, training_rows: BoolArray) -> bool:
        """Return whether `rows` have a level that `training_rows` lack."""
        return any(
            not np.isin(categories.codes[rows], categories.codes[training_rows]).all()
            for _, categories in self.iter_categorical()
        )

    def with_codebook(self, frame: pd.DataFrame) -> Features:
        """Return the features with the user-missing ranges that `frame` declares for each variable."""

        def add_missing_ranges(variable: Variable) -> Variable:
            ranges = get_codebook_entry(frame, variable.name).get("missing", [])
            return replace(variable, missing=tuple((low, high) for low, high in ranges if isinstance(low, str | Real)))

        return Features(tuple(map(add_missing_ranges, self.variables)), self.columns) if frame.attrs else self

    def take(self, cases: BoolArray | IntArray | slice) -> Features:
        """Return the features of `cases`: a mask, an array of indices or a slice."""
        return Features(self.variables, tuple(column[cases] for column in self.columns))

    def with_column(self, index: int, values: FloatArray | IntArray) -> Features:
        """Return the features with column `index` replaced by `values`."""
        return Features(self.variables, (*self.columns[:index], values, *self.columns[index + 1 :]))

    def with_categories(self, categories_by_name: dict[str, Categories]) -> Features:
        """Return the features with those of `categories_by_name` added that they lack as categories."""
        names = {normalize_name(variable.name) for variable in self.variables if variable.levels is not None}
        new = {name: values for name, values in categories_by_name.items() if normalize_name(name) not in names}
        added = Features.from_values(dict(new), screened=False)
        return Features(self.variables + added.variables, self.columns + added.columns) if new else self

    def to_frame(self) -> pd.DataFrame:
        """Return the features as a frame, with categorical dtypes for the categorical variables."""
        frame = pd.DataFrame(
            {
                variable.name: column
                if variable.levels is None
                else pd.Categorical.from_codes(np.asarray(column, np.int64), pd.Index(variable.levels))
                for variable, column in zip(self.variables, self.columns, strict=True)
            }
        )
        # Marked as labels, so that numerals among them are never read as codes.
        entries = {
            normalize_name(variable.name): CodebookEntry(values={level: level for level in variable.levels or ()})
            for variable in self.variables
            if variable.codes
        }
        if entries:
            frame.attrs[CODEBOOK_ATTRIBUTE] = Codebook(entries)
        return frame

    @classmethod
    def from_values(cls, values_by_name: dict[str, FloatArray | Categories], screened: bool = True) -> Features:
        """Encode the columns. `screened=False` allows a level per case, as a subset of checked cases may have."""
        variables: list[Variable] = []
        columns: list[FloatArray | IntArray] = []
        for name, values in values_by_name.items():
            if isinstance(values, Categories):
                values = values.with_missing_level()
                if screened or len(values.labels) > MAX_LEVEL_COUNT:
                    check_level_count(name, values)
                variables.append(Variable(name, values.labels, int(values.count_cases().argmax()), values.values))
                columns.append(values.codes)
            else:
                variables.append(Variable(name))
                columns.append(values)
        return cls(tuple(variables), tuple(columns))

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Features:
        """Encode the numeric columns of `frame` as numbers, and all others as categories."""
        return cls.from_values(
            {
                str(name): to_float_array(column, dates=True)
                if holds_numbers(column)
                else Categories.from_column(column)
                for name, column in frame.items()
            }
        ).with_codebook(frame)

    @classmethod
    def from_schema(cls, variables: tuple[Variable, ...], frame: pd.DataFrame) -> Features:
        """Encode new cases. Columns are matched by name and levels by label or code. Others get `UNKNOWN_LEVEL`."""
        columns: list[FloatArray | IntArray] = []
        for variable in variables:
            column = variable.mask_missing_codes(get_column(frame, variable.name, "a predictor of the model"))
            columns.append(
                to_float_array(column, dates=True)
                if variable.levels is None
                else encode_levels(variable, Categories.from_column(column))
            )
        return cls(variables, tuple(columns))


# A predictor maps one variable's replacement values to a prediction per case. A factory takes the variable's index.
ColumnPredictor = Callable[[FloatArray | IntArray], FloatArray]
ColumnPredictorFactory = Callable[[int], ColumnPredictor]


def check_level_count(name: str, categories: Categories) -> None:
    """Raise `InputError` if `categories` has too many levels, overall or for its number of cases."""
    level_count = len(categories.labels)
    case_count = len(categories.codes)
    if level_count > MAX_LEVEL_COUNT or level_count > max(_ALWAYS_ALLOWED_LEVEL_COUNT, case_count / 2):
        raise InputError(
            f"Column '{name}' has {level_count:,} different values in {format_count(case_count, 'case')}, like an id "
            f"or an address. A category may have up to {MAX_LEVEL_COUNT:,} levels, with two cases a level on average. "
            "Leave the column out, group its values, or declare it with --numeric if it is a number."
        )


def encode_levels(variable: Variable, categories: Categories) -> IntArray:
    """Return each case's index in `variable.levels`, or `UNKNOWN_LEVEL`."""
    categories = categories.with_missing_level()
    return variable.match_levels(categories)[categories.codes]
