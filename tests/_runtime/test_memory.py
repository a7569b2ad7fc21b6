import subprocess
import sys
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import nonresponse as nr
from nonresponse._runtime import memory
from nonresponse._runtime.memory import MemoryLimit, check_memory, convert_memory_errors, get_memory_limit
from nonresponse.jobs.registry import JOBS

from support import read_directory, run_command, run_weighting

IMPOSSIBLE_BYTE_COUNT = 2**60


def allocate_with_numpy(*_arguments, **_keywords):
    np.empty(IMPOSSIBLE_BYTE_COUNT, np.uint8)


def allocate_with_pyarrow(*_arguments, **_keywords):
    pa.allocate_buffer(IMPOSSIBLE_BYTE_COUNT)


def set_memory_limit(monkeypatch, total_bytes, used_bytes=0):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: MemoryLimit("physical memory", total_bytes, used_bytes))


def test_the_refusal_names_the_requirement_the_limit_and_the_remedy(monkeypatch):
    set_memory_limit(monkeypatch, 6 * 10**9, used_bytes=10**9)
    check_memory(5 * 10**9, "replicates", "Lower --replicates.")
    with pytest.raises(nr.InputError, match=r"for replicates.* 5\.5 GB .* 5\.0 GB .* 6\.0 GB .*Lower --replicates"):
        check_memory(5_500_000_000, "replicates", "Lower --replicates.")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("resource_name", "flag"), [("RLIMIT_AS", "ulimit -v"), ("RLIMIT_DATA", "ulimit -d")])
def test_resource_limits_count(resource_name, flag):
    script = f"""
import resource
from nonresponse._runtime.memory import check_memory
resource.setrlimit(resource.{resource_name}, (500_000_000, 500_000_000))
check_memory(100_000_000, "a small array", "")
check_memory(500_000_000, "a large array", "")
"""
    message = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "a large array" in message
    assert flag in message


@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        ("0::/\n", {"memory.max": "1000"}),
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max", "jobs/memory.max": "1000"}),
        ("5:cpu:/\n4:memory:/docker/7\n", {"memory/memory.limit_in_bytes": "1000"}),
    ],
    ids=["container", "limit of a parent group", "cgroup v1"],
)
def test_container_limits_count(tmp_path, monkeypatch, membership, limit_files):
    for name, text in (limit_files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert get_memory_limit().total_bytes == 1000


def test_other_errors_are_not_converted():
    with pytest.raises(RuntimeError), convert_memory_errors(""):
        raise RuntimeError("unrelated")


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_job_function_converts_a_memory_error(data, job):
    function = getattr(nr, job.name.replace(" ", "_"))
    with (
        mock.patch.object(job.settings, "parse", allocate_with_numpy),
        pytest.raises(nr.InputError, match="out of memory"),
    ):
        function(*[data] * len(job.inputs))


@pytest.mark.parametrize("allocate", [allocate_with_numpy, allocate_with_pyarrow])
@pytest.mark.parametrize("target", ["nonresponse.io.read.split_delimited", "nonresponse.jobs.result.JobResult.report"])
def test_a_memory_error_while_reading_or_saving_exits_with_status_2(data, sample_file, capsys, allocate, target):
    output_directory = run_weighting(data.head(200), method="cells").save(sample_file.parent / "out")
    before = read_directory(output_directory)
    options = ["--response", "resp", "--predictors", "sex", "--method", "cells", "--replicates", 0]
    with mock.patch(target, allocate):
        assert run_command("weight", sample_file, *options, "--out", output_directory) == 2
    message = capsys.readouterr().err
    assert "out of memory" in message
    assert "--replicates" in message
    assert read_directory(output_directory) == before


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"population_size": 2_000_000}, "population_size="),
        ({"population_size": 400, "samples": 10**6, "sizes": [30]}, "samples="),
    ],
)
def test_a_design_study_is_refused_before_the_work(monkeypatch, settings, flag):
    set_memory_limit(monkeypatch, 10**8)
    with pytest.raises(nr.InputError, match=f"Not enough memory.*{flag}"):
        nr.simulate_designs(**settings)


def test_a_weighting_study_is_refused_before_the_work(data, monkeypatch):
    set_memory_limit(monkeypatch, 10**7)
    with pytest.raises(nr.InputError, match=r"Not enough memory.*replicates="):
        nr.simulate_weighting(data, predictors="age,sex", outcomes="true_y", replicates=10_000)
