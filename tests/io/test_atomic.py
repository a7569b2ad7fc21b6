"""Saves in real processes that are killed, interrupted, concurrent or out of disk space."""

import contextlib
import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.io.atomic import STAGING_DIRECTORY_NAME, recover_interrupted_save, write_files, write_text
from nonresponse.models.linear.prior import Prior
from nonresponse.weighting.weights_directory import ReplicateMetadata

from support import read_directory, run_command, run_weighting

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

# A child that sends itself a signal just before its nth change to the files.
SIGNAL_SCRIPT = """
import os, sys
def signal_at_step(step, signal_number, events=("os.rename", "os.remove", "os.rmdir", "os.mkdir")):
    steps = iter(range(10**6))
    sys.addaudithook(lambda event, _: event in events and next(steps) == step and os.kill(os.getpid(), signal_number))
"""
SAVE_SCRIPT = """
from functools import partial
from pathlib import Path
from nonresponse.io.atomic import recover_interrupted_save, write_files, write_text
def save(*names):
    write_files({Path(name): partial(write_text, "new") for name in names}, lambda: [Path("out/stale")])
"""
EARLIER_FILES = {"out/a": "old", "out/stale": "old", "out/job": "old", "out/notes": "mine", "public/release": "old"}
RESULT_PATHS = ["out/a", "out/b", "out/job"]


def start_process(script, directory, **options):
    options |= {"cwd": directory, "stderr": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, "-c", SIGNAL_SCRIPT + script], **options)


def run_script(script, directory, **options):
    with start_process(script, directory, **options) as process:
        errors = process.communicate(timeout=300)[1]
    return process.returncode, errors


def write_earlier_files(directory):
    for name, text in EARLIER_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_text(text, directory / name)
    return directory


def read_texts(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text(encoding="utf-8") if path.is_file() else None
        for path in directory.glob("*/*")
    }


@pytest.mark.parametrize("names", [RESULT_PATHS, [*RESULT_PATHS, "public/release"]], ids=["directory", "with release"])
def test_a_kill_at_any_step_leaves_one_complete_run(tmp_path, names):
    new = {"out/notes": "mine", "public/release": "old"} | dict.fromkeys(names, "new")
    outcomes = []
    for step in itertools.count():
        directory = write_earlier_files(tmp_path / str(step))
        status, errors = run_script(f"{SAVE_SCRIPT}signal_at_step({step}, 9); save(*{names})", directory)
        if not status:
            break
        assert status == -signal.SIGKILL, errors
        assert not {"old", "new"} <= {text for name, text in read_texts(directory).items() if name.startswith("out")}
        is_committed = read_texts(directory).get(names[-1]) == "new"
        recover_interrupted_save(directory / "out")
        # An empty hidden directory may stay beside the release until that directory is next used.
        assert not list(directory.glob(f"public/{STAGING_DIRECTORY_NAME}/*/*"))
        recover_interrupted_save(directory / "public")
        assert read_texts(directory) == (new if is_committed else EARLIER_FILES)
        outcomes.append(is_committed)
    assert read_texts(directory) == new and outcomes.count(False) > 8 and outcomes.count(True) > 2


def kill_save_midway(directory):
    assert run_script(
        f"{SAVE_SCRIPT}signal_at_step(6, 9, ['os.rename']); save(*{RESULT_PATHS})", write_earlier_files(directory)
    )[0]
    assert read_texts(directory)["out/b"] == "new" and "out/job" not in read_texts(directory)
    return directory


def test_a_recovery_can_be_killed_too(tmp_path):
    kill_save_midway(tmp_path)
    (tmp_path / "out/a").unlink()
    kill_count = 0
    while run_script(
        f"{SAVE_SCRIPT}signal_at_step(2, 9, ['os.rename']); recover_interrupted_save(Path('out'))", tmp_path
    )[0]:
        kill_count += 1
    assert kill_count and read_texts(tmp_path) == EARLIER_FILES


def test_a_recovery_overwrites_nothing(tmp_path):
    write_text("mine", kill_save_midway(tmp_path) / "out/stale")
    with pytest.raises(nr.InputError, match="stale is in the way"):
        recover_interrupted_save(tmp_path / "out")
    (tmp_path / "out/stale").replace(tmp_path / "kept")
    recover_interrupted_save(tmp_path / "out")
    assert read_texts(tmp_path) == EARLIER_FILES


