"""Standard errors against the true spread, and coverage of 95% intervals, under several designs.

Figures are averages over four outcomes. Populations are real; samples and response are simulated.
"""

import argparse
import logging
from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import nonresponse as nr

from populations import POPULATIONS, DrawnSample, draw_clustered_sample, simulate_response

SAMPLE_SIZE = 2000
SMALL_POPULATION_SIZE = 2500


def draw_simple_sample(people: pd.DataFrame, rng: np.random.Generator) -> DrawnSample:
    return DrawnSample(rng.integers(len(people), size=SAMPLE_SIZE), np.arange(len(people)), {})


def make_fraction_sampler(share: float) -> Callable[[pd.DataFrame, np.random.Generator], DrawnSample]:
    def draw_sample(people: pd.DataFrame, rng: np.random.Generator) -> DrawnSample:
        population = np.random.default_rng(0).choice(len(people), SMALL_POPULATION_SIZE, replace=False)
        return DrawnSample(
            rng.choice(population, int(share * SMALL_POPULATION_SIZE), replace=False), population, {"fpc": share}
        )

    return draw_sample


DESIGNS = {
    "simple": draw_simple_sample,
    "clustered": draw_clustered_sample,
    "half": make_fraction_sampler(0.5),
    "80%": make_fraction_sampler(0.8),
    "census": make_fraction_sampler(1),
}
RECIPES = {
    "default": {"replicates": 100},
    "forest, inverse": {"model": "forest", "method": "inverse", "replicates": 20},
    "logit, inverse": {"model": "logit", "method": "inverse", "replicates": 100},
    "logit, classes": {"model": "logit", "method": "classes", "replicates": 100},
    "default, jackknife": {"variance": "jackknife"},
    "forest, inverse, jackknife": {"model": "forest", "method": "inverse", "variance": "jackknife"},
    "whole chain": {
        "replicates": 100,
        "nonrespondent": "0,2",
        "respondent": 1,
        "unknown": 3,
        "stage": "contact=2",
        "trim": 3,
    },
}
PEAK = "complex: age peak, interactions"
SIMPLE = "simple: age, sex, race"
CROSSED = "complex: crossed effects"
SCENARIOS = [
    ("default", "simple", "NHANES", PEAK),
    ("default", "census", "NHANES", PEAK),
    ("default", "clustered", "NHANES", PEAK),
    ("default", "half", "NHANES", SIMPLE),
    ("default", "80%", "BRFSS", CROSSED),
    ("default", "clustered", "BRFSS", "simple: age, schooling"),
    ("forest, inverse", "simple", "NHANES", PEAK),
    ("forest, inverse", "clustered", "BRFSS", CROSSED),
    ("forest, inverse", "census", "NHANES", SIMPLE),
    ("logit, inverse", "census", "NHANES", SIMPLE),
    ("logit, classes", "half", "NHANES", SIMPLE),
    ("default, jackknife", "clustered", "NHANES", PEAK),
    ("forest, inverse, jackknife", "clustered", "NHANES", SIMPLE),
    ("whole chain", "half", "NHANES", SIMPLE),
]


def estimate_one_sample(recipe: str, design: str, name: str, mechanism: str, seed: int) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    population = POPULATIONS[name]()
    rng = np.random.default_rng(seed)
    drawn = DESIGNS[design](population.people, rng)
    sample = simulate_response(population, mechanism, drawn.rows, rng).assign(**drawn.design)
    job = {"response": "responded", "predictors": population.predictors, "outcomes": population.outcomes}
    if recipe == "whole chain":
        # Nonrespondents are spread over three stages, and the weights are raked to the population.
        sample["responded"] = np.where(sample["responded"], 1, rng.choice([0, 2, 3], len(sample), p=[0.5, 0.3, 0.2]))
        people = population.people.loc[drawn.population]
        job["totals"] = {name: people[name].value_counts().to_dict() for name in ("Gender", "Race1")}
    estimates = nr.weight(
        sample, **job, **{key: key for key in drawn.design}, **RECIPES[recipe], seed=seed, jobs=1
    ).estimates
    truth = population.people.loc[drawn.population, population.outcomes].mean().to_numpy()
    return estimates.assign(covers=(estimates["ci_low"] <= truth) & (truth <= estimates["ci_high"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--scenarios", type=int, nargs="*", default=range(len(SCENARIOS)))
    options = parser.parse_args()
    for scenario in (SCENARIOS[index] for index in options.scenarios):
        runs = Parallel(n_jobs=-1)(delayed(estimate_one_sample)(*scenario, seed) for seed in range(options.samples))
        by_outcome = pd.concat(runs).groupby("outcome")
        ratios = by_outcome["se"].apply(lambda se: np.sqrt(np.mean(se**2))) / by_outcome["estimate"].std()
        print(
            f"{' | '.join(scenario)}: SE / spread {ratios.mean():.3f} ({ratios.min():.2f} to {ratios.max():.2f}), "
            f"coverage {by_outcome['covers'].mean().mean():.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
