"""Simulate respondents who left some questions unanswered."""

import numpy as np
import pandas as pd
from scipy.special import expit

from nonresponse.datasets.survey import simulate_population

_POPULATION_SIZE = 500_000


def simulate_incomplete_answers(size: int, seed: int) -> pd.DataFrame:
    """Return `size` respondents. Graduates and owners withhold `income` most, and only `renter`s are asked `rent`."""
    rng = np.random.default_rng([seed, 25])
    people = simulate_population(size, rng).drop(columns="propensity")
    is_renter = people["tenure"] == "rents"
    has_degree = people["education"] == "degree"
    rent = (3 * people["income"] ** 0.55 * rng.lognormal(0, 0.2, size)).round()
    skips_income = rng.random(size) < expit(-2.6 + 1.5 * has_degree + 0.8 * ~is_renter)
    people = people.assign(
        income=people["income"].mask(skips_income).astype("Int64"),
        smoker=people["smoker"].mask(rng.random(size) < 0.05),
        health=people["health"].mask(rng.random(size) < expit(-2.4 + 0.03 * (people["age"] - 50))),
        renter=is_renter.astype(int),
        rent=rent.where(is_renter & (rng.random(size) > 0.08 + 0.25 * skips_income)).astype("Int64"),
    )
    people.insert(0, "id", range(1, size + 1))
    people.insert(1, "base_weight", _POPULATION_SIZE / size)
    return people
