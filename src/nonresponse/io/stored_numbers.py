"""Numeric columns as statistical programs store them: with user-missing codes, in single precision, or as dates."""

from typing import Any

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.codebook import CodebookEntry, encode_missing_numbers, has_missing_code
from nonresponse.io.temporal import TemporalEncoding, TemporalKind


def widen_float32(values: FloatArray) -> FloatArray:
    """Convert single-precision `values` to the doubles that they print as: 99.99, not 99.98999786.

    Whole numbers are exact already, and NaNs keep their payload.
    """
    widened = values.astype(np.float64)
    is_fractional = np.isfinite(widened) & (widened != np.rint(widened))
    distinct, indices = np.unique(widened[is_fractional], return_inverse=True)
    widened[is_fractional] = distinct.astype(np.float32).astype(str).astype(np.float64)[indices]
    return widened


def decode_numbers(
    values: FloatArray, entry: CodebookEntry, encoding: TemporalEncoding, kind: TemporalKind | None
) -> tuple[Any, CodebookEntry]:
    """Apply the missing ranges of `entry` to `values` in place, then convert them to `kind`.

    Return the column and its codebook entry.
    """
    for low, high in entry.get("missing", []):
        is_in_range = (values >= low) & (values <= high)
        values[is_in_range] = encode_missing_numbers(values[is_in_range])
    if kind and (decoded := encoding.decode(values, kind)) is not None:
        # The codes and their labels are in the program's units, and a missing date cannot carry a code.
        temporal_entry = CodebookEntry(label=entry.get("label", ""), values={}, missing=[])
        if has_missing_code(values).any():
            temporal_entry["has_dropped_codes"] = True
        return decoded, temporal_entry
    is_integral = (np.abs(values) <= 2**53).all() and (values == np.rint(values)).all()
    return (values.astype(np.int64) if is_integral else values), entry
