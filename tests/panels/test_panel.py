import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import nonresponse as nr
from nonresponse.findings import FindingCode

from support import find_findings, load_survey, run_command

COLUMNS = {"id": "id", "wave": "wave", "response": "responded", "predictors": ["sex", "age"]}
FAST_OPTIONS = {"models": ["logit"], "model": "logit", "replicates": 0}


def run_panel(data, **options):
    return nr.panel(data, **COLUMNS | FAST_OPTIONS | options)


@pytest.fixture(scope="module")
def data():
    return nr.simulate_panel(900, 5).drop(columns="true_income")


@pytest.fixture(scope="module")
def result(data):
    return run_panel(data, household="household", outcomes=["income"], replicates=40)


def pivot_weights(result, column="weight"):
    return result.weights.pivot(index="id", columns="wave", values=column)


def test_each_wave_represents_the_baseline(data, result):
    responded = data.pivot(index="id", columns="wave", values="responded")
    assert np.array_equal(pivot_weights(result) > 0, responded == 1)
    assert np.array_equal(pivot_weights(result, "all_waves_weight") > 0, responded.cummin(axis=1) == 1)
    assert np.allclose(result.weights.groupby("wave")[["weight", "all_waves_weight"]].sum(), 900)


def test_replicates_are_shared_by_waves_and_households(result):
    replicates = result.replicates.set_index(["wave", "id"]).filter(like="rep_")
    first = replicates.loc[1]
    last = replicates.loc[5]
    assert np.array_equal(first.loc[last.index] > 0, last > 0)
    assert np.array_equal(first.iloc[::2], first.iloc[1::2])
    assert np.allclose(first.sum(), last.sum(), rtol=1e-4)


def test_a_change_and_its_error_follow_from_the_replicates(data, result):
    joined = result.replicates.merge(data)
    weights = joined.filter(regex="^(weight|rep_)")
    means = weights.mul(joined["income"], axis=0).groupby(joined["wave"]).sum() / weights.groupby(joined["wave"]).sum()
    change = means.loc[5] - means.loc[4]
    row = result.estimates.query("wave == 5 and change_from == '4'").iloc[0]
    assert row["estimate"] == pytest.approx(change["weight"])
    assert row["se"] == pytest.approx(np.sqrt(((change.iloc[1:] - change["weight"]) ** 2).mean()), rel=1e-4)


def test_evaluation_scores_the_stored_predictions(result):
    evaluation = result.evaluation.set_index(["wave", "model", "training", "group"])
    assert evaluation.index.is_unique
    assert len(evaluation) == 3 * 3 * 2
    last = result.past_predictions.query("wave == 5")
    expected = roc_auc_score(last["responded"], last["logit pooled"])
    assert evaluation.loc[(5, "logit", "pooled", "all eligible"), "auc_roc"] == pytest.approx(expected)
    assert expected > 0.65


def test_the_risk_list_starts_with_the_least_likely_respondents(result):
    respondents = result.predictions.query("responded_last_wave == 1")
    assert respondents["propensity"].is_monotonic_increasing
    assert list(respondents["risk_rank"]) == list(range(1, len(respondents) + 1))


def test_later_waves_do_not_affect_earlier_results(data):
    options = {"models": ["logit", "forest"], "model": "stack", "household": "household", "outcomes": ["income"]}
    changed = data.copy()
    is_last_wave = data["wave"] == 5
    changed.loc[is_last_wave, "responded"] = np.random.default_rng(1).integers(0, 2, is_last_wave.sum())
    changed.loc[is_last_wave, ["age", "income"]] = np.random.default_rng(2).normal(500, 99, (is_last_wave.sum(), 2))
    changed.loc[is_last_wave, "sex"] = "other"
    before, after, shorter = (run_panel(frame, **options) for frame in (data, changed, data[~is_last_wave]))
    pd.testing.assert_frame_equal(*(result.past_predictions.drop(columns="responded") for result in (before, after)))
    for other in (after, shorter):
        pd.testing.assert_frame_equal(before.weights.query("wave < 5"), other.weights.query("wave < 5"))


@pytest.mark.parametrize("returning", [0, 0.3])
def test_weights_remove_the_bias_of_dropout(returning):
    data = nr.simulate_panel(30_000, 4, returning)
    estimates = run_panel(data.drop(columns="true_income"), outcomes=["income"], training=["last"]).estimates
    last = estimates.query("wave == 4 and change_from == ''").iloc[0]
    truth = data.query("wave == 4")["true_income"].mean()
    assert abs(last["estimate"] - truth) < 0.1 * abs(last["unweighted"] - truth)


