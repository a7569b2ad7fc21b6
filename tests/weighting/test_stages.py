import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nonresponse as nr

from support import every_recipe, find_findings, get_replicate_matrix, load_survey, run_weighting, simulate_survey

CODES = {
    "response": "code",
    "respondent": "done",
    "nonrespondent": "away,refused",
    "ineligible": "empty",
    "unknown": "lost",
}


def simulate_dispositions(n=1500, seed=0):
    """Simulated: eligibility is settled less often in the north, contact depends on age, cooperation on `mood`."""
    data, rng = simulate_survey(n, seed), np.random.default_rng([seed, 1])
    mood = rng.random(n) < 0.5
    chances = [
        np.where(data["region"] == "north", 0.75, 0.9),
        0.85,
        expit(-0.8 + 0.04 * data["age"]),
        0.5 + 0.35 * mood,
    ]
    lost = [rng.random(n) > chance for chance in chances]
    code = np.select(lost, ["lost", "empty", "away", "refused"], "done")
    met = np.isin(code, ["done", "refused"])
    true_y = data["true_y"] + 4 * mood + 3 * (data["region"] == "north")
    return data.assign(
        code=code,
        met=met * 1,
        mood=pd.Series(np.where(mood, "warm", "cold")).where(met),
        true_y=true_y,
        y=true_y.where(code == "done"),
        eligible=~lost[1],
        adults=pd.Series(rng.integers(1, 4, n)).where(code == "done"),
    )


STAGES = {"stage": "contact=away", "stage_predictors": "contact=age,sex", "predictors": "mood,age"}


def test_one_factor_for_unknown_eligibility_gives_aapors_total():
    data = simulate_dispositions()
    result = run_weighting(data, **CODES, base_weight="w", stage_predictors="eligibility=none", model="logit")
    sums = data.groupby("code")["w"].sum()
    known = sums[["done", "away", "refused"]].sum()
    assert result.weights["weight"].sum() == pytest.approx(known + sums["lost"] * known / (known + sums["empty"]))
    assert f"{(data['code'] == 'lost').sum()} unknown" in result.format_summary()


def test_cells_at_every_stage_equal_the_plain_calculation_in_every_replicate():
    data = simulate_dispositions().assign(psu=lambda data: data["psu"] % 3)
    stages = {"stage": "met", "stage_predictors": {"eligibility": "region", "met": "sex"}, "predictors": "mood"}
    design = {"base_weight": "w", "psu": "psu", "variance": "jackknife", "replicates": None}
    result = run_weighting(data, **CODES, **stages, **design, method="cells", selection_weight="adults")

    def plain(weights):
        def passing(weights, passed, cell):
            return (
                weights
                * passed
                * weights.groupby(cell).transform("sum")
                / (weights * passed).groupby(cell).transform("sum")
            ).fillna(0)

        weights = passing(weights, data["code"] != "lost", data["region"]) * (data["code"] != "empty")
        weights = passing(passing(weights, data["met"], data["sex"]), data["code"] == "done", data["mood"])
        return (weights * data["adults"]).dropna()

    expected = [plain(data["w"]), *(plain(data["w"] * 1.5 * (data["psu"] != psu)) for psu in range(3))]
    assert result.replicates.iloc[:, 1:].to_numpy() == pytest.approx(np.column_stack(expected))


@every_recipe
def test_the_factors_multiply_to_the_weight(recipe):
    result = run_weighting(
        simulate_dispositions(),
        **CODES,
        **STAGES,
        **recipe,
        base_weight="w",
        selection_weight="adults",
        outcomes="y",
        totals={"sex": {"male": 4000, "female": 4400}},
        trim=3,
        replicates=4,
    )
    steps = ["base_weight", "eligibility", "contact", "response", "selection", "calibration", "trimming"]
    assert list(result.factors) == ["row", *steps, "weight"]
    assert result.factors[steps].prod(axis=1).to_numpy() == pytest.approx(result.weights["weight"])
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(8400)
    assert list(result.steps["step"])[1:] == steps[1:]
    assert "The contact stage" in result.report()


def test_the_chain_removes_the_bias_that_one_stage_leaves():
    data = simulate_dispositions(30_000)
    job = CODES | {"outcomes": "y", "model": "logit"}
    truth = data.loc[data["eligible"], "true_y"].mean()
    stages = STAGES | {"stage_predictors": {"eligibility": "region", "contact": "age,sex"}}
    assert run_weighting(data, **job, **stages).estimates["estimate"][0] == pytest.approx(truth, abs=0.08)
    assert run_weighting(data, **job).estimates["estimate"][0] > truth + 0.3


