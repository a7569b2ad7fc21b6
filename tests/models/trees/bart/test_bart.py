import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.models.trees.bart.model import BART
from nonresponse.weighting.methods.stage_data import StageInput

from support import NHIS_CODES, PREDICTORS, load_survey, run_weighting, simulate_survey


def make_fast_bart(**parameters):
    return BART(**{"n_burn": 100, "n_draws": 300, "n_chains": 2} | parameters)


def simulate_sample(n=1000):
    rng = np.random.default_rng(3)
    X = pd.DataFrame({"u": rng.random(n), "v": rng.normal(size=n), "unrelated": rng.random(n)}).round(3)
    X = X.assign(kind=rng.choice(list("abcd"), n), sex=rng.choice(["female", "male"], n))
    truth = ndtr(0.7 * np.sin(5 * X["u"]) + 0.5 * X["v"] * (X["sex"] == "male") + 0.5 * (X["kind"] == "b"))
    return X, (rng.random(n) < truth).astype(int), truth


def load_nhis():
    data = load_survey("nhis2003_resp.csv")
    X = ("code " + data[NHIS_CODES].astype(str)).assign(age=data["age"].astype(float))
    return X, data["resp"].astype(int)


def simulate_noise(n=3000):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(n, 4))).assign(kind=rng.choice(list("abcd"), n))
    return X, rng.random(n) < 0.5


@pytest.fixture(scope="module")
def fitted_model():
    return BART().fit(*simulate_sample()[:2])


def load_dbarts_means(name):
    return np.array(json.loads(Path(__file__).with_name("test_bart_reference.json").read_text(encoding="utf-8"))[name])


def test_posterior_means_agree_with_dbarts(fitted_model):
    assert np.abs(fitted_model.posterior_mean_ - load_dbarts_means("simulated")).mean() < 0.02


def test_posterior_means_agree_with_dbarts_on_nhis():
    assert np.abs(BART().fit(*load_nhis()).posterior_mean_[::10] - load_dbarts_means("nhis")).mean() < 0.02


def test_intervals_cover_the_truth_and_match_predict_interval(fitted_model):
    X, _, truth = simulate_sample()
    assert truth.between(fitted_model.intervals_["ci_low"], fitted_model.intervals_["ci_high"]).mean() > 0.9
    intervals_95 = fitted_model.predict_interval(X)
    intervals_50 = fitted_model.predict_interval(X, level=0.5)
    assert intervals_95[["ci_low", "ci_high"]].to_numpy() == pytest.approx(
        fitted_model.intervals_[["ci_low", "ci_high"]], abs=1e-4
    )
    assert np.abs(intervals_95["mean"] - fitted_model.posterior_mean_).mean() < 0.01
    assert (
        (intervals_95["ci_low"] < intervals_50["ci_low"]) & (intervals_50["ci_high"] < intervals_95["ci_high"])
    ).all()
    assert fitted_model.predict_proba(X[7:8])[0, 1] == pytest.approx(intervals_95["mean"][7])
    with pytest.raises(nr.InputError, match="level"):
        fitted_model.predict_interval(X, level=95)


def test_inclusion_ranks_variables_and_trace_holds_log_likelihoods(fitted_model):
    shares = fitted_model.inclusion_.set_index("variable")["share"]
    assert shares.sum() == pytest.approx(1)
    assert shares["unrelated"] < min(shares["u"], shares["v"])
    y = simulate_sample()[1]
    p = fitted_model.posterior_mean_
    # A draw fits worse than the posterior mean, by about half the effective number of parameters.
    assert 0 < np.log(np.where(y, p, 1 - p)).sum() - fitted_model.trace_.to_numpy().mean() < 40
    assert fitted_model.trace_.shape == (1000, 4)


def test_warns_only_of_chains_that_are_too_short(fitted_model):
    assert not fitted_model.get_findings()
    (finding,) = BART(n_burn=0, n_draws=20).fit(*simulate_sample()[:2]).get_findings()
    assert finding.warning
    assert finding.code is nr.FindingCode.CHAINS_NOT_CONVERGED
    assert "n_draws=" in finding


@pytest.mark.parametrize("large_weight", [1, 10])
def test_leave_one_out_matches_refitting_without_the_case(large_weight):
    X, y, _ = simulate_sample(200)
    weights = np.where(np.arange(200) % 5 == 0, large_weight, 1.0)
    cases = range(0, 40, 5)
    model = make_fast_bart(n_estimators=20, n_draws=2000).fit(X, y, weights)
    refitted = [
        make_fast_bart(n_estimators=20, n_draws=1000).fit(X, y, weights * (np.arange(200) != case)).propensity_[case]
        for case in cases
    ]
    loo_error, in_sample_error = (
        np.abs(p[cases] - refitted).mean() for p in (model.propensity_, model.posterior_mean_)
    )
    assert loo_error < min(0.025, in_sample_error / 3)


def test_noise_gives_no_held_out_skill_and_near_constant_weights():
    X, y = simulate_noise()
    model = make_fast_bart().fit(X, y)
    assert roc_auc_score(y, model.propensity_) == pytest.approx(0.5, abs=0.04)
    weights = 1 / model.propensity_[y]
    assert weights.std() / weights.mean() < 0.12
    assert weights.sum() == pytest.approx(len(y), rel=0.02)


