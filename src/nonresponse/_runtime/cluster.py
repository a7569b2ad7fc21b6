"""Run tasks on a Dask cluster. Dask is imported only when a cluster is used."""

import io
import math
import pickle
import pkgutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from inspect import ismethod
from itertools import chain, islice
from typing import Any
from uuid import uuid4

from nonresponse._runtime.messages import format_list
from nonresponse._runtime.version import __version__
from nonresponse.exceptions import InputError

_CONNECT_TIMEOUT_SECONDS = 5.0
_NO_WORKERS_TIMEOUT_SECONDS = 120.0
_POLL_INTERVAL_SECONDS = 2.0
# Enough batches to keep every thread busy to the end, and to lose little when a run is interrupted.
_MIN_BATCH_COUNT = 100
_BATCHES_PER_THREAD = 16
# Other versions of these may draw other random numbers, or misread the objects that they are sent.
_VERSION_CHECKED_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba")
_DESERIALIZATION_LOCK = threading.Lock()


class ClusterError(InputError):
    """A fault of the cluster, not of the data or a model."""


def _get_versions() -> list[str]:
    """Return "name version" for this package, then for Python and each library that affects results."""
    python_version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    library_versions = [f"{name} {metadata.version(name)}" for name in _VERSION_CHECKED_LIBRARIES]
    # XGBoost is published under two names.
    distributions = chain(metadata.distributions(name="xgboost"), metadata.distributions(name="xgboost-cpu"))
    library_versions += [f"xgboost {distribution.version}" for distribution in islice(distributions, 1)]
    return [f"nonresponse {__version__}", python_version, *library_versions]


def _check_versions(worker_label: str, installed: list[str], required: list[str]) -> None:
    mismatched = [version for version in installed if version not in required]
    if mismatched:
        missing = [version for version in required if version not in installed]
        raise ClusterError(
            f"{worker_label} has {format_list(mismatched)}, which could change the results. Install "
            f"{format_list(missing)} there, and start it again."
        )


class _TaskPayload:
    """A pickled function with all its tasks, which each worker deserializes once."""

    def __init__(self, serialized: bytes, required_versions: list[str]) -> None:
        self.serialized = serialized
        self.required_versions = required_versions
        self._contents: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _TaskPayload, (self.serialized, self.required_versions)

    def __sizeof__(self) -> int:
        return len(self.serialized)

    def get_contents(self) -> Any:
        with _DESERIALIZATION_LOCK:
            if self._contents is None:
                # A worker may have joined since the run began.
                _check_versions("A worker", _get_versions(), self.required_versions)
                self._contents = pickle.loads(self.serialized)
        return self._contents


def _serialize_payload(contents: Any) -> bytes:
    import cloudpickle

    class PayloadPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            # Like a `Kernel`, an inlined function is sent by name. numba would send it by value, and compile it again.
            if type(item).__name__ == "CPUDispatcher" and item.__module__.startswith("nonresponse."):
                return pkgutil.resolve_name, (f"{item.__module__}:{item.__name__}",)
            # pickle looks up a cached function by name, and a cached bound method has none.
            if hasattr(type(item), "cache_info") and ismethod(getattr(item, "__wrapped__", None)):
                return cache, (item.__wrapped__,)
            return super().reducer_override(item)

    buffer = io.BytesIO()
    PayloadPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(contents)
    return buffer.getvalue()


def _run_batch(batch: slice, payload: _TaskPayload) -> list[Any]:
    function, tasks = payload.get_contents()
    return [function(task) for task in tasks[batch]]


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`. Raise `ClusterError` unless it has compatible workers."""
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError("--cluster needs Dask. In a clone of nonresponse, run: pip install '.[cluster]'") from None
    # Constructed in two steps, since a client that failed to start and is left open blocks Python's exit.
    client = Client.__new__(Client)
    try:
        client.__init__(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        with suppress(AttributeError):
            client.close()
        raise ClusterError(
            f"No Dask scheduler answers at '{address}' ({error}). Give --cluster the address that 'dask scheduler' "
            "prints, such as tcp://HOST:8786."
        ) from None
    try:
        _check_workers(client, address)
        yield client
    finally:
        client.close()


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise ClusterError(f"The scheduler has no workers. Start some with: dask worker {address}") from None
    required_versions = _get_versions()
    package_version = required_versions[0]
    # A worker can run this first query without this package, or with any version of it.
    for worker, reply in client.run(pkgutil.resolve_name, "nonresponse:__version__", on_error="return").items():
        if isinstance(reply, str):
            _check_versions(f"The worker at {worker}", [f"nonresponse {reply}"], [package_version])
        elif not isinstance(reply, OSError):  # An OSError means that the worker has just stopped, which is harmless.
            raise ClusterError(
                f"The worker at {worker} cannot import nonresponse ({reply}). Install {package_version} there, and "
                "start it again."
            )
    for worker, installed_versions in client.run(_get_versions, on_error="ignore").items():
        _check_versions(f"The worker at {worker}", installed_versions, required_versions)


def run_on_cluster[T, R](function: Callable[[T], R], tasks: Sequence[T], address: str) -> Generator[R]:
    """Yield `function(task)` for each task in order, each as soon as its batch and those before it are done."""
    with connect_to_cluster(address) as client:
        import dask.config

        run_id = uuid4().hex
        thread_count = sum(client.nthreads().values())
        batch_size = math.ceil(len(tasks) / max(_MIN_BATCH_COUNT, _BATCHES_PER_THREAD * thread_count))
        # Scattered data are lost with the workers that hold them. A task's arguments stay with the scheduler.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            payload = client.submit(
                _TaskPayload, _serialize_payload((function, tasks)), _get_versions(), key=f"payload-{run_id}"
            )
        batches = [slice(start, start + batch_size) for start in range(0, len(tasks), batch_size)]
        keys = [(f"nonresponse-{run_id}", index) for index in range(len(batches))]
        futures = deque(client.map(_run_batch, batches, [payload] * len(batches), key=keys))
        while futures:
            yield from _wait_for_result(client, futures.popleft(), address)


def _wait_for_result(client: Any, future: Any, address: str) -> Any:
    """Return the result of `future`. Raise `ClusterError` if the scheduler or all workers are lost."""
    from distributed import KilledWorker, wait

    last_active_time = time.monotonic()
    try:
        while not future.done():
            with suppress(TimeoutError), client.as_current():
                wait(future, timeout=_POLL_INTERVAL_SECONDS)
            if future.done() or client.nthreads():
                last_active_time = time.monotonic()
            elif time.monotonic() - last_active_time > _NO_WORKERS_TIMEOUT_SECONDS:
                raise ClusterError(f"Every worker has stopped. Start some with 'dask worker {address}', and run again.")
        return future.result()
    except KilledWorker:
        raise ClusterError(
            "Several workers died on the same task, most likely for lack of memory. Give them a higher "
            "--memory-limit or fewer --nthreads, and run again."
        ) from None
    except (CancelledError, OSError) as error:
        if future.status == "error":
            raise
        raise ClusterError(f"The scheduler at '{address}' was lost. Start it, and run again.") from error
