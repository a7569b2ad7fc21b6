"""Basis expansions of single factors, and their products in interactions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import MISSING_LABEL
from nonresponse.data.features import Features
from nonresponse.exceptions import InputError
from nonresponse.models.linear.terms import SPLINE, Factor
from nonresponse.models.schema import register_record


@register_record("standardizer", center="center", scale="scale", has_missing_indicator="has_missing_indicator")
class Standardizer(NamedTuple):
    """Centers and scales a numeric column. A missing value becomes 0."""

    center: float
    scale: float
    has_missing_indicator: bool

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray) -> Standardizer:
        is_observed = ~np.isnan(values) & (weights > 0)
        has_missing = bool(np.isnan(values[weights > 0]).any())
        observed = values[is_observed]
        if not len(observed):
            return cls(0.0, 1.0, has_missing)
        if np.ptp(observed) == 0:
            return cls(float(observed.max()), 1.0, has_missing)
        return cls(float(observed.mean()), float(observed.std()), has_missing)

    def standardize(self, values: FloatArray) -> FloatArray:
        return np.where(np.isnan(values), 0.0, (values - self.center) / self.scale)


class TermBlock(NamedTuple):
    """The columns of one term: a row has its `values` in the columns of its cell, and 0 in all others.

    `codes` gives each row's cell, and is None without a categorical factor. `values` is None without a numeric factor.
    `is_contrast` marks the cells that contain no reference level.
    """

    codes: IntArray | None
    is_contrast: BoolArray
    values: FloatArray | None

    def multiply(self, other: TermBlock) -> TermBlock:
        """Return the block of the interaction of this term with `other`."""
        codes = other.codes if self.codes is None else self.codes
        if self.codes is not None and other.codes is not None:
            codes = self.codes * len(other.is_contrast) + other.codes
        values = other.values if self.values is None else self.values
        if self.values is not None and other.values is not None:
            values = (self.values[:, :, None] * other.values[:, None, :]).reshape(len(self.values), -1)
        return TermBlock(codes, np.outer(self.is_contrast, other.is_contrast).ravel(), values)

    def to_dense(self) -> FloatArray:
        """Return the columns of a term that has a numeric factor, omitting the reference cells."""
        assert self.values is not None
        if self.codes is None:
            return self.values
        is_in_cell = self.codes[:, None] == np.flatnonzero(self.is_contrast)
        return np.asarray(is_in_cell[:, :, None] * self.values[:, None, :]).reshape(len(is_in_cell), -1)

    def find_estimable_columns(self) -> BoolArray:
        """Return a mask of the term's design matrix columns that belong to no reference cell."""
        if self.values is None:
            return self.is_contrast
        return np.ones(self.is_contrast.sum() * self.values.shape[1], bool)


def stack_blocks(row_count: int, blocks: Sequence[TermBlock]) -> DesignMatrix:
    """Build a design matrix: the blocks with a numeric factor first, then the purely categorical ones."""
    numeric_columns = [block.to_dense() for block in blocks if block.values is not None]
    categorical_columns = [
        (block.codes, len(block.is_contrast)) for block in blocks if block.values is None and block.codes is not None
    ]
    return DesignMatrix.from_columns(row_count, numeric_columns, categorical_columns)


