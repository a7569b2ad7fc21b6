"""Recover the cells of a data frame as they are written in its text file or workbook.

A frame records only the path and the options that it was read with. The text is read again on demand, and is
returned only where the file's parsed values equal the frame's.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse.exceptions import InputError

# The key in `attrs` of a list of `SourceRecord`.
SOURCES_ATTRIBUTE = "source_text"


class SourceRecord(dict[str, Any]):
    """A file's `path`, the `options` that it was read with, and `renamed`, which maps frame names to file names.

    It is a dict because pandas serializes `attrs` as JSON. The reader provides the subclass.
    """

    def read_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the file's parsed frame, and its text columns with the cells as written."""
        raise NotImplementedError


def get_source_text(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """Return column `name` as written in the file, or None if that is unknown. See `get_source_texts`."""
    return get_source_texts(frame, [name]).get(name)


def get_source_texts(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    """Return the columns `names` as written in the file, as strings on `frame.index`. Empty cells are missing.

    A column is omitted if it is not from a text file or workbook, if its values differ from the file's, or if its
    rows cannot be matched to the file's. Each call reads the file again, so pass all columns at once.
    """
    frame = frame.loc[:, ~frame.columns.duplicated(keep=False)]
    pending = [name for name in names if name in frame.columns]
    texts: dict[str, pd.Series] = {}
    for source in frame.attrs.get(SOURCES_ATTRIBUTE, []):
        if not pending or not isinstance(source, SourceRecord):
            continue
        try:
            parsed, written = source.read_tables()
        except InputError:
            # The file was removed or replaced after the frame was read.
            continue
        file_names = {name: source["renamed"].get(name, name) for name in frame.columns}
        unique_names = parsed.columns.drop_duplicates(keep=False)
        matcher = _RowMatcher(frame, {name: parsed[key] for name, key in file_names.items() if key in unique_names})
        for name in pending:
            if name in matcher.file_columns and file_names[name] in written.columns:
                text = matcher.align_text(name, written[file_names[name]])
                if text is not None:
                    texts[name] = text
        pending = [name for name in pending if name not in texts]
    return texts


def add_joined_sources(joined: pd.DataFrame, other: pd.DataFrame, renamed: Mapping[str, str]) -> None:
    """Record that `joined` holds columns of `other`. `renamed` maps names in `joined` to those in `other`."""
    added = [
        type(source)(source, renamed=source["renamed"] | dict(renamed))
        for source in other.attrs.get(SOURCES_ATTRIBUTE, [])
    ]
    joined.attrs[SOURCES_ATTRIBUTE] = [*joined.attrs.get(SOURCES_ATTRIBUTE, []), *added]


class _RowMatcher:
    """Match a frame's rows to its file's, after rows were selected, sorted or joined."""

    def __init__(self, frame: pd.DataFrame, file_columns: dict[str, pd.Series]) -> None:
        self.index = frame.index
        self.file_columns = file_columns
        self.value_codes = {name: _encode_values(frame[name], column) for name, column in file_columns.items()}
        unchanged = [name for name, (codes, _) in self.value_codes.items() if (codes >= 0).all()]
        identifiers = [name for name, (_, codes) in self.value_codes.items() if codes.max() == len(codes)]
        self.is_in_file_order = bool(unchanged) and all(np.array_equal(*self.value_codes[name]) for name in unchanged)
        self.key_sets = [names for names in (identifiers[:1], unchanged) if names]

    def align_text(self, name: str, written: pd.Series) -> pd.Series | None:
        """Return `written`, the file's text of column `name`, in the frame's row order, or None if no match holds."""
        frame_codes, file_codes = self.value_codes[name]
        if (frame_codes < 0).any():
            return None
        if self.is_in_file_order:
            return pd.Series(written.array, index=self.index, name=name)
        text_codes = pd.factorize(written)[0]
        for key_names in (*self.key_sets, [name]):
            row_indices = self._match_rows(key_names, text_codes)
            # A row that the file lacks, such as a case without answers, matches only a missing value.
            if row_indices is not None and np.array_equal(np.append(file_codes, 0)[row_indices], frame_codes):
                return pd.Series(written.array.take(row_indices, allow_fill=True), index=self.index, name=name)
        return None

    def _match_rows(self, key_names: Sequence[str], text_codes: IntArray) -> IntArray | None:
        """Return each row's index in the file (-1 for none), or None if rows with equal keys differ in their text."""
        keys = np.zeros(len(self.index) + len(text_codes), np.int64)
        for name in key_names:
            codes = np.concatenate(self.value_codes[name]) + 1
            keys = pd.factorize(keys * (int(codes.max()) + 1) + codes)[0]
        frame_keys, file_keys = np.split(keys, [len(self.index)])
        row_of_key = np.full(len(keys), -1)
        row_of_key[file_keys] = np.arange(len(file_keys))
        is_ambiguous = text_codes[row_of_key[file_keys]] != text_codes
        return None if np.isin(frame_keys, file_keys[is_ambiguous]).any() else row_of_key[frame_keys]


def _encode_values(frame_column: pd.Series, file_column: pd.Series) -> tuple[IntArray, IntArray]:
    """Code both columns by the file's distinct values, from 1. Missing is 0, and a value not in the file is -1."""
    file_codes, values = pd.factorize(file_column)
    frame_codes = values.get_indexer(pd.Index(frame_column))
    frame_codes = np.where(frame_column.isna(), 0, np.where(frame_codes < 0, -1, frame_codes + 1))
    return frame_codes.astype(np.int32), (file_codes + 1).astype(np.int32)
