"""A real scheduler and worker processes, all on the loopback interface."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pandas as pd
import pytest

import nonresponse as nr
from nonresponse._runtime import cluster as cluster_module
from nonresponse._runtime.parallel import check_cluster, run_tasks
from nonresponse.weighting.replicate_runner import split_replicates

from support import PREDICTORS, simulate_survey

distributed = pytest.importorskip("distributed")

# With no nanny, a worker that is stopped stays stopped.
WORKER_SCRIPT = """
import asyncio, sys
from distributed import Worker

async def serve():
    options = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0", memory_limit=0)
    async with Worker(sys.argv[1], nthreads=1, death_timeout=30, **options) as worker:
        await worker.finished()

asyncio.run(serve())
"""
SAMPLE_SETTINGS = {"id": "id", "response": "resp", "predictors": PREDICTORS, "base_weight": "w"}
WEIGHT_SETTINGS = SAMPLE_SETTINGS | {"strata": "stratum", "psu": "psu", "outcomes": ["y", "smokes"], "replicates": 12}


class BatchRecorder(distributed.SchedulerPlugin):
    def __init__(self):
        self.finished = set()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and isinstance(key, tuple):
            self.finished.add(key)


@contextmanager
def start_cluster(worker_count):
    """Yield a client of a new scheduler, and its `worker_count` worker processes."""
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options)
        )
        scheduler.scheduler.add_plugin(BatchRecorder(), name="batches")
        client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        workers = [
            subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, scheduler.scheduler_address])
            for _ in range(worker_count)
        ]
        for worker in workers:
            stack.callback(worker.wait)
            stack.callback(worker.kill)
        if worker_count:
            client.wait_for_workers(worker_count, timeout=60)
        yield client, workers


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as started:
        yield started


@pytest.fixture
def address(cluster):
    return cluster[0].scheduler.address


def assert_identical(actual, expected):
    frames = [name for name, value in vars(expected).items() if isinstance(value, pd.DataFrame)]
    assert frames
    if hasattr(expected, "replicates"):
        frames.append("replicates")
    for name in frames:
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), check_exact=True, obj=name)
    assert actual.findings == expected.findings


def count_finished_batches(client):
    """Return the number of batches that have finished on the scheduler."""
    return len(client.cluster.scheduler.plugins["batches"].finished)


@contextmanager
def assert_runs_batches(cluster, min_batch_count):
    before = count_finished_batches(cluster[0])
    yield
    assert count_finished_batches(cluster[0]) - before >= min_batch_count


def test_tasks_return_in_order_from_both_workers_which_deserialize_the_data_once(cluster, address):
    data = list(range(1000))

    def run_task(task):
        time.sleep(0.001)
        inner = set(run_tasks(lambda _: threading.get_ident(), range(3), 2, cluster=address))
        data.append(task)
        return task, os.getpid(), len(data) - 1000, inner == {threading.get_ident()}

    before = count_finished_batches(cluster[0])
    results = pd.DataFrame(
        run_tasks(run_task, range(1000), 1, cluster=address), columns=["task", "pid", "seen", "serial"]
    )
    assert list(results["task"]) == data
    assert set(results["pid"]) == {worker.pid for worker in cluster[1]}
    assert results.groupby("pid")["seen"].max().sum() == 1000
    assert results["serial"].all()
    assert count_finished_batches(cluster[0]) - before == 100


@pytest.mark.parametrize(
    "settings",
    [
        {"set": {"n_estimators": 20}, "trim": 3},
        {"model": "forest", "method": "classes", "set": {"n_estimators": 20}},
        {"model": "bayes"},
    ],
    ids=["default", "forest", "bayes"],
)
def test_weights_are_identical(cluster, address, settings, tmp_path):
    with assert_runs_batches(cluster, len(split_replicates(12, 400, settings.get("model") != "forest"))):
        actual = nr.weight(simulate_survey(400), **WEIGHT_SETTINGS, **settings, cluster=address)
    assert_identical(actual, nr.weight(simulate_survey(400), **WEIGHT_SETTINGS, **settings, jobs=1))
    assert "cluster" not in actual.settings.to_job_dict()


def test_a_comparison_is_identical(cluster, address):
    options = SAMPLE_SETTINGS | {"models": ["forest"], "set": {"forest.n_estimators": 20}, "folds": 3, "replicates": 0}
    with assert_runs_batches(cluster, 6):
        actual = nr.compare(simulate_survey(400), **options, cluster=address)
    assert_identical(actual, nr.compare(simulate_survey(400), **options, jobs=1))


def test_a_design_study_is_identical(address):
    options = {"odds_ratio": [2], "prevalence": [0.2], "population_size": 2000, "samples": 50, "sizes": [60]}
    assert_identical(nr.simulate_designs(**options, cluster=address), nr.simulate_designs(**options, jobs=1))


def test_a_panel_is_identical(cluster, address):
    data = nr.simulate_panel(300, 3)
    options = {"id": "id", "response": "responded", "predictors": ["sex", "age"], "outcomes": ["income"]}
    options |= {"models": ["logit"], "model": "logit", "replicates": 8}
    with assert_runs_batches(cluster, 1 + len(split_replicates(8, 300))):
        actual = nr.panel(data, **options, cluster=address)
    assert_identical(actual, nr.panel(data, **options, jobs=1))


@pytest.mark.parametrize("error_type", [nr.InputError, FileNotFoundError])
def test_an_error_on_a_worker_keeps_its_type(address, error_type):
    def run_task(task):
        if task == 2:
            raise error_type("The third is wrong.")

    with pytest.raises(error_type, match="The third is wrong") as raised:
        list(run_tasks(run_task, range(4), None, cluster=address))
    assert raised.type is error_type


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda package: setattr(package, "__version__", "0.0.0"), r"has nonresponse 0\.0\.0"),
        (lambda package: sys.modules.update(nonresponse=None), "cannot import nonresponse"),
    ],
    ids=["another version", "none"],
)
def test_workers_need_this_version(cluster, address, change, message):
    def alter_package():
        sys.saved_state = sys.modules["nonresponse"], sys.modules["nonresponse"].__version__
        change(sys.saved_state[0])

    def restore_package():
        sys.modules["nonresponse"], sys.saved_state[0].__version__ = sys.saved_state

    check_cluster(address)
    cluster[0].run(alter_package)
    try:
        with pytest.raises(nr.InputError, match=message):
            check_cluster(address)
    finally:
        cluster[0].run(restore_package)


def test_workers_need_the_same_libraries(address, monkeypatch):
    monkeypatch.setattr(cluster_module.metadata, "version", lambda name: "1.0")
    with pytest.raises(nr.InputError, match=r"Install numpy 1\.0, "):
        check_cluster(address)


def test_workers_need_the_same_xgboost():
    required_versions = [
        f"{version}.post1" if version.startswith("xgboost") else version for version in cluster_module._get_versions()
    ]
    with pytest.raises(nr.InputError, match=r"Install xgboost [\d.]+post1 there"):
        cluster_module._check_versions("A worker", cluster_module._get_versions(), required_versions)


def test_the_data_outlive_the_only_worker_that_held_them(tmp_path):
    def run_task(task):
        with suppress(FileExistsError):
            (tmp_path / "stopped").touch(exist_ok=False)
            os._exit(1)
        return task

    with start_cluster(2) as (client, _):
        assert list(run_tasks(run_task, [7], None, cluster=client.scheduler.address)) == [7]
        assert len(client.nthreads()) == 1


def test_a_lost_scheduler_ends_the_run(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 1)
    with start_cluster(1) as (client, _):
        results = run_tasks(time.sleep, [0, 0.5, 60], None, cluster=client.scheduler.address)
        next(results)
    with pytest.raises(nr.InputError, match="was lost"):
        list(results)


def test_a_kernel_is_pickled_by_name():
    from nonresponse.models.trees import forest_kernel

    kernels = [item for item in vars(forest_kernel).values() if hasattr(item, "py_func")]
    serialized = cluster_module._serialize_payload(kernels)
    assert kernels and pickle.loads(serialized) == kernels and b"numba" not in serialized


def test_losing_one_worker_keeps_the_result_and_losing_all_raises(cluster, address, monkeypatch):
    """This stops the module's workers, so it follows the tests that need them."""
    client, workers = cluster
    options = WEIGHT_SETTINGS | {"model": "logit", "method": "inverse", "replicates": 4000}
    wait_for_result = cluster_module._wait_for_result
    call_indices = iter(range(1000))
    before = count_finished_batches(client)
    batch_counts_at_stop = []
    block_count = len(split_replicates(4000, 400))

    def stop_one_after_three_batches(*arguments):
        if next(call_indices) == 3:
            workers[0].kill()
            batch_counts_at_stop.append(count_finished_batches(client) - before)
        return wait_for_result(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(cluster_module, "_wait_for_result", stop_one_after_three_batches)
        actual = nr.weight(simulate_survey(400), **options, cluster=address)
    assert 3 <= batch_counts_at_stop[0] < block_count == count_finished_batches(client) - before
    assert workers[0].poll() is not None and len(client.nthreads()) == 1
    assert_identical(actual, nr.weight(simulate_survey(400), **options, jobs=1))

    monkeypatch.setattr(cluster_module, "_NO_WORKERS_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(cluster_module, "_POLL_INTERVAL_SECONDS", 0.1)
    results = run_tasks(time.sleep, [0, 60], None, cluster=address)
    with pytest.raises(nr.InputError, match="Every worker has stopped"):
        next(results)
        workers[1].kill()
        next(results)


def test_a_scheduler_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 1)
    with start_cluster(0) as (client, _), pytest.raises(nr.InputError, match="has no workers"):
        check_cluster(client.scheduler.address)


def test_an_address_without_a_scheduler_ends_a_comparison(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket, pytest.raises(nr.InputError, match="No Dask scheduler answers"):
        bound_socket.bind(("127.0.0.1", 0))
        nr.compare(simulate_survey(400), **SAMPLE_SETTINGS, cluster=f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}")


def test_a_client_that_cannot_start_is_closed(monkeypatch):
    closed = []
    close = distributed.Client.close
    monkeypatch.setattr(distributed.Client, "close", lambda client: closed.append(client) or close(client))
    with socket.socket() as bound_socket, pytest.raises(nr.InputError, match="TLS configuration"):
        bound_socket.bind(("127.0.0.1", 0))
        check_cluster(f"tls://127.0.0.1:{bound_socket.getsockname()[1]}")
    assert closed[0].status == "closed"


def test_dask_is_needed_only_when_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setitem(sys.modules, "dask", None)
    assert list(run_tasks(abs, [-1, -2], 2)) == [1, 2]
    with socket.socket() as bound_socket, pytest.raises(nr.InputError, match=r"\.\[cluster\]"):
        bound_socket.bind(("127.0.0.1", 0))
        check_cluster(f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}")
