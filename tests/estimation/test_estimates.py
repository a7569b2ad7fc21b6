import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nonresponse as nr
from nonresponse.estimation.statistics import QuantileEstimator

from support import find_findings, get_replicate_matrix, run_weighting, simulate_survey

JOB = {"id": "id", "base_weight": "w", "strata": "stratum", "psu": "psu", "model": "logit", "method": "inverse"}


def compute_reference_estimate(row, answers, weights):
    is_member = answers[row.by] == row.group if row.by else pd.Series(True, answers.index)
    if row.statistic == "ratio":
        return (weights * answers["y"])[is_member].sum() / (weights * answers["age"])[is_member].sum()
    values, weights = answers[row.outcome][is_member], weights[is_member]
    if row.statistic == "quantile":
        return float(np.quantile(values, float(row.level), weights=weights, method="inverted_cdf"))
    total = weights @ (values == row.level if row.level else values)
    return total if row.statistic == "total" else total / weights.sum()


def test_every_statistic_agrees_with_a_direct_computation(data):
    settings = {
        "outcomes": "y,smokes",
        "by": "sex",
        "statistics": "mean,total,median",
        "quantiles": 0.9,
        "ratios": "y/age",
    }
    result = run_weighting(data, **JOB, **settings, replicates=20)
    answers = data[data["resp"] == 1]
    assert len(result.estimates) == 3 * (4 + 4 + 1)
    for row in result.estimates.itertuples():
        full_sample_estimate = compute_reference_estimate(row, answers, result.replicates["weight"].to_numpy())
        replicates = np.array(
            [compute_reference_estimate(row, answers, weights) for weights in get_replicate_matrix(result).T]
        )
        assert (row.estimate, row.se) == pytest.approx(
            (full_sample_estimate, np.sqrt(np.mean((replicates - full_sample_estimate) ** 2)))
        )
        if row.statistic not in ("share", "quantile"):
            assert (row.ci_low, row.ci_high) == pytest.approx(stats.t.interval(0.95, 19, full_sample_estimate, row.se))


def test_design_effects_are_one_for_a_simple_random_sample():
    data = simulate_survey(1500).assign(resp=1, y=lambda frame: frame["true_y"], smokes=lambda frame: frame["region"])
    settings = {"outcomes": "y,smokes", "by": "sex", "statistics": "mean,total,median", "ratios": "y/age"}
    assert run_weighting(data, **settings, replicates=2000).estimates["deff"].to_numpy() == pytest.approx(1, abs=0.12)


def test_intervals_of_rare_shares_stay_inside_0_and_1(data):
    data["rare"] = np.where(data.index == data["resp"].idxmax(), "yes", "no")
    data["flag"] = (data["rare"] == "yes") * 1
    table = run_weighting(data, **JOB, outcomes="rare,flag", by="sex", replicates=50).estimates
    assert (table["ci_low"] >= 0).all() and (table["ci_high"] <= 1).all() and (table["ci_low"] < table["ci_high"]).all()
    assert (table["estimate"].between(table["ci_low"], table["ci_high"])).all()


def test_item_nonresponse_and_domains_that_are_empty_in_replicates(data):
    respondents = data.index[data["resp"] == 1]
    data.loc[respondents[10:60], "y"] = np.nan
    data["area"] = "town"
    data.loc[respondents[:2], "area"] = "isle"
    data.loc[respondents[2], "area"] = "rock"
    result = run_weighting(data, outcomes="y", by="area", replicates=200, method="cells", predictors="sex")
    table = result.estimates.set_index("group")
    answered = data["y"].notna()
    assert table["n"].to_dict() == {"": len(respondents) - 50, "isle": 2, "rock": 1, "town": len(respondents) - 53}
    assert table["estimate"][""] == pytest.approx(
        np.average(data["y"][answered], weights=result.weights["weight"][answered])
    )
    empty = (get_replicate_matrix(result)[:2].sum(axis=0) == 0).sum()
    assert find_findings(result, nr.FindingCode.DOMAIN_EMPTY_IN_REPLICATES, "area = isle", f"up to {empty} of")
    assert find_findings(result, nr.FindingCode.DOMAIN_WITHOUT_VARIANCE, "area = rock")
    assert table["se"]["isle"] > 0 and np.isnan(table["se"]["rock"])


def test_estimate_reuses_the_weights_in_any_row_order(data, tmp_path):
    expected = run_weighting(data, **JOB, outcomes="y,smokes", by="region", replicates=20)
    weights = run_weighting(data, **JOB, replicates=20)
    answers = data[data["resp"] == 1].sample(frac=1, random_state=0)
    for source in (weights, weights.save(tmp_path)):
        actual = nr.estimate(source, answers, outcomes="y,smokes", by="region")
        pd.testing.assert_frame_equal(actual.estimates, expected.estimates)
    with pytest.raises(nr.InputError, match=r"3 respondents of \d+ cannot be found by 'id'"):
        nr.estimate(weights, answers[3:], outcomes="y")


def test_weights_without_an_id_reject_other_rows(data):
    weights = run_weighting(data, model="logit", outcomes="y")
    assert nr.estimate(weights, data, outcomes="y").estimates.equals(weights.estimates)
    for other in (data[1:], data.sort_values("age")):
        with pytest.raises(nr.InputError, match="same rows in the same order"):
            nr.estimate(weights, other, outcomes="y")


