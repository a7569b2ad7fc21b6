"""Selection and validation of the columns of supplied replicate weights."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.frames import has_column, normalize_name
from nonresponse.exceptions import InputError

_RANGE = re.compile(r"(.*?)(\d+)\s*(?:\.\.|-)\s*\1(\d+)")
_MIN_SERIES_LENGTH = 4
_MIN_SERIES_SHARE = 0.4
# Weights that were rounded for publication differ from the full-sample weight by about this much.
_COPY_TOLERANCE = 1e-3
_MAX_OUTLIER_DEVIATIONS = 10


def find_replicate_columns(frame: pd.DataFrame, patterns: Sequence[str], excluded: Sequence[str]) -> list[str]:
    """Expand names, ranges such as rep1..rep80, and patterns such as rep*. Patterns skip the `excluded` columns."""
    names: list[str] = []
    excluded_keys = set(map(normalize_name, excluded))
    for pattern in patterns:
        if has_column(frame, pattern):
            matches = [pattern]
        elif bounds := _RANGE.fullmatch(pattern):
            suffixes = range(int(bounds[2]), int(bounds[3]) + 1)[: frame.shape[1] + 1]
            matches = [f"{bounds[1]}{suffix:0{len(bounds[2])}d}" for suffix in suffixes]
        else:
            matches = [name for name in frame.columns if fnmatchcase(normalize_name(name), normalize_name(pattern))]
            matches = [name for name in matches if normalize_name(name) not in excluded_keys]
            _check_single_series(matches, pattern)
        if not matches:
            raise InputError(
                f"No column matches '{pattern}' (--replicate-weights). Give names, a range such as rep1..rep80, or a "
                "pattern such as 'rep*'."
            )
        names += matches
    names = list(dict.fromkeys(names))
    if len(names) < 2:
        raise InputError(f"--replicate-weights names only {format_quoted_list(names)}. Name every replicate's column.")
    return names


def _check_single_series(names: list[str], pattern: str) -> None:
    """Raise `InputError` if `pattern` matches a numbered series and other columns, such as REPWTP beside REPWTP1."""
    templates = [re.sub(r"\d+", "#", normalize_name(name)) for name in names]
    for template, length in Counter(templates).most_common(1):
        if length >= max(_MIN_SERIES_LENGTH, _MIN_SERIES_SHARE * len(names)):
            is_other = np.array(templates) != template
            _check_flagged_columns(names, is_other, f"'{pattern}' also matches columns outside the numbered series")


def check_outlying_columns(names: Sequence[str], factors: FloatArray) -> None:
    """Raise `InputError` for indicator columns and unrelated weights. `factors` has a row for each of `names`."""
    means = factors.mean(axis=1)
    distances = np.abs(means - np.median(means))
    is_outlier = distances > max(0.6, _MAX_OUTLIER_DEVIATIONS * np.median(distances))
    _check_flagged_columns(names, is_outlier, "Some columns are far from the full-sample weight on average")


def check_copied_columns(names: Sequence[str], factors: FloatArray, kind: str) -> None:
    """Raise `InputError` for copies of the full-sample weight."""
    # A copy adds no variance, but it is counted in the scale. A jackknife's scale ignores it, and the first column of a
    # Hadamard matrix, whose order is a multiple of 4, gives successive difference replicates a genuine one.
    may_hold_copy = kind == "jackknife" or (kind == "sdr" and len(names) % 4 == 0)
    is_copy = np.abs(factors - 1).max(axis=1) < _COPY_TOLERANCE
    if not may_hold_copy:
        _check_flagged_columns(names, is_copy, "Some columns are copies of the full-sample weight")


def _check_flagged_columns(names: Sequence[str], is_flagged: BoolArray, cause: str) -> None:
    if not is_flagged.any():
        return
    flagged = [name for name, flag in zip(names, is_flagged, strict=True) if flag]
    kept = [name for name in names if name not in flagged]
    example = f"{kept[0]}..{kept[-1]}"
    bounds = _RANGE.fullmatch(example)
    is_range = bounds is not None and int(bounds[3]) - int(bounds[2]) + 1 == len(kept)
    raise InputError(
        f"{cause}, so they seem to be no replicates: {format_quoted_list(flagged)}. Name only the replicates"
        + (f", with --replicate-weights {example}." if is_range else " in --replicate-weights.")
    )
