import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

import nonresponse as nr
from nonresponse.design.jackknife import JackknifeScheme
from nonresponse.design.sample_design import SampleDesign
from nonresponse.findings import Findings

from support import every_recipe, find_findings, get_reference_value, load_survey, run_weighting, simulate_survey

STRATUM_COUNT = 15
KINDS = ["bootstrap", "jackknife", "paired jackknife", "brr", "fay", "sdr"]
TOTAL = {"method": "none", "base_weight": "w", "outcomes": "true_y", "statistics": "total"}


def make_paired_sample(kind, as_weights=True):
    """Two PSUs in each stratum, with replicates of that kind, and the settings that name them."""
    data = simulate_survey().assign(stratum=np.arange(1200) % STRATUM_COUNT, psu=np.arange(1200) // STRATUM_COUNT % 2)
    signs = hadamard(32)[1:]
    side = 2 * data["psu"].to_numpy()[:, None] - 1
    stratum = data["stratum"].to_numpy()
    in_stratum = np.eye(STRATUM_COUNT)[stratum]
    factors = {
        "bootstrap": 1 + side * np.random.default_rng(0).choice([-1, 1], (STRATUM_COUNT, 32))[stratum],
        "jackknife": 1 + side * np.hstack([in_stratum, -in_stratum]),
        "paired jackknife": 1 + side * in_stratum,
        "brr": 1 + side * signs[stratum],
        "fay": 1 + 2 / 3 * side * signs[stratum],
        "sdr": 1 + side * 2**-1.5 * (signs[2 * stratum] - signs[2 * stratum + 1]),
    }[kind]
    columns = pd.DataFrame(factors * (data[["w"]].to_numpy() if as_weights else 1)).add_prefix("rw")
    return data.join(columns), {"replicate_weights": "rw*", "variance": kind.split()[-1]}


def compute_expected_se(data, fraction=0.0):
    totals = (data["w"] * data["true_y"]).groupby([data["stratum"], data["psu"]]).sum().groupby("stratum")
    return np.sqrt((1 - fraction) * (totals.var() * totals.size()).sum())


@pytest.mark.parametrize("as_weights", [True, False])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_supplied_replicates_give_the_textbook_variance_of_a_total(kind, as_weights):
    data, replicate_settings = make_paired_sample(kind, as_weights)
    estimates = nr.weight(data, **TOTAL, **replicate_settings).estimates
    assert (estimates["se"][0], estimates["df"][0]) == (
        pytest.approx(compute_expected_se(data), rel=1e-5),
        STRATUM_COUNT,
    )


def test_supplied_jackknife_weights_give_the_same_estimates_as_generated_ones():
    data, replicate_settings = make_paired_sample("jackknife")
    job = {"base_weight": "w", "outcomes": "y", "model": "logit", "replicates": None}
    job |= {"totals": {"sex": {"male": 900, "female": 1100}}}
    generated = run_weighting(data, **job, strata="stratum", psu="psu", variance="jackknife").estimates
    pd.testing.assert_frame_equal(run_weighting(data, **job, **replicate_settings).estimates, generated)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variance": None}, "Say what kind"),
        ({"variance": "bootstrap"}, "0.25 times the variance"),
        ({"variance": "jackknife"}, "delete no cases"),
        ({"base_weight": None}, "base_weight="),
        ({"base_weight": "more"}, "base_weight="),
        ({"replicate_weights": "wgt*"}, "No column matches"),
        ({"replicate_weights": "rw0..rw40"}, "no column 'rw32'"),
        ({"replicate_scale": "1,2"}, "has 2 values"),
        ({"replicates": 10}, "replicates= does not apply"),
        ({"fay": 0.5}, "fay= applies only"),
        ({"replicate_weights": None}, "replicates that you have"),
    ],
)
def test_replicates_that_are_wrongly_declared_raise(change, message):
    data, replicate_settings = make_paired_sample("sdr")
    with pytest.raises(nr.InputError, match=message):
        nr.weight(data.assign(more=1.1 * data["w"]), **TOTAL | replicate_settings | change)


@pytest.mark.parametrize(("kind", "declared"), [("fay", "brr"), ("fay", "sdr"), ("jackknife", "fay")])
def test_one_kind_is_not_taken_for_another(kind, declared):
    data, replicate_settings = make_paired_sample(kind)
    with pytest.raises(nr.InputError, match="Check variance="):
        nr.weight(data, **TOTAL | replicate_settings | {"variance": declared})


