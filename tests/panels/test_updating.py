"""The sequential Bayesian updating, on simulated waves."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

import nonresponse as nr
from nonresponse.data.features import Features
from nonresponse.findings import FindingCode, Findings
from nonresponse.jobs.panel.updating_settings import FRAMES, UpdatingSettings
from nonresponse.panels.updating import sequence
from nonresponse.panels.updating.grid import PriorGrid
from nonresponse.panels.updating.holdout import evaluate_holdout
from nonresponse.panels.updating.samples import WaveData, WaveTrainingData
from nonresponse.reporting.page import ReportPage
from nonresponse.reporting.panel_updating import build_updating_sections

# Made by bayesglm.R from simulate_wave(0) and simulate_wave(1), as CSV files with the response in y.
BAYESGLM_PATH = Path(__file__).with_name("bayesglm.json")


def simulate_wave(wave_index, size=1500, slope=0.8, numeric_count=2, transform=lambda frame: frame):
    rng = np.random.default_rng([wave_index, size])
    frame = pd.DataFrame(
        rng.normal(size=(size, numeric_count)), columns=[f"x{index}" for index in range(numeric_count)]
    )
    eta = 1 + slope * frame["x0"] + 0.4 * frame.iloc[:, 1:].sum(axis=1)
    frame = frame.assign(region=rng.choice(list("abc"), size), noise=rng.normal(size=size))
    responded = rng.random(size) < expit(eta + 0.7 * (frame["region"] == "b")).to_numpy()
    calls = 1.0 + rng.poisson(np.exp(1 + 0.3 * frame["noise"]))
    return WaveData(
        str(wave_index), Features.from_frame(transform(frame)), responded, np.ones(size), np.arange(size) // 2, calls
    )


def run_updating(waves, jobs=1, findings=None, **options):
    return sequence.run_updating(
        waves, UpdatingSettings.parse(options), 1, jobs, Findings() if findings is None else findings
    )


def get_table(result, name, query="wave == wave"):
    return result.frames[f"updating_{name}"].query(query)


def render_report(result):
    return ReportPage("", [], build_updating_sections(result)).render_html(Findings())


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_updating_matches_sequential_bayes_logit_fits(covariance):
    waves = [replace(simulate_wave(index), weights=np.linspace(1, 3, 1500)) for index in range(3)]
    result = run_updating(waves, select_by="none", prior_covariance=covariance, variance_multipliers="1,5")
    prior = None
    for wave in waves:
        data = wave.features.to_frame(), wave.responded, wave.weights
        models = [nr.BayesLogit(weak_sd=100).fit(*data)]
        models += [
            nr.BayesLogit(prior, 1 / multiplier, covariance == "diagonal", 100).fit(*data)
            for multiplier in (5, 1)
            if prior
        ]
        fits = get_table(result, "fits", f"wave == '{wave.label}' and not share < 1")
        assert fits["waic"].tolist()[1:] == pytest.approx([model.waic_ for model in models])
        assert fits["aic"].iloc[0] == pytest.approx(nr.Logit().fit(*data).statistics_["aic"])
        prior = min(models, key=lambda model: model.waic_).posterior()
    assert result.prior.mean == pytest.approx(prior.mean, abs=1e-6)
    assert result.prior.covariance == pytest.approx(prior.covariance, abs=1e-8)


def test_modes_match_bayesglm():
    stored = json.loads(BAYESGLM_PATH.read_text(encoding="utf-8"))
    result = run_updating([simulate_wave(0), simulate_wave(1)], select_by="none", prior_covariance="diagonal")
    fits = get_table(result, "fits", "wave == '1' and share == 1").set_index("multiplier")
    # bayesglm stops at a relative change in deviance of 1e-8, and its vague prior has other correlations.
    assert fits["deviance"][stored["multipliers"]].tolist() == pytest.approx(stored["deviances"], abs=1e-3)
    assert get_table(result, "coefficients", "wave == '0'")["mean"].tolist() == pytest.approx(stored["first"], abs=1e-4)


def test_priors_help_small_waves_with_stable_effects():
    result = run_updating(
        [simulate_wave(index, 250, numeric_count=8) for index in range(8)], select_by="none", prior_subsamples=0
    )
    assert result.verdict.startswith("Priors from earlier waves helped.")
    assert set(result.frames) == set(FRAMES)


def test_a_small_gain_in_large_waves_is_no_help():
    assert (
        "did not help" in run_updating([simulate_wave(index, 8000) for index in range(3)], prior_subsamples=0).verdict
    )


def test_reversed_effect_is_flagged_as_a_conflict():
    result = run_updating([simulate_wave(0), simulate_wave(1), simulate_wave(2, slope=-0.8)])
    assert result.verdict.startswith("Priors from earlier waves did not help")
    assert get_table(result, "conflict", "conflict")[["wave", "variable"]].to_numpy().tolist() == [["2", "x0"]]
    assert get_table(result, "fits", "wave == '2' and share == 1 and multiplier == 1")["waic_change"].item() > 100
    assert "Coefficients over time" in render_report(result)


def test_copies_within_a_group_add_no_conflict():
    waves = [simulate_wave(0), simulate_wave(1)]
    rows = np.arange(1500).repeat(4)
    copied = [
        WaveData(wave.label, wave.features.take(rows), wave.responded[rows], np.ones(6000), rows, None)
        for wave in waves
    ]
    single, fourfold = (
        get_table(run_updating(sample, select_by="none"), "conflict")["z"] for sample in (waves, copied)
    )
    assert fourfold.tolist() == pytest.approx(single.tolist(), rel=0.05)


def test_a_number_too_large_for_a_prior_is_reported():
    findings = Findings()
    run_updating([simulate_wave(0, transform=lambda frame: frame.assign(x0=frame["x0"] + 1e12))], findings=findings)
    assert findings[0].code is FindingCode.UPDATING_FIT_FAILED


def test_multiplier_below_one_does_not_overstate_precision():
    waves = [simulate_wave(index) for index in range(6)]
    tight, plain = (
        run_updating(waves, variance_multipliers=multiplier, prior_subsamples=0, select_by="none")
        for multiplier in (0.1, 1)
    )
    assert get_table(tight, "fits", "carried_on and multiplier == 0.1").shape[0] >= 2
    assert (tight.prior.table["sd"] > 0.95 * plain.prior.table["sd"]).all()


def test_results_are_invariant_to_later_waves_jobs_and_weight_scale():
    waves = [simulate_wave(index) for index in range(3)]
    longer = run_updating([replace(wave, weights=wave.weights * 1000) for wave in waves], jobs=2)
    for name, frame in run_updating(waves[:2]).frames.items():
        pd.testing.assert_frame_equal(frame, longer.frames[name].query("wave != '2'"))


def test_holdout_has_no_leakage_and_matches_scikit_learn(monkeypatch):
    first = simulate_wave(0, transform=lambda frame: frame.assign(noise=0.0))
    second = simulate_wave(1)
    is_test = WaveTrainingData(second.features, second.responded, second.weights, second.groups).draw_subset(0.5, 2)
    assert is_test.mean() == 0.5
    assert (is_test[::2] == is_test[1::2]).all()
    grids = []

    def record_grid(grid, test):
        grids.append(grid)
        return evaluate_holdout(grid, test)

    monkeypatch.setattr(sequence, "evaluate_holdout", record_grid)
    leaky = replace(second, responded=np.where(is_test, second.features.columns[-1] > 0, second.responded))
    results = [run_updating([first, wave]) for wave in (second, leaky)]
    assert "noise" in get_table(results[1], "selection", "selected")["variable"].tolist()
    rows, other = (get_table(result, "holdout", "wave == '1'") for result in results)
    pd.testing.assert_frame_equal(rows[["threshold", "flagged"]], other[["threshold", "flagged"]])

    X = second.features.to_frame()[grids[1].variable_names]
    y = second.responded
    row = rows.query("model == 'vague'").iloc[0]
    risk = nr.BayesLogit(weak_sd=100).fit(X[~is_test], y[~is_test]).predict_proba(X[is_test])[:, 0]
    (true_negatives, false_positives), (false_negatives, true_positives) = confusion_matrix(
        ~y[is_test], risk > row["threshold"]
    )
    expected = (
        true_positives / (true_positives + false_negatives),
        true_negatives / (true_negatives + false_positives),
        true_positives / (true_positives + false_positives),
        true_negatives / (true_negatives + false_negatives),
    )
    assert row[["sensitivity", "specificity", "ppv", "npv"]].tolist() == pytest.approx(expected)
    assert (row["auc_roc"], row["log_loss"]) == pytest.approx(
        [metric(~y[is_test], risk) for metric in (roc_auc_score, log_loss)]
    )


@pytest.mark.parametrize("criterion", ["aic", "waic"])
def test_each_variable_is_tested_in_the_first_wave_where_it_varies(criterion):
    result = run_updating(
        [simulate_wave(0, transform=lambda frame: frame.assign(x1=3.0)), simulate_wave(1), simulate_wave(2)],
        select_by=criterion,
    )
    tests = get_table(result, "selection")
    assert tests["variable"].is_unique
    assert dict(tests.query("selected")[["variable", "wave"]].to_numpy()) == {"x0": "0", "region": "0", "x1": "1"}


def test_long_calls_models_the_call_count():
    waves = [simulate_wave(0), simulate_wave(1)]
    findings = Findings()
    waves[1].call_counts[:7] = np.nan
    result = run_updating(waves, findings=findings, long_calls=4)
    assert result.prior.table.set_index("variable")["mean"]["noise"] < -0.4
    assert any(finding.code is FindingCode.UPDATING_MISSING_CALLS and "7 cases" in finding for finding in findings)
    with pytest.raises(nr.InputError, match="needs call records"):
        run_updating([replace(waves[0], call_counts=None)], long_calls=4)


def test_verdict_needs_two_waves_with_both_outcomes():
    assert run_updating([simulate_wave(0)], updating="off").frames == {}
    complete = replace(simulate_wave(1), responded=np.ones(1500, bool))
    for waves in ([], [complete], [simulate_wave(0)], [simulate_wave(0), complete]):
        assert "could not be tested" in run_updating(waves).verdict
    assert get_table(run_updating([simulate_wave(0), complete, simulate_wave(2)]), "conflict")[
        "wave"
    ].unique().tolist() == ["2"]


def test_a_new_level_without_dropout_makes_no_false_gain():
    later = simulate_wave(
        1, transform=lambda frame: frame.assign(region=frame["region"].mask(frame.index < 30, "<new>"))
    )
    later.responded[:30] = True
    result = run_updating([simulate_wave(0), later])
    assert get_table(result, "fits", "wave == '1' and model == 'vague'")["parameters"].item() < 8
    assert "<new>" in result.prior.table[["level", "reference"]].to_numpy()
    assert "<new>" not in render_report(result)


TRANSFORMS = [
    lambda frame: frame,
    lambda frame: frame.assign(x0=frame["x0"].round().astype(str)),
    lambda frame: frame.assign(x0=frame["x0"].where(frame["x0"] > 0), region="z"),
    lambda frame: frame.assign(x0=frame["x0"] * 1e6 + 1e9, x1=frame["x0"], noise=np.nan),
    lambda frame: frame[["noise"]] * 0,
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 5, 30, 200]), st.sampled_from(TRANSFORMS)), min_size=2, max_size=4),
    st.sampled_from(["aic", "waic", "none"]),
)
def test_degenerate_waves_give_finite_fits(shapes, criterion):
    result = run_updating(
        [simulate_wave(index, size, transform=transform) for index, (size, transform) in enumerate(shapes)],
        select_by=criterion,
    )
    fits = get_table(result, "fits")
    assert np.isfinite(fits["deviance"].astype(float)).all()
    assert (fits.groupby("wave")["carried_on"].sum() == 1).all()
    assert "nan" not in result.verdict


def test_holdout_scores_an_unseen_level_as_the_mean_over_the_training_levels():
    regions = np.repeat(["a", "b", "c", "new"], [800, 100, 100, 100])
    responded = np.concatenate([np.arange(800) < 720, np.arange(100) < 20, np.arange(100) < 30, np.ones(100, bool)])
    sample = WaveTrainingData(
        Features.from_frame(pd.DataFrame({"region": regions})), responded, np.ones(1100), np.arange(1100)
    )
    is_test = regions == "new"
    rows, _ = evaluate_holdout(PriorGrid(sample.take(~is_test), ["region"], 100), sample.take(is_test))
    assert {row["model"] for row in rows} == {"vague", "maximum likelihood"}
    assert [row["log_loss"] for row in rows] == pytest.approx([-np.log(0.77)] * 4, abs=0.001)
