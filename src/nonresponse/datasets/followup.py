"""Simulate a survey whose nonrespondents are subsampled and followed up."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nonresponse.datasets.survey import simulate_population

_BASE_WEIGHT = 100.0
_SUBSAMPLING_INTERVAL = 3


def simulate_followup_survey(size: int, seed: int) -> pd.DataFrame:
    """Return a sample in which response in phase 1 depends on income itself, which no predictor can correct."""
    rng = np.random.default_rng([seed, 31])
    sample = simulate_population(size, rng)
    log_income = np.log(sample["income"])
    responded_first = rng.random(size) < expit(logit(sample.pop("propensity")) + 1.5 * (log_income - log_income.mean()))
    open_rows = rng.permutation(np.flatnonzero(~responded_first))
    selected_rows = open_rows[::_SUBSAMPLING_INTERVAL]
    followup_weight = np.full(size, np.nan)
    followup_weight[open_rows] = 0
    followup_weight[selected_rows] = len(open_rows) / len(selected_rows)
    followup_propensity = expit(0.6 + 0.02 * (sample["age"] - 45) + 0.5 * (sample["tenure"] == "owns"))
    responded = responded_first | ((followup_weight > 0) & (rng.random(size) < followup_propensity))

    outcomes = ["income", "smoker", "health"]
    design = {
        "id": [f"{index + 1:07d}" for index in range(size)],
        "responded": responded.astype(int),
        "base_weight": _BASE_WEIGHT,
        "followup_weight": followup_weight,
    }
    answers = sample[outcomes].where(responded, axis=0)
    return pd.concat([pd.DataFrame(design), sample.drop(columns=outcomes), answers], axis=1)
