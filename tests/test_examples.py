"""Runs each paper's example in its quick size, on simulated data and on a named file."""

import runpy
import sys

import pandas as pd
import pytest

import nonresponse as nr

from support import CALLS, ROOT, simulate_survey


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Return a function that runs an example script and returns its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run_script(name, *files, **options):
        flags = [f"--{key}={value}" for key, value in options.items()]
        monkeypatch.setattr(sys, "argv", [name, *files, "--quick", "--out=out", *flags])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert any(tmp_path.glob("out/**/report.html"))
        return capsys.readouterr().out

    return run_script


def read_output(name, *index):
    return pd.read_csv(f"out/{name}.csv", index_col=list(index)).sort_index()


def write_input(frame, name="mine.csv"):
    frame.to_csv(name, index=False)
    return name


def test_forests_win_only_where_response_is_complex(run_example):
    assert "Data: simulated" in run_example("forest_weighting")
    correlation = read_output("many-samples/summary", "mechanism", "model", "method")["correlation"][:, :, "inverse"]
    simple, complex_response = correlation["simple"], correlation["complex"]
    assert simple["logit"] > simple["forest-frequency"] > simple["forest-vote"]
    assert complex_response["forest-frequency"] > complex_response["logit"]


def test_weighting_on_a_named_population(run_example):
    people = simulate_survey(2000)
    run_example("forest_weighting", write_input(people), predictors="age,sex", outcomes="true_y", option="models=logit")
    results = read_output("many-samples/results", "mechanism", "model", "method").loc["simple"]
    assert results["truth"].to_numpy() == pytest.approx(people["true_y"].mean())
    assert abs(results["bias"]["logit", "inverse"]) < abs(results["bias"]["none", "none"]) / 3


def test_splitting_households_inflates_the_forest_score(run_example):
    printed = run_example("tree_methods")
    people, households = (read_output(f"{split}/metrics", "model") for split in ("people", "households"))
    assert people["cv_score"]["forest"] > households["cv_score"]["forest"]
    assert f"{households['auc_roc']['forest']:.3f}" in printed


def test_trees_on_a_named_file(run_example, tmp_path):
    run_example("tree_methods", write_input(simulate_survey()), response="resp", predictors="age,region")
    importance = read_output("people/importance", "model", "variable")["importance"]
    assert importance["forest"].idxmax() == importance["logit"].idxmax() == "age"
    assert not (tmp_path / "out/households").exists()


def test_good_priors_help_and_a_wrong_one_is_weakened(run_example):
    run_example("expert_priors")
    paper, default = (
        read_output(f"{rules}/daily", "prior")["log_loss"].groupby("prior").mean() for rules in ("paper", "default")
    )
    assert max(paper["history"], paper["experts"]) < paper["none"]
    assert default["wrong experts"] < paper["wrong experts"]


def test_priors_on_named_files(run_example):
    calls, cases = (frame.rename(columns={"id": "case"}) for frame in nr.simulate_fieldwork(400, 15, 2, seed=2))
    files = {"cases": write_input(cases, "cases.csv"), "experts": write_input(nr.simulate_experts(), "answers.csv")}
    options = CALLS | {"id": "case", "predictors": "area,age", "period": "period", "past": 1, "replay": 2}
    run_example("expert_priors", write_input(calls), baseline=24, **files, **options)
    loss = read_output("default/daily", "prior")["log_loss"].groupby("prior").mean()
    assert set(loss.index) == {"none", "weak", "history", "experts"} and loss.idxmax() == "none"


def test_a_prior_from_a_stable_panel_lowers_waic(run_example):
    printed = run_example("panel_priors")
    change = read_output("paper/updating_fits", "wave", "multiplier")["waic_change"]
    change = change[change.index.get_level_values("multiplier").notna()]
    assert change[3, 1] < change[3, 10] < 0
    assert "chosen by WAIC" in printed and "Priors from earlier waves" in printed


def test_updating_on_a_named_panel(run_example):
    rows = nr.simulate_panel(600, 3, seed=2).rename(columns={"wave": "round"})
    run_example("panel_priors", write_input(rows), id="id", wave="round", response="responded", predictors="age,income")
    cases = read_output("paper/updating_fits", "wave")["cases"]
    assert set(cases[3]) == {rows.loc[lambda rows: rows["round"] == 2]["responded"].sum()}


def test_weights_remove_the_bias_of_choice_based_samples(run_example):
    run_example("sampling_designs")
    bias = read_output("results", "x_sd", "size", "coefficient", "design", "estimator")["bias"][1, 300, "intercept"]
    # Half of the sample against a tenth of the population adds log(9) to the log-odds.
    assert bias["choice-equal-proportional", "plain"] == pytest.approx(2.2, abs=0.3)
    assert bias["choice-equal-proportional", "weighted"] == pytest.approx(0, abs=0.5)


def test_designs_on_a_named_frame(run_example):
    run_example("sampling_designs", write_input(simulate_survey(5000)), response="resp", predictors="age")
    slopes = read_output("results", "coefficient", "design", "estimator", "size").loc["slope", "srs", "plain"]
    assert slopes["truth"][30] == pytest.approx(0.03, abs=0.006)
    assert slopes["se"][300] < slopes["se"][30] / 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tree_methods", {"response": "resp", "predictors": "agee"}, "'age'"),
        ("tree_methods", {"option": "folds"}, "KEY=VALUE"),
        ("expert_priors", {}, "needs --cases"),
    ],
)
def test_bad_input_exits_with_a_message(run_example, capsys, name, options, message):
    with pytest.raises(SystemExit, match="2"):
        run_example(name, write_input(simulate_survey()), **options)
    assert message in capsys.readouterr().err
