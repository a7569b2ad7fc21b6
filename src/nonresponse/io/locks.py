"""An inter-process lock that has a timeout, is released when its process dies, and leaves no file behind."""

import errno
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

TIMEOUT_SECONDS = 600.0
_NOTICE_DELAY_SECONDS = 2.0
# How network drives report that they have no locks.
_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL}


@contextmanager
def hold_lock(path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold the lock file `path`. Afterwards remove it, and its directory if that is empty.

    If another process holds it, raise `TimeoutError` after `TIMEOUT_SECONDS`, or `BlockingIOError` at once if
    `blocking` is false. On a drive without locks, a blocking call proceeds and a non-blocking call raises.
    """
    # Imported here, so that --help does not wait for it.
    from filelock import FileLock

    # A soft lock could outlive a killed process.
    lock = FileLock(path, fallback_to_soft=False)
    try:
        if blocking:
            _wait_for_lock(lock)
        elif not _acquire_lock(lock, timeout=0):
            raise BlockingIOError
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        if not blocking:
            raise BlockingIOError from error
    try:
        yield
    finally:
        # On POSIX the file must be unlinked while it is locked. On Windows this fails, and `release` removes it.
        with suppress(OSError):
            path.unlink()
        lock.release()
        with suppress(OSError):
            path.parent.rmdir()


def _wait_for_lock(lock: BaseFileLock) -> None:
    notice_delay = min(_NOTICE_DELAY_SECONDS, TIMEOUT_SECONDS)
    if _acquire_lock(lock, notice_delay):
        return
    notice = f"Waiting up to {TIMEOUT_SECONDS:g} seconds for another run, which holds the lock {lock.lock_file}."
    print(notice, file=sys.stderr, flush=True)
    if not _acquire_lock(lock, TIMEOUT_SECONDS - notice_delay):
        raise TimeoutError(f"another run has held the lock {lock.lock_file} for {TIMEOUT_SECONDS:g} seconds")


def _acquire_lock(lock: BaseFileLock, timeout: float) -> bool:
    """Return whether `lock` was acquired within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            lock.acquire(timeout=max(deadline - time.monotonic(), 0))
        except TimeoutError:
            return False
        except FileNotFoundError, FileExistsError:
            if Path(lock.lock_file).parent.is_file():
                raise
            # The previous holder removed the directory during this attempt.
            if time.monotonic() >= deadline:
                return False
        else:
            return True
