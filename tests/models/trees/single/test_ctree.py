import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from partykit_samples import SIZES, simulate_mixed_sample
from scipy import stats

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.single.ctree import CTree
from nonresponse.models.trees.single.mob import MOB
from nonresponse.weighting.methods.stage_data import StageInput

from support import NHIS_CODES, get_reference_value, load_survey

PARTYKIT = json.loads(Path(__file__).with_name("partykit.json").read_text(encoding="utf-8"))["samples"]
parametrize_ctree_and_mob = pytest.mark.parametrize("make_model", [CTree, lambda: MOB(["x"])], ids=["ctree", "mob"])


def assert_agrees(model, X, expected):
    leaves = model.leaves()
    assert sorted(leaves["cases"]) == expected["leaf_sizes"]
    assert model.root_p_values_.to_dict() == pytest.approx(expected["root_p_values"], rel=1e-8, abs=0)
    expected_propensities = expected["first_propensities"]
    # Compare rates, because a pure leaf's propensity is shrunk away from 0 and 1.
    assert leaves["response_rate"].to_numpy()[model.apply(X[: len(expected_propensities)]) - 1] == pytest.approx(
        expected_propensities
    )


def simulate_noise(rng, n=600):
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "incomplete": np.where(rng.random(n) < 0.2, np.nan, rng.integers(30, size=n)),
            "z": rng.normal(size=n),
            "kind": rng.choice(list("abcd"), n),
        }
    )
    return X, rng.random(n) < 0.6


def test_nhis_agrees_with_partykit():
    data = load_survey("nhis2003_resp.csv")
    X = data[NHIS_CODES].astype(str).assign(age=data["age"].astype(float))
    model = CTree().fit(X, data["resp"])
    expected = get_reference_value("nhis_ctree")
    assert_agrees(model, X, expected)
    assert model.propensity_[:10] == pytest.approx(expected["first_propensities"])


@pytest.mark.parametrize("seed", range(len(SIZES)))
def test_mixed_samples_agree_with_partykit(seed):
    X, y = simulate_mixed_sample(seed)
    assert_agrees(CTree().fit(X, y), X, PARTYKIT[seed]["ctree"])


def test_statistics_match_pearsons_up_to_the_divisor():
    X, y = simulate_noise(np.random.default_rng(0))
    p_values = CTree().fit(X[["x", "kind"]], y).root_p_values_
    n = len(y)
    pearson = stats.chi2_contingency(pd.crosstab(X["kind"], y)).statistic
    unadjusted = stats.chi2.sf([(n - 1) * np.corrcoef(X["x"], y)[0, 1] ** 2, pearson * (n - 1) / n], [1, 3])
    assert p_values.to_numpy() == pytest.approx(1 - (1 - unadjusted) ** 2)


@given(st.integers(0, 10_000), st.booleans(), st.integers(1, 30))
def test_the_split_is_the_best_allowed(seed, is_numeric, min_samples_leaf):
    rng = np.random.default_rng(seed)
    codes = rng.choice(6, 90, p=rng.dirichlet([2] * 6))
    weights = rng.uniform(1, 3, 90).astype(np.float32)
    y = rng.random(90) < rng.random(6)[codes]
    if is_numeric:
        column = np.where(codes == 0, np.nan, codes)
        sides = [side for cut in range(6) for side in (codes <= cut, (codes <= cut) & (codes > 0))]
    else:
        column = codes.astype(str)
        sides = [subset >> codes & 1 > 0 for subset in range(32)]

    def compute_within_error(left):
        parts = [side for side in (left, ~left) if side.any()]
        return sum(weights[side] @ (y[side] - np.average(y[side], weights=weights[side])) ** 2 for side in parts)

    X = pd.DataFrame({"z": column})
    model = CTree(alpha=1 - 1e-12, min_samples_leaf=min_samples_leaf, max_depth=1).fit(X, y, weights)
    allowed = [side for side in sides if min_samples_leaf <= side.sum() <= 90 - min_samples_leaf] or [codes >= 0]
    assert compute_within_error(model.apply(X) == 1) == pytest.approx(min(map(compute_within_error, allowed)), rel=1e-5)


