"""Conversion of input data frames, and column lookup."""

import unicodedata
from collections.abc import Container, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_suggestion
from nonresponse.exceptions import InputError


def to_frame(data: Any, *, index_is_data: bool = True) -> pd.DataFrame:
    """Return `data` as a pandas frame with string column names and a range index, without modifying it."""
    if not isinstance(data, pd.DataFrame):
        import narwhals

        try:
            data = narwhals.from_native(data, eager_only=True).to_pandas()
        except TypeError:
            raise InputError(
                f"The data must be a pandas or polars data frame, not {type(data).__name__}. "
                "Read a file with nonresponse.read(path)."
            ) from None
    # An index with a name, such as the id, is a column too.
    has_names = index_is_data and all(name is not None and name not in data.columns for name in data.index.names)
    frame: pd.DataFrame = data.reset_index(drop=not has_names)
    return frame if all(type(name) is str for name in frame.columns.tolist()) else frame.rename(columns=str)


def stack_columns(parts: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Concatenate `parts`, which each map `columns` to arrays. This is much faster than concatenating frames."""
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) if parts else [] for name in columns})


def normalize_name(name: str) -> str:
    """Return the key under which column names are compared."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def make_unique_name(name: str, suffix: str, existing_keys: Container[str]) -> str:
    """Return `name` with `suffix`, and with a counter if its normalized form is in `existing_keys`."""
    candidates = (f"{name}{suffix}{counter if counter > 1 else ''}" for counter in count(1))
    return next(candidate for candidate in candidates if normalize_name(candidate) not in existing_keys)


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Return whether `frame` has column `name`, ignoring letter case and outer spaces."""
    return normalize_name(name) in map(normalize_name, frame.columns)


def get_column(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """Return column `name`, or else the one that differs only in letter case or outer spaces."""
    if frame.columns.is_unique and name in frame.columns:
        return frame[name]
    names = frame.columns.tolist()
    matches = [index for index, candidate in enumerate(names) if candidate == name] or [
        index for index, candidate in enumerate(names) if normalize_name(candidate) == normalize_name(name)
    ]
    if not matches:
        raise InputError(f"There is no column '{name}' ({role}). {format_suggestion(name, names)}")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called '{name}' ({role}). Rename all but one.")
    return frame[name] if names[matches[0]] == name else frame.iloc[:, matches[0]].rename(name)
