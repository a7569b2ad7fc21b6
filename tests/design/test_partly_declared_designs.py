"""Designs that the columns or the stored files describe only in part."""

import json

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

from design_inputs import add_replicates, make_jackknife_factors, simulate_clusters

SUPPLIED = {"method": "none", "base_weight": "w", "replicate_weights": "rw*", "outcomes": "y0"}


def test_psu_without_strata_keeps_the_df_of_stratified_replicates():
    sample = simulate_clusters(15)
    sample = add_replicates(sample, make_jackknife_factors(sample["psu"], sample["stratum"]))
    assert nr.weight(sample, **SUPPLIED, variance="jackknife", psu="psu").estimates["df"].tolist() == [15]


def test_named_strata_identify_a_calibrated_jackknife_of_unequal_strata():
    sizes = np.array([3, 4, 12, 3, 20, 5])
    sample = simulate_clusters(sizes.sum(), psus_per_stratum=1, psu_size=1).assign(stratum=np.repeat(range(6), sizes))
    sample = add_replicates(sample, make_jackknife_factors(sample["psu"], sample["stratum"]), "cell")
    design = nr.weight(sample, **SUPPLIED, variance="jackknife", strata="stratum").design
    assert design["scale"] * np.array(design["rscales"]) == pytest.approx(np.repeat(1 - 1 / sizes, sizes))


def test_named_strata_do_not_change_an_unstratified_jackknife():
    sample = simulate_clusters(10, psus_per_stratum=3, psu_size=40)
    sample = add_replicates(sample, make_jackknife_factors(sample["psu"], 0 * sample["psu"]), "cell")
    assert nr.weight(sample, **SUPPLIED, variance="jackknife", strata="stratum").design["scale"] == pytest.approx(
        29 / 30
    )


def test_error_offers_the_scale_of_a_bootstrap_with_a_correction():
    sample = simulate_clusters(20)
    signs = np.random.default_rng(0).choice([-1, 1], (20, 50))[sample["stratum"]] * np.where(sample[["psu"]] % 2, 1, -1)
    with pytest.raises(nr.InputError, match=r"finite population correction .* scale stays 0\.02\."):
        nr.weight(add_replicates(sample, 1 + 0.7**0.5 * signs), **SUPPLIED, variance="bootstrap")


@pytest.mark.parametrize("options", [{"replicates": 100}, {"variance": "jackknife"}])
def test_certainty_cases_are_no_psus_in_a_directory_without_a_psu_file(options, tmp_path):
    sample = simulate_clusters(10, psus_per_stratum=4, psu_size=20)
    sample["fraction"] = np.where(sample["stratum"] == 0, 1, 0.3)
    sample["responded"] = np.random.default_rng(1).random(len(sample)) < 0.7
    sample["region"] = np.where(sample["psu"].isin([0, 5, 9, 13]), "small", "large")
    design = {"id": "id", "strata": "stratum", "psu": "psu", "fpc": "fraction", "response": "responded"}
    nr.weight(sample, **design, **options, predictors="cell", model="logit", method="inverse").save(tmp_path)
    declaration = json.loads((tmp_path / "design.json").read_text(encoding="utf-8"))
    (tmp_path / "design.json").write_text(json.dumps(declaration | {"has_psu_file": False}), encoding="utf-8")
    estimates = nr.estimate(tmp_path, sample, outcomes="y0", by="region").estimates
    assert estimates.set_index("group").loc["small", "df"] == 2


@pytest.mark.parametrize(("psu_offset", "expected_df"), [(0, 20), (100, 40)])
def test_refreshment_shares_the_variance_of_the_baseline_psus_that_it_lies_in(psu_offset, expected_df):
    baseline = simulate_clusters(20)
    baseline["y0"] = baseline.groupby("psu")["y0"].transform("mean")
    refreshment = baseline.assign(id=baseline["id"] + 1000, psu=baseline["psu"] + psu_offset, wave=2)
    panel = pd.concat([baseline.assign(wave=1), baseline.assign(wave=2), refreshment], ignore_index=True)
    panel["responded"] = panel["id"].ne(0) | panel["wave"].eq(1)
    design = {"id": "id", "wave": "wave", "response": "responded", "strata": "stratum", "psu": "psu"}
    result = nr.panel(panel, **design, predictors="cell", outcomes="y0", pool_refreshments=True, replicates=200)
    first, second = result.estimates.query("statistic == 'mean'").itertuples()
    # A copy of the baseline adds no information in the same PSUs, and halves the variance in new ones.
    assert second.se / first.se == pytest.approx((20 / expected_df) ** 0.5, rel=0.15)
    assert (first.df, second.df) == (20, expected_df)
