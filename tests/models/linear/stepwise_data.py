"""Simulated data for the comparison with R. Run this file to remake stepwise_reference.json; that needs R."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

KINDS = ("mixed", "ties", "empty_cells", "aliased", "three_way", "separated", "gaps")
NAMES = [f"{kind}-{seed}" for kind in KINDS for seed in range(3)]


def simulate_data(name):
    kind, seed = name.split("-")
    rng = np.random.default_rng([KINDS.index(kind), int(seed)])
    row_count = {"separated": 300, "three_way": 1500}.get(kind, 700)
    data = pd.DataFrame(
        {
            "a": rng.choice(list("pqr"), row_count),
            "x": rng.normal(50, 10, row_count).round(2),
            "b": rng.choice(list("uv"), row_count),
            "z": rng.lognormal(0, 0.6, row_count).round(3),
            "c": rng.choice(list("klmno"), row_count, p=[0.4, 0.3, 0.15, 0.1, 0.05]),
            "noise": rng.normal(size=row_count).round(2),
        }
    )
    if kind == "ties":
        data = data.assign(x=data["x"].round(-1), z=data["z"].round() + 1, noise=data["noise"].round())
    if kind == "empty_cells":
        data.loc[(data["a"] == "p") & data["c"].isin(["l", "o"]), "a"] = "q"
        data.loc[data["c"] == "m", "b"] = "u"
    if kind == "aliased":
        data = data.assign(
            months=12 * data["x"], coarse=np.where(data["c"] < "m", "low", "high"), twin=data["b"], constant=1.0
        )
    x = (data["x"] - 50) / 10
    is_level_v = data["b"] == "v"
    is_level_q = data["a"] == "q"
    eta = (
        0.4 * x
        + 0.5 * is_level_v
        - 0.6 * is_level_q
        + 0.5 * x * is_level_v
        - 0.3 * data["z"]
        + (data["c"] == "l") * (0.3 + 1.2 * is_level_q)
    )
    if kind == "three_way":
        eta += (
            1.2 * x * is_level_v * is_level_q + 0.4 * x * is_level_q + 0.5 * is_level_v * is_level_q - 1.2 * is_level_q
        )
    data["y"] = (rng.random(row_count) < expit(eta)).astype(int)
    if kind == "separated":
        data.loc[(data["c"] == "o") | ((data["c"] == "n") & is_level_v), "y"] = 1
    if kind == "gaps":
        data.loc[rng.random(row_count) < 0.2 - 0.1 * data["y"], "a"] = None
    return data


if __name__ == "__main__":
    test_directory = Path(__file__).parent
    with tempfile.TemporaryDirectory() as data_directory:
        for name in NAMES:
            simulate_data(name).fillna("unknown").to_csv(Path(data_directory) / f"{name}.csv", index=False)
        script = test_directory / "stepwise_reference.R"
        output_path = test_directory / "stepwise_reference.json"
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), script, data_directory, output_path], check=True)
