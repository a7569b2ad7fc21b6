"""Balance within domains, on simulated samples in which two groups respond in opposite ways."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nonresponse as nr
from nonresponse.findings import FindingCode

from support import FEW_TREES, find_findings, run_weighting

JOB = {"predictors": ["group", "skill", "age"], "outcomes": "y", "set": FEW_TREES}


def simulate_opposite_groups(seed=0, case_count=1500):
    rng = np.random.default_rng(seed)
    skill, age, noise = rng.normal(size=(3, case_count))
    group = rng.choice(["a", "b"], case_count)
    responded = rng.random(case_count) < expit(0.2 + 0.35 * np.where(group == "a", skill, -skill))
    complete = skill + 0.3 * age + noise
    columns = {"group": group, "skill": skill, "age": age, "resp": responded * 1, "complete": complete}
    return pd.DataFrame(columns | {"y": np.where(responded, complete, np.nan)})


def compute_domain_errors(data, weights, column="complete"):
    """Return the errors of both groups' means, in standard errors of a simple random sample of their respondents."""
    return [
        (np.average(rows[column], weights=weights[rows.index]) - rows[column].mean())
        * np.sqrt(rows["resp"].sum() / rows[column].var())
        for _, rows in data.groupby("group")
    ]


def compute_bias(settings):
    """Return the bias of the two groups' means, which have opposite signs."""
    errors = []
    for seed in range(12):
        data = simulate_opposite_groups(seed)
        errors.append(compute_domain_errors(data, run_weighting(data, **JOB | settings).weights["weight"]))
    return abs(np.mean(errors, axis=0) @ [0.5, -0.5])


def test_default_weights_remove_the_bias_within_a_predictors_levels():
    assert compute_bias({"model": "logit", "method": "inverse", "set": {}}) > 1.8
    assert compute_bias({}) < 0.3


def test_margins_alone_remove_the_bias_within_a_domain_that_is_no_predictor():
    assert compute_bias({"predictors": ["skill", "age"], "by": "group", "model": "logit", "set": {}}) < 0.15


def test_a_named_domain_keeps_its_size_in_every_replicate():
    data = simulate_opposite_groups()
    job = JOB | {"predictors": ["skill", "age"], "balance_within": "group", "replicates": 4}
    replicates, complete = (run_weighting(frame, **job).replicates for frame in (data, data.assign(resp=1)))
    sizes = replicates.filter(like="rep_").groupby(data["group"][data["resp"] == 1].to_numpy()).sum()
    assert sizes.to_numpy() == pytest.approx(complete.filter(like="rep_").groupby(data["group"]).sum().to_numpy())


def test_without_outcomes_the_predictors_are_balanced_within_the_domain():
    data = simulate_opposite_groups()
    job = {"predictors": JOB["predictors"], "model": "logit"}
    plain, balanced = (
        run_weighting(data, **job, **extra).weights["weight"] for extra in ({}, {"balance_within": "group"})
    )
    assert (
        np.abs(compute_domain_errors(data, balanced, "skill")).max()
        < 1
        < np.abs(compute_domain_errors(data, plain, "skill")).min() / 2
    )


def test_balance_on_fixes_the_weights_whatever_the_domains():
    data = simulate_opposite_groups()

    def compute_weights(**settings):
        return run_weighting(data, **JOB, **settings).weights["weight"]

    assert compute_weights(by="group", balance_on="y").equals(compute_weights())
    assert compute_weights(by="group", balance_within="none").equals(compute_weights())
    assert compute_weights(by="group").equals(compute_weights(balance_within="group"))
    assert not compute_weights(by="group").equals(compute_weights())


def test_a_custom_pipeline_has_the_same_default_domains():
    data = simulate_opposite_groups()
    job = {"predictors": ["skill", "age"], "outcomes": "y", "by": "group"}
    pipeline = nr.WeightingPipeline([nr.NonresponseAdjustment(model="logit")])
    assert run_weighting(data, **job, pipeline=pipeline).weights.equals(
        run_weighting(data, **job, model="logit").weights
    )


@pytest.mark.parametrize("nonrespondent_value", [None, "no", "not asked"])
def test_an_answer_in_by_is_not_balanced_as_if_it_were_known_for_all(nonrespondent_value):
    data = simulate_opposite_groups()
    answers = pd.Series(np.where(data["age"] > 1.5, "yes", "no"))
    data["retired"] = answers.where(data["resp"] == 1, nonrespondent_value)
    result = run_weighting(data, **JOB, by=["retired", "group"])
    assert result.weights.equals(run_weighting(data, **JOB, by="group").weights)
    assert find_findings(result, FindingCode.DOMAIN_NOT_BALANCED, "'retired'")
    with pytest.raises(nr.InputError, match=r"known for nonrespondents too.*'retired'"):
        run_weighting(data, **JOB, balance_within="retired")


