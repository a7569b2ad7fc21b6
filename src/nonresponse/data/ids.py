"""Validation and matching of id columns."""

import numpy as np
import pandas as pd
from pandas.api import types

from nonresponse._linalg.arrays import IntArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import format_label, format_row_numbers
from nonresponse.exceptions import InputError

# Spreadsheets append .0 to integers, and drop their leading zeros.
_TRAILING_DECIMALS = r"^(\d+)\.0+$"
_LEADING_ZEROS = r"^0+(\d+)$"


def _format_ids(column: pd.Series) -> pd.Index:
    is_exact = types.is_integer_dtype(column) or isinstance(column.dtype, pd.StringDtype)
    return pd.Index((column if is_exact else column.map(format_label)).astype("string[pyarrow]").str.strip())


def normalize_ids(column: pd.Series) -> pd.Index:
    """Return the ids as text, so that 7, 7.0 and '7' are equal. Raise `InputError` if one is missing or repeated."""
    missing_mask = column.isna().to_numpy()
    if missing_mask.any():
        raise InputError(f"The id '{column.name}' is missing in {format_row_numbers(column, missing_mask)}.")
    keys = _format_ids(column)
    if not keys.is_unique:
        is_repeated = keys.duplicated(keep=False)
        raise InputError(
            f"The id '{column.name}' is repeated in {format_row_numbers(column, is_repeated)}: "
            f"{format_quoted_list(keys[is_repeated].unique(), 5)}. The file must have one row per case."
        )
    return keys


def match_ids(ids: pd.Series, reference_ids: pd.Series) -> IntArray:
    """Return the index of each of `ids` in `reference_ids`, or -1. Both columns must be unique."""
    if ids.dtype == reference_ids.dtype == np.int64:
        keys = pd.Index(ids.to_numpy())
        reference_keys = pd.Index(reference_ids.to_numpy())
        if keys.is_unique and reference_keys.is_unique:
            return np.asarray(reference_keys.get_indexer(keys), np.int64)
    return _find_indices(normalize_ids(ids), normalize_ids(reference_ids), allow_merging=False)


def match_repeated_ids(ids: pd.Series, reference_ids: pd.Series) -> IntArray:
    """Return the index of each of `ids` in the unique `reference_ids`, or -1. `ids` may be repeated or missing."""
    if ids.dtype == reference_ids.dtype == np.int64 and (reference := pd.Index(reference_ids.to_numpy())).is_unique:
        return np.asarray(reference.get_indexer(pd.Index(ids.to_numpy())), np.int64)
    codes, distinct = pd.factorize(ids)
    return np.append(
        _find_indices(_format_ids(pd.Series(distinct)), normalize_ids(reference_ids), allow_merging=True), -1
    )[codes]


def _find_indices(keys: pd.Index, reference_keys: pd.Index, allow_merging: bool) -> IntArray:
    """Return the index of each key, or -1. Spreadsheet reformatting is ignored unless that makes ids ambiguous."""
    indices = reference_keys.get_indexer(keys)
    if (indices < 0).any():
        simple_keys = _simplify_ids(_TRAILING_DECIMALS, keys)
        simple_reference = _simplify_ids(_TRAILING_DECIMALS, reference_keys)
        if simple_reference.is_unique and (allow_merging or simple_keys.is_unique):
            keys = simple_keys
            reference_keys = simple_reference
            indices = reference_keys.get_indexer(keys)
    if (indices < 0).any():
        simple_keys = _simplify_ids(_LEADING_ZEROS, keys)
        simple_reference = _simplify_ids(_LEADING_ZEROS, reference_keys)
        remain_distinct = simple_keys.nunique() == keys.nunique() and simple_reference.is_unique
        if remain_distinct and (simple_keys.equals(keys) or simple_reference.equals(reference_keys)):
            indices = simple_reference.get_indexer(simple_keys)
    return np.asarray(indices, np.int64)


def _simplify_ids(pattern: str, ids: pd.Index) -> pd.Index:
    return ids.str.replace(pattern, r"\1", regex=True)
