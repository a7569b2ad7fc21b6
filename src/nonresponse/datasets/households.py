"""Simulate a population of households, and two surveys of it: of all members, and of one adult in each household."""

import numpy as np
import pandas as pd
from scipy.special import expit

from nonresponse.datasets.survey import REGION_SHARES

_POPULATION_HOUSEHOLD_COUNT = 20_000
_SAMPLED_HOUSEHOLD_COUNT = 1_000
_ADULT_AGE = 18
_HOUSEHOLD_ANSWERS = ["tenure", "spending"]
_PERSON_ANSWERS = ["sex", "age", "health"]


def simulate_household_inputs(seed: int) -> dict[str, pd.DataFrame]:
    """Return the two surveys and the population's totals, by file name without the suffix."""
    rng = np.random.default_rng([seed, 32])
    population = simulate_household_population(_POPULATION_HOUSEHOLD_COUNT, rng)
    sampled = rng.choice(_POPULATION_HOUSEHOLD_COUNT, _SAMPLED_HOUSEHOLD_COUNT, replace=False) + 1
    sample = population[population["household"].isin(sampled)]
    responded = rng.random(_POPULATION_HOUSEHOLD_COUNT + 1)[sample["household"]] < sample["propensity"]
    sample = sample.drop(columns="propensity")
    sample.insert(1, "responded", responded.astype(int))
    sample.insert(2, "base_weight", _POPULATION_HOUSEHOLD_COUNT / _SAMPLED_HOUSEHOLD_COUNT)
    return {
        "household_members": _list_members(sample),
        "household_adults": _select_adults(sample, rng),
        "household_totals": _count_totals(population),
    }


def simulate_household_population(household_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a row for each member of `household_count` households, with the household's true response propensity."""
    is_flat = rng.random(household_count) < 0.4
    adult_counts = 1 + rng.binomial(2, np.where(is_flat, 0.2, 0.45))
    head_ages = np.rint(20 + 68 * rng.beta(1.6, 1.9, household_count))
    sizes = adult_counts + rng.poisson(np.where(is_flat, 0.5, 1.1) * (head_ages < 55))
    is_owner = rng.random(household_count) < expit(0.04 * (head_ages - 40) + 0.6 - 1.5 * is_flat)
    log_spending = 6.9 + 0.5 * np.log(sizes) + 0.25 * is_owner + rng.normal(0, 0.3, household_count)
    households = pd.DataFrame(
        {
            "household": np.arange(1, household_count + 1),
            "region": rng.choice(list(REGION_SHARES), household_count, p=list(REGION_SHARES.values())),
            "dwelling": np.where(is_flat, "flat", "house"),
            "tenure": np.where(is_owner, "owns", "rents"),
            "spending": np.exp(log_spending).round(-1),
            "propensity": expit(0.1 - 0.7 * is_flat + 0.7 * is_owner + 0.15 * sizes),
        }
    )
    codes = np.repeat(np.arange(household_count), sizes)
    is_adult = np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[codes] < adult_counts[codes]
    adult_ages = np.maximum(head_ages[codes] + rng.integers(-6, 7, len(codes)), _ADULT_AGE)
    ages = np.where(is_adult, adult_ages, rng.integers(0, _ADULT_AGE, len(codes))).astype(int)
    health = 85 - 0.3 * ages + 4 * is_owner[codes] + rng.normal(0, 4, household_count)[codes]
    return (
        households.iloc[codes]
        .reset_index(drop=True)
        .assign(
            sex=rng.choice(["female", "male"], len(codes)),
            age=ages,
            health=(health + rng.normal(0, 7, len(codes))).round(1),
        )
    )


def _hide_answers(frame: pd.DataFrame, names: list[str], is_known: pd.Series) -> pd.DataFrame:
    return frame.assign(**frame[names].convert_dtypes().where(is_known, axis=0))


def _number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index(drop=True)
    frame.insert(0, "id", range(1, len(frame) + 1))
    return frame


def _list_members(sample: pd.DataFrame) -> pd.DataFrame:
    """Return every member of the responding households, and one row without answers for each other household."""
    rows = sample[(sample["responded"] == 1) | ~sample["household"].duplicated()]
    return _number_rows(_hide_answers(rows, [*_HOUSEHOLD_ANSWERS, *_PERSON_ANSWERS], rows["responded"] == 1))


def _select_adults(sample: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return one adult of each household that was screened. Those who live with other adults respond less."""
    adults = sample[sample["age"] >= _ADULT_AGE].rename(columns={"responded": "screened"})
    adults = adults.assign(adults=adults.groupby("household")["age"].transform("size"))
    selected = adults.groupby("household").sample(1, random_state=rng).drop(columns=["household", "spending"])
    is_screened = selected["screened"] == 1
    propensity = expit(0.8 + 0.02 * selected["age"] - 0.45 * selected["adults"])
    responded = is_screened & (rng.random(len(selected)) < propensity)
    selected.insert(1, "responded", responded.astype(int))
    selected = _hide_answers(selected, ["tenure", "sex", "age", "adults"], is_screened)
    return _number_rows(_hide_answers(selected, ["health"], responded))


def _count_totals(population: pd.DataFrame) -> pd.DataFrame:
    age_groups = pd.cut(population["age"], [-1, 17, 39, 64, np.inf], labels=["0..17", "18..39", "40..64", "65+"])
    margins = [
        ("person", population["sex"]),
        ("person", age_groups),
        ("household", population.drop_duplicates("household")["tenure"]),
    ]
    rows = [
        (unit, column.name, level, count)
        for unit, column in margins
        for level, count in column.value_counts().sort_index().items()
    ]
    return pd.DataFrame(rows, columns=["unit", "variable", "level", "total"])
