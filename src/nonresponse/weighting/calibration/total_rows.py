"""Removal of the rows of --totals that only restate the sum of other rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray
from nonresponse.data.columns import Categories, normalize_label
from nonresponse.data.frames import get_column, has_column
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.summary_rows import SUM_LABEL
from nonresponse.weighting.calibration.margin import Margin, format_total, is_rounded_sum

_SKIPPED_NOTE = "Rows of --totals that restate the sum of a margin's levels were checked and skipped."


def drop_total_rows(margins: list[Margin], sample: pd.DataFrame, findings: Findings) -> list[Margin]:
    """Return `margins` without subtotals and grand totals. Raise `InputError` for one that does not add up."""
    margins = [_drop_subtotals(margin, sample, findings) for margin in margins]
    is_grand_total = [_is_grand_total(margin, margins, sample) for margin in margins]
    remaining = [margin for margin, is_total in zip(margins, is_grand_total, strict=True) if not is_total]
    summands = [margin.values for margin in remaining if margin.levels]
    if not summands:
        return margins
    # A spreadsheet's sum of the whole column adds up all margins.
    summands.append(np.concatenate([margin.values for margin in remaining]))
    for margin, is_total in zip(margins, is_grand_total, strict=True):
        for value in margin.values if is_total else ():
            if not any(is_rounded_sum(values, value) for values in summands):
                raise _make_sum_error(margin.name, value, summands[0].sum())
            findings.add_note(FindingCode.TOTALS_SUM_ROWS_SKIPPED, _SKIPPED_NOTE)
    return remaining


def find_size_error(margins: list[Margin], sample: pd.DataFrame) -> float:
    """Return the standard error of the population's size, from the first row of a grand total that has one, or 0."""
    for margin in margins:
        if margin.errors is None or margin.kind != "total":
            continue
        is_total = np.full(len(margin.values), _is_grand_total(margin, margins, sample))
        if margin.levels:
            is_total |= _find_wildcards(margin, sample)[1].all(axis=1)
        if (is_stated := is_total & (margin.errors > 0)).any():
            return float(margin.errors[is_stated][0])
    return 0.0


def _is_total_label(label: str, variable: str, sample: pd.DataFrame) -> bool:
    """Return whether `label` is a word for a total and not a level of `variable`."""
    key = normalize_label(label)
    if not (SUM_LABEL.fullmatch(key) or key in ("all", "overall")):
        return False
    if not has_column(sample, variable):
        return True
    return key not in map(
        normalize_label, Categories.from_column(get_column(sample, variable, "named in --totals")).labels
    )


def _is_grand_total(margin: Margin, margins: list[Margin], sample: pd.DataFrame) -> bool:
    if not has_column(sample, margin.name) and SUM_LABEL.fullmatch(margin.name):
        return True
    if margin.levels:
        return all(_is_total_label(level[0], margin.variables[0], sample) for level in margin.levels)
    # A row with an empty level, below the levels of the same variable.
    return any(
        other.levels
        and (other.variables, other.kind) == (margin.variables, margin.kind)
        and is_rounded_sum(other.values, margin.values[0])
        for other in margins
    )


def _find_wildcards(margin: Margin, sample: pd.DataFrame) -> tuple[NDArray[np.str_], BoolArray]:
    """Return the normalized parts of each level, and a mask of those that stand for all levels of their variable."""
    keys = np.array([[normalize_label(part) for part in level] for level in margin.levels])
    is_wildcard = np.column_stack(
        [
            np.isin(column, [key for key in set(column.tolist()) if _is_total_label(key, variable, sample)])
            for variable, column in zip(margin.variables, keys.T, strict=True)
        ]
    )
    return keys, is_wildcard


def _drop_subtotals(margin: Margin, sample: pd.DataFrame, findings: Findings) -> Margin:
    if not margin.levels:
        return margin
    keys, is_wildcard = _find_wildcards(margin, sample)
    is_level = ~is_wildcard.any(axis=1)
    if not is_level.any():
        return margin
    for row_index in np.flatnonzero(~is_level):
        is_summand = is_level & ((keys == keys[row_index]) | is_wildcard[row_index]).all(axis=1)
        if not is_rounded_sum(margin.values[is_summand], margin.values[row_index]):
            name = f"{margin.name} = {':'.join(margin.levels[row_index])}"
            raise _make_sum_error(name, margin.values[row_index], margin.values[is_summand].sum())
        findings.add_note(FindingCode.TOTALS_SUM_ROWS_SKIPPED, _SKIPPED_NOTE)
    levels = tuple(margin.levels[index] for index in np.flatnonzero(is_level))
    errors = None if margin.errors is None else margin.errors[is_level]
    return replace(margin, levels=levels, values=margin.values[is_level], errors=errors)


def _make_sum_error(name: str, value: float, level_sum: float) -> InputError:
    return InputError(
        f"In --totals, the total row '{name}' is {format_total(value)}, but the levels sum to "
        f"{format_total(level_sum)}. "
        "Correct the levels, or remove that row."
    )
