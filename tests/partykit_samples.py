"""Simulated samples with numeric and categorical predictors and ties.

Run this file with an output directory to write them for models/trees/single/partykit.R.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SIZES = [400, 900, 1500, 2500, 700, 1200, 2000, 1000]
REGRESSORS = ["age", "age,sex", "none", "age,income", "income", "age,tenure", "age", "none"]


def simulate_mixed_sample(seed):
    """Return predictors and response. RandomState's streams are the same in every NumPy version."""
    n = SIZES[seed % len(SIZES)]
    rng = np.random.RandomState(seed)
    X = pd.DataFrame(
        {
            "age": rng.randint(18, 85, n),
            "income": np.exp(rng.normal(0, 0.6, n)).round(1),
            "density": rng.normal(size=n).round(2),
            "calls": rng.poisson(2, n),
            "sex": rng.choice(["female", "male"], n),
            "tenure": rng.choice(["own", "rent", "other"], n, p=[0.5, 0.3, 0.2]),
            "region": rng.choice(list("abcdefg"), n, p=[0.3, 0.2, 0.2, 0.15, 0.1, 0.04, 0.01]),
        }
    )
    effect_sizes = rng.uniform(0.6, 1.4, 5)
    region_effects = dict(zip("abcdefg", rng.normal(0, 0.6, 7), strict=True))
    log_odds = (
        effect_sizes[0] * (X["age"] - 50) / 25 * np.where(X["tenure"] == "rent", -0.5, 1)
        + effect_sizes[1] * (X["density"] > 0.4)
        - effect_sizes[2] * (X["calls"] > 2) * X["income"]
        + effect_sizes[3] * 0.5 * (X["sex"] == "female")
        + effect_sizes[4] * X["region"].map(region_effects)
    )
    return X, (rng.random_sample(n) < expit(log_odds)).astype(int).to_numpy()


if __name__ == "__main__":
    for seed in range(int(sys.argv[2]) if len(sys.argv) > 2 else len(SIZES)):
        X, y = simulate_mixed_sample(seed)
        X.assign(y=y, regressors=REGRESSORS[seed % len(SIZES)]).to_csv(
            Path(sys.argv[1]) / f"{seed:03}.csv", index=False
        )
