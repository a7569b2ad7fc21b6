"""Write a set of files atomically, even if the process is killed.

New files are written to a hidden, locked staging directory. All previous files are then moved out before any new one
is moved in, so that two runs' files are never mixed. The save is committed once its last file has been moved in.
Until then, the next process that takes the lock rolls it back.
"""

import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nonresponse.exceptions import InputError
from nonresponse.io.locks import hold_lock
from nonresponse.io.paths import format_relative_path, get_file_identity

FileWriter = Callable[[Path], object]
STAGING_DIRECTORY_NAME = ".nonresponse-saving"


def write_files(writers: Mapping[Path, FileWriter], find_obsolete_files: Callable[[], Iterable[Path]] = tuple) -> None:
    """Call each of `writers`, and replace the files at their paths with the results, all or none.

    All paths but the last must be in one directory. Previous files are moved out in reverse order, and new files are
    moved in, in order. `find_obsolete_files` returns further files to remove from that directory, and is called while
    the lock is held.
    """
    paths = [path.parent.resolve() / path.name for path in writers]
    # The error message names this path if the operating system names none.
    current_path = paths[0].parent
    try:
        # Spellings of one directory share a staging directory, and so a lock.
        staging_by_identity: dict[tuple[int, int, str], _StagingDirectory] = {}
        staging_by_parent: dict[Path, _StagingDirectory] = {}
        for current_path in dict.fromkeys(path.parent for path in paths):
            current_path.mkdir(parents=True, exist_ok=True)
            identity = get_file_identity(current_path)
            staging_by_parent[current_path] = staging_by_identity.setdefault(identity, _StagingDirectory(current_path))
        paths = [staging_by_parent[path.parent].target_directory / path.name for path in paths]
        main_staging = staging_by_parent[paths[0].parent]
        main_directory = main_staging.target_directory
        if any(path.parent != main_directory for path in paths[:-1]):
            raise ValueError("Only the last path in `writers` may be in another directory.")
        with ExitStack() as stack:
            # Locks are taken in a fixed order, so that two runs cannot deadlock.
            for _, staging in sorted(staging_by_identity.items()):
                current_path = staging.target_directory
                stack.enter_context(staging.acquire(blocking=True))
                staging.new_directory.mkdir(exist_ok=True)
            main_staging.last_path_file.write_bytes(os.fsencode(format_relative_path(paths[-1], main_directory)))
            staged_paths = {path: staging_by_parent[path.parent].new_directory / path.name for path in paths}
            for current_path, write in zip(paths, writers.values(), strict=True):
                _write_staged_file(write, staged_paths[current_path], current_path)
            current_path = main_directory
            main_staging.commit(staged_paths, [path.name for path in find_obsolete_files()])
    except OSError as error:
        raise _make_write_error(error, current_path) from None


def write_text(text: str, path: Path) -> None:
    """Write `text` as UTF-8. Surrogates, from file names that the locale cannot decode, are decoded as UTF-8."""
    path.write_text(text.encode(errors="surrogateescape").decode(errors="replace"), encoding="utf-8")


def recover_interrupted_save(path: Path) -> None:
    """Roll back a killed save in the directory `path`, or in that of the file `path`. Call this before reading."""
    staging = _StagingDirectory(path if path.is_dir() else path.parent)
    if not os.path.lexists(staging.path):
        return
    # A run that is still writing has changed nothing yet, and one that is moving its files is about to end.
    try:
        with staging.acquire(blocking=os.path.lexists(staging.journal_file)):
            pass
    except TimeoutError as error:
        raise InputError(
            f"Cannot read {staging.target_directory}: {error}. Run this again once that run has ended."
        ) from None
    except OSError as error:
        if os.path.lexists(staging.journal_file) and not isinstance(error, BlockingIOError):
            raise InputError(
                f"A save into {staging.target_directory} was interrupted, and the earlier results cannot be restored "
                f"from {staging.backup_directory}: {_format_os_error(error)}. Run this again as a user who may write "
                "in that directory."
            ) from None


def _make_write_error(error: OSError, default_path: Path) -> InputError:
    # A failed move names its source first, and a staged file means nothing to the user.
    names = (name for name in (error.filename, error.filename2) if name and STAGING_DIRECTORY_NAME not in str(name))
    message = f"Cannot write to {next(names, default_path)}: {_format_os_error(error)}. Earlier results are unchanged."
    if isinstance(error, PermissionError):
        message += " If one of them is open in another program, close it."
    return InputError(message)


def _write_staged_file(write: FileWriter, staged_path: Path, target_path: Path) -> None:
    """Write `staged_path`. If it will replace a file, it is private until it gets that file's permissions."""
    if not target_path.is_file():
        write(staged_path)
        return
    staged_path.touch(mode=stat.S_IRUSR | stat.S_IWUSR)
    write(staged_path)
    _flush_to_disk(staged_path)
    # Some file systems have no permissions. The file also stays private if it cannot get the same group.
    with suppress(OSError):
        group_id = target_path.stat().st_gid
        if staged_path.stat().st_gid != group_id:
            shutil.chown(staged_path, group=group_id)
        # Unlike copymode, copystat includes a POSIX access control list, but also the modification time.
        staged_status = staged_path.stat()
        shutil.copystat(target_path, staged_path)
        os.utime(staged_path, ns=(staged_status.st_atime_ns, staged_status.st_mtime_ns))


