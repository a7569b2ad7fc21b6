"""Weighting a sample whose nonrespondents were subsampled and followed up."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

from support import (
    CALLS,
    QUICK,
    RECIPES,
    find_findings,
    get_replicate_matrix,
    run_command,
    run_weighting,
    simulate_survey,
)

LOGIT = RECIPES["logit-inverse"]
CODES = {"respondent": "interview", "nonrespondent": "refusal,noncontact", "ineligible": "vacant", "unknown": "unknown"}


def simulate_followup(response_rate=0.7, size=1200):
    """Follow up every third nonrespondent. Nonrespondents of phase 1 are higher in `y`, given the predictors."""
    sample = simulate_survey(size)
    is_open = sample["resp"] == 0
    is_selected = is_open & (is_open.cumsum() % 3 == 0)
    responded = ~is_open | (is_selected & (np.random.default_rng(1).random(size) < response_rate))
    return sample.assign(
        resp=responded.astype(int),
        f=(3.0 * is_selected).where(is_open),
        y=(sample["true_y"] + 4 * is_open).where(responded),
    )


@pytest.fixture(scope="module")
def sample():
    return simulate_followup()


def weight_followup(sample, **settings):
    return run_weighting(sample, **{"followup_weight": "f", "outcomes": "y"} | settings)


def compute_hansen_hurwitz(sample, population_size=np.inf):
    """Return the mean and its standard error, as for double sampling for stratification."""
    is_open = sample["f"].notna()
    groups = sample["y"].groupby(is_open)
    shares = is_open.value_counts(normalize=True).sort_index()
    mean = shares @ groups.mean()
    variance = shares @ (groups.var() + (groups.mean() - mean) ** 2)
    subsampling_variance = shares[True] * (is_open.sum() / groups.count()[True] - 1) * groups.var()[True]
    return mean, np.sqrt(variance * (1 / len(sample) - 1 / population_size) + subsampling_variance / len(sample))


@pytest.mark.parametrize("recipe", [*RECIPES.values(), {"method": "none"}], ids=[*RECIPES, "none"])
def test_full_followup_response_gives_the_hansen_hurwitz_estimator(recipe):
    sample = simulate_followup(response_rate=1)
    result = weight_followup(sample, **recipe)
    assert result.estimates["estimate"][0] == pytest.approx(compute_hansen_hurwitz(sample)[0], rel=1e-12)


@pytest.mark.parametrize(
    ("variance", "fraction", "tolerance"),
    [
        ("jackknife", 0, 0.01),
        ("bootstrap", 0, 0.1),
        ("fay", 0, 0.1),
        ("bootstrap", 0.5, 0.1),
        ("bootstrap", 1, 0.1),
        ("jackknife", 0.5, 0.1),
        ("jackknife", 1, 0.15),
        ("fay", 1, 0.15),
    ],
)
def test_the_standard_error_is_that_of_two_phases(variance, fraction, tolerance):
    sample = simulate_followup(response_rate=1)
    population_size = len(sample) / fraction if fraction else np.inf
    fpc = population_size if fraction else None
    result = weight_followup(sample, method="none", variance=variance, fpc=fpc, replicates=None)
    expected = compute_hansen_hurwitz(sample, population_size)[1]
    assert result.estimates["se"][0] == pytest.approx(expected, rel=tolerance)
    assert result.unadjusted["estimate"][0] == pytest.approx(result.estimates["estimate"][0], rel=1e-3)


def test_cells_agree_with_a_direct_computation_in_every_replicate(sample):
    sample = sample.assign(f=sample["f"].mask((sample["resp"] == 0) & (sample.index % 20 == 0)))
    draws = nr.weight(sample, method="none", base_weight="w", strata="stratum", psu="psu", replicates=8)
    result = weight_followup(
        sample, method="cells", predictors="sex", base_weight="w", strata="stratum", psu="psu", replicates=8
    )
    is_open = sample["f"].notna()
    is_first_respondent = ~is_open & (sample["resp"] == 1)
    for name in result.replicates.columns[1:]:
        weights = draws.replicates[name]
        selected = weights * sample["f"]
        weights = weights.mask(is_open, selected * weights[is_open].sum() / selected.sum())
        others = weights.mask(is_first_respondent)
        totals = (
            pd.DataFrame({"all": others, "passed": others * sample["resp"]}).groupby(sample["sex"]).transform("sum")
        )
        expected = weights.where(is_first_respondent, weights * totals["all"] / totals["passed"])
        assert result.replicates[name].to_numpy() == pytest.approx(expected[sample["resp"] == 1].to_numpy())


MODEL_RECIPES = {
    name: {"model": name, "method": "inverse", "set": QUICK.get(name, {})}
    for name in ("stepwise", "bayes", "cart", "ctree", "chaid", "mob", "boosting", "bart")
}
ALL_RECIPES = RECIPES | MODEL_RECIPES | {"leaves": {"model": "cart", "method": "cells"}, "none": {"method": "none"}}


@pytest.mark.parametrize("recipe", ALL_RECIPES.values(), ids=ALL_RECIPES)
def test_respondents_of_phase_one_keep_their_weight(sample, recipe):
    result = weight_followup(sample, **recipe, base_weight="w", replicates=2)
    draws = nr.weight(sample, method="none", base_weight="w", replicates=2).replicates.iloc[:, 1:].to_numpy()
    weights = result.replicates.iloc[:, 1:].to_numpy()
    is_closed = sample["f"].isna()
    assert weights[is_closed[sample["resp"] == 1]] == pytest.approx(draws[is_closed])
    assert weights.sum(axis=0) == pytest.approx(draws.sum(axis=0))
    assert result.factors.iloc[:, 1:-1].prod(axis=1).to_numpy() == pytest.approx(result.weights["weight"])


def test_the_followup_is_adjusted_as_a_sample_of_its_own(sample):
    selected = sample[sample["f"] > 0].reset_index(drop=True)
    expected = run_weighting(selected, **LOGIT, base_weight="w").factors["response"]
    factors = weight_followup(sample, **LOGIT, base_weight="w").factors["response"]
    assert factors[sample["f"] > 0].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-6)


def make_staged_sample():
    counts = {
        ("interview", np.nan): 100,
        ("refusal", np.nan): 10,
        ("vacant", np.nan): 20,
        ("unknown", 0): 60,
        ("interview", 2): 20,
        ("refusal", 2): 10,
        ("noncontact", 2): 10,
        ("vacant", 2): 10,
        ("unknown", 2): 10,
    }
    rows = [key for key, count in counts.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=["resp", "f"]).assign(group="all", y=lambda frame: frame.index % 7)


def test_each_stage_leaves_alone_the_cases_that_passed_it_in_phase_one():
    result = weight_followup(
        make_staged_sample(), **CODES, method="cells", predictors="group", stage="contact=noncontact", replicates=20
    )
    factors = result.factors[["followup", "eligibility", "contact", "response", "weight"]]
    assert factors.iloc[0].tolist() == [1, 1, 1, 1, 1]
    # Of the 120 open cases a fifth are ineligible. The other 96 and the 10 final refusals share 20 respondents.
    assert factors.iloc[190].tolist() == pytest.approx([2, 60 / 50, 40 / 30, (96 + 10) / 64, 106 / 20])
    rates = result.response_rates.set_index("rate")["weighted"]
    assert rates[["RR1", "RR5", "e"]].tolist() == pytest.approx([140 / 210, 140 / 190, 190 / 230])
    assert result.subgroup_rates["weighted"][0] == pytest.approx(rates["RR3"])


def test_ineligible_cases_of_the_followup_represent_others():
    sample = make_staged_sample().replace({"unknown": "refusal"})
    result = weight_followup(sample, **CODES | {"unknown": None}, method="none", predictors="group")
    assert result.weights["weight"].sum() == pytest.approx(len(sample) - 20 - 2 * 10)


def test_the_headline_rate_is_weighted(sample):
    result = weight_followup(sample, **LOGIT, base_weight="w")
    weights = sample["w"] * sample["f"].fillna(1)
    expected = f"{np.average(sample['resp'], weights=weights):.1%}"
    page = result.build_page()
    assert page.tiles[0].value == expected
    for text in (page.summary[0], result.format_summary()):
        assert expected in text and f"{sample['resp'].mean():.1%}" not in text


def test_the_bias_analysis_covers_both_phases(sample):
    result = weight_followup(sample, **LOGIT, replicates=200)
    weights = sample["f"].fillna(1).replace(3, sample["f"].count() / (sample["f"] > 0).sum())
    age = result.balance.set_index("variable").loc["age"]
    assert age["sample"] == pytest.approx(np.average(sample["age"], weights=weights))
    assert age["before"] == pytest.approx(np.average(sample["age"], weights=weights * sample["resp"]))
    assert age["after"] == pytest.approx(np.average(sample["age"], weights=result.weights["weight"]))
    expected_share = 1 - np.average(sample["resp"], weights=weights)
    assert result.sensitivity["nonrespondent_share"][0] == pytest.approx(expected_share)

    pooled = run_weighting(sample.assign(w=weights), **LOGIT, base_weight="w", replicates=200)
    pd.testing.assert_series_equal(result.representativeness["estimate"], pooled.representativeness["estimate"])
    pd.testing.assert_frame_equal(result.representativeness, pooled.representativeness, atol=0.01)

    by_phase = nr.estimate(result, sample.assign(phase=sample["f"].notna()), outcomes="y", by="phase").estimates[1:]
    comparison = result.phase_estimates.iloc[0]
    assert comparison[["phase_1", "followup"]].tolist() == pytest.approx(by_phase["estimate"].tolist())
    assert comparison["se"] == pytest.approx(np.linalg.norm(by_phase["se"]), rel=0.1)


def test_a_result_of_phase_one_may_predict_the_followup(sample):
    last_result = np.where(sample["f"].isna(), "interview", np.where(sample.index % 2, "refusal", "noncontact"))
    result = weight_followup(sample.assign(last=last_result), **LOGIT, predictors="age,last")
    assert result.representativeness.empty
    with pytest.raises(nr.InputError, match="known only because"):
        weight_followup(sample, predictors="age,y")


def test_calibration_leaves_the_nonrespondents_to_the_followup(sample):
    weights = weight_followup(sample, method="none").weights["weight"]
    totals = 10 * weights.groupby(sample["sex"]).sum()
    calibrated = weight_followup(sample, method="none", totals={"sex": totals.to_dict()}).weights["weight"]
    assert calibrated.to_numpy() == pytest.approx(10 * weights)


def test_a_pipeline_gets_the_step_before_its_first_stage(sample):
    pipeline = nr.WeightingPipeline([nr.NonresponseAdjustment(**LOGIT)])
    assert weight_followup(sample, pipeline=pipeline).factors.equals(weight_followup(sample, **LOGIT).factors)


def test_supplied_replicates_of_phase_one_give_the_same_weights(sample):
    draws = nr.weight(sample, method="none", replicates=20).replicates.filter(like="rep_")
    result = weight_followup(
        sample.join(draws), **LOGIT, replicate_weights="rep_*", variance="bootstrap", replicates=None
    )
    expected = get_replicate_matrix(weight_followup(sample, **LOGIT, replicates=20))
    assert get_replicate_matrix(result) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("recipe", [LOGIT, RECIPES["cells"], RECIPES["default"]])
def test_replicates_without_followup_respondents_keep_the_total(recipe):
    sample = simulate_survey(60).assign(resp=[1] * 52 + [0] * 8, f=[np.nan] * 50 + [10 / 3] * 3 + [0] * 7)
    result = weight_followup(sample.assign(y=sample["true_y"]), **recipe, replicates=100)
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(60)
    assert find_findings(result, "few_followup_respondents")
    assert find_findings(result, "replicate_fallback", "no case of the follow-up")
    assert find_findings(result, "replicate_fallback", "no respondent of the follow-up")
    (section,) = (item for item in result.build_page().sections if item.title == "The follow-up")
    assert "<table" not in "".join(section.blocks)


@pytest.mark.parametrize(
    ("change_weights", "message"),
    [
        (lambda f: f.replace(3, -3), "is negative"),
        (lambda f: f.replace(3, 1 / 3), "between 0 and 1"),
        (lambda f: f.astype(object).replace(3, "yes"), "must hold finite numbers"),
        (lambda f: f * 0, "selects no case"),
        (lambda f: f * np.nan, "selects no case"),
        (lambda f: f.fillna(1), "no respondent in phase 1"),
        (lambda f: f.fillna(0, limit=1), "is 0 for respondents"),
        (lambda f: f.replace(3, 1), "about equal"),
        (lambda f: f.replace(0, np.nan), "about equal"),
        (lambda f: f * 100, "about equal"),
    ],
)
def test_contradictory_followup_weights_are_refused(sample, change_weights, message):
    with pytest.raises(nr.InputError, match=message):
        weight_followup(sample.assign(f=change_weights(sample["f"])))


def test_contradictions_with_other_columns_are_refused(sample):
    with pytest.raises(nr.InputError, match="already"):
        weight_followup(sample.assign(w=sample["f"].fillna(1)), base_weight="w")
    with pytest.raises(nr.InputError, match="nobody can represent"):
        weight_followup(simulate_followup(response_rate=0))
    with pytest.raises(nr.InputError, match="only with response="):
        nr.weight(sample, method="none", followup_weight="f")
    assert find_findings(weight_followup(sample.replace({"f": {3: 2.2}}), **LOGIT), "followup_weights_inconsistent")


def test_a_subsample_of_whole_psus_may_miss_the_open_count():
    sample = simulate_survey().assign(area=lambda frame: np.minimum(frame.index // 100, 5))
    is_open = sample["resp"] == 0
    is_selected = is_open & (sample["area"] < 3)
    sample = sample.assign(f=(2.0 * is_selected).where(is_open), resp=~is_open | is_selected, y=sample["true_y"])
    assert weight_followup(sample, **LOGIT, psu="area").weights["weight"].sum() == pytest.approx(len(sample))


def test_the_draw_of_daily_leads_to_the_weights(tmp_path):
    calls, cases = nr.simulate_fieldwork(500)
    job = CALLS | {"predictors": "area", "base_weight": "age"}
    drawn = nr.daily(calls, cases, **job, as_of="2025-01-25", end="2025-01-25", subsample=0.5)
    subsample = pd.read_csv(drawn.save(tmp_path / "draw") / "subsample.csv")
    expected = (subsample["selected"] / subsample["probability"]).where(subsample["stratum"] > 0)
    assert subsample["followup_weight"].to_numpy() == pytest.approx(expected, nan_ok=True)

    calls = calls[(calls["date"] <= "2025-01-25") | calls["id"].isin(subsample.query("selected == 1")["id"])]
    last_results = calls.groupby("id")["result"].last()
    sample = cases.merge(subsample).assign(result=cases["id"].map(last_results).fillna("noncontact"))
    sample.to_csv(tmp_path / "sample.csv", index=False)
    options = ["--response=result", "--respondent=interview", "--ineligible=vacant", "--predictors=area"]
    options += ["--nonrespondent=noncontact,contact,refusal,appointment", "--method=cells", "--replicates=0"]
    options += ["--base-weight=age", "--followup-weight=followup_weight", f"--out={tmp_path / 'out'}"]
    assert run_command("weight", tmp_path / "sample.csv", *options) == 0
    rates = nr.read(tmp_path / "out/analysis.xlsx", sheet="response_rates").set_index("rate")
    final = nr.daily(calls, cases, **job, subsample_from=drawn.subsample, end=calls["date"].max())
    assert rates["weighted"]["RR1"] == pytest.approx(final.progress["response_rate"].iloc[-1])
