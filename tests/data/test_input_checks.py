import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.findings import FindingCode

from support import PREDICTORS, find_findings, run_weighting, simulate_survey

CELLS = {"method": "cells", "predictors": "sex"}


def assert_rejected(data, match, **settings):
    with pytest.raises(nr.InputError, match=match):
        run_weighting(data, **settings)


def test_the_users_frame_is_not_changed(data):
    data.index = data.index[::-1] * 2
    before = data.copy()
    result = run_weighting(data, outcomes="y", missing={"age": 20}, replicates=2, model="logit")
    pd.testing.assert_frame_equal(data, before)
    assert result.weights["row"].tolist() == list(range(1, 1201))


@pytest.mark.parametrize("leak", ["missing", "level", "spike", "outcome"])
def test_leaking_predictor_is_rejected_unless_allowed(data, leak):
    responded = data["resp"] == 1
    data["leak"] = {
        "missing": data["region"].where(responded | (data.index % 2 == 0) | (data.index == 1)),
        "level": np.where(responded & (data["age"] > 55), "phone given", "none"),
        "spike": np.where(responded, data["true_y"], 0),
        "outcome": data["y"],
    }[leak]
    assert_rejected(data, "'leak' seems to be known only because.*allow_leak=\"leak\"", predictors=["sex", "leak"])
    result = run_weighting(data, predictors=["sex", "leak"], allow_leak="leak", model="logit")
    assert find_findings(result, FindingCode.ALLOWED_LEAKAGE, "'leak'")


def test_a_high_rate_in_a_survey_with_high_response_is_no_leak():
    data = simulate_survey(10_000)
    data["resp"] = np.random.default_rng(3).random(10_000) < np.where(data["region"] == "east", 0.99, 0.95)
    assert run_weighting(data, model="logit").weights["weight"].sum() == pytest.approx(10_000)


@pytest.mark.parametrize(
    ("codes", "settings"),
    [
        ([" Yes", "NO "], {}),
        ([True, False], {}),
        ([1.0, 0.0], {}),
        (["Done", "refused"], {"respondent": "DONE"}),
        ([2, 1], {"respondent": 2}),
        ([0, 1], {"respondent": 0}),
        (["01", "15"], {"respondent": 1, "nonrespondent": "11..19"}),
        (["a, b", None], {"respondent": '"a, b"', "nonrespondent": "(blank)"}),
    ],
)
def test_response_coding_does_not_affect_weights(data, codes, settings):
    recoded = data.assign(resp=data["resp"].map({1: codes[0], 0: codes[1]}))
    assert run_weighting(recoded, **CELLS, **settings).weights.equals(run_weighting(data, **CELLS).weights)


