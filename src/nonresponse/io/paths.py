"""Compare paths, and test whether they are writable, by querying the file system."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

_LOCKING_FLAGS = stat.UF_IMMUTABLE | stat.SF_IMMUTABLE | stat.UF_APPEND | stat.SF_APPEND


def get_file_identity(path: Path) -> tuple[int, int, str]:
    """Return a sortable key that is equal for all spellings of the existing `path`."""
    status = path.stat()
    # Some network drives report inode 0 for every file.
    return status.st_dev, status.st_ino, "" if status.st_ino else os.path.normcase(path.resolve())


def is_same_path(first: Path, second: Path) -> bool:
    """Return whether two paths name one file or directory, or will once it is created.

    Whether letter case and Unicode form matter depends on the file system, and sometimes on the directory.
    """
    first_ancestor, first_remainder = _split_existing(first.resolve())
    second_ancestor, second_remainder = _split_existing(second.resolve())
    if get_file_identity(first_ancestor) != get_file_identity(second_ancestor):
        return False
    if first_remainder == second_remainder:
        return True
    if len(first_remainder.parts) != len(second_remainder.parts):
        return False
    # A path that cannot be created is the same as no other.
    with suppress(OSError), _create_probe_directory(first_ancestor) as probe_directory:
        (probe_directory / first_remainder).mkdir(parents=True)
        return (probe_directory / second_remainder).exists()
    return False


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` with forward slashes, relative to `directory` unless it is on another drive."""
    if path.anchor == directory.anchor:
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()


def probe_writable(path: Path) -> None:
    """Raise the `OSError` that creating or replacing the file `path` would raise, and leave `path` as it is."""
    for parent in path.parents:
        if parent.is_symlink() and not parent.exists():
            raise OSError(f"{parent} is a broken symbolic link")
    ancestor, remainder = _split_existing(path.parent.resolve())
    if not ancestor.is_dir():
        raise NotADirectoryError(f"{ancestor} is not a directory")
    with _create_probe_directory(ancestor) as probe_directory:
        # This also tests that the file system allows the names.
        (probe_directory / remainder / path.name).mkdir(parents=True)
    if os.path.lexists(path):
        probe_replaceable(path)


def probe_replaceable(path: Path) -> None:
    """Raise `OSError` if the existing file `path` cannot be moved or replaced, and leave it as it is."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise OSError("it is not a regular file")
        if sys.platform == "win32":
            # This fails while another program has the file open.
            path.rename(path)
        elif sys.platform == "linux":
            # rmdir removes no file, but it first checks the immutable, append-only and sticky flags as unlink does.
            with suppress(NotADirectoryError):
                path.rmdir()
        else:
            directory_status = path.parent.stat()
            is_owner = os.geteuid() in (0, status.st_uid, directory_status.st_uid)
            if status.st_flags & _LOCKING_FLAGS or (directory_status.st_mode & stat.S_ISVTX and not is_owner):
                raise OSError(errno.EPERM, os.strerror(errno.EPERM))


def _split_existing(path: Path) -> tuple[Path, Path]:
    """Split the absolute `path` into its longest existing prefix and the remainder."""
    ancestor = next((candidate for candidate in (path, *path.parents) if candidate.exists()), Path(path.anchor))
    return ancestor, path.relative_to(ancestor)


@contextmanager
def _create_probe_directory(parent: Path) -> Iterator[Path]:
    # On Windows, tempfile takes a PermissionError for a name collision and keeps retrying.
    directory = parent / f".nonresponse-probe-{uuid4().hex[:8]}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory)
