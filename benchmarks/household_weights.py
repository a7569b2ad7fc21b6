"""Measure the bias and coverage of --household and --selection-after.

The population is the NLSY79 cohort, in its households of 1979. Samples and response are simulated. Households are
drawn with replacement, so no finite population correction applies.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from coverage_summary import summarize_coverage
from scipy.special import expit

import nonresponse as nr

from populations import DATA_DIRECTORY

HOUSEHOLD_COUNT = 1500
PSU_SIZE = 10
JOB = {"response": "responded", "base_weight": "base_weight", "replicates": 100, "jobs": 1}


def load_population() -> pd.DataFrame:
    """Return the people with a test score and a grade. `psu` joins households of similar scores."""
    people = pd.read_csv(DATA_DIRECTORY / "nlsy79_persons.csv").dropna(subset=["afqt_z", "hgc_ever"])
    # The grade 95 means ungraded.
    people = people[people["hgc_ever"] < 95]
    people = people.assign(family=pd.factorize(people["family_id"])[0], person=1.0).reset_index(drop=True)
    families = people.groupby("family")
    people = people.assign(
        members=families["id"].transform("size"),
        race=families["race"].transform("first"),
        top_grade=families["hgc_ever"].transform("max"),
        top_score=families["afqt_z"].transform("max"),
    )
    keys = families["afqt_z"].mean() + np.random.default_rng(0).normal(0, 2, families.ngroups)
    psu = (keys.rank().astype(int) - 1) // PSU_SIZE
    return people.assign(size_class=people["members"].clip(upper=3), psu=people["family"].map(psu))


def draw_sample(people: pd.DataFrame, unit: str, rng: np.random.Generator) -> pd.DataFrame:
    """Draw families or PSUs, and number each draw of a household anew."""
    unit_count = people[unit].max() + 1
    draw_count = HOUSEHOLD_COUNT // (PSU_SIZE if unit == "psu" else 1)
    draws = pd.DataFrame({unit: rng.integers(unit_count, size=draw_count), "draw": range(draw_count)})
    sample = draws.merge(people, on=unit)
    return sample.assign(household=sample.groupby(["draw", "family"]).ngroup(), base_weight=unit_count / draw_count)


def draw_household_response(sample: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    propensity = expit(-0.9 + 1.4 * (sample["race"] == "Nbnh") + 0.5 * (sample["size_class"] - 1))
    return rng.random(sample["household"].max() + 1)[sample["household"]] < propensity


def label_estimates(table: pd.DataFrame, arm: str, population: pd.DataFrame, unit: str) -> pd.DataFrame:
    def compute_truth(row: pd.Series) -> float:
        group = population[population[row["by"]] == row["group"]] if row["by"] else population
        return group[row["outcome"]].agg("sum" if row["statistic"] == "total" else "mean")

    estimand = unit + " " + table["outcome"] + " " + table["statistic"] + " " + table["group"]
    return table.assign(arm=arm, estimand=estimand, truth=table.apply(compute_truth, axis=1))


def run_shared_weights(people: pd.DataFrame, seed: int, unit: str) -> list[pd.DataFrame]:
    """Whole households respond by race, which the frame has, and by size, which only the totals correct."""
    rng = np.random.default_rng([1, seed])
    households = people.drop_duplicates("family")
    margins = [("person", people["sex"]), ("person", people["race"]), ("household", households["size_class"])]
    totals = pd.DataFrame(
        [(name, column.name, *item) for name, column in margins for item in column.value_counts().items()],
        columns=["unit", "variable", "level", "total"],
    )
    sample = draw_sample(people, unit, rng)
    sample["responded"] = draw_household_response(sample, rng)
    sample = sample[sample["responded"] | ~sample["household"].duplicated()]
    design = {"household": "household", "psu": "draw" if unit == "psu" else None, "seed": seed}
    estimands = {"outcomes": "afqt_z,hgc_ever", "by": "sex", "balance_on": "afqt_z"}
    result = nr.weight(sample, **JOB, **design, **estimands, predictors="race", totals=totals, trim=3)
    unadjusted = nr.weight(sample, **JOB, **design, method="none", outcomes="top_grade,top_score", unit="household")
    by_household = nr.estimate(result, sample, outcomes="top_grade,top_score", unit="household", jobs=1)
    return [
        label_estimates(result.estimates, "weighted", people, "person"),
        label_estimates(by_household.estimates, "weighted", households, "household"),
        label_estimates(result.unadjusted, "unadjusted", people, "person"),
        label_estimates(unadjusted.estimates, "unadjusted", households, "household"),
    ]


def run_selection(people: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    """Households are screened by race. One member is selected, who responds by the household's size, sex and race."""
    rng = np.random.default_rng([2, seed])
    sample = draw_sample(people, "family", rng).groupby("household").sample(1, random_state=rng)
    is_other = sample["race"] == "Nbnh"
    sample["screened"] = rng.random(len(sample)) < expit(0.4 + 1.2 * is_other)
    log_odds = 0.6 - 0.5 * (sample["members"] - 1) + 0.5 * (sample["sex"] == "Female") + 0.5 * is_other
    sample["responded"] = sample["screened"] & (rng.random(len(sample)) < expit(log_odds))
    job = JOB | {"stage": "screened", "stage_predictors": {"screened": "race"}, "selection_weight": "members"}
    job |= {"outcomes": "afqt_z,hgc_ever,person", "statistics": "mean,total", "balance_on": "afqt_z", "seed": seed}
    result = nr.weight(sample, **job, predictors="race,sex,size_class", selection_after="screened")
    cells = job | {"method": "cells", "balance_on": None, "predictors": "race,sex"}
    tables = {
        "selection after screening": result.estimates,
        "unadjusted": result.unadjusted,
        "cells without size, selection after screening": nr.weight(
            sample, **cells, selection_after="screened"
        ).estimates,
        "cells without size, selection last": nr.weight(sample, **cells).estimates,
    }
    return [
        label_estimates(table.query("outcome != 'person' or statistic == 'total'"), arm, people, "person")
        for arm, table in tables.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["households", "clusters", "selection"])
    parser.add_argument("--samples", type=int, default=250)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    people = load_population()
    tables = []
    for seed in range(arguments.samples):
        if arguments.study == "selection":
            tables += run_selection(people, seed)
        else:
            tables += run_shared_weights(people, seed, "psu" if arguments.study == "clusters" else "family")
    print(f"{len(people):,} people in {people['family'].nunique():,} households; {time.process_time():.0f} CPU seconds")
    summarize_coverage(pd.concat(tables, ignore_index=True))


if __name__ == "__main__":
    main()
