"""Apply the imputation flags to typed columns, whose rows may be households."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse.data.frames import get_column
from nonresponse.data.households import HouseholdColumns
from nonresponse.data.imputation_flags import (
    find_column_label,
    format_flag_name,
    mask_imputed_values,
    read_imputation_flag,
)
from nonresponse.data.typed import TypedColumns
from nonresponse.findings import Findings


def mask_imputed_columns[T: TypedColumns](columns: T, names: Iterable[str], findings: Findings) -> T:
    """Return a view of `columns` in which the flagged values of the columns `names` are missing."""
    if not isinstance(columns, HouseholdColumns):
        return columns.with_frame(mask_imputed_values(columns.frame, names, findings))
    names = list(names)
    member_rows, codes = columns.households.find_members()
    frame = mask_imputed_values(columns.members.frame, names, findings)
    # A household's flag may be on one row, although every member has the value.
    frame = mask_imputed_values(share_imputation_flags(frame, names, member_rows, codes), names, Findings())
    view = columns.with_frame(frame.iloc[columns.households.first_rows])
    view.members = columns.members.with_frame(frame)
    return view


def is_person_column(columns: HouseholdColumns, name: str, role: str, rows: IntArray) -> bool:
    """Return whether the members of any household in `rows` have different observed values in the column `name`."""
    members = mask_imputed_columns(columns.members, [name], Findings())
    return HouseholdColumns(members, columns.households, "").differs_between_members(name, role, rows)


def share_imputation_flags(
    frame: pd.DataFrame, names: Iterable[str], member_rows: IntArray, codes: IntArray
) -> pd.DataFrame:
    """Return `frame` with one flag of each column in `names` for all of a household's `member_rows`.

    `codes` has the household of each member row. The flag comes from a row that has a value, and from one with an
    observed value if there is any. An empty flag is used only if the household has no other.
    """
    shared_frame = frame.copy(deep=False)
    for name in names:
        is_imputed = read_imputation_flag(frame, name)
        if is_imputed is None:
            continue
        flag_name = find_column_label(frame, format_flag_name(name))
        flag = frame[flag_name]
        is_missing = get_column(frame, name, "an imputed column").isna().to_numpy()
        keys = [key[member_rows] for key in (is_imputed, is_missing, flag.isna().to_numpy())]
        order = np.lexsort([*keys, codes])
        flag_rows = member_rows[order[np.flatnonzero(np.diff(codes[order], prepend=-1))]]
        source_rows = np.arange(len(frame))
        source_rows[member_rows] = flag_rows[codes]
        shared_frame[flag_name] = flag.array.take(source_rows)
    return shared_frame
