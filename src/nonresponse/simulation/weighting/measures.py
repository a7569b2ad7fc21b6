"""Compute a weighting study's performance measures, and their Monte Carlo errors, from each sample's estimates."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray, safe_divide

MC_SE_SUFFIX = "_mc_se"
_MODEL_MEASURES = ("correlation", "same_class", "stable_class")


class MonteCarloEstimate(NamedTuple):
    """A simulated quantity and its Monte Carlo standard error."""

    value: FloatArray
    se: FloatArray

    def take_square_root(self) -> MonteCarloEstimate:
        """Return the square root, with its standard error by the delta method."""
        root = np.sqrt(self.value)
        return MonteCarloEstimate(root, safe_divide(self.se, 2 * root))


def estimate_mean(values: FloatArray) -> MonteCarloEstimate:
    """Average `values` over the samples on its first axis, ignoring NaN."""
    is_missing = np.isnan(values)
    count = np.sum(~is_missing, axis=0).astype(float)
    mean = safe_divide(np.nansum(values, axis=0), count)
    deviations = np.where(is_missing, 0, values - mean)
    # Some measures are already squares, so squaring the deviations could overflow.
    deviation_norm = np.hypot.reduce(np.abs(deviations), axis=0)
    return MonteCarloEstimate(mean, safe_divide(deviation_norm, np.sqrt(count * np.abs(count - 1))))


def _to_columns(measures: dict[str, MonteCarloEstimate]) -> dict[str, FloatArray]:
    columns = {}
    for name, estimate in measures.items():
        columns[name] = estimate.value.ravel()
        columns[name + MC_SE_SUFFIX] = estimate.se.ravel()
    return columns


class PerformanceMeasures:
    """The performance of each weighting under one mechanism.

    The arrays in `outputs` are indexed by sample, weighting and, where applicable, estimand. `truth` has a row for each
    estimand, and `labels` a row for each weighting.
    """

    def __init__(self, outputs: dict[str, FloatArray], truth: pd.DataFrame, labels: pd.DataFrame) -> None:
        self._outputs = outputs
        self._truth = truth
        self._labels = labels
        estimates = outputs["estimate"]
        sample_count = len(estimates)
        unit_variance = truth["variance"].to_numpy()
        self._srs_variance = unit_variance / outputs["answers"].mean(axis=0)
        # A sample's mean under full response is unbiased, so errors against it give the bias without sampling noise.
        self._nonresponse_errors = estimates - outputs["complete"]
        self._standardized_errors = self._nonresponse_errors / np.sqrt(unit_variance / outputs["answers"])
        self._squared_errors = (estimates - truth["truth"].to_numpy()) ** 2
        bessel_factor = sample_count / (sample_count - 1) if sample_count > 1 else np.nan
        self._squared_deviations = (estimates - estimates.mean(axis=0)) ** 2 * bessel_factor
        self._model_columns = _to_columns({name: estimate_mean(outputs[name]) for name in _MODEL_MEASURES})

    def build_results(self) -> pd.DataFrame:
        """Return a row for each weighting and estimand."""
        estimated_variances = self._outputs["variance"]
        measures = {
            "bias": estimate_mean(self._nonresponse_errors),
            "standardised_bias": estimate_mean(self._standardized_errors),
            "se": estimate_mean(self._squared_deviations).take_square_root(),
            "estimated_se": estimate_mean(estimated_variances).take_square_root(),
            "deff": estimate_mean(self._squared_deviations / self._srs_variance),
            "estimated_deff": estimate_mean(estimated_variances / self._srs_variance),
            "mse": estimate_mean(self._squared_errors),
            "coverage": self._estimate_coverage(),
        }
        table = self._labels.assign(**self._model_columns).merge(self._truth, how="cross")
        table = table.assign(**_to_columns(measures))
        leading_names = table.columns.drop([*self._model_columns, "variance"])
        return table[[*leading_names, *self._model_columns]]

    def build_summary(self) -> pd.DataFrame:
        """Return a row for each weighting, averaged over the outcomes. `mse_gap` is paired with the best weighting."""
        # Each outcome has the same total weight, however many levels it has.
        level_counts = self._truth.groupby("outcome")["outcome"].transform("size").to_numpy()
        weights = 1 / (level_counts * self._truth["outcome"].nunique())
        bias = estimate_mean(self._standardized_errors)
        relative_errors = (self._squared_errors / self._srs_variance) @ weights
        best_index = relative_errors.mean(axis=0).argmin()
        measures = {
            "rms_bias": MonteCarloEstimate(np.sqrt(bias.value**2 @ weights), np.sqrt(bias.se**2 @ weights)),
            "deff": estimate_mean((self._squared_deviations / self._srs_variance) @ weights),
            "relative_mse": estimate_mean(relative_errors),
            "mse_gap": estimate_mean(relative_errors - relative_errors[:, [best_index]]),
            "coverage": estimate_mean(self._outputs["covered"] @ weights),
        }
        return self._labels.assign(**_to_columns(measures), **self._model_columns)

    def _estimate_coverage(self) -> MonteCarloEstimate:
        sample_count = len(self._outputs["covered"])
        coverage = self._outputs["covered"].mean(axis=0)
        # The Agresti-Coull adjustment keeps the standard error of a coverage of 100% above 0.
        adjusted = (coverage * sample_count + 2) / (sample_count + 4)
        return MonteCarloEstimate(coverage, np.sqrt(adjusted * (1 - adjusted) / sample_count))