def test_a_census_keeps_the_response_variance_of_every_stage():
    data = simulate_dispositions(3000).query("code not in ['lost', 'empty']")
    job = {"response": "code", "respondent": "done", "nonrespondent": "away,refused", "method": "cells"}
    job |= {"predictors": "sex", "fpc": 1, "outcomes": "y", "replicates": 1500}
    in_one, in_two = (run_weighting(data, **job, stage=stage).estimates["se"][0] for stage in (None, "met"))
    assert in_two == pytest.approx(in_one, rel=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stage": "contact=done"}, "names respondents"),
        ({"stage": "contact=awya"}, "names none"),
        ({"stage": "sex", "stage_predictors": None}, "stage 'sex' must be 0/1"),
        ({"stage": "weight=away", "stage_predictors": None}, "cannot be called"),
        ({"stage_predictors": "contcat=age"}, "Did you mean 'contact'"),
        ({"stage_predictors": "eligibility=age"}, "At the contact stage: 'mood' seems.*stage_predictors="),
        ({"method": "none"}, "stage= does not apply"),
        ({"predictors": None}, "predictors= is required"),
        ({"selection_weight": "mood"}, "'mood' must hold finite numbers"),
        ({"base_weight": "adults"}, "known only for respondents.*selection_weight="),
        ({"check_on": "y"}, "known only because a case responded"),
    ],
)
def test_a_chain_that_cannot_be_right_is_refused(change, message):
    with pytest.raises(nr.InputError, match=message):
        run_weighting(
            simulate_dispositions(),
            **CODES | STAGES | {"stage_predictors": ["eligibility=age", "contact=age"]} | change,
        )


def test_a_blank_eligibility_is_unknown_for_nonrespondents_only(data):
    data["ok"] = pd.Series(1.0, data.index).mask((data["resp"] == 0) & (data.index < 200))
    result = run_weighting(data, eligible="ok", model="logit")
    assert (result.weights["status"] == "unknown").equals(data["ok"].isna()) and find_findings(
        result, nr.FindingCode.MISSING_ELIGIBILITY
    )
    with pytest.raises(nr.InputError, match="missing for respondents"):
        run_weighting(data.assign(ok=data["ok"].mask(data.index < 9)), eligible="ok")


def test_without_a_method_respondents_share_one_factor(data):
    result = run_weighting(data, method="none", base_weight="w", replicates=3, outcomes="y")
    assert result.weights["weight"].to_numpy() == pytest.approx(
        data["w"] * data["resp"] / np.average(data["resp"], weights=data["w"])
    )
    assert result.weights["propensity"].isna().all() and "no model of who responds" in result.report()


def test_a_group_in_which_nearly_all_pass_an_early_stage_is_no_leak():
    data = simulate_survey(5000)
    lost = np.random.default_rng(1).random(5000) < np.where(data["region"] == "north", 0.13, 0.003)
    assert "eligibility" in run_weighting(data.assign(resp=data["resp"].mask(lost, 9)), unknown=9, model="logit").models


def test_a_correction_does_not_remove_the_variance_of_selection(data):
    job = {"method": "none", "selection_weight": "w", "outcomes": "y", "replicates": 20}
    census = run_weighting(data, **job, fpc=1)
    assert census.estimates.equals(run_weighting(data, **job).estimates) and find_findings(
        census, nr.FindingCode.FPC_NOT_APPLIED
    )


def test_respondents_in_one_psu_are_refused(data):
    with pytest.raises(nr.InputError, match="one PSU"):
        run_weighting(data.assign(resp=data["resp"].where(data["psu"] == 0, 9)), ineligible=9, psu="psu", replicates=5)


def test_the_report_gives_no_mean_of_all_but_one(data):
    data = data[:30].assign(resp=[0] + [1] * 29, z=[987.5, *np.linspace(100, 122, 29)])
    assert "mean of z" not in run_weighting(data, predictors="z", model="logit", method="inverse").report()


def test_a_saved_chain_runs_again(tmp_path):
    simulate_dispositions().to_csv(tmp_path / "field.csv", index=False)
    job = {"stage": ["met"], "stage_predictors": ["eligibility=none", "met=age,sex"], "predictors": "mood"}
    first = run_weighting(nr.read(tmp_path / "field.csv"), **CODES, **job, model="logit", replicates=3)
    assert nr.run(first.save(tmp_path / "out"), file=tmp_path / "field.csv").replicates.equals(first.replicates)


def test_the_ess_design_weight_is_a_selection_weight():
    ess = load_survey("ess7_uk_cases.csv.gz")
    job = {"response": "resp", "eligible": "eligible", "predictors": "type,access,physa", "model": "logit"}
    for wrong in ({"base_weight": "dweight"}, {"psu": "psu"}):
        with pytest.raises(nr.InputError, match="selection_weight="):
            run_weighting(ess, **job, **wrong)
    plain, selected = (run_weighting(ess, **job, selection_weight=name).weights["weight"] for name in (None, "dweight"))
    assert selected.to_numpy() == pytest.approx(plain * ess["dweight"].fillna(ess["dweight"][plain > 0].median()))
    with pytest.raises(nr.InputError, match="'dweight' is missing in"):
        run_weighting(ess.assign(dweight=ess["dweight"].mask(ess.index < 500)), **job, selection_weight="dweight")
