import errno
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nonresponse as nr

from support import read_directory, run_weighting


@pytest.fixture
def saved_directory(data, tmp_path):
    return run_weighting(data, id="id", model="logit", outcomes="y", replicates=3).save(tmp_path / "out")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("method_name", "call_count"), [("write_text", 2), ("replace", 3), ("replace", 9)])
def test_a_failed_save_leaves_earlier_results_intact(
    data, saved_directory, monkeypatch, fault, method_name, call_count
):
    before = read_directory(saved_directory)
    result = run_weighting(data, method="cells")
    original = getattr(Path, method_name)
    countdown = iter(range(call_count - 1, -99, -1))

    def fail_on_nth_call(*arguments, **keywords):
        if next(countdown) == 0:
            raise fault
        return original(*arguments, **keywords)

    monkeypatch.setattr(Path, method_name, fail_on_nth_call)
    with pytest.raises((nr.InputError, KeyboardInterrupt)):
        result.save(saved_directory)
    assert read_directory(saved_directory) == before


def test_a_second_run_replaces_results_and_keeps_other_files(data, saved_directory):
    (saved_directory / "notes.txt").write_text("mine", encoding="utf-8")
    result = run_weighting(data, method="cells")
    result.save(saved_directory)
    assert pd.read_csv(saved_directory / "weights.csv")["weight"].to_numpy() == pytest.approx(result.weights["weight"])
    assert (saved_directory / "notes.txt").read_text(encoding="utf-8") == "mine"


def test_user_files_are_never_overwritten(data, tmp_path):
    (tmp_path / "weights.csv").write_text("mine", encoding="utf-8")
    with pytest.raises(nr.InputError, match=r"already holds 'weights\.csv'"):
        run_weighting(data, method="cells").save(tmp_path)
    assert read_directory(tmp_path) == {"weights.csv": b"mine"}


def test_a_job_file_cannot_cause_external_files_to_be_removed(data, saved_directory):
    user_file = saved_directory.parent / "thesis.txt"
    user_file.write_text("mine", encoding="utf-8")
    job = saved_directory / "job.toml"
    job.write_text(job.read_text(encoding="utf-8").replace("files = [", 'files = ["../thesis.txt",'), encoding="utf-8")
    run_weighting(data, method="cells").save(saved_directory)
    assert user_file.exists()


def test_text_that_a_spreadsheet_would_run_stays_text(data, tmp_path):
    data["smokes"] = data["smokes"].map({"yes": "=1+1", "no": "-9"})
    run_weighting(data, outcomes="smokes", method="cells").save(tmp_path)
    assert set(pd.read_csv(tmp_path / "estimates.csv")["level"]) == {"'=1+1", "-9"}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("design.json", lambda text: text[:40], "cannot read design.json"),
        ("design.json", lambda text: text.replace(b'"format": 1', b'"format": 99'), "format 99"),
        ("design.json", lambda text: text.replace(b'"replicates": 3', b'"replicates": 4'), "does not match"),
        ("replicates.parquet", lambda text: text[:400], "cannot read replicates.parquet"),
    ],
)
def test_a_damaged_directory_is_refused(data, saved_directory, name, damage, message):
    copy = shutil.copytree(saved_directory, saved_directory.with_name("copy"))
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(nr.InputError, match=message):
        nr.estimate(copy, data, outcomes="y")
