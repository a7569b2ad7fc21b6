"""CPU time of the Polish job with 500 replicates, beside that of balance's fit repeated as often.

python benchmarks/reference_speed.py PYTHON_WITH_BALANCE
"""

import logging
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
PREDICTORS = ["region", "private", "nace", "size"]
REPLICATE_COUNT = 500
# The other fits are extrapolated from these.
TIMED_FIT_COUNT = 3


def load_files() -> tuple[pd.DataFrame, pd.DataFrame]:
    types = dict.fromkeys(PREDICTORS, str)
    sample = pd.read_csv(DATA_DIRECTORY / "poland_admin.csv.gz", dtype=types)
    reference = pd.read_csv(DATA_DIRECTORY / "poland_jvs.csv.gz", dtype=types)
    return sample.astype({"single_shift": float}), reference


def time_balance() -> None:
    from balance import Sample

    logging.disable()
    sample, reference = load_files()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)

    def resample(frame: pd.DataFrame, columns: list[str]) -> Sample:
        rows = frame[columns].iloc[rng.integers(len(frame), size=len(frame))].reset_index(drop=True)
        return Sample.from_frame(rows.assign(id=rows.index.astype(str)))

    for label, options in (("default", {}), ("one penalty", {"num_lambdas": 1})):
        seconds = []
        for _ in range(TIMED_FIT_COUNT):
            pair = resample(sample, PREDICTORS).set_target(resample(reference, [*PREDICTORS, "weight"]))
            start = time.process_time()
            pair.adjust(**options)
            seconds.append(time.process_time() - start)
        print(f"balance, {label}: {min(seconds):.2f} s a fit, {min(seconds) * REPLICATE_COUNT:,.0f} s in all")


def time_nonresponse() -> None:
    import nonresponse as nr

    logging.disable()
    sample, reference = load_files()
    recipes = {
        "default": {},
        "logit, inverse": {"model": "logit", "method": "inverse"},
        "default, reference taken as exact": {"reference_variance": "none"},
    }
    for label, options in recipes.items():
        settings = {"predictors": PREDICTORS, "outcomes": "single_shift", "jobs": 1, **options}
        nr.weight(sample, reference=reference, reference_weight="weight", replicates=2, **settings)
        start = time.process_time()
        result = nr.weight(
            sample, reference=reference, reference_weight="weight", replicates=REPLICATE_COUNT, **settings
        )
        seconds = time.process_time() - start
        row = result.estimates.iloc[0]
        print(f"nonresponse, {label}: {seconds:.2f} s, estimate {row['estimate']:.4f}, SE {row['se']:.4f}")

    stacked = pd.concat([sample.assign(responded=1), reference.assign(responded=0)], ignore_index=True)
    start = time.process_time()
    nr.weight(stacked, response="responded", predictors=PREDICTORS, outcomes="single_shift", jobs=1)
    print(f"nonresponse, default, as nonresponse among as many cases: {time.process_time() - start:.2f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--balance":
        time_balance()
    else:
        time_nonresponse()
        subprocess.run([sys.argv[1], __file__, "--balance"], check=True)
