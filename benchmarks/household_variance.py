"""Decomposes the bootstrap variance of inverse weights when households respond as one. The data are simulated.

Each replicate is refitted with two seeds. Variances are printed as multiples of the estimates' true variance.
"""

import argparse
from typing import NamedTuple

import numpy as np
from households import JOB, simulate_households
from scipy.stats import norm

import nonresponse as nr
from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.features import Features
from nonresponse.findings import Findings
from nonresponse.models.base import PropensityModel
from nonresponse.weighting.methods.inverse import InversePropensity
from nonresponse.weighting.methods.stage_data import StageInput

RESAMPLE_COUNT = 200


class SampleResult(NamedTuple):
    """Deviations are from the full sample, with a row a replicate. `deviations` has a column a seed."""

    estimate: float
    complete_mean: float
    complete_variance: float
    deviations: FloatArray
    complete_deviations: FloatArray


def simulate_sample(model: PropensityModel, household_count: int, replicate_count: int, seed: int) -> SampleResult:
    rng = np.random.default_rng(seed)
    sample = simulate_households(household_count, rng)
    features = Features.from_frame(sample[str(JOB["predictors"]).split(",")])
    household, responded, outcome = (sample[name].to_numpy() for name in ("home", "responded", "y"))
    ones = np.ones(len(sample))
    full_sample = StageInput(ones, ones, responded, ones, None, household)
    model.set_params(random_state=seed).fit_encoded(features, full_sample.get_training_data())
    method = InversePropensity(None)
    factors = method.fit(full_sample, model.propensity_, Findings()).values
    estimate = np.average(outcome, weights=responded * factors)

    refit = model.make_replicate_refitter(features, refit_trees=True)
    deviations = np.empty((replicate_count, 2))
    complete_deviations = np.empty(replicate_count)
    for index in range(replicate_count):
        draws = rng.integers(household_count, size=household_count - 1)
        weights = np.bincount(draws, minlength=household_count)[household] * household_count / len(draws)
        complete_deviations[index] = np.average(outcome, weights=weights) - outcome.mean()
        for seed_index in range(2):
            replicate = StageInput(weights, weights, responded, weights, 2 * index + seed_index, household)
            factors = method(
                replicate, np.where(weights > 0, refit(replicate.get_training_data()), model.propensity_)
            ).values
            deviations[index, seed_index] = np.average(outcome, weights=weights * responded * factors) - estimate
    complete_variance = np.sum(np.bincount(household, outcome - outcome.mean()) ** 2) / len(sample) ** 2
    return SampleResult(estimate, outcome.mean(), complete_variance, deviations, complete_deviations)


def estimate_variance(values: FloatArray, control: FloatArray, control_variance: float) -> float:
    """Return the variance of `values`, with a control variate of known variance to reduce simulation error."""
    slope = np.cov(values, control)[0, 1] / control.var(ddof=1)
    return float(slope**2 * control_variance + np.var(values - slope * control, ddof=1))


def decompose_variance(results: list[SampleResult]) -> dict[str, float]:
    estimates, complete_means, complete_variances, deviations, complete_deviations = map(
        np.array, zip(*results, strict=True)
    )
    control_variance = complete_variances.mean()
    true_variance = estimate_variance(estimates, complete_means, control_variance)
    monte_carlo = np.mean(np.diff(deviations) ** 2) / 2
    seed_means = deviations.mean(axis=2)
    errors = seed_means - complete_deviations
    shift = np.mean(errors.mean(axis=1) ** 2 - errors.var(axis=1, ddof=1) / errors.shape[1])
    # Averaging over two seeds removed half of the Monte Carlo variance.
    total = estimate_variance(seed_means.ravel(), complete_deviations.ravel(), control_variance)
    total += errors.mean() ** 2 + monte_carlo / 2
    bias = np.mean(estimates - complete_means)
    margin = norm.ppf(0.975) * np.sqrt(total)
    return {
        "SE / spread": np.sqrt(total / true_variance),
        "Monte Carlo variance": monte_carlo / true_variance,
        "squared common shift": shift / true_variance,
        "remaining variance": (total - monte_carlo - shift) / true_variance,
        "bias / spread": bias / np.sqrt(true_variance),
        "coverage, normal approximation": np.diff(norm.cdf([-margin, margin], bias, np.sqrt(true_variance))).item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["forest", "bart"], default="forest")
    parser.add_argument("--trees", type=int, help="n_estimators; by default the model's own")
    for option, default in {"homes": 400, "samples": 1000, "replicates": 2}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    if options.replicates < 2:
        parser.error("--replicates must be at least 2")
    # BART's cross-fitted propensities do not depend on n_chains.
    model = nr.Forest(n_jobs=1) if options.model == "forest" else nr.BART(n_chains=1, n_jobs=1)
    if options.trees:
        model.set_params(n_estimators=options.trees)
    results = [simulate_sample(model, options.homes, options.replicates, seed) for seed in range(options.samples)]
    resamples = np.random.default_rng(0).integers(len(results), size=(RESAMPLE_COUNT, len(results)))
    resampled = [decompose_variance([results[index] for index in indices]) for indices in resamples]
    for name, value in decompose_variance(results).items():
        print(f"{name}: {value:.3f} (standard error {np.std([figures[name] for figures in resampled]):.3f})")


if __name__ == "__main__":
    main()