def test_weights_of_respondents_without_an_id_reject_reordered_rows(data, tmp_path):
    respondents = data.query("resp == 1")[["w", "y", "sex"]]
    directory = nr.weight(respondents, method="none", base_weight="w", replicates=5).save(tmp_path)
    assert not any(finding.warning for finding in nr.estimate(directory, respondents[["y"]], outcomes="y").findings)
    for columns in (["y"], ["sex"]):
        with pytest.raises(nr.InputError, match=f"'{columns[0]}' shows that its rows differ"):
            nr.estimate(directory, respondents[columns][::-1], outcomes=columns)
    assert find_findings(
        nr.estimate(directory, 2 * respondents[["y"]], outcomes="y"), nr.FindingCode.ROW_ORDER_UNCHECKED
    )


@pytest.mark.parametrize("options", [{}, {"fpc": 0.01}, {"variance": "jackknife"}])
def test_group_inside_one_psu_gets_no_standard_error(data, options):
    data["area"] = np.where(data["psu"] == 0, "one psu", "many")
    table = run_weighting(
        data, psu="psu", model="logit", outcomes="y", by="area", **{"replicates": 20} | options
    ).estimates
    assert table.set_index("group")["se"].isna().to_dict() == {"": False, "many": False, "one psu": True}


def test_estimate_keeps_what_the_weighting_declared(data):
    data["smokes"] = data["smokes"].mask(data.index % 4 == 0, "refused")
    weights = run_weighting(data, **JOB, outcomes="smokes,psu", missing="smokes=refused", categorical="psu")
    assert nr.estimate(weights, data, outcomes="smokes,psu").estimates.equals(weights.estimates)


def test_row_numbers_are_never_matched_to_ids(data):
    with pytest.raises(nr.InputError, match="id= does not apply"):
        nr.estimate(run_weighting(data, model="logit"), data.assign(id=np.arange(1200, 0, -1)), id="id", outcomes="y")


def test_equal_answers_have_no_design_effect(data):
    data = data.assign(fee=np.where(data["sex"] == "male", 3.3, 0.7), rate=0.1)
    settings = {"outcomes": "fee,rate", "by": "sex", "statistics": "mean,total", "replicates": 10}
    actual = run_weighting(data, **JOB, **settings).estimates.set_index(["outcome", "statistic", "group"])["deff"]
    undefined_keys = {("fee", "mean", "male"), ("fee", "mean", "female"), ("rate", "total", "")}
    assert set(actual.index[actual.isna()]) == undefined_keys | {
        ("rate", "mean", group) for group in ("", "male", "female")
    }


def test_negative_weights_leave_each_quantile_in_its_group():
    rng = np.random.default_rng(0)
    probabilities = [0.05, 0.5, 0.95]
    group = np.repeat(np.arange(40), 8)
    values = np.arange(320.0)
    weights = rng.uniform(1, 2, 320) * np.where(rng.random(320) < 0.2, -1, 1)
    cumulative = weights.reshape(40, 8).cumsum(axis=1)
    first = np.column_stack(
        [(cumulative >= probability * cumulative[:, -1:]).argmax(axis=1) for probability in probabilities]
    )
    expected = np.where(cumulative[:, -1:] > 0, first + 8 * np.arange(40)[:, None], np.nan)
    np.testing.assert_array_equal(QuantileEstimator(group, 40, values, probabilities)(weights), expected.ravel())


def test_ids_that_gained_a_decimal_point_still_match(data):
    data = data.assign(id=np.arange(len(data)).astype(str))
    reformatted = data[["id", "y"]].assign(id=data["id"] + ".0")[::-1]
    result = run_weighting(data, **JOB, outcomes="y", replicates=2)
    pd.testing.assert_frame_equal(nr.estimate(result, reformatted, outcomes="y").estimates, result.estimates)
    joined = run_weighting(data.drop(columns="y"), **JOB, answers=reformatted, outcomes="y", replicates=2)
    pd.testing.assert_frame_equal(joined.estimates, result.estimates)


def test_intervals_of_small_groups_cover():
    data = pd.DataFrame({"group": np.arange(4000) // 4, "y": np.random.default_rng(0).normal(size=4000)})
    actual = nr.weight(data, method="none", outcomes="y", by="group", replicates=100).estimates
    groups = actual[actual["by"] != ""].dropna(subset="se")
    assert (actual["df"][0], *groups["df"].unique()) == (99, 3)
    assert ((groups["ci_low"] < 0) & (groups["ci_high"] > 0)).mean() == pytest.approx(0.95, abs=0.02)


def test_rare_answers_dates_and_empty_denominators_are_explained(data):
    data = data.assign(
        rare=data["y"].where(data["y"].notna().cumsum() <= 6),
        day=pd.Timestamp("1970-01-11"),
        of_men=(data["sex"] == "male") * 1,
    )
    result = run_weighting(data, **JOB, outcomes="rare,day", ratios="y/of_men", by="sex", replicates=50)
    overall = result.estimates.query("by == ''").set_index("outcome")
    assert list(overall["df"]) == [5, 42, 42]
    assert overall["estimate"]["day"] == pytest.approx(10)
    assert find_findings(result, nr.FindingCode.DATE_OUTCOME, "'day'")
    assert find_findings(result, nr.FindingCode.ZERO_DENOMINATOR, "'y/of_men'", "sex = female")
