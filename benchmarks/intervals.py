"""Coverage of 95% intervals for domains in few PSUs and for quantiles of skewed data, on simulated samples.

python benchmarks/intervals.py [domains|quantiles]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import hadamard

import nonresponse as nr

STRATUM_COUNT = 40
CASES_PER_PSU = 12
DOMAIN_PSU_COUNTS = (2, 4, 6, 40)
SAMPLE_COUNT = 10
OUTCOME_COUNT = 200
PROBABILITIES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


def simulate_domain_sample(rng: np.random.Generator) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Two PSUs in each stratum, 70% response, and independent outcomes of mean 0 and intraclass correlation 0.3."""
    psu = np.repeat(np.arange(2 * STRATUM_COUNT), CASES_PER_PSU)
    age = rng.normal(size=len(psu))
    columns = {"stratum": psu // 2, "psu": psu, "age": age, "w": rng.uniform(1, 2, len(psu))}
    columns["responded"] = rng.random(len(psu)) < stats.logistic.cdf(0.9 + 0.5 * age)
    domains = {}
    for psu_count in DOMAIN_PSU_COUNTS:
        domains[f"filling {psu_count}"] = np.where(psu < psu_count, "in", "out")
        domains[f"spread {psu_count}"] = np.where((psu % 2 == 0) & (psu // 2 < psu_count), "in", "out")
    values = 0.3**0.5 * rng.normal(size=(psu.max() + 1, OUTCOME_COUNT))[psu]
    values += 0.7**0.5 * rng.normal(size=values.shape)
    outcomes = pd.DataFrame(values).add_prefix("y")
    return pd.DataFrame(columns | domains).join(outcomes), list(outcomes), list(domains)


def add_fay_replicates(sample: pd.DataFrame) -> pd.DataFrame:
    signs = hadamard(64)[1:][sample["stratum"]] * np.where(sample[["psu"]] % 2, 1, -1)
    return sample.join(pd.DataFrame(sample[["w"]].to_numpy() * (1 + 0.5 * signs)).add_prefix("rw"))


def save_without_psu_file(result, directory: Path) -> Path:
    """Save as version 0.1.0 did, so that the PSUs must be inferred from the replicates."""
    result.save(directory)
    declaration = json.loads((directory / "design.json").read_text(encoding="utf-8"))
    del declaration["has_psu_file"]
    (directory / "design.json").write_text(json.dumps(declaration), encoding="utf-8")
    return directory


def measure_domain_coverage() -> pd.DataFrame:
    job = {"response": "responded", "predictors": "age", "base_weight": "w", "model": "logit", "method": "inverse"}
    design = {"strata": "stratum", "psu": "psu"}
    tables = []
    for seed in range(SAMPLE_COUNT):
        sample, outcomes, domains = simulate_domain_sample(np.random.default_rng(seed))
        with tempfile.TemporaryDirectory() as directory:
            bootstrap = nr.weight(sample, **job, **design, seed=seed)
            sources = {
                "bootstrap": bootstrap,
                "jackknife": nr.weight(sample, **job, **design, variance="jackknife"),
                "Fay, supplied": nr.weight(add_fay_replicates(sample), **job, replicate_weights="rw*", variance="fay"),
                "bootstrap, PSUs inferred": save_without_psu_file(bootstrap, Path(directory)),
            }
            for name, weights in sources.items():
                estimates = nr.estimate(weights, sample, outcomes=outcomes, by=domains).estimates.query("group == 'in'")
                is_covered = (estimates["ci_low"] < 0) & (estimates["ci_high"] > 0)
                tables.append(estimates.assign(replicates=name, is_covered=is_covered))
    return 100 * pd.concat(tables).pivot_table("is_covered", "replicates", "by", sort=False)


def measure_quantile_coverage() -> pd.DataFrame:
    """Lognormal outcomes. An undefined limit is no limit."""
    designs = {"60": (60, 1, 0.0), "200": (200, 1, 0.0), "1,000": (1000, 1, 0.0), "200, weighted": (200, 1, 0.6)}
    designs |= {"600 in 60 PSUs, weighted": (600, 10, 0.6), "300 in 15 PSUs": (300, 20, 0.0)}
    tables = []
    for name, (case_count, psu_size, weight_spread) in designs.items():
        for seed in range(SAMPLE_COUNT):
            rng = np.random.default_rng([case_count, seed])
            psu = np.arange(case_count) // psu_size
            logs = 0.1**0.5 * rng.normal(size=(psu.max() + 1, OUTCOME_COUNT))[psu]
            logs += 0.9**0.5 * rng.normal(size=logs.shape)
            outcomes = pd.DataFrame(np.exp(logs)).add_prefix("y")
            sample = outcomes.assign(psu=psu, w=rng.lognormal(0, weight_spread, case_count))
            job = {"method": "none", "base_weight": "w", "psu": "psu", "replicates": 100, "seed": seed}
            weights = nr.weight(sample, **job)
            estimates = nr.estimate(weights, sample, outcomes=list(outcomes), quantiles=PROBABILITIES).estimates
            estimates = estimates.query("statistic == 'quantile'")
            truth = np.exp(stats.norm.ppf(estimates["level"].astype(float)))
            is_missed = (estimates["ci_low"] > truth) | (estimates["ci_high"] < truth)
            tables.append(estimates.assign(cases=name, is_covered=~is_missed))
    return 100 * pd.concat(tables).pivot_table("is_covered", "cases", "level", sort=False)


if __name__ == "__main__":
    studies = {"domains": measure_domain_coverage, "quantiles": measure_quantile_coverage}
    for study in sys.argv[1:] or studies:
        print(f"Coverage in percent, of {SAMPLE_COUNT * OUTCOME_COUNT:,} intervals each")
        print(studies[study]().round(1).to_string(), flush=True)