@pytest.mark.parametrize(("by", "expected"), [(["group"], ["group"]), ([], ["none"])])
def test_the_job_file_states_the_domains(tmp_path, by, expected):
    run_weighting(simulate_opposite_groups(), **JOB, by=by).save(tmp_path)
    assert tomllib.loads((tmp_path / "job.toml").read_text(encoding="utf-8"))["balance_within"] == expected


def test_balance_within_is_refused_for_other_methods():
    with pytest.raises(nr.InputError, match="balance_within= does not apply"):
        run_weighting(simulate_opposite_groups(), **JOB, method="inverse", balance_within="group")


@pytest.mark.parametrize(("settings", "limit"), [({"predictors": ["group", "age"]}, 0.3), ({"by": "group"}, 0.15)])
def test_panel_weights_are_balanced_within_arms(settings, limit):
    errors = []
    for seed in range(12):
        data = simulate_opposite_groups(seed).rename_axis("id").reset_index()
        waves = pd.concat([data.assign(wave=1, y=data["skill"]), data[data["resp"] == 1].assign(wave=2)])
        job = {
            "id": "id",
            "outcomes": "y",
            "predictors": ["age"],
            "models": "logit",
            "updating": "off",
            "replicates": 0,
        }
        weights = nr.panel(waves[["id", "wave", "group", "age", "y"]].reset_index(drop=True), **job | settings).weights
        errors.append(compute_domain_errors(data, weights["weight"].to_numpy()[-len(data) :]))
    assert abs(np.mean(errors, axis=0) @ [0.5, -0.5]) < limit


def test_an_answer_that_some_nonrespondents_gave_is_not_balanced():
    data = simulate_opposite_groups()
    has_answered = (data["resp"] == 1) | (np.random.default_rng(1).random(len(data)) < 0.15)
    data["agrees"] = np.where(has_answered & (data["complete"] > 0), "yes", "no")
    assert run_weighting(data, **JOB, by="agrees").weights.equals(run_weighting(data, **JOB).weights)


def test_a_domain_that_is_no_predictor_is_named_in_a_note():
    result = run_weighting(simulate_opposite_groups(), **JOB | {"predictors": ["skill"]}, by="group")
    assert find_findings(result, FindingCode.DOMAIN_ASSUMED_KNOWN, "'group'")


def test_a_domain_of_the_eligible_does_not_change_the_eligible_total():
    data = simulate_opposite_groups(case_count=200)
    data.loc[:59, "resp"] = [3] * 12 + [4] * 48
    data["group"] = data["group"].where(data["resp"] < 2)
    job = JOB | {"predictors": ["skill", "age"], "respondent": 1, "nonrespondent": 0, "unknown": 3, "ineligible": 4}
    plain, balanced = (run_weighting(data, **job, by=by).weights["weight"].sum() for by in ([], ["group"]))
    assert balanced == pytest.approx(plain, rel=0.01)


def test_a_predictor_is_not_balanced_at_a_stage_that_lacks_it():
    data = simulate_opposite_groups()
    data["contact"] = ((data["resp"] == 1) | (data.index % 2 == 0)) * 1
    job = JOB | {"predictors": ["skill", "group"], "stage": "contact", "stage_predictors": {"contact": ["skill"]}}
    plain, balanced = (run_weighting(data, **job, by=by).factors["contact"] for by in ([], ["group"]))
    assert balanced.equals(plain)


def test_a_numeric_predictor_with_many_values_can_be_in_by():
    data = simulate_opposite_groups(case_count=100).assign(age=np.arange(100) % 60)
    assert run_weighting(data, **JOB, by="age").weights.equals(run_weighting(data, **JOB).weights)


def test_a_panel_is_not_balanced_within_a_later_answer():
    data = simulate_opposite_groups().rename_axis("id").reset_index()
    data["agrees"] = np.where(data["y"] > 0, "yes", "no")
    waves = pd.concat([data.assign(wave=1, y=data["skill"]), data[data["resp"] == 1].assign(wave=2)], ignore_index=True)
    job = {"id": "id", "outcomes": "y", "items": "y", "models": "logit", "updating": "off", "replicates": 0}
    result = nr.panel(waves, **job, by="agrees")
    assert result.weights.equals(nr.panel(waves, **job).weights)
    assert result.settings.balance_within == ["none"]
    with pytest.raises(nr.InputError, match=r"known for nonrespondents too.*'agrees'"):
        nr.panel(waves, **job, balance_within="agrees")


@pytest.mark.parametrize("unit", [1e-170, 1e100])
def test_the_weights_do_not_depend_on_the_outcomes_unit(unit):
    data = simulate_opposite_groups(case_count=400)
    job = {"predictors": JOB["predictors"], "model": "logit", "balance_on": "y"}
    scaled = run_weighting(data.assign(y=data["y"] * unit), **job)
    assert scaled.weights["weight"].to_numpy() == pytest.approx(run_weighting(data, **job).weights["weight"], rel=1e-4)
