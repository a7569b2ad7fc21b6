"""Paths in a job's settings: how they are resolved, protected from overwriting, and saved with the results."""

import hashlib
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import nonresponse as nr

from support import find_findings, read_directory, run_command, run_weighting

OPTIONS = ["--id", "id", "--response", "resp", "--predictors", "sex", "--method", "cells", "--replicates", "2"]
CELL_SETTINGS = {"id": "id", "predictors": "sex", "method": "cells"}


@pytest.fixture(autouse=True)
def input_files(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.drop(columns="y").to_csv("sample.csv", index=False)
    data[["id", "y"]].dropna().to_csv("answers.csv", index=False)


def run_weight(*options):
    return run_command("weight", "sample.csv", *OPTIONS, "--answers", "answers.csv", "--outcomes", "y", *options)


def test_a_job_runs_again_from_any_directory(tmp_path, monkeypatch):
    Path("totals.csv").write_text("variable,level,total\nsex,female,600\nsex,male,400\n", encoding="utf-8")
    assert run_weight("--release", "public/r.csv", "--totals", "totals.csv") == 0
    job = tomllib.loads(Path("results/job.toml").read_text(encoding="utf-8"))
    release = Path("public/r.csv").read_bytes()
    assert (job["answers"], job["totals"], job["release"]) == ("../answers.csv", "../totals.csv", "../public/r.csv")
    assert job["written"]["sha256"]["answers"] == hashlib.sha256(Path("answers.csv").read_bytes()).hexdigest()
    monkeypatch.chdir("public")
    Path("r.csv").write_text("stale", encoding="utf-8")
    assert run_command("run", tmp_path / "results/job.toml", "--out", "again") == 0
    assert Path("r.csv").read_bytes() == release
    with (tmp_path / "answers.csv").open("a") as file:
        file.write("\n")
    assert find_findings(nr.run(tmp_path / "results"), nr.FindingCode.INPUT_CHANGED, "answers.csv")


def test_a_release_among_the_results_moves_with_the_output_directory():
    assert run_weight("--release", "results/r.csv") == run_weight("--release", "results/r.csv") == 0
    before = read_directory(Path("results"))
    assert run_command("run", "results", "--out", "again") == 0
    assert Path("again/r.csv").read_bytes() == before["r.csv"] and read_directory(Path("results")) == before
    assert run_weight() == 0
    assert not Path("results/r.csv").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sample.csv", "is an input"),
        ("answers.csv", "is an input"),
        ("mine.csv", "did not write it"),
        ("results/weights.csv", "name of another result"),
    ],
)
def test_a_release_replaces_nothing_but_an_earlier_release(tmp_path, capsys, name, message):
    Path("mine.csv").write_text("mine", encoding="utf-8")
    before = read_directory(tmp_path)
    assert run_weight("--release", name) == 2
    assert message in capsys.readouterr().err and read_directory(tmp_path) == before


def test_an_earlier_release_that_is_now_an_input_stays():
    assert run_weight("--release", "results/r.csv") == 0
    assert run_command("weight", "sample.csv", *OPTIONS, "--answers", "results/r.csv") == 0
    assert Path("results/r.csv").exists()


@pytest.mark.parametrize("step", ["writing", "moving"])
def test_a_failed_release_leaves_all_earlier_files_intact(data, monkeypatch, step):
    assert run_weight("--release", "public/r.sav") == 0
    before = (read_directory(Path("results")), read_directory(Path("public")))
    replace = Path.replace

    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    def fail_for_the_new_release(source, target):
        return (
            raise_permission_error()
            if source.name == "r.sav" and source.parent.name == "new"
            else replace(source, target)
        )

    if step == "writing":
        monkeypatch.setattr("nonresponse.io.formats.write_labelled", raise_permission_error)
    else:
        monkeypatch.setattr(Path, "replace", fail_for_the_new_release)
    with pytest.raises(nr.InputError, match="Earlier results are unchanged"):
        run_weighting(data, release="public/r.sav", **CELL_SETTINGS).save("results")
    assert (read_directory(Path("results")), read_directory(Path("public"))) == before


def test_paths_given_in_python_keep_their_meaning(tmp_path, monkeypatch):
    totals = {"sex": {"female": 600, "male": 400}}
    result = run_weighting(
        nr.read("sample.csv"), answers="answers.csv", release="r.csv", totals=totals, **CELL_SETTINGS
    )
    Path("other").mkdir()
    monkeypatch.chdir("other")
    result.save("out")
    assert (tmp_path / "r.csv").exists()
    pd.testing.assert_frame_equal(nr.run("out", file=tmp_path / "sample.csv").weights, result.weights)


def test_a_frame_is_not_stored_and_run_raises(data):
    run_weighting(nr.read("sample.csv"), answers=data[["id", "y"]], **CELL_SETTINGS).save("out")
    assert "00001" not in Path("out/job.toml").read_text(encoding="utf-8")
    with pytest.raises(nr.InputError, match="answers= was a data frame"):
        nr.run("out", file="sample.csv")


def test_sample_and_answers_may_be_sheets_of_one_workbook(data):
    with pd.ExcelWriter("both.xlsx") as workbook:
        data[["id", "y", "true_y", "true_p"]].to_excel(workbook, sheet_name="answers", index=False)
        data[["id", "resp", "sex"]].to_excel(workbook, sheet_name="cases", index=False, startrow=2)
    options = ["--answers", "both.xlsx", "--answers-sheet", "answers", "--outcomes", "y,true_y,true_p"]
    assert run_command("weight", "both.xlsx", *OPTIONS, *options) == 0
    assert set(pd.read_csv("results/estimates.csv")["n"]) == {data["resp"].sum()}
