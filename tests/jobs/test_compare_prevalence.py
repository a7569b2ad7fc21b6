"""Thresholds assume the observed prevalence unless one is given."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nonresponse as nr

JOB = {"response": "responded", "predictors": "x", "models": "logit", "folds": 3, "replicates": 0}


def make_sample(intercept):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    propensity = expit(intercept + 0.8 * x)
    return pd.DataFrame({"x": x, "propensity": propensity, "responded": (rng.random(len(x)) < propensity) * 1})


def get_optimal_row(result):
    return result.thresholds.set_index("rule").loc["optimal"]


def test_default_threshold_beats_flagging_everybody_at_55_percent_nonresponse(tmp_path):
    sample = make_sample(-0.23)
    nonresponse_rate = 1 - sample["responded"].mean()
    result = nr.compare(sample, **JOB)
    assert result.settings.prevalence == pytest.approx(nonresponse_rate, abs=0.001) == pytest.approx(0.55, abs=0.02)
    assert get_optimal_row(result)["accuracy"] > nonresponse_rate + 0.05
    flagged = nr.predict(result.save(tmp_path / "out"), sample).predictions["flagged"]
    assert flagged.mean() == pytest.approx(nonresponse_rate, abs=0.08)
    assert "prevalence" not in (tmp_path / "out" / "job.toml").read_text()


def test_given_prevalence_is_used_and_stored(tmp_path):
    result = nr.compare(make_sample(-0.23), **JOB, prevalence=0.1)
    assert get_optimal_row(result)["flagged"] < 0.3
    result.save(tmp_path / "out")
    assert tomllib.loads((tmp_path / "out" / "job.toml").read_text())["prevalence"] == 0.1


def test_observed_prevalence_is_weighted():
    sample = make_sample(1.0)
    sample["weight"] = np.where(sample["responded"], 1.0, 8.0)
    prevalence = np.average(1 - sample["responded"], weights=sample["weight"])
    result = nr.compare(sample, **JOB, base_weight="weight")
    assert result.settings.prevalence == pytest.approx(prevalence, abs=0.001)
    columns = (sample["responded"], sample["propensity"], sample["weight"])
    default, given, paper = (nr.assess(*columns, prevalence=value).classification for value in (None, prevalence, 0.1))
    assert default["threshold"] == given["threshold"] < paper["threshold"]


def test_assess_refuses_a_class_without_weight():
    with pytest.raises(nr.InputError, match="sample_weight"):
        nr.assess([0, 1, 1], [0.2, 0.6, 0.7], [0, 1, 1])
