"""Simulated samples, and the real surveys when they lie beside the checkout."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nonresponse as nr
from nonresponse.cli.main import main
from nonresponse.models.registry import make_model

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
PREDICTORS = ["age", "sex", "region"]
NHIS_CODES = ["sex", "hisp", "marital", "parents_r", "educ_r", "race"]
FEW_TREES = {"n_estimators": 50}
RECIPES = {
    "default": {"set": FEW_TREES},
    "logit-inverse": {"model": "logit", "method": "inverse"},
    "probit-classes": {"model": "probit", "method": "classes"},
    "forest-inverse": {"model": "forest", "method": "inverse", "set": FEW_TREES},
    "cells": {"method": "cells"},
}
QUICK = {
    "stack": {"n_estimators": 100},
    "forest": {"n_estimators": 100},
    "boosting": {"learning_rate": 0.15},
    "bart": {"n_estimators": 20, "n_burn": 60, "n_draws": 100, "n_chains": 2},
}
every_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)


def get_shared_path(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return SHARED / name


def load_survey(name):
    return nr.read(get_shared_path(f"data/{name}"))


def get_reference_value(key):
    return json.loads(get_shared_path("reference/values.json").read_text(encoding="utf-8"))[key]


def simulate_survey(n=1200, seed=0):
    """Simulate a sample in which older people and women respond more, and differ in `y` and `smokes`."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, n)
    female = rng.random(n) < 0.5
    propensity = expit(-1.3 + 0.03 * age + 0.6 * female)
    responded = rng.random(n) < propensity
    y = 20 + 0.2 * age + 3 * female + rng.normal(0, 3, n)
    smokes = np.where(rng.random(n) < 0.5 - age / 250, "yes", "no")
    return pd.DataFrame(
        {
            "id": [f"{index:05d}" for index in range(n)],
            "resp": responded.astype(int),
            "age": age,
            "sex": np.where(female, "female", "male"),
            "region": rng.choice(["north", "south", "east", "west"], n),
            "w": rng.uniform(1, 4, n),
            "stratum": np.arange(n) % 6,
            "psu": np.arange(n) // 6 % 8,
            "y": np.where(responded, y, np.nan),
            "smokes": pd.Series(smokes).where(responded),
            "true_y": y,
            "true_p": propensity,
        }
    )


def make_fast_model(name):
    return make_model(name, QUICK.get(name, {}), 0, None)


def run_weighting(data, **settings):
    return nr.weight(data, **{"response": "resp", "predictors": PREDICTORS, "replicates": 0} | settings)


def get_replicate_matrix(result):
    return result.replicates.filter(regex=r"^rep_\d+$").to_numpy()


def find_findings(result, code, *values):
    """Return the findings with `code` whose message holds all `values`, such as column names and counts."""
    return [
        finding for finding in result.findings if finding.code == code and all(value in finding for value in values)
    ]


def run_command(*arguments):
    """Run the command in this process, and return its exit status."""
    with mock.patch.object(sys, "argv", ["nonresponse", *map(str, arguments)]), pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


CALL_CODES = {name: name for name in ("noncontact", "contact", "refusal", "appointment")}
CALLS = {
    "id": "id",
    "date": "date",
    "time": "hour",
    "result": "result",
    "complete": "interview",
    "ineligible": "vacant",
    **CALL_CODES,
}


def get_ess_settings(calls):
    """Return the settings that describe the ESS call records."""
    results = calls["result"].dropna().unique()
    outcomes = calls["outcome_no_interview"].dropna().unique()
    prefixes = {
        "complete": "Completed",
        "noncontact": "No contact",
        "final": "Address",
        "contact": ("Contact", "Other", "Partial"),
    }
    settings = {"id": "idno", "date": "date", "time": "hour", "result": "result,outcome_no_interview"}
    settings |= {kind: [code for code in results if code.startswith(prefix)] for kind, prefix in prefixes.items()}
    return settings | {"appointment": "Appointment", "refusal": [code for code in outcomes if "efusal" in code]}
