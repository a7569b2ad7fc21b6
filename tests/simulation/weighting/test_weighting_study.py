from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.findings import FindingCode
from nonresponse.simulation.weighting.measures import estimate_mean
from nonresponse.simulation.weighting.trial import TrialRunner

from support import PREDICTORS, find_findings, run_command, simulate_survey

PEOPLE = simulate_survey(12_000)[[*PREDICTORS, "true_y", "true_p"]].rename(columns={"true_y": "y"})
PEOPLE["high"] = np.where(PEOPLE["y"] > 33, "yes", "no")
SMALL_STUDY = {
    "predictors": PREDICTORS,
    "outcomes": "y,high",
    "size": 300,
    "samples": 3,
    "replicates": 3,
    "models": "logit",
}
FOREST = {"models": "logit,forest-vote", "set": {"forest-vote.n_estimators": 20}}


def run_study(people=PEOPLE, **settings):
    return nr.simulate_weighting(people, **SMALL_STUDY | {"mechanism": {"true": "true_p"}} | settings)


@pytest.fixture(scope="module")
def large_study():
    return run_study(size=400, samples=150, replicates=10, methods="inverse", jobs=1)


def test_measures_agree_with_theory(large_study):
    unadjusted, weighted = large_study.results[large_study.results["outcome"] == "y"].itertuples()
    y, p = PEOPLE["y"], PEOPLE["true_p"]
    assert unadjusted.truth == pytest.approx(y.mean())
    assert abs(unadjusted.bias - np.cov(y, p)[0, 1] / p.mean()) < 3 * unadjusted.bias_mc_se
    assert abs(weighted.bias) < 3 * weighted.bias_mc_se
    assert abs(weighted.coverage - 0.95) < 3 * weighted.coverage_mc_se and unadjusted.coverage < 0.5
    assert abs(weighted.estimated_se - weighted.se) < 3 * weighted.se_mc_se
    assert weighted.correlation > 0.85 and np.isnan(unadjusted.correlation)
    assert "'logit, inverse' had the smallest mean squared error" in large_study.format_summary()


def test_measures_agree_with_a_plain_loop(large_study):
    y = PEOPLE["y"].to_numpy()
    draws = [large_study.drawn("true", index) for index in range(150)]
    means = np.array([y[draw.rows[draw.responded]].mean() for draw in draws])
    errors = means - [y[draw.rows].mean() for draw in draws]
    srs_variance = y.var(ddof=1) / np.mean([draw.responded.sum() for draw in draws])
    expected = [
        errors.mean(),
        errors.std(ddof=1) / 150**0.5,
        means.var(ddof=1) / srs_variance,
        np.mean((means - y.mean()) ** 2),
    ]
    np.testing.assert_allclose(
        large_study.results.loc[0, ["bias", "bias_mc_se", "deff", "mse"]].astype(float), expected
    )


@pytest.mark.parametrize("size", [300, 1500], ids=["small fraction", "large fraction"])
def test_a_sample_gets_the_estimates_of_weight(size):
    trees = {"stack.n_estimators": 20, "forest.n_estimators": 20}
    methods = "inverse,classes,balanced,cells"
    result = run_study(size=size, samples=1, outcomes="y", models="stack,forest,ctree", methods=methods, set=trees)
    rows, responded, seed = result.drawn("true", 0)
    sample = PEOPLE.iloc[rows].assign(responded=responded, w=12_000 / size, y=PEOPLE["y"].iloc[rows].where(responded))
    assert len(result.recipes) == 12
    for recipe, row in zip(result.recipes, result.results.itertuples(), strict=True):
        job = {"response": "responded", "predictors": PREDICTORS, "outcomes": "y", "seed": seed, "base_weight": "w"}
        job |= asdict(recipe.settings) | {"fpc": "12000" if size > 1200 else None}
        (expected,) = nr.weight(sample, **job).estimates.itertuples()
        assert row.bias + PEOPLE["y"].iloc[rows].mean() == pytest.approx(expected.estimate), row
        assert row.estimated_se == pytest.approx(expected.se), row


def test_votes_give_less_stable_classes_than_a_logit():
    summary = run_study(**FOREST, methods="classes", size=1000, replicates=8).summary.set_index("model")
    assert summary["same_class"]["logit"] > summary["same_class"]["forest-vote"] + 0.1
    assert summary["stable_class"]["logit"] > summary["stable_class"]["forest-vote"] + 0.1
    assert run_study(methods="classes", classes=1).summary["same_class"][1] == 1


def test_results_are_invariant_to_jobs_and_input_is_unchanged():
    before = PEOPLE.copy()
    pd.testing.assert_frame_equal(
        run_study(**FOREST, jobs=1).results, run_study(**FOREST, jobs=3).results, check_exact=True
    )
    pd.testing.assert_frame_equal(PEOPLE, before)


