"""The container of model.zip: a header, the model's JSON and its arrays, under one checksum."""

import hashlib
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from nonresponse._runtime.version import __version__
from nonresponse.exceptions import InputError
from nonresponse.io.atomic import write_files
from nonresponse.models.schema import ArchiveMembers, encode_value

FORMAT_VERSION = 2
MODEL_FILE_NAME = "model.zip"
MODEL_MEMBER = "model.json"
MAX_UNCOMPRESSED_BYTES = 8_000_000_000
_FILE_KIND = "nonresponse model"
_HEADER_MEMBER = "header.json"


def save_model(model: Any, path: Path) -> None:
    """Write `model` to `path` atomically."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file, such as {path / MODEL_FILE_NAME}.")
    write_files({path: partial(write_model, model)})


def write_model(model: Any, path: Path) -> None:
    """Write `model` to `path` in the current format."""
    members: ArchiveMembers = {}
    members[MODEL_MEMBER] = json.dumps(encode_value(model, members)).encode()
    header = {"kind": _FILE_KIND, "format": FORMAT_VERSION, "version": __version__, "sha256": compute_checksum(members)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {_HEADER_MEMBER: json.dumps(header).encode(), **members}.items():
            # With ZipInfo's fixed date, the same model gives the same file.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def read_archive(path: Path) -> tuple[int, ArchiveMembers]:
    """Return the format version and the members other than the header, after verifying the header and checksum."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(
                f"{path} unpacks to over {MAX_UNCOMPRESSED_BYTES:,} bytes, which is the limit for a model."
            )
        names = archive.namelist()
        header = json.loads(archive.read(_HEADER_MEMBER)) if _HEADER_MEMBER in names else None
        if not isinstance(header, dict) or header.get("kind") != _FILE_KIND:
            raise InputError(f"{path} is not a model of nonresponse. Name one that 'compare' or a model's save wrote.")
        if header["format"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path} has format {header['format']!r}, but this version reads formats 1 to {FORMAT_VERSION}. "
                "Upgrade nonresponse."
            )
        members = {name: archive.read(name) for name in names if name != _HEADER_MEMBER and not name.endswith("/")}
    if compute_checksum(members) != header["sha256"]:
        raise ValueError("its checksum differs")
    return header["format"], members


def compute_checksum(members: ArchiveMembers) -> str:
    """Return the SHA-256 of the members' digests, in the order of their names."""
    digests = [hashlib.sha256(members[name]).digest() for name in sorted(members)]
    return hashlib.sha256(b"".join(digests)).hexdigest()
