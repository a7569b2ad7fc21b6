"""The fieldwork reports show no figure for fewer than five cases, directly or by subtraction."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.fieldwork.disclosure import merge_small_statuses, select_published_days

from support import CALLS

STATUSES = ("open", "interviewed", "closed otherwise", "not yet released")
AS_OF = "2025-02-04"


def is_small(count):
    return 0 < count < 5


def parse_table_rows(html):
    """Return the text of the cells of each table row."""
    rows = re.findall(r"<tr.*?</tr>", html, re.DOTALL)
    cells = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row, re.DOTALL) for row in rows]
    return [[re.sub(r"<[^>]+>", "", cell).strip() for cell in row] for row in cells if row]


def simulate_rare_levels(seed):
    calls, cases = nr.simulate_fieldwork(150, days=40, seed=seed)
    rng = np.random.default_rng(seed)
    sizes = [*rng.integers(1, 5, 1 + seed % 2), 8, 25, 40]
    labels = np.repeat(rng.permutation(len(sizes) + 1), [*sizes, len(cases) - sum(sizes)])
    return calls, cases.assign(town=[f"town{label}" for label in rng.permutation(labels)])


def assert_no_small_part(shown_counts, total):
    assert not any(map(is_small, [*shown_counts, total - sum(shown_counts)]))


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4))
def test_merged_statuses_keep_the_total_and_have_no_small_count(counts):
    merged = merge_small_statuses(dict(zip(STATUSES, counts, strict=True)))
    assert sum(merged.values()) == sum(counts)
    assert is_small(sum(counts)) or not any(map(is_small, merged.values()))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=20))
def test_published_days_have_no_small_increment(increments):
    interviews, failures = np.cumsum([*increments, (5, 5)], axis=0).T
    days = select_published_days(pd.DataFrame({"interviews": interviews, "calls": interviews + failures}))
    assert days["interviews"].iloc[-1] == interviews[-1]
    for cumulative in (days["interviews"], days["calls"] - days["interviews"]):
        assert not any(map(is_small, np.diff(cumulative, prepend=0)))


@pytest.mark.parametrize("seed", range(4))
def test_the_daily_report_discloses_no_small_group(seed):
    calls, cases = simulate_rare_levels(seed)
    result = nr.daily(
        calls, cases, **CALLS, predictors="town", as_of=AS_OF, end=AS_OF, subsample=0.7 if seed > 1 else None
    )
    html = result.report()
    rows = parse_table_rows(html)
    for town, size in cases["town"].value_counts().items():
        assert size >= 5 or town not in html + repr(result)

    groups = result.groups.set_index("level")
    shown = [row for row in rows if row[0] in groups.index and row[1] == str(groups["cases"][row[0]])]
    assert shown
    for counts in (groups["respondents"], groups["cases"] - groups["respondents"]):
        assert_no_small_part([counts[row[0]] for row in shown], counts.sum())
    assert_no_small_part([int(row[2]) for row in shown if row[2].isdigit()], groups["open"].sum())
    for column in ("last_result", "best_window"):
        labels = set(result.predictions[column])
        assert_no_small_part([int(row[1]) for row in rows if row[0] in labels], len(result.predictions))
    if seed > 1:
        strata = np.array([row[1:3] for row in rows if row[0].isdigit()], int).reshape(-1, 2)
        assert_no_small_part(strata[:, 1], result.subsample["selected"].sum())
        assert_no_small_part(strata[:, 0] - strata[:, 1], (result.subsample["weight"] == 0).sum())
    status_counts = re.findall(r"(\d+) [a-z]", result.format_summary().splitlines()[0])
    assert_no_small_part(list(map(int, status_counts)), len(cases))


@pytest.mark.parametrize("seed", range(4))
def test_a_history_prior_shows_no_level_of_few_cases_however_many_calls_they_had(seed):
    calls, cases = simulate_rare_levels(seed)
    result = nr.prior_history(calls, cases, **CALLS, predictors="town")
    output = result.report() + repr(result)
    assert "log_attempt" in output
    for town, size in cases["town"].value_counts().items():
        assert size >= 5 or town not in output
    assert set(cases["town"]) == set(result.prior.query("variable == 'town'")[["level", "reference"]].stack())


def test_response_rate_is_suppressed_with_few_interviews():
    calls, cases = nr.simulate_fieldwork(100)
    date = sorted(calls.query("result == 'interview'")["date"])[1]
    result = nr.daily(calls, cases, **CALLS, as_of=date, end=date)
    count = result.counts["interviewed"]
    assert is_small(count)
    output = result.report() + repr(result)
    assert not re.search(rf"\b{count} interview", output)
    assert f"{result.progress['response_rate'].iloc[-1]:.1%}" not in output


def test_a_backtest_omits_a_period_of_few_cases():
    calls, cases = nr.simulate_fieldwork(100, days=20)
    few_ids = calls.query("result == 'interview' and attempt > 1")["id"][:4]
    result = nr.backtest(
        calls, cases.assign(batch=np.where(cases["id"].isin(few_ids), "tiny", "main")), **CALLS, period="batch"
    )
    assert set(result.summary["period"]) == {"tiny", "main"}
    assert set(result.published_summary["period"]) == {"main"}
    assert "tiny" not in result.format_summary()
    assert not any("tiny" in row[0] for row in parse_table_rows(result.report()))


@pytest.mark.parametrize("seed", range(3))
def test_no_small_group_of_experts_is_plotted(seed):
    answers = nr.simulate_experts(20, seed=seed)
    teams = np.repeat(["north", "south", "east", "west"], [seed + 2, 5, 6, 7 - seed])
    answers["organisation"] = teams[pd.factorize(answers["expert"])[0]]
    sizes = list(map(int, re.findall(r"\((\d+) experts?\)", nr.prior_experts(answers, baseline=24).report())))
    assert sizes
    assert min(sizes) >= 5
