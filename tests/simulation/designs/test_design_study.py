from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import nonresponse as nr
from nonresponse.data.typed import TypedColumns
from nonresponse.design.design_names import get_cell_layout
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.findings import FindingCode, Findings
from nonresponse.jobs.sample.settings import ESTIMATORS, DesignStudySettings
from nonresponse.jobs.simulate_designs import function as job
from nonresponse.models.linear.binary import detect_separation
from nonresponse.simulation.designs.fits import fit_samples
from nonresponse.simulation.designs.populations import read_population
from nonresponse.simulation.designs.study import DesignStudy

from support import find_findings, run_command

SMALL_STUDY = {"odds_ratio": [2], "prevalence": [0.2], "x_mean": [6], "population_size": 5000, "samples": 100}


def make_frame():
    rng = np.random.default_rng(5)
    x = rng.normal(6, 1, 20_000).round(6)
    group = rng.choice(list("abc"), 20_000)
    return pd.DataFrame({"x": x, "group": group, "y": (rng.random(20_000) < expit(-1.9 + 1.2 * (x - 6))) * 1})


def fit_drawn_samples(predictors, design, size, samples):
    settings = DesignStudySettings.parse({"response": "y", "predictors": predictors, "band_cuts": "quantile"})
    columns = TypedColumns(make_frame(), settings, Findings())
    population = read_population(columns, job.make_study_spec(settings), Findings())
    plan = SamplingPlan.from_design(design, population.cells[get_cell_layout(design)], size, 2, None)
    rows = plan.draw_samples(samples, np.random.default_rng(1))
    return population, plan, rows, fit_samples(population, plan, rows, list(ESTIMATORS))


def test_agrees_with_the_same_loop_in_r():
    options = {"band_cuts": "quantile", "sizes": [30, 150], "samples": 2000, "estimators": ["plain"]}
    results = nr.simulate_designs(make_frame(), response="y", predictors=["x"], **options).results
    merged = results.merge(pd.read_csv(Path(__file__).with_name("r_designs.csv")), on=["design", "size", "coefficient"])
    assert len(merged) == 28
    large_sample_rows = merged[merged["size"] == 150]
    # Near separation the estimates have no finite variance, so a standard error is comparable only in larger samples.
    for rows, name in ((large_sample_rows, "se"), (large_sample_rows, "bias"), (merged, "feasible_percent")):
        assert (abs(rows[f"{name}_x"] - rows[f"{name}_y"]) <= 5 * rows[f"{name}_mc_se"] + 0.15 * (rows is merged)).all()
    assert (
        abs(merged["bias_x"] - merged["bias_y"]) < 3.5 * np.hypot(merged["se_x"], merged["se_y"]) / np.sqrt(1900)
    ).all()


@pytest.mark.parametrize(("predictors", "size"), [(["x"], 12), (["x", "group"], 30)])
def test_separation_agrees_with_a_linear_program(predictors, size):
    population, _, samples, fits = fit_drawn_samples(predictors, "srs", size, 150)
    matrix = population.matrix
    ones = np.ones(size)
    expected = [
        detect_separation(matrix.take(rows), population.outcome[rows], ones, population.is_estimable)
        for rows in samples
    ]
    assert list(fits.is_separated) == expected
    assert 10 < sum(expected) < 140
    assert np.array_equal(np.isnan(fits.estimates[:, 0, 0]), expected)
    assert np.isfinite(fits.estimates[:, 3]).all()


