"""Outputs under other spellings, outputs that cannot be replaced, and locks that another run holds."""

import builtins
import errno
import io
import os
from functools import partial
from pathlib import Path

import pytest

import nonresponse as nr
from nonresponse.io import locks
from nonresponse.io.atomic import STAGING_DIRECTORY_NAME, write_files, write_text
from nonresponse.io.paths import is_same_path, probe_replaceable

from support import read_directory, run_command

OPTIONS = ["--response", "resp", "--predictors", "sex", "--method", "cells", "--replicates", 2]
_PATH_FUNCTIONS = (
    "stat",
    "lstat",
    "mkdir",
    "rmdir",
    "unlink",
    "remove",
    "open",
    "access",
    "scandir",
    "listdir",
    "utime",
)


@pytest.fixture(autouse=True)
def working_directory(sample_file, monkeypatch):
    monkeypatch.chdir(sample_file.parent)
    monkeypatch.setattr("nonresponse.jobs.result.JobResult.report", lambda _: "")
    monkeypatch.setattr(locks, "TIMEOUT_SECONDS", 0.1)


@pytest.fixture
def case_insensitive_disk(tmp_path, monkeypatch):
    """Mock a file system on which the letter case of directory names under `tmp_path` does not matter."""
    root = f"{tmp_path}{os.sep}"

    def fold_case(path):
        absolute_path = os.path.abspath(path) if isinstance(path, str | Path) else ""  # noqa: PTH100
        if not absolute_path.startswith(root):
            return path
        *directories, name = absolute_path.removeprefix(root).split(os.sep)  # noqa: PTH206
        is_file_name = "." in name
        return str(Path(root, *map(str.lower, directories), name if is_file_name else name.lower()))

    def patch_function(module, name, path_count=1):
        original = getattr(module, name)

        def call_with_folded_paths(*arguments, **keywords):
            if keywords.get("dir_fd") is None:
                arguments = (*map(fold_case, arguments[:path_count]), *arguments[path_count:])
            return original(*arguments, **keywords)

        monkeypatch.setattr(module, name, call_with_folded_paths)

    for name in _PATH_FUNCTIONS:
        patch_function(os, name)
    patch_function(os, "replace", path_count=2)
    patch_function(io, "open")
    patch_function(builtins, "open")


def run_weight(*options):
    return run_command("weight", "sample.csv", *OPTIONS, *options)


@pytest.fixture
def assert_refused_before_reading(monkeypatch, capsys):
    def assert_refused(*options, naming):
        monkeypatch.setattr("nonresponse.io.read.read", lambda *_, **__: pytest.fail("The job began."))
        assert run_weight(*options) == 2
        assert naming in capsys.readouterr().err

    return assert_refused


def test_a_release_in_another_spelling_of_the_output_directory(case_insensitive_disk):
    assert run_weight("--out", "Results", "--release", "results/x.csv") == 0
    assert run_weight("--out", "RESULTS", "--release", "Results/x.csv") == 0
    assert {"x.csv", "weights.csv"} <= set(read_directory(Path("results")))

    assert run_command("run", "Results", "--out", "again") == 0
    assert Path("again/x.csv").read_bytes() == Path("results/x.csv").read_bytes()


@pytest.mark.parametrize("directory_exists", [False, True])
def test_a_release_cannot_replace_a_result_under_another_spelling(
    case_insensitive_disk, assert_refused_before_reading, directory_exists
):
    if directory_exists:
        Path("new/results").mkdir(parents=True)
    assert_refused_before_reading(
        "--out", "New/Results", "--release", "new/results/weights.csv", naming="another result"
    )


def test_the_file_system_decides_whether_new_paths_are_the_same(tmp_path):
    is_same_before_creation = is_same_path(tmp_path / "a/Results", tmp_path / "a/results")
    assert [path.name for path in tmp_path.iterdir()] == ["sample.csv"]
    (tmp_path / "a/Results").mkdir(parents=True)
    assert is_same_before_creation == (tmp_path / "a/results").exists()


def test_a_lock_wait_has_a_notice_and_a_timeout(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(locks, "_NOTICE_DELAY_SECONDS", 0)
    with (
        locks.hold_lock(tmp_path / STAGING_DIRECTORY_NAME / "lock", blocking=False),
        pytest.raises(nr.InputError, match=r"lock .* 0\.1 sec"),
    ):
        write_files({tmp_path / "new.txt": partial(write_text, "new")})
    assert capsys.readouterr().err.count("Waiting") == 1
    assert not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize(
    ("create_obstacle", "options", "naming"),
    [
        (lambda: Path("out/weights.csv").mkdir(parents=True), [], "weights.csv"),
        (lambda: Path("r.csv").mkdir(), ["--release", "r.csv"], "r.csv"),
        (lambda: os.mkfifo("r.csv"), ["--release", "r.csv"], "not a regular file"),
        (lambda: Path("out").symlink_to("absent"), [], "broken symbolic link"),
        (lambda: Path(STAGING_DIRECTORY_NAME).touch(), ["--release", "r.csv"], STAGING_DIRECTORY_NAME),
        (lambda: None, ["--release", f"new/{'x' * 300}.csv"], "Cannot write"),
        (lambda: None, ["--release", "r.csv", "--out", "r.csv/out"], "one of its parents"),
    ],
    ids=["directory as result", "directory as release", "pipe", "broken link", "staging file", "long name", "nested"],
)
@pytest.mark.skipif(os.name != "posix", reason="needs pipes and symbolic links")
def test_an_unusable_path_is_refused_before_the_work(assert_refused_before_reading, create_obstacle, options, naming):
    create_obstacle()
    assert_refused_before_reading("--out", "out", *options, naming=naming)


@pytest.mark.parametrize("name", ["out/factors.csv", "public/r.csv"])
def test_a_protected_file_is_refused_before_the_work(assert_refused_before_reading, monkeypatch, name):
    options = ["--out", "out", "--release", "public/r.csv"]
    assert run_weight(*options) == 0
    before = read_directory(Path("out"))

    def probe_with_protected_file(path):
        if path.samefile(name):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    for module in ("nonresponse.io.paths", "nonresponse.jobs.output_directory"):
        monkeypatch.setattr(f"{module}.probe_replaceable", probe_with_protected_file)
    assert_refused_before_reading(*options, naming=Path(name).name)
    assert read_directory(Path("out")) == before


def test_probing_a_file_leaves_it_as_it_is(sample_file):
    before = read_directory(sample_file.parent)
    probe_replaceable(sample_file)
    assert read_directory(sample_file.parent) == before
