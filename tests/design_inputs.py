"""Simulated files that show one inference problem each, R survey's values for them, and simulated designs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

INPUT_DIRECTORY = Path(__file__).parent / "design" / "inputs"
R_VALUES = json.loads((INPUT_DIRECTORY / "reference.json").read_text(encoding="utf-8"))


def read_input(name):
    return pd.read_csv(INPUT_DIRECTORY / f"{name}.csv")


def simulate_clusters(stratum_count, psus_per_stratum=2, psu_size=8, outcome_count=1, seed=0):
    """Independent outcomes y0, y1 and so on, of mean 0 and intraclass correlation 0.3."""
    rng = np.random.default_rng(seed)
    psu = np.repeat(np.arange(stratum_count * psus_per_stratum), psu_size)
    values = 0.3**0.5 * rng.normal(size=(psu.max() + 1, outcome_count))[psu]
    values += 0.7**0.5 * rng.normal(size=values.shape)
    design = pd.DataFrame({"id": np.arange(len(psu)), "stratum": psu // psus_per_stratum, "psu": psu})
    design["w"] = rng.uniform(1, 2, len(psu))
    design["cell"] = rng.integers(0, 4, len(psu))
    return design.join(pd.DataFrame(values).add_prefix("y"))


def make_fay_factors(sample, rho):
    """For two PSUs in each of up to 63 strata. A `rho` of 0 gives balanced repeated replication."""
    return 1 + (1 - rho) * hadamard(64)[1:][sample["stratum"]] * np.where(sample[["psu"]] % 2, 1, -1)


def make_jackknife_factors(psu, stratum):
    psu, stratum = np.asarray(psu), np.asarray(stratum)
    replicate_strata = stratum[np.unique(psu, return_index=True)[1]]
    sizes = np.bincount(replicate_strata)[replicate_strata]
    factors = np.where(stratum[:, None] == replicate_strata, sizes / (sizes - 1), 1.0)
    return np.where(psu[:, None] == np.unique(psu), 0.0, factors)


def add_replicates(sample, factors, poststrata=None):
    """Add the columns rw1, rw2 and so on, optionally post-stratified to the full sample's totals."""
    weights = pd.DataFrame(factors * sample[["w"]].to_numpy(), columns=range(1, factors.shape[1] + 1))
    if poststrata:
        totals = sample["w"].groupby(sample[poststrata]).transform("sum")
        weights = weights.mul(totals, axis=0) / weights.groupby(sample[poststrata]).transform("sum")
    return sample.join(weights.add_prefix("rw"))
