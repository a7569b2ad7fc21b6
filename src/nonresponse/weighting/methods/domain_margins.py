"""Margins that balance the predicted outcomes within domains, and their ridges.

A domain's mean has the error (imbalance of the prediction + weighted residuals) / size. Summed over the outcomes and
domains, its expected square is least if a margin's ridge is the outcomes' total residual variance, times the number of
domains that are protected, times the domain's share of the sample. So a few named domains get firm margins, and the
predictors' many levels get soft ones.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.columns import Categories
from nonresponse.data.features import Features, Variable
from nonresponse.data.frames import normalize_name
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.weighting.methods.stage_data import StageInput


class _MarginLimits(NamedTuple):
    min_domain_share: float
    min_respondents_per_margin: int
    max_count: int
    max_value_count: int


_FIRM_LIMITS = _MarginLimits(0.0, 10, 120, 40_000_000)
_SOFT_LIMITS = _MarginLimits(0.1, 40, 24, 4_000_000)


class DomainMargin(NamedTuple):
    """The target `target_index`, centered among the cases whose `codes` equal `level`, and 0 for the others."""

    codes: IntArray
    level: int
    target_index: int
    ridge: float

    def build_column(self, targets: Sequence[FloatArray], weights: FloatArray) -> FloatArray:
        is_member = self.codes == self.level
        target = targets[self.target_index]
        mean = np.sum(weights * target * is_member) / (np.sum(weights * is_member) or 1)
        return np.asarray((target - mean) * is_member)


class DomainMarginSelector:
    """Choose margins for `targets`. Of too many, it keeps those that the adjustment `factors` leave most imbalanced."""

    def __init__(
        self, inputs: StageInput, factors: FloatArray, targets: Sequence[FloatArray], residual_variance: float
    ) -> None:
        self.inputs = inputs
        self.targets = targets
        self.residual_variance = residual_variance
        weight_errors = inputs.respondent_weights * factors - inputs.target_weights
        values = np.array([np.ones(len(factors)), *targets])
        self._summands = np.vstack([values * inputs.target_weights, values * weight_errors])

    def select_firm_margins(self, domains: dict[str, Categories]) -> list[DomainMargin]:
        return self._select_margins([domain.codes for domain in domains.values()], _FIRM_LIMITS)

    def select_soft_margins(self, features: Features, domains: dict[str, Categories]) -> list[DomainMargin]:
        """Return margins for the larger levels, or the tertile groups, of the predictors that are not `domains`."""
        domain_keys = set(map(normalize_name, domains))
        partitions = [
            codes
            for variable, codes in _iter_partitions(features)
            if variable.levels is None or normalize_name(variable.name) not in domain_keys
        ]
        return self._select_margins(partitions, _SOFT_LIMITS)

    def _select_margins(self, partitions: list[IntArray], limits: _MarginLimits) -> list[DomainMargin]:
        inputs = self.inputs
        domains: list[tuple[IntArray, int]] = []
        sums = []
        for codes in partitions:
            levels = _find_domain_levels(codes, inputs, limits.min_domain_share)
            domains += [(codes, int(level)) for level in levels]
            sums.append(np.array([np.bincount(codes, summand)[levels] for summand in self._summands]))
        if not domains:
            return []
        totals, errors = np.split(np.hstack(sums), 2)
        sizes = totals[0]
        losses = (errors[1:] - errors[0] * totals[1:] / sizes) ** 2 / sizes
        ridges = self.residual_variance * len(domains) * sizes / inputs.target_total
        supported_count = np.count_nonzero(inputs.respondent_weights) // limits.min_respondents_per_margin
        count = min(limits.max_count, supported_count, limits.max_value_count // len(inputs.weights))
        selected = np.sort(np.argsort(-losses, axis=None, kind="stable")[:count])
        margins = []
        for target_index, domain_index in zip(*np.unravel_index(selected, losses.shape), strict=True):
            codes, level = domains[domain_index]
            margins.append(DomainMargin(codes, level, int(target_index), ridges[domain_index]))
        return margins


def make_predictor_targets(features: Features, inputs: StageInput) -> list[FloatArray]:
    """Return indicators of the predictors' larger levels, which stand in for outcomes where there are none."""
    return [
        (codes == level).astype(float)
        for _, codes in _iter_partitions(features)
        for level in _find_domain_levels(codes, inputs, _SOFT_LIMITS.min_domain_share)
    ]


def _iter_partitions(features: Features) -> Iterator[tuple[Variable, IntArray]]:
    yield from ((variable, categories.codes) for variable, categories in features.iter_categorical())
    yield from ((variable, _cut_at_tertiles(values)) for variable, values in features.iter_numeric())


def _find_domain_levels(codes: IntArray, inputs: StageInput, min_share: float) -> IntArray:
    """Return the levels that have over `min_share` of the weight, though not all of it, and enough respondents."""
    level_weights = np.bincount(codes, inputs.target_weights)
    respondent_counts = np.bincount(codes, inputs.respondent_weights > 0)
    is_domain = (level_weights > min_share * inputs.target_total) & (respondent_counts >= MIN_RESPONDENT_COUNT)
    return np.flatnonzero(is_domain & (np.count_nonzero(level_weights) > 1))


def _cut_at_tertiles(values: FloatArray) -> IntArray:
    """Return each value's tertile group, or 3 if it is missing."""
    is_missing = np.isnan(values)
    cuts = [0.0] if is_missing.all() else np.quantile(values[~is_missing], [1 / 3, 2 / 3], method="inverted_cdf")
    return np.where(is_missing, 3, np.searchsorted(cuts, values))
