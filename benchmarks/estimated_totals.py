"""Measure the coverage of intervals when the control totals are estimates from a reference survey.

The population is NHANES 2009-12 adults. Both samples are simulated, and are drawn with replacement.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from coverage_summary import summarize_coverage
from scipy.linalg import hadamard

import nonresponse as nr

from populations import load_nhanes

SAMPLE_SIZE = 2000
REFERENCE_SIZE = 250
STRATUM_COUNT = 32
MARGINS = ["age_group", "Gender", "Gender:age_group", "Race1", "Work"]
OUTCOMES = ["BPSysAve", "Diabetes", "Smoke100", "SleepHrsNight"]


def estimate_totals(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return the totals of a simple random sample, with their standard errors."""
    reference = people.sample(REFERENCE_SIZE, replace=True, random_state=rng)
    rows = []
    for name in MARGINS:
        first, *others = (reference[variable] for variable in name.split(":"))
        for level, share in (first + ":" + others[0] if others else first).value_counts(normalize=True).items():
            se = np.sqrt(share * (1 - share) / (REFERENCE_SIZE - 1))
            rows.append((name, level, len(people) * share, len(people) * se))
    return pd.DataFrame(rows, columns=["variable", "level", "total", "se"])


def draw_sample(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return a sample in random pairs of PSUs, with Fay replicates that have the coefficient 0.5."""
    sample = people.sample(SAMPLE_SIZE, replace=True, random_state=rng).reset_index(drop=True)
    stratum = sample.index.to_numpy() // 2 % STRATUM_COUNT
    psu = sample.index.to_numpy() % 2
    signs = hadamard(2 * STRATUM_COUNT)[1 + stratum] * (2 * psu[:, None] - 1)
    base_weight = len(people) / SAMPLE_SIZE
    replicates = pd.DataFrame(base_weight * (1 + signs / 2)).add_prefix("fay")
    return pd.concat([sample.assign(stratum=stratum, psu=psu, base_weight=base_weight), replicates], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    people = load_nhanes().people
    people = people.assign(
        age_group=pd.cut(people["Age"], [0, 39, 59, 99], labels=["young", "middle", "old"]).astype(str),
        Work=np.where(people["Work"] == "Working", "working", "other"),
    )[[*OUTCOMES, "age_group", "Gender", "Race1", "Work"]]
    arms = {
        "bootstrap": {"replicates": 100},
        "jackknife": {"variance": "jackknife", "strata": "stratum", "psu": "psu"},
        "supplied Fay": {"variance": "fay", "fay": 0.5, "replicate_weights": "fay*"},
        "bootstrap without se": {"replicates": 100},
    }
    tables = []
    for seed in range(arguments.samples):
        rng = np.random.default_rng([3, seed])
        totals = estimate_totals(people, rng)
        sample = draw_sample(people, rng)
        for arm, design in arms.items():
            given_totals = totals.drop(columns="se") if arm.endswith("without se") else totals
            job = {"base_weight": "base_weight", "outcomes": OUTCOMES, "seed": seed, "jobs": 1}
            table = nr.weight(sample, method="none", totals=given_totals, **job, **design).estimates
            tables.append(table.assign(arm=arm, estimand=table["outcome"], truth=people[OUTCOMES].mean().to_numpy()))
    print(f"{len(people):,} people; {time.process_time():.0f} CPU seconds")
    summarize_coverage(pd.concat(tables, ignore_index=True))


if __name__ == "__main__":
    main()