def test_a_case_drawn_twice_does_not_leak_its_response():
    X, y = simulate_noise()
    refit = make_fast_bart().fit(X, y).make_replicate_refitter(Features.from_frame(X), refit_trees=True)
    excess_aucs = []
    for replicate_index in range(5):
        counts = np.random.default_rng(replicate_index).poisson(1, len(y)).astype(float)
        propensity = refit(StageInput(counts, counts, y, counts, replicate_index).get_training_data())
        excess_aucs.append(roc_auc_score(y[counts > 1], propensity[counts > 1]) - 0.5)
    assert abs(np.mean(excess_aucs)) < 0.04


def test_weights_act_as_frequencies():
    group = np.arange(4000) % 2
    y = np.arange(4000) // 2 % 2
    weights = np.where(group == y, 3.0, 1.0)
    model = make_fast_bart().fit(pd.DataFrame({"group": group}), y, weights)
    assert model.posterior_mean_ == pytest.approx(np.where(group, 0.75, 0.25), abs=0.005)


def test_weights_correct_response_based_sampling():
    X, y, truth = simulate_sample(8000)
    is_sampled = (y == 1) | (np.arange(8000) % 3 == 0)
    model = make_fast_bart().fit(X[is_sampled], y[is_sampled], np.where(y[is_sampled], 1, 3))
    assert abs((model.propensity_ - truth[is_sampled]).mean()) < 0.015
    assert np.abs(model.propensity_ - truth[is_sampled]).mean() < 0.05


def test_zero_weight_cases_do_not_affect_the_fit():
    X, y, _ = simulate_sample(300)
    weights = np.arange(300) % 3
    first, second = (
        make_fast_bart().fit(X, response, weights).propensity_ for response in (y, np.where(weights, y, 1 - y))
    )
    assert first == pytest.approx(second)


def test_result_is_independent_of_n_jobs_and_weight_scale():
    data = simulate_survey(500)
    first, second = (
        make_fast_bart(n_jobs=n_jobs).fit(data[PREDICTORS], data["resp"], data["w"] * scale)
        for n_jobs, scale in ((1, 1), (2, 1000))
    )
    assert np.array_equal(first.propensity_, second.propensity_)


def test_learns_a_category_of_a_thousand_levels():
    rng = np.random.default_rng(0)
    level = rng.integers(1000, size=20_000)
    rates = rng.uniform(0.2, 0.9, 1000)
    X = pd.DataFrame({"area": level.astype(str), "x": rng.random(20_000)})
    y = rng.random(20_000) < rates[level]
    model = make_fast_bart(n_estimators=20, n_draws=100, n_kept=20).fit(X, y)
    assert np.corrcoef(model.propensity_, rates[level])[0, 1] > 0.85
    assert np.corrcoef(model.predict_proba(X)[:, 1], model.posterior_mean_)[0, 1] > 0.98


def test_missingness_is_a_predictor():
    X, y = simulate_noise(1000)
    is_missing = ~y & (np.arange(1000) % 2 == 0) | (np.arange(1000) % 20 == 0)
    X[0] = X[0].mask(is_missing)
    propensity = make_fast_bart().fit(X, y).propensity_
    assert propensity[is_missing].mean() < 0.15 < 0.6 < propensity[~is_missing].mean()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.sampled_from([0.0, 1.0, np.nan]), st.sampled_from([1, 1e9]), st.integers(1, 30))
def test_tiny_and_degenerate_samples_fit(n, spread, large_weight, n_kept):
    X = pd.DataFrame({"x": np.arange(n) * spread, "same": "a"})
    y = np.arange(n) % 2
    model = BART(5, 2, 4, 1 + n % 3, n_kept).fit(X, y, np.r_[large_weight, np.ones(n - 1)])
    for values in (model.propensity_, model.intervals_.to_numpy(), model.predict_proba(X)):
        assert ((values > 0) & (values < 1)).all()
    assert np.isfinite(model.diagnostics_[["r_hat", "ess"]].to_numpy()).all()


@pytest.mark.parametrize(
    "parameters", [{"n_estimators": 0}, {"n_draws": 3}, {"n_burn": -1}, {"base": 1}, {"k": "2"}], ids=str
)
def test_invalid_parameters_are_named_in_the_error(parameters):
    with pytest.raises(nr.InputError, match=f"BART's {next(iter(parameters))} must be"):
        BART(**parameters).fit(*simulate_noise(20))


def test_weighted_estimate_is_within_two_standard_errors_of_the_truth():
    data = simulate_survey()
    estimate = run_weighting(
        data, model=make_fast_bart(), method="inverse", outcomes=["y"], replicates=10
    ).estimates.iloc[0]
    assert abs(estimate["estimate"] - data["true_y"].mean()) < 2 * estimate["se"] < 0.7


if __name__ == "__main__":
    for name, (X, y, *_) in {"simulated": simulate_sample(), "nhis": load_nhis()}.items():
        X.assign(resp=y).to_csv(Path(sys.argv[1]) / f"{name}.csv", index=False)
