import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, ndtr

from nonresponse.data.settings import ColumnSettings
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.simulation.weighting.mechanisms import read_mechanism

PEOPLE = pd.DataFrame(
    {
        "age": [20, 30, 45, 60, 75],
        "sex": ["male", "Female", "female", None, "male"],
        "my code": [1, 2, 3, 2, 1],
        "income": [1.5, np.nan, 3.0, 0.5, 2.0],
        "owns": [True, False, True, True, False],
        "p": [0.2, 0.4, 0.5, 0.7, 0.9],
    }
)
AGE = PEOPLE["age"].to_numpy()
FEMALE = np.array([0, 1, 1, 0, 0])
MALE = np.array([1, 0, 0, 0, 1])


def compute_propensity(text, rate=None):
    return read_mechanism("m", text, TypedColumns(PEOPLE, ColumnSettings(), Findings()), rate).propensity


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p", PEOPLE["p"]),
        ("logit: -1.4 + 0.026*age + 0.48*(sex == 'FEMALE')", expit(-1.4 + 0.026 * AGE + 0.48 * FEMALE)),
        ("probit: (sex != 'female') * (age - 40) / 50", ndtr(MALE * (AGE - 40) / 50)),
        ("logit: (age > 25) + (age > 50) - owns", expit([-1, 1, 0, 1, 2])),
        ("logit: 25 < age <= 60 and not sex == 'female' or age == 20", expit([1, 0, 0, 1, 0])),
        ("logit: column('my code') in [1, 3]", expit([1, 0, 1, 0, 1])),
        ("logit: (income < 2) - 2*missing(income)", expit([1, -2, 0, 1, 0])),
        ("logit: log(fill(income, 1))", expit(np.log([1.5, 1, 3, 0.5, 2]))),
        ("logit: z(age)", expit((AGE - AGE.mean()) / AGE.std())),
        ("linear: exp(-((age - 62)/14)**2), low=0.1, high=0.9", np.exp(-(((AGE - 62) / 14) ** 2)).clip(0.1, 0.9)),
        ("linear: 0.5", [0.5] * 5),
    ],
)
def test_mechanism_gives_the_expected_propensities(text, expected):
    np.testing.assert_allclose(compute_propensity(text), expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.1, 0.9), st.floats(-0.1, 0.1))
def test_rate_shifts_only_the_intercept(rate, slope):
    propensity = compute_propensity(f"logit: {slope}*age, rate={rate}", rate=0.5)
    assert propensity.mean() == pytest.approx(rate)
    assert np.ptp(logit(propensity) - slope * AGE) < 1e-9
    assert compute_propensity("p", rate).mean() == pytest.approx(rate)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("logit: agee", "Did you mean 'age'"),
        ("logit: sex == 'femal'", "Did you mean 'Female'"),
        ("logit: 2*sex", "is a category"),
        ("logit: income", "no finite value for 1 person"),
        ("logit: age > 30 & owns", "cannot hold"),
        ("logit: age^2", "cannot hold"),
        ("logit: age and owns", "take conditions"),
        ("logit: 0,5*age", "decimal mark"),
        ("logit: 2 age", "cannot be read"),
        ("logit: 9**9**9**9", "no finite value"),
        ("logit: " + "1+" * 4000 + "1", "nested too deeply"),
        ("logti: age", "Did you mean 'logit'"),
        ("linear: age/50", "low=0.05"),
        ("logit: age, rat=0.5", "Did you mean 'rate'"),
        ("logit: age, rate=60", "must be a share"),
        ("logit: age, rate=0.2, low=0.3", "unattainable"),
        ("age", "at most 1"),
        ("logit: age.mean()", "cannot hold"),
        ("logit: age[0]", "cannot hold"),
        ("logit: [x for x in age]", "cannot hold"),
        ("logit: 1) + (2", "one formula"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_mechanism_is_rejected(text, message):
    with pytest.raises(InputError, match=f"In the mechanism 'm'.*{message}"):
        compute_propensity(text)


def test_a_formula_is_never_executed(tmp_path):
    with pytest.raises(InputError, match="cannot hold"):
        compute_propensity(f"logit: open({str(tmp_path / 'made')!r}, 'w')")
    assert not list(tmp_path.iterdir())
