"""The predictors' margins that the respondents can be raked to."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse.data.columns import Categories
from nonresponse.data.features import Features
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT, find_sparse_levels
from nonresponse.models.linear.bases import Standardizer

_RESPONDENTS_PER_KNOT = 150
_MAX_KNOT_COUNT = 3


class BalancingMargins:
    """The columns of the balancing problem.

    `pooled_levels` names the levels with too few respondents for a margin of their own, and `winsorized_variables`
    the numeric variables that had outliers among the nonrespondents.
    """

    def __init__(self, features: Features, weights: FloatArray, responded: BoolArray) -> None:
        self.case_count = len(features)
        self.numeric_columns: list[FloatArray] = []
        self.categorical_columns: list[tuple[NDArray[np.uint16], int]] = []
        self.pooled_levels: list[str] = []
        self.winsorized_variables: list[str] = []
        is_respondent = responded & (weights > 0)
        supported_knot_count = int(is_respondent.sum()) // (MIN_RESPONDENT_COUNT * len(features.variables))
        max_knot_count = min(_MAX_KNOT_COUNT, supported_knot_count)
        for variable, values in features.iter_numeric():
            self._add_numeric(variable.name, values, weights, is_respondent, max_knot_count)
        for variable, categories in features.iter_as_categorical():
            self._add_categorical(variable.name, categories, responded, weights > 0)

    def build_matrix(self, predictions: Sequence[FloatArray]) -> DesignMatrix:
        numeric_columns = [*self.numeric_columns, *predictions]
        return DesignMatrix.from_columns(self.case_count, numeric_columns, self.categorical_columns)

    def share_unrepresented(self, totals: FloatArray) -> FloatArray:
        """In each row of `totals`, share a variable's last column, of unrepresented cases, among its levels."""
        start = totals.shape[1] - sum(level_count for _, level_count in self.categorical_columns)
        for _, level_count in self.categorical_columns:
            level_totals = totals[:, start : start + level_count]
            if level_totals[:, -1].any():
                level_totals[:, :-1] *= totals[:, :1] / level_totals[:, :-1].sum(axis=1, keepdims=True)
                level_totals[:, -1] = 0
            start += level_count
        return totals

    def _add_numeric(
        self, name: str, values: FloatArray, weights: FloatArray, is_respondent: BoolArray, max_knot_count: int
    ) -> None:
        is_known = ~np.isnan(values)
        respondent_values = values[is_known & is_respondent]
        if len(respondent_values) < MIN_RESPONDENT_COUNT:
            return
        # No weighting of the respondents can represent a value far outside their range.
        lower_limit = 2 * respondent_values.min() - respondent_values.max()
        upper_limit = 2 * respondent_values.max() - respondent_values.min()
        if ((values < lower_limit) | (values > upper_limit))[weights > 0].any():
            self.winsorized_variables.append(name)
            values = np.clip(values, lower_limit, upper_limit)
        standardized = Standardizer.from_values(values, weights).standardize(values)
        knots = _choose_knots(standardized[is_known & is_respondent], max_knot_count)
        self.numeric_columns.append(standardized)
        self.numeric_columns += [np.minimum(standardized, knot) * is_known for knot in knots]

    def _add_categorical(self, name: str, categories: Categories, responded: BoolArray, has_weight: BoolArray) -> None:
        counts = categories.count_cases(responded & has_weight)
        is_sparse = find_sparse_levels(categories, responded, has_weight)
        is_rare = (counts < MIN_RESPONDENT_COUNT) & (categories.count_cases(has_weight) > 0)
        is_pooled = is_rare & ~is_sparse
        self.pooled_levels += [f"{name} = {categories.labels[level]}" for level in np.flatnonzero(is_pooled)]
        # Dropping a rare level would not free it, since the total and the other levels would still determine it.
        pool_level = is_pooled.argmax() if counts[is_pooled].sum() >= MIN_RESPONDENT_COUNT else counts.argmax()
        merged_level = np.where(is_sparse, counts.argmax(), np.where(is_rare, pool_level, np.arange(len(counts))))
        kept_levels, new_codes = np.unique(merged_level, return_inverse=True)
        if len(kept_levels) > 1:
            is_unrepresented = is_sparse[categories.codes] & ~responded
            codes = np.where(is_unrepresented, len(kept_levels), new_codes[categories.codes])
            self.categorical_columns.append((codes.astype(np.uint16), len(kept_levels) + 1))


def _choose_knots(values: FloatArray, max_count: int) -> list[float]:
    """Return the knots of a linear spline, through which a variable's distribution is matched as well as its mean."""
    count = min(max_count, len(values) // _RESPONDENTS_PER_KNOT)
    knots = np.unique(np.quantile(values, np.arange(1, count + 1) / (count + 1), method="inverted_cdf"))
    return [knot for knot in knots if np.minimum((values < knot).sum(), (values > knot).sum()) >= MIN_RESPONDENT_COUNT]