def test_absent_rows_wide_files_and_row_order_give_the_same_weights(data):
    expected = pivot_weights(run_panel(data))
    answered = data[data["responded"] == 1].drop(columns="responded")
    assert np.allclose(pivot_weights(run_panel(answered.sample(frac=1, random_state=1), response=None)), expected)
    wide = answered.pivot(index=["id", "household", "sex"], columns="wave", values=["age", "income"])
    wide = wide.set_axis([f"{name}_{wave}" for name, wave in wide], axis=1).reset_index()
    assert np.allclose(pivot_weights(run_panel(wide, response=None, wide=True, waves=list("12345"))), expected)


@pytest.mark.parametrize(
    "labels",
    [
        [1990, 1991, 1994, 2002, 2003],
        ["w1", "w2", "w9", "w10", "w11"],
        ["Spring 2020", "Autumn 2020", "Spring 2021", "Autumn 2021", "Spring 2022"],
    ],
)
def test_wave_labels_do_not_affect_weights(data, labels):
    renamed = data.assign(wave=data["wave"].map(dict(enumerate(labels, 1)))).iloc[::-1]
    assert np.allclose(pivot_weights(run_panel(renamed))[labels], pivot_weights(run_panel(data)))


def test_weights_are_unchanged_by_a_wave_without_dropout(data):
    result = run_panel(data.assign(responded=data["responded"].where(data["wave"] > 3, 1)))
    assert (pivot_weights(result)[[2, 3]] == 1).all(axis=None)
    assert result.predictions["propensity"].between(0, 1).all()


def test_repeated_id_within_a_wave_is_rejected(data):
    with pytest.raises(nr.InputError, match="repeated within a wave"):
        run_panel(pd.concat([data, data.iloc[:1]]))


def test_ineligible_units_leave_the_total_and_the_risk_list(data):
    status = data["responded"].map({0: "no", 1: "yes"}).mask((data["id"] <= 50) & (data["wave"] == 3), "died")
    kept = data.assign(responded=status)[(data["id"] > 50) | (data["wave"] <= 3)]
    result = run_panel(kept, respondent=["yes"], ineligible=["died"])
    assert np.allclose(pivot_weights(result).sum(), [900, 900, 850, 850, 850])
    assert result.predictions["id"].min() == 51


def test_a_mass_exit_is_reported_and_can_be_declared():
    data = nr.simulate_panel(600, 7, 0.6)
    data.loc[(data["id"] <= 200) & (data["wave"] >= 3), "responded"] = 0
    assert find_findings(run_panel(data), FindingCode.MASS_EXIT, "exit=3")
    assert pivot_weights(run_panel(data, exit=["3"]))[3].sum() < 450


def test_refreshments_are_predicted_and_weighted_on_request(data):
    refreshment = nr.simulate_panel(300, 3, seed=2).drop(columns="true_income")
    combined = pd.concat([data, refreshment.assign(id=refreshment["id"] + 1000, wave=refreshment["wave"] + 2)])
    unpooled = run_panel(combined)
    pooled = run_panel(combined, pool_refreshments=True, replicates=5)
    assert unpooled.predictions["id"].max() == 1300
    assert pivot_weights(unpooled).loc[1001:].sum().sum() == 0
    assert (pivot_weights(pooled).loc[1001:, 3] > 0).all()
    assert np.allclose(pivot_weights(pooled).sum(), 900)


def test_a_household_responds_if_any_member_does(data):
    weights = run_panel(data, household="household", unit="household").weights
    responded = data.groupby(["wave", "household"])["responded"].max()
    assert np.array_equal(weights["weight"] > 0, responded == 1)


def test_call_sequences_predict_the_next_wave(data):
    misses_next_wave = data.groupby("id")["responded"].shift(-1).eq(0)
    calls = data.loc[data.index.repeat(np.random.default_rng(1).poisson(1 + 3 * misses_next_wave) + 1), ["id", "wave"]]
    calls["result"] = np.where(calls.index.duplicated(keep="last"), "nobody home", "interview")
    result = run_panel(data, calls=calls, result=["result"], complete=["interview"], noncontact=["nobody home"])
    assert result.evaluation["auc_roc"].min() > 0.85


def test_saved_job_reproduces_its_outputs(data, tmp_path):
    data.to_csv(tmp_path / "panel.csv", index=False)
    options = "--id id --response responded --predictors sex,age --models logit --model logit --replicates 5"
    assert run_command("panel", tmp_path / "panel.csv", *options.split(), "--out", tmp_path / "first") == 0
    assert run_command("run", tmp_path / "first" / "job.toml", "--out", tmp_path / "again") == 0
    for name in ("weights.csv", "predictions.csv", "evaluation.csv"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "again" / name).read_bytes()


