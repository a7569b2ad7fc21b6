import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from nonresponse.evaluation.metrics import compute_auc, compute_reliability_table


@given(st.integers(0, 10_000))
def test_auc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(8, size=50) / 8
    is_positive = np.arange(50) % 3 == 0
    weights = rng.random(50)
    assert compute_auc(scores, is_positive, weights) == pytest.approx(
        roc_auc_score(is_positive, scores, sample_weight=weights)
    )


def test_identical_cases_count_as_tied(data):
    is_positive = data["resp"].to_numpy() == 1
    patterns = (data["sex"] == "female").to_numpy(int)
    assert compute_auc(patterns - is_positive / 100, is_positive, np.ones(1200), patterns) == pytest.approx(
        roc_auc_score(is_positive, patterns)
    )


def test_true_propensities_are_calibrated(data):
    bins = compute_reliability_table(data["true_p"].to_numpy(), data["resp"].to_numpy() == 1, np.ones(1200))
    assert bins["cases"].sum() == 1200
    assert bins["observed"].to_numpy() == pytest.approx(bins["predicted"], abs=0.13)
