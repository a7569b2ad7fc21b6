import re

import numpy as np
import pytest
from scipy.linalg import hadamard

import nonresponse as nr

from design_inputs import (
    R_VALUES,
    add_replicates,
    make_fay_factors,
    make_jackknife_factors,
    read_input,
    simulate_clusters,
)

JOB = {"method": "none", "base_weight": "w", "replicate_weights": "rw*", "outcomes": "y0"}


def get_offered_value(error, option):
    return re.search(rf'{option}"?(\S+?)"?\.(\s|$)', str(error.value))[1]


def test_ambiguous_jackknife_raises_with_the_standard_scale():
    job = {"method": "none", "base_weight": "weight", "replicate_weights": "rep*", "variance": "jackknife"}
    with pytest.raises(nr.InputError) as error:
        nr.weight(read_input("calibrated_jk1"), **job)
    scale = get_offered_value(error, "replicate_scale=")
    row = nr.weight(read_input("calibrated_jk1"), **job, outcomes="y", replicate_scale=scale).estimates.iloc[0]
    assert (scale, row["df"], row["se"]) == ("0.95", 19, pytest.approx(R_VALUES["jk1_standard_error"]))


@pytest.mark.parametrize(("psus_per_stratum", "scale", "df"), [(30, 29 / 30, 29), (2, 0.5, 15)])
def test_calibrated_jackknife_gets_the_standard_scale(psus_per_stratum, scale, df):
    sample = simulate_clusters(30 // psus_per_stratum, psus_per_stratum)
    sample = add_replicates(sample, make_jackknife_factors(sample["psu"], sample["stratum"]), "cell")
    design = nr.weight(sample, **JOB, variance="jackknife").design
    assert (design["scale"], design["rscales"], design["df"]) == (pytest.approx(scale), [], df)


def test_calibrated_paired_jackknife_has_scale_one():
    sample = simulate_clusters(20)
    sample = add_replicates(sample, make_jackknife_factors(sample["psu"], sample["stratum"])[:, ::2], "cell")
    design = nr.weight(sample, **JOB, variance="jackknife").design
    assert (design["scale"], design["df"]) == (1, 20)


def test_stratified_jackknife_is_read_if_uncalibrated_or_if_its_strata_are_named():
    sample = simulate_clusters(8, psus_per_stratum=4, psu_size=30)
    factors = make_jackknife_factors(sample["psu"], sample["stratum"])
    assert nr.weight(add_replicates(sample, factors), **JOB, variance="jackknife").design["scale"] == 0.75
    calibrated = add_replicates(sample, factors, "cell")
    assert nr.weight(calibrated, **JOB, variance="jackknife", strata="stratum").design["scale"] == 0.75
    with pytest.raises(nr.InputError, match="strata="):
        nr.weight(calibrated, **JOB, variance="jackknife")


@pytest.mark.parametrize("rho", [0.3, 0.5, 0.7])
def test_calibrated_fay_replicates_get_the_standard_coefficient(rho):
    sample = simulate_clusters(12, psu_size=5)
    design = nr.weight(add_replicates(sample, make_fay_factors(sample, rho), "cell"), **JOB, variance="fay").design
    assert (design["fay"], design["scale"]) == (rho, pytest.approx(1 / (64 * (1 - rho) ** 2)))


def test_flag_column_raises_with_the_range_that_excludes_it():
    job = {"method": "none", "base_weight": "PERWT", "variance": "sdr", "outcomes": "y", "statistics": "total"}
    with pytest.raises(nr.InputError, match="'REPWTP'") as error:
        nr.weight(read_input("replicate_flag_column"), **job, replicate_weights="REPWTP*")
    columns = get_offered_value(error, "replicate_weights=")
    estimates = nr.weight(read_input("replicate_flag_column"), **job, replicate_weights=columns).estimates
    assert estimates["se"][0] == pytest.approx(14_669, abs=1)


@pytest.mark.parametrize("kind", ["fay", "sdr"])
@pytest.mark.parametrize(("name", "multiple"), [("rw0", 1), ("rw65", 1), ("rw_full", 1), ("rw0", 0.01), ("rw65", 3)])
def test_copy_of_the_full_sample_weight_or_another_weight_raises(name, multiple, kind):
    sample = simulate_clusters(20)
    sample = add_replicates(sample, make_fay_factors(sample, 0.5))
    with pytest.raises(nr.InputError, match=f"no replicates: '{name}'"):
        nr.weight(sample.assign(**{name: multiple * sample["w"]}), **JOB, variance=kind)


def test_successive_difference_replicate_may_equal_the_full_sample_weight():
    sample = simulate_clusters(20, psu_size=1)
    signs = hadamard(64)
    factors = 1 + 2**-1.5 * (signs[1:41] - signs[2:42])
    assert (factors[:, 0] == 1).all()
    assert nr.weight(add_replicates(sample, factors), **JOB, variance="sdr").design["scale"] == 4 / 64


def test_mean_bootstrap_error_offers_the_scale_that_fits():
    job = {"method": "none", "base_weight": "weight", "replicate_weights": "bs*", "variance": "bootstrap"}
    with pytest.raises(nr.InputError, match="mean bootstrap") as error:
        nr.weight(read_input("mean_bootstrap"), **job)
    scale = get_offered_value(error, "replicate_scale=")
    estimates = nr.weight(read_input("mean_bootstrap"), **job, outcomes="y", replicate_scale=scale).estimates
    assert (scale, estimates["se"][0]) == ("0.5", pytest.approx(0.997, abs=5e-4))


def test_scale_offered_for_a_calibrated_mean_bootstrap_is_its_draw_count_over_the_replicates():
    sample = simulate_clusters(1, psus_per_stratum=80)
    draws = np.random.default_rng(0).multinomial(79 * 20, np.full(80, 1 / 80), 200).T / 20 * 80 / 79
    with pytest.raises(nr.InputError, match="averages 20 draws") as error:
        nr.weight(add_replicates(sample, draws[sample["psu"]], "cell"), **JOB, variance="bootstrap")
    assert get_offered_value(error, "replicate_scale=") == "0.1"


def test_correction_in_supplied_replicates_keeps_the_response_variance():
    rng = np.random.default_rng(0)
    sample = simulate_clusters(1, psus_per_stratum=2000, psu_size=1).assign(w=1.0, responded=rng.random(2000) < 0.5)
    draws = rng.multinomial(1999, np.full(2000, 1 / 2000), 400).T * 2000 / 1999
    sample = add_replicates(sample, 1 + 0.2**0.5 * (draws - 1))
    result = nr.weight(sample, **JOB, response="responded", variance="bootstrap", replicate_scale=1 / 400)
    # With the sampling fraction 0.8, the respondents are a simple random sample of 1,000 from 2,500.
    assert result.estimates["se"][0] == pytest.approx(np.sqrt((1 - 0.4) / 1000), rel=0.12)


@pytest.mark.parametrize("has_negative_weights", [False, True])
def test_sas_declaration_allows_negative_weights_where_they_exist(has_negative_weights):
    sample = simulate_clusters(20)
    sample = add_replicates(sample, make_fay_factors(sample, 0.5))
    sample.loc[0, "rw2"] = -0.1 if has_negative_weights else 0.1
    script = nr.weight(sample, **JOB, variance="fay").declarations["sas"]
    assert bool(re.search(r"repweights .* / negative ", script)) == has_negative_weights
