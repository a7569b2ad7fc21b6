"""Tables with a row for each level of each variable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray
from nonresponse._runtime.messages import format_count
from nonresponse.data.suppression import SUPPRESSION_NOTE, is_small, suppress_rows
from nonresponse.reporting.page import group_table_rows, render_details, render_note, render_table, to_records

MAX_VARIABLE_COUNT = 30
_MAX_LEVEL_COUNT = 15
_MAX_EXPANDED_ROW_COUNT = 60


def suppress_levels(
    variables: pd.Series, counts: Sequence[pd.Series], suppressed: BoolArray | None = None
) -> BoolArray:
    """Apply `suppress_rows` to each variable's levels. `variables` and each of `counts` have a value for each row."""
    mask = np.zeros(len(variables), bool) if suppressed is None else suppressed.copy()
    count_matrix = np.column_stack(counts)
    for rows in variables.groupby(variables.to_numpy(), sort=False).indices.values():
        mask[rows] = suppress_rows(count_matrix[rows], mask[rows])
    return mask


def find_suppressed_levels(subgroup_rates: pd.DataFrame, balance: pd.DataFrame) -> set[tuple[str, str]]:
    """Return the (variable, level) pairs that every table by level omits. A numeric variable's mean has level ""."""
    frames = [frame.set_index(["variable", "level"]) for frame in (subgroup_rates, balance) if len(frame)]
    if not frames:
        return set()
    columns = [counts for frame in frames for counts in (frame["respondents"], frame["cases"] - frame["respondents"])]
    counts = pd.concat(columns, axis=1, ignore_index=True, sort=False).fillna(0)
    is_mean = counts.index.get_level_values("level") == ""
    means = counts[is_mean]
    levels = counts[~is_mean]
    suppressed = set(means.index[is_small(means).any(axis=1)])
    # The share of missing values would give the count behind a suppressed mean.
    variables = pd.Series(levels.index.get_level_values("variable"))
    has_suppressed_mean = np.array([(variable, "") in suppressed for variable in variables], bool)
    mask = suppress_levels(variables, [levels[column] for column in levels], has_suppressed_mean)
    return suppressed | set(levels.index[mask])


def select_shown_levels(frame: pd.DataFrame, priority: pd.Series, suppressed: BoolArray | None = None) -> pd.DataFrame:
    """Return the unsuppressed rows, limited to the variables and levels with the highest `priority`.

    By default, suppression protects `cases` and, if `frame` has `respondents`, both respondents and nonrespondents.
    """
    if suppressed is None:
        cases = frame["cases"]
        counts = [frame["respondents"], cases - frame["respondents"]] if "respondents" in frame else [cases]
        suppressed = suppress_levels(frame["variable"], counts)
    shown = frame[~suppressed & (frame["cases"] > 0)]
    by_variable = priority[shown.index].fillna(0).groupby(shown["variable"], sort=False)
    is_top_variable = shown["variable"].isin(by_variable.max().nlargest(MAX_VARIABLE_COUNT).index)
    return shown[is_top_variable & (by_variable.rank(method="first", ascending=False) <= _MAX_LEVEL_COUNT)]


def render_level_table(
    columns: Sequence[str],
    shown: pd.DataFrame,
    total_row_count: int,
    titles: Mapping[str, str],
    format_cells: Callable[[Any], Sequence[str]],
    remark: str = "",
    title: str = "",
) -> list[str]:
    """Render the `shown` rows, out of `total_row_count`. The table is collapsed if it is long or has a `title`."""
    variable_count = shown["variable"].nunique()
    remarks = [remark]
    # The number of omitted rows is not given, because it would bound their sizes.
    if len(shown) < total_row_count:
        remarks.append(f"Some rows are not shown. {SUPPRESSION_NOTE}")
        if (shown["variable"].value_counts() == _MAX_LEVEL_COUNT).any():
            remarks.append(f"A variable has at most its {_MAX_LEVEL_COUNT} most notable levels.")
        if variable_count == MAX_VARIABLE_COUNT:
            remarks.append(f"The table has the {MAX_VARIABLE_COUNT} most notable variables.")
    rows = group_table_rows(to_records(shown), lambda row: titles.get(row.variable, row.variable), format_cells)
    blocks: list[str] = [render_table(columns, rows), render_note(" ".join(filter(None, remarks)))]
    if len(shown) > _MAX_EXPANDED_ROW_COUNT and not title:
        title = f"{len(shown):,} rows, for {format_count(variable_count, 'variable')}"
    return [render_details(title, *blocks)] if title else blocks