def test_bootstrap_of_n_from_n_is_scaled_up():
    data, _ = make_paired_sample("paired jackknife")
    draws = np.random.default_rng(0).binomial(2, 0.5, (STRATUM_COUNT, 600))[data["stratum"]]
    draws = pd.DataFrame(np.where(data[["psu"]], draws, 2 - draws)).add_prefix("b")
    estimates = nr.weight(data.join(draws), **TOTAL, replicate_weights="b0..b599", variance="bootstrap").estimates
    assert estimates["se"][0] == pytest.approx(compute_expected_se(data), rel=0.08)


@pytest.mark.parametrize("variance", ["bootstrap", "jackknife"])
def test_each_unit_has_its_own_sampling_fraction(variance):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": rng.uniform(0.02, 0.99, 300), "true_y": rng.normal(size=300)})
    data["w"] = 1 / data["f"]
    expected = np.sqrt(np.sum((1 - data["f"]) * (data["w"] * data["true_y"]) ** 2))
    assert nr.weight(data, **TOTAL, fpc="f", variance=variance).estimates["se"][0] == pytest.approx(expected, rel=0.07)


def test_replicates_that_only_respondents_have_raise():
    data, replicate_settings = make_paired_sample("brr")
    data.loc[data["resp"] == 0, "rw3"] = np.nan
    with pytest.raises(nr.InputError, match="'rw3' is known only for respondents"):
        run_weighting(data, base_weight="w", replicates=None, **replicate_settings)


@pytest.mark.parametrize("fraction", [None, 0.4])
def test_jackknife_gives_the_textbook_variance_of_a_total(data, fraction):
    data = data[(data["psu"] < 3) | (data["stratum"] > 2)]
    result = nr.weight(data, **TOTAL, strata="stratum", psu="psu", variance="jackknife", fpc=fraction)
    assert result.estimates["se"][0] == pytest.approx(compute_expected_se(data, fraction or 0))
    assert (result.design["replicates"], result.design["df"]) == (33, 27)


@given(st.lists(st.integers(2, 40), min_size=1, max_size=5), st.integers(2, 100))
def test_grouped_jackknife_is_unbiased_for_any_strata(sizes, max_count):
    strata = pd.Series(np.repeat(np.arange(len(sizes)), sizes))
    jackknife = JackknifeScheme(
        SampleDesign.from_columns(len(strata), strata, None, [], Findings()), max_count, False, 0, Findings()
    )
    deviations = np.array([jackknife.draw_factors(index, None) - 1 for index in range(len(jackknife))])
    assert np.bincount(strata, jackknife.scales @ deviations**2) == pytest.approx(sizes)
    assert len(jackknife) <= max_count
    assert deviations.min() >= -1