@settings(max_examples=25)
@example(size=10, waves=4, rate=0.25, seed=1).via("some return after a wave in which nobody responded")
@given(size=st.integers(1, 60), waves=st.integers(2, 4), rate=st.floats(0, 1), seed=st.integers(0, 99))
def test_any_small_panel_keeps_its_total_or_is_refused(size, waves, rate, seed):
    data = nr.simulate_panel(size, waves, seed=seed)
    data["responded"] = (np.random.default_rng(seed).random(len(data)) < rate).astype(int)
    try:
        result = run_panel(data, outcomes=["true_income"], replicates=3)
    except nr.InputError:
        return
    totals = pivot_weights(result).sum()
    assert np.allclose(totals[totals > 0], data.query("wave == 1")["responded"].sum())
    assert "Retention" in result.report()


def test_departure_from_the_unit_mean_predicts_dropout(data):
    misses_next_wave = data.groupby("id")["responded"].shift(-1).eq(0)
    typical_delay = 100 * np.random.default_rng(1).random(901)[data["id"]] + 7 * data["wave"]
    result = run_panel(data.assign(delay=typical_delay + misses_next_wave), predictors=["delay", "age"])
    assert [name for name in result.features if "departure" in name] == ["delay_departure"]
    assert result.evaluation.query("wave == 5 and group == 'previous respondents'")["auc_roc"].min() > 0.9


def test_nlsy79_dropout_is_predicted_from_history():
    options = {"wave": "year", "response": "resp", "predictors": ["sex", "race", "age", "siblings_in_sample"]}
    options |= {
        "persons": load_survey("nlsy79_persons.csv"),
        "baseline": 1991,
        "training": ["pooled"],
        "updating": "off",
    }
    scores = run_panel(load_survey("nlsy79_waves.csv.gz"), **options).evaluation
    assert scores.query("wave >= 2004 and group == 'previous respondents'")["auc_roc"].mean() >= 0.68


def test_aliased_history_features_are_not_reported(result):
    assert not find_findings(result, FindingCode.ALIASED_COLUMNS)


def test_level_count_is_checked_on_the_full_sample(data):
    result = run_panel(data.assign(area=(data["id"] % 150).map("a{}".format)), predictors="area", training="last")
    assert result.predictions["propensity"].between(0, 1).all()
    with pytest.raises(nr.InputError, match="like an id"):
        run_panel(data.assign(area=data["id"].map("a{}".format)), predictors="area")


def test_numeric_predictor_may_have_few_values_in_one_wave(data):
    age = (data["id"] % 9 + 3 * data["wave"]).where(data["id"] > 30)
    result = run_panel(data.assign(age=age), training="pooled", updating="off")
    assert result.predictions["propensity"].notna().all()


def test_a_declared_category_has_no_departure_from_its_mean(data):
    moved = data.assign(region=(data["id"] * data["wave"]) % 5)
    assert (
        "region_departure" not in run_panel(moved, predictors="region", categorical="region", updating="off").features
    )


def test_a_households_calls_are_those_of_all_its_members(data):
    calls = data.loc[data.index.repeat(np.random.default_rng(1).integers(1, 5, len(data)))].assign(result="out")
    options = {"household": "household", "unit": "household", "result": "result", "complete": "in", "noncontact": "out"}
    by_person, by_household = (
        run_panel(data, calls=calls[[key, "wave", "result"]], outcomes="income", updating="off", **options)
        for key in ("id", "household")
    )
    pd.testing.assert_frame_equal(by_person.predictions, by_household.predictions)
    assert find_findings(by_person, FindingCode.HOUSEHOLD_ANSWERS_DIFFER, "'income'")


def test_person_without_a_household_forms_a_separate_group(data):
    data = data.query("wave <= 3 and id <= 300").eval("area = household % 20")
    data = data.assign(household=data["household"].mask(data["id"] == 1))
    assert run_panel(data, household="household", psu="area").predictions["propensity"].between(0, 1).all()
    with pytest.raises(nr.InputError, match="'household' is missing in data row 1"):
        run_panel(data, household="household")


def test_a_change_in_a_small_group_has_few_degrees_of_freedom(data):
    data = data.query("wave <= 2 and id <= 200").eval("part = id // 10")
    estimates = run_panel(data, outcomes=["income"], by=["part"], replicates=10).estimates
    changes = estimates.query("change_from != '' and by != '' and n > 2")
    assert len(changes) > 10
    assert np.allclose(changes["ci_high"], changes["estimate"] + stats.t.ppf(0.975, changes["n"] - 1) * changes["se"])