def test_a_run_that_is_writing_is_not_rolled_back_and_blocks_other_saves(tmp_path):
    pause_script = "def pause(path): write_text('first', path); print(flush=True); input()\n"
    script = SAVE_SCRIPT + pause_script
    script += "write_files({Path('out/a'): partial(write_text, 'first'), Path('out/job'): pause})"
    with start_process(script, write_earlier_files(tmp_path), stdin=subprocess.PIPE) as first:
        first.stdout.readline()
        recover_interrupted_save(tmp_path / "out")
        second = threading.Thread(target=write_files, args=[{tmp_path / "out/a": partial(write_text, "second")}])
        second.start()
        second.join(0.1)
        assert second.is_alive() and read_texts(tmp_path) == EARLIER_FILES | {f"out/{STAGING_DIRECTORY_NAME}": None}
        assert first.communicate("\n")[1] == ""
    second.join()
    assert read_texts(tmp_path) == EARLIER_FILES | {"out/a": "second", "out/job": "first"}


def test_runs_that_save_concurrently_never_mix_files(tmp_path):
    script = f"""{SAVE_SCRIPT}
for _ in range(30):
    write_files({{Path(name): partial(write_text, str(os.getpid())) for name in {RESULT_PATHS}}})
"""
    children = [start_process(script, tmp_path) for _ in range(3)]
    while any(process.poll() is None for process in children):
        recover_interrupted_save(tmp_path / "out")
        time.sleep(0.001)
    assert [process.communicate()[1] for process in children] == [""] * 3
    assert sorted(read_texts(tmp_path)) == RESULT_PATHS and len(set(read_texts(tmp_path).values())) == 1


