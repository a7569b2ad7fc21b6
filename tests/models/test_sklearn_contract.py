"""Seeds, importances and meta-estimators follow scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nonresponse as nr
from nonresponse.models.registry import MODELS, make_model

from support import PREDICTORS, make_fast_model, run_weighting

SEEDED_MODELS = ["cart", "forest", "boosting", "bart", "stack"]


def make_encoding_pipeline(classifier):
    encoder = make_column_transformer((OneHotEncoder(), ["sex", "region"]), (StandardScaler(), ["age"]))
    return Pipeline([("encoder", encoder), ("classifier", classifier)])


@pytest.mark.parametrize("name", MODELS)
def test_feature_importances_sum_to_one_and_survive_pickling(name, data):
    model = make_fast_model(name).fit(data[PREDICTORS], data["resp"])
    unpickled = pickle.loads(pickle.dumps(model))
    importances = model.feature_importances_
    assert importances.sum() == pytest.approx(1)
    # Age has the largest true effect.
    assert PREDICTORS[importances.argmax()] == "age"
    assert list(unpickled.feature_importances_) == list(importances)
    assert "_training_data" not in vars(unpickled)


def test_feature_importances_follow_the_latest_fit(data):
    model = nr.CTree()
    assert not hasattr(model, "feature_importances_")
    assert list(model.fit(data[["age"]], data["resp"]).feature_importances_) == [1]
    assert list(model.fit(data[["age"]], data.index % 2).feature_importances_) == [0]


@pytest.mark.parametrize("name", SEEDED_MODELS)
def test_random_state_of_none_fits_like_zero(name, data):
    models = [make_fast_model(name).set_params(random_state=seed) for seed in (None, 0)]
    unseeded, seeded = (model.fit(data[PREDICTORS][:300], data["resp"][:300]).propensity_ for model in models)
    assert list(unseeded) == list(seeded)


@pytest.mark.parametrize(("random_state", "expected_seed"), [(None, 7), (0, 0), (3, 3)])
def test_a_job_seeds_only_a_model_without_a_random_state(random_state, expected_seed, data):
    model = nr.Forest(10, random_state=random_state)
    assert make_model(model, {}, 7, None).random_state == expected_seed
    result = run_weighting(data, model=model, seed=7, method="inverse")
    expected = nr.Forest(10, random_state=expected_seed).fit(data[PREDICTORS], data["resp"])
    assert result.model.propensity_ == pytest.approx(expected.propensity_)
    assert model.random_state == random_state


META_ESTIMATORS = {
    "search": GridSearchCV(LogisticRegression(), {"C": [1, 10]}, cv=2),
    "search-pipeline": GridSearchCV(
        make_encoding_pipeline(LogisticRegression()), {"classifier__C": [1]}, scoring="neg_log_loss", cv=2
    ),
    "search-several-scorers": GridSearchCV(
        LogisticRegression(), {"C": [1]}, scoring=["roc_auc", "neg_log_loss"], refit="roc_auc", cv=2
    ),
    "search-logit": GridSearchCV(nr.Logit(terms="age:sex"), {"link": ["probit"]}, cv=2),
    "pipeline-search": make_encoding_pipeline(GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2)),
    "pipeline-nested": make_encoding_pipeline(make_pipeline(StandardScaler(), LogisticRegression())),
    "pipeline-logit": make_pipeline(nr.Logit(terms="age:sex")),
    "calibrated-logit": CalibratedClassifierCV(nr.Logit(terms="age:sex"), cv=2),
    "calibrated-pipeline": CalibratedClassifierCV(make_encoding_pipeline(LogisticRegression()), cv=2),
    "calibrated-numeric-pipeline": CalibratedClassifierCV(make_pipeline(StandardScaler(), LogisticRegression()), cv=2),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_meta_estimators_are_fitted_with_the_weights(name, data):
    data["w"] = np.where(data["resp"], 1.0, 5.0)
    result = run_weighting(data, model=META_ESTIMATORS[name], base_weight="w", method="inverse")
    weighted_rate = np.average(data["resp"], weights=data["w"])
    assert data["resp"].mean() > weighted_rate + 0.3
    assert np.average(result.model.propensity_, weights=data["w"]) == pytest.approx(weighted_rate, abs=0.02)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_a_search_scores_its_grid_with_the_weights(scoring, data):
    pipeline = make_encoding_pipeline(DummyClassifier(strategy="constant"))
    search = GridSearchCV(pipeline, {"classifier__constant": [1, 0]}, scoring=scoring, cv=2)
    # Most cases responded, but nonrespondents have most of the weight.
    model = make_model(search, {}, 0, None).fit(data[PREDICTORS], data["resp"], np.where(data["resp"], 1, 5))
    assert [fitted.best_params_ for fitted in model.estimators_] == [{"classifier__constant": 0}] * 5


@pytest.mark.parametrize(
    "estimator",
    [KNeighborsClassifier(), make_pipeline(KNeighborsClassifier()), GridSearchCV(KNeighborsClassifier(), {})],
)
def test_a_classifier_without_sample_weight_is_rejected_by_name(estimator, data):
    with pytest.raises(nr.InputError, match=r"KNeighborsClassifier.*sample_weight"):
        run_weighting(data, model=estimator)


def test_an_ensemble_that_resamples_by_weight_needs_no_support_in_its_classifier(data):
    result = run_weighting(data, model=BaggingClassifier(KNeighborsClassifier(100), 2), method="inverse")
    assert np.corrcoef(result.model.propensity_, data["true_p"])[0, 1] > 0.5
