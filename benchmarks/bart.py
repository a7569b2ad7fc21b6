"""Compare the mixing and error of BART and dbarts, with the same numbers of trees and draws. Response is simulated.

With --samples, compare the standard errors of inverse-weighted estimates with their true standard deviation instead.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nonresponse as nr
from nonresponse.models.trees.bart.diagnostics import diagnose_chains
from nonresponse.models.trees.bart.model import BART

from peers import r_numbers
from populations import MECHANISM, load_nhanes, make_sample, simulate_response

MONITORED_CASE_COUNT = 500
DBARTS_SCRIPT = """
a <- commandArgs(TRUE); d <- read.csv(a[1], stringsAsFactors = TRUE); n <- as.integer(a[3:7]); set.seed(1)
f <- dbarts::bart(d[names(d) != "responded"], d$responded, ntree = n[1], nskip = n[2], ndpost = n[3], nchain = n[4],
                  nthread = 1, combinechains = FALSE, verbose = FALSE)
p <- pnorm(array(f$yhat.train, c(n[4], n[3], nrow(d))))
writeBin(as.vector(p[, , seq_len(n[5])]), a[2]); cat(colMeans(p, dims = 2))
"""


def compare_with_dbarts(
    directory: Path, case_count: int, tree_count: int, burn_count: int, draw_count: int, chain_count: int
) -> None:
    sample, truth = make_sample(case_count)
    X = sample[load_nhanes().predictors]
    y = sample["responded"].astype(int)
    model = BART(tree_count, burn_count, draw_count, chain_count, n_jobs=1).fit(X, y)
    X.assign(responded=y).to_csv(directory / "sample.csv", index=False)
    means = r_numbers(
        DBARTS_SCRIPT,
        directory / "sample.csv",
        directory / "draws",
        tree_count,
        burn_count,
        draw_count,
        chain_count,
        MONITORED_CASE_COUNT,
    )
    monitored_draws = np.fromfile(directory / "draws").reshape(MONITORED_CASE_COUNT, draw_count, chain_count).T
    # Only the per-case diagnostics are used, so two cases are placeholders for the first two quantities.
    dbarts_diagnostics = diagnose_chains(np.dstack([monitored_draws[:, :, :2], monitored_draws]))[0]
    difference = np.abs(model.posterior_mean_ - means).mean()
    coverage = np.mean((model.intervals_["ci_low"] <= truth) & (truth <= model.intervals_["ci_high"]))
    print(f"{case_count:,} cases: posterior means differ by {difference:.4f}; our 95% intervals cover {coverage:.0%}")
    for name, mean, table in (
        ("nonresponse", model.posterior_mean_, model.diagnostics_),
        ("dbarts", means, dbarts_diagnostics),
    ):
        median = table.set_index("quantity").loc["median case"]
        print(
            f"  {name}: error {np.sqrt(np.mean((mean - truth) ** 2)):.4f}, "
            f"median case's R-hat {median['r_hat']:.3f} and effective draws {median['ess']:.0f}",
            flush=True,
        )


def evaluate_standard_errors(case_count: int, sample_count: int, replicate_count: int, model: BART) -> None:
    logging.disable(logging.WARNING)
    population = load_nhanes()
    runs = []
    job = {"response": "responded", "predictors": population.predictors, "outcomes": population.outcomes}
    for seed in range(sample_count):
        rng = np.random.default_rng(seed)
        sample = simulate_response(population, MECHANISM, rng.integers(len(population.people), size=case_count), rng)
        runs.append(
            nr.weight(sample, **job, model=model, method="inverse", replicates=replicate_count, seed=seed).estimates
        )
    estimates = pd.concat(runs)
    by_outcome = estimates.groupby("outcome")
    ratios = by_outcome["se"].apply(lambda se: np.sqrt(np.mean(se**2))) / by_outcome["estimate"].std()
    print(f"{case_count:,} cases: SE / spread {ratios.mean():.3f} ({ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="*", default=[5000, 30_000])
    defaults = {"trees": 50, "burn": 250, "draws": 500, "chains": 2, "samples": 0, "replicates": 20}
    for option, default in defaults.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    sizes = options.trees, options.burn, options.draws, options.chains
    with tempfile.TemporaryDirectory() as temporary_directory:
        for case_count in options.cases:
            if options.samples:
                evaluate_standard_errors(case_count, options.samples, options.replicates, BART(*sizes))
            else:
                compare_with_dbarts(Path(temporary_directory), case_count, *sizes)