def test_an_interrupted_study_resumes(tmp_path, monkeypatch):
    expected = run_study()
    run_task = TrialRunner.__call__
    sample_indices = []

    def interrupt_third_sample(trials, task):
        if task[0] == 2:
            raise KeyboardInterrupt
        return run_task(trials, task)

    monkeypatch.setattr(TrialRunner, "__call__", interrupt_third_sample)
    with pytest.raises(KeyboardInterrupt):
        run_study(checkpoint=tmp_path, jobs=1)
    monkeypatch.setattr(
        TrialRunner, "__call__", lambda trials, task: sample_indices.append(task[0]) or run_task(trials, task)
    )
    resumed = run_study(checkpoint=tmp_path, jobs=2)
    assert sample_indices == [2, 2]
    assert find_findings(resumed, FindingCode.RESUMED_FROM_CHECKPOINT, "4 of 6")
    pd.testing.assert_frame_equal(resumed.results, expected.results, check_exact=True)
    resumed.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"results.csv", "summary.csv", "report.html", "job.toml"}


def test_other_data_do_not_resume(tmp_path):
    run_study(checkpoint=tmp_path)
    result = run_study(PEOPLE.assign(y=PEOPLE["y"] + 1), checkpoint=tmp_path)
    assert not find_findings(result, FindingCode.RESUMED_FROM_CHECKPOINT)


def test_default_mechanisms_leave_bias_to_remove():
    people = PEOPLE.rename(columns={"sex": "<b>sex</b>"})
    result = run_study(people, predictors="age,<b>sex</b>,region", mechanism=None, replicates=0, samples=10)
    assert list(result.mechanisms) == ["simple", "complex"]
    assert [mechanism.propensity.mean() for mechanism in result.mechanisms.values()] == pytest.approx([0.55, 0.55])
    assert (result.summary.query("method == 'none'")["rms_bias"] > 1).all()
    report = result.report()
    assert "&lt;b&gt;sex" in report
    assert "<b>sex" not in report


def test_missing_values_and_rare_levels_give_finite_results():
    people = PEOPLE.assign(y=PEOPLE["y"].mask(PEOPLE.index % 7 == 0), age=PEOPLE["age"].mask(PEOPLE.index % 9 == 0))
    people.loc[:3, ["region", "high"]] = "rare"
    result = run_study(people, methods="inverse,balanced", mechanism={"hidden": "logit: z(y)"})
    assert np.isfinite(result.results[["bias", "mse", "coverage"]]).all(axis=None)
    assert result.results["truth"][0] == pytest.approx(people["y"].mean())
    assert find_findings(result, FindingCode.NONIGNORABLE_MECHANISM, "'y'")
    assert find_findings(result, FindingCode.MISSING_POPULATION_OUTCOMES, "'y'")


def test_the_command_and_its_job_file_agree(tmp_path):
    PEOPLE[:2000].to_csv(tmp_path / "people.csv", index=False)
    options = [f"--{key}={value}" for key, value in (SMALL_STUDY | {"predictors": "age,sex", "replicates": 0}).items()]
    options += ["--mechanism", "a=true_p", "--mechanism", "b=logit: sex == 'male', rate=0.6", "--out", tmp_path / "out"]
    assert run_command("simulate", "weighting", tmp_path / "people.csv", *options) == 0
    first = (tmp_path / "out/results.csv").read_bytes()
    assert set(pd.read_csv(tmp_path / "out/results.csv")["mechanism"]) == {"a", "b"}
    assert run_command("run", tmp_path / "out/job.toml") == 0
    assert (tmp_path / "out/results.csv").read_bytes() == first


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 20_000}, "too few for samples"),
        ({"models": "forest-vot"}, "Did you mean 'forest-vote'"),
        ({"methods": "invers"}, "Did you mean 'inverse'"),
        ({"methods": "inverse", "classes": 3}, "apply only"),
        ({"set": {"forest.vote": True}}, "not compared"),
        ({"outcomes": "age"}, "both an outcome and a predictor"),
        ({"mechanism": "logit: age == 30"}, "needs a name"),
        ({"mechanism": {"rare": "linear: 0.01"}}, "about 3 respondents"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(nr.InputError, match=message):
        run_study(**settings)


def test_trials_can_be_pickled_for_a_cluster(monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    run_task = TrialRunner.__call__
    expected = run_study(**FOREST)
    monkeypatch.setattr(
        TrialRunner, "__call__", lambda trials, task: run_task(cloudpickle.loads(cloudpickle.dumps(trials)), task)
    )
    pd.testing.assert_frame_equal(run_study(**FOREST).results, expected.results, check_exact=True)


def test_results_are_invariant_to_task_size(monkeypatch):
    expected = run_study(**FOREST)
    monkeypatch.setattr("nonresponse.simulation.weighting.tasks._MIN_TASK_COUNT", 1)
    pd.testing.assert_frame_equal(run_study(**FOREST).results, expected.results, check_exact=True)


@pytest.mark.filterwarnings("error")
def test_monte_carlo_errors_of_large_values_do_not_overflow():
    mean, error = estimate_mean(np.array([[1e200, np.nan, 1], [3e200, np.nan, np.nan], [np.nan, np.nan, np.nan]]))
    np.testing.assert_allclose([mean, error], [[2e200, np.nan, 1], [1e200, np.nan, np.nan]])