def _flush_to_disk(path: Path) -> None:
    """Force `path` to disk, so that a power cut cannot leave an empty file in place of the previous one."""
    # Windows flushes only a file that is open for writing.
    with path.open("r+b") as file:
        os.fsync(file)


def _format_os_error(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


def _get_fingerprint(path: Path) -> list[int]:
    """Return the size and modification time of `path`, which a move preserves, or [] if it does not exist."""
    if not path.exists():
        return []
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


class _StagingDirectory:
    """The hidden directory through which files in `target_directory` are replaced.

    `last_path_file` holds the destination of the save's last file. `journal_file` exists only while files are moved.
    """

    def __init__(self, target_directory: Path) -> None:
        self.target_directory = target_directory
        self.path = target_directory / STAGING_DIRECTORY_NAME
        self.new_directory = self.path / "new"
        self.backup_directory = self.path / "earlier"
        self.last_path_file = self.path / "last"
        self.journal_file = self.path / "moves.json"
        self.lock_file = self.path / "lock"

    @contextmanager
    def acquire(self, *, blocking: bool) -> Iterator[None]:
        """Hold the lock. Roll back any uncommitted save on entry and on exit."""
        if any(path.is_symlink() for path in (self.path, self.new_directory, self.backup_directory, self.lock_file)):
            raise InputError(f"{self.path} is or holds a link, so nonresponse did not write it. Remove it.")
        with hold_lock(self.lock_file, blocking=blocking):
            self._clean_up()
            try:
                yield
            finally:
                self._clean_up()

    def commit(self, staged_paths: Mapping[Path, Path], obsolete_names: list[str]) -> None:
        """Move each value of `staged_paths` to its key, and remove the files `obsolete_names`."""
        names = [path.name for path in staged_paths if path.parent == self.target_directory]
        # A single rename is atomic, and needs no journal.
        if len(staged_paths) > 1 or obsolete_names:
            self.backup_directory.mkdir()
            self._write_journal(names, last_staged_path=list(staged_paths.values())[-1])
            for name in dict.fromkeys([*reversed(names), *obsolete_names]):
                if (self.target_directory / name).is_file():
                    (self.target_directory / name).replace(self.backup_directory / name)
        for target_path, staged_path in staged_paths.items():
            staged_path.replace(target_path)
        self.journal_file.unlink(missing_ok=True)

    def _write_journal(self, names: list[str], last_staged_path: Path) -> None:
        journal = {"names": names, "stamp": _get_fingerprint(last_staged_path)}
        temporary_file = self.backup_directory / self.journal_file.name
        temporary_file.write_text(json.dumps(journal), encoding="utf-8")
        _flush_to_disk(temporary_file)
        temporary_file.replace(self.journal_file)

    def _read_journal(self) -> tuple[list[str], object]:
        """Return the names of the save's files in `target_directory`, and the fingerprint of its last file."""
        try:
            journal = json.loads(self.journal_file.read_text(encoding="utf-8"))
            return [Path(name).name for name in journal["names"]], journal["stamp"]
        except ValueError, LookupError, TypeError:
            raise InputError(
                f"{self.journal_file} is damaged. Take any earlier results from {self.backup_directory}, and remove "
                f"{self.path}."
            ) from None

    def _clean_up(self) -> None:
        last_path = None
        if self.last_path_file.exists():
            last_path = self.target_directory / os.fsdecode(self.last_path_file.read_bytes())
        if self.journal_file.exists():
            self._roll_back(last_path)
            self.journal_file.unlink()
        if os.name == "nt":
            # Windows removes no file that is marked as read-only.
            for file in self.backup_directory.glob("*"):
                file.chmod(stat.S_IWRITE)
        for directory in (self.new_directory, self.backup_directory):
            shutil.rmtree(directory, ignore_errors=True)
        self.last_path_file.unlink(missing_ok=True)
        if last_path and last_path.parent != self.target_directory:
            external_staging = _StagingDirectory(last_path.parent)
            if os.path.lexists(external_staging.path):
                with suppress(OSError, InputError), external_staging.acquire(blocking=False):
                    pass

    def _roll_back(self, last_path: Path | None) -> None:
        """Restore the previous files unless the save was committed. This can be interrupted and repeated."""
        names, last_fingerprint = self._read_journal()
        if last_path and _get_fingerprint(last_path) == last_fingerprint:
            return
        for name in reversed(names):
            staged_path = self.new_directory / name
            if not staged_path.exists():
                with suppress(FileNotFoundError):
                    (self.target_directory / name).replace(staged_path)
                # Mark a file that the user removed, too, so that a repeat does not move its restored version out.
                staged_path.touch()
        for backup_path in sorted(self.backup_directory.iterdir(), key=lambda path: path.name in names[-1:]):
            target_path = self.target_directory / backup_path.name
            if target_path.exists():
                raise InputError(
                    f"A save was interrupted, and {target_path} is in the way of the earlier results. Move it."
                )
            backup_path.replace(target_path)
