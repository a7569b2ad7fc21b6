"""Weights that a household's members share: the adjustment, the estimates and the release."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import nonresponse as nr
from nonresponse.datasets.households import simulate_household_population
from nonresponse.estimation.disclosure_counts import count_disclosed_units

from support import every_recipe, find_findings, run_command

JOB = {"id": "id", "response": "responded", "predictors": "region,dwelling", "base_weight": "w", "jobs": 1}
CELLS = JOB | {"household": "household", "method": "cells", "replicates": 10}


@pytest.fixture(scope="module")
def members():
    """Simulated households in random row order, with a row for every member of the nonresponding ones too."""
    rng = np.random.default_rng(0)
    people = simulate_household_population(400, rng)
    codes = people["household"]
    people = people.assign(
        responded=(rng.random(401)[codes] < people.pop("propensity")).astype(int),
        w=rng.uniform(5, 15, 401)[codes],
        psu=codes // 10,
        household=codes.map("{:04d}".format),
    )
    return people.sample(frac=1, random_state=rng).reset_index(drop=True).assign(id=range(len(people)))


def get_households(members):
    return members.drop_duplicates("household").reset_index(drop=True)


def change_one_member(members, name, value):
    is_second = members["household"].duplicated() & (members["responded"] == 1)
    return members.assign(**{name: members[name].mask(members.index == is_second.idxmax(), value)})


@every_recipe
@pytest.mark.parametrize("design", [{}, {"psu": "psu", "variance": "jackknife"}], ids=["households", "clusters"])
def test_weights_equal_those_of_a_file_with_a_row_for_each_household(members, recipe, design):
    job = JOB | recipe | design | {"replicates": 6, "outcomes": "spending", "by": "dwelling"}
    expected = nr.weight(get_households(members), **job | {"id": "household"})
    result = nr.weight(members, **job, household="household", unit="household")
    assert_frame_equal(result.estimates, expected.estimates)
    assert_frame_equal(result.unadjusted, expected.unadjusted)
    assert_frame_equal(result.response_rates, expected.response_rates)
    respondents = members[members["responded"] == 1]
    assert_array_equal(result.replicates["id"], respondents["id"])
    assert_array_equal(
        result.replicates.iloc[:, 1:], expected.replicates.set_index("household").loc[respondents["household"]]
    )


def test_the_household_is_the_psu_of_estimates_for_persons(members):
    job = {"method": "none", "base_weight": "w", "outcomes": "health", "by": "sex", "variance": "jackknife"}
    expected = nr.weight(members, **job, psu="household").estimates
    assert_frame_equal(nr.weight(members, **job, household="household").estimates, expected)


def test_nonresponding_households_need_only_one_row(members):
    short = members[(members["responded"] == 1) | ~members["household"].duplicated()]
    full, result = (nr.weight(data, **CELLS, outcomes="health") for data in (members, short))
    assert_frame_equal(result.estimates, full.estimates)
    with pytest.raises(nr.InputError, match="every nonresponding household has one row"):
        nr.weight(short, **CELLS | {"predictors": "dwelling,sex"})


def test_predictors_of_members_are_balanced_for_persons_and_households(members):
    job = JOB | {"predictors": "dwelling,sex,age", "outcomes": "health,sex", "by": "sex", "set": {"n_estimators": 30}}
    result = nr.weight(members, **job, household="household", replicates=4)
    weights = result.weights["weight"]
    assert find_findings(result, nr.FindingCode.MEMBERS_SUMMARIZED, "'sex' and 'age'")
    assert "household size (rows)" in result.report()
    assert_allclose(weights.groupby(members["sex"]).sum(), members.groupby("sex")["w"].sum(), rtol=1e-6)
    assert_allclose(weights.groupby(members["household"]).first().sum(), get_households(members)["w"].sum())
    assert_allclose(result.estimates_by_step["response"], result.estimates.query("by == ''")["estimate"])


def test_members_may_be_listed_at_a_stage_before_the_response(members):
    screened = (members["responded"] == 1) | (members["psu"] % 2 == 0)
    data = members.assign(screened=screened, sex=members["sex"].where(screened))
    data = data[screened | ~members["household"].duplicated()]
    stages = {"stage": "screened", "stage_predictors": {"screened": "dwelling"}, "predictors": "dwelling,sex"}
    result = nr.weight(data, **JOB | stages, household="household", model="logit", replicates=0)
    screened_weights = (result.factors["base_weight"] * result.factors["screened"]).to_numpy()
    is_male = (data["sex"] == "male").to_numpy()
    assert_allclose(result.weights["weight"] @ is_male, screened_weights @ is_male, rtol=1e-6)
    assert_allclose(result.balance["gap_after"], 0, atol=1e-6)


def test_ineligible_members_get_no_weight_and_leave_their_household_eligible(members):
    data = members.assign(adult=(members["age"] >= 18) & (members["psu"] != 3))
    result = nr.weight(data, **CELLS, eligible="adult", outcomes="health")
    expected = nr.weight(data[data["adult"]], **CELLS, outcomes="health")
    assert_allclose(result.estimates["estimate"], expected.estimates["estimate"])
    assert_array_equal(result.weights["status"] == "ineligible", ~data["adult"])
    assert_array_equal(result.factors["eligibility"], data["adult"])
    assert_array_equal(result.weights["weight"] > 0, data["adult"] & (data["responded"] == 1))


def test_a_household_value_may_be_on_one_row_only(members, tmp_path):
    is_last = ~members["household"].duplicated(keep="last")
    sparse = members.assign(**members[["spending", "dwelling", "w"]].where(is_last, axis=0))
    job = CELLS | {"outcomes": "spending", "unit": "household"}
    full, result = (nr.weight(data, **job) for data in (members, sparse))
    assert_frame_equal(result.estimates, full.estimates)
    assert_frame_equal(pd.read_csv(result.release(tmp_path / "a.csv")), pd.read_csv(full.release(tmp_path / "b.csv")))


@pytest.mark.parametrize("unit", ["person", "household"])
def test_flagged_household_values_count_as_missing(members, unit):
    is_imputed = members["psu"] % 3 == 0
    blank = members.assign(**members[["spending", "tenure"]].mask(is_imputed, axis=0))
    flagged = blank.fillna({"spending": 9000 + members["id"], "tenure": "owns"})
    flagged = flagged.assign(spending_imputed=is_imputed.astype(int), tenure_imputed=is_imputed.astype(int))
    estimands = {"outcomes": "spending", "by": "tenure", "unit": unit}
    job = JOB | {"household": "household", "replicates": 4, "set": {"n_estimators": 30}, "balance_within": "tenure"}
    expected, result = (nr.weight(data, **job, **estimands) for data in (blank, flagged))
    assert_frame_equal(result.weights, expected.weights)
    assert_frame_equal(result.estimates, expected.estimates)
    assert_frame_equal(nr.estimate(result, flagged, **estimands).estimates, expected.estimates)


@pytest.mark.parametrize("sparse_name", ["spending", "spending_imputed"])
def test_a_household_has_the_flag_of_the_row_with_its_value(members, tmp_path, sparse_name):
    is_last = ~members["household"].duplicated(keep="last")
    is_imputed = members["psu"] % 3 == 0
    data = members.assign(spending_imputed=(is_imputed & is_last).astype(int))
    data[sparse_name] = data[sparse_name].where(is_last)
    result = nr.weight(data, **CELLS, outcomes="spending", unit="household")
    release = pd.read_csv(result.release(tmp_path / "release.csv"))
    expected = get_households(members[members["responded"] == 1])["psu"] % 3 == 0
    assert_array_equal(release["spending_imputed"], expected)
    assert result.estimates["n"].item() == (~expected).sum()
    assert find_findings(result, nr.FindingCode.OUTPUT_HOLDS_IMPUTED_VALUES, "'spending'")


def test_an_observed_household_value_overrides_imputed_ones(members):
    is_imputed = members["household"].duplicated(keep="last")
    data = members.assign(spending=members["spending"].mask(is_imputed, 9000), spending_imputed=is_imputed.astype(int))
    expected, result = (nr.weight(frame, **CELLS, outcomes="spending", unit="household") for frame in (members, data))
    assert_frame_equal(result.estimates, expected.estimates)


def test_suppression_counts_households(members, tmp_path):
    respondents = members[members["responded"] == 1]
    largest = respondents["household"].value_counts().index[:4]
    is_island = members["household"].isin(largest)
    data = members.assign(
        area=members["dwelling"].mask(is_island, "island"), spending=members["spending"].mask(is_island, 98765)
    )
    estimands = {"outcomes": "spending,tenure", "by": "area", "statistics": "mean,median"}
    result = nr.weight(data, **CELLS, **estimands)
    for run in (result, nr.estimate(result.save(tmp_path / "weights"), data[::-1], **estimands)):
        table = run.estimates.join(run.suppression)
        assert table.query("group == 'island'")["is_suppressed"].all()
        overall = table.query("by == ''")
        assert not overall["is_suppressed"].any()
        expected = get_households(data[data["responded"] == 1])["spending"].nlargest(5).min()
        assert overall.query("statistic == 'quantile'")["max_publishable"].item() == expected
        assert "island" not in str(run)


def test_a_household_counts_once_in_a_union_of_small_cells():
    households = np.array([0, 1, 2, 0, 1, 2, 2, 0, 1, 2, 3, 4])
    cells = np.repeat([0, 1, 2], [3, 4, 5])
    assert_allclose(count_disclosed_units(cells, 4, np.ones(12, bool), households), [1.5, 1.5, 5, 0])


@pytest.mark.parametrize("unit", [None, "person"])
def test_a_value_on_one_row_is_not_read_silently_for_persons(members, unit):
    sparse = members.assign(**members[["spending", "tenure"]].mask(members["household"].duplicated(), axis=0))
    result = nr.weight(sparse, **CELLS, outcomes="spending,health", unit=unit)
    for run in (result, nr.estimate(result, sparse, outcomes="spending,health", unit=unit)):
        (finding,) = find_findings(run, nr.FindingCode.UNFILLED_HOUSEHOLD_OUTCOME, "'spending'")
        assert finding.warning and "health" not in finding
        assert not find_findings(run, nr.FindingCode.HOUSEHOLD_OUTCOME_BY_PERSON)
    message = r"at most one value of 'tenure'.*repeat it on every member's row"
    with pytest.raises(nr.InputError, match=message):
        nr.weight(sparse, **CELLS, outcomes="health", by="tenure", unit=unit)
    with pytest.raises(nr.InputError, match=message):
        nr.estimate(result, sparse, outcomes="health", by="tenure", unit=unit)
    totals = pd.DataFrame({"variable": "tenure", "level": ["owns", "rents"], "total": [2500, 1500]})
    with pytest.raises(nr.InputError, match=message):
        nr.weight(sparse, **CELLS, totals=totals, unit=unit)
    weights = nr.weight(sparse, **CELLS, totals=totals.assign(unit="household"), unit=unit).weights["weight"]
    assert_allclose(weights.groupby(sparse["tenure"]).sum(), [2500, 1500], rtol=1e-6)


def test_a_few_empty_cells_of_a_household_value_are_missing(members):
    result = nr.weight(change_one_member(members, "tenure", None), **CELLS, outcomes="health", by="tenure")
    assert result.estimates.query("by == 'tenure'")["n"].min() == 1


def test_estimate_takes_a_file_of_persons_or_of_households(members, tmp_path):
    estimands = {"outcomes": "spending,tenure", "statistics": "mean,total,median", "by": "region", "unit": "household"}
    expected = nr.weight(members, **CELLS, **estimands).estimates
    directory = nr.weight(members, **CELLS).save(tmp_path / "weights")
    households = get_households(members).drop(columns="id")
    files = [
        members[::-1],
        members.drop(columns="household"),
        members.drop(columns="id"),
        households[::-1],
        households.astype({"household": int}),
    ]
    for data in files:
        assert_frame_equal(nr.estimate(directory, data, **estimands).estimates, expected)
    with pytest.raises(nr.InputError, match=r"responding households of .* cannot be found by 'household'"):
        nr.estimate(directory, households[20:], **estimands)
    with pytest.raises(nr.InputError, match=r"'health'.*differs between the members"):
        nr.estimate(directory, members, outcomes="health", unit="household")
    households[["household"]].to_parquet(directory / "households.parquet")
    with pytest.raises(nr.InputError, match=r"households\.parquet does not match"):
        nr.estimate(directory, members, **estimands)


def test_a_total_of_a_household_value_over_persons_gets_a_warning(members):
    result = nr.weight(members, **CELLS, outcomes="spending,health", statistics="total")
    later = nr.estimate(result, members, outcomes="spending,health", statistics="total")
    for run in (result, later):
        (finding,) = find_findings(run, nr.FindingCode.HOUSEHOLD_OUTCOME_BY_PERSON, "'spending'")
        assert finding.warning and "health" not in finding


def test_the_release_of_either_unit_reproduces_its_estimates(members, tmp_path):
    members.drop(columns="spending").to_csv(tmp_path / "members.csv", index=False)
    members[["id", "spending"]].to_csv(tmp_path / "answers.csv", index=False)
    options = "--id id --household household --response responded --predictors region --method cells --psu psu"
    options += (
        f" --base-weight w --replicates 10 --outcomes spending --statistics total --answers {tmp_path}/answers.csv"
    )
    respondents = members[members["responded"] == 1]
    for unit, rows in {"person": respondents, "household": get_households(respondents)}.items():
        paths = ["--out", tmp_path / unit, "--release", tmp_path / f"{unit}.csv"]
        assert run_command("weight", tmp_path / "members.csv", *options.split(), "--unit", unit, *paths) == 0
        release = pd.read_csv(tmp_path / f"{unit}.csv", dtype={"household": str})
        assert_array_equal(release["household"], rows["household"])
        assert "psu" not in release and ("health" in release) == (unit == "person")
        totals = release["spending"].to_numpy() @ release.filter(regex="^(weight|rep_)").to_numpy()
        expected = pd.read_csv(tmp_path / unit / "estimates.csv")[["estimate", "se"]]
        assert_allclose([[totals[0], np.sqrt(np.mean((totals[1:] - totals[0]) ** 2))]], expected)
        assert f"The estimates are for {unit}s" in (tmp_path / unit / "report.html").read_text("utf-8")
    assert_frame_equal(nr.run(tmp_path / "household" / "job.toml").estimates[["estimate", "se"]], expected)


@pytest.mark.parametrize(
    ("name", "value", "settings", "message"),
    [
        ("w", 99.0, {}, r"'w' \(the base weight\).*members of 1 household: data rows"),
        ("psu", 99, {"psu": "psu"}, r"'psu' \(the PSU\).*make them unique"),
        ("psu", 99, {"strata": "psu"}, r"'psu' \(the strata\)"),
        ("responded", 0, {}, "members of 1 household of 'household' differ in status"),
        ("household", None, {}, "The household 'household' is missing in data row"),
        ("household", " ", {}, "The household 'household' is missing in data row"),
        ("id", 0, {}, "The id 'id' is repeated"),
        ("spending", 1.0, {"outcomes": "spending", "unit": "household"}, "'spending'.*unit="),
        ("spending", 1.0, {"release_columns": "spending", "unit": "household"}, "names 'spending'"),
        ("tenure", "other", {"method": "balanced", "balance_within": "tenure"}, "'tenure'.*differs between"),
        ("tenure", "other", {"household": None, "unit": "household"}, "applies only with household="),
        ("tenure", "other", {"household": "houshold"}, "no column 'houshold'"),
    ],
)
def test_contradictory_households_are_refused(members, name, value, settings, message):
    with pytest.raises(nr.InputError, match=message):
        nr.weight(change_one_member(members, name, value), **CELLS | settings)


def test_the_household_unit_needs_household_weights(members):
    result = nr.weight(members, **CELLS | {"household": None})
    with pytest.raises(nr.InputError, match="made with household="):
        nr.estimate(result, members, outcomes="spending", unit="household")
    assert "household" not in result.design


def test_households_of_one_row_get_a_warning(members):
    assert find_findings(nr.weight(get_households(members), **CELLS), nr.FindingCode.SINGLE_MEMBER_HOUSEHOLDS)
