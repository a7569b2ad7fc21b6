"""The base class of the adjustment methods, and the limit on a factor that they share."""

from abc import ABC, abstractmethod

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.suppression import format_case_count
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.methods.stage_data import AdjustmentFactors, BlockFactors, StageBlock, StageInput

_MAX_FACTOR_OVER_MEDIAN = 7


class AdjustmentMethod(ABC):
    """Turn propensities into factors: `fit` for the full sample, then `transform_block` for the replicates.

    `limit` is the largest factor: `max_factor`, or else a value that `fit` derives from the data.
    """

    limit: float

    def __init__(self, max_factor: float | None) -> None:
        self.max_factor = max_factor

    @abstractmethod
    def fit(self, inputs: StageInput, propensity: FloatArray, findings: Findings) -> AdjustmentFactors:
        """Return the full sample's factors."""

    @abstractmethod
    def transform_block(self, block: StageBlock, propensity: FloatArray) -> BlockFactors:
        """Return the factors of a block of replicates, given a row of propensities for each."""

    @abstractmethod
    def describe(self) -> str:
        """Return the sentences for the report's methods section."""

    def fit_limit(self, inputs: StageInput, factors: FloatArray) -> None:
        """Set `limit` well above the median factor, and above any factor that enough respondents share."""
        sorted_factors = np.sort(factors[inputs.respondent_weights > 0])
        has_enough = len(sorted_factors) >= MIN_RESPONDENT_COUNT
        supported_factor = float(sorted_factors[-MIN_RESPONDENT_COUNT]) if has_enough else 0.0
        median_limit = _MAX_FACTOR_OVER_MEDIAN * float(np.median(sorted_factors))
        self.limit = self.max_factor or max(median_limit, 2 * supported_factor)

    def get_feasible_limits(self, block: StageBlock) -> FloatArray:
        """Return a column of `limit`, raised above a replicate's mean factor, since the total must be kept."""
        return np.maximum(self.limit, block.mean_factors * (1.001 if self.max_factor else 1.5))

    def cap_factors(self, block: StageBlock, factors: FloatArray) -> FloatArray:
        """Rescale `factors` so that the respondents' weights sum to the target total and none exceeds the limit."""
        limits = self.get_feasible_limits(block)
        return cap_adjustment_factors(factors, block.respondent_weights, block.target_totals, limits)

    def report_capped_factors(self, inputs: StageInput, factors: FloatArray, findings: Findings) -> None:
        limit = self.get_feasible_limits(inputs.to_block()).item()
        capped_count = np.count_nonzero((factors >= limit * (1 - 1e-6)) & (inputs.respondent_weights > 0))
        if capped_count:
            findings.add_warning(
                FindingCode.FACTORS_CAPPED,
                f"The adjustment factor was held at its limit of {limit:.3g} for {format_case_count(capped_count)} of "
                "the respondents, and the others make up the total. --max-factor changes the limit.",
            )


def cap_adjustment_factors(
    factors: FloatArray, weights: FloatArray, target_totals: FloatArray, limits: FloatArray
) -> FloatArray:
    """Rescale each row of `factors` to give `weights` its target total, with no factor above its limit."""
    capped = factors * (target_totals / np.vecdot(weights, factors)[:, None])
    for row in np.flatnonzero(capped.max(axis=1) > limits[:, 0]):
        limit = limits[row, 0]
        scaled = capped[row]
        is_capped = np.zeros(len(scaled), bool)
        while (exceeds_limit := (scaled > limit) & (weights[row] > 0)).any():
            is_capped |= exceeds_limit
            remaining_total = target_totals[row, 0] - limit * (weights[row] @ is_capped)
            scale = remaining_total / (weights[row] @ (factors[row] * ~is_capped))
            scaled = np.where(is_capped, limit, factors[row] * scale)
        capped[row] = np.minimum(scaled, limit)
    return np.asarray(capped)
