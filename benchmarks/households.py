"""Measure the bias after inverse weighting when whole households respond or not. The data are simulated.

With --replicates, also compare the standard errors with the true standard deviation.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import nonresponse as nr

MODELS = {name: name for name in ("forest", "bart", "boosting", "ctree", "chaid", "mob", "cart")}
MODELS["external"] = HistGradientBoostingClassifier(max_iter=30, max_depth=3)
JOB = {"response": "responded", "predictors": "a,b,c,street,age,sex", "outcomes": "y", "method": "inverse", "jobs": 1}


def simulate_households(household_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate households of one to five people. Only `a` and `b` affect response and `y`."""
    frame = pd.DataFrame(rng.normal(size=(household_count, 3)), columns=list("abc"))
    frame = frame.assign(home=range(household_count), street=rng.integers(60, size=household_count).astype(str))
    frame["responded"] = rng.random(household_count) < expit(0.15 + 0.8 * frame["a"] + 0.5 * (frame["b"] > 0))
    people = frame.loc[frame.index.repeat(rng.integers(1, 6, household_count))].reset_index(drop=True)
    return people.assign(
        age=rng.uniform(18, 80, len(people)),
        sex=rng.choice(["female", "male"], len(people)),
        y=people["a"] + 0.5 * (people["b"] > 0) + rng.normal(size=len(people)),
    )


def evaluate_model(name: str, psu: str | None, options: argparse.Namespace) -> str:
    runs = []
    for seed in range(options.samples):
        sample = simulate_households(options.homes, np.random.default_rng(seed))
        result = nr.weight(
            sample, **JOB, model=MODELS[name], set=options.set, psu=psu, replicates=options.replicates, seed=seed
        )
        unadjusted = sample["y"][sample["responded"]].mean()
        runs.append((*result.estimates.iloc[0][["estimate", "se"]], unadjusted, sample["y"].mean()))
    estimate, se, unadjusted, full_sample_mean = np.array(runs, float).T
    remaining_bias = (estimate - full_sample_mean) / np.mean(unadjusted - full_sample_mean)
    standard_error = remaining_bias.std(ddof=1) / np.sqrt(len(remaining_bias))
    line = f"bias left {remaining_bias.mean():.0%} (standard error {standard_error:.1%})"
    return f"{line}, SE / spread {np.sqrt(np.mean(se**2)) / estimate.std(ddof=1):.2f}" if options.replicates else line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--set", action="append", default=[], help="a parameter of the models, as key=value")
    for option, default in {"homes": 800, "samples": 30, "replicates": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.models:
        for psu in ["home"] if options.replicates else ["home", None]:
            print(f"{name}, {'with' if psu else 'without'} --psu: {evaluate_model(name, psu, options)}", flush=True)
