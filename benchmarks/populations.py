"""Real populations, with simulated response mechanisms and sample designs, for the studies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
MECHANISM = "complex: age peak, interactions"


@dataclass(frozen=True)
class Population:
    people: pd.DataFrame
    predictors: list[str]
    outcomes: list[str]
    mechanisms: dict[str, pd.Series]


def _to_text_columns(frame: pd.DataFrame, names: list[str]) -> dict[str, pd.Series]:
    return {name: frame[name].astype(str).fillna("unknown") for name in names}


@cache
def load_nhanes() -> Population:
    """NHANES 2009-12 adults. Missing predictors are imputed, because the peer libraries reject them."""
    outcomes = ["BMI", "BPSysAve", "Smoke100", "Diabetes"]
    categories = [
        "Gender",
        "Race1",
        "Education",
        "MaritalStatus",
        "HomeOwn",
        "Work",
        "PhysActive",
        "SurveyYr",
        "HHIncome",
    ]
    numbers = ["Age", "Poverty", "HomeRooms", "SleepHrsNight"]
    people = pd.read_csv(DATA_DIRECTORY / "nhanes2009_12_adults.csv.gz").dropna(subset=outcomes).reset_index(drop=True)
    people = people.assign(
        **_to_text_columns(people, categories), **{name: people[name].fillna(people[name].median()) for name in numbers}
    )
    people = people.assign(Smoke100=(people.Smoke100 == "Yes") * 1.0, Diabetes=(people.Diabetes == "Yes") * 1.0)
    man = people.Gender == "male"
    black = people.Race1 == "Black"
    poor = people.Poverty < 1.3
    college = people.Education == "College Grad"
    works = people.Work == "Working"
    married = people.MaritalStatus == "Married"
    owns = people.HomeOwn == "Own"
    mechanisms = {
        "simple: age, sex, race": expit(-1.4 + 0.026 * people.Age + 0.48 * ~man - 0.5 * black),
        "simple: income, tenure, work": expit(-0.5 + 0.25 * people.Poverty + 0.6 * owns - 0.7 * works + 0.3 * married),
        "complex: age peak, interactions": (
            0.42
            + 0.3 * np.exp(-(((people.Age - 62) / 14) ** 2))
            + 0.2 * (college & ~poor)
            - 0.2 * (man & (people.Age < 35))
            + 0.22 * (black & ~man)
            - 0.15 * (black & man)
            - 0.15 * (poor & man & ~college)
        ).clip(0.12, 0.92),
        "complex: age by sex, both ends": expit(
            0.6
            + 0.03 * (people.Age - 50) * np.where(man, 1, -1)
            - 1.1 * ((people.Age < 30) | (people.Age > 72))
            + 0.6 * (married & ~works)
        ),
        "complex: steps and pockets": (
            0.6
            - 0.3 * ((people.Age < 45) & ~married)
            + 0.25 * (black & (people.Age >= 45))
            - 0.25 * (college & ~man)
            + 0.2 * (poor & ~works & (people.Age < 65))
            - 0.2 * (people.Age >= 75)
        ).clip(0.12, 0.92),
    }
    return Population(people, numbers + categories, outcomes, mechanisms)


@cache
def load_brfss() -> Population:
    """Michigan BRFSS 2003, each person ten times over so that samples of 5,000 can be drawn."""
    people = pd.read_csv(DATA_DIRECTORY / "mibrfss2003.csv")
    people = people.loc[people.index.repeat(10)].reset_index(drop=True)
    man = people.GENDER == 1
    online = people.INETHOME == 1
    age = people.AGECAT
    school = people.EDCAT
    income = people.INCOMC3
    mechanisms = {
        "simple: age, schooling": expit(-1.6 + 0.3 * age + 0.25 * school - 0.4 * man),
        "complex: crossed effects": expit(
            0.2
            + 0.4 * (age - 4) * np.where(man, -1, 1)
            + 1.0 * ((school == 4) == (age > 3))
            - 0.5
            - 0.8 * (~online & (income >= 3))
        ),
    }
    categories = ["AGECAT", "GENDER", "RACECAT", "EDCAT", "INCOMC3", "INETHOME", "CELLPHON", "PHYSACT"]
    people = people.assign(
        **_to_text_columns(people, categories),
        smoked=(people.SMOKE100 == 1) * 1.0,
        arthritis=(people.ARTHRIT == 1) * 1.0,
        hypertension=(people.HIGHBP == 1) * 1.0,
    )
    return Population(people, categories, ["BMI", "smoked", "arthritis", "hypertension"], mechanisms)


POPULATIONS: dict[str, Callable[[], Population]] = {"NHANES": load_nhanes, "BRFSS": load_brfss}


def simulate_response(
    population: Population, mechanism: str, rows: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `rows` with a simulated `responded` column, and with outcomes only for respondents."""
    sample = population.people.loc[rows, population.predictors + population.outcomes].reset_index(drop=True)
    responded = rng.random(len(rows)) < np.asarray(population.mechanisms[mechanism])[rows]
    return sample.assign(responded=responded * 1, **sample[population.outcomes].where(pd.Series(responded), axis=0))


def make_sample(case_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a sample and its true propensities. Numbers are jittered, so that a large sample has no copies."""
    population = load_nhanes()
    rng = np.random.default_rng(case_count)
    rows = rng.integers(len(population.people), size=case_count)
    sample = simulate_response(population, MECHANISM, rows, rng)
    jittered = {
        name: (sample[name] + rng.uniform(0, width, case_count)).round(2)
        for name, width in (("Age", 1), ("Poverty", 0.1))
    }
    return sample.assign(**jittered), population.mechanisms[MECHANISM].to_numpy()[rows]


class DrawnSample(NamedTuple):
    """The sampled rows, the population's rows, and the design's columns by setting."""

    rows: np.ndarray
    population: np.ndarray
    design: dict[str, Any]


def draw_clustered_sample(people: pd.DataFrame, rng: np.random.Generator) -> DrawnSample:
    """Ten strata sampled at unequal rates; PSUs of 20 people who are alike in BMI."""
    population_rng = np.random.default_rng(0)
    clustering_key = (people["BMI"] / people["BMI"].std()).to_numpy() + population_rng.normal(0, 3, len(people))
    clusters = np.argsort(clustering_key)[: len(people) // 200 * 200].reshape(-1, 20)
    strata = clusters[population_rng.permutation(len(clusters))].reshape(10, -1, 20)
    sizes = np.array([4, 5, 6, 8, 9, 10, 12, 14, 15, 17])
    rows = np.concatenate(
        [stratum[rng.integers(len(stratum), size=size)] for stratum, size in zip(strata, sizes, strict=True)]
    )
    design = {
        "strata": np.repeat(np.arange(10), sizes * 20),
        "psu": np.repeat(np.arange(sizes.sum()), 20),
        "base_weight": np.repeat(strata.shape[1] / sizes, sizes * 20),
    }
    return DrawnSample(rows.ravel(), clusters.ravel(), design)