def test_each_estimator_matches_its_definition():
    _, plan, samples, fits = fit_drawn_samples(["x"], "choice-equal-equal", 60, 1)
    data = make_frame().iloc[samples[0]]
    cell = plan.cells.codes[samples[0]]
    x = np.column_stack([np.ones(60), data["x"]])
    y = data["y"].to_numpy()
    weights = 1 / plan.probabilities[cell]

    def compute_information(beta, weights):
        return (x.T * weights * expit(x @ beta) * expit(-x @ beta)) @ x

    def maximize_likelihood(weights, penalty=0):
        def compute_loss(beta):
            fit = np.sum(weights * log_expit((2 * y - 1) * (x @ beta)))
            return -fit - penalty * np.linalg.slogdet(compute_information(beta, 1))[1]

        return minimize(compute_loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}).x

    plain = maximize_likelihood(1)
    weighted = maximize_likelihood(weights / weights.mean())
    prevalence = make_frame()["y"].mean()
    corrected = plain + np.array([np.log(prevalence / (1 - prevalence)), 0])
    assert np.allclose(fits.estimates[0], [plain, weighted, corrected, maximize_likelihood(1, 0.5)], atol=1e-4)
    assert np.allclose(
        fits.standard_errors[0, 0] ** 2, np.diag(np.linalg.inv(compute_information(plain, 1))), rtol=1e-4
    )
    scores = x * (weights * (y - expit(x @ weighted)))[:, None]
    bread = np.linalg.inv(compute_information(weighted, weights))
    meat = sum(
        (1 - plan.probabilities[code]) * sum(cell == code) * np.cov(scores[cell == code].T) for code in set(cell)
    )
    assert np.allclose(fits.standard_errors[0, 1] ** 2, np.diag(bread @ meat @ bread), rtol=1e-4)


def test_weights_and_the_correction_remove_the_choice_based_bias():
    options = SMALL_STUDY | {"designs": ["choice-equal-proportional"], "sizes": [600], "samples": 1000}
    intercepts = nr.simulate_designs(**options).results.query("coefficient == 'intercept'").set_index("estimator")
    assert intercepts.loc["plain", "bias"] == pytest.approx(np.log(4), abs=0.1)
    assert intercepts.loc[["weighted", "corrected"], "bias"].abs().max() < 0.05
    assert 0.93 < intercepts.loc["weighted", "coverage"] < 0.97


def test_the_default_grid_is_the_papers():
    grid = pd.DataFrame(DesignStudySettings().expand_grid())
    assert len(grid) == 18
    assert set(zip(grid["x_mean"], grid["x_sd"], strict=True)) == {(6, 1), (50, 10)}


def test_recommends_the_smallest_size_that_reaches_the_precision():
    result = nr.simulate_designs(**SMALL_STUDY, designs=["srs"], estimators=["plain"], precision=0.28)
    slopes = result.results.query("coefficient == 'slope'")
    size = slopes.loc[slopes["rmse"] + slopes["rmse_mc_se"] <= 0.28, "size"].min()
    assert 30 < size < 300
    assert f"srs with {size} units" in result.report()
    assert "No size tried" in nr.simulate_designs(**SMALL_STUDY, designs=["srs"], precision=0.001).format_summary()


def test_an_interrupted_study_resumes_and_is_invariant_to_jobs(tmp_path):
    calls = []
    run_task = DesignStudy.run_task

    def interrupt_tenth_task(*arguments):
        calls.append(arguments)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return run_task(*arguments)

    with mock.patch.object(DesignStudy, "run_task", interrupt_tenth_task), pytest.raises(KeyboardInterrupt):
        nr.simulate_designs(**SMALL_STUDY, checkpoint=tmp_path, jobs=1)
    next(tmp_path.glob("*/0.npz")).write_bytes(b"damaged")
    assert not find_findings(
        nr.simulate_designs(**SMALL_STUDY, checkpoint=tmp_path, seed=2), FindingCode.RESUMED_FROM_CHECKPOINT
    )
    resumed = nr.simulate_designs(**SMALL_STUDY, checkpoint=tmp_path)
    assert find_findings(resumed, FindingCode.RESUMED_FROM_CHECKPOINT, "8 of 42")
    pd.testing.assert_frame_equal(resumed.results, nr.simulate_designs(**SMALL_STUDY, jobs=1).results)
    resumed.save(tmp_path)
    assert not resumed.checkpoint.directory.exists()


