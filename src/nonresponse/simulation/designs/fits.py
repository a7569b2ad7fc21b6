"""Fit each estimator to drawn samples, and measure its performance over them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtri

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.models.linear.binary import MIN_RELIABLE_PROPENSITY, detect_separation
from nonresponse.simulation.designs import kernels
from nonresponse.simulation.designs.populations import LogitPopulation

_MEASURES = ("bias", "se", "rmse", "coverage", "feasible_percent")
PERFORMANCE_COLUMNS = (*_MEASURES, *(f"{name}_mc_se" for name in _MEASURES), "separated_percent", "samples")
# The last Newton step is still taken, which leaves an error of under a tenth of this in any linear predictor.
_TOLERANCE = 1e-4
_FIT_KINDS = {"plain": kernels.PLAIN, "corrected": kernels.PLAIN, "weighted": kernels.WEIGHTED, "firth": kernels.FIRTH}


class SampleFits(NamedTuple):
    """Arrays indexed by sample, estimator and coefficient. `estimates` is NaN where a fit is infeasible."""

    estimates: FloatArray
    standard_errors: FloatArray
    is_separated: BoolArray


def fit_samples(
    population: LogitPopulation, plan: SamplingPlan, samples: IntArray, estimators: Sequence[str]
) -> SampleFits:
    """Fit each of `estimators` to each row of unit indices in `samples`."""
    matrix = population.matrix
    outcome = population.outcome
    fit_kinds = [_FIT_KINDS[name] for name in estimators]
    # The plain fit is always needed, because it detects separation.
    is_kind_requested = np.isin(range(kernels.FIT_KIND_COUNT), [kernels.PLAIN, *fit_kinds])
    status, coefficients, covariances = kernels.fit_samples(
        matrix.dense,
        matrix.onehot_indices,
        outcome,
        plan.cells.codes,
        1 / plan.probabilities,
        samples,
        population.is_estimable,
        population.coefficients,
        is_kind_requested,
        _TOLERANCE,
        MIN_RELIABLE_PROPENSITY,
    )
    for sample_index in np.flatnonzero(status == kernels.UNDETERMINED).tolist():
        rows = samples[sample_index]
        is_separated = detect_separation(matrix.take(rows), outcome[rows], np.ones(len(rows)), population.is_estimable)
        status[sample_index] = kernels.SEPARATED if is_separated else kernels.FINITE
    transform = population.raw_transform
    estimates = np.einsum("ksj,ij->ski", coefficients[fit_kinds], transform)
    variances = np.einsum("ksij,ij->ski", transform @ covariances[fit_kinds], transform)
    for estimator_index, name in enumerate(estimators):
        is_infeasible = status == kernels.ALIASED if name == "firth" else status != kernels.FINITE
        estimates[is_infeasible, estimator_index] = np.nan
        if name == "corrected" and plan.cells.response_codes.any():
            sample_prevalence = plan.expected_counts[plan.cells.response_codes == 1].sum() / plan.expected_counts.sum()
            estimates[:, estimator_index, 0] -= logit(sample_prevalence) - logit(outcome.mean())
    return SampleFits(estimates, np.sqrt(np.maximum(variances, 0)), status == kernels.SEPARATED)


def compute_performance(fits: SampleFits, true_coefficients: FloatArray) -> FloatArray:
    """Return the `PERFORMANCE_COLUMNS` over the feasible fits, indexed by estimator, coefficient and column."""
    errors = np.moveaxis(fits.estimates - true_coefficients, 0, -1)
    margins = ndtri(0.975) * np.moveaxis(fits.standard_errors, 0, -1)
    sample_count = len(fits.is_separated)
    is_feasible = ~np.isnan(errors)
    feasible_count = is_feasible.sum(axis=-1)

    def compute_mean_and_se(values: FloatArray | BoolArray) -> tuple[FloatArray, FloatArray]:
        mean = np.where(is_feasible, values, 0).sum(axis=-1) / feasible_count
        squares = np.where(is_feasible, values - mean[..., None], 0) ** 2
        return mean, np.sqrt(squares.sum(axis=-1) / (feasible_count - 1) / feasible_count)

    with np.errstate(divide="ignore", invalid="ignore"):
        bias, bias_mc_se = compute_mean_and_se(errors)
        mse, mse_mc_se = compute_mean_and_se(errors**2)
        _, variance_mc_se = compute_mean_and_se((errors - bias[..., None]) ** 2)
        coverage, coverage_mc_se = compute_mean_and_se(np.abs(errors) <= margins)
        se = bias_mc_se * np.sqrt(feasible_count)
        rmse = np.sqrt(mse)
        feasible_share = feasible_count / sample_count
        columns = {
            "bias": bias,
            "bias_mc_se": bias_mc_se,
            "se": se,
            "se_mc_se": variance_mc_se / (2 * se),
            "rmse": rmse,
            "rmse_mc_se": mse_mc_se / (2 * rmse),
            "coverage": coverage,
            "coverage_mc_se": coverage_mc_se,
            "feasible_percent": 100 * feasible_share,
            "feasible_percent_mc_se": 100 * np.sqrt(feasible_share * (1 - feasible_share) / sample_count),
            "separated_percent": np.full(bias.shape, 100 * fits.is_separated.mean()),
            "samples": np.full(bias.shape, sample_count),
        }
    return np.stack([columns[name] for name in PERFORMANCE_COLUMNS], axis=-1)
