import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.design.psu_layout import CERTAINTY, PsuLayout

from design_inputs import (
    R_VALUES,
    add_replicates,
    make_fay_factors,
    make_jackknife_factors,
    read_input,
    simulate_clusters,
)

DESIGN = {"method": "none", "id": "id", "base_weight": "w", "strata": "stratum", "psu": "psu"}
SUPPLIED = {"method": "none", "id": "id", "base_weight": "w", "replicate_weights": "rw*"}


def add_domains(sample, psu_counts=(2, 4, 6, 40)):
    """Return the sample with 0/1 domain columns, and each domain's expected df. Strata have two PSUs."""
    expected_df = {}
    for psu_count in psu_counts:
        sample[f"filling{psu_count}"] = (sample["psu"] < psu_count) * 1
        sample[f"spread{psu_count}"] = ((sample["psu"] % 2 == 0) & (sample["stratum"] < psu_count)) * 1
        expected_df |= {f"filling{psu_count}": psu_count // 2, f"spread{psu_count}": psu_count - 1}
    return sample, expected_df


def get_domain_df(estimates):
    return estimates.query("group == '1'").groupby("by")["df"].max().to_dict()


def test_domain_in_four_psus_matches_r():
    job = DESIGN | {"id": None, "outcomes": "y", "by": "region"}
    estimates = nr.weight(read_input("domain_df"), **job, replicates=2000).estimates.set_index("group")
    assert estimates["df"].to_dict() == {"": 20, "rest": 18, "small": R_VALUES["domain_df"]}
    assert list(estimates.loc["small", ["ci_low", "ci_high"]]) == pytest.approx(R_VALUES["domain_interval"], abs=1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(-1, 2)), min_size=1, max_size=60))
def test_domain_df_matches_a_count_by_sets(cases):
    stratum, psu_in_stratum, domain = np.array(cases).T
    domains = PsuLayout.from_codes(4 * stratum + psu_in_stratum, stratum).compute_domain_df(domain, 3)
    for code in range(3):
        psus = {case[:2] for case in cases if case[2] == code}
        filled = {
            stratum_code for stratum_code, _ in psus if {case[:2] for case in cases if case[0] == stratum_code} <= psus
        }
        assert domains.df[code] == max(len(psus) - max(len(filled), 1), 1)
        assert domains.has_variance[code] == (len(psus) > 1)


def test_certainty_cases_count_only_without_sampled_psus():
    layout = PsuLayout.from_psus(np.array([*[CERTAINTY] * 20, 0, 1, 2]))
    assert list(layout.compute_domain_df(np.repeat([0, 1], [10, 13]), 2).df) == [9, 2]


@pytest.mark.parametrize("kind", ["bootstrap", "jackknife", "supplied fay"])
def test_domain_intervals_cover(kind):
    sample, expected_df = add_domains(simulate_clusters(40, outcome_count=1500))
    if kind == "supplied fay":
        weights = nr.weight(add_replicates(sample, make_fay_factors(sample, 0.5)), **SUPPLIED, variance="fay")
    else:
        weights = nr.weight(sample, **DESIGN, variance=kind, replicates=200)
    # One call per outcome would be slow, so the intervals are rebuilt from the first outcome's critical values.
    first = nr.estimate(weights, sample, outcomes="y0", by=list(expected_df)).estimates.query("group == '1'")
    assert get_domain_df(first) == expected_df
    outcomes = sample.filter(regex=r"^y\d").to_numpy()
    replicates = weights.replicates.iloc[:, 1:].to_numpy()
    for row in first.itertuples():
        domain_weights = replicates * sample[[row.by]].to_numpy()
        is_defined = domain_weights.any(axis=0)
        means = (outcomes.T @ domain_weights[:, is_defined]) / domain_weights[:, is_defined].sum(axis=0)
        scales = weights.replicate_weights.scales
        se = np.sqrt((means[:, 1:] - means[:, :1]) ** 2 @ scales[is_defined[1:]] / is_defined[1:].mean())
        assert se[0] == pytest.approx(row.se)
        critical_value = (row.ci_high - row.estimate) / row.se
        assert 0.93 <= np.mean(np.abs(means[:, 0]) < critical_value * se) <= 0.98, row.by


@pytest.mark.parametrize("poststrata", [None, "cell"])
@pytest.mark.parametrize("kind", ["bootstrap", "jackknife", "brr", "fay"])
def test_supplied_replicates_reveal_domain_df_without_design_columns(kind, poststrata, tmp_path):
    sample, expected_df = add_domains(simulate_clusters(45))
    draws = np.random.default_rng(0).choice([-1, 1], (45, 200))[sample["stratum"]]
    factors = {
        "bootstrap": 1 + draws * np.where(sample[["psu"]] % 2, 1, -1),
        "jackknife": make_jackknife_factors(sample["psu"], sample["stratum"]),
        "brr": make_fay_factors(sample, 0),
        "fay": make_fay_factors(sample, 0.5),
    }[kind]
    job = {"outcomes": "y0", "by": list(expected_df)}
    result = nr.weight(add_replicates(sample, factors, poststrata), **SUPPLIED, **job, variance=kind)
    assert get_domain_df(result.estimates) == expected_df
    assert nr.estimate(result.save(tmp_path), sample, **job).estimates.equals(result.estimates)


