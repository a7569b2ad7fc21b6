"""Compare the standard errors of stepwise weights with the empirical ones. Usage: python stepwise.py [SAMPLES]"""

import sys

import numpy as np

import nonresponse as nr
from nonresponse.models.linear.stepwise import StepwiseLogit

from populations import MECHANISM, load_nhanes, simulate_response


def compare_standard_errors(
    sample_count: int, sample_size: int = 1500, replicate_count: int = 20, replicated_sample_count: int = 25
) -> None:
    """Weight by inverse propensities. Only the first `replicated_sample_count` samples get standard errors."""
    population = load_nhanes()
    rng = np.random.default_rng(0)
    settings = {"predictors": ["Age", "Gender", "Race1", "Education", "Poverty"], "outcomes": population.outcomes}
    settings |= {"response": "responded", "numeric": population.outcomes, "model": StepwiseLogit(), "method": "inverse"}
    estimates = []
    standard_errors = []
    for sample_index in range(sample_count):
        sample = simulate_response(population, MECHANISM, rng.integers(len(population.people), size=sample_size), rng)
        if sample_index < replicated_sample_count:
            standard_errors.append(
                nr.weight(sample, **settings, replicates=replicate_count, seed=sample_index).estimates["se"]
            )
        responded = sample["responded"] == 1
        propensity = StepwiseLogit().fit(sample[settings["predictors"]], responded).propensity_[responded]
        estimates.append(np.average(sample.loc[responded, population.outcomes], axis=0, weights=1 / propensity))
    ratios = np.sqrt(np.mean(np.square(standard_errors), axis=0)) / np.std(estimates, axis=0, ddof=1)
    print(
        "Estimated over empirical standard error:",
        dict(zip(population.outcomes, ratios.round(2).tolist(), strict=True)),
    )


if __name__ == "__main__":
    compare_standard_errors(int(sys.argv[1]) if sys.argv[1:] else 200)
