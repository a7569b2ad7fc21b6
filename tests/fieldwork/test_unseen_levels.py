"""A level with no calls yet scores as the mean over the levels in the calls. The data are simulated."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

from support import CALLS

JOB = CALLS | {"predictors": "interviewer"}
CASE_COUNTS = {"b": 1600, "c": 200, "d": 200}


def make_fieldwork(new_level, interview_rates):
    """Return calls and cases. Each case has one final call, and the 200 of `new_level` have theirs on day 11."""
    rng = np.random.default_rng(0)
    case_counts = CASE_COUNTS | {new_level: 200}
    interviewers = np.repeat(list(case_counts), list(case_counts.values()))
    cases = pd.DataFrame({"id": np.arange(len(interviewers)), "interviewer": interviewers})
    rates = cases["interviewer"].map(dict(zip(CASE_COUNTS, interview_rates, strict=True))).fillna(0.5)
    days = np.where(interviewers == new_level, 10, rng.integers(10, size=len(cases)))
    calls = pd.DataFrame(
        {
            "id": cases["id"],
            "date": pd.Timestamp("2025-01-06") + pd.to_timedelta(days, unit="D"),
            "hour": 10,
            "result": np.where(rng.random(len(cases)) < rates, "interview", "noncontact"),
        }
    )
    return calls, cases


@pytest.mark.parametrize(("new_level", "interview_rates"), [("a", (0.6, 0.05, 0.1)), ("e", (0.1, 0.7, 0.8))])
def test_daily_scores_a_new_interviewer_as_the_mean_over_the_calls(new_level, interview_rates):
    calls, cases = make_fieldwork(new_level, interview_rates)
    uncalled = pd.DataFrame({"id": [-1, -2, -3], "interviewer": list(CASE_COUNTS)})
    cases = pd.concat([cases, uncalled], ignore_index=True)
    result = nr.daily(calls, cases, **JOB, as_of="2025-01-15", end="2025-01-15", within=1)
    first_attempts = result.predictions.query("attempts == 0").merge(cases, on="id")
    for column in ("attempt_propensity", "within_k"):
        by_level = first_attempts.groupby("interviewer")[column].mean()
        expected = np.average(by_level[list(CASE_COUNTS)], weights=list(CASE_COUNTS.values()))
        assert by_level[new_level] == pytest.approx(expected, abs=0.02)


def test_backtest_scores_a_new_interviewer_as_daily_does():
    calls, cases = make_fieldwork("a", (0.9, 0.05, 0.1))
    is_new = cases["interviewer"] == "a"
    is_interview = calls["result"] == "interview"
    training_rate = is_interview[~is_new].mean()
    expected = -np.log(np.where(is_interview[is_new], training_rate, 1 - training_rate)).mean()
    row = nr.backtest(calls, cases, **JOB).daily.query("prior == 'weak' and day == 10")
    assert row["log_loss"].item() == pytest.approx(expected, abs=0.04)
