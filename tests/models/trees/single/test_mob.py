import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from partykit_samples import REGRESSORS, SIZES, simulate_mixed_sample
from scipy import stats
from scipy.special import expit

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.training_data import ReplicateTrainingData
from nonresponse.models.trees.single.binary_split import list_allowed_prefixes, list_allowed_subsets
from nonresponse.models.trees.single.likelihood_search import LikelihoodSearch, LogitData, compute_loss_bounds
from nonresponse.models.trees.single.mob import MOB
from nonresponse.models.trees.single.p_values import compute_chi_square_log_p, compute_sup_lm_log_p
from nonresponse.models.trees.single.score_kernels import compute_level_statistic, compute_sup_lm_statistic

from support import PREDICTORS, find_findings, get_reference_value, load_survey, run_weighting

PARTYKIT = json.loads(Path(__file__).with_name("partykit.json").read_text(encoding="utf-8"))["samples"]
# In one node of this sample, a number and a category both have p-values near 1e-15, and R ranks them the other way.
NEAR_TIE_SEED = 3


def assert_root_p_values_agree(model, X, expected):
    assert model.root_p_values_.keys().tolist() == list(expected["root_p_values"])
    for name, r_p_value in expected["root_p_values"].items():
        p_value = model.root_p_values_[name]
        if not pd.api.types.is_numeric_dtype(X[name]):
            # R's scores come from the last step but one of its fit.
            assert p_value == pytest.approx(r_p_value, rel=1e-4, abs=0)
        elif r_p_value >= 0.001:
            assert p_value == pytest.approx(r_p_value, rel=0.1)
        else:
            # R's approximation of supLM is not made for the far tail, where only the order of magnitude is comparable.
            assert np.log(p_value) == pytest.approx(np.log(r_p_value), rel=0.1)


def assert_agrees(model, X, expected):
    assert sorted(model.leaves()["cases"]) == expected["leaf_sizes"]
    assert_root_p_values_agree(model, X, expected)
    expected_propensities = np.array(expected["first_propensities"])
    is_unpenalized = ~model.separated_[model.apply(X[: len(expected_propensities)]) - 1]
    assert model.propensity_[: len(expected_propensities)][is_unpenalized] == pytest.approx(
        expected_propensities[is_unpenalized], abs=1e-7
    )