def test_a_drive_without_locks_still_saves_and_recovers(tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    write_files({kill_save_midway(tmp_path) / "out/a": partial(write_text, "third")})
    assert read_texts(tmp_path) == EARLIER_FILES | {"out/a": "third"}


@pytest.mark.parametrize("reader", ["estimate", "run", "read", "save"])
def test_the_next_use_restores_the_earlier_results(data, sample_file, tmp_path, monkeypatch, reader):
    out = tmp_path / "out"
    other = tmp_path / "other"
    result = run_weighting(data, id="id", method="cells", replicates=2)
    before = read_directory(result.save(out))
    names = [f"out/{name}" for name in before]
    assert run_script(f"{SAVE_SCRIPT}signal_at_step({len(names) + 4}, 9, ['os.rename']); save(*{names})", tmp_path)[0]
    monkeypatch.setattr("nonresponse.jobs.result.JobResult.report", lambda _: "")
    if reader == "estimate":
        assert run_command("estimate", out, sample_file, "--outcomes", "y", "--out", other) == 0
    elif reader == "run":
        assert run_command("run", out / "job.toml", "--file", sample_file, "--out", other) == 0
    elif reader == "read":
        assert len(nr.read(out / "weights.csv")) == len(data)
    else:
        result.save(out)
        before["report.html"] = b""
    assert read_directory(out) == before


@pytest.fixture(scope="module")
def run_in_fork(tmp_path_factory):
    """Yield a function that runs code in a fork with the libraries loaded, and returns its exit status and stderr."""
    errors = tmp_path_factory.mktemp("forked") / "errors"
    script = f"""
import resource, signal, time, nonresponse.jobs.weight.function, matplotlib.figure, pyreadstat, xlsxwriter
import nonresponse as nr
from nonresponse.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    if not os.fork():
        os.dup2(os.open({str(errors)!r}, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        exec(eval(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
    with start_process(script, errors.parent, stdin=subprocess.PIPE) as server:

        def run(code, directory):
            print(repr(f"os.chdir({str(directory)!r})\n{code}"), file=server.stdin, flush=True)
            return int(server.stdout.readline()), errors.read_text(encoding="utf-8")

        yield run


WEIGHT_COMMAND = "weight sample.csv --response resp --predictors sex --method cells --replicates 4 --out out"
MAIN_SCRIPT = f"\nsys.argv[1:] = {WEIGHT_COMMAND.split()}; main()"
ENDLESS_REPLICATE = """
from nonresponse._runtime import parallel
from nonresponse.weighting import replicate_runner
def interrupt(_):
    signal.pthread_kill(parallel.threading.main_thread().ident, signal.SIGINT)
    time.sleep(100)
replicate_runner.run_tasks = lambda _, tasks, *rest: parallel.run_tasks(interrupt, tasks[:1], *rest)
"""


@pytest.fixture
def earlier_files(data, sample_file, tmp_path, monkeypatch):
    monkeypatch.setattr("nonresponse.jobs.result.JobResult.report", lambda _: "")
    return read_directory(run_weighting(data, method="cells").save(tmp_path / "out"))


@pytest.mark.parametrize(
    "interrupt_script",
    [ENDLESS_REPLICATE, "signal_at_step(14, signal.SIGINT, ['os.rename'])"],
    ids=["replicates", "saving"],
)
def test_ctrl_c_ends_the_command_at_once(run_in_fork, earlier_files, tmp_path, interrupt_script):
    start = time.monotonic()
    assert run_in_fork(interrupt_script + MAIN_SCRIPT, tmp_path) == (130, "Interrupted.\n")
    assert time.monotonic() - start < 90 and read_directory(tmp_path / "out") == earlier_files


def test_an_unwritable_directory_is_refused_before_the_work(run_in_fork, earlier_files, tmp_path):
    (tmp_path / "sample.csv").unlink()
    tmp_path.chmod(0o755)
    (tmp_path / "out").chmod(0o555)
    status, errors = run_in_fork("os.getuid() or os.setuid(65534)" + MAIN_SCRIPT, tmp_path)
    (tmp_path / "out").chmod(0o755)
    assert (
        status == 2
        and errors.startswith("Error: Cannot write out")
        and read_directory(tmp_path / "out") == earlier_files
    )


@pytest.mark.parametrize("name", ["design.json", "model.zip", "prior.json"])
def test_python_readers_restore_the_earlier_results_too(data, tmp_path, name):
    out = run_weighting(data.head(200), method="cells").save(tmp_path / "out")
    nr.Logit().fit(data[["age"]], data["resp"]).save(out / "model.zip")
    write_text(Prior.of(pd.DataFrame({"variable": ["age"], "mean": 0.1, "sd": 1})).to_json(), out / "prior.json")
    before = read_directory(out)
    names = [f"out/{name}" for name in before]
    assert run_script(f"{SAVE_SCRIPT}signal_at_step({len(names) + 2}, 9, ['os.rename']); save(*{names})", tmp_path)[0]
    assert not (out / name).exists() or (out / name).read_bytes() == b"new"
    {"design.json": ReplicateMetadata.load, "model.zip": nr.load, "prior.json": Prior.load}[name](out)
    assert read_directory(out) == before


def test_weights_that_are_replaced_while_being_read_are_refused(data, tmp_path, monkeypatch):
    earlier, later = (run_weighting(data, method="cells", replicates=4, df=df, seed=df) for df in (2, 3))
    out = earlier.save(tmp_path / "out")
    original_open = Path.open

    def open_after_save(path, *arguments, **options):
        if path == out / "replicates.parquet":
            monkeypatch.undo()
            later.save(out)
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_after_save)
    with pytest.raises(nr.InputError, match="while it was being read"):
        nr.estimate(out, data, outcomes="y")


@contextlib.contextmanager
def limit_file_size(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".sav", ".dta", ".zip"])
def test_a_full_disk_leaves_the_earlier_file(data, tmp_path, suffix):
    data = data.head(200)
    path = tmp_path / f"file{suffix}"
    is_model = suffix == ".zip"
    save = nr.Logit().fit(data[["age"]], data["resp"]).save if is_model else run_weighting(data, method="cells").release
    save(path)
    before = read_directory(tmp_path)
    size = path.stat().st_size
    for max_bytes in (0, 200, size // 2, size - 1):
        with (
            pytest.raises(nr.InputError, match=r"Cannot write to .*Earlier results are unchanged"),
            limit_file_size(max_bytes),
        ):
            save(path)
        assert read_directory(tmp_path) == before


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_leaves_the_earlier_questionnaire(data, tmp_path):
    result = nr.questionnaire(data, predictors="sex", baseline=24)
    before = read_directory(result.save(tmp_path))
    for max_bytes in (200, len(before["questionnaire.xlsx"]) - 1):
        with pytest.raises(nr.InputError, match="Earlier results are unchanged"), limit_file_size(max_bytes):
            result.save(tmp_path)
        assert read_directory(tmp_path) == before


def test_paths_that_the_locale_cannot_encode_are_read_and_written(data, tmp_path):
    directory = tmp_path / "données"
    directory.mkdir()
    result = run_weighting(data.head(200), method="cells")
    for suffix in ("csv", "parquet", "xlsx", "sav"):
        result.release(directory / f"é.{suffix}")
    data.to_csv(directory / "é.csv", index=False)
    script = f"""
import nonresponse as nr
from nonresponse.jobs.registry import JOBS
from pathlib import Path
directory = next(Path().iterdir())
options = dict(response="resp", predictors="sex", method="cells", replicates=0, release=directory / "release.dta")
assert all(len(nr.read(path)) for path in directory.iterdir())
JOBS["weight"].run(dict(file=next(directory.glob("*.csv"))), options, None).save(directory / "out")
assert len(nr.run(directory / "out").weights) == {len(data)}
assert len(nr.estimate(directory / "out", nr.read(next(directory.glob("*.csv"))), outcomes="y").estimates) == 1
"""
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    status, errors = run_script(script, tmp_path, env=os.environ | locale)
    assert status == 0, errors
    assert 'file = "../é.csv"' in (directory / "out" / "job.toml").read_text(encoding="utf-8")
