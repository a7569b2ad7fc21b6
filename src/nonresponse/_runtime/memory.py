"""Check work against the memory limits of this process."""

import ctypes
import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nonresponse.exceptions import InputError

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controller field of /proc/self/cgroup: it is empty in cgroup v2.
_CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
# C++ libraries, the dynamic loader and thread stacks report a failed allocation only in an error's text.
_ALLOCATION_MESSAGES = (
    "bad_alloc",
    "failed to map segment",
    "can't start new thread",
    "Failed to launch worker thread",
)


class MemoryLimit(NamedTuple):
    """A limit on this process's memory, and how much of it the process uses."""

    name: str
    total_bytes: int
    used_bytes: int

    @property
    def free_bytes(self) -> int:
        return max(self.total_bytes - self.used_bytes, 0)


def release_freed_memory() -> None:
    """Return freed memory to the system. glibc keeps it in each thread's heap, where a large array cannot use it."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def check_memory(required_bytes: int, description: str, remedy: str) -> None:
    """Raise `InputError` if the process cannot allocate `required_bytes` more than it uses now.

    `description` is a noun phrase for what needs the memory, such as "8,000 replicates of 200,000 rows".
    `remedy` is a sentence that names the options that reduce it.
    """
    limit = get_memory_limit()
    if required_bytes > limit.free_bytes:
        raise InputError(
            f"Not enough memory for {description}: about {_format_bytes(required_bytes)} is required, and "
            f"{_format_bytes(limit.free_bytes)} is left of {_format_limit(limit)}. {remedy}"
        )


@contextmanager
def convert_memory_errors(remedy: str) -> Iterator[None]:
    """Raise `InputError`, ending in the sentence `remedy`, in place of the error of a failed allocation."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"The job ran out of memory: it may use {_format_limit(get_memory_limit())}. {remedy}"
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation. NumPy's, numba's and PyArrow's are `MemoryError`s."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return not isinstance(error, InputError) and any(message in str(error) for message in _ALLOCATION_MESSAGES)


def get_memory_limit() -> MemoryLimit:
    """Return the limit with the fewest free bytes. Other processes' use is ignored, since it can be paged out."""
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    limits = [MemoryLimit("physical memory", psutil.virtual_memory().total, usage.rss)]
    limits += [MemoryLimit("the container's memory limit", limit, usage.rss) for limit in _read_cgroup_limits()]
    if psutil.LINUX:
        for name, resource, used_bytes in (
            ("the address-space limit, ulimit -v", psutil.RLIMIT_AS, usage.vms),
            ("the data-segment limit, ulimit -d", psutil.RLIMIT_DATA, usage.data),
        ):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                limits.append(MemoryLimit(name, soft_limit, used_bytes))
    return min(limits, key=lambda limit: limit.free_bytes)


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of this process's Linux control group and its ancestors, which psutil omits."""
    limits = []
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            _, controller, group_path = line.split(":", 2)
            if controller not in _CGROUP_LIMIT_FILES:
                continue
            group = PurePosixPath(group_path.lstrip("/"))
            for ancestor in (group, *group.parents):
                # An unlimited group has no file, or the text "max" in it.
                with suppress(OSError, ValueError):
                    limit_file = _CGROUP_ROOT / controller / ancestor / _CGROUP_LIMIT_FILES[controller]
                    limits.append(int(limit_file.read_bytes()))
    return limits


def _format_limit(limit: MemoryLimit) -> str:
    return f"{_format_bytes(limit.total_bytes)} ({limit.name})"


def _format_bytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"
