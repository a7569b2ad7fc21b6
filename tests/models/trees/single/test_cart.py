import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.design.folds import assign_folds
from nonresponse.models.training_data import ReplicateTrainingData
from nonresponse.models.trees.single.cart import CART

from support import PREDICTORS, run_weighting, simulate_survey


def simulate_mixed_sample(seed, n):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "number": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "count": np.where(rng.random(n) < 0.1, np.nan, rng.integers(0, 6, n)),
            "kind": rng.choice(list("abcde"), n),
        }
    )
    p = 0.3 + 0.3 * (X["number"].fillna(rng.normal()) > 0) + 0.25 * X["kind"].isin(["a", "c"])
    return X, (rng.random(n) < p).to_numpy(float), rng.uniform(1, 4, n).astype(np.float32).astype(float)


def compute_risk(y, w):
    return np.sum(w * (y - np.average(y, weights=w)) ** 2)


def iter_all_splits(X):
    for name in ("number", "count"):
        for value in X[name].dropna().unique():
            yield (X[name] <= value).to_numpy()
            yield ~(X[name] > value).to_numpy()
    for subset in range(1, 16):
        yield X["kind"].isin([level for index, level in enumerate("abcd") if subset >> index & 1]).to_numpy()


def compute_reference_risk(X, y, w, depth):
    """Return the risk of a greedy tree that is grown by exhaustive search."""
    splits = [left for left in iter_all_splits(X) if 0 < left.sum() < len(y)] if depth else []
    if not splits:
        return compute_risk(y, w)
    best = min(splits, key=lambda left: compute_risk(y[left], w[left]) + compute_risk(y[~left], w[~left]))
    return sum(compute_reference_risk(X[side], y[side], w[side], depth - 1) for side in (best, ~best))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(60, 150))
def test_tree_matches_exhaustive_search(seed, n):
    X, y, w = simulate_mixed_sample(seed, n)
    model = CART(cp=0, min_samples_split=2, min_samples_leaf=1, max_depth=2).fit(X, y, w)
    leaf_numbers = model.apply(X)
    actual_risk = sum(
        compute_risk(y[leaf_numbers == leaf_number], w[leaf_numbers == leaf_number])
        for leaf_number in set(leaf_numbers)
    )
    assert actual_risk == pytest.approx(compute_reference_risk(X, y, w, 2))
    assert model.complexity_table_["error"].iloc[-1] == pytest.approx(actual_risk / compute_risk(y, w))


def test_cross_validation_matches_refitting_with_missing_values_and_weights():
    X, y, w = simulate_mixed_sample(3, 1500)
    sizes = {"min_samples_leaf": 60, "max_depth": 2}
    table = CART(min_cp=0.002, **sizes).fit(X, y, w).complexity_table_
    folds = assign_folds(y > 0, 10, 0)
    cps = table["cp"].to_numpy()
    for row, cp in enumerate(np.sqrt(cps[:-1] * cps[1:]), 1):
        loss = np.empty(len(y))
        for held_out in (folds == fold for fold in range(10)):
            # A fold's cp is a share of the whole sample's risk, scaled to the fold's weight.
            fold_cp = cp * compute_risk(y, w) * w[~held_out].sum() / w.sum() / compute_risk(y[~held_out], w[~held_out])
            loss[held_out] = (CART(cp=fold_cp, **sizes).fit(X, y, w * ~held_out).propensity_ - y)[held_out] ** 2
        standard_error = np.sqrt(np.sum((w * (loss - np.average(loss, weights=w))) ** 2))
        assert table.loc[row, ["cv_error", "cv_se"]].tolist() == pytest.approx(
            [w @ loss, standard_error] / compute_risk(y, w)
        )
    assert len(table) > 2


@pytest.mark.parametrize(
    ("missing_rate", "rules"), [(0.2, ["x ≤ 1.5 or missing", "x > 1.5"]), (0.8, ["x ≤ 1.5", "x > 1.5 or missing"])]
)
def test_missing_values_join_the_side_that_they_resemble(missing_rate, rules):
    x = np.repeat([1, 2, np.nan], 100)
    y = np.tile(np.arange(100), 3) < np.repeat([20, 80, 100 * missing_rate], 100)
    assert CART().fit(pd.DataFrame({"x": x}), y).leaves()["rule"].tolist() == rules


def test_missing_values_can_form_a_leaf():
    x = np.repeat([1, 2, np.nan], 100)
    y = np.tile(np.arange(100), 3) < np.repeat([80, 80, 20], 100)
    assert CART().fit(pd.DataFrame({"x": x}), y).leaves()["rule"].tolist() == ["x is present", "x is missing"]


