import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_expit, logsumexp

import nonresponse as nr

from support import PREDICTORS, find_findings, run_command, run_weighting, simulate_survey

TRUE_PRIOR = pd.DataFrame(
    {
        "variable": ["(Intercept)", "age", "sex"],
        "level": ["", "", "male"],
        "reference": ["", "", "female"],
        "mean": [-0.7, 0.03, -0.6],
        "sd": [0.3, 0.004, 0.15],
    }
)


def fit_model(data, prior=TRUE_PRIOR, columns=("age", "sex"), **parameters):
    return nr.BayesLogit(prior, **parameters).fit(data[list(columns)], data["resp"])


def test_the_posterior_and_waic_agree_with_a_long_metropolis_run():
    data = simulate_survey(300)
    rng = np.random.default_rng(0)
    prior = nr.Prior.of(TRUE_PRIOR.assign(mean=[0, 0.02, 0]), [[1, -0.6, 0], [-0.6, 1, 0.2], [0, 0.2, 1]])
    model = fit_model(data, prior, strength=1)
    signed_matrix = np.column_stack([np.ones(300), data["age"], data["sex"] == "male"]) * (
        2 * data[["resp"]].to_numpy() - 1
    )

    def compute_log_density(coefficients):
        deviation = coefficients - prior.mean
        return (
            log_expit(coefficients @ signed_matrix.T).sum(axis=1)
            - np.sum(deviation @ np.linalg.inv(prior.covariance) * deviation, axis=1) / 2
        )

    chains = np.tile(prior.mean, (200, 1))
    draws = []
    current_density = compute_log_density(chains)
    for step in range(600):
        proposal = chains + rng.multivariate_normal(np.zeros(3), prior.covariance / 2, 200)
        proposal_density = compute_log_density(proposal)
        accepted = np.log(rng.random(200)) < proposal_density - current_density
        chains = np.where(accepted[:, None], proposal, chains)
        current_density = np.where(accepted, proposal_density, current_density)
        if step >= 200 and step % 5 == 0:
            draws.append(chains)
    draws = np.concatenate(draws)
    summary = model.summary()
    assert (np.abs(summary["coef"] - draws.mean(axis=0)) / summary["se"]).max() < 0.06
    assert summary["se"].to_numpy() == pytest.approx(draws.std(axis=0), rel=0.03)
    log_likelihoods = log_expit(draws @ signed_matrix.T)
    assert model.waic_ == pytest.approx(
        -2 * np.sum(logsumexp(log_likelihoods, axis=0, b=1 / len(log_likelihoods)) - log_likelihoods.var(axis=0)),
        abs=0.2,
    )
    expected_limits = np.quantile(1 / (1 + np.exp(-draws @ np.abs(signed_matrix[0]))), [0.025, 0.975])
    assert model.predict_interval(data[:1]).iloc[0, 1:].to_numpy() == pytest.approx(expected_limits, abs=0.005)


def test_a_vague_prior_gives_maximum_likelihood(data):
    expected = nr.Logit().fit(data[PREDICTORS], data["resp"]).summary()
    actual = fit_model(data, None, PREDICTORS, weak_sd=1000).summary()
    assert actual[["coef", "se"]].to_numpy() == pytest.approx(expected[["coef", "se"]].to_numpy(), abs=1e-5)


@pytest.mark.parametrize("strength", [1, "auto"])
def test_fit_is_invariant_to_both_reference_levels(data, strength):
    data = data[:150]
    rows = {
        "variable": "region",
        "level": ["north", "south", "west"],
        "reference": "east",
        "mean": [0.5, -0.2, 0.1],
        "sd": 0.2,
    }
    prior = nr.Prior.of(pd.DataFrame(rows))
    contrasts = np.array([[-1, 0, 0], [-1, 1, 0], [-1, 0, 1]])
    covariance = contrasts @ prior.covariance @ contrasts.T
    sd = np.sqrt(covariance.diagonal())
    rows |= {"level": ["EAST", "south", "west"], "reference": "north", "mean": contrasts @ prior.mean, "sd": sd}
    restated = nr.Prior.of(pd.DataFrame(rows), covariance / np.outer(sd, sd))
    reordered = data.astype({"region": pd.CategoricalDtype(["west", "south", "north", "east"])})
    expected = fit_model(data, prior, PREDICTORS, strength=strength).propensity_
    assert fit_model(data, restated, PREDICTORS, strength=strength).propensity_ == pytest.approx(expected, abs=1e-6)
    assert fit_model(reordered, prior, PREDICTORS, strength=strength).propensity_ == pytest.approx(expected, abs=2e-3)


def test_prior_contrasts_apply_without_their_reference_level(data):
    prior = pd.DataFrame(
        {"variable": "region", "level": ["north", "south"], "reference": "moon", "mean": [2, 2.7], "sd": 0.001}
    )
    coefficients = fit_model(data, prior, PREDICTORS, strength=1).summary().set_index("level")["coef"]
    assert coefficients["south"] - coefficients["north"] == pytest.approx(0.7, abs=0.001)
    assert abs(coefficients["west"]) < 0.3


