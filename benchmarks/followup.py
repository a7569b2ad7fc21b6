"""Bias and coverage with a follow-up of nonrespondents, in samples of NHANES adults with simulated response.

python benchmarks/followup.py [SAMPLE_COUNT] [STUDY ...]
"""

import sys
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from repeated_samples import Trial, compute_weighted_means, print_studies
from scipy.special import expit, logit

import nonresponse as nr

from populations import MECHANISM, DrawnSample, draw_clustered_sample, load_nhanes

SAMPLE_SIZE = 2000
PREDICTORS = ["Age", "Gender", "Race1", "Education", "Poverty"]
LOGIT = {"model": "logit", "method": "inverse"}


def draw_sample(design: str, people: pd.DataFrame, rng: np.random.Generator) -> DrawnSample:
    if design == "clusters":
        return draw_clustered_sample(people, rng)
    if design == "with replacement":
        return DrawnSample(rng.integers(len(people), size=SAMPLE_SIZE), np.arange(len(people)), {})
    population_size = SAMPLE_SIZE * {"census": 1, "half": 2}[design]
    population = np.random.default_rng(0).permutation(len(people))[:population_size]
    return DrawnSample(rng.permutation(population)[:SAMPLE_SIZE], population, {"fpc": population_size})


def draw_trial(design: str, settings: dict[str, Any], rng: np.random.Generator, has_stages: bool = False) -> Trial:
    """Response in phase 1 depends on the outcomes themselves, and in the follow-up on the predictors."""
    population = load_nhanes()
    people = population.people
    outcomes = people[population.outcomes]
    drawn = draw_sample(design, people, rng)
    rows = drawn.rows
    size = len(rows)
    outcome_effects = 0.4 * ((outcomes - outcomes.mean()) / outcomes.std()).sum(axis=1)
    first_propensity = expit(logit(population.mechanisms[MECHANISM]) - 0.5 + outcome_effects).to_numpy()[rows]
    followup_propensity = expit(logit(population.mechanisms["simple: age, sex, race"]) + 1).to_numpy()[rows]
    is_closed = rng.random(size) < first_propensity
    responded_first = is_closed.copy()

    # A systematic subsample of a random order: a half of the open cases under 40, and a third of the others.
    followup_weights = np.full(size, np.nan)
    is_young = people["Age"].to_numpy()[rows] < 40
    for is_member, interval in ((is_young, 2), (~is_young, 3)):
        members = rng.permutation(np.flatnonzero(is_member & ~is_closed))
        followup_weights[members] = 0
        followup_weights[members[::interval]] = len(members) / len(members[::interval])
    is_selected = followup_weights > 0
    status = np.where(is_closed | (is_selected & (rng.random(size) < followup_propensity)), "interview", "refusal")

    is_eligible = np.ones(len(people), bool)
    if has_stages:
        is_eligible = np.random.default_rng(1).random(len(people)) > np.where(people["Age"] < 40, 0.15, 0.05)
        is_contacted = rng.random(size) < np.where(is_young, 0.8, 0.92)
        status = np.where(is_closed | is_contacted, status, "noncontact")
        status = np.where(is_eligible[rows], status, "vacant")
        is_known = is_closed | (is_selected & (rng.random(size) < np.where(is_young, 0.8, 0.9)))
        status = np.where(is_known, status, "unknown")
        settings = settings | {"ineligible": "vacant", "unknown": "unknown", "stage": "contact=noncontact"}

    values = outcomes.iloc[rows].reset_index(drop=True)
    sample = people.loc[rows, PREDICTORS].reset_index(drop=True).assign(status=status, **drawn.design)
    sample = sample.assign(followup=followup_weights, **values.where(pd.Series(status == "interview"), axis=0))
    base_weights = drawn.design.get("base_weight", np.ones(size))
    nonrespondent_codes = ["refusal", "noncontact"] if has_stages else ["refusal"]
    common = {"response": "status", "respondent": "interview", "nonrespondent": nonrespondent_codes}
    common |= {"predictors": PREDICTORS}
    comparisons = {"phase 1": compute_weighted_means(values, base_weights * responded_first * is_eligible[rows])}
    if not has_stages:
        pooled = sample.assign(w=base_weights * np.nan_to_num(followup_weights, nan=1)).query("w > 0")
        pooled_weights = nr.weight(pooled, **common, **LOGIT, base_weight="w", replicates=0, jobs=1).weights["weight"]
        comparisons["pooled"] = compute_weighted_means(values.loc[pooled.index], pooled_weights)
    design_settings = {name: name for name in drawn.design}
    return Trial(
        sample,
        common | design_settings | {"followup_weight": "followup", "replicates": 100} | settings,
        truth=compute_weighted_means(outcomes.iloc[drawn.population], is_eligible[drawn.population]),
        complete=compute_weighted_means(values, base_weights * is_eligible[rows]),
        comparisons=comparisons,
    )


STUDIES = {
    "default": partial(draw_trial, "with replacement", {}),
    "stages": partial(draw_trial, "with replacement", LOGIT, has_stages=True),
    "census": partial(draw_trial, "census", LOGIT),
    "half-jackknife": partial(draw_trial, "half", LOGIT | {"variance": "jackknife"}),
    "clusters-jackknife": partial(draw_trial, "clusters", LOGIT | {"variance": "jackknife"}),
    "clusters-fay": partial(draw_trial, "clusters", {"model": "logit", "method": "classes", "variance": "fay"}),
}

if __name__ == "__main__":
    print_studies(STUDIES, sys.argv[1:])
