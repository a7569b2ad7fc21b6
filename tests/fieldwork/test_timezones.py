"""Timestamps in UTC or with an offset."""

import pandas as pd
import pytest

import nonresponse as nr

from support import CALLS, find_findings, get_shared_path

# The fieldwork spans the change to daylight saving time on 9 March.
ZONE = "America/Los_Angeles"
JOB = CALLS | {"as_of": "2025-03-15", "end": "2025-03-15"}


@pytest.fixture(scope="module")
def fieldwork():
    return nr.simulate_fieldwork(300)


@pytest.fixture(scope="module")
def baseline(fieldwork):
    return nr.daily(*fieldwork, **JOB)


def format_timestamps(calls, zone, pattern):
    local = (pd.to_datetime(calls["date"]) + pd.to_timedelta(calls["hour"], "h")).dt.tz_localize(ZONE)
    moments = local.dt.tz_convert(zone)
    return moments.dt.strftime(pattern) if pattern else moments


def test_utc_calls_are_refused_and_then_best_made_in_the_local_evening():
    files = [nr.read(get_shared_path(f"faults/utc_{name}.csv")) for name in ("calls", "cases")]
    job = {"id": "id", "date": "date", "time": "date", "result": "result", "complete": "I", "noncontact": "NC"}
    for function in (nr.daily, nr.backtest, nr.prior_history):
        with pytest.raises(nr.InputError, match="timezone="):
            function(*files, **job)
    assert set(nr.daily(*files, **job, predictors="x", timezone=ZONE).predictions["best_window"]) == {"weekday evening"}


@pytest.mark.parametrize(
    ("zone", "date_pattern", "time_pattern", "timezone"),
    [
        ("UTC", None, None, ZONE),
        ("UTC", "%Y-%m-%dT%H:%M:%S.000Z", "%Y-%m-%dT%H:%M:%S.000Z", ZONE),
        ("UTC", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M%SZ", ZONE),
        ("UTC", "%d/%m/%Y %I:%M %p UTC", "%H", ZONE),
        ("UTC", "%Y-%m-%d", "%H:%MZ", ZONE),
        ("Asia/Kolkata", "%Y-%m-%d", "%a, %d %b %Y %H:%M:%S %z", ZONE),
        (ZONE, "%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M %Z", ZONE),
        (ZONE, "%Y-%m-%d %H:%M%:z", "%Y-%m-%d %H:%M%:z", "local"),
    ],
)
def test_any_notation_gives_the_local_result(fieldwork, baseline, zone, date_pattern, time_pattern, timezone):
    calls, cases = fieldwork
    calls = calls.assign(
        date=format_timestamps(calls, zone, date_pattern), hour=format_timestamps(calls, zone, time_pattern)
    )
    with pytest.raises(nr.InputError, match="timezone="):
        nr.daily(calls, cases, **JOB)
    result = nr.daily(calls, cases, **JOB, timezone=timezone)
    assert result.predictions.equals(baseline.predictions)
    assert result.progress.equals(baseline.progress)


def test_a_local_hour_column_is_kept_beside_utc_dates(fieldwork, baseline):
    calls, cases = fieldwork
    calls = calls.assign(date=format_timestamps(calls, "UTC", None))
    assert nr.daily(calls, cases, **JOB, timezone=ZONE).predictions.equals(baseline.predictions)


def test_dates_exported_as_midnight_utc_stay_on_their_day(fieldwork, baseline):
    calls, cases = fieldwork
    result = nr.daily(calls.assign(date=calls["date"] + "T00:00:00Z"), cases, **JOB, timezone=ZONE)
    assert result.progress.equals(baseline.progress)
    assert find_findings(result, nr.FindingCode.TIMEZONE_NOT_APPLIED, "timezone=")


def test_release_dates_are_converted(fieldwork):
    calls, cases = fieldwork
    cases = cases.assign(released="2025-03-17T02:00Z")
    assert nr.daily(calls, cases, **JOB, release_date="released", timezone=ZONE).counts["not yet released"] == 0


@pytest.mark.parametrize(("timezone", "message"), [("Pacific", "IANA"), ("Europe/Paris", "not a time of")])
def test_a_wrong_zone_is_refused(fieldwork, timezone, message):
    calls, cases = fieldwork
    with pytest.raises(nr.InputError, match=message):
        nr.daily(calls.assign(date=format_timestamps(calls, ZONE, "%F %H:%M %Z")), cases, **JOB, timezone=timezone)
