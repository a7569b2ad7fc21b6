"""Boosting does not depend on the defaults of the installed XGBoost."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit

import nonresponse as nr

# Values that differ from the defaults of XGBoost 3.4. The first is the default of 3.5.
OTHER_DEFAULTS = {
    "max_cat_to_onehot": 2**31 - 1,
    "max_cat_threshold": 2,
    "max_bin": 4,
    "max_leaves": 2,
    "min_split_loss": 5,
    "max_delta_step": 0.1,
    "reg_alpha": 5,
    "colsample_bytree": 0.5,
    "colsample_bylevel": 0.5,
    "num_parallel_tree": 2,
    "scale_pos_weight": 2,
    "tree_method": "approx",
    "grow_policy": "lossguide",
}
# Aliases of parameters that are set, and parameters that do not apply to one output on the CPU without constraints.
IRRELEVANT_PARAMETERS = {
    *("alpha", "eta", "gamma", "lambda", "interaction_constraints", "monotone_constraints"),
    *("multi_projection_ratio", "refresh_leaf", "sparse_threshold"),
}


def make_sample():
    """Simulate response that depends on a category of 60 levels. Returns X, y and the true propensities."""
    rng = np.random.default_rng(0)
    interviewer = rng.integers(60, size=3000)
    age = rng.normal(size=len(interviewer))
    propensity = expit(np.where(interviewer % 2, 1.0, -1.0) + 0.5 * age)
    predictors = pd.DataFrame({"interviewer": interviewer.astype(str), "age": age})
    return predictors, rng.random(len(age)) < propensity, propensity


def test_accuracy_with_a_category_of_many_levels():
    """The error is 0.0844 under XGBoost 3.4.1 and 0.0846 under 3.5.1, whose one-hot default would give 0.207."""
    X, y, propensity = make_sample()
    model = nr.Boosting(100).fit(X, y)
    assert np.sqrt(np.mean((model.propensity_ - propensity) ** 2)) < 0.09


def test_other_library_defaults_change_nothing(monkeypatch):
    X, y, _ = make_sample()
    expected = nr.Boosting(20).fit(X, y).propensity_
    booster_class = xgboost.Booster
    monkeypatch.setattr(xgboost, "Booster", lambda given, cache: booster_class(OTHER_DEFAULTS | given, cache))
    assert nr.Boosting(20).fit(X, y).propensity_ == pytest.approx(expected, abs=1e-12)


def test_every_tree_parameter_of_the_installed_version_is_set(monkeypatch):
    booster_class = xgboost.Booster
    calls = []

    def record_booster(parameters, cache):
        calls.append((parameters, booster_class(parameters, cache)))
        return calls[-1][1]

    monkeypatch.setattr(xgboost, "Booster", record_booster)
    nr.Boosting(10).fit(*make_sample()[:2])
    parameters, booster = calls[0]
    tree_parameters = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    assert tree_parameters.keys() - parameters.keys() <= IRRELEVANT_PARAMETERS
