"""Priors from tables of experts' answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

import nonresponse as nr
from nonresponse.datasets.call_records import LEVEL_EFFECTS, SLOPES

from support import find_findings

VARIED_RATES = [(70, 85), (20, 15), (30, 45), (25, 50)]


def make_rate_table(answers, levels=("male", "female", "other")):
    rows = [
        (f"e{index}", "sex", level, rate)
        for index, expert_rates in enumerate(answers)
        for level, rate in zip(levels, expert_rates, strict=False)
    ]
    return pd.DataFrame(rows, columns=["expert", "variable", "level", "rate"])


def make_change_table(answers, **columns):
    return pd.DataFrame(
        {"expert": [f"e{index}" for index in range(len(answers))], "variable": "x", "change": answers, **columns}
    )


def test_unanimous_answers_match_the_published_example_with_min_sd():
    result = nr.prior_experts([make_rate_table([(70, 85)] * 3), make_change_table([5] * 3)], baseline=24)
    assert list(result.prior["mean"].round(3)) == [0.887, 0.257]
    assert list(result.prior["sd"]) == [0.05, 0.05]
    assert find_findings(result, nr.FindingCode.EXPERT_SD_RAISED)
    per_ten = nr.prior_experts(make_change_table([5] * 3, per=10), baseline=24).prior
    assert per_ten[["mean", "sd"]].to_numpy() == pytest.approx(result.prior[["mean", "sd"]][1:].to_numpy() / 10)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 99), st.integers(2, 99)), min_size=3, max_size=8), st.sampled_from([None, 2]))
def test_pooling_is_the_mean_and_its_standard_error(answers, size):
    log_odds_ratios = np.diff(logit(np.array(answers) / 100))[:, 0]
    result = nr.prior_experts(make_rate_table(answers), pseudo_size=size)
    sd = max(log_odds_ratios.std(ddof=1) / np.sqrt(size or len(log_odds_ratios)), 0.05)
    assert list(result.prior.loc[0, ["mean", "sd", "n"]]) == pytest.approx(
        [log_odds_ratios.mean(), sd, len(log_odds_ratios)]
    )
    assert list(result.coefficients["coefficient"]) == pytest.approx(log_odds_ratios)


@pytest.mark.parametrize("keep_empty_rows", [True, False])
def test_expert_who_skipped_the_reference_is_excluded_from_that_variable(keep_empty_rows):
    table = make_rate_table([(None, 90), *VARIED_RATES])
    result = nr.prior_experts(table if keep_empty_rows else table.dropna())
    pd.testing.assert_frame_equal(result.prior, nr.prior_experts(make_rate_table(VARIED_RATES)).prior)
    assert find_findings(result, nr.FindingCode.EXPERT_REFERENCE_SKIPPED, "1 expert", "'male'")


def test_items_need_three_answers():
    result = nr.prior_experts(make_rate_table([(70, 85, 10), (20, 15, 10), (30, 45, "n/a")]))
    assert list(result.prior["level"]) == ["female"]
    assert find_findings(result, nr.FindingCode.FEW_EXPERT_ANSWERS, "sex = other")
    moved = nr.prior_experts(make_rate_table([(None, *pair) for pair in VARIED_RATES]))
    assert list(moved.prior.loc[0, ["level", "reference", "n"]]) == ["other", "female", 4]


def test_rates_of_0_and_100_stay_finite():
    result = nr.prior_experts(make_rate_table([(0, 100), (50, 50), (50, 50)]))
    assert result.prior["mean"][0] == pytest.approx(2 * logit(0.995) / 3)
    assert find_findings(result, nr.FindingCode.EXPERT_RATES_CLIPPED, "2 rates")


def test_shares_are_converted_only_when_declared():
    percents = pd.concat([make_rate_table([(50, 100), *VARIED_RATES]), make_change_table([5, -3, 2])])
    shares = percents.assign(rate=percents["rate"] / 100, change=percents["change"] / 100)
    one_expert = pd.concat([shares[shares["expert"] == "e0"], percents[percents["expert"] != "e0"]])
    expected = nr.prior_experts(percents, baseline=24).prior
    for table in (shares, one_expert):
        with pytest.raises(nr.InputError, match="small_rates="):
            nr.prior_experts(table, baseline=24)
        pd.testing.assert_frame_equal(nr.prior_experts(table, baseline=24, small_rates="shares").prior, expected)
    low = nr.prior_experts(make_rate_table([(0.5, 20)] * 3), small_rates="percents")
    assert low.prior["mean"][0] == pytest.approx(logit(0.2) - logit(0.005))


def test_duplicate_answers_count_once():
    table = make_rate_table(VARIED_RATES)
    result = nr.prior_experts([table, table[:2].assign(expert=" E0", level=["Male", "FEMALE"])])
    assert list(result.prior["n"]) == [4]
    assert find_findings(result, nr.FindingCode.DUPLICATE_ANSWERS, "2 answers")


@pytest.mark.parametrize(
    ("table", "baseline", "message"),
    [
        (make_rate_table(VARIED_RATES[:2]), None, "at least 3 experts"),
        (make_rate_table([(None, None)] * 3), None, "no answers"),
        (make_rate_table([(20, 120)] * 3), None, "not from 0 to 100: sex = female of expert 'e0'"),
        (make_rate_table(VARIED_RATES).assign(expert="one"), None, "different answers"),
        (make_rate_table(VARIED_RATES).assign(expert=["a", None] * 4), None, "no expert.*data row 2"),
        (make_rate_table(VARIED_RATES).drop(columns="level"), None, "rate has no level"),
        (make_rate_table(VARIED_RATES).rename(columns={"rate": "rates"}), None, "Did you mean 'rates'"),
        (make_change_table([5, 4, 3]), None, "baseline="),
        (make_change_table([5, 4, -30]), 24, "below 0"),
        (make_change_table([0.05, 0.04, 0.03]), 24, "look like shares"),
        (make_change_table([5, 4, 3], per=[10, 10, None]), 24, "'per' is empty"),
        (make_change_table([5, 4, 3], per="10.000"), 24, "decimals or thousands"),
        (make_change_table([5, 4, 3], per="doubling"), 24, "logarithm"),
        (make_change_table([5, 4, 3], per=0), 24, "above 0"),
        (make_rate_table(VARIED_RATES)[:0], None, "is empty"),
        ([], 24, "No answers were given"),
    ],
)
def test_invalid_tables_raise(table, baseline, message):
    with pytest.raises(nr.InputError, match=message):
        nr.prior_experts(table, baseline=baseline)


def test_prior_from_many_experts_recovers_true_effects():
    table = nr.simulate_experts(300)
    original = table.copy()
    prior = nr.prior_experts(table, baseline=24, min_sd=1e-6).prior
    true_effects = [
        LEVEL_EFFECTS[row.variable][row.level] if row.level else SLOPES[row.variable] for row in prior.itertuples()
    ]
    assert len(prior) == 13
    assert (abs(prior["mean"] - true_effects) < 3.5 * prior["sd"]).all()
    pd.testing.assert_frame_equal(table, original)


def test_the_report_groups_experts_and_names_none():
    table = nr.simulate_experts(12)
    expert_number = table["expert"].str.split().str[-1].astype(int)
    table = table.assign(
        name="Person " + expert_number.astype(str), experience=2 + 2 * expert_number, comment=range(len(table))
    )
    table["organisation"] = "<" + table["organisation"] + ">"
    result = nr.prior_experts(table, baseline=24)
    page = result.report()
    assert "&lt;office A&gt; (6 experts)" in page
    assert "15 or more years (6 experts)" in page
    assert "Person" not in page
    assert "simulated 1" not in page
    assert find_findings(result, nr.FindingCode.VARYING_EXPERT_ATTRIBUTES, "comment")
    assert "organisation" in result.coefficients


def test_saved_job_rereads_a_csv_with_decimal_commas(tmp_path):
    table = make_rate_table([(30.5, 40.25), *VARIED_RATES])
    table.assign(rate=table["rate"].astype(str).str.replace(".", ",") + " %").to_csv(
        tmp_path / "a.csv", sep=";", index=False
    )
    directory = nr.prior_experts(tmp_path / "a.csv").save(tmp_path / "out")
    pd.testing.assert_frame_equal(nr.run(directory).prior, nr.prior_experts(table).prior)
