"""Readers for a job's id, design weight and predictor columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.columns import Categories, ColumnValues, is_answered, parse_numbers
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.data.ids import normalize_ids
from nonresponse.data.suppression import format_case_count
from nonresponse.data.typed import TypedColumns
from nonresponse.data.weights import validate_weights
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

ROW_NUMBER_COLUMN = "row"


def read_ids(frame: pd.DataFrame, name: str | None, reserved: Collection[str]) -> pd.Series:
    """Return the validated id column, or row numbers if `name` is None. `name` must not be in `reserved`."""
    if name is None:
        return pd.Series(np.arange(1, len(frame) + 1), name=ROW_NUMBER_COLUMN)
    if name in reserved or (name.startswith("rep_") and name[4:].isdigit()):
        raise InputError(f"The id column cannot be called '{name}', as the results use that name. Rename it.")
    ids = get_column(frame, name, "the id")
    normalize_ids(ids)
    return ids


def read_design_weights(column: pd.Series, responded: BoolArray, zero_is_absent: bool = True) -> FloatArray:
    """Return the validated design weights, which must be known for nonrespondents too."""
    numbers = parse_numbers(column)[0]
    check_known_for_nonrespondents(column, ~(numbers > 0) if zero_is_absent else np.isnan(numbers), responded)
    return validate_weights(column)


def check_known_for_nonrespondents(column: pd.Series, absent: BoolArray, responded: BoolArray) -> None:
    """Raise `InputError` if design column `column` is `absent` for nearly all nonrespondents, but few respondents."""
    if (~responded).any() and absent[~responded].mean() > 0.9 and absent[responded].mean() < 0.1:
        raise InputError(
            f"'{column.name}' is known only for respondents, so it cannot describe the sample's design: "
            f"{absent[~responded].sum():,} of {format_count((~responded).sum(), 'nonrespondent')} lack it. Leave it "
            "out. A weight that only respondents have goes in --selection-weight."
        )


def read_predictors(
    columns: TypedColumns, names: Sequence[str], response: str | None, rows: IntArray, findings: Findings
) -> dict[str, ColumnValues]:
    """Return the predictors `names` in `rows`, and report their inferred types."""
    if normalize_name(response or "") in map(normalize_name, names):
        raise InputError(f"The response '{response}' cannot also be a predictor.")
    values = {name: columns.get_values(name, "a predictor", rows, few_values_are_codes=True) for name in names}
    if values:
        report_predictor_types(values, findings)
    return values


def report_predictor_types(values: dict[str, ColumnValues], findings: Findings) -> None:
    """Report each predictor's inferred type, and the counts of missing values."""
    categorical = [name for name, column in values.items() if isinstance(column, Categories)]
    numeric = [name for name in values if name not in categorical]
    types = "; ".join(
        f"{format_quoted_list(names, 30)} as {singular if len(names) == 1 else plural}"
        for names, singular, plural in ((categorical, "a category", "categories"), (numeric, "a number", "numbers"))
        if names
    )
    findings.add_note(FindingCode.PREDICTOR_TYPES, f"The run read {types}. --categorical and --numeric change that.")
    missing_counts = {name: np.count_nonzero(~is_answered(column)) for name, column in values.items()}
    descriptions = [f"{name} ({format_case_count(count)})" for name, count in missing_counts.items() if count]
    if descriptions:
        findings.add_note(
            FindingCode.MISSING_PREDICTOR_VALUES,
            "Cases with a missing predictor were kept, and being missing is used as information: "
            f"{format_list(descriptions)}.",
        )
