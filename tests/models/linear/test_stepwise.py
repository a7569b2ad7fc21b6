import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.linear.binary import LINKS
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.selection.bounds import DevianceBounder
from nonresponse.models.linear.selection.fits import SubsetFitter
from nonresponse.models.linear.stepwise import StepwiseLogit
from nonresponse.models.linear.terms import parse_effects
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData

from support import NHIS_CODES, PREDICTORS, get_reference_value, load_survey

TEST_DIRECTORY = Path(__file__).parent
DATA_MODULE = runpy.run_path(str(TEST_DIRECTORY / "stepwise_data.py"))
R_RESULTS = json.loads((TEST_DIRECTORY / "stepwise_reference.json").read_text(encoding="utf-8"))


def simulate_sample(name="mixed-0"):
    data = DATA_MODULE["simulate_data"](name)
    return data.drop(columns="y"), data["y"]


def assert_agrees(model, expected):
    assert model.main_effects_ == expected["main_effects"]["terms"]
    assert model.terms_ == expected["interactions"]["terms"]
    # R stops a separated fit a little short of its limit.
    assert model.aic_ == pytest.approx(expected["interactions"]["aic"], abs=1e-3)


def test_agrees_with_step_aic_on_nhis():
    nhis = load_survey("nhis2003_resp.csv")
    X = nhis[["age", *NHIS_CODES]].astype(dict.fromkeys(NHIS_CODES, "category"))
    assert_agrees(StepwiseLogit().fit(X, nhis["resp"]), get_reference_value("nhis_stepwise"))


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("name", DATA_MODULE["NAMES"])
def test_agrees_with_step_aic(name, criterion):
    assert_agrees(StepwiseLogit(criterion=criterion).fit(*simulate_sample(name)), R_RESULTS[name][criterion])


def test_probit_and_forward_agree_with_step_aic():
    assert_agrees(StepwiseLogit(link="probit").fit(*simulate_sample()), R_RESULTS["probit"])
    assert StepwiseLogit(direction="forward", alpha=1).fit(*simulate_sample()).terms_ == R_RESULTS["forward"]["terms"]


@settings(max_examples=15)
@given(st.sampled_from(DATA_MODULE["NAMES"]), st.integers(0, 10_000))
def test_no_fit_falls_below_its_bound(name, seed):
    X, y = simulate_sample(name)
    features = Features.from_frame(X)
    cases = TrainingData.from_weights(y.to_numpy(float), np.random.default_rng(seed).poisson(1, len(y)))
    fitter = SubsetFitter(DesignInfo.from_features(features, cases.weights), features, cases, LINKS["logit"])
    current_effects = parse_effects("a, x, b, z, c, b:c", "terms")
    bounder = DevianceBounder(fitter, fitter.fit(current_effects))
    for effect in parse_effects("a, z, b:c, noise, a:c, x:c, x:z", "terms"):
        bound = bounder.compute_drop_bound(effect) if effect in current_effects else bounder.compute_add_bound(effect)
        exact = fitter.fit(sorted(set(current_effects) ^ {effect}))
        assert bound.deviance <= exact.deviance + 1e-4
        assert bound.rank in (None, exact.rank)


def test_exclude_and_keep_constrain_the_selection():
    X, y = simulate_sample("three_way-1")
    assert "a:x:b" in StepwiseLogit().fit(X, y).terms_
    terms = StepwiseLogit(exclude="b:x", keep="noise:z").fit(X, y).terms_
    assert {"noise", "z", "z:noise"} <= set(terms) and not any("x:b" in term for term in terms)


def test_backward_uses_wald_tests_and_keeps_separating_terms():
    X, y = simulate_sample()
    p_value = nr.Logit().fit(X, y).summary().set_index("variable")["p_value"]["noise"]
    steps = StepwiseLogit(direction="backward", keep="a,x,b,z,c", alpha=1e-9).fit(X, y).steps_
    assert steps["term"].tolist() == ["", "noise"] and steps["p_value"][1] == pytest.approx(p_value)
    model = StepwiseLogit(direction="backward").fit(X.assign(sure=(y == 1) & (X["x"] > 60)), y)
    assert "sure" in model.terms_ and model.firth_


def test_forward_merges_sparse_levels_and_reports_cramers_v():
    X, y = simulate_sample()
    X.loc[:2, "c"] = "rare"
    model = StepwiseLogit(direction="forward", keep="c").fit(X, y)
    table = pd.crosstab(X["c"].replace("rare", "o"), y)
    bivariate_test = model.bivariate_.set_index("variable").loc["c"]
    assert bivariate_test["cramers_v"] == pytest.approx(association(table))
    assert bivariate_test["p_value"] == pytest.approx(chi2_contingency(table).pvalue)
    assert "o + rare" in model.summary()["level"].tolist()


def test_unequal_weights_do_not_inflate_the_selection_rate_of_noise():
    rng = np.random.default_rng(0)
    selected_terms = [
        StepwiseLogit(max_order=1).fit(rng.normal(size=(600, 10)), rng.random(600) < 0.5, weights).terms_
        for weights in rng.poisson(1, (30, 600)) * rng.lognormal(0, 0.6, (30, 600))
    ]
    # AIC keeps a useless column when its chi-square exceeds 2.
    assert np.mean([len(terms) / 10 for terms in selected_terms]) == pytest.approx(0.157, abs=0.06)


def test_replicate_repeats_the_selection_only_on_a_full_refit(data):
    X = data[PREDICTORS]
    y = data["resp"]
    counts = np.random.default_rng(3).poisson(1, len(data))
    model = StepwiseLogit().fit(X, y)
    cases = TrainingData.from_weights(y.to_numpy(float), counts)
    reselected, fixed = (
        model.make_replicate_refitter(Features.from_frame(X), refit_trees)(
            ReplicateTrainingData(cases.responded, cases.weights, 0)
        )
        for refit_trees in (True, False)
    )
    assert model.oof_propensity_ is None
    assert reselected == pytest.approx(StepwiseLogit().fit(X, y, counts).propensity_)
    same_terms = nr.Logit(terms=model.terms_).fit(X[[name for name in X if name in model.terms_]], y, counts)
    assert fixed == pytest.approx(same_terms.propensity_)


@pytest.mark.parametrize("direction", ["both", "backward", "forward"])
def test_constant_predictors_give_an_intercept_only_model(direction):
    model = StepwiseLogit(direction=direction).fit(pd.DataFrame({"x": [1.0] * 10, "g": "a"}), np.arange(10) < 3)
    assert model.terms_ == [] and model.propensity_ == pytest.approx(0.3) and len(model.summary()) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"alpha": 0.1}, "applies to direction"), ({"max_order": 4}, "1, 2 or 3"), ({"exclude": "a:nois"}, "'noise'")],
)
def test_invalid_parameters_raise_input_error(parameters, message):
    with pytest.raises(nr.InputError, match=message):
        StepwiseLogit(**parameters).fit(*simulate_sample())