def test_sequential_updating_approximates_a_single_fit(data):
    first = fit_model(data[:600], None, PREDICTORS)
    sequential = fit_model(data[600:], first.posterior(), PREDICTORS, strength=1).summary()
    combined = fit_model(data, None, PREDICTORS).summary()
    assert (np.abs(sequential["coef"] - combined["coef"]) / combined["se"]).max() < 0.1
    assert sequential["se"].to_numpy() == pytest.approx(combined["se"].to_numpy(), rel=0.03)


def test_auto_strength_keeps_a_correct_prior_and_discounts_a_conflicting_one():
    data = simulate_survey(400)
    correct_fit = fit_model(data)
    conflicting_fit = fit_model(data, TRUE_PRIOR.assign(mean=-TRUE_PRIOR["mean"]))
    assert correct_fit.strength_ >= 0.5 and correct_fit.conflict_p_value_ > 0.05 and not correct_fit.get_findings()
    assert (
        conflicting_fit.strength_ <= 0.05
        and conflicting_fit.conflict_p_value_ < 1e-6
        and conflicting_fit.get_findings()[0].code == nr.FindingCode.PRIOR_CONFLICT
    )
    forced_fit = fit_model(data, TRUE_PRIOR.assign(mean=-TRUE_PRIOR["mean"]), strength=1)
    errors = [np.abs(model.propensity_ - data["true_p"]).mean() for model in (conflicting_fit, forced_fit)]
    assert errors[0] < 0.05 and errors[1] > 0.1 and correct_fit.waic_ < forced_fit.waic_


def test_the_command_weights_with_a_prior_and_repeats(sample_file, tmp_path, data):
    TRUE_PRIOR.to_csv(tmp_path / "prior.csv", index=False)
    job = "--response resp --predictors age,sex,region --model bayes --method inverse --replicates 3 --set strength=1"
    assert (
        run_command("weight", sample_file, *job.split(), "--prior", tmp_path / "prior.csv", "--out", tmp_path / "a")
        == 0
    )
    rerun = nr.run(tmp_path / "a")
    assert find_findings(rerun, nr.FindingCode.UNUSED_PRIOR_TERMS, "intercept")
    assert find_findings(rerun, nr.FindingCode.WEAK_PRIOR_USED, "'region'")
    assert rerun.model.propensity_ == pytest.approx(fit_model(data, TRUE_PRIOR, PREDICTORS, strength=1).propensity_)
    rerun.model.save(tmp_path / "model.zip")
    assert nr.load(tmp_path).prior.table.equals(rerun.model.prior_.table)
    with pytest.raises(nr.InputError, match='only to model="bayes"'):
        run_weighting(data, prior=TRUE_PRIOR)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (TRUE_PRIOR.assign(sd=0), "sd above 0"),
        (pd.concat([TRUE_PRIOR, TRUE_PRIOR]), "repeats a variable"),
        (TRUE_PRIOR.drop(columns="mean"), "no column 'mean'"),
        (TRUE_PRIOR.assign(variable=list("abc")), "Nothing in the prior fits"),
        ("absent.json", "Cannot read the prior"),
    ],
)
def test_invalid_prior_raises_input_error(data, prior, message):
    with pytest.raises(nr.InputError, match=message):
        fit_model(data, prior)


FORMAT_1 = {
    "kind": "nonresponse prior",
    "format": 1,
    "source": "an example",
    "terms": [
        {"variable": "age", "level": "", "mean": 0.03, "sd": 0.01, "n": None, "reference": ""},
        {"variable": "sex", "level": "male", "mean": -0.6, "sd": 0.2, "n": 12, "reference": "female"},
    ],
    "correlation": [[1, 0.5], [0.5, 1]],
}


def test_format_1_still_opens(tmp_path):
    (tmp_path / "prior.json").write_text(json.dumps(FORMAT_1), encoding="utf-8")
    prior = nr.Prior.load(tmp_path)
    assert (
        prior.covariance == pytest.approx(np.array([[1e-4, 1e-3], [1e-3, 0.04]]))
        and json.loads(prior.to_json()) == FORMAT_1
    )


@given(
    st.sampled_from([*FORMAT_1, *FORMAT_1["terms"][0]]), st.sampled_from([None, "x", -1, [], [[2]], {}, 1e308, True])
)
def test_a_damaged_file_gives_a_finite_fit_or_an_error(tmp_path_factory, key, value):
    damaged = json.loads(json.dumps(FORMAT_1))
    (damaged if key in damaged else damaged["terms"][1])[key] = value
    file = tmp_path_factory.mktemp("prior") / "prior.json"
    file.write_text(json.dumps(damaged), encoding="utf-8")
    try:
        assert np.isfinite(fit_model(simulate_survey(100), file).propensity_).all()
    except nr.InputError as error:
        assert "prior" in str(error)


def test_single_level_with_an_absent_reference_is_reported_as_unused(data):
    rows = {"variable": ["region", "age"], "level": ["north", ""], "reference": ["moon", ""], "mean": 0.03, "sd": 0.1}
    findings = fit_model(data, pd.DataFrame(rows), PREDICTORS).get_findings()
    (finding,) = [finding for finding in findings if finding.code == nr.FindingCode.UNUSED_PRIOR_TERMS]
    assert "region = north (its reference is absent)" in finding
