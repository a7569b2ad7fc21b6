from argparse import Namespace

import numpy as np
import pandas as pd
from common import Job, print_table, run_example
from scipy.special import expit

import nonresponse as nr

COLUMNS = {"predictors": "age,sex,education,income,region,phone", "outcomes": "bmi,smoker,hypertension"}
QUICK_SETTINGS = {
    "size": 400,
    "models": {
        "logit": "logit",
        "forest-vote": nr.Forest(40, vote=True),
        "forest-frequency": nr.Forest(40, min_samples_split=21),
    },
}


def simulate_adults(size: int = 26_785) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    age = rng.integers(18, 86, size)
    male = rng.random(size) < 0.48
    degree = rng.random(size) < 0.3
    is_young_man = male & (age < 35)
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(male, "male", "female"),
            "education": np.where(degree, "degree", "school"),
            "income": rng.lognormal(3.4 + 0.5 * degree, 0.5).round(),
            "region": rng.choice(["north", "east", "south", "west"], size),
            "phone": np.where(rng.random(size) < expit((45 - age) / 15), "mobile only", "landline"),
            "bmi": rng.normal(30 - ((age - 55) / 15) ** 2 - 1.5 * degree, 4),
            "smoker": np.where(rng.random(size) < expit(-1.3 + is_young_man - degree), "yes", "no"),
            "hypertension": np.where(rng.random(size) < expit((age - 65) / 16 + 0.4 * male), "yes", "no"),
        }
    )


def main(options: Namespace, job: Job) -> None:
    """Buskirk and Kolenikov (2015): do forests weight better than logits? The file is a population, a row a person."""
    people = nr.read(options.file) if options.file else simulate_adults()
    if options.quick:
        job = QUICK_SETTINGS | job
    sample_count = 5 if options.quick else 40
    replicate_count = 2 if options.quick else 4

    # The paper has one sample, and asks how often a case keeps its class across replicates.
    paper_settings = {
        "size": min(5000, len(people) // 2),
        "samples": 1,
        "replicates": options.replicates or replicate_count,
    }
    single_study = nr.simulate_weighting(people, **paper_settings | job)
    single_study.save(options.out / "one-sample")
    classes = single_study.summary.query("method == 'classes'").set_index(["mechanism", "model"])
    print_table(
        "Which propensities are nearest the truth, and whose classes hold?", classes[["correlation", "stable_class"]]
    )

    # Only many samples show the true bias and variance.
    repeated_study = nr.simulate_weighting(
        people, **{"samples": options.samples or sample_count, "replicates": 0} | job
    )
    repeated_study.save(options.out / "many-samples")
    errors = repeated_study.summary.set_index(["mechanism", "model", "method"])
    print_table(
        "Which weights give the least error?",
        errors[["rms_bias", "deff", "relative_mse", "mse_gap", "mse_gap_mc_se"]],
        2,
    )


if __name__ == "__main__":
    run_example(main, COLUMNS, replicates="of the one sample; the paper has 500", samples="for the repeated study")
