from argparse import Namespace

import numpy as np
import pandas as pd
from common import Job, print_table, run_example
from scipy.special import expit

import nonresponse as nr

COLUMNS = {"response": "responded", "predictors": "age,sex,income,years,minutes,tenure", "household": "household"}
SCORES = ["cv_score", "auc_roc", "auc_roc_diff_low", "auc_roc_diff_high", "auc_pr"]


def simulate_wave(size: int) -> pd.DataFrame:
    """Simulate couples who mostly refuse together, more often when new to the panel or at extreme incomes."""
    rng = np.random.default_rng(2)
    household_count = size // 2
    household_ids = np.arange(size) // 2
    wealth = rng.normal(size=household_count)
    years = rng.integers(0, 30, household_count)
    minutes = rng.normal(35, 8, household_count)
    is_renter = rng.random(household_count) < 0.45
    refusal_probability = expit(-3 + 1.8 * np.exp(-years / 4) + 0.4 * wealth**2 + 0.8 * is_renter * (minutes > 40))
    follows_household = rng.random(size) < 0.85
    uniforms = np.where(follows_household, rng.random(household_count)[household_ids], rng.random(size))
    responded = uniforms > refusal_probability[household_ids]
    households = pd.DataFrame({"income": np.exp(8 + 0.5 * wealth).round(), "years": years, "minutes": minutes.round(1)})
    households["tenure"] = np.where(is_renter, "rents", "owns")
    people = pd.DataFrame({"household": household_ids, "age": rng.integers(18, 90, size), "responded": responded})
    return people.assign(sex=rng.choice(["female", "male"], size)).join(households, on="household")


def main(options: Namespace, job: Job) -> None:
    """Kern, Klausch and Kreuter (2019): which trees predict refusal best? The file has a row per sampled case."""
    cases = nr.read(options.file) if options.file else simulate_wave(1500 if options.quick else 6000)
    defaults: Job = {"models": "mob,ctree,forest,boosting,bart", "folds": 3, "prevalence": 0.1}
    if options.quick:
        defaults |= {
            "models": {"forest": nr.Forest(40)},
            "folds": 2,
            "grid": {"forest": {"min_samples_split": [2, 80]}},
        }

    # The paper splits people at random, so a household can be in both the training and the test part.
    splits = {"people": {key: value for key, value in job.items() if key != "household"}}
    if "household" in job:
        splits["households"] = job
    for split, settings in splits.items():
        result = nr.compare(cases, **defaults | settings)
        result.save(options.out / split)
        scores = result.metrics.set_index("model")[SCORES]
        threshold_metrics = result.thresholds.query("rule == 'optimal'").set_index("model")[
            ["sensitivity", "specificity", "ppv"]
        ]
        print_table(f"Which model beats the logit, when {split} are split?", scores.join(threshold_metrics))
    importance = result.importance.pivot(index="variable", columns="model", values="importance")
    print_table("Which variables does each model use?", importance)


if __name__ == "__main__":
    run_example(main, COLUMNS)
