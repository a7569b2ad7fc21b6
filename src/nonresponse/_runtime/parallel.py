"""Run tasks on threads or a cluster. The tasks do not depend on the number of cores, so neither do the results."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack, closing
from functools import cache, partial

from threadpoolctl import ThreadpoolController

from nonresponse._runtime.cluster import connect_to_cluster, run_on_cluster
from nonresponse._runtime.option_spelling import keep_cli_flags
from nonresponse._runtime.progress import track_progress

_RETAINED_BYTE_COUNT = 32_000_000
_thread_state = threading.local()
_get_blas_controller = cache(ThreadpoolController)


class _SingleThreadedBlas(ContextDecorator):
    """Limit BLAS to one thread while any caller is inside. Its own threads would compete with those of the tasks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caller_count = 0
        self._limits = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                self._limits.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._limits.close()


single_threaded_blas = _SingleThreadedBlas()


@cache
def _retain_freed_memory() -> None:
    """Make glibc reuse large temporary arrays, whose pages would otherwise fault again in every block of replicates.

    It raises its threshold for returning memory to the system to the size of the largest freed block, up to 32 MB.
    """
    bytes(_RETAINED_BYTE_COUNT)


def run_tasks[T, R](
    function: Callable[[T], R],
    tasks: Sequence[T],
    jobs: int | None,
    label: str | None = None,
    cluster: str | None = None,
) -> Iterator[R]:
    """Yield `function(task)` for each task in order, using `jobs` threads, or all cores if it is None or below 1.

    With a `label`, progress is shown. On a `cluster`, `function` runs on a copy of everything that it refers to, so
    its side effects are lost.
    """
    # Within a task, the outer tasks already use the cores and show the progress.
    is_nested = getattr(_thread_state, "in_task", False)
    if is_nested or not len(tasks) or (jobs == 1 and not label and not cluster):
        yield from map(function, tasks)
        return
    run_task = partial(_run_task, function)
    results = run_on_cluster(run_task, tasks, cluster) if cluster else _run_on_threads(run_task, tasks, jobs)
    with closing(results):
        yield from track_progress(results, label, len(tasks)) if label else results


def get_thread_count(jobs: int | None) -> int:
    """Return the number of tasks that `run_tasks` runs at once on this machine."""
    return jobs if jobs and jobs > 0 else _get_core_count()


@cache
def _get_core_count() -> int:
    # Importing joblib, and reading the system's limits, each take longer than a small task.
    from joblib import cpu_count

    return int(cpu_count())


def check_cluster(cluster: str | None) -> None:
    """Raise `ClusterError` if `cluster` is set and unusable. Call this before the steps that run locally."""
    if cluster:
        with connect_to_cluster(cluster):
            pass


def split_into_blocks(count: int, size: int) -> list[range]:
    """Split `range(count)` into consecutive ranges of at most `size` indices."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _run_on_threads[T, R](function: Callable[[T], R], tasks: Sequence[T], jobs: int | None) -> Generator[R]:
    pool = ThreadPoolExecutor(get_thread_count(jobs), "nonresponse-worker")
    should_wait = True
    try:
        yield from pool.map(function, tasks)
    except KeyboardInterrupt, GeneratorExit:
        # A running task cannot be stopped, and may take minutes.
        should_wait = False
        raise
    finally:
        pool.shutdown(should_wait, cancel_futures=True)


def _run_task[T, R](function: Callable[[T], R], task: T) -> R:
    _retain_freed_memory()
    _thread_state.in_task = True
    try:
        # A worker does not know whether the command or Python is calling, so the caller translates messages.
        with keep_cli_flags(), single_threaded_blas:
            return function(task)
    finally:
        _thread_state.in_task = False
