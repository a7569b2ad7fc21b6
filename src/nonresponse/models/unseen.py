"""Scores values that a model was not trained on by averaging its predictions over the training distribution."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.parallel import split_into_blocks
from nonresponse.data.features import Features, Variable
from nonresponse.data.rounding import get_trimmed_range, round_significant

# A row's unseen columns are enumerated if they have at most this many combinations of training values.
MAX_EXACT_COMBINATIONS = 64
QUADRATURE_POINT_COUNT = 32
_REFERENCE_ROW_COUNT = 16
_ROWS_PER_BLOCK = 4096

# Maps features to an array whose last axis is the rows.
ScoreFunction = Callable[[Features], FloatArray]


def compute_marginal(variable: Variable, column: FloatArray | IntArray) -> FloatArray:
    """Return the distribution of `column` as two rows: the values and their shares.

    A numeric column is represented by rounded quantiles, so that a model file holds no single case's value.
    """
    if variable.levels is None:
        values, counts = np.unique(_compute_rounded_quantiles(np.asarray(column, float)), return_counts=True)
        return make_marginal(values, counts)
    counts = np.bincount(np.asarray(column, np.int64))
    return make_marginal(np.flatnonzero(counts), counts[counts > 0])


def make_marginal(values: FloatArray | IntArray, counts: FloatArray | IntArray) -> FloatArray:
    """Stack `values` and their normalized `counts`."""
    return np.array([values, counts / counts.sum()], float)


def is_valid_marginal(variable: Variable, marginal: FloatArray) -> bool:
    """Check the shares, and the level codes, which the kernels use as unchecked indices."""
    values, shares = marginal
    has_valid_values = variable.levels is None or np.isin(values, np.arange(len(variable.levels))).all()
    return bool(has_valid_values and (shares >= 0).all() and np.isclose(shares.sum(), 1))


def _get_midpoints(count: int) -> FloatArray:
    return (np.arange(count) + 0.5) / count


def _compute_rounded_quantiles(column: FloatArray) -> FloatArray:
    observed = np.sort(column[~np.isnan(column)])
    if not len(observed):
        return np.array([np.nan])
    low, high = get_trimmed_range(observed, 0.01)
    indices = (_get_midpoints(QUADRATURE_POINT_COUNT) * len(observed)).astype(int)
    quantiles = observed[indices].clip(low, high)
    return np.array([round_significant(value, min(abs(value), high - low)) for value in quantiles.tolist()])


def _get_quantiles(marginal: FloatArray, count: int) -> FloatArray:
    """Return a systematic sample of `count` values, in the order of `marginal`."""
    values, shares = marginal
    return np.asarray(values[np.searchsorted(np.cumsum(shares), _get_midpoints(count))])


def _shuffle_points(points: FloatArray, column_index: int) -> FloatArray:
    """Permute each column's points differently, and identically in every call, which gives a Latin hypercube."""
    return np.random.default_rng(column_index).permutation(points)


