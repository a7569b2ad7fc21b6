"""A simulated opt-in sample and reference survey, for the tests of weighting to a reference."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import nonresponse as nr

STRATUM_COUNT = 15
DESIGN = {"reference_strata": "stratum", "reference_psu": "psu"}


def simulate_people(count, rng):
    age = rng.integers(18, 80, count)
    is_female = rng.random(count) < 0.5
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(is_female, "female", "male"),
            "region": rng.choice(["north", "south", "east"], count),
            "y": 20 + 0.2 * age + 3 * is_female + rng.normal(0, 3, count),
        }
    )


def simulate_sample(size=600):
    """Return volunteers, of whom too many are young and female. The population's mean of `y` is 31.2."""
    rng = np.random.default_rng(1)
    people = simulate_people(20 * size, rng)
    odds = np.exp(-0.03 * people["age"] + 0.8 * (people["sex"] == "female")).to_numpy()
    sample = people.iloc[rng.choice(len(people), size, replace=False, p=odds / odds.sum())].reset_index(drop=True)
    return sample.assign(female=(sample["sex"] == "female") * 1.0)


def simulate_reference(size=900):
    """Return a survey with two PSUs in each stratum."""
    rng = np.random.default_rng(2)
    psu = np.arange(size) % (2 * STRATUM_COUNT)
    people = simulate_people(size, rng).drop(columns="y")
    return people.assign(stratum=psu // 2, psu=psu % 2, w=rng.uniform(20, 60, size))


def add_replicates(reference, kind):
    """Return `reference` with replicate weights r0, r1 and so on, all of which give a total its textbook variance."""
    stratum = reference["stratum"].to_numpy()
    sign = 1 - 2 * reference["psu"].to_numpy()
    if kind == "jackknife":
        deviations = [side * sign * (stratum == index) for index in range(STRATUM_COUNT) for side in (1, -1)]
    else:
        deviations = {"brr": 1, "fay": 0.7, "sdr": 0.5}[kind] * hadamard(16)[:, 1 + stratum] * sign
    return reference.join(pd.DataFrame((1 + np.array(deviations)).T * reference[["w"]].to_numpy()).add_prefix("r"))


def weight_to_reference(sample=None, reference=None, **settings):
    defaults = {"reference_weight": "w", "predictors": "age,sex,region", "replicates": 0, "jobs": 1}
    if settings.get("method") not in ("cells", "none") and "pipeline" not in settings:
        defaults["model"] = "logit"
    sample = simulate_sample() if sample is None else sample
    return nr.weight(sample, reference=simulate_reference() if reference is None else reference, **defaults | settings)
