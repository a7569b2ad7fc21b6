"""Models when the members of a household share their predictors and their response."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.clustering import (
    compute_design_effects,
    compute_effective_weights,
    compute_intraclass_correlation,
)
from nonresponse.models.training_data import TrainingData
from nonresponse.weighting.methods.stage_data import StageInput

from support import make_fast_model


def simulate_households(seed=0, signal=1.0, household_count=600, size=4):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(household_count, 2)), columns=["a", "b"])
    X["street"] = rng.integers(50, size=household_count).astype(str)
    truth = expit(0.3 + signal * X["a"].to_numpy())
    household = np.arange(household_count).repeat(size)
    responded = (rng.random(household_count) < truth).astype(float)
    return (
        Features.from_frame(X.iloc[household]),
        TrainingData.from_weights(responded[household], np.ones(len(household)), household),
        truth[household],
    )


def compute_remaining_bias(features, cases, propensity):
    a = features.columns[0]
    respondent_weights = cases.weights * cases.responded
    full_sample_mean = np.average(a, weights=cases.weights)
    return (np.average(a, weights=respondent_weights / propensity) - full_sample_mean) / (
        np.average(a, weights=respondent_weights) - full_sample_mean
    )


def cap_propensity(cases, propensity):
    """Apply the default limit on an adjustment factor, 7 times the median."""
    return np.maximum(propensity, np.median(propensity[cases.responded > 0]) / 7)


def compute_bias_in_replicate(features, cases, refit, seed):
    counts = np.random.default_rng(seed).poisson(1, 600)[cases.groups].astype(float)
    replicate = StageInput(counts, counts, cases.responded > 0, counts, seed, cases.groups).get_training_data()
    return compute_remaining_bias(features, replicate, cap_propensity(replicate, refit(replicate)))


def test_bart_removes_most_bias_in_the_sample_and_its_replicates():
    biases = []
    for seed in range(4):
        features, cases, truth = simulate_households(seed)
        model = make_fast_model("bart").fit_encoded(features, cases)
        replicate_bias = compute_bias_in_replicate(
            features, cases, model.make_replicate_refitter(features, refit_trees=True), seed
        )
        biases.append([compute_remaining_bias(features, cases, model.propensity_), replicate_bias])
        assert np.abs(model.propensity_ - truth).mean() < 0.1
    assert (np.abs(np.mean(biases, axis=0)) < [0.15, 0.2]).all()


def test_bart_holds_out_whole_households():
    features, cases, _ = simulate_households(signal=0)
    model = make_fast_model("bart").fit_encoded(features, cases)
    held_out = cases.groups % 2 == 0
    training_data = replace(cases, weights=cases.weights * ~held_out)
    assert np.corrcoef(model.propensity_, cases.responded)[0, 1] < 0.1
    assert np.corrcoef(model.posterior_mean_, cases.responded)[0, 1] > 0.25
    assert (
        np.corrcoef(model.make_fold_predictor(features)(model, training_data, held_out), cases.responded[held_out])[
            0, 1
        ]
        < 0.15
    )
    assert model.propensity_kind == "cross-fitted" and "leave-one-out" not in model.describe()
    assert np.array_equal(model.propensity_, model.set_params(n_jobs=1).fit_encoded(features, cases).propensity_)


@pytest.mark.parametrize("name", ["ctree", "chaid", "mob"])
def test_duplicated_cases_do_not_change_a_trees_tests(name):
    original, duplicated = (make_fast_model(name).fit_encoded(*simulate_households(size=size)[:2]) for size in (1, 4))
    expected = pytest.approx(np.log(original.root_p_values_).tolist(), rel=0.02, abs=1e-4)
    assert np.log(duplicated.root_p_values_).tolist() == expected
    assert duplicated.tree_.leaf_count == original.tree_.leaf_count


@pytest.mark.parametrize("name", ["ctree", "chaid", "mob"])
def test_households_rarely_cause_a_split_on_noise(name):
    splits = [
        make_fast_model(name).fit_encoded(*simulate_households(seed, 0, 300)[:2]).tree_.leaf_count > 1
        for seed in range(30)
    ]
    assert sum(splits) <= 4


@pytest.mark.parametrize(("size", "max_error"), [(4, 0.145), (2, 0.128)])
def test_forest_is_accurate_and_its_replicates_are_centred_on_the_full_sample(size, max_error):
    """A common shift of the replicates counts as variance. It is measured as a share of the unadjusted bias."""
    shifts = []
    errors = []
    for seed in range(10):
        features, cases, truth = simulate_households(seed, size=size)
        model = nr.Forest(100, max_features=2).fit_encoded(features, cases)
        errors.append(np.sqrt(np.mean((model.propensity_ - truth) ** 2)))
        refit = model.make_replicate_refitter(features, refit_trees=True)
        replicate_biases = [compute_bias_in_replicate(features, cases, refit, 16 * seed + index) for index in range(16)]
        shifts.append(
            np.mean(replicate_biases)
            - compute_remaining_bias(features, cases, cap_propensity(cases, model.propensity_))
        )
    assert abs(np.mean(shifts)) < 0.04
    assert np.mean(errors) < max_error


@pytest.mark.parametrize(("size", "parameters"), [(4, {}), (1, {"penalize_levels": True})])
def test_an_unrelated_category_of_many_levels_does_not_change_cart(size, parameters):
    for seed in range(5):
        features, cases, _ = simulate_households(seed, size=size)
        without_street = Features(features.variables[:2], features.columns[:2])
        expected = nr.CART().fit_encoded(without_street, cases).propensity_
        assert nr.CART(**parameters).fit_encoded(features, cases).propensity_ == pytest.approx(expected)
    assert (
        nr.CART(cp=0.01, penalize_levels=False)
        .fit_encoded(features, cases)
        .compute_native_importance(features, cases)[2]
        > 0
    )


@pytest.mark.parametrize("groups", [None, np.arange(600), np.arange(600) % 10], ids=["none", "singletons", "large"])
def test_cart_follows_rparts_rule_without_households(groups):
    features, cases, _ = simulate_households(size=1)
    cases = replace(cases, groups=groups)
    default, unpenalized, penalized = (
        nr.CART(cp=0.01, **parameters).fit_encoded(features, cases).propensity_
        for parameters in ({}, {"penalize_levels": False}, {"penalize_levels": True})
    )
    assert np.array_equal(default, unpenalized)
    assert not np.array_equal(default, penalized)


def test_cart_finds_a_real_effect_of_many_levels():
    features, cases, _ = simulate_households(signal=0)
    responded = np.where(features.columns[2] % 2, cases.responded, 0.0)
    assert nr.CART().fit_encoded(features, replace(cases, responded=responded)).tree_.nodes.column[0] == 2


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_logit_holds_out_whole_households(link):
    features, cases, _ = simulate_households(household_count=300)
    features = Features(features.variables[:2], features.columns[:2])
    model = nr.Logit(link).fit_encoded(features, cases)
    for household in range(5):
        is_member = cases.groups == household
        refitted = nr.Logit(link).fit_encoded(features.take(~is_member), cases.take(~is_member))
        expected_change = refitted.score_encoded(features.take(is_member)) - model.propensity_[is_member]
        assert (model.oof_propensity_ - model.propensity_)[is_member] == pytest.approx(expected_change, rel=0.15)


@pytest.mark.parametrize("name", ["logit", "bayes"])
def test_held_out_logit_does_not_predict_noise_in_households(name):
    features, cases, _ = simulate_households(signal=0)
    model = make_fast_model(name).fit_encoded(features, cases)
    assert (
        np.corrcoef(model.oof_propensity_, cases.responded)[0, 1]
        < 0.1
        < 0.2
        < np.corrcoef(model.propensity_, cases.responded)[0, 1]
    )


def test_duplicated_cases_do_not_change_stepwise_selection():
    original, duplicated = (nr.StepwiseLogit().fit_encoded(*simulate_households(size=size)[:2]) for size in (1, 4))
    assert duplicated.terms_ == original.terms_
    assert duplicated.aic_ == pytest.approx(original.aic_)


def test_duplicated_cases_do_not_narrow_bayesian_intervals():
    standard_errors = []
    for size in (1, 4):
        features, cases, _ = simulate_households(size=size)
        X = features.to_frame()[["a", "b"]]
        standard_errors.append(nr.BayesLogit().fit(X, cases.responded, psu=np.arange(600).repeat(size)).summary()["se"])
    assert standard_errors[1].tolist() == pytest.approx(standard_errors[0].tolist(), rel=0.07)


def test_intraclass_correlation_matches_the_pairwise_correlation():
    rng = np.random.default_rng(0)
    household = np.arange(400).repeat(rng.integers(1, 6, 400))
    numeric = (rng.integers(20, size=400)[household] + rng.integers(20, size=len(household))).astype(float)
    X = pd.DataFrame(
        {"x": numeric, "high": (numeric > 19).astype(str), "street": (household % 7).astype(str), "same": 1.0}
    )
    pairs = np.array(
        [
            pair
            for household_index in range(400)
            for pair in permutations(np.flatnonzero(household == household_index), 2)
        ]
    ).T
    expected = [np.corrcoef(values[pairs])[0, 1] for values in (numeric, numeric > 19)]
    assert compute_intraclass_correlation(Features.from_frame(X), household) == pytest.approx(
        [*expected, 1, 0], abs=0.03
    )
    assert not compute_intraclass_correlation(Features.from_frame(X), household // 20).any()


def test_design_effect_increases_with_the_intraclass_correlation():
    cases = simulate_households()[1]
    residuals = cases.responded - cases.responded.mean()
    assert compute_design_effects(cases, slice(None), residuals, np.array([1, 0.5, 0])) == pytest.approx([4, 2.5, 1])
    assert compute_effective_weights(cases, np.array([1, 0])).sum() == pytest.approx(600)
