"""Partition a frame into sampling cells: the strata, crossed with the response in a choice-based design."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.decimals import count_decimals, format_fixed
from nonresponse._runtime.messages import format_count, format_list
from nonresponse.data.columns import Categories, ColumnValues, format_row_numbers, is_answered
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.design.selection import StratifiedSampler
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

MAX_CELL_COUNT = 20_000


@dataclass(frozen=True)
class BandingRule:
    """How a numeric stratifier is cut into `band_count` bands: at equal distances or at quantiles."""

    band_count: int
    method: Literal["width", "quantile"]

    @property
    def equalized_quantity(self) -> str:
        """The word that completes "bands of equal" in a message."""
        return "width" if self.method == "width" else "size"

    def compute_cuts(self, values: FloatArray) -> FloatArray:
        """Return the distinct interior cut points for `values`, which has no NaN."""
        fractions = np.linspace(0, 1, self.band_count + 1)[1:-1]
        if self.method == "width":
            return np.unique(values.min() + np.ptp(values) * fractions)
        return np.unique(np.quantile(values, fractions))


@dataclass(frozen=True)
class SamplingCells:
    """The non-empty cells of a frame. `codes` has each unit's cell, and `response_codes` each cell's response.

    The cells are sorted by response.
    """

    codes: IntArray
    labels: tuple[str, ...]
    response_codes: IntArray

    @classmethod
    def from_categories(cls, unit_count: int, strata: dict[str, Categories], response: dict[str, Categories]) -> Self:
        """Cross `strata` with `response`, which has at most one item. The keys are the names used in labels."""
        variables = response | strata
        codes = np.zeros(unit_count, np.int64)
        for categories in variables.values():
            codes = pd.factorize(codes * len(categories.labels) + categories.codes, sort=True)[0]
            if codes.max() >= MAX_CELL_COUNT:
                raise InputError(
                    f"The design has over {MAX_CELL_COUNT:,} cells, which is the limit. Use fewer --strata."
                )
        representatives = np.empty(codes.max() + 1, np.int64)
        representatives[codes] = np.arange(unit_count)
        labels = tuple(_format_cell_label(variables, unit_index) for unit_index in representatives.tolist())
        response_codes = np.zeros_like(representatives)
        for categories in response.values():
            response_codes = categories.codes[representatives]
        return cls(codes, labels, response_codes)

    @cached_property
    def sampler(self) -> StratifiedSampler:
        return StratifiedSampler(self.codes, len(self.labels))

    @property
    def sizes(self) -> IntArray:
        """The number of units in each cell."""
        return self.sampler.sizes

    def compute_standard_deviations(self, values: FloatArray) -> FloatArray:
        """Return the standard deviation of `values` in each cell, which is 0 for a cell with one unit."""
        return np.asarray(pd.Series(values).groupby(self.codes).std().fillna(0))


def _format_cell_label(variables: dict[str, Categories], unit_index: int) -> str:
    parts = []
    for name, categories in variables.items():
        label = categories.labels[categories.codes[unit_index]]
        parts.append(f"{name}: {label}" if len(variables) > 1 else label)
    return "; ".join(parts) or "all"


def read_frame_response(column: pd.Series) -> Categories:
    """Return `column` as categories. Raise `InputError` if a value is missing."""
    categories = Categories.from_column(column)
    is_missing = categories.codes < 0
    if is_missing.any():
        raise InputError(
            f"The response '{column.name}' must be known for the whole frame, but is missing in "
            f"{format_row_numbers(column, is_missing)}. Leave those rows out, or give them a value."
        )
    return categories


def read_strata(
    columns: TypedColumns, names: list[str], banding: BandingRule, findings: Findings
) -> dict[str, Categories]:
    """Return the columns `names` as strata, and report missing values and the cut points of numeric columns."""
    strata = {}
    for name in names:
        values = columns.get_values(name, "named in --strata", np.arange(len(columns.frame)), few_values_are_codes=True)
        has_value = is_answered(values)
        missing_count = np.count_nonzero(~has_value)
        if missing_count:
            findings.add_note(
                FindingCode.MISSING_STRATIFIER,
                f"'{name}' is missing for {format_count(missing_count, 'unit')}, which got a level of their own.",
            )
        if not isinstance(values, Categories) and has_value.any():
            _report_bands(name, values[has_value], banding, findings)
        strata[name] = to_strata(values, banding)
    return strata


def to_strata(values: ColumnValues, banding: BandingRule) -> Categories:
    """Convert `values` to strata. Numbers are cut into bands, and missing values form a separate stratum."""
    if isinstance(values, Categories):
        return values.with_missing_level()
    is_missing = np.isnan(values)
    cuts = np.empty(0) if is_missing.all() else banding.compute_cuts(values[~is_missing])
    # Bands are numbered, because a cut point could be a single unit's value.
    labels = tuple(f"band {index + 1}" for index in range(len(cuts) + 1))
    return Categories(np.where(is_missing, -1, np.searchsorted(cuts, values)), labels).with_missing_level()


def _report_bands(name: str, values: FloatArray, banding: BandingRule, findings: Findings) -> None:
    cuts = banding.compute_cuts(values)
    sizes = np.bincount(np.searchsorted(cuts, values), minlength=len(cuts) + 1)
    message = f"'{name}' was cut into {format_count(len(sizes), 'band')} of equal {banding.equalized_quantity}"
    # Cut points that depend on a few extreme units would disclose their values.
    if min(sizes[0], sizes[-1]) >= MIN_DISCLOSED_COUNT:
        decimals = count_decimals(np.diff([values.min(), *cuts]).mean(), 2)
        message += f", at about {format_list(format_fixed(cut, decimals) for cut in cuts)}."
    elif banding.method == "width":
        message += ". An end band is nearly empty; --band-cuts quantile evens them out."
    else:
        message += "."
    if (values % 1 == 0).all():
        message += f" If its values are codes, --categorical {name} makes each a stratum."
    findings.add_note(FindingCode.STRATIFIER_BANDED, message)