@pytest.mark.parametrize("options", [{}, {"fpc": 0.3, "response": "resp"}])
def test_jackknife_of_many_strata_keeps_to_the_replicate_count(options):
    data = simulate_survey(5000).assign(stratum=np.arange(5000) // 2, psu=np.arange(5000))
    job = TOTAL | {"strata": "stratum", "variance": "jackknife"}
    result = nr.weight(data, **job, **options, replicates=100)
    assert result.design["replicates"] == 100
    if not options:
        # A variance with 100 degrees of freedom gives the standard error to 7%.
        assert result.estimates["se"][0] == pytest.approx(compute_expected_se(data), rel=0.2)
        assert result.estimates["df"][0] == 100


def test_jackknife_of_a_census_keeps_the_response_variance(data):
    job = {"predictors": "sex", "method": "cells", "fpc": 1, "outcomes": "y"}
    result = run_weighting(data, **job, variance="jackknife", replicates=None)
    assert result.estimates["se"][0] == pytest.approx(
        run_weighting(data, **job, replicates=1000).estimates["se"][0], rel=0.12
    )
    assert find_findings(result, nr.FindingCode.JACKKNIFE_EXTRA_REPLICATES)


@every_recipe
def test_jackknife_does_not_inflate_the_variance_of_trees_classes_or_quantiles(data, recipe):
    job = {"outcomes": "y", "statistics": "mean,median", "psu": "block", **recipe}
    # With few trees, the bootstrap used as the reference would hold their noise.
    job |= {"set": {"n_estimators": 300}} if "set" in job else {}
    data["block"] = np.arange(len(data)) // 8
    jackknife = run_weighting(data, **job, variance="jackknife", replicates=None).estimates["se"]
    ratios = jackknife / run_weighting(data, **job, replicates=150).estimates["se"]
    # Propensities that are held fixed forgo what their estimation gains, which errs on the safe side.
    assert ratios.between(0.75, 1.7).all()


def test_refitting_trees_in_a_jackknife_raises(data):
    with pytest.raises(nr.InputError, match="magnify"):
        run_weighting(data, variance="jackknife", replicates=None, refit="all")


def test_refitted_jackknife_agrees_with_r():
    result = nr.weight(
        load_survey("nhanes2015_exam.csv"),
        **{"response": "ridstatr", "respondent": 2, "predictors": "ridageyr,riagendr,ridreth3,dmdfmsiz"},
        **{"numeric": "dmdfmsiz", "base_weight": "wtint2yr", "strata": "sdmvstra", "psu": "sdmvpsu"},
        **{"model": "logit", "method": "inverse", "variance": "jackknife", "outcomes": "bmxbmi"},
    )
    expected = get_reference_value("nhanes_refitted_jackknife")
    assert list(result.estimates.loc[0, ["estimate", "se", "df"]]) == pytest.approx(list(expected.values()), abs=1e-7)


def make_exported_result(kind):
    if kind in KINDS:
        data, replicate_settings = make_paired_sample(kind)
    else:
        data = simulate_survey().query("psu < 3 or stratum > 2")
        replicate_settings = {
            "strata": "stratum",
            "psu": "psu",
            "fpc": 0.3,
            "variance": kind.split()[-1],
            "replicates": 40,
        }
    return run_weighting(
        data, **{"base_weight": "w", "outcomes": "y", "model": "logit", "replicates": None} | replicate_settings
    )


def parse_option_values(option, script):
    return np.array(re.search(option + r"[=(\s]*([-+\d.e/\s]+)", script)[1].replace("///", "").split(), float)


@pytest.mark.parametrize("kind", [*KINDS, "generated jackknife", "generated bootstrap"])
def test_stata_and_sas_declarations_give_our_standard_error(kind, tmp_path):
    result = make_exported_result(kind)
    released = nr.read(result.release(tmp_path / "release.parquet"))
    means = np.array(
        [np.average(released["y"], weights=released[name]) for name in released.filter(regex="^(weight|rep_)")]
    )
    squares = (means[1:] - means[0]) ** 2
    stata = result.declarations["stata"]
    sas = result.declarations["sas"]
    if "multiplier" in stata:
        scales = parse_option_values("multiplier", stata)
    elif "fay" in stata:
        scales = (1 - parse_option_values("fay", stata)) ** -2 / len(squares)
    else:
        scales = (4 if "sdr" in stata else 1) / len(squares)
    for declared in (scales, parse_option_values("jkcoefs", sas)):
        assert np.sqrt(np.sum(declared * squares)) == pytest.approx(result.estimates["se"][0])
    assert parse_option_values("dof", stata) == parse_option_values("df", sas) == result.estimates["df"][0]
    assert " mse " in stata


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with the survey package")
def test_r_survey_gives_our_standard_errors(tmp_path):
    script = ""
    expected = []
    for index, kind in enumerate([*KINDS, "generated jackknife", "generated bootstrap"]):
        result = make_exported_result(kind)
        result.release(tmp_path / f"{index}.csv")
        script += f"data <- read.csv('{index}.csv')\n{result.declarations['r']}"
        script += "cat(format(c(survey::SE(survey::svymean(~y, design)), survey::degf(design)), digits = 15), '')\n"
        expected += list(result.estimates.loc[0, ["se", "df"]])
    (tmp_path / "all.R").write_text(script, encoding="utf-8")
    printed = subprocess.run(["Rscript", "all.R"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-9)


def test_saved_jackknife_gives_the_same_estimates_again(data, tmp_path):
    data = data.query("psu < 3 or stratum > 2")
    job = {"outcomes": "y", "statistics": "mean,median"}
    result = run_weighting(
        data, **job, strata="stratum", psu="psu", variance="jackknife", replicates=None, model="logit"
    )
    assert nr.estimate(result.save(tmp_path), data, **job).estimates.equals(result.estimates)
