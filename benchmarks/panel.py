"""Bias and coverage of the panel weights on simulated panels, and how the job's time grows.

Usage: python panel.py [SAMPLES]
"""

import sys
import time
import warnings

import pandas as pd

import nonresponse as nr

COLUMNS = {
    "id": "id",
    "response": "responded",
    "predictors": ["sex", "age"],
    "outcomes": ["income"],
    "household": "household",
}
WAVE_COUNT = 4
TRUE_CHANGE_PER_WAVE = 0.5


def measure_bias_and_coverage(returning, sample_count):
    tables = []
    for seed in range(sample_count):
        data = nr.simulate_panel(1500, WAVE_COUNT, returning, seed)
        truth = data.loc[data["wave"] == WAVE_COUNT, "true_income"].mean()
        options = {"models": ["logit"], "training": ["last"], "replicates": 50, "seed": seed}
        estimates = nr.panel(data.drop(columns="true_income"), **COLUMNS, **options).estimates
        tables.append(estimates.assign(truth=truth))
    estimates = pd.concat(tables)
    level = estimates.query(f"wave == {WAVE_COUNT} and change_from == ''")
    bias, unweighted_bias = ((level[name] - level["truth"]).mean() for name in ("estimate", "unweighted"))
    changes = estimates[estimates["change_from"] != ""]
    true_change = TRUE_CHANGE_PER_WAVE * (changes["wave"] - changes["change_from"].astype(int))
    coverage = true_change.between(changes["ci_low"], changes["ci_high"]).mean()
    print(
        f"returning {returning}: bias {unweighted_bias:.3f} to {bias:.3f}; intervals for change cover {coverage:.1%}",
        flush=True,
    )


def measure_cpu_seconds(size, waves):
    data = nr.simulate_panel(size, waves).drop(columns="true_income")
    start = time.process_time()
    nr.panel(data, **COLUMNS, replicates=50)
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for returning in (0, 0.3):
        measure_bias_and_coverage(returning, int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    for size, waves in ((5000, 4), (20_000, 4), (5000, 8)):
        print(f"{size:,} people, {waves} waves: {measure_cpu_seconds(size, waves):.1f} CPU s", flush=True)
