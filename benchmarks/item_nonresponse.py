"""Bias, coverage and cost of --item-nonresponse adjust and of impute, on NHANES adults with simulated nonresponse.

python benchmarks/item_nonresponse.py clustered|fraction|impute|cost [SAMPLE_COUNT]
"""

import logging
import sys
import time
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import nonresponse as nr

from populations import draw_clustered_sample, load_nhanes

POPULATION = load_nhanes()
PEOPLE = POPULATION.people
UNIT_MECHANISM = "simple: income, tenure, work"
# A logit with main effects is right for the first only.
ITEM_MECHANISMS = {
    "BPSysAve": "simple: age, sex, race",
    "Diabetes": "complex: age peak, interactions",
    "BMI": "complex: steps and pockets",
    "Smoke100": "complex: age by sex, both ends",
}
OUTCOMES = list(ITEM_MECHANISMS)
PREDICTORS = ["Age", "Poverty", "Gender", "Race1", "Education", "MaritalStatus", "HomeOwn", "Work"]
ESTIMANDS: dict[str, Any] = {
    "outcomes": OUTCOMES,
    "statistics": "mean,total",
    "quantiles": [0.25, 0.5, 0.75],
    "ratios": "BPSysAve/BMI",
    "by": "Gender",
    "jobs": 1,
}
KEY_COLUMNS = ["outcome", "statistic", "level", "group"]
BINARY_OUTCOMES = ["Diabetes", "Smoke100"]


