"""Predictive mean matching: choose a donor for each missing answer, by chained regressions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import ndtri

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._runtime.parallel import single_threaded_blas
from nonresponse._runtime.progress import track_progress
from nonresponse.data.columns import Categories, ColumnValues, is_answered
from nonresponse.data.features import Features
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.items.models import predict_answer_log_odds, take_values
from nonresponse.weighting.methods.outcome_models import OutcomeModels
from nonresponse.weighting.methods.stage_data import StageInput

CANDIDATE_COUNT = 5
CYCLE_COUNT = 10
# In donors, on standardized numbers and on levels.
_RIDGE = 1.0
_KNOTS = (-0.67, 0.0, 0.67)
_MAX_SCORE_COUNT = 6
# Relative to scores with a spread of at most 1. Without it, all equal cases would get the same few candidates.
_TIE_BREAKING_NOISE = 1e-7


@dataclass(frozen=True)
class ImputedItem:
    """An outcome that is missing wherever it was not `asked`, with the `features` that predict it."""

    name: str
    values: ColumnValues
    asked: BoolArray
    features: Features

    @property
    def recipients(self) -> IntArray:
        return np.flatnonzero(self.asked & ~is_answered(self.values))


class _Columns:
    """Regression columns, in the form that `DesignMatrix.from_columns` takes."""

    def __init__(self) -> None:
        self.numeric: list[FloatArray] = []
        self.categorical: list[tuple[IntArray, int]] = []

    def add(self, values: ColumnValues, *, has_spline: bool = False) -> None:
        """Add categories, or normal scores. Being missing is a level of its own."""
        if isinstance(values, Categories):
            self.categorical.append((values.codes + 1, len(values.labels) + 1))
            return
        is_missing = np.isnan(values)
        scores = np.nan_to_num(values)
        self.numeric += [scores, *(np.minimum(scores, knot) for knot in _KNOTS if has_spline)]
        if is_missing.any():
            self.numeric.append(is_missing.astype(float))


def _to_normal_scores(values: ColumnValues) -> ColumnValues:
    """Return the normal quantiles of the ranks of numeric `values`, on which outliers have no leverage."""
    if isinstance(values, Categories):
        return values
    ranks = pd.Series(values).rank().to_numpy()
    return np.asarray(ndtri(ranks / (np.count_nonzero(~np.isnan(values)) + 1)))


class _ItemMatcher:
    """Draws the donors of one item. `source_rows` has each case's own row, or else its current donor's."""

    def __init__(self, item: ImputedItem, weights: FloatArray, seed: int, jobs: int | None) -> None:
        self.scores = _to_normal_scores(item.values)
        self.recipients = item.recipients
        self.source_rows = np.arange(len(weights))
        self._donors = np.flatnonzero(is_answered(item.values) & (weights > 0))
        self._weights = weights[self._donors] / weights[self._donors].mean()
        self._columns = _Columns()
        if not len(self.recipients):
            return
        for _, numbers in item.features.iter_numeric():
            self._columns.add(_to_normal_scores(numbers), has_spline=True)
        for _, categories in item.features.iter_categorical():
            self._columns.add(categories)
        if np.ptp(weights) > 0:
            self._columns.add(_to_normal_scores(weights))
        if item.features.variables and len(self._donors) >= MIN_RESPONDENT_COUNT:
            self._add_predictions(item, weights * item.asked, seed, jobs)

    def _add_predictions(self, item: ImputedItem, weights: FloatArray, seed: int, jobs: int | None) -> None:
        """Add predictions of the answer and of answering, which bring in the predictors' interactions."""
        answered = is_answered(item.values)
        inputs = StageInput(weights, weights, answered, (weights > 0).astype(float))
        outcomes = {item.name: take_values(self.scores, np.flatnonzero(answered))}
        self._columns.numeric += OutcomeModels(item.features, outcomes, answered, inputs, seed, jobs).predict(inputs)
        for log_odds in predict_answer_log_odds(item.features, inputs, seed, jobs):
            self._columns.add(_to_normal_scores(log_odds), has_spline=True)

    def draw_donors(self, others: list[_ItemMatcher], rng: np.random.Generator) -> None:
        """Draw a donor for each recipient, given the current values of the `others`."""
        points = self._predict(others)
        points += rng.normal(0, _TIE_BREAKING_NOISE, points.shape)
        ranks = list(range(1, min(CANDIDATE_COUNT, len(self._donors)) + 1))
        candidates = KDTree(points[self._donors]).query(points[self.recipients], ranks)[1]
        # The least of exponential variates over the weights is a draw with probability proportional to weight.
        choices = (rng.exponential(size=candidates.shape) / self._weights[candidates]).argmin(axis=1)
        self.source_rows[self.recipients] = self._donors[candidates[np.arange(len(choices)), choices]]

    def _predict(self, others: list[_ItemMatcher]) -> FloatArray:
        """Return each case's predicted score or, for a category, the main components of its predicted shares."""
        columns = _Columns()
        for other in others:
            columns.add(take_values(other.scores, other.source_rows))
        numeric = self._columns.numeric + columns.numeric
        matrix = DesignMatrix.from_columns(
            len(self.source_rows), numeric, self._columns.categorical + columns.categorical
        )
        donor_matrix = matrix.take(self._donors)
        ridge = np.append(0.0, np.full(matrix.column_count - 1, _RIDGE))
        inverse = donor_matrix.compute_inverse_gram(self._weights, np.ones(len(ridge), bool), ridge)
        scores = take_values(self.scores, self._donors)
        targets = (
            [scores.codes == level for level in range(len(scores.labels))]
            if isinstance(scores, Categories)
            else [scores]
        )
        predictions = np.column_stack(
            [matrix @ (inverse @ donor_matrix.compute_totals(self._weights * target)) for target in targets]
        )
        if len(targets) == 1:
            return predictions
        components = np.linalg.eigh(np.cov(predictions[self._donors].T))[1][:, ::-1]
        return np.asarray(predictions @ components[:, : min(len(targets) - 1, _MAX_SCORE_COUNT)])


@single_threaded_blas
def match_donors(items: list[ImputedItem], weights: FloatArray, seed: int, jobs: int | None) -> list[IntArray]:
    """Return, for each item, the row that each case takes its value from: its own, unless it is a recipient."""
    rng = np.random.default_rng([seed, 24])
    matchers = [_ItemMatcher(item, weights, seed, jobs) for item in track_progress(items, "Predicting", len(items))]
    incomplete = [matcher for matcher in matchers if len(matcher.recipients)]
    complete = [matcher for matcher in matchers if not len(matcher.recipients)]
    for index, matcher in enumerate(incomplete):
        matcher.draw_donors(complete + incomplete[:index], rng)
    # Each item then conditions on all the others, which is what keeps their correlations.
    cycle_count = CYCLE_COUNT if len(incomplete) > 1 else 0
    for _ in track_progress(range(cycle_count), "Matching donors", cycle_count):
        for matcher in incomplete:
            matcher.draw_donors([other for other in matchers if other is not matcher], rng)
    return [matcher.source_rows for matcher in matchers]
