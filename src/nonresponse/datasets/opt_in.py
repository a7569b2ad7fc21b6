"""Simulate an opt-in sample, and a clustered reference survey of the same population."""

import numpy as np
import pandas as pd

_OUTCOMES = ["income", "smoker", "health"]
_OPT_IN_SIZE = 1500
_PSUS_PER_REGION = 15
_SAMPLED_PER_PSU = 30
_PEOPLE_PER_PSU = 60


def simulate_opt_in_inputs(population: pd.DataFrame, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Return the tables "opt_in" and "reference", both drawn from the result of `simulate_population`."""
    return {"opt_in": _draw_opt_in(population, rng), "reference": _draw_reference(population, rng)}


def _draw_opt_in(population: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return volunteers, among whom the young, the urban and graduates are too many."""
    log_odds = (
        -0.025 * population["age"]
        + 0.5 * population["education"].cat.codes
        + 0.5 * (population["area"] == "urban")
        + 0.4 * (population["tenure"] == "owns")
    )
    odds = np.exp(log_odds.to_numpy())
    rows = np.sort(rng.choice(len(population), _OPT_IN_SIZE, replace=False, p=odds / odds.sum()))
    return population.iloc[rows].reset_index(drop=True)


def _draw_reference(population: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return a two-stage sample that is stratified by region, without the outcomes."""
    parts = []
    for _, people in population.drop(columns=["id", *_OUTCOMES]).groupby("region", observed=True):
        # People of one PSU tend to share their kind of area.
        order = np.argsort(people["area"].cat.codes.to_numpy() + rng.normal(0, 1.5, len(people)))
        psus = np.array_split(order, len(people) // _PEOPLE_PER_PSU)
        for number, index in enumerate(rng.choice(len(psus), _PSUS_PER_REGION, replace=False), 1):
            weight = len(psus) / _PSUS_PER_REGION * len(psus[index]) / _SAMPLED_PER_PSU
            rows = rng.choice(psus[index], _SAMPLED_PER_PSU, replace=False)
            parts.append(people.iloc[rows].assign(psu=number, weight=round(weight, 4)))
    return pd.concat(parts, ignore_index=True)
