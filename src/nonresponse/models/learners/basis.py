"""The candidate columns of the additive model: a line and a curve for each number, and each category's levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features
from nonresponse.data.rounding import get_trimmed_range, round_significant
from nonresponse.models.schema import register_record

BasisMatrix = NDArray[np.float32]

_KNOT_QUANTILES = np.array([0.001, 0.01, *np.linspace(0, 1, 25)[1:-1], 0.99, 0.999])
_MAX_CURVE_COLUMNS = 18
_MAX_LEVEL_COLUMNS = 60
_MAX_MATRIX_SIZE = 20_000_000
_MIN_ROW_LIMIT = 12_000
_MIN_INTERACTING_SHARE = 0.03


@register_record("basis_table", knots="knots", values="values", terms="terms", is_interacting="is_interacting")
class BasisTable(NamedTuple):
    """One variable's columns. Those with the same entry in `terms` share a penalty.

    For a category, `knots` is None and `values` has a row for each level. For a number it has a row for each knot, to
    interpolate between, and a last row for missing values. Only `is_interacting` columns may enter products.
    """

    knots: FloatArray | None
    values: FloatArray
    terms: IntArray
    is_interacting: BoolArray

    def evaluate(self, column: FloatArray | IntArray) -> BasisMatrix:
        values = self.values.astype(np.float32)
        if self.knots is None:
            return values.take(np.asarray(column, np.int64), axis=0)
        position = np.nan_to_num(np.interp(column, self.knots, np.arange(len(self.knots))), nan=len(self.knots))
        index = position.astype(np.int64)
        slopes = np.diff(values, axis=0, append=values[-1:])
        result: BasisMatrix = slopes.take(index, axis=0)
        result *= (position - index).astype(np.float32)[:, None]
        result += values.take(index, axis=0)
        return result


@register_record("additive_basis", tables="tables")
@dataclass(frozen=True)
class AdditiveBasis:
    """A constant column, and then the centered columns of each variable. The basis does not depend on any target."""

    tables: tuple[BasisTable, ...]

    @classmethod
    def from_features(cls, features: Features, is_training: BoolArray, is_stored: bool = False) -> AdditiveBasis:
        tables = [
            _make_numeric_table(np.asarray(column[is_training], float), is_stored)
            if variable.levels is None
            else _make_level_table(np.bincount(np.asarray(column, np.int64), is_training, len(variable.levels)))
            for variable, column in zip(features.variables, features.columns, strict=True)
        ]
        return cls(tuple(tables))

    def build_matrix(self, features: Features) -> BasisMatrix:
        blocks = [table.evaluate(column) for table, column in zip(self.tables, features.columns, strict=True)]
        return np.hstack([np.ones((len(features), 1), np.float32), *blocks])

    @property
    def max_row_count(self) -> int:
        """The most rows of a matrix that should be built at once."""
        return max(_MAX_MATRIX_SIZE // len(self.variables), _MIN_ROW_LIMIT)

    def split_rows(self, row_count: int) -> list[slice]:
        return [slice(start, start + self.max_row_count) for start in range(0, max(row_count, 1), self.max_row_count)]

    @cached_property
    def variables(self) -> IntArray:
        """Each column's variable, counting from 1. The constant's is 0."""
        return np.repeat(np.arange(len(self.tables) + 1), [1, *(len(table.terms) for table in self.tables)])

    @cached_property
    def terms(self) -> IntArray:
        """Each column's term. The constant's is 0."""
        local_terms = np.concatenate([[0], *(table.terms for table in self.tables)])
        return np.unique(self.variables * (local_terms.max() + 1) + local_terms, return_inverse=True)[1]

    @cached_property
    def interacting_columns(self) -> IntArray:
        return np.flatnonzero(np.concatenate([[False], *(table.is_interacting for table in self.tables)]))


def _make_level_table(counts: NDArray[np.number]) -> BasisTable:
    shares = counts / counts.sum()
    level_count = int(np.count_nonzero(counts))
    column_count = min(level_count if level_count > 2 else level_count - 1, _MAX_LEVEL_COLUMNS)
    levels = np.argsort(-counts, kind="stable")[:column_count]
    values = (np.arange(len(counts))[:, None] == levels) - shares[levels]
    is_interacting = np.minimum(shares[levels], 1 - shares[levels]) >= _MIN_INTERACTING_SHARE
    return BasisTable(None, values, np.zeros(column_count, np.int64), is_interacting)


def _choose_knots(observed: FloatArray, is_stored: bool) -> FloatArray:
    """Return quantiles of the sorted values `observed`. If `is_stored`, they disclose no single case's value."""
    knots = np.unique(observed[np.rint(_KNOT_QUANTILES * (len(observed) - 1)).astype(np.int64)])
    if not is_stored:
        return knots
    knots = np.unique(knots.clip(*get_trimmed_range(observed, 0.0)))
    # Rounding to the first digit of the distance to the nearest knot keeps a skewed variable's knots apart.
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    scales = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=0.0)
    return np.unique([round_significant(knot, scale, 1) for knot, scale in zip(knots, scales, strict=True)])


def _make_numeric_table(column: FloatArray, is_stored: bool) -> BasisTable:
    observed = np.sort(column[~np.isnan(column)])
    knots = _choose_knots(observed, is_stored) if len(observed) else np.zeros(1)
    shapes = _make_orthogonal_shapes(knots, observed) if len(knots) > 1 else np.empty((1, 0))
    values = np.vstack([shapes, np.zeros(shapes.shape[1])])
    terms = np.minimum(np.arange(shapes.shape[1]), 1)
    is_interacting = np.arange(shapes.shape[1]) < 2
    missing_share = 1 - len(observed) / len(column)
    if 0 < missing_share < 1:
        values = np.column_stack([values, (np.arange(len(values)) == len(knots)) - missing_share])
        terms = np.append(terms, 2)
        is_interacting = np.append(is_interacting, missing_share >= _MIN_INTERACTING_SHARE)
    return BasisTable(knots, values, terms, is_interacting)


def _make_orthogonal_shapes(knots: FloatArray, observed: FloatArray) -> FloatArray:
    """Return a line and ever rougher cosines at `knots`, nearly uncorrelated over the sorted values `observed`."""
    boundaries = np.searchsorted(observed, knots[:-1] / 2 + knots[1:] / 2, "right")
    nearest_counts = np.diff(boundaries, prepend=0, append=len(observed))
    root_shares = np.sqrt(np.maximum(nearest_counts, 1) / len(observed))[:, None]
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    # The ranks resolve the dense part of a skewed variable, and the values its tail.
    position = (line + np.linspace(0, 1, len(knots))) / 2
    orders = np.arange(1, min(_MAX_CURVE_COLUMNS, len(knots) - 2) + 1)
    cosines = np.cos(np.pi * np.outer(position, orders + 1))
    shapes = np.linalg.qr(root_shares * np.column_stack([np.ones(len(knots)), line, cosines]))[0] / root_shares
    # With these scales a ridge penalizes the squared slope, which allows for steps.
    return np.asarray(shapes[:, 1:] / np.append(1.0, orders))