def make_search(seed, level_count, n=240):
    """A rare dummy, a heavy tail and a collinear column make many of the fits separated or singular."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(n) % level_count)
    numeric = rng.standard_t(3, n)
    rare = rng.random(n) < 0.05
    x = np.column_stack([np.ones(n), numeric, rare, 1 - rare])
    slopes = rng.normal(0, rng.uniform(0, 2), level_count).cumsum() / np.sqrt(level_count)
    logit_data = LogitData(x, 1.0 * (rng.random(n) < expit(1 + slopes[groups] * numeric)), rng.uniform(0.5, 2, n))
    return LikelihoodSearch(logit_data, logit_data.fit(np.zeros(4)).coefficients, x, 12, groups)


def compute_split_loss(search, left):
    return sum(search.data.take(np.flatnonzero(side[search.groups])).fit(np.zeros(4)).loss for side in (left, ~left))


def test_nhis_agrees_with_partykit():
    data = load_survey("nhis2003_resp.csv")
    X = data[["sex", "hisp", "parents_r", "educ_r", "race"]].astype(str).assign(age=data["age"].astype(float))
    assert_agrees(MOB(["age", "sex"], min_samples_leaf=200).fit(X, data["resp"]), X, get_reference_value("nhis_mob"))


def test_a_near_tie_in_the_far_tail_is_the_only_difference_from_partykit(monkeypatch):
    X, y = simulate_mixed_sample(NEAR_TIE_SEED)
    expected = PARTYKIT[NEAR_TIE_SEED]["mob"]
    assert_root_p_values_agree(MOB(REGRESSORS[NEAR_TIE_SEED]).fit(X, y), X, expected)

    def compute_lower_far_tail(*arguments):
        log_p = compute_sup_lm_log_p(*arguments)
        return log_p - np.log(5) if log_p < np.log(1e-14) else log_p

    monkeypatch.setattr("nonresponse.models.trees.single.instability.compute_sup_lm_log_p", compute_lower_far_tail)
    assert_agrees(MOB(REGRESSORS[NEAR_TIE_SEED]).fit(X, y), X, expected)


@pytest.mark.parametrize("seed", sorted(set(range(len(SIZES))) - {NEAR_TIE_SEED}))
def test_mixed_samples_agree_with_partykit(seed):
    X, y = simulate_mixed_sample(seed)
    assert_agrees(MOB(REGRESSORS[seed]).fit(X, y), X, PARTYKIT[seed]["mob"])


@given(st.integers(0, 10_000))
def test_best_prefix_matches_exhaustive_search(seed):
    search = make_search(seed, 60)
    order = np.arange(60)
    loss, prefix_length = search.find_best_prefix(order)
    best = min(compute_split_loss(search, order < cut) for cut in list_allowed_prefixes(search.group_sizes, 12))
    assert [loss, compute_split_loss(search, order < prefix_length)] == pytest.approx([best, best], abs=1e-5)


@given(st.integers(0, 10_000), st.integers(5, 200))
def test_bounds_never_exceed_the_loss(seed, fitted_count):
    logit_data = make_search(seed, 5).data
    ends = np.arange(fitted_count + 1, 240, 9)
    bounds = compute_loss_bounds(
        logit_data, fitted_count, logit_data.take(slice(fitted_count)).fit(np.zeros(4)).coefficients, ends
    )
    assert (bounds <= [logit_data.take(slice(end)).fit(np.zeros(4)).loss + 1e-6 for end in ends]).all()


@given(st.integers(0, 10_000), st.integers(3, 6))
def test_best_subset_matches_exhaustive_search(seed, level_count):
    search = make_search(seed, level_count)
    best = min(compute_split_loss(search, left) for left in list_allowed_subsets(search.group_sizes, 12))
    assert compute_split_loss(search, search.find_best_subset()) == pytest.approx(best, abs=1e-5)


def test_screening_finds_the_search_exactly():
    search = make_search(1, 15, 1500)
    assert compute_split_loss(search, search.find_best_subset()) == pytest.approx(
        compute_split_loss(search, search._search_exactly())
    )


@given(st.integers(0, 10_000))
def test_sup_lm_is_the_largest_two_group_statistic(seed):
    rng = np.random.default_rng(seed)
    order = np.arange(50)
    scores = rng.normal(size=(50, 3))
    weights = rng.uniform(1, 5, 50)
    statistics = [
        compute_level_statistic((order >= cut).astype(np.uint32), 2, order, scores, weights)[0] for cut in range(5, 46)
    ]
    assert compute_sup_lm_statistic(order.astype(np.uint32), 5, order, scores, weights) == pytest.approx(
        max(statistics)
    )


@pytest.mark.parametrize("parameter_count", [1, 5, 45])
def test_sup_lm_p_values_match_simulated_bridges(parameter_count):
    rng = np.random.default_rng(0)
    times = np.arange(1, 401)[:, None] / 400
    maxima = []
    for _ in range(1000):
        walk = rng.normal(size=(400, parameter_count)).cumsum(axis=0) / 20
        maxima.append(np.max(np.sum((walk - times * walk[-1])[39:360] ** 2 / (times - times**2)[39:360], axis=1)))
    assert np.exp(compute_sup_lm_log_p(np.quantile(maxima, 0.95), parameter_count, 0.1)) == pytest.approx(
        0.05, abs=0.03
    )


def test_log_tail_does_not_underflow():
    assert compute_chi_square_log_p(5000.0, 1) == pytest.approx(np.log(2) + stats.norm.logsf(np.sqrt(5000)))


def test_a_file_sorted_by_response_gives_no_split_on_ties():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1000), "rooms": rng.integers(5, size=1000)})
    assert MOB(["x"]).fit(X, np.arange(1000) < 600).tree_.leaf_count == 1


def test_coefficients_are_those_of_a_logit_in_each_leaf():
    X, y = simulate_mixed_sample(0)
    model = MOB(["age", "sex"], min_samples_leaf=80).fit(X, y)
    table = model.coefficients()
    columns = ["variable", "level", "coef", "se", "ci_low", "ci_high"]
    assert list(table) == ["leaf", *columns, "cases"]
    assert table["leaf"].max() > 1
    for leaf, actual in table.groupby("leaf"):
        is_in_leaf = model.apply(X) == leaf
        expected = nr.Logit().fit(X.loc[is_in_leaf, ["age", "sex"]], y[is_in_leaf]).summary()
        pd.testing.assert_frame_equal(actual[columns].reset_index(drop=True), expected[columns])
        assert (actual["cases"] == is_in_leaf.sum()).all()


def test_with_nothing_to_split_on_it_is_the_design_based_logit(data):
    job = {"base_weight": "w", "strata": "stratum", "psu": "psu", "method": "inverse"}
    tree = run_weighting(data, model=MOB(PREDICTORS), **job)
    logit = run_weighting(data, model="logit", **job)
    actual, expected = (
        table.sort_values(["variable", "level"])[["coef", "se", "ci_low"]].to_numpy()
        for table in (tree.model.coefficients(), logit.model.summary())
    )
    assert actual == pytest.approx(expected)
    assert find_findings(tree, nr.FindingCode.NO_PARTITIONING_VARIABLES)


def test_a_separated_leaf_gets_firths_fit(data):
    data.loc[data["region"] == "east", "resp"] = 1
    model = MOB().fit(data[["age", "region"]], data["resp"])
    east = data[data["region"] == "east"]
    assert model.propensity_[east.index] == pytest.approx(1 - 1 / len(east), abs=0.01)
    assert model.propensity_.max() < 0.9999
    assert model.get_findings()[0].code is nr.FindingCode.SEPARATION_IN_LEAVES


def test_a_leaf_that_is_empty_in_a_replicate_uses_the_pooled_fit():
    X, y = simulate_mixed_sample(0)
    model = MOB("age").fit(X, y)
    is_included = model.apply(X) > 1
    actual = model.make_replicate_refitter(Features.from_frame(X), refit_trees=False)(
        ReplicateTrainingData(1.0 * y, 1.0 * is_included, 1)
    )
    assert actual[~is_included] == pytest.approx(
        nr.Logit().fit(X[["age"]], y, 1.0 * is_included).propensity_[~is_included]
    )


@pytest.mark.parametrize(
    ("regressors", "expected"), [("auto", ["age"]), ("sex, age", ["age", "sex"]), (None, []), ("none", []), ([], [])]
)
def test_regressors_are_excluded_from_partitioning(data, regressors, expected):
    model = MOB(regressors).fit(data[PREDICTORS], data["resp"])
    assert model.regressors_ == expected
    assert list(model.root_p_values_.index) == [name for name in PREDICTORS if name not in expected]


def test_invalid_regressors_are_named_in_the_error(data):
    with pytest.raises(nr.InputError, match="Did you mean 'age'"):
        MOB("aeg").fit(data[PREDICTORS], data["resp"])
    with pytest.raises(nr.InputError, match="600 coefficients"):
        MOB("area").fit(data[PREDICTORS].assign(area=(data.index // 2).astype(str)), data["resp"])