def test_the_command_studies_a_frame(tmp_path):
    make_frame().to_csv(tmp_path / "frame.csv", index=False)
    options = [
        "--response",
        "y",
        "--predictors",
        "x,group",
        "--sizes",
        "100",
        "--samples",
        "20",
        "--designs",
        "srs,neyman",
    ]
    assert run_command("simulate", "designs", tmp_path / "frame.csv", *options, "--out", tmp_path / "out") == 0
    results = pd.read_csv(tmp_path / "out" / "results.csv")
    assert results["coefficient"].nunique() == 4
    assert results.query("coefficient == 'x'")["truth"].iloc[0] == pytest.approx(1.2, abs=0.06)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (None, {"sizes": [100_000]} | {"odds_ratio": [2], "prevalence": [0.5]}, "below the population"),
        (None, {"predictors": ["x"]}, "only with a frame"),
        (None, {"population_size": 10**9}, "limit"),
        (make_frame(), {"response": "y"}, "needs response= and predictors="),
        (make_frame(), {"response": "y", "predictors": ["x", "y"]}, "cannot also be a predictor"),
        (
            make_frame().assign(copy=lambda d: d["y"]),
            {"response": "y", "predictors": "x,copy"},
            "one outcome in copy = 0",
        ),
        (make_frame().assign(twice=lambda d: 2 * d["x"]), {"response": "y", "predictors": ["x", "twice"]}, "determine"),
    ],
)
def test_refusals_name_the_cause(data, options, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.simulate_designs(data, **options)


def test_an_inconsistent_estimator_is_not_recommended():
    result = nr.simulate_designs(**SMALL_STUDY | {"odds_ratio": [1.05]}, designs=["choice-equal-equal"], sizes=[30])
    assert result.results.query("coefficient == 'slope'").set_index("estimator")["rmse"].idxmin() != "weighted"
    assert list(result.recommendations["estimator"]) == ["weighted"]


def test_a_job_file_cannot_name_a_cluster(tmp_path):
    (tmp_path / "job.toml").write_text('format = 1\njob = "simulate designs"\ncluster = ""\n', encoding="utf-8")
    with pytest.raises(nr.InputError, match="a job file may not"):
        nr.run(tmp_path)


def test_sizes_and_the_cluster_are_checked_before_any_population_is_built():
    with mock.patch.object(job, "generate_population") as generate_population:
        with pytest.raises(nr.InputError, match="below the population"):
            nr.simulate_designs(sizes=[100_000])
        with mock.patch.object(job, "check_cluster", side_effect=nr.InputError("no")), pytest.raises(nr.InputError):
            nr.simulate_designs()
    generate_population.assert_not_called()


def test_a_rare_level_is_reported_and_a_rarely_feasible_plan_is_not_recommended():
    units = make_frame()
    units.loc[:39, "group"] = "rare"
    options = {"response": "y", "predictors": "x,group", "designs": "srs", "estimators": "firth", "samples": 60}
    result = nr.simulate_designs(units, sizes=[30, 60, 400], **options)
    assert find_findings(result, FindingCode.RARE_POPULATION_LEVELS, "group = rare")
    assert result.recommendations[["size", "feasible"]].values.tolist() == [[400, False]]
    assert "The nearest is srs with 400 units" in result.report()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"sizes": [100_000]}, "sizes="), ({"designs": ["srs", "neyman"], "sizes": [4], "bands": 40}, "Neyman")],
)
def test_impossible_plans_are_refused_before_any_sample_is_drawn(monkeypatch, settings, message):
    monkeypatch.setattr(
        "nonresponse.simulation.designs.study.fit_samples", lambda *_: pytest.fail("A sample was drawn.")
    )
    with pytest.raises(nr.InputError, match=message):
        nr.simulate_designs(odds_ratio=7, prevalence=0.1, x_mean=6, jobs=1, **settings)