def test_directory_of_the_first_release_gets_domain_df():
    directory = Path(__file__).parents[1] / "jobs" / "format_1_clustered"
    answers, expected_df = add_domains(pd.read_csv(directory / "sample.csv"), (2, 4, 6))
    answers = answers.drop(columns=["stratum", "psu"])
    estimates = nr.estimate(directory / "weights", answers, outcomes="y", by=list(expected_df)).estimates
    assert get_domain_df(estimates) == expected_df


@pytest.mark.parametrize("options", [{}, {"fpc": 0.4, "base_weight": None}, {"variance": "jackknife"}])
def test_inferred_psus_give_the_same_df_as_stored_ones(options, tmp_path):
    sample = simulate_clusters(10, psus_per_stratum=3, psu_size=20)
    sample["responded"] = np.random.default_rng(1).random(len(sample)) < 0.5 + 0.1 * sample["cell"]
    job = DESIGN | {"method": "cells", "response": "responded", "predictors": "cell", "replicates": 200} | options
    result = nr.weight(sample, **job)
    declaration = result.save(tmp_path) / "design.json"
    declaration.write_text(declaration.read_text().replace('"has_psu_file": true,', ""))
    (tmp_path / "psus.parquet").unlink()
    sample = sample.assign(pair=sample["stratum"] // 2, across=sample["psu"] % 6)
    request = {"outcomes": "y0", "by": "stratum,pair,across"}
    expected = nr.estimate(result, sample, **request).estimates
    assert set(expected["df"]) == {20, 2, 4}
    assert nr.estimate(tmp_path, sample, **request).estimates.equals(expected)


def test_missing_psu_file_raises(tmp_path):
    sample = simulate_clusters(5)
    (nr.weight(sample, **DESIGN, replicates=5).save(tmp_path) / "psus.parquet").unlink()
    with pytest.raises(nr.InputError, match=r"cannot read psus\.parquet"):
        nr.estimate(tmp_path, sample, outcomes="y0")


def test_panel_levels_and_changes_get_domain_df():
    baseline, expected_df = add_domains(simulate_clusters(20, psu_size=12), (4, 6))
    rng = np.random.default_rng(0)
    waves = pd.concat([baseline.assign(wave=wave, y0=rng.normal(size=len(baseline))) for wave in (1, 2, 3)])
    waves["responded"] = (waves["wave"] == 1) | (rng.random(len(waves)) < 0.85)
    job = {"id": "id", "wave": "wave", "response": "responded", "predictors": "cell", "strata": "stratum", "psu": "psu"}
    job |= {"models": "logit", "model": "logit", "method": "inverse", "outcomes": "y0", "by": list(expected_df)}
    estimates = nr.panel(waves, **job, replicates=15).estimates
    for statistic in ("mean", "mean change"):
        assert get_domain_df(estimates[estimates["statistic"] == statistic]) == expected_df
    assert set(estimates.query("by == ''")["df"]) == {14}


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 99), ({"df": 500}, 99), ({"df": 12}, 12), ({"variance": "jackknife"}, 99)]
)
def test_df_never_exceeds_the_replicate_count(options, expected):
    sample = simulate_clusters(100)
    result = nr.weight(sample, method="none", outcomes="y0", replicates=100, **options)
    assert result.estimates["df"][0] == result.design["df"] == expected


def test_given_df_holds_overall_and_limits_domains():
    sample, _ = add_domains(simulate_clusters(10), (4,))
    estimates = nr.weight(sample, **DESIGN, outcomes="y0", by="filling4", replicates=50, df=25).estimates
    assert list(estimates["df"]) == [25, 8, 2]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with the survey package")
def test_r_accepts_the_declared_df_without_a_warning(tmp_path):
    result = nr.weight(simulate_clusters(50), method="none", replicates=20)
    result.release(tmp_path / "release.csv")
    script = f"options(warn = 2)\ndata <- read.csv('release.csv')\n{result.declarations['r']}cat(survey::degf(design))"
    (tmp_path / "check.R").write_text(script, encoding="utf-8")
    assert subprocess.run(["Rscript", "check.R"], cwd=tmp_path, capture_output=True, text=True).stdout == "19"


def test_zero_proportion_in_few_psus_gets_a_wider_bound():
    sample, _ = add_domains(simulate_clusters(20, psu_size=50), (4,))
    sample["flag"] = (sample["psu"] >= 4) * 1
    row = nr.weight(sample, **DESIGN, outcomes="flag", by="filling4", replicates=50).estimates.iloc[-1]
    # 200 independent answers would bound the proportion at 1.8%.
    assert (row["estimate"], row["n"]) == (0, 200)
    assert 0.08 < row["ci_high"] < 0.1
