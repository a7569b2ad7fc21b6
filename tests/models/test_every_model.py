import re

import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.registry import MODELS
from nonresponse.models.training_data import TrainingData
from nonresponse.weighting.methods.stage_data import StageInput

from support import (
    PREDICTORS,
    QUICK,
    find_findings,
    get_replicate_matrix,
    make_fast_model,
    run_weighting,
    simulate_survey,
)

TREES = ["cart", "ctree", "chaid", "mob"]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "sampling weights are not counts of repeated rows"
}
every_name = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(params=MODELS)
def model(request):
    return make_fast_model(request.param)


def predict_out_of_fold(model, X, y, weights=None):
    cases = TrainingData.from_weights(np.asarray(y, float), np.ones(len(y)) if weights is None else np.asarray(weights))
    return model.fit(X, y, weights).predict_out_of_fold(Features.from_frame(X), cases, 0, None)


def make_noise(n=3000):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(n, 4))).assign(kind=rng.choice(list("abcd"), n))
    return X, rng.random(n) < 0.5


def test_recovers_the_true_propensities(model):
    data = simulate_survey(4000)
    assert np.corrcoef(model.fit(data[PREDICTORS], data["resp"]).propensity_, data["true_p"])[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_passes_scikit_learns_estimator_checks(model):
    checks = check_estimator(model, expected_failed_checks=EXPECTED_FAILURES, on_fail=None, on_skip=None)
    assert {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"} == {}


@every_name
@pytest.mark.parametrize("method", ["balanced", "inverse", "classes", "cells"])
def test_weights_with_every_method_and_with_replicates(name, method, data):
    result = run_weighting(
        data, model=name, set=QUICK.get(name), method=method, outcomes="y", replicates=6, base_weight="w"
    )
    truth = np.average(data["true_y"], weights=data["w"])
    assert abs(result.estimates["estimate"][0] - truth) < 0.55 * abs(result.unadjusted["estimate"][0] - truth)
    assert result.weights["weight"].sum() == pytest.approx(data["w"].sum())
    assert 0.05 < result.estimates["se"][0] < 0.5
    assert bool(find_findings(result, nr.FindingCode.MODEL_NOT_USED)) == (method == "cells" and name not in TREES)


@pytest.mark.parametrize("name", TREES)
def test_a_trees_leaves_are_the_cells(name, data):
    data["resp"] = data["resp"].where(data["region"] != "north", data.index % 4 == 0).astype(int)
    result = run_weighting(
        data, model=name, method="cells", base_weight="w", variance="jackknife", psu="psu", replicates=None
    )
    leaf = result.model.apply(data)

    def adjust_by_leaf(weights):
        sums = pd.DataFrame({"all": weights, "responding": weights * data["resp"]}).groupby(leaf).transform("sum")
        return (weights * sums["all"] / sums["responding"])[data["resp"] == 1].to_numpy()

    assert leaf.max() > 1 and result.replicates["weight"].to_numpy() == pytest.approx(adjust_by_leaf(data["w"]))
    assert get_replicate_matrix(result)[:, 0] == pytest.approx(adjust_by_leaf(data["w"] * (data["psu"] != 0) * 8 / 7))


@pytest.mark.parametrize("name", TREES)
def test_a_leaf_without_respondents_is_merged(name, data):
    data.loc[:99, ["region", "resp"]] = ["moor", 0]
    result = run_weighting(data, model=name, method="cells", replicates=3)
    assert find_findings(result, nr.FindingCode.GROUPS_MERGED)
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(1200)


@pytest.mark.parametrize("name", TREES)
def test_the_printed_rules_select_each_leafs_cases(name):
    data = simulate_survey(4000)
    data.loc[data["region"] == "north", "resp"] = np.arange(4000)[data["region"] == "north"] % 4 // 3
    data.loc[(data["resp"] == 0) & (data.index % 5 == 0) | (data.index % 30 == 0), "age"] = np.nan
    model = make_fast_model(name).fit(data[PREDICTORS], data["resp"])

    def evaluate_condition(condition):
        variable, words = condition.split(" ", 1)
        column = data[variable]
        if variable != "age":
            return column.isin(re.findall(r"\w+", words))
        low, high = (
            float(match[1]) if (match := re.search(sign + r" ([\d.]+)", words)) else end
            for sign, end in ((">", 0), ("≤", 99))
        )
        return (column > low) & (column <= high) & (words != "is missing") | column.isna() & ("missing" in words)

    for leaf in model.leaves().itertuples():
        is_in_leaf = np.all([evaluate_condition(condition) for condition in leaf.rule.split(" and ")], axis=0)
        assert (is_in_leaf == (model.apply(data) == leaf.leaf)).all()
        assert (leaf.cases, leaf.response_rate) == (is_in_leaf.sum(), pytest.approx(data["resp"][is_in_leaf].mean()))
        assert f"of {leaf.cases:,} responded [leaf {leaf.leaf}]" in str(model)


def test_fit_is_invariant_to_n_jobs(model, data):
    cores = [{"n_jobs": jobs} if "n_jobs" in model.get_params() else {} for jobs in (1, 3)]
    first, second = (clone(model).set_params(**parameters).fit(data[PREDICTORS], data["resp"]) for parameters in cores)
    assert (first.propensity_ == second.propensity_).all()


def test_works_in_scikit_learn(model, data):
    assert cross_val_score(model, data[PREDICTORS], data["resp"], cv=3, scoring="roc_auc").mean() > 0.6


def test_noise_has_a_held_out_auc_near_one_half(model):
    X, y = make_noise()
    assert roc_auc_score(y, predict_out_of_fold(model, X, y)) == pytest.approx(0.5, abs=0.06)


def test_noise_leaves_the_propensities_nearly_constant(model):
    assert model.fit(*make_noise()).propensity_.std() < 0.07


def test_a_case_drawn_twice_never_scores_itself(model):
    X, y = make_noise()
    counts = np.random.default_rng(0).poisson(1, len(y)).astype(float)
    refit = model.fit(X, y).make_replicate_refitter(Features.from_frame(X), refit_trees=True)
    replicate = StageInput(counts, counts, y, counts, 0).get_training_data()
    assert roc_auc_score(y[counts > 1], refit(replicate)[counts > 1]) == pytest.approx(0.5, abs=0.06)
    assert replicate.cases_per_effective == pytest.approx(0.632 / 0.5, rel=0.05)


def test_fit_is_invariant_to_weight_scale(model, data):
    fits = [clone(model).fit(data[PREDICTORS], data["resp"], data["w"] * unit).propensity_ for unit in (1, 1000)]
    assert fits[0] == pytest.approx(fits[1], rel=1e-9)


def test_pure_levels_and_collinear_columns_give_a_finite_fit(model, data):
    data.loc[:5, ["region", "resp"]] = ["isle", 1]
    data.loc[6:11, ["region", "resp"]] = ["moor", 0]
    X = data[PREDICTORS].assign(months=data["age"] * 12, constant=1.0, empty=np.nan, twin=data["sex"])
    propensity = model.fit(X, data["resp"]).propensity_
    assert 0.001 < propensity.min() < propensity.max() < 0.999


def test_missingness_is_used_as_a_predictor(model, data):
    is_missing = (data["resp"] == 0) & (np.arange(len(data)) % 3 == 0) | (np.arange(len(data)) % 20 == 0)
    for column in ("age", "region"):
        propensity = model.fit(
            data[PREDICTORS].assign(**{column: data[column].mask(is_missing)}), data["resp"]
        ).propensity_
        assert propensity[is_missing].mean() < 0.35 < 0.55 < propensity[~is_missing].mean()


def test_levels_match_by_label_and_a_row_scores_alone(model, data):
    scores = model.fit(data[PREDICTORS], data["resp"]).predict_proba(data)
    reordered = data[PREDICTORS[::-1]].astype({"region": pd.CategoricalDtype(["west", "south", "north", "east"])})
    assert model.predict_proba(reordered) == pytest.approx(scores)
    assert model.predict_proba(data[7:8]) == pytest.approx(scores[7:8])
    with pytest.warns(UserWarning, match=r"'moon'.*2 cases"):
        unseen = model.predict_proba(data[:2].assign(region="moon"))
    shares = data["region"].value_counts(normalize=True).items()
    expected = sum(share * model.predict_proba(data[:2].assign(region=region)) for region, share in shares)
    assert unseen == pytest.approx(expected)


def test_an_extreme_weight_leaves_every_propensity_finite(model, data):
    data.loc[3, "w"] = 1e9
    for values in (predict_out_of_fold(model, data[PREDICTORS], data["resp"], data["w"]), model.propensity_):
        assert ((values > 0) & (values < 1)).all()


def test_an_id_is_refused_by_name(model, data):
    with pytest.raises(nr.InputError, match="'id' has 1,200 different values"):
        model.fit(data[["age", "id"]], data["resp"])


def test_takes_polars_and_any_two_labels(model, data):
    expected = clone(model).fit(data[PREDICTORS], data["resp"]).propensity_
    model.fit(polars.from_pandas(data[PREDICTORS]), np.where(data["resp"], "yes", "no"))
    assert model.propensity_ == pytest.approx(expected)
    assert set(model.predict(data)) == {"yes", "no"}


def test_the_stack_does_not_leak_the_response_through_held_out_scores(data):
    model = nr.Stack(500).fit(data[["sex"]], data["resp"])
    rates = data.groupby("sex")["resp"].transform("mean")
    assert np.abs(model.propensity_ - rates).max() < 0.03
