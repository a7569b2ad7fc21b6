"""The weights to a reference, against independent implementations and known values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import nonresponse as nr
from nonresponse.models.registry import make_model

from reference_inputs import DESIGN, simulate_reference, simulate_sample, weight_to_reference
from support import QUICK, find_findings, get_replicate_matrix, load_survey

MODELS = [
    "stack",
    "logit",
    "probit",
    "stepwise",
    "bayes",
    "cart",
    "ctree",
    "chaid",
    "mob",
    "forest",
    "boosting",
    "bart",
]


def test_inverse_weights_are_the_odds_of_an_independent_logit():
    sample = simulate_sample()
    reference = simulate_reference()
    stacked = pd.get_dummies(pd.concat([sample, reference])[["age", "sex", "region"]], drop_first=True).astype(float)
    effective_size = reference["w"].sum() ** 2 / (reference["w"] ** 2).sum()
    weights = np.append(np.ones(len(sample)), reference["w"] * effective_size / reference["w"].sum())
    is_sample = np.arange(len(stacked)) < len(sample)
    logit = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(stacked, is_sample, weights)
    odds = np.exp(-logit.decision_function(stacked[is_sample]))
    result = weight_to_reference(method="inverse", max_factor=np.inf)
    np.testing.assert_allclose(result.weights["weight"], odds * reference["w"].sum() / odds.sum(), rtol=1e-5)


def test_cells_are_poststratification_to_the_reference():
    sample = simulate_sample()
    totals = simulate_reference().groupby(["sex", "region"])["w"].sum()
    expected = sample.join((totals / sample.groupby(["sex", "region"]).size()).rename("expected"), ["sex", "region"])
    result = weight_to_reference(method="cells", predictors="sex,region")
    np.testing.assert_allclose(result.weights["weight"], expected["expected"])


@pytest.mark.parametrize("model", MODELS)
def test_every_model_meets_the_reference_totals_and_removes_the_bias(model):
    estimator = make_model(model, QUICK.get(model, {}), 0, 1)
    result = weight_to_reference(model=estimator, outcomes="y", balance_on="none", replicates=4, **DESIGN)
    assert result.weights["weight"].sum() == pytest.approx(simulate_reference()["w"].sum())
    assert result.reference.table["gap_after"].abs().max() < 1e-5
    assert abs(result.estimates["estimate"][0] - 31.2) < 0.5 < abs(result.unadjusted["estimate"][0] - 31.2)
    assert result.estimates["se"][0] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"model": None, "set": {"n_estimators": 30}},
        {"model": None, "set": {"n_estimators": 30}, "refit": "all"},
        {"model": "forest", "method": "inverse", "set": {"n_estimators": 30}, "shift": True},
        {"method": "classes"},
        {"method": "classes", "class_cuts": "width"},
        {"model": "cart", "method": "cells"},
    ],
    ids=str,
)
def test_every_method_reduces_the_bias(settings):
    result = weight_to_reference(outcomes="y", replicates=2, **settings)
    assert abs(result.estimates["estimate"][0] - 31.2) < abs(result.unadjusted["estimate"][0] - 31.2)
    np.testing.assert_allclose(get_replicate_matrix(result).sum(axis=0), simulate_reference()["w"].sum(), rtol=0.05)


def test_group_that_is_overrepresented_many_times_is_weighted_down():
    sample = pd.DataFrame({"member": ["yes"] * 450 + ["no"] * 150})
    population = pd.DataFrame({"member": ["yes", "no"], "w": [500, 9500]})
    result = weight_to_reference(sample, population, predictors="member", reference_variance="none")
    np.testing.assert_allclose(result.weights["weight"][[0, 599]], [500 / 450, 9500 / 150], rtol=1e-5)
    assert find_findings(result, nr.FindingCode.POOR_OVERLAP, "member = yes")


def test_population_counts_give_the_weights_of_the_population_rows():
    rows = simulate_reference(3000)[["sex", "region"]]
    counts = rows.value_counts().rename("w").reset_index()
    settings = {"predictors": "sex,region", "reference_variance": "none", "method": "inverse"}
    from_rows = weight_to_reference(reference=rows, reference_weight=None, **settings)
    from_counts = weight_to_reference(reference=counts, **settings)
    np.testing.assert_allclose(from_counts.weights["weight"], from_rows.weights["weight"], rtol=0.01)


def test_estimates_are_invariant_to_the_scale_of_either_weight():
    sample = simulate_sample().assign(base=lambda frame: 1 + frame.index % 3)
    reference = simulate_reference()
    settings = {"outcomes": "y", "replicates": 8, "base_weight": "base", "balance_on": "none"}
    original = weight_to_reference(sample, reference, **settings)
    scaled = weight_to_reference(sample.eval("base = base * 77"), reference.eval("w = w * 1000"), **settings)
    np.testing.assert_allclose(scaled.estimates[["estimate", "se"]], original.estimates[["estimate", "se"]], rtol=1e-4)
    np.testing.assert_allclose(scaled.weights["weight"], 1000 * original.weights["weight"], rtol=1e-5)


def test_domains_that_the_reference_holds_are_balanced():
    sample = simulate_sample().assign(device=lambda frame: np.where(frame.index % 2, "phone", "laptop"))
    result = weight_to_reference(sample, predictors="age,sex", outcomes="y", by="region,device")
    assert result.settings.balance_within == ["region"]
    assert find_findings(result, nr.FindingCode.DOMAIN_NOT_BALANCED, "device")
    expected = simulate_reference().groupby("region")["w"].sum()
    np.testing.assert_allclose(result.weights["weight"].groupby(sample["region"]).sum(), expected, rtol=1e-6)
    with pytest.raises(nr.InputError, match="In the reference: There is no column 'device'"):
        weight_to_reference(sample, balance_within="device")


def test_totals_and_trimming_follow_the_reference_in_every_replicate():
    result = weight_to_reference(totals={"sex": {"female": 600, "male": 400}}, trim=2.5, replicates=6)
    assert list(result.factors)[-4:] == ["reference", "calibration", "trimming", "weight"]
    weights = result.weights["weight"]
    assert weights.max() <= 2.5 * weights.mean() * (1 + 1e-6)
    np.testing.assert_allclose(simulate_sample()["female"] @ get_replicate_matrix(result), 600, rtol=1e-6)
    assert find_findings(result, nr.FindingCode.RESIDUAL_IMBALANCE, "sex = female")


def test_pipeline_with_the_step_equals_the_options():
    pipeline = nr.WeightingPipeline([nr.ReferenceAdjustment(model="logit")])
    actual = weight_to_reference(pipeline=pipeline, replicates=4)
    pd.testing.assert_frame_equal(actual.replicates, weight_to_reference(replicates=4).replicates)
    with pytest.raises(nr.InputError, match="ReferenceAdjustment among the steps"):
        weight_to_reference(pipeline=nr.WeightingPipeline([nr.Trimming(3)]))
    with pytest.raises(nr.InputError, match="needs reference="):
        nr.weight(simulate_sample(), pipeline=pipeline)


def test_polish_register_agrees_with_nonprobsvy():
    # nonprobsvy's doubly robust estimate is 0.7033, with a standard error of 0.0119.
    result = nr.weight(
        load_survey("poland_admin.csv.gz"),
        reference=load_survey("poland_jvs.csv.gz"),
        reference_weight="weight",
        predictors="region,private,nace,size",
        outcomes="single_shift",
        jobs=1,
    )
    row = result.estimates.iloc[-1]
    assert row["estimate"] == pytest.approx(0.7033, abs=0.01)
    assert 0.0100 < row["se"] < 0.0130