@register_record("numeric_basis", factor="factor", variable_index="variable_index", standardizer="scale", knots="knots")
@dataclass(frozen=True)
class NumericBasis:
    """A numeric predictor or its logarithm. With `knots`, a natural cubic spline whose first column is linear."""

    factor: Factor
    variable_index: int
    scale: Standardizer
    knots: tuple[float, ...] = ()

    @classmethod
    def from_features(
        cls, factor: Factor, variable_index: int, features: Features, weights: FloatArray
    ) -> NumericBasis:
        values = _transform_column(factor, variable_index, features)
        scale = Standardizer.from_values(values, weights)
        is_observed = ~np.isnan(values) & (weights > 0)
        if factor.function != SPLINE or not is_observed.any():
            return cls(factor, variable_index, scale)
        knots = np.unique(np.quantile(scale.standardize(values[is_observed]), np.linspace(0, 1, factor.df + 1)))
        return cls(factor, variable_index, scale, tuple(knots.tolist()))

    @property
    def labels(self) -> tuple[str, ...]:
        labels = ["line" if self.factor.function == SPLINE else ""]
        labels += [f"bend {index}" for index in range(1, len(self.knots) - 1)]
        if self.scale.has_missing_indicator:
            labels.append(MISSING_LABEL)
        return tuple(labels)

    def build_block(self, features: Features) -> TermBlock:
        values = _transform_column(self.factor, self.variable_index, features)
        linear = self.scale.standardize(values)
        columns = [linear]
        if len(self.knots) > 2:
            *other_knots, last_knot = self.knots
            last_cubic = np.maximum(linear - last_knot, 0) ** 3
            cubics = [(np.maximum(linear - knot, 0) ** 3 - last_cubic) / (last_knot - knot) for knot in other_knots]
            columns += [cubic - cubics[-1] for cubic in cubics[:-1]]
        if self.scale.has_missing_indicator:
            columns.append(np.isnan(values).astype(float))
        return TermBlock(None, np.ones(1, bool), np.column_stack(columns))


def _transform_column(factor: Factor, variable_index: int, features: Features) -> FloatArray:
    values = np.asarray(features.columns[variable_index], np.float64)
    if factor.function in ("", SPLINE):
        return values
    function, domain_limit = (np.log, 0) if factor.function == "log" else (np.log1p, -1)
    if undefined_count := np.count_nonzero(values <= domain_limit):
        raise InputError(
            f"{factor} is undefined for {format_count(undefined_count, 'case')}, in which '{factor.variable}' is "
            f"{domain_limit} or less. Use log1p() for a number with zeros, or spline(), or declare missing "
            "codes with --missing."
        )
    return np.asarray(function(values))


@register_record(
    "categorical_basis",
    factor="factor",
    variable_index="variable_index",
    labels="labels",
    label_indices="label_indices",
    reference_index="reference_index",
)
@dataclass(frozen=True)
class CategoricalBasis:
    """A categorical predictor. `label_indices` maps each of its levels to an index in `labels`."""

    factor: Factor
    variable_index: int
    labels: tuple[str, ...]
    label_indices: tuple[int, ...]
    reference_index: int

    @classmethod
    def from_features(
        cls, factor: Factor, variable_index: int, features: Features, weights: FloatArray, min_level_size: float
    ) -> CategoricalBasis:
        """Pool the levels with under `min_level_size` cases, and the next smallest if the pool is too small."""
        level_names = features.variables[variable_index].levels or ()
        counts = np.bincount(np.asarray(features.columns[variable_index], np.int64), weights > 0, len(level_names))
        is_pooled = counts < min_level_size
        if 0 < counts[is_pooled].sum() < min_level_size:
            is_pooled[np.where(is_pooled, np.inf, counts).argmin()] = True
        label_indices = np.where(is_pooled, np.count_nonzero(~is_pooled), np.cumsum(~is_pooled) - 1)
        labels = [level_names[index] for index in np.flatnonzero(~is_pooled)]
        if is_pooled.any():
            labels.append(" + ".join(level_names[index] for index in np.flatnonzero(is_pooled)))
        reference_index = int(np.argmax(np.bincount(label_indices, counts) > 0))
        return cls(factor, variable_index, tuple(labels), tuple(label_indices.tolist()), reference_index)

    def build_block(self, features: Features) -> TermBlock:
        codes = np.array(self.label_indices)[np.asarray(features.columns[self.variable_index], np.int64)]
        return TermBlock(codes, np.arange(len(self.labels)) != self.reference_index, None)


Basis = NumericBasis | CategoricalBasis


def make_basis(factor: Factor, features: Features, weights: FloatArray, min_level_size: float = 0) -> Basis:
    variable_index = [variable.name for variable in features.variables].index(factor.variable)
    if features.variables[variable_index].levels is None:
        return NumericBasis.from_features(factor, variable_index, features, weights)
    return CategoricalBasis.from_features(factor, variable_index, features, weights, min_level_size)