@pytest.mark.parametrize("x", [np.arange(20_000.0), 1 + np.arange(20_000) * np.finfo(float).eps])
def test_every_distinct_value_is_a_candidate_threshold(x):
    for first in (12_345, 12_346):
        y = np.arange(len(x)) >= first
        assert (CART(n_folds=2).fit(pd.DataFrame({"x": x}), y).apply(pd.DataFrame({"x": x})) == y + 1).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 8))
def test_limits_hold_and_each_row_of_the_table_is_a_tree(seed, min_samples_leaf, max_depth):
    X, y, w = simulate_mixed_sample(seed, 400)
    model = CART(cp=0, min_samples_leaf=min_samples_leaf, max_depth=max_depth).fit(X, y, w)
    assert model.leaves()["cases"].min() >= min_samples_leaf
    assert max(node.depth for node in model.build_rules().walk()) <= max_depth
    assert model.complexity_table_["splits"].iloc[-1] == len(model.leaves()) - 1
    assert (np.diff(model.complexity_table_["error"]) < 0).all()


def test_cv_rule_selects_the_expected_subtree():
    data = simulate_survey(3000)
    for rule in ("min", "1se"):
        model = CART(cv_rule=rule).fit(data[PREDICTORS], data["resp"])
        table = model.complexity_table_
        best = table.loc[table["cv_error"].idxmin()]
        row = table[table["cv_error"] <= best["cv_error"] + best["cv_se"] * (rule == "1se")].iloc[0]
        assert (row["chosen"], row["cp"], row["splits"] + 1) == (True, model.cp_, len(model.leaves()))


def test_noise_leaves_the_weights_near_constant():
    rng = np.random.default_rng(0)
    standard_deviations = []
    for seed in range(30):
        X, _, w = simulate_mixed_sample(seed, 1000)
        standard_deviations.append(CART().fit(X, rng.random(1000) < 0.6, w).propensity_.std())
    assert np.median(standard_deviations) < 1e-12
    assert np.mean(standard_deviations) < 0.015


def test_result_is_independent_of_n_jobs_weight_scale_and_zero_weight_cases():
    X, y, w = simulate_mixed_sample(1, 1200)
    is_included = np.arange(1200) % 5 > 0
    fit = CART(n_jobs=2).fit(X, y, 1000 * w * is_included)
    subset_fit = CART(n_jobs=1).fit(X[is_included], y[is_included], w[is_included])
    assert fit.propensity_[is_included] == pytest.approx(subset_fit.propensity_)
    pd.testing.assert_frame_equal(fit.complexity_table_, subset_fit.complexity_table_)


def test_a_replicate_has_larger_leaves_and_accepts_a_constant_outcome():
    X, y, _ = simulate_mixed_sample(2, 600)
    find_leaves = CART(cp=0).fit(X, y).make_leaf_finder(Features.from_frame(X), refit_trees=True)
    assert np.bincount(find_leaves(ReplicateTrainingData(y, np.ones(600), 1, cases_per_effective=3.0))).min() >= 21
    assert (
        not CART()
        .fit(X, y)
        .make_leaf_finder(Features.from_frame(X), refit_trees=True)(ReplicateTrainingData(y, y, 1))
        .any()
    )


@pytest.mark.parametrize("large_weight", [1e9, 1e20])
def test_an_extreme_weight_keeps_propensities_between_0_and_1(large_weight):
    X, y, w = simulate_mixed_sample(4, 500)
    w[3] = large_weight
    propensity = CART().fit(X, y, w).propensity_
    assert ((propensity > 0) & (propensity < 1)).all()


def test_two_cases_and_a_constant_column_fit():
    assert CART().fit(pd.DataFrame({"x": [1.0, 1.0], "gap": np.nan}), [0, 1]).propensity_.tolist() == [0.5, 0.5]


def test_weighting_with_replicates_preserves_the_total():
    data = simulate_survey()
    assert run_weighting(data, model=CART(), method="inverse", replicates=5).weights["weight"].sum() == pytest.approx(
        1200
    )


@pytest.mark.parametrize(
    "parameters",
    [{"cp": -1}, {"cp": "x"}, {"min_cp": 2}, {"n_folds": 1}, {"cv_rule": "best"}, {"loss": "gini"}, {"max_depth": 0}],
)
def test_invalid_parameters_are_named_in_the_error(parameters):
    with pytest.raises(nr.InputError, match=f"CART's {next(iter(parameters))} must"):
        CART(**parameters).check_parameters()
