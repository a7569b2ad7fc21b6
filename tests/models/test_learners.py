"""The additive model and boosting, against known truths and slow twins."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.design.folds import assign_folds
from nonresponse.models.blend import fit_linear_blend
from nonresponse.models.learners import basis as basis_module
from nonresponse.models.learners.additive import fit_additive_model
from nonresponse.models.learners.basis import AdditiveBasis
from nonresponse.models.learners.cross_fit import cross_fit_learners
from nonresponse.models.learners.inputs import LearnerInputs
from nonresponse.models.learners.target import Target
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.models.trees.ensemble import BoostingParams, ForestParams, ForestTrainingData, boost_trees


def simulate_predictors(case_count, predictor_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(case_count, predictor_count))).add_prefix("x"), rng


def fit_additive(X, y, is_binary=False):
    features = Features.from_frame(X)
    basis = AdditiveBasis.from_features(features, np.ones(len(X), bool))
    matrix = basis.build_matrix(features)
    return basis, matrix, fit_additive_model(basis, matrix, Target(np.asarray(y, float), np.ones(len(X)), is_binary))


def cross_fit(X, y, is_binary=False, jobs=1):
    features = Features.from_frame(X)
    is_case = np.ones(len(X), bool)
    binned = FeatureBinner.from_features(features).transform(features)
    inputs = LearnerInputs(features, binned, is_case, assign_folds(is_case, 5, 0))
    return inputs, cross_fit_learners(inputs, Target(np.asarray(y, float), is_case * 1.0, is_binary), [0], jobs)


def test_additive_model_finds_one_interaction_among_sixty_predictors():
    X, rng = simulate_predictors(1500, 60)
    truth = 0.5 * X["x7"] * X["x31"] + np.abs(X["x3"])
    basis, matrix, fit = fit_additive(X, truth + rng.normal(size=len(X)))
    assert {7, 31, 3} == set(fit.ranked_variables[:3])
    assert {0, 8, 32} in [set(variables) for variables in basis.variables[fit.model.factors]]
    assert np.std(fit.predictions - truth) < 0.25
    assert fit.model.predict(matrix) == pytest.approx(fit.predictions, abs=1e-5)


def test_additive_model_approaches_maximum_likelihood_for_strong_effects():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"group": rng.choice(list("abc"), 20_000)})
    y = rng.random(len(X)) < X["group"].map({"a": 0.03, "b": 0.5, "c": 0.8})
    assert expit(fit_additive(X, y, is_binary=True)[2].predictions) == pytest.approx(
        y.groupby(X["group"]).transform("mean"), abs=0.004
    )


def test_boosted_predictions_equal_the_sum_of_the_returned_trees():
    X, rng = simulate_predictors(800, 4)
    y = np.sign(X["x0"] * X["x1"]).to_numpy() + X["x0"].to_numpy() + 0.1 * rng.normal(size=len(X))
    features = Features.from_frame(X)
    binned = FeatureBinner.from_features(features).transform(features)
    is_training = np.arange(len(X)) < 600
    training = ForestTrainingData(binned, y, is_training * 1.0)
    predictions, (trees,) = boost_trees(training, ForestParams(80, 4, 10, 5), BoostingParams(0.2, 3), [0], True)
    assert trees.sum_leaf_values(binned) == pytest.approx(predictions)
    assert np.diff(trees.roots).max() <= 15
    assert np.std((y - predictions)[~is_training]) < 0.35 * y.std()


def test_boosting_fits_what_the_additive_model_cannot():
    X, rng = simulate_predictors(3000, 3)
    truth = 2.0 * ((X["x0"] > 0.5) & (X["x1"] > 0) & (X["x2"] < 0.5))
    _, fit = cross_fit(X, truth + 0.1 * rng.normal(size=len(X)))
    assert np.std(fit.boosted_predictions - truth) < 0.7 * np.std(fit.additive_predictions - truth)


def test_an_answer_does_not_reach_its_own_fold():
    X, rng = simulate_predictors(500, 5)
    y = np.clip(X["x0"].to_numpy() + rng.normal(size=len(X)), -2, 2)
    inputs, fit = cross_fit(X, y)
    _, changed_fit = cross_fit(X, np.where(inputs.folds == 0, -y, y))
    assert changed_fit.additive_predictions[inputs.folds == 0] == pytest.approx(
        fit.additive_predictions[inputs.folds == 0]
    )


def test_a_large_sample_is_trained_on_a_subsample_and_predicted_in_parts(monkeypatch):
    monkeypatch.setattr(basis_module, "_MAX_MATRIX_SIZE", 0)
    monkeypatch.setattr(basis_module, "_MIN_ROW_LIMIT", 700)
    X, rng = simulate_predictors(5000, 3)
    truth = X["x0"] * X["x1"] + X["x2"]
    _, fit = cross_fit(X, truth + 0.3 * rng.normal(size=len(X)))
    assert np.std(fit.boosted_predictions - truth) < 0.2


@pytest.mark.parametrize("seed", range(10))
def test_linear_blend_equals_nonnegative_least_squares(seed):
    rng = np.random.default_rng(seed)
    predictions = rng.normal(size=(3, 50)) + rng.normal(size=50)
    values = rng.normal(size=3) @ predictions + rng.normal(size=50)
    centered = (predictions - predictions.mean(axis=1, keepdims=True)).T
    expected = nnls(centered, values - values.mean())[0]
    assert fit_linear_blend(list(predictions), values, np.ones(50))[1:] == pytest.approx(expected, abs=1e-9)


def test_held_out_log_odds_have_no_skill_on_noise():
    areas = []
    for seed in range(6):
        X, rng = simulate_predictors(1000, 20, seed)
        y = rng.random(len(X)) < 0.5
        areas.append(roc_auc_score(y, cross_fit(X, y, is_binary=True)[1].boosted_predictions))
    assert np.mean(areas) == pytest.approx(0.5, abs=0.025)


def test_stack_scores_new_cases_with_its_learners_after_saving(tmp_path):
    X, rng = simulate_predictors(4000, 25)
    propensity = expit(1.2 * X["x3"] * X["x20"])
    responded = rng.random(len(X)) < propensity
    model = nr.Stack(n_estimators=25).fit(X[:3000], responded[:3000])
    scores = model.predict_proba(X[3000:])[:, 1]
    assert np.std(scores - propensity[3000:]) < 0.06
    model.save(tmp_path / "model.zip")
    assert np.array_equal(nr.load(tmp_path / "model.zip").predict_proba(X[3000:])[:, 1], scores)


def test_a_stack_stores_no_exact_value_of_a_case():
    X, rng = simulate_predictors(450, 2)
    model = nr.Stack(n_estimators=10).fit(np.exp(X), rng.random(len(X)) < expit(3 * X["x0"] * X["x1"]))
    knots = model.learners_.basis.tables[0].knots
    values = np.sort(np.exp(X["x0"]))
    assert len(knots) > 20
    assert not np.isin(knots, values).any()
    assert values[1] < knots.min() < knots.max() < values[-2]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(5, 120), st.integers(0, 10**6), st.booleans())
def test_predictions_are_finite_and_independent_of_jobs(case_count, seed, is_binary):
    X, rng = simulate_predictors(case_count, 2, seed)
    X = X.assign(
        constant=1.0,
        empty=np.nan,
        skewed=np.exp(8 * X["x0"]).where(rng.random(case_count) < 0.7),
        level=rng.choice(list("abcdefgh"), case_count),
    )
    y = X["x1"] > 0 if is_binary else X["x1"]
    serial, parallel = (cross_fit(X, y, is_binary, jobs)[1].boosted_predictions for jobs in (1, 2))
    assert np.isfinite(serial).all()
    assert np.array_equal(serial, parallel)