@parametrize_ctree_and_mob
@pytest.mark.parametrize("kind", ["unequal", "by a predictor", "bootstrap"])
def test_weights_on_noise_rarely_give_a_split(make_model, kind):
    rng = np.random.default_rng(1)
    split_count = 0
    for _ in range(100):
        X, y = simulate_noise(rng)
        if kind == "bootstrap":
            counts = rng.multinomial(len(y), np.full(len(y), 1 / len(y))).astype(float)
            find_leaves = make_model().fit(X, y).make_leaf_finder(Features.from_frame(X), refit_trees=True)
            split_count += find_leaves(StageInput(counts, counts, y, counts, 0).get_training_data()).max() > 0
        else:
            weights = rng.lognormal(0, 1, len(y)) if kind == "unequal" else np.where(X["kind"] == "a", 10, 1)
            split_count += make_model().fit(X, y, weights).tree_.leaf_count > 1
    assert split_count <= 11


@parametrize_ctree_and_mob
def test_weight_scale_and_one_extreme_weight_cause_no_split(make_model):
    rng = np.random.default_rng(2)
    X, y = simulate_noise(rng)
    weights = rng.uniform(1, 4, len(y))
    assert make_model().fit(X, y, weights * 1000).root_p_values_.equals(make_model().fit(X, y, weights).root_p_values_)
    for outlier_index in range(5):
        assert make_model().fit(X, y, np.where(np.arange(len(y)) == outlier_index, 1e9, weights)).tree_.leaf_count == 1


@parametrize_ctree_and_mob
def test_missingness_can_be_selected_as_a_split(make_model):
    rng = np.random.default_rng(3)
    X, _ = simulate_noise(rng, 2000)
    model = make_model().fit(X, rng.random(2000) < np.where(X["incomplete"].isna(), 0.3, 0.7))
    assert list(model.leaves()["rule"]) == ["incomplete is present", "incomplete is missing"]


@parametrize_ctree_and_mob
def test_a_category_of_many_levels_is_split(make_model):
    rng = np.random.default_rng(4)
    level = rng.integers(200, size=12_000)
    X = pd.DataFrame({"x": rng.normal(size=12_000), "area": level.astype(str)})
    model = make_model().set_params(max_depth=1).fit(X, rng.random(12_000) < np.where(level % 2, 0.2, 0.8))
    assert pd.crosstab(model.apply(X), level % 2).to_numpy().min(axis=1).sum() == 0


@parametrize_ctree_and_mob
def test_tiny_and_constant_input_is_one_leaf(make_model):
    for n in (4, 100):
        model = make_model().fit(pd.DataFrame({"x": 1.0, "empty": np.nan, "kind": ["a"] * n}), [0, 1] * (n // 2))
        assert model.propensity_ == pytest.approx(0.5)
        assert model.root_p_values_.isna().all()


@pytest.mark.parametrize(
    "parameters", [{"alpha": 1}, {"min_samples_leaf": 0}, {"min_fraction_leaf": 0.6}, {"max_depth": "x"}]
)
def test_invalid_parameters_are_named_in_the_error(parameters):
    with pytest.raises(nr.InputError, match=next(iter(parameters))):
        CTree(**parameters).check_parameters()


def test_a_rounded_threshold_gives_the_same_partition():
    x = np.random.default_rng(0).normal(50, 10, 2000)
    tree = CTree(max_depth=1).fit(pd.DataFrame({"x": x}), x > 48.7)
    cut = tree.leaves()["rule"][0].removeprefix("x ≤ ")
    assert len(cut) <= 6 and ((x > float(cut)) == (x > 48.7)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("large_weight", [1e18, 1e60])
def test_importance_is_finite_when_respondents_have_all_the_weight(large_weight):
    features = Features.from_frame(pd.DataFrame({"x": np.arange(100.0)}))
    responded = np.arange(100.0) % 2
    cases = TrainingData.from_weights(responded, np.where(responded, large_weight, 1))
    assert np.isfinite(CTree().fit_encoded(features, cases).compute_native_importance(features, cases)).all()
