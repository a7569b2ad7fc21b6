"""Weight many samples of a population with known means, and summarize the errors and the intervals."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import nonresponse as nr


class Trial(NamedTuple):
    """One sample and its settings. Each series has a mean for each outcome.

    `complete` is the sample's estimate with nobody missing, and `comparisons` are other estimators' estimates.
    """

    sample: pd.DataFrame
    settings: dict[str, Any]
    truth: pd.Series
    complete: pd.Series
    comparisons: dict[str, pd.Series]


def compute_weighted_means(values: pd.DataFrame, weights: Any) -> pd.Series:
    return pd.Series(np.average(values, axis=0, weights=weights), values.columns)


def run_study(draw_trial: Callable[[np.random.Generator], Trial], sample_count: int) -> dict[str, float]:
    """Return the coverage, the standard errors over the true spread, and mean absolute biases in units of it."""
    logging.getLogger("nonresponse").setLevel(logging.ERROR)
    start = time.process_time()
    tables = []
    for seed in range(sample_count):
        trial = draw_trial(np.random.default_rng(seed))
        result = nr.weight(trial.sample, **trial.settings, outcomes=list(trial.truth.index), seed=seed, jobs=1)
        estimates = result.estimates.set_index("outcome")
        errors = {"bias": estimates["estimate"]} | {f"{name} bias": item for name, item in trial.comparisons.items()}
        tables.append(
            estimates[["se"]].assign(
                error=estimates["estimate"] - trial.truth,
                is_covered=trial.truth.between(estimates["ci_low"], estimates["ci_high"]),
                **{name: estimate - trial.complete for name, estimate in errors.items()},
            )
        )
    table = pd.concat(tables)
    by_outcome = table.groupby("outcome")
    spread = by_outcome["error"].std()
    se_ratios = np.sqrt((table["se"] ** 2).groupby("outcome").mean()) / spread
    return {
        "intervals": len(table),
        "coverage": 100 * table["is_covered"].mean(),
        "se ratio": se_ratios.mean(),
        **{name: (by_outcome[name].mean().abs() / spread).mean() for name in table.filter(like="bias")},
        "cpu seconds": time.process_time() - start,
    }


def print_studies(studies: dict[str, Callable[[np.random.Generator], Trial]], arguments: list[str]) -> None:
    """Run the studies that `arguments` name, or all. A first argument that is a number sets the sample count."""
    sample_count = int(arguments.pop(0)) if arguments and arguments[0].isdigit() else 250
    for name in arguments or studies:
        figures = run_study(studies[name], sample_count)
        print(f"{name}: {', '.join(f'{key} {value:.4g}' for key, value in figures.items())}", flush=True)
