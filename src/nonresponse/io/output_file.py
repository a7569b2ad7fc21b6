"""Check an output file's path before a job runs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nonresponse._runtime.messages import format_list
from nonresponse.exceptions import InputError
from nonresponse.io.atomic import STAGING_DIRECTORY_NAME
from nonresponse.io.paths import is_same_path, probe_writable

RELEASE_SUFFIXES = (".csv", ".parquet", ".xlsx", ".sav", ".dta")


def get_release_format(path: Path) -> str:
    """Return the lower-case suffix of `path`. Raise `InputError` if it is not in `RELEASE_SUFFIXES`."""
    suffix = path.suffix.casefold()
    if suffix not in RELEASE_SUFFIXES:
        raise InputError(f"The release file's name must end in one of {format_list(RELEASE_SUFFIXES)}")
    return suffix


def check_output_file(path: Path, inputs: Iterable[Path]) -> None:
    """Raise `InputError` if `path` cannot be written or is one of `inputs`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file.")
    if path.exists() and any(other.exists() and is_same_path(path, other) for other in inputs):
        raise InputError(f"{path} is an input of this job, and cannot be overwritten. Choose another name.")
    with convert_write_errors(path):
        probe_writable(path)
    staging_directory = path.parent / STAGING_DIRECTORY_NAME
    # Another run may create or remove it at any moment, so its existence is tested on both sides of its access.
    is_unwritable = staging_directory.exists() and not os.access(staging_directory, os.W_OK)
    if staging_directory.is_file() or (is_unwritable and staging_directory.exists()):
        raise InputError(f"Cannot write {path}: {staging_directory} is not a writable directory. Remove it.")


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose another path or, if the file is protected or open "
            "in another program, unlock or close it."
        ) from None
