"""Encode a weighting study's population once, and draw samples from it."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.case_columns import read_predictors
from nonresponse.data.columns import Categories, ColumnValues, is_answered
from nonresponse.data.features import Features
from nonresponse.data.suppression import is_small, suppress_rows
from nonresponse.data.typed import TypedColumns
from nonresponse.estimation.disclosure import find_revealed_subsets
from nonresponse.estimation.outcome_summary import report_outcome_types
from nonresponse.estimation.plan import read_outcome
from nonresponse.estimation.statistics import RatioEstimator
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.simulation.weighting.mechanisms import ResponseMechanism

MAX_OUTCOME_LEVEL_COUNT = 100


class SimulatedSample(NamedTuple):
    """A sample's `rows` in the population, who `responded`, and the `seed` of its models and replicates."""

    rows: IntArray
    responded: BoolArray
    seed: int


def draw_sample(mechanism: ResponseMechanism, size: int, seed: int, sample_index: int) -> SimulatedSample:
    """Draw a simple random sample of `size`, and simulate its response under `mechanism`."""
    # All mechanisms get the same rows. Adding a mechanism or more samples changes no other draw.
    sampling_rng = np.random.default_rng([seed, 8, sample_index])
    rows = np.sort(sampling_rng.choice(len(mechanism.propensity), size, replace=False))
    response_rng = np.random.default_rng([seed, 9, sample_index, crc32(mechanism.name.encode())])
    responded = response_rng.random(size) < mechanism.propensity[rows]
    return SimulatedSample(rows, responded, int(response_rng.integers(2**31)))


class MeanEstimator:
    """Estimate each numeric outcome's mean and each categorical outcome's shares, among the cases with a value.

    `counts` and `is_share` have, for each estimand, the number of those cases and whether it is a proportion.
    """

    def __init__(self, outcomes: dict[str, ColumnValues]) -> None:
        self._estimators = [_make_mean_estimator(values) for values in outcomes.values()]
        level_counts = [estimator.level_count for estimator in self._estimators]
        is_binary = [np.isin(estimator.numerator, (0, 1)).all() for estimator in self._estimators]
        self.is_share = np.repeat(is_binary, level_counts)
        self.counts = np.repeat([is_answered(values).sum() for values in outcomes.values()], level_counts)

    def __call__(self, weights: FloatArray) -> FloatArray:
        return np.concatenate([estimator(weights) for estimator in self._estimators])

    def compute_unit_variances(self) -> FloatArray:
        """Return the variance of one case's value, for each estimand."""
        variances = [
            estimator.compute_srs_variance(estimator.denominator, estimator.denominator)
            for estimator in self._estimators
            if estimator.denominator is not None
        ]
        return np.asarray(np.concatenate(variances) * self.counts)


@dataclass(frozen=True)
class StudyPopulation:
    """The encoded predictors and outcomes of all `size` members of a population."""

    size: int
    predictors: dict[str, ColumnValues]
    outcomes: dict[str, ColumnValues]

    @classmethod
    def from_columns(
        cls, columns: TypedColumns, predictor_names: list[str], outcome_names: list[str], findings: Findings
    ) -> Self:
        """Read and validate the named predictors and outcomes."""
        rows = np.arange(len(columns.frame))
        predictors = read_predictors(columns, predictor_names, None, rows, findings)
        # This validates the predictors once, so that the samples need no screening.
        Features.from_values(predictors)
        outcomes = {name: read_outcome(columns, name, rows, findings) for name in outcome_names}
        report_outcome_types(columns, outcomes, findings)
        for name, values in outcomes.items():
            _check_outcome(name, values)
        _report_missing_outcomes(outcomes, findings)
        return cls(len(rows), predictors, outcomes)

    def take_features(self, rows: IntArray) -> Features:
        """Return the predictors of `rows`, encoded as `weight` would encode a file of only those rows."""
        predictors = {name: _drop_empty_levels(_take_rows(values, rows)) for name, values in self.predictors.items()}
        return Features.from_values(predictors, screened=False)

    def take_outcomes(self, rows: IntArray) -> dict[str, ColumnValues]:
        """Return the outcomes of `rows`."""
        return {name: _take_rows(values, rows) for name, values in self.outcomes.items()}

    def find_suppressed_outcomes(self) -> set[tuple[str, str]]:
        """Return the outcome and level of each true value that would reveal a small count."""
        suppressed: set[tuple[str, str]] = set()
        for name, values in self.outcomes.items():
            if isinstance(values, Categories):
                suppressed |= {(name, level) for level in compress(values.labels, suppress_rows(values.count_cases()))}
                continue
            subsets = [is_answered(values), *find_revealed_subsets(values, is_answered(values))]
            if is_small(np.sum(subsets, axis=1)).any():
                suppressed.add((name, ""))
        return suppressed

    def compute_true_values(self) -> pd.DataFrame:
        """Return a row for each mean or share, with its `truth` and the `variance` of one person's value."""
        means = MeanEstimator(self.outcomes)
        labels = [
            (name, level)
            for name, values in self.outcomes.items()
            for level in (values.labels if isinstance(values, Categories) else ("",))
        ]
        table = pd.DataFrame(labels, columns=["outcome", "level"])
        return table.assign(truth=means(np.ones(self.size)), variance=means.compute_unit_variances())


def _make_mean_estimator(values: ColumnValues) -> RatioEstimator:
    domain_codes = np.where(is_answered(values), 0, -1)
    ones = np.ones(len(domain_codes))
    if isinstance(values, Categories):
        return RatioEstimator(domain_codes, 1, values.codes, len(values.labels), ones, ones)
    return RatioEstimator(domain_codes, 1, np.zeros_like(domain_codes), 1, np.nan_to_num(values), ones)


def _take_rows(values: ColumnValues, rows: IntArray) -> ColumnValues:
    return replace(values, codes=values.codes[rows]) if isinstance(values, Categories) else values[rows]


def _drop_empty_levels(values: ColumnValues) -> ColumnValues:
    if not isinstance(values, Categories):
        return values
    is_present = values.count_cases() > 0
    # The appended -1 maps the missing code to itself.
    new_codes = np.append(np.cumsum(is_present) - 1, -1)
    return Categories(new_codes[values.codes], tuple(compress(values.labels, is_present)))


def _check_outcome(name: str, values: ColumnValues) -> None:
    if isinstance(values, Categories):
        distinct_count = len(values.labels)
        if distinct_count > MAX_OUTCOME_LEVEL_COUNT:
            raise InputError(
                f"The outcome '{name}' has {distinct_count:,} levels. Group them into {MAX_OUTCOME_LEVEL_COUNT} or "
                "fewer."
            )
    else:
        distinct_count = len(np.unique(values[is_answered(values)]))
    if distinct_count < 2:
        raise InputError(f"The outcome '{name}' is the same for everyone, so it cannot be biased.")


def _report_missing_outcomes(outcomes: dict[str, ColumnValues], findings: Findings) -> None:
    missing_counts = {name: int(np.count_nonzero(~is_answered(values))) for name, values in outcomes.items()}
    incomplete_names = [name for name, count in missing_counts.items() if count]
    if incomplete_names:
        findings.add_note(
            FindingCode.MISSING_POPULATION_OUTCOMES,
            f"Up to {format_count(max(missing_counts.values()), 'person', 'people')} in the population lack "
            f"{format_quoted_list(incomplete_names)}. The true values and the estimates are of those who have a value.",
        )
