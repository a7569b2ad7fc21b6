"""Checksums that show whether a file has the rows of the weighted one in the same order, for weights with no id."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse.data.frames import normalize_name

_MAX_COLUMN_COUNT = 50
_DIGEST_LENGTH = 16


class ColumnChecksum(NamedTuple):
    """`content` identifies the column's values in any order, and `order` their sequence."""

    content: str
    order: str


def compute_column_checksums(frame: pd.DataFrame) -> dict[str, ColumnChecksum]:
    """Return checksums of the first columns that vary, keyed by normalized name."""
    checksums = {
        normalize_name(str(name)): _compute_checksum(column)
        for name, column in frame.iloc[:, :_MAX_COLUMN_COUNT].items()
    }
    return {name: checksum for name, checksum in checksums.items() if checksum}


def compare_row_order(frame: pd.DataFrame, expected: Mapping[str, ColumnChecksum]) -> dict[str, bool]:
    """Return whether the order matches, for each column that holds the same values as in the weighted file."""
    matches = {}
    for name, column in frame.items():
        stored = expected.get(normalize_name(str(name)))
        if stored and (actual := _compute_checksum(column)) and actual.content == stored.content:
            matches[str(name)] = actual.order == stored.order
    return matches


def _compute_checksum(column: pd.Series) -> ColumnChecksum | None:
    # Single precision makes a number's checksum the same in every file format.
    with np.errstate(over="ignore"):
        values = column.astype("float32") if pd.api.types.is_numeric_dtype(column) else column.astype("str")
    hashes = pd.util.hash_pandas_object(values, index=False).to_numpy().view(np.int64)
    if (hashes == hashes[0]).all():
        return None
    return ColumnChecksum(_compute_digest(np.sort(hashes)), _compute_digest(hashes))


def _compute_digest(values: IntArray) -> str:
    return hashlib.sha256(values.astype("<i8").tobytes()).hexdigest()[:_DIGEST_LENGTH]
