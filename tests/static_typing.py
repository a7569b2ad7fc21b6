"""Calls that mypy checks in `make lint`. An ignore comment that suppresses no error is itself an error."""

from pathlib import Path
from typing import assert_type

import pandas as pd

import nonresponse as nr


def make_valid_calls(data: pd.DataFrame) -> None:
    result = nr.weight(data, response="responded", predictors="age,sex", method="inverse", max_factor=3)
    assert_type(result, nr.WeightResult)
    nr.weight(data, predictors=["age"], respondent=1, missing={"age": [-9]}, release=Path("release.csv"), seed=None)
    nr.compare(data, response="responded", predictors=("age",), models={"mine": nr.Logit()}, set="mine.x=1")
    nr.questionnaire(data, predictors="age", baseline="24%")


def make_invalid_calls(data: pd.DataFrame) -> None:
    nr.weight(data, predictor="age")  # type: ignore[call-arg]
    nr.weight(data, replicates="many")  # type: ignore[arg-type]
    nr.weight(data, method="inverted")  # type: ignore[arg-type]
    nr.sample(data)  # type: ignore[call-arg]