def remove_answers(sample: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Blank each outcome by its mechanism. `sample` has the population's index as the column `person`."""
    return sample.assign(
        **{
            name: sample[name].where(
                rng.random(len(sample)) < np.asarray(POPULATION.mechanisms[mechanism])[sample["person"]]
            )
            for name, mechanism in ITEM_MECHANISMS.items()
        }
    )


def select_people(rows: np.ndarray) -> pd.DataFrame:
    return PEOPLE.loc[rows, PREDICTORS + OUTCOMES].reset_index(names="person")


def draw_sample(design: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
    """Return a sample with all answers, the population's rows, and the settings of `weight`."""
    if design == "fraction":
        population = np.random.default_rng(0).permutation(len(PEOPLE))[:2500]
        sample = select_people(rng.permutation(population)[:2000])
        return sample, population, {"method": "none", "fpc": len(population)}
    drawn = draw_clustered_sample(PEOPLE, rng)
    responded = rng.random(len(drawn.rows)) < np.asarray(POPULATION.mechanisms[UNIT_MECHANISM])[drawn.rows]
    sample = select_people(drawn.rows).assign(**drawn.design, responded=responded * 1)
    settings = {"response": "responded", "predictors": PREDICTORS, "model": "logit", "method": "inverse"}
    return sample, drawn.population, settings | {name: name for name in drawn.design}


def study_adjustment(design: str, sample_count: int) -> None:
    tables = []
    for seed in range(sample_count):
        rng = np.random.default_rng([seed, 1])
        complete, population, settings = draw_sample(design, rng)
        sample = remove_answers(complete, rng)
        weights = nr.weight(sample, replicates=100, seed=seed, jobs=1, **settings)
        table = nr.estimate(
            weights, sample, item_nonresponse="adjust", item_predictors=PREDICTORS, **ESTIMANDS
        ).estimates
        table["excluded"] = nr.estimate(weights, sample, item_nonresponse="exclude", **ESTIMANDS).estimates["estimate"]
        table["complete"] = nr.estimate(weights, complete, **ESTIMANDS).estimates["estimate"]
        tables.append(table)
    truth = nr.weight(select_people(population), method="none", replicates=0, **ESTIMANDS).estimates
    results = pd.concat(tables).merge(truth[KEY_COLUMNS].assign(truth=truth["estimate"]))
    results = results[~((results["statistic"] == "quantile") & results["outcome"].isin(BINARY_OUTCOMES))]
    print(results[results["group"] == ""].groupby("outcome")["item_response_rate"].mean().round(2))
    print_adjustment_summary(results)


def print_adjustment_summary(results: pd.DataFrame) -> None:
    """Print root mean square biases, against the same samples with all answers, in standard deviations."""
    results = results.assign(
        before=results["excluded"] - results["complete"],
        after=results["estimate"] - results["complete"],
        covers=(results["ci_low"] <= results["truth"]) & (results["truth"] <= results["ci_high"]),
        variance=results["se"] ** 2,
    )
    by_estimand = results.groupby(KEY_COLUMNS)
    summary = by_estimand[["before", "after", "variance"]].mean()
    summary[["before", "after"]] = summary[["before", "after"]].div(by_estimand["estimate"].std(), axis=0) ** 2
    summary["variance"] /= by_estimand["estimate"].var()
    summary = summary.assign(coverage=by_estimand["covers"].mean(), intervals=by_estimand.size()).reset_index()
    print(summary.assign(**np.sqrt(summary[["before", "after", "variance"]])).round(3).to_string())
    # A ratio is a mean with another denominator, and has too few intervals for a row of its own.
    kinds = [summary["statistic"].replace("ratio", "mean"), np.where(summary["group"] == "", "overall", "by sex")]
    pooled = summary.groupby(kinds)
    table = np.sqrt(pooled[["before", "after", "variance"]].mean()).rename(columns={"variance": "se_over_sd"})
    table = table.assign(
        bias_left=table["after"] / table["before"],
        coverage=pooled["coverage"].mean(),
        intervals=pooled["intervals"].sum(),
    )
    print(table.round(3).to_string())
    print(f"All {len(results):,} intervals: coverage {results['covers'].mean():.3f}")


def study_imputation(sample_count: int) -> None:
    """Print the bias of means, in standard errors, and the correlations, for simple random samples of 2,000."""
    means = []
    correlations = []
    for seed in range(sample_count):
        rng = np.random.default_rng([seed, 2])
        complete = select_people(rng.integers(len(PEOPLE), size=2000))
        sample = remove_answers(complete, rng)
        imputed = nr.impute(sample, outcomes=OUTCOMES, predictors=PREDICTORS, seed=seed, jobs=1).imputed
        frames = {"complete": complete[OUTCOMES], "answers": sample[OUTCOMES], "imputed": imputed[OUTCOMES]}
        errors = {
            key: (frame.mean() - frames["complete"].mean()) / frames["complete"].sem() for key, frame in frames.items()
        }
        means.append(pd.DataFrame(errors).assign(sd_ratio=frames["imputed"].std() / frames["complete"].std()))
        pairs = list(combinations(OUTCOMES, 2))
        correlations.append(pd.DataFrame({key: frame.corr().stack()[pairs] for key, frame in frames.items()}))
    biases = pd.concat(means).groupby(level=0).mean()
    print(biases.round(3), np.sqrt((biases[["answers", "imputed"]] ** 2).mean()).round(3), sep="\n")
    print(pd.concat(correlations).groupby(level=[0, 1]).mean().round(3))


def measure_cost() -> None:
    """Print the CPU seconds that the default nonresponse step and the item adjustment add to a job."""
    for case_count in (5000, 20_000):
        rng = np.random.default_rng(case_count)
        sample = remove_answers(select_people(rng.integers(len(PEOPLE), size=case_count)), rng)
        sample["responded"] = (
            rng.random(case_count) < np.asarray(POPULATION.mechanisms[UNIT_MECHANISM])[sample["person"]]
        )
        for outcomes in (OUTCOMES[:1], OUTCOMES):
            settings: dict[str, Any] = {
                "response": "responded",
                "predictors": PREDICTORS,
                "outcomes": outcomes,
                "jobs": 1,
            }
            seconds = []
            # The first run loads the kernels.
            for options in (
                {"item_nonresponse": "adjust", "replicates": 2},
                {"method": "none"},
                {},
                {"item_nonresponse": "adjust"},
            ):
                start = time.process_time()
                nr.weight(sample, **settings | options)
                seconds.append(time.process_time() - start)
            unit_seconds, item_seconds = np.diff(seconds[1:])
            print(
                f"{case_count} cases, {len(outcomes)} outcomes: unit step {unit_seconds:.2f}, items {item_seconds:.2f}"
            )


if __name__ == "__main__":
    logging.getLogger("nonresponse").setLevel(logging.ERROR)
    study = sys.argv[1]
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 250
    if study == "cost":
        measure_cost()
    elif study == "impute":
        study_imputation(count)
    else:
        study_adjustment(study, count)
