"""Simulate a poll, which has respondents only, and the population percentages that it is weighted to."""

import numpy as np
import pandas as pd

from nonresponse.datasets.survey import simulate_population

_POPULATION_SIZE = 20_000
_RESPONDENT_COUNT = 1200
_MARGINS = ("region", "age_group", "sex", "education")


def simulate_poll(seed: int) -> dict[str, pd.DataFrame]:
    """Return the tables `poll` and `poll_totals`."""
    rng = np.random.default_rng([seed, 25])
    population = simulate_population(_POPULATION_SIZE, rng)
    population["age_group"] = pd.cut(population["age"], [17, 34, 54, np.inf], labels=["18-34", "35-54", "55+"])
    poll = population.sample(_RESPONDENT_COUNT, weights="propensity", replace=True, random_state=rng)
    totals = [
        (name, level, round(100 * share, 2))
        for name in _MARGINS
        for level, share in population[name].value_counts(normalize=True, sort=False).items()
    ]
    return {
        "poll": poll[[*_MARGINS, "income", "smoker", "health"]].reset_index(drop=True),
        "poll_totals": pd.DataFrame(totals, columns=["variable", "level", "percent"]),
    }
