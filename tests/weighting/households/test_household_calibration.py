"""Integrative calibration and trimming. calibrate.R made the reference values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nonresponse as nr

from support import find_findings, get_replicate_matrix

DIRECTORY = Path(__file__).parent
MEMBERS = pd.read_csv(DIRECTORY / "members.csv")
COLUMNS = ["unit", "variable", "level", "total"]
PERSON_TOTALS = pd.DataFrame(
    [
        ("person", "sex", "female", 1080),
        ("", "sex", "male", 1020),
        ("person", "group", "child", 400),
        ("person", "group", "adult", 1040),
        ("Persons", "group", "senior", 660),
        ("person", "age", "", 94500),
    ],
    columns=COLUMNS,
)
HOUSEHOLD_TOTALS = pd.DataFrame(
    [("household", "tenure", "owns", 620), ("household", "tenure", "rents", 300), ("household", "spending", "", 1.7e6)],
    columns=COLUMNS,
)
TOTALS = {"both": pd.concat([PERSON_TOTALS, HOUSEHOLD_TOTALS]), "persons": PERSON_TOTALS}


def calibrate_members(totals, members=MEMBERS, **settings):
    job = {"method": "none", "household": "household", "base_weight": "w", "replicates": 0, "jobs": 1}
    return nr.weight(members, totals=totals, **job | settings)


def get_household_weights(result):
    weights = result.replicates.iloc[:, 1:].groupby(MEMBERS["household"])
    assert (weights.min() == weights.max()).all(axis=None)
    return weights.first().to_numpy()


def add_total(totals, *row):
    return pd.concat([totals, pd.DataFrame([row], columns=COLUMNS)])


@pytest.mark.parametrize("method", ["raking", "linear", "logit"])
@pytest.mark.parametrize("units", TOTALS)
def test_weights_equal_r_calibrate_on_household_sums(units, method):
    result = calibrate_members(TOTALS[units], calibrate=method, bounds=[0.5, 1.8] if method == "logit" else [])
    expected = pd.read_csv(DIRECTORY / "calibrate.csv")[f"{units}_{method}"]
    assert_allclose(get_household_weights(result)[:, 0], expected, rtol=1e-8)


def test_jackknife_standard_errors_of_both_units_equal_those_of_r():
    members = MEMBERS.assign(health_sum=MEMBERS.groupby("household")["health"].transform("sum"))
    result = calibrate_members(TOTALS["both"], members, variance="jackknife", replicates=90, outcomes="health")
    by_household = nr.estimate(result, members, outcomes="health_sum", unit="household")
    assert_allclose(result.estimates[["estimate", "se", "df"]], [[74.70408937838, 0.70664183136, 89]], rtol=1e-6)
    assert_allclose(by_household.estimates[["estimate", "se"]], [[170.52020401586, 1.61298678897]], rtol=1e-6)


@pytest.mark.parametrize("trim", [[], [0.82, 1.18]])
@pytest.mark.parametrize("units", TOTALS)
def test_every_replicate_meets_the_totals_with_one_weight_for_each_household(units, trim):
    result = calibrate_members(TOTALS[units], replicates=40, trim=trim)
    household_weights = get_household_weights(result)
    weights = result.replicates.iloc[:, 1:].to_numpy()
    assert_allclose((MEMBERS["group"] == "child").to_numpy() @ weights, 400, rtol=1e-7)
    assert_allclose(MEMBERS["age"].to_numpy() @ weights, 94500, rtol=1e-7)
    household_counts = household_weights.sum(axis=0)
    assert np.allclose(household_counts, 920) if units == "both" else household_counts.std() > 10
    assert_allclose(result.margins["after"], result.margins["target"], rtol=1e-7)
    if trim:
        relative_weights = household_weights[:, 0] / household_weights[:, 0].mean()
        assert_allclose([relative_weights.min(), relative_weights.max()], trim)


def test_limits_that_no_weight_reaches_change_no_replicate():
    plain, trimmed = (calibrate_members(PERSON_TOTALS, replicates=20, trim=trim) for trim in ([], [50]))
    assert_allclose(get_replicate_matrix(trimmed), get_replicate_matrix(plain), rtol=1e-6)


def test_weights_on_another_scale_are_scaled_before_a_calibration_with_no_household_count():
    small, large = (calibrate_members(PERSON_TOTALS, MEMBERS.assign(w=MEMBERS["w"] * scale)) for scale in (0.1, 1000))
    assert_allclose(small.weights["weight"], large.weights["weight"], rtol=1e-8)
    assert not find_findings(small, nr.FindingCode.HOUSEHOLD_COUNT_FREE)[0].warning
    for scale in (0.7, 2.3):
        result = calibrate_members(PERSON_TOTALS, MEMBERS.assign(w=MEMBERS["w"] * scale))
        assert find_findings(result, nr.FindingCode.HOUSEHOLD_COUNT_FREE)[0].warning


def test_a_row_with_the_household_column_gives_the_number_of_households():
    result = calibrate_members(add_total(PERSON_TOTALS, "household", "household", "", 950))
    assert_allclose([get_household_weights(result).sum(), result.weights["weight"].sum()], [950, 2100])


def test_one_variable_may_have_totals_in_both_units():
    totals = add_total(add_total(HOUSEHOLD_TOTALS, "person", "tenure", "owns", 1400), "person", "tenure", "rents", 700)
    result = calibrate_members(totals)
    assert_allclose(result.weights["weight"].groupby(MEMBERS["tenure"]).sum(), [1400, 700])
    assert result.margins.query("level == 'owns'").set_index("unit")["after"].round().to_dict() == {
        "household": 620,
        "person": 1400,
    }


def test_shares_of_persons_keep_the_mean_household_size():
    shares = pd.DataFrame({"variable": "sex", "level": ["female", "male"], "share": [0.52, 0.48]})
    weights = calibrate_members(pd.concat([HOUSEHOLD_TOTALS, shares])).weights["weight"]
    mean_size = MEMBERS["w"].sum() / MEMBERS.drop_duplicates("household")["w"].sum()
    assert_allclose(weights.groupby(MEMBERS["sex"]).sum(), 920 * mean_size * shares["share"])


def test_rounded_margins_of_persons_are_reconciled():
    cells = MEMBERS.groupby(["sex", "group"])["w"].sum().reset_index(name="total")
    sexes = cells.groupby("sex", as_index=False)["total"].sum()
    result = calibrate_members(pd.concat([cells, sexes.assign(total=sexes["total"] + [0.3, -0.3])]), replicates=5)
    assert find_findings(result, nr.FindingCode.OVERLAPPING_MARGINS_DIFFER)


@pytest.mark.parametrize("units", TOTALS)
def test_standard_errors_of_totals_reach_both_units(units):
    totals = TOTALS[units].assign(se=lambda table: table["variable"].map({"sex": 12.0, "tenure": 9.0}))
    result = calibrate_members(totals, replicates=40, outcomes="sex", statistics="total")
    assert_allclose(result.estimates["se"], 12, rtol=1e-6)
    if units == "both":
        by_household = nr.estimate(result, MEMBERS, outcomes="tenure", statistics="total", unit="household")
        assert_allclose(by_household.estimates["se"], 9, rtol=1e-6)


@pytest.mark.parametrize(
    ("totals", "settings", "message"),
    [
        (PERSON_TOTALS.assign(unit="household"), {}, "'age'.*differs between the members.*unit 'person'"),
        (PERSON_TOTALS.assign(unit="family"), {}, "not 'family'"),
        (TOTALS["both"], {"household": None}, "needs household="),
        (TOTALS["both"], {"calibrate": "poststratify"}, "several cells"),
        (TOTALS["both"], {"bounds": [0.99, 1.01]}, "cannot both hold"),
        (PERSON_TOTALS, {"bounds": [0.99, 1.01]}, r"the number of persons must come to 2,100"),
        (HOUSEHOLD_TOTALS, {"population": 920}, "counts persons"),
        (add_total(TOTALS["both"], "household", "household", "", 990), {}, "990 for the number of households"),
        (add_total(PERSON_TOTALS, "household", "household", "", 3000), {}, "fewer persons than households"),
        (add_total(PERSON_TOTALS, "person", "household", "", 900), {}, "with the unit 'household'"),
        (add_total(PERSON_TOTALS, "household", "household", "", 100), {}, "No positive weights"),
    ],
)
def test_contradictory_totals_are_refused(totals, settings, message):
    with pytest.raises(nr.InputError, match=message):
        calibrate_members(totals, **settings)