@pytest.mark.parametrize(
    ("codes", "settings", "message"),
    [
        ([1, 0, 9], {}, r"'9' \(400 cases\)"),
        ([1, 0, None], {}, r"'\(blank\)' \(400 cases\)"),
        ([1, None], {"respondent": 1}, "blank"),
        ([1, 2], {}, "'2'"),
        ([1, 2, 3], {"respondent": 1}, "'2'.*'3'"),
        ([1, 2, 3], {"respondent": 2, "nonrespondent": 3}, "'1'"),
        ([0, 1], {"nonrespondent": 1}, "'0'"),
        (["done", "refused"], {"respondent": "dnoe"}, "'done'.*'refused'"),
        ([1, 2], {"respondent": "1..2", "nonrespondent": 2}, "both respondent= and nonrespondent="),
        ([0], {}, "No eligible case responded"),
    ],
)
def test_codes_without_a_status_are_rejected(data, codes, settings, message):
    assert_rejected(data.assign(resp=codes * (1200 // len(codes))), message, **settings)


def test_ineligibility_by_code_or_column_gives_the_same_weights(data):
    is_ineligible = data.index < 100
    expected = run_weighting(data[~is_ineligible], **CELLS).weights["weight"].to_numpy()
    by_code = run_weighting(data.assign(resp=data["resp"].mask(is_ineligible, 7)), ineligible=7, **CELLS)
    by_column = run_weighting(
        data.assign(resp=data["resp"].mask(is_ineligible), ok=np.where(is_ineligible, "No", "yes")),
        eligible="ok",
        **CELLS,
    )
    for result in (by_code, by_column):
        assert result.weights["weight"].to_numpy() == pytest.approx(np.append(np.zeros(100), expected))
        assert (result.weights["status"][is_ineligible] == "ineligible").all()


def test_no_row_is_dropped_for_a_missing_predictor(data):
    data.loc[::7, ["age", "region"]] = None
    result = run_weighting(data)
    assert result.weights["propensity"].notna().all()
    assert (result.weights["weight"][data["resp"] == 1] > 0).all()
    assert find_findings(result, FindingCode.MISSING_PREDICTOR_VALUES, "age (172)", "region (172)")


@pytest.mark.parametrize(
    ("value", "message"), [("heavy", "'heavy'"), (-1, "negative"), (None, "missing"), (np.inf, "inf")]
)
def test_invalid_weight_is_reported_with_its_rows(data, value, message):
    data["w"] = data["w"].astype(object).mask(data.index.isin([4, 8]), value)
    assert_rejected(data, f"'w'.*{message}.*rows 5 and 9", base_weight="w")


def test_zero_stays_zero_and_ids_are_unique(data):
    data.loc[:49, "w"] = 0
    result = run_weighting(data, base_weight="w")
    assert (result.weights["weight"][:50] == 0).all()
    assert result.weights["weight"].sum() == pytest.approx(data["w"].sum())
    data.loc[9, "id"] = data.loc[2, "id"]
    assert_rejected(data, "'id' is repeated in data rows 3 and 10", id="id")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": 4}, 'classes= does not apply to method="balanced"'),
        ({"method": "inverse", "balance_on": "y"}, "balance_on= does not apply"),
        ({"method": "none", "model": "logit"}, "model= does not apply"),
        ({"predictors": "age,regoin"}, "no column 'regoin'.*Did you mean 'region'"),
        ({"replicate": 5}, "Did you mean 'replicates'"),
        ({"method": "invers"}, "Did you mean 'inverse'"),
        ({"model": "forrest"}, "Did you mean 'forest'"),
        ({"set": "n_estimator=5"}, "Did you mean 'n_estimators'"),
        ({"set": "n_estimators=many"}, "n_estimators must be"),
        ({"model": "logit", "set": {"vote": True}}, "Logit has no parameter 'vote'"),
        ({"missing": "agee=9"}, "Did you mean 'age'"),
        ({"missing": "age"}, "NAME=VALUE"),
        ({"replicates": -1}, "replicates= cannot be -1"),
        ({"by": "sex"}, "by= applies to outcomes="),
        ({"predictors": "age,resp"}, "cannot also be a predictor"),
        ({"predictors": None}, "predictors= is required"),
    ],
)
def test_invalid_options_and_names_are_rejected(data, settings, message):
    assert_rejected(data, message, **settings)


def test_a_level_per_row_is_refused():
    assert_rejected(simulate_survey(50_000), "'id' has 50,000 different values", predictors="age,id")


@pytest.mark.parametrize(("column", "code"), [("age", 999), ("age", -9), ("age", 99), ("y", -1), ("y", 9999)])
def test_missing_codes_are_rejected_until_declared(data, column, code):
    options = {"outcomes": "y", "model": "logit", "balance_on": "none"}
    coded, blank = (data.assign(**{column: data[column].mask(data.index % 15 == 0, value)}) for value in (code, np.nan))
    assert_rejected(coded, f'missing="{column}={code}" or.*real="{column}={code}"', **options)
    expected = run_weighting(blank, **options).estimates
    pd.testing.assert_frame_equal(run_weighting(coded, missing={column: code}, **options).estimates, expected)
    assert not run_weighting(coded, real={column: code}, **options).estimates.equals(expected)


def test_design_columns_known_only_for_respondents_are_rejected(data):
    data["late"] = data["w"].where(data["resp"] == 1)
    for setting in ("base_weight", "psu"):
        assert_rejected(data, "'late' is known only for respondents", **{setting: "late"})


def test_types_are_inferred_reported_and_overridable(data):
    options = {"predictors": "age,stratum", "outcomes": "psu", "model": "logit"}
    inferred = run_weighting(data, **options)
    declared = run_weighting(data, **options, numeric="stratum", categorical="psu")
    assert find_findings(inferred, FindingCode.PREDICTOR_TYPES, "'stratum' as a category", "'age' as a number")
    assert find_findings(declared, FindingCode.PREDICTOR_TYPES, "'age' and 'stratum' as numbers")
    assert inferred.estimates["statistic"].tolist() == ["mean"]
    assert declared.estimates["statistic"].tolist() == ["share"] * 8


def test_a_stray_word_does_not_turn_numbers_into_categories(data):
    data["age"] = data["age"].astype(str).mask(data.index == 3, "refused")
    assert_rejected(data, "'age' looks like numbers, but has 'refused'")
    result = run_weighting(data, missing="age=refused", model="logit")
    assert find_findings(result, FindingCode.PREDICTOR_TYPES, "'age' as a number")


def test_letter_case_and_spaces_in_names_and_levels_change_nothing(data):
    messy = data.assign(region=data["region"].mask(data.index % 5 == 0, " " + data["region"].str.upper()))
    result = run_weighting(messy.rename(columns={name: f"{name.upper()} " for name in PREDICTORS}))
    assert result.weights.equals(run_weighting(data).weights)


def test_text_codes_are_not_parsed_as_numbers(data):
    data["job"] = [f"{row % 20:02d}" for row in range(1200)]
    data["cluster"] = [f"1.{row % 30 + 1}" for row in range(1200)]
    result = run_weighting(data, outcomes="job", missing="job=19", psu="cluster", **CELLS)
    assert len(result.estimates) == 19 and result.design["psus"] == 30


def test_dates_and_durations_are_numbers_and_lists_are_refused(data):
    durations = pd.to_timedelta(data["age"], unit="D")
    expected = run_weighting(data, predictors="age", model="logit").weights["weight"].to_numpy()
    for column in (durations, (pd.Timestamp("2020-01-01") + durations).dt.date):
        assert run_weighting(data.assign(age=column), predictors="age", model="logit").weights[
            "weight"
        ].to_numpy() == pytest.approx(expected)
    assert_rejected(data.assign(age=[[1]] * 1200), "'age' holds lists")
