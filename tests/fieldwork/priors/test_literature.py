"""Priors from published effects."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import nonresponse as nr
from nonresponse.datasets.call_records import LEVEL_EFFECTS, SLOPES
from nonresponse.datasets.experts import simulate_literature
from nonresponse.fieldwork.priors.meta_analysis import pool_variable_effects

from support import find_findings, run_command

LIMITS = np.exp(0.4 + np.array([-1, 1]) * 0.1959964)


def make_effect_table(**columns):
    return pd.DataFrame({"variable": "x", **columns}, index=range(max(np.size(cells) for cells in columns.values())))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"coef": 0.4, "se": 0.1}, {}),
        ({"Mean": "0,4", "SD": "0,1"}, {}),
        ({"coef": 4, "se": 1, "per": 10}, {}),
        ({"coef": -0.4, "se": 0.1}, {"outcome": "nonresponse"}),
        ({"coef": -0.4, "se": 0.1, "outcome": "Non-response"}, {}),
        ({"coef": 0.4, "lower": 0.4 - 0.1644854, "upper": 0.4 + 0.1644854}, {"confidence": 90}),
        ({"Odds ratio": np.exp(0.4), "ci_low": LIMITS[0], "ci_high": LIMITS[1]}, {}),
        ({"coef": 0.4, "OR": 1.49, "ci_low": LIMITS[0], "ci_high": LIMITS[1]}, {}),
        ({"odds_ratio": np.exp(0.4), "se": 0.1}, {"se_of": "log"}),
        ({"odds_ratio": np.exp(0.4), "se": 0.1 * np.exp(0.4)}, {"se_of": "ratio"}),
    ],
)
def test_prior_is_invariant_to_effect_notation(columns, options):
    result = nr.prior_literature(make_effect_table(**columns), **options)
    assert list(result.prior.loc[0, ["mean", "sd"]]) == pytest.approx([0.4, 0.1])
    assert not any(finding.warning for finding in result.findings)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(-2, 2), st.floats(0.02, 1), st.booleans()), min_size=2, max_size=6))
def test_pooling_is_dersimonian_and_lairds_whichever_level_is_the_reference(studies):
    y, se, flipped = map(np.array, zip(*studies, strict=True))
    flipped[0] = False
    w = se**-2
    q = w @ (y - np.average(y, weights=w)) ** 2
    df = len(y) - 1
    precision = w.sum() - w @ w / w.sum()
    between_variance = max((q - df) / precision, 0)
    w = 1 / (se**2 + between_variance)
    names = {"level": np.where(flipped, "a", "b"), "reference": np.where(flipped, "b", "a"), "study": range(len(y))}
    prior = nr.prior_literature(make_effect_table(coef=np.where(flipped, -y, y), se=se, n=100, **names)).prior
    variance = 1 / w.sum() + max(between_variance, np.sqrt(df / 2) / precision)
    sd = np.sqrt(variance) * stats.t.ppf(0.975, df) / stats.norm.ppf(0.975)
    expected = [np.average(y, weights=w), sd, 100 * len(y)]
    assert list(prior.loc[0, ["mean", "sd", "n"]]) == pytest.approx(expected, abs=1e-9)


def test_the_prior_from_three_studies_covers_a_new_surveys_effect():
    rng = np.random.default_rng(1)
    between_sd = 0.3
    studies = pd.DataFrame({"variable": "x", "level": "", "reference": "", "n": 1, "sample": range(3)})
    is_covered = []
    for se in rng.uniform(0.05, 0.2, (1000, 3)):
        prior = pool_variable_effects(studies.assign(coefficient=rng.normal(0, np.hypot(se, between_sd)), se=se))
        error = rng.normal(0, between_sd) - prior.table["mean"].item()
        is_covered.append(abs(error) < 1.96 * np.sqrt(prior.covariance.item()))
    assert 0.93 <= np.mean(is_covered) <= 0.98


def test_the_order_of_studies_changes_only_the_reference():
    table = make_effect_table(
        study=[1, 1, 2, 2], level=list("bcac"), reference=list("aabb"), coef=[0.2, 0.9, -0.7, 0.1], se=[0.1, 0.2] * 2
    )
    first, second = (nr.prior_literature(rows).joint_prior for rows in (table, table.iloc[[2, 3, 0, 1]]))
    to_second = np.array([[-1, 0], [-1, 1]])
    assert second.mean == pytest.approx(to_second @ first.mean)
    assert second.covariance == pytest.approx(to_second @ first.covariance @ to_second.T)


def test_reference_rows_are_recognised_and_intercepts_dropped():
    names = {"variable": ["Intercept", "x", "x", "z", "z"], "level": ["", "a", "b", "c", "d"]}
    table = make_effect_table(**names, odds_ratio=[0.2, 1, 2, 3, "Ref."], se=[0.1, None, 0.1, 0.1, None])
    result = nr.prior_literature(table, se_of="log")
    assert result.prior[["level", "reference"]].to_numpy().tolist() == [["b", "a"], ["c", "d"]]
    assert find_findings(result, nr.FindingCode.STUDY_INTERCEPT_DROPPED)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"effect": 1, "se": 1}, "needs a column 'coef'"),
        ({"coef": 1, "mean": 1, "se": 1}, "mean the same"),
        ({"coef": [1, 2], "se": [1e-200, 1]}, "absurd size"),
        ({"odds_ratio": 2, "se": 0.2}, 'se_of="log"'),
        ({"coef": 3, "ci_low": 1, "ci_high": 9}, "column 'odds_ratio'"),
        ({"coef": 0.3}, "no error above 0: data row 1"),
        ({"coef": "0.3**", "se": 1}, "not one number"),
        ({"odds_ratio": -0.3, "se": 1}, "not above 0"),
        ({"coef": 1, "odds_ratio": 1, "se": 1}, "not the log"),
        ({"coef": 0.4, "ci_low": 1.2, "ci_high": 1.8}, "do not enclose"),
        ({"odds_ratio": 1.2, "ci_low": 0, "ci_high": 1.8}, "do not enclose"),
        ({"coef": 1, "se": 1, "outcome": "refusal"}, "neither response"),
        ({"coef": 1, "se": 1, "level": "a", "per": 10}, "Only a number"),
        ({"coef": [1, 2], "se": 1, "study": "one"}, "twice"),
        ({"coef": [1, -1], "se": 1, "study": [1, 2], "level": ["a", "b"]}, "different reference levels"),
        ({"coef": [1, 1], "se": 1, "study": [1, 2], "level": ["a", "b"], "reference": ["c", "d"]}, "share no level"),
    ],
)
def test_invalid_tables_raise(columns, message):
    with pytest.raises(nr.InputError, match=message):
        nr.prior_literature(make_effect_table(**columns))


def test_the_command_reads_decimal_commas_and_runs_again(tmp_path):
    simulate_literature().to_csv(tmp_path / "studies.csv", index=False, sep=";", decimal=",")
    assert run_command("prior", "literature", tmp_path / "studies.csv", "--out", tmp_path / "prior") == 0
    prior = nr.Prior.load(tmp_path / "prior").table
    pd.testing.assert_frame_equal(nr.prior_literature(simulate_literature()).prior, prior)
    pd.testing.assert_frame_equal(nr.run(tmp_path / "prior", out=tmp_path / "again").prior, prior)


def test_prior_from_many_studies_recovers_true_effects():
    table = pd.concat(
        simulate_literature(seed).assign(study=lambda rows, suffix=seed: rows["study"] + f"/{suffix}")
        for seed in range(30)
    )
    result = nr.prior_literature(table)
    prior = result.prior
    true_effects = [
        LEVEL_EFFECTS[row.variable][row.level] if row.level else SLOPES[row.variable] for row in prior.itertuples()
    ]
    assert list(prior["mean"]) == pytest.approx(true_effects, abs=0.06)
    # Each level of a simulated study deviates with an sd of 0.08.
    assert result.studies.query("level != ''")["between_sd"].mean() == pytest.approx(0.08 * np.sqrt(2), abs=0.02)
