import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.inspection import permutation_importance

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.training_data import TrainingData

from support import NHIS_CODES, PREDICTORS, get_reference_value, load_survey, simulate_survey


@pytest.mark.parametrize("cost", [1, 0.5])
def test_auc_and_thresholds_agree_with_proc(cost):
    nhis = load_survey("nhis2003_resp.csv")
    expected = get_reference_value("nhis_roc_of_nonresponse")
    logit = nr.Logit().fit(nhis[["age", *NHIS_CODES]].astype(dict.fromkeys(NHIS_CODES, str)), nhis["resp"])
    result = nr.assess(nhis["resp"], logit.propensity_, prevalence=0.1, cost=cost)
    assert result.metrics["auc_roc"] == pytest.approx(expected["auc"], abs=1e-8)
    expected_metrics = expected[f"prevalence_0.1_cost_{cost}"]
    assert result.classification[list(expected_metrics)].to_dict() == pytest.approx(expected_metrics, abs=1e-7)
    assert list(result.metrics[["calibration_gap", "calibration_slope"]]) == pytest.approx([0, 1], abs=1e-6)


@given(st.integers(0, 10_000), st.integers(2, 30))
def test_weighted_metrics_with_ties_match_scikit_learn(seed, distinct):
    rng = np.random.default_rng(seed)
    p = rng.choice(rng.uniform(0.05, 0.95, distinct), 80)
    weights = rng.uniform(0.1, 3, 80)
    is_nonrespondent = np.append([True, False], rng.random(78) > p[2:])
    result = nr.assess(~is_nonrespondent, p, weights, prevalence=0.5)
    weighted = {"sample_weight": weights}
    ranking_metrics = (
        metrics.roc_auc_score,
        metrics.average_precision_score,
        metrics.log_loss,
        metrics.brier_score_loss,
    )
    assert list(result.metrics[:4]) == pytest.approx(
        [measure(is_nonrespondent, 1 - p, **weighted) for measure in ranking_metrics]
    )
    flagged = 1 - p > result.classification["threshold"]
    classification_metrics = {
        "accuracy": metrics.accuracy_score,
        "sensitivity": metrics.recall_score,
        "f1": metrics.f1_score,
        "kappa": metrics.cohen_kappa_score,
    }
    for name, measure in classification_metrics.items():
        assert result.classification[name] == pytest.approx(measure(is_nonrespondent, flagged, **weighted), abs=1e-9)


def test_targeting_counts_the_riskiest_and_shares_ties(data):
    caught = (1 - data.nsmallest(240, "true_y")["resp"]).sum() / (1 - data["resp"]).sum()
    assert nr.assess(data["resp"], data["true_y"] / 100).targeting["caught"][2] == pytest.approx(caught)
    assert list(nr.assess(data["resp"], np.full(1200, 0.5)).targeting["lift"]) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    "model",
    [
        nr.Forest(30, min_samples_split=5),
        nr.Stack(30),
        nr.Boosting(30),
        nr.CTree(),
        nr.MOB(regressors="age"),
        nr.Logit(terms="spline(age, 3):sex, incomplete:age, region:sex"),
        nr.StepwiseLogit(max_order=1),
    ],
    ids=repr,
)
def test_column_predictor_equals_scoring_the_changed_cases(model):
    data = simulate_survey(700)
    rng = np.random.default_rng(0)
    X = data[PREDICTORS].assign(
        incomplete=data["true_y"].mask(data.index % 9 == 0),
        full=(data.index % 64).astype(str),
        wide=(data.index % 65).astype(str),
    )
    features = model.fit(X, data["resp"]).encode(X)
    for column, values in enumerate(features.columns):
        values = rng.permutation(values)
        expected = model.score_encoded(features.with_column(column, values))
        assert model.make_column_predictor(features)(column)(values) == pytest.approx(expected, abs=1e-12)


def test_partial_dependence_is_the_mean_of_plain_predictions(data):
    model = nr.Forest(20).fit(data[PREDICTORS], data["resp"])
    result = nr.partial_dependence(model, data, ["age", "region"], data["w"], grid_resolution=3)
    assert len(result) == 12
    for row in result.itertuples():
        changed = model.predict_proba(data.assign(age=row.value, region=row.second_level))[:, 1]
        assert row.propensity == pytest.approx(np.average(changed, weights=data["w"]))


def test_permutation_importance_matches_scikit_learn(data):
    X, y = data[PREDICTORS], data["resp"]
    model = nr.Logit().fit(X, y)
    expected = permutation_importance(model, X, y, scoring="neg_log_loss", n_repeats=20, random_state=0)
    result = nr.permutation_importance(model, X, y, metric="log_loss", n_repeats=20)
    assert result["importance"].to_numpy() == pytest.approx(expected.importances_mean, abs=0.006)


def test_a_trees_gains_sum_to_the_squared_error_that_it_explains(data):
    X, y = data[PREDICTORS], data["resp"].to_numpy(float)
    tree = nr.CTree(alpha=0.5).fit(X, y)
    gains = tree.compute_native_importance(Features.from_frame(X), TrainingData.from_weights(y, np.ones(len(y))))
    assert gains.sum() * y.var() == pytest.approx(np.sum((y - y.mean()) ** 2 - (y - tree.propensity_) ** 2), rel=0.01)
