"""A small version of the study in benchmarks/, on a simulated population."""

import numpy as np
import pytest

from support import FEW_TREES, run_weighting, simulate_survey


@pytest.mark.parametrize("census", [False, True])
def test_standard_errors_match_the_spread_over_repeated_surveys(census):
    population, random = simulate_survey(500 if census else 50_000), np.random.default_rng(0)
    estimates = []
    for seed in range(100):
        sample = population.sample(500, random_state=random)
        sample = sample.assign(resp=random.random(500) < sample["true_p"])
        job = {"outcomes": "true_y", "fpc": 1 if census else None, "set": FEW_TREES, "seed": seed, "jobs": 1}
        estimates.append(run_weighting(sample, **job, replicates=20).estimates.loc[0, ["estimate", "se"]].tolist())
    estimated, se = np.array(estimates).T
    # A hundred surveys give the spread to about 7%.
    assert np.sqrt(np.mean(se**2)) / estimated.std() == pytest.approx(1, abs=0.18)
    assert abs(estimated.mean() - population["true_y"].mean()) < 0.35 * estimated.std()