class Marginalizer:
    """Finds unseen values and integrates them out. A row's result does not depend on the other rows.

    A value is unseen if it is a level outside its variable's entry in `marginals`, or a missing number in a variable
    whose `has_missing` is false. `score` is the model's prediction for rows with no unseen value.
    """

    def __init__(
        self,
        variables: tuple[Variable, ...],
        marginals: Sequence[FloatArray],
        has_missing: BoolArray,
        score: ScoreFunction,
    ) -> None:
        self._variables = variables
        self._marginals = marginals
        self._has_missing = has_missing
        self._score = score
        self._points_by_column: dict[int, FloatArray] = {}

    def find_unseen(self, features: Features) -> BoolArray:
        """Return a mask of the unseen values, with shape (columns, rows)."""
        is_unseen = np.zeros((len(self._variables), len(features)), bool)
        for index, (variable, column) in enumerate(zip(self._variables, features.columns, strict=True)):
            if variable.levels is not None:
                # The extra entry is that of `UNKNOWN_LEVEL`, which is -1.
                is_unseen_level = np.ones(len(variable.levels) + 1, bool)
                is_unseen_level[self._marginals[index][0].astype(np.int64)] = False
                is_unseen[index] = is_unseen_level[np.asarray(column, np.int64)]
            elif not self._has_missing[index]:
                is_unseen[index] = np.isnan(column)
        return is_unseen

    def average(self, features: Features, score: ScoreFunction) -> FloatArray:
        """Apply `score`, averaging it over the training values wherever a row has an unseen value."""
        if not self.find_unseen(features).any():
            return score(features)
        means = []
        for block in split_into_blocks(len(features), _ROWS_PER_BLOCK):
            expanded, row_indices, shares = self.expand(features.take(np.arange(block.start, block.stop)))
            first_indices = np.searchsorted(row_indices, np.arange(len(block)))
            means.append(np.add.reduceat(score(expanded) * shares, first_indices, axis=-1))
        return np.concatenate(means, axis=-1)

    def expand(self, features: Features) -> tuple[Features, IntArray, FloatArray]:
        """Replace each row that has unseen values by copies that have training values.

        Returns the copies, their ascending indices in `features`, and their shares, which sum to 1 for each row.
        """
        copies, row_indices, shares = zip(*self._expand_by_pattern(features), strict=True)
        order = np.argsort(np.concatenate(row_indices), kind="stable")
        columns = tuple(np.concatenate(parts)[order] for parts in zip(*(copy.columns for copy in copies), strict=True))
        return Features(features.variables, columns), np.concatenate(row_indices)[order], np.concatenate(shares)[order]

    def impute(self, features: Features) -> Features:
        """Replace each unseen value by the training value whose effect is nearest the mean effect."""
        is_unseen = self.find_unseen(features)
        for index in np.flatnonzero(is_unseen.any(axis=1)).tolist():
            values, shares = self._get_support(index)
            effects = self._compute_effects(index)
            column = features.columns[index].copy()
            column[is_unseen[index]] = values[np.abs(effects - shares @ effects).argmin()]
            features = features.with_column(index, column)
        return features

    def _expand_by_pattern(self, features: Features) -> Iterator[tuple[Features, IntArray, FloatArray]]:
        is_unseen = self.find_unseen(features)
        # Sorting rows by all columns is slow, and most columns have no unseen value.
        affected_columns = np.flatnonzero(is_unseen.any(axis=1))
        patterns, pattern_indices = np.unique(is_unseen[affected_columns], axis=1, return_inverse=True)
        for pattern_index, pattern in enumerate(patterns.T):
            rows = np.flatnonzero(pattern_indices == pattern_index)
            column_indices = affected_columns[pattern].tolist()
            points, shares = self._make_quadrature(column_indices)
            row_indices = rows.repeat(len(shares))
            copies = features.take(row_indices)
            for index, values in zip(column_indices, points, strict=True):
                copies.columns[index][:] = np.tile(values, len(rows))
            yield copies, row_indices, np.tile(shares, len(rows))

    def _make_quadrature(self, column_indices: list[int]) -> tuple[list[FloatArray], FloatArray]:
        """Return each column's value at each point, and the points' shares."""
        supports = [self._get_support(index) for index in column_indices]
        if prod(support.shape[1] for support in supports) > MAX_EXACT_COMBINATIONS:
            points = [self._get_stratified_points(index) for index in column_indices]
            return points, np.full(QUADRATURE_POINT_COUNT, 1 / QUADRATURE_POINT_COUNT)
        value_grids = np.meshgrid(*(values for values, _ in supports))
        share_grids = np.meshgrid(*(shares for _, shares in supports))
        return [grid.ravel() for grid in value_grids], np.ravel(np.prod(share_grids, axis=0))

    def _get_support(self, column_index: int) -> FloatArray:
        marginal = self._marginals[column_index]
        return np.asarray(marginal[:, marginal[1] > 0])

    def _get_stratified_points(self, column_index: int) -> FloatArray:
        if column_index not in self._points_by_column:
            # Sorting by effect makes a systematic sample of the levels nearly exact.
            order = np.argsort(self._compute_effects(column_index).round(12), kind="stable")
            points = _get_quantiles(self._get_support(column_index)[:, order], QUADRATURE_POINT_COUNT)
            self._points_by_column[column_index] = _shuffle_points(points, column_index)
        return self._points_by_column[column_index]

    def _compute_effects(self, column_index: int) -> FloatArray:
        """Return the mean prediction for the reference rows at each training value of one column."""
        values = self._get_support(column_index)[0]
        rows = self._reference_rows.take(np.tile(np.arange(_REFERENCE_ROW_COUNT), len(values)))
        rows.columns[column_index][:] = values.repeat(_REFERENCE_ROW_COUNT)
        return np.asarray(self._score(rows).reshape(len(values), -1).mean(axis=1))

    @cached_property
    def _reference_rows(self) -> Features:
        """Synthetic rows that follow the marginals."""
        columns = []
        for index, variable in enumerate(self._variables):
            points = _shuffle_points(_get_quantiles(self._get_support(index), _REFERENCE_ROW_COUNT), index)
            columns.append(points if variable.levels is None else points.astype(np.int64))
        return Features(self._variables, tuple(columns))
