"""Bias within the two arms of a simulated panel, whose dropout depends on earlier answers in opposite ways.

Errors are those of the last wave's mean, against the arm's mean with nobody missing, in standard errors of a simple
random sample of the arm's respondents.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import nonresponse as nr

PERSON_COUNT = 1500
WAVE_COUNT = 3


def compute_errors(seed: int) -> dict[str, list[float]]:
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(seed)
    age, noise, level = rng.normal(size=(3, PERSON_COUNT))
    arm = rng.choice(["a", "b"], PERSON_COUNT)
    answers = 0.4 * age + level + 0.7 * rng.normal(size=(WAVE_COUNT, PERSON_COUNT))
    stays = rng.random(answers.shape) < special.expit(1.2 + 0.4 * np.where(arm == "a", 1, -1) * answers)
    responded = np.vstack([np.ones(PERSON_COUNT, bool), np.logical_and.accumulate(stays[:-1])])
    people = pd.DataFrame({"id": range(PERSON_COUNT), "arm": arm, "age": age, "noise": noise})
    waves = [people.assign(wave=wave, y=answers[wave])[responded[wave]] for wave in range(WAVE_COUNT)]
    job = {"id": "id", "predictors": ["arm", "age", "noise"], "outcomes": "y", "models": "logit", "updating": "off"}
    weights = {"none": responded[-1] * 1.0}
    for name, by in (("default", []), ("default-by", ["arm"])):
        table = nr.panel(pd.concat(waves, ignore_index=True), **job, by=by, replicates=0, jobs=1).weights
        weights[name] = table["weight"][table["wave"] == table["wave"].max()].to_numpy()
    y = answers[-1]
    return {
        name: [
            (np.average(y[mask], weights=values[mask]) - y[mask].mean())
            / y[mask].std()
            * responded[-1, mask].sum() ** 0.5
            for mask in (arm == "a", arm == "b")
        ]
        for name, values in weights.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    runs = Parallel(n_jobs=-1)(delayed(compute_errors)(seed) for seed in range(parser.parse_args().samples))
    for name in runs[0]:
        errors = np.array([run[name] for run in runs])
        print(f"{name}: bias {np.sqrt(np.mean(errors.mean(axis=0) ** 2)):.2f}, RMSE {np.sqrt(np.mean(errors**2)):.2f}")


if __name__ == "__main__":
    main()
