"""The error of each pruning rule against true propensities. Response is simulated."""

import argparse

import numpy as np
import pandas as pd
from sklearn.base import clone

from nonresponse.models.trees.single.cart import CART
from nonresponse.models.trees.single.chaid import CHAID

from populations import load_nhanes, simulate_response

RULES = {
    "CART min": CART(cv_rule="min", n_jobs=1),
    "CART 1se": CART(cv_rule="1se", n_jobs=1),
    "CHAID": CHAID(),
    "CHAID, Kass's rule": CHAID(adjust_for_predictors=False),
}


def evaluate_pruning_rules(case_count: int, sample_count: int) -> None:
    population = load_nhanes()
    rng = np.random.default_rng(0)
    records = []
    for mechanism in [*population.mechanisms, "noise"] * sample_count:
        rows = rng.choice(len(population.people), case_count, replace=case_count > len(population.people))
        if mechanism == "noise":
            X = population.people.iloc[rows]
            truth = np.full(case_count, 0.6)
            y = rng.random(case_count) < truth
        else:
            X = simulate_response(population, mechanism, rows, rng)
            truth = population.mechanisms[mechanism].iloc[rows]
            y = X["responded"]
        for name, model in RULES.items():
            propensity = clone(model).fit(X[population.predictors], y).propensity_
            factors = 1 / propensity[np.asarray(y) > 0]
            error = np.sqrt(np.mean((propensity - np.asarray(truth)) ** 2))
            records.append((mechanism, name, error, np.ptp(propensity) > 0, factors.std() / factors.mean()))
    table = pd.DataFrame(records, columns=["response", "model", "error", "share split", "weights' CV"])
    print(f"{case_count:,} cases\n{table.groupby(['response', 'model'], sort=False).mean().round(3).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 5000])
    parser.add_argument("--samples", type=int, default=40)
    arguments = parser.parse_args()
    for size in arguments.sizes:
        evaluate_pruning_rules(size, arguments.samples)
