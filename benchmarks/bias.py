"""Bias, RMSE and coverage of the default weights and of other methods, on the same samples in one run.

Bias is the root mean square, over the outcomes and domains, of the mean error. `accuracy.scenarios.Trial` defines an
error. The standard error ratio and the coverage are pooled over the outcomes and domains.
"""

import argparse
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from accuracy.methods import METHODS, get_domain_masks
from accuracy.scenarios import SCENARIOS

RELEASE = "release"


def score_sample(scenario: str, method: str, replicate_count: int, index: int) -> np.ndarray:
    """Return the error, its deviation from the population, the standard error and whether the interval covers.

    Each is an array of domains by outcomes.
    """
    trial = SCENARIOS[scenario].draw(index)
    estimate, se, low, high = np.moveaxis(METHODS[method](trial, replicate_count), -1, 0)
    values = trial.sample[trial.outcomes].to_numpy(float)
    masks = np.array(get_domain_masks(trial.sample, trial.domain))
    weights = masks * trial.base_weights
    reference = weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))
    reference = reference if trial.reference is None else trial.reference
    if trial.population is None:
        return np.array([(estimate - reference) / trial.error_unit, *np.full((3, *estimate.shape), np.nan)])
    domains = [trial.population.loc[mask, trial.outcomes] for mask in get_domain_masks(trial.population, trial.domain)]
    truth = np.array([domain.mean() for domain in domains])
    error_unit = np.array([domain.std() for domain in domains]) / np.sqrt(masks @ (trial.responded * 1))[:, None]
    covers = np.where(np.isnan(se), np.nan, (low <= truth) & (truth <= high))
    return np.array([(estimate - reference) / error_unit, estimate - truth, se, covers])


def summarize_scores(scores: np.ndarray) -> dict[str, float]:
    """Summarize an array of samples by measures by domains by outcomes."""
    summary = {}
    for prefix, part in (("", scores[:, :, :1]), ("domain_", scores[:, :, 1:])):
        if not part.size:
            continue
        errors, deviations, se, covers = np.moveaxis(part, 1, 0)
        summary[f"{prefix}rmse"] = np.sqrt(np.mean(errors**2))
        if not np.isnan(deviations).all():
            summary[f"{prefix}bias"] = np.sqrt(np.mean(errors.mean(axis=0) ** 2))
            summary[f"{prefix}se_ratio"] = np.mean(np.sqrt(np.mean(se**2, axis=0)) / deviations.std(axis=0, ddof=1))
            summary[f"{prefix}coverage"] = 100 * covers.mean()
    return summary


def start_workers(source_directory: str | None) -> ProcessPoolExecutor:
    """Start a worker per core, which imports `nonresponse` from `source_directory` if that is given."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(mp_context=context, initializer=prepend_import_path, initargs=[source_directory])


def prepend_import_path(directory: str | None) -> None:
    if directory:
        sys.path.insert(0, directory)


def print_table(table: pd.DataFrame, title: str) -> None:
    print(title, table.to_string(float_format="{:.3g}".format), sep="\n", end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--release", metavar="SRC", help="the src directory of another version, to add its default")
    parser.add_argument("--samples", type=int, default=250)
    parser.add_argument("--first-sample", type=int, default=0, help="other indices give other samples")
    parser.add_argument("--replicates", type=int, default=100, help="for our intervals")
    options = parser.parse_args()
    with start_workers(None) as workers, start_workers(options.release) as release_workers:
        runs = {method: (workers, method) for method in options.methods}
        if options.release:
            runs[RELEASE] = (release_workers, "default")
        covers = defaultdict(list)
        for name in options.scenarios:
            scenario = SCENARIOS[name]
            indices = range(options.first_sample, options.first_sample + options.samples)
            replicate_count = options.replicates
            if scenario.sample_count:
                indices = range(scenario.sample_count)
                replicate_count = 0
            rows = {}
            for label, (pool, method) in runs.items():
                if method != "default-by" or scenario.draw(0).domain:
                    scores = np.array(list(pool.map(partial(score_sample, name, method, replicate_count), indices)))
                    rows[label] = summarize_scores(scores)
                    covers[label, "overall"] += scores[:, -1, :1].ravel().tolist()
                    covers[label, "domains"] += scores[:, -1, 1:].ravel().tolist()
            print_table(pd.DataFrame(rows).T.dropna(axis=1, how="all"), name)
    pooled = pd.DataFrame({key: pd.Series(values, dtype=float) for key, values in covers.items()})
    print_table(pd.DataFrame({"coverage": 100 * pooled.mean(), "intervals": pooled.count()}).unstack(), "pooled")


if __name__ == "__main__":
    main()
