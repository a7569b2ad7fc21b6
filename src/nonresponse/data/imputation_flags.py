"""The 0/1 columns `NAME_imputed`, which mark the values of `NAME` that were not observed."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.dispositions import parse_boolean_column
from nonresponse.data.frames import get_column, has_column, normalize_name
from nonresponse.data.suppression import format_case_count
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

FLAG_SUFFIX = "_imputed"


def format_flag_name(name: str) -> str:
    """Return the name of the flag of column `name`."""
    return name.strip() + FLAG_SUFFIX


def find_column_label(frame: pd.DataFrame, name: str) -> str:
    """Return the label of the column that `get_column` finds for `name`, or `name` if there is none."""
    matches = (label for label in frame.columns if normalize_name(label) == normalize_name(name))
    return name if name in frame.columns else next(matches, name)


def read_imputation_flag(frame: pd.DataFrame, name: str) -> BoolArray | None:
    """Return the mask of the imputed rows of column `name`, or None if `frame` has no valid flag for it."""
    if not (has_column(frame, format_flag_name(name)) and has_column(frame, name)):
        return None
    column = get_column(frame, name, "an imputed column")
    flag = _parse_flag(get_column(frame, format_flag_name(name), "an imputation flag"))
    if flag is None or not flag.any():
        return flag
    # A completed copy of a binary column often has this name too. As a flag, it would remove every "yes".
    is_present = column.notna().to_numpy()
    values = _parse_flag(column)
    is_copy = values is not None and values.any() and np.array_equal(values[is_present], flag[is_present])
    return None if is_copy else flag


def _parse_flag(column: pd.Series) -> BoolArray | None:
    is_present = column.notna().to_numpy()
    try:
        return parse_boolean_column(column, is_present, "imputation flag") & is_present
    except InputError:
        return None


def mask_imputed_values(frame: pd.DataFrame, names: Iterable[str], findings: Findings) -> pd.DataFrame:
    """Return `frame` with the flagged values of the columns `names` missing."""
    keys = set(map(normalize_name, frame.columns))
    masked_frame = frame
    for name in dict.fromkeys(names):
        if not {normalize_name(name), normalize_name(format_flag_name(name))} <= keys:
            continue
        flag = read_imputation_flag(frame, name)
        if flag is None:
            findings.add_warning(
                FindingCode.INVALID_IMPUTATION_FLAG,
                f"'{format_flag_name(name)}' is not a 0/1 flag, so all values of '{name}' count as observed. If some "
                "were imputed, give it 1 for those and 0 for the others.",
            )
            continue
        column = get_column(frame, name, "")
        if not (flag & column.notna().to_numpy()).any():
            continue
        findings.add_note(
            FindingCode.IMPUTED_VALUES_MASKED,
            f"'{format_flag_name(name)}' flags {format_case_count(flag.sum(), 'value')} of '{name}' as imputed, "
            "which count as missing.",
        )
        masked_frame = masked_frame.copy(deep=False)
        masked_frame[find_column_label(frame, name)] = (column.astype(object) if column.dtype == bool else column).mask(
            flag
        )
    return masked_frame


def mask_imputed_wave_values(frame: pd.DataFrame, names: Iterable[str], findings: Findings) -> pd.DataFrame:
    """Apply `mask_imputed_values` to the columns of a wide panel that add a wave's label to one of `names`."""
    keys = list(map(normalize_name, names))
    wave_names = [name for name in frame.columns if any(key in normalize_name(name) for key in keys)]
    return mask_imputed_values(frame, wave_names, findings)


def report_released_imputations(frame: pd.DataFrame, released_names: Iterable[str], findings: Findings) -> None:
    """Warn if the columns `released_names` of `frame` hold imputed values, and if their flags are not released."""
    released = {normalize_name(name): name for name in released_names}
    keys = set(map(normalize_name, frame.columns))
    flagged = [name for name in released.values() if normalize_name(format_flag_name(name)) in keys]
    names = [name for name in flagged if (flag := read_imputation_flag(frame, name)) is not None and flag.any()]
    if names:
        report_imputed_output("The release", names, findings)
    omitted = [flag_name for flag_name in map(format_flag_name, names) if normalize_name(flag_name) not in released]
    if omitted:
        findings.add_warning(
            FindingCode.RELEASE_OMITS_IMPUTATION_FLAGS,
            f"The release leaves out {format_quoted_list(omitted)}, so its users cannot tell imputed values from "
            "answers. Add those columns to --release-columns.",
        )


def report_imputed_output(subject: str, names: Iterable[str], findings: Findings) -> None:
    """Warn that the file `subject` holds imputed values of `names`."""
    findings.add_warning(
        FindingCode.OUTPUT_HOLDS_IMPUTED_VALUES,
        f"{subject} holds imputed values of {format_quoted_list(names)}. Other software will treat them as observed, "
        "and its standard errors will be too small, even with replicate weights. 'estimate' treats them as missing.",
    )
