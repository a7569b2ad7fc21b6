"""Simulate a population, and a stratified sample of it in which response depends on the predictors."""

import numpy as np
import pandas as pd
from scipy.special import expit

REGION_SHARES = {"North": 0.12, "East": 0.2, "South": 0.43, "West": 0.25}
_PEOPLE_PER_CASE = 100
_MAX_POPULATION_SIZE = 4_000_000


def simulate_survey(size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a population, and a sample of about `size` cases whose outcomes are missing for nonrespondents."""
    rng = np.random.default_rng([seed, 5])
    population = simulate_population(min(size * _PEOPLE_PER_CASE, _MAX_POPULATION_SIZE), rng)
    # The allocation is equal, so base weights differ between regions.
    cases_per_region = size // len(REGION_SHARES)
    sample = population.groupby("region", observed=True).sample(cases_per_region, random_state=rng)
    sample = sample.sort_index().reset_index(drop=True)
    region_size = sample["region"].map(population["region"].value_counts()).astype(int)
    responded = rng.random(len(sample)) < sample.pop("propensity")
    answers = sample[["income", "smoker", "health"]].where(responded, axis=0)
    column_order = ["id", "responded", "base_weight", "region_size", *sample.columns]
    sample = sample.assign(
        **answers,
        id=[f"{index + 1:07d}" for index in range(len(sample))],
        responded=responded.astype(int),
        base_weight=region_size / cases_per_region,
        region_size=region_size,
    )
    return population, sample[column_order]


def simulate_population(size: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `size` people with demographics, three outcomes and their true response propensity."""
    region = rng.choice(len(REGION_SHARES), size, p=list(REGION_SHARES.values()))
    age = np.rint(18 + 72 * rng.beta(1.4, 1.9, size))
    is_male = rng.random(size) < 0.49
    is_urban = rng.random(size) < np.array([0.35, 0.55, 0.8, 0.6])[region]
    education = np.digitize(rng.logistic(0.6 * is_urban - 0.015 * (age - 45), 1), [-0.9, 1.1])
    is_owner = rng.random(size) < expit(0.05 * (age - 40) + 0.4 * education - 0.8 * is_urban)
    is_young_man = is_male & (age < 35)
    has_degree = education == 2
    age_peak = np.exp(-(((age - 58) / 18) ** 2))
    propensity = expit(
        -1.1
        + 1.3 * age_peak
        + 0.9 * has_degree * is_owner
        + 0.5 * is_owner
        - 0.9 * is_young_man
        - 0.3 * is_urban
        + 0.2 * education
    )
    mean_log_income = 9.7 + 0.45 * age_peak + 0.2 * education + 0.25 * has_degree * is_owner + 0.15 * is_urban
    log_income = mean_log_income + rng.normal(0, 0.4, size)
    is_smoker = rng.random(size) < expit(-0.6 - 0.55 * education + 0.9 * is_young_man - 0.6 * is_owner)
    health = 82 - 0.3 * (age - 18) + 3 * education - 4 * is_smoker + rng.normal(0, 9, size)
    return pd.DataFrame(
        {
            "region": _to_categorical(region, *REGION_SHARES),
            "age": age.astype(int),
            "sex": _to_categorical(is_male, "female", "male"),
            "education": _to_categorical(education, "basic", "secondary", "degree"),
            "area": _to_categorical(is_urban, "rural", "urban"),
            "tenure": _to_categorical(is_owner, "rents", "owns"),
            "income": np.exp(log_income).round(-1),
            "smoker": _to_categorical(is_smoker, "no", "yes"),
            "health": health.round(1),
            "propensity": propensity,
        }
    )


def _to_categorical(codes: np.ndarray, *labels: str) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(codes.astype(int), pd.Index(labels))
