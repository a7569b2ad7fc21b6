"""Credible intervals for the propensities of new cases."""

from functools import partial
from typing import Protocol, runtime_checkable

import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.features import Features
from nonresponse.exceptions import InputError
from nonresponse.models.parameters import is_number
from nonresponse.models.unseen import Marginalizer

DEFAULT_CREDIBLE_LEVEL = 0.95


@runtime_checkable
class BayesianModel(Protocol):
    def make_marginalizer(self) -> Marginalizer: ...

    def summarize_posterior(self, features: Features, level: float) -> FloatArray: ...


def compute_intervals(model: BayesianModel, features: Features, level: float = DEFAULT_CREDIBLE_LEVEL) -> pd.DataFrame:
    """Return each case's `mean`, `ci_low` and `ci_high`. An unseen value gets their means over the training values."""
    if not (is_number(level, 0, 1) and 0 < level < 1):
        raise InputError(f"level must be above 0 and below 1, such as 0.95, not {level!r}.")
    summary = model.make_marginalizer().average(features, partial(model.summarize_posterior, level=level))
    return make_interval_frame(*summary)


def make_interval_frame(mean: FloatArray, low: FloatArray, high: FloatArray) -> pd.DataFrame:
    return pd.DataFrame({"mean": mean, "ci_low": low, "ci_high": high})
