"""Bias and coverage of weights to a reference, for simulated opt-in samples of a real population.

python benchmarks/reference.py [SCENARIO ...] [--samples N]
"""

import argparse
import logging
import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import nonresponse as nr

from populations import MECHANISM, load_nhanes

OPT_IN_SIZE = 1000
LARGER_OPT_IN_SIZE = 3000
SIMPLE_MECHANISM = "simple: age, sex, race"
PSU_SIZE = 30
STRATUM_COUNT = 24
PREDICTORS = ["Age", "Gender", "Race1", "Education", "MaritalStatus", "HomeOwn", "Work", "Poverty"]
DESIGN = {"reference_weight": "weight", "reference_strata": "stratum", "reference_psu": "psu"}
LOGIT = {"model": "logit", "balance_on": "none"}


def declare_replicates(kind: str) -> dict[str, Any]:
    return {"reference_weight": "weight", "reference_replicate_weights": f"{kind}_*", "reference_variance": kind}


SCENARIOS: dict[str, dict[str, Any]] = {
    "default": DESIGN,
    "larger": DESIGN,
    "simple": DESIGN,
    "population": {"reference_variance": "none"},
    "logit": DESIGN | LOGIT,
    "taken-as-exact": {"reference_weight": "weight", "reference_variance": "none"} | LOGIT,
    "jackknife": declare_replicates("jackknife") | LOGIT,
    "fay": declare_replicates("fay") | LOGIT | {"variance": "jackknife"},
    "inverse": DESIGN | {"model": "logit", "method": "inverse"},
}


def build_frame(people: pd.DataFrame, rng: np.random.Generator) -> list[list[np.ndarray]]:
    """Return the rows of each PSU of each stratum. Strata differ in size, and a PSU's members are alike."""
    strata = np.sqrt(rng.random(len(people))) * STRATUM_COUNT // 1
    similarity = people["Age"] / 18 + people["Poverty"] / 1.6 + rng.normal(0, 4, len(people))
    ordered = np.argsort(similarity.to_numpy())
    members = (ordered[strata[ordered] == stratum] for stratum in range(STRATUM_COUNT))
    return [np.array_split(rows, max(len(rows) // PSU_SIZE, 2)) for rows in members]


def draw_reference(people: pd.DataFrame, frame: list[list[np.ndarray]], rng: np.random.Generator) -> pd.DataFrame:
    """Draw two PSUs with replacement from each stratum, and add jackknife and Fay replicates."""
    psus = [stratum[index] for stratum in frame for index in rng.integers(len(stratum), size=2)]
    psu = np.repeat(np.arange(len(psus)), list(map(len, psus)))
    stratum = psu // 2
    weight = np.array(list(map(len, frame)))[stratum] / 2
    columns = {"stratum": stratum, "psu": psu, "weight": weight}
    for index in range(len(psus)):
        columns[f"jackknife_{index}"] = weight * np.where(stratum == index // 2, 2 * (psu != index), 1)
    for index, signs in enumerate(hadamard(32)[:, 1:]):
        columns[f"fay_{index}"] = weight * (1 + 0.5 * signs[stratum] * (-1) ** psu)
    return people[PREDICTORS].iloc[np.concatenate(psus)].reset_index(drop=True).join(pd.DataFrame(columns))


def run_scenario(name: str, sample_count: int) -> str:
    population = load_nhanes()
    people = population.people
    # Squaring the response propensity gives the stronger selection of an opt-in panel.
    selection = population.mechanisms[SIMPLE_MECHANISM if name == "simple" else MECHANISM].to_numpy() ** 2
    size = LARGER_OPT_IN_SIZE if name == "larger" else OPT_IN_SIZE
    frame = build_frame(people, np.random.default_rng(0))
    tables = []
    start = time.process_time()
    for index in range(sample_count):
        rng = np.random.default_rng([1, index])
        sample = people.iloc[rng.choice(len(people), size, p=selection / selection.sum())]
        reference = people[PREDICTORS] if name == "population" else draw_reference(people, frame, rng)
        result = nr.weight(
            sample[PREDICTORS + population.outcomes],
            reference=reference,
            predictors=PREDICTORS,
            outcomes=population.outcomes,
            replicates=100,
            seed=index,
            jobs=1,
            **SCENARIOS[name],
        )
        tables.append(result.estimates.assign(unadjusted=result.unadjusted["estimate"]))
    table = pd.concat(tables).query("statistic == 'mean'")
    truth = table["outcome"].map(people[population.outcomes].mean())
    sd = table["outcome"].map(people[population.outcomes].std())
    errors = table[["estimate", "unadjusted"]].sub(truth, axis=0).div(sd, axis=0).groupby(table["outcome"])
    biases = errors.mean().abs().sum()
    se_ratio = (((table["se"] / sd) ** 2).groupby(table["outcome"]).mean() / errors.var()["estimate"]).mean() ** 0.5
    coverage = ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).mean()
    return (
        f"| {name} | {len(table):,} | {biases['unadjusted'] / len(population.outcomes):.3f} | "
        f"{biases['estimate'] / biases['unadjusted']:.1%} | {se_ratio:.2f} | {coverage:.1%} | "
        f"{time.process_time() - start:.0f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    parser.add_argument("--samples", type=int, default=250)
    arguments = parser.parse_args()
    logging.disable()
    print("| Scenario | Intervals | Bias before, in SD | Bias left | SE over spread | Coverage | CPU seconds |")
    for scenario in arguments.scenarios or SCENARIOS:
        print(run_scenario(scenario, arguments.samples), flush=True)
