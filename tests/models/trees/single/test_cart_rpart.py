"""CART against rpart 4.1.27. Run this file, with tests/ on PYTHONPATH, to store rpart's values again."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from nonresponse.design.folds import assign_folds
from nonresponse.models.trees.single.cart import CART

from support import NHIS_CODES, get_shared_path

REFERENCE_PATH = Path(__file__).with_suffix(".json")
LOSSES = {"anova": "squared_error", "class": "misclassification"}
RUNS = [
    (name, method, cp)
    for name in ["nhis", "nhis-weighted", *(f"simulated-{seed}" for seed in range(6))]
    for method in LOSSES
    for cp in ([0.002] if name.startswith("nhis") else [0.004])
]


def load_data_set(name):
    if name.startswith("nhis"):
        data = pd.read_csv(get_shared_path("data/nhis2003_resp.csv"))
        X = data[["age"]].join("level " + data[NHIS_CODES].astype(str))
        return X, data["resp"].to_numpy(), data["svywt"].to_numpy() if name != "nhis" else np.ones(len(X))
    seed = int(name[-1])
    rng = np.random.default_rng(seed)
    n = 1500 + 500 * seed
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n),
            "income": rng.lognormal(size=n).round(3) * (rng.random(n) < 0.8),
            "size": rng.poisson(2, n),
            "region": rng.choice(list("abcdefghijkl")[: 4 + seed], n),
            "sex": rng.choice(["f", "m"], n),
        }
    )
    log_odds = np.sin(X["age"] / 12) + X["region"].isin(["a", "d"]) * np.where(X["sex"] == "f", 1.2, -0.8)
    log_odds += 0.25 * X["size"] - 0.9 * (X["income"] > 1.5) - 0.3
    return X, (rng.random(n) < expit(log_odds)).astype(int), rng.uniform(1, 5, n) if seed % 2 else np.ones(n)


def run_rpart(name, method, cp):
    X, y, weights = load_data_set(name)
    with tempfile.TemporaryDirectory() as directory:
        X.assign(y=y, w=weights, fold=assign_folds(y > 0, 10, 0) + 1).to_csv(f"{directory}/d.csv", index=False)
        command = [
            os.environ.get("RSCRIPT", "Rscript"),
            REFERENCE_PATH.with_suffix(".R"),
            f"{directory}/d.csv",
            method,
            str(cp),
        ]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


@pytest.mark.parametrize(("name", "method", "cp"), RUNS)
def test_leaves_at_a_fixed_cp_match_rpart(name, method, cp):
    X, y, weights = load_data_set(name)
    expected = json.loads(REFERENCE_PATH.read_text(encoding="utf-8"))[f"{name} {method} {cp}"]
    leaf = pd.factorize(CART(cp=cp, loss=LOSSES[method]).fit(X, y, weights).apply(X))[0]
    assert np.bincount(leaf).tolist() == expected["sizes"]
    assert np.bincount(leaf, np.arange(len(y)) + 1).tolist() == expected["row_sums"]


@pytest.mark.parametrize(("name", "method", "cp"), RUNS)
def test_complexity_table_matches_rpart(name, method, cp):
    X, y, weights = load_data_set(name)
    expected = np.array(json.loads(REFERENCE_PATH.read_text(encoding="utf-8"))[f"{name} {method} {cp}"]["table"])
    table = CART(min_cp=cp, loss=LOSSES[method]).fit(X, y, weights).complexity_table_
    # Our weights are rounded to single precision.
    assert table[["cp", "splits", "error", "cv_error"]].to_numpy() == pytest.approx(expected[:, :4], rel=1e-5)
    if np.ptp(weights) == 0:
        # rpart's standard error reads unequal weights as counts.
        assert table["cv_se"].to_numpy() == pytest.approx(expected[:, 4], rel=1e-5)


if __name__ == "__main__":
    lines = (f'"{name} {method} {cp}": {json.dumps(run_rpart(name, method, cp))}' for name, method, cp in RUNS)
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
