import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.sample_design import SampleDesign
from nonresponse.findings import Findings

from support import find_findings, get_replicate_matrix, run_weighting, simulate_survey


def compute_total_variance(values, strata=None, psu=None, fpc=()):
    design = SampleDesign.from_columns(len(values), strata, psu, [pd.Series(column) for column in fpc], Findings())
    bootstrap = BootstrapScheme(design, 4000)
    rng = np.random.default_rng(0)
    totals = [bootstrap.draw_factors(index, rng) @ values for index in range(4000)]
    return np.mean((np.array(totals) - values.sum()) ** 2)


@pytest.mark.parametrize("fraction", [None, 0.5, 0.9])
def test_variance_of_a_total_matches_the_formula(data, fraction):
    totals = data.groupby(["stratum", "psu"])["true_y"].sum().groupby("stratum")
    expected = (1 - (fraction or 0)) * (totals.var() * totals.size()).sum()
    fpc = [np.full(len(data), fraction)] if fraction else []
    assert compute_total_variance(data["true_y"], data["stratum"], data["psu"], fpc) == pytest.approx(
        expected, rel=0.06
    )


def test_two_stage_correction_matches_the_formula(data):
    psus = data.groupby("psu")["true_y"]
    expected = 0.2 * 8 * psus.sum().var() + 0.8 * 0.75 * (psus.var() * psus.size()).sum()
    fpc = [np.full(len(data), 10), np.full(len(data), 600)]
    assert compute_total_variance(data["true_y"], None, data["psu"], fpc) == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("fraction", [0.5, 1])
def test_fpc_does_not_reduce_the_response_variance(fraction):
    data = simulate_survey(2000)
    result = run_weighting(data, predictors="sex", method="cells", fpc=fraction, outcomes="y", replicates=2000)
    cells = data.groupby("sex")["y"]
    response_variance = (cells.size() ** 2 * cells.var() * (1 / cells.count() - 1 / cells.size())).sum() / 2000**2
    sampling_variance = (1 - fraction) * data["true_y"].var() / 2000
    assert result.estimates["se"][0] == pytest.approx(np.sqrt(response_variance + sampling_variance), rel=0.05)


def test_psu_numbers_may_restart_in_each_stratum(data):
    job = {"strata": "stratum", "psu": "psu", "outcomes": "y", "replicates": 50, "model": "logit"}
    restarting = run_weighting(data, **job)
    unique = run_weighting(data.assign(psu=data["stratum"] * 100 + data["psu"]), **job)
    pd.testing.assert_frame_equal(restarting.estimates, unique.estimates)
    assert restarting.estimates["df"][0] == 48 - 6


@pytest.mark.parametrize("single_psu_strata", [[2], [2, 4]])
def test_stratum_with_one_psu_is_named_and_still_varies(data, single_psu_strata):
    data.loc[data["stratum"].isin(single_psu_strata), "psu"] = 0
    result = run_weighting(data, strata="stratum", psu="psu", replicates=50, method="cells", predictors="sex")
    assert find_findings(result, nr.FindingCode.SINGLE_PSU_STRATA, "'2'")
    is_in_stratum = (data["stratum"] == 2)[data["resp"] == 1].to_numpy()
    assert get_replicate_matrix(result)[is_in_stratum].sum(axis=0).std() > 100


def test_certainty_units_vary_only_through_nonresponse(data):
    data = data.assign(size=np.where(data["stratum"] == 0, 200, 5000), y=data["true_y"])
    job = {"strata": "stratum", "fpc": "size", "by": "stratum", "outcomes": "y", "replicates": 50}
    job |= {"method": "cells", "predictors": "stratum"}
    assert run_weighting(data.assign(resp=1), **job).estimates["se"][1] == pytest.approx(0, abs=1e-12)
    result = run_weighting(data, **job)
    assert 0.1 < result.estimates["se"][1] < result.estimates["se"][2:].min()
    assert find_findings(result, nr.FindingCode.CERTAINTY_PSUS, "'0'")


@pytest.mark.parametrize(
    ("values", "message"), [(100, "smaller than the number"), (-1, "negative"), (np.arange(1200) + 900, "varies")]
)
def test_impossible_correction_raises(data, values, message):
    with pytest.raises(nr.InputError, match=message):
        run_weighting(data.assign(size=values), strata="stratum", fpc="size")


def test_ineligible_cases_stay_in_the_design(data):
    data.loc[:599, "resp"] = 9
    result = run_weighting(data, ineligible=9, replicates=300, method="cells", predictors="sex")
    assert get_replicate_matrix(result).sum(axis=0).std() == pytest.approx(np.sqrt(1200 / 4), rel=0.15)


def test_pooled_strata_count_as_one_for_the_degrees_of_freedom(data):
    result = run_weighting(data.assign(stratum=data["psu"].clip(1)), strata="stratum", psu="psu", model="logit")
    assert result.design["df"] == 6
