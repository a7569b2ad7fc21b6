"""Summarize the members' predictors and outcomes for the model of their household's response."""

from collections.abc import Iterable, Sequence

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import Categories, ColumnValues, is_answered
from nonresponse.data.features import check_level_count
from nonresponse.data.households import HouseholdColumns
from nonresponse.data.imputed_columns import is_person_column
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.estimation.plan import read_outcome
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

SIZE_NAME = "household size (rows)"
_MAX_PREDICTOR_LEVEL_COUNT = 50
_MAX_OUTCOME_LEVEL_COUNT = 10
# If this many nonresponding households should have several rows and none has, their members were not listed.
_MIN_EXPECTED_ROSTER_COUNT = 5


def summarize_predictors(
    columns: HouseholdColumns, names: Iterable[str], responded: BoolArray, refused: BoolArray, findings: Findings
) -> dict[str, list[str]]:
    """Add summaries to `columns` for those of `names` in which members differ, and return their names for each.

    `responded` and `refused` mark the responding households and the eligible ones that did not respond.
    """
    households = columns.households
    person_names = [name for name in dict.fromkeys(names) if columns.differs_between_members(name, "a predictor")]
    if not person_names:
        return {}
    has_roster = households.sizes > 1
    if not has_roster[refused].any() and has_roster[responded].mean() * refused.sum() >= _MIN_EXPECTED_ROSTER_COUNT:
        raise InputError(
            f"Members of a household differ in {format_quoted_list(person_names)}, but every nonresponding household "
            "has one row, so its members are unknown. Use predictors of the household, and put the members' "
            "variables in --totals."
        )
    member_rows, codes = households.find_members()
    is_listed = np.zeros(len(households), bool)
    summary_names = {}
    for name in person_names:
        values = columns.members.get_values(name, "a predictor", member_rows, few_values_are_codes=True)
        has_value = np.bincount(codes, is_answered(values)) > 0
        summaries = _summarize_predictor(name, values, codes, has_value)
        columns.summaries |= summaries
        summary_names[name] = [SIZE_NAME, *summaries]
        is_listed |= has_value
    # A household that was lost before its members were listed has a row, but no known size.
    columns.summaries[SIZE_NAME] = np.where(is_listed, households.sizes, np.nan)
    findings.add_note(
        FindingCode.MEMBERS_SUMMARIZED,
        f"Members of a household differ in {format_quoted_list(person_names, 30)}. A household is described by its "
        "size, its count of members in each category and their mean of each number, so nonresponding households "
        "need a row for every member too.",
    )
    return summary_names


def _summarize_predictor(
    name: str, values: ColumnValues, codes: IntArray, has_value: BoolArray
) -> dict[str, FloatArray]:
    if not isinstance(values, Categories):
        sums = np.bincount(codes, np.nan_to_num(values))
        return {f"{name} (members' mean)": safe_divide(sums, np.bincount(codes, is_answered(values)))}
    categories = values.with_missing_level()
    check_level_count(name, categories)
    if len(categories.labels) > _MAX_PREDICTOR_LEVEL_COUNT:
        raise InputError(
            f"Members of a household differ in '{name}', which has {len(categories.labels):,} levels. The limit for "
            f"such a predictor is {_MAX_PREDICTOR_LEVEL_COUNT}. Group its values."
        )
    # The size and the other counts determine the count of the largest level.
    counts = categories.count_cases(has_value[codes])
    return {
        f"{name} = {label} (members)": np.where(has_value, np.bincount(codes, categories.codes == level), np.nan)
        for level, label in enumerate(categories.labels)
        if counts[level] and level != counts.argmax()
    }


def read_key_outcomes(
    columns: TypedColumns, names: Sequence[str], rows: IntArray, findings: Findings
) -> dict[str, ColumnValues]:
    """Return the outcomes `names` of the cases in `rows`.

    For households, an outcome of persons becomes the sum of the members' deviations from the mean: the
    household's term in the linearized error of the persons' mean.
    """
    outcomes: dict[str, ColumnValues] = {}
    for name in names:
        if not isinstance(columns, HouseholdColumns) or not is_person_column(columns, name, "an outcome", rows):
            outcomes[name] = read_outcome(columns, name, rows, findings)
            continue
        member_rows, codes = columns.households.find_members(rows)
        values = read_outcome(columns.members, name, member_rows, findings)
        answered = is_answered(values)
        for label, numbers in _encode_outcome(name, values).items():
            outcomes[label] = np.bincount(codes, np.where(answered, numbers - numbers[answered].mean(), 0.0))
    return outcomes


def _encode_outcome(name: str, values: ColumnValues) -> dict[str, FloatArray]:
    """Return a number itself or, for a category, an indicator of each frequent level but the largest."""
    if not isinstance(values, Categories):
        return {name: values}
    counts = values.count_cases()
    levels = np.argsort(-counts, kind="stable")[1 : 1 + _MAX_OUTCOME_LEVEL_COUNT]
    return {
        f"{name} = {values.labels[level]}": (values.codes == level).astype(float)
        for level in levels
        if counts[level] >= MIN_RESPONDENT_COUNT
    }
