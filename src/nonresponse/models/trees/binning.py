"""Encode features as the small integer codes that the tree kernels take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.data.features import Features, Variable
from nonresponse.models.bins import MAX_FOREST_BINS, compute_bin_codes, compute_bin_edges
from nonresponse.models.schema import register_record

_MAX_UNSORTED_CASES = 150_000
_MAX_SORT_COLUMNS = 16


@dataclass(frozen=True)
class BinnedFeatures:
    """Bin codes as `codes[column, case]`. In a numeric column, 0 is missing and other codes increase with the value."""

    codes: NDArray[np.uint16]
    code_counts: IntArray
    is_ordered: BoolArray

    def take(self, rows: IntArray, columns: IntArray | slice = slice(None)) -> BinnedFeatures:
        codes = self.codes[columns].take(rows, axis=1)
        return BinnedFeatures(codes, self.code_counts[columns], self.is_ordered[columns])

    @cached_property
    def cache_friendly_layout(self) -> tuple[IntArray | slice, NDArray[np.uint16]]:
        """An order of the cases, and the codes in that order.

        Large samples are sorted by their codes, so that the cases of a node share cache lines.
        """
        if self.codes.shape[1] <= _MAX_UNSORTED_CASES:
            return slice(None), self.codes
        sort_columns = np.argsort(self.code_counts, kind="stable")[:_MAX_SORT_COLUMNS]
        order = np.lexsort(self.codes[sort_columns[::-1]])
        return order, self.codes.take(order, axis=1)


@register_record("feature_binner", edges="edges")
@dataclass(frozen=True)
class FeatureBinner:
    """The upper bin edges of each numeric variable, and None for each categorical variable."""

    edges: tuple[FloatArray | None, ...]

    @classmethod
    def from_features(cls, features: Features, max_bins: int = MAX_FOREST_BINS) -> FeatureBinner:
        edges = {variable: compute_bin_edges(values, max_bins) for variable, values in features.iter_numeric()}
        return cls(tuple(edges.get(variable) for variable in features.variables))

    def transform(self, features: Features) -> BinnedFeatures:
        return BinnedFeatures(*self.encode(features, np.uint16))

    def encode(self, features: Features, dtype: type[np.generic]) -> tuple[NDArray[Any], IntArray, BoolArray]:
        """Return the fields of `BinnedFeatures`, with codes of type `dtype`."""
        codes = np.empty((len(self.edges), len(features)), dtype)
        for index, (edges, column) in enumerate(zip(self.edges, features.columns, strict=True)):
            codes[index] = compute_bin_codes(column, edges)
        is_ordered = np.array([edges is not None for edges in self.edges])
        return codes, self.count_codes(features.variables), is_ordered

    def count_codes(self, variables: tuple[Variable, ...]) -> IntArray:
        """Return the number of possible codes of each variable."""
        pairs = zip(self.edges, variables, strict=True)
        return np.array([len(variable.levels or ()) if edges is None else len(edges) + 2 for edges, variable in pairs])


@dataclass(frozen=True)
class RankedFeatures:
    """Like `BinnedFeatures`, with a code per distinct value: code k of a numeric column is `values[column][k - 1]`."""

    codes: NDArray[np.uint32]
    code_counts: IntArray
    is_ordered: BoolArray
    values: tuple[FloatArray, ...]

    @classmethod
    def from_features(cls, features: Features) -> RankedFeatures:
        distinct = {variable: np.unique(values[~np.isnan(values)]) for variable, values in features.iter_numeric()}
        edges = tuple(distinct[variable][:-1] if variable in distinct else None for variable in features.variables)
        values = tuple(distinct.get(variable, np.empty(0)) for variable in features.variables)
        return cls(*FeatureBinner(edges).encode(features, np.uint32), values)
