"""A selection weight that applies between two response stages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nonresponse as nr
from nonresponse.datasets.households import simulate_household_inputs

from support import find_findings, get_replicate_matrix

JOB = {
    "response": "responded",
    "stage": "screened",
    "stage_predictors": {"screened": "dwelling"},
    "predictors": "sex",
    "base_weight": "base_weight",
    "selection_weight": "adults",
    "method": "cells",
    "replicates": 0,
    "jobs": 1,
}


@pytest.fixture(scope="module")
def adults():
    return simulate_household_inputs(1)["household_adults"]


def compute_expected_weights(adults, base_weights):
    """Adjust in cells of dwellings, multiply by the number of adults, and adjust in cells of sex."""

    def adjust(weights, passed, cells):
        return (
            weights
            * passed
            * weights.groupby(cells).transform("sum")
            / (weights * passed).groupby(cells).transform("sum")
        )

    selected = adjust(base_weights, adults["screened"], adults["dwelling"]) * adults["adults"].astype(float)
    return adjust(selected, adults["responded"], adults["sex"])[adults["responded"] == 1]


def test_weights_and_replicates_equal_the_three_steps_done_by_hand(adults):
    factors = np.random.default_rng(0).poisson(1, (20, len(adults)))
    data = adults.assign(**{f"rep{index}": 20.0 * row for index, row in enumerate(factors)})
    supplied = {"replicates": None, "replicate_weights": "rep*", "variance": "bootstrap", "replicate_scale": 0.05}
    result = nr.weight(data, **JOB | supplied, selection_after="screened")
    assert list(result.factors.columns[2:-1]) == ["screened", "selection", "response"]
    assert_allclose(result.replicates["weight"], compute_expected_weights(data, data["base_weight"]))
    assert_allclose(get_replicate_matrix(result)[:, 7], compute_expected_weights(data, data["rep7"]))


def test_selection_after_the_last_stage_loses_adults_and_gets_a_warning(adults):
    early, last, default = (nr.weight(adults, **JOB, selection_after=stage) for stage in ("screened", "response", None))
    assert last.weights["weight"].sum() < 0.97 * early.weights["weight"].sum()
    assert_frame_equal(default.weights, last.weights)
    warned = [bool(find_findings(run, nr.FindingCode.SELECTION_AFTER_LAST_STAGE)) for run in (early, last, default)]
    assert warned == [False, False, True]


def test_the_selection_weight_does_not_count_as_imbalance(adults):
    job = JOB | {"method": "balanced", "model": "logit", "predictors": "sex,adults,dwelling"}
    result = nr.weight(adults, **job, selection_after="screened")
    assert result.balance["gap_after"].abs().max() < 0.02
    assert_allclose(result.balance.query("variable == 'sex'")["gap_after"], 0, atol=1e-6)


@pytest.mark.parametrize("placeholder", [np.nan, 0.0])
def test_a_selection_weight_that_only_respondents_have_is_refused(adults, placeholder):
    data = adults.assign(adults=adults["adults"].astype(float).where(adults["responded"] == 1, placeholder))
    with pytest.raises(nr.InputError, match="missing or 0 for nonrespondents"):
        nr.weight(data, **JOB, selection_after="screened")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"selection_after": "screend"}, "no stage.*screened"),
        ({"selection_after": "eligibility"}, "no case has an unknown eligibility"),
        ({"selection_after": "screened", "selection_weight": None}, "applies only with selection_weight="),
    ],
)
def test_a_stage_that_does_not_apply_is_refused(adults, settings, message):
    with pytest.raises(nr.InputError, match=message):
        nr.weight(adults, **JOB | settings)
