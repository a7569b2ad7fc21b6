import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees import binning, forest_kernel
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.models.trees.ensemble import DISTINCT_PER_DRAW, ForestParams, ForestTrainingData, grow_forest

from support import PREDICTORS, simulate_survey


def compute_draw_counts(seed, case_count):
    with np.errstate(over="ignore"):
        words = [
            int(forest_kernel.hash_counter.py_func(seed + np.uint64(case - case % 4))) for case in range(case_count)
        ]
    return np.array([forest_kernel.DRAW_COUNT_TABLE[word >> 16 * (case % 4) & 4095] for case, word in enumerate(words)])


def iter_all_splits(codes, is_ordered):
    """Yield every subset of a categorical column, or every threshold with missing values on either side."""
    present_codes = np.unique(codes)
    if is_ordered:
        for cut in present_codes:
            yield from ((codes <= cut), (codes <= cut) & (codes > 0))
    else:
        for subset in range(2 ** (len(present_codes) - 1)):
            yield np.isin(codes, [code for index, code in enumerate(present_codes) if subset >> index & 1])


def compute_reference_error(binned, y, weights, rows, min_split_size):
    """Return the squared error of a greedy tree that is grown by exhaustive search."""

    def compute_error(child_rows):
        return np.sum(
            weights[child_rows] * (y[child_rows] - np.average(y[child_rows], weights=weights[child_rows])) ** 2
        )

    splits = [
        (rows[left], rows[~left])
        for codes, is_ordered in zip(binned.codes, binned.is_ordered, strict=True)
        for left in iter_all_splits(codes[rows], is_ordered)
        if left.any() and not left.all()
    ]
    if len(rows) < min_split_size or not splits:
        return compute_error(rows)
    best = min(splits, key=lambda children: sum(map(compute_error, children)))
    return sum(compute_reference_error(binned, y, weights, child_rows, min_split_size) for child_rows in best)


@given(st.integers(0, 10_000))
def test_kernel_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "number": np.where(rng.random(120) < 0.2, np.nan, rng.integers(9, size=120)),
            "other": rng.integers(12, size=120),
            "category": rng.choice(list("abcde"), 120),
        }
    )
    features = Features.from_frame(frame)
    binned = FeatureBinner.from_features(features).transform(features)
    y = rng.normal(size=120)
    weights = rng.uniform(1, 3, 120)
    seeds = np.array([seed], np.uint64)
    training = ForestTrainingData(binned, y, weights)
    training.chance_gain[:] = 0
    oob_sums, (trees,) = training.grow_trees(ForestParams(1, 3, 15 / DISTINCT_PER_DRAW - 1e-6), seeds, keep_trees=True)
    draw_counts = compute_draw_counts(seeds[0], 120)
    fitted = training.unscale_targets(trees.sum_leaf_values(binned))
    expected = compute_reference_error(binned, y, weights * draw_counts, np.flatnonzero(draw_counts), 15)
    assert np.sum(weights * draw_counts * (y - fitted) ** 2) == pytest.approx(expected, rel=1e-4)
    assert (oob_sums[:, 1] == (draw_counts == 0)).all()
    assert (training.target_offset + training.target_scale * oob_sums[:, 0])[draw_counts == 0] == pytest.approx(
        fitted[draw_counts == 0]
    )


def test_result_is_independent_of_n_jobs(data):
    fits = [nr.Forest(120, n_jobs=n_jobs).fit(data[PREDICTORS], data["resp"]) for n_jobs in (1, 2, 5)]
    for fit in fits[1:]:
        assert np.array_equal(fit.propensity_, fits[0].propensity_)
        assert np.array_equal(fit.predict_proba(data), fits[0].predict_proba(data))


def test_is_as_accurate_as_scikit_learn():
    data = simulate_survey(3000)
    propensity = nr.Forest(300, max_features=2, min_samples_split=150).fit(data[PREDICTORS], data["resp"]).propensity_
    X = data[PREDICTORS].apply(lambda column: pd.factorize(column, sort=True)[0])
    reference = RandomForestRegressor(300, max_features=2, min_samples_split=95, oob_score=True, random_state=0)
    assert np.std(propensity - data["true_p"]) < 1.05 * np.std(
        reference.fit(X, data["resp"]).oob_prediction_ - data["true_p"]
    )


def test_every_level_of_a_high_cardinality_column_is_learned():
    level = np.arange(9000) % 300
    X = pd.DataFrame({"area": level.astype(str)})
    model = nr.Forest(40, min_samples_split=2).fit(X, level % 3 == 0)
    assert np.abs(model.propensity_ - (level % 3 == 0)).max() < 0.01
    assert (model.predict(X) == (level % 3 == 0)).all()


def test_votes_are_fractions_of_the_trees(data):
    votes = nr.Forest(10, vote=True).fit(data[PREDICTORS], data["resp"]).predict_proba(data)[:, 1] * 20
    assert np.abs(votes - votes.round()).max() < 0.011


def test_leaves_are_small_for_a_sharp_signal_and_large_for_noise():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    sharp = nr.Forest(25).fit(X, (X * 4).astype(int).sum(axis=1) % 2)
    noise = nr.Forest(25).fit(X, rng.random(3000) < 0.5)
    assert sharp.min_samples_split_ < 30 < 100 < noise.min_samples_split_


def test_regression_predicts_zero_weight_cases(data):
    features = Features.from_frame(data[PREDICTORS])
    training = ForestTrainingData(
        FeatureBinner.from_features(features).transform(features),
        data["y"].fillna(0).to_numpy(),
        data["resp"].to_numpy(float),
    )
    predicted = grow_forest(training, ForestParams(100, 2, 40), 0, 1)[0]
    expected = 20 + 0.2 * data["age"] + 3 * (data["sex"] == "female")
    assert np.std((predicted - expected)[data["resp"] == 0]) < 1


def test_a_point_mass_leaves_bins_for_the_other_values():
    features = Features.from_frame(pd.DataFrame({"income": np.append(np.zeros(9000), np.arange(1, 1001))}))
    assert 55 <= len(FeatureBinner.from_features(features).edges[0]) <= 62


def test_sorting_many_cases_for_the_cache_changes_no_prediction(monkeypatch):
    """Groups are drawn by their index, so the bootstrap samples do not depend on the order of the cases."""
    data = simulate_survey()
    features = Features.from_frame(data[PREDICTORS])
    cases = TrainingData.from_weights(data["resp"].to_numpy(float), data["w"].to_numpy(), np.arange(len(data)) // 2)
    unsorted_propensity = nr.Forest(30).fit_encoded(features, cases).propensity_
    monkeypatch.setattr(binning, "_MAX_UNSORTED_CASES", 100)
    assert (nr.Forest(30).fit_encoded(features, cases).propensity_ == unsorted_propensity).all()
