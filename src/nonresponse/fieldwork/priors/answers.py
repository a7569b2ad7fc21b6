"""Reads experts' answers from workbooks and tables into one validated table, in percent."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.frames import get_column, has_column, normalize_name, to_frame
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.priors.entries import (
    check_rows,
    get_optional_column,
    parse_number_cells,
    parse_step_sizes,
    to_labels,
    to_strings,
)
from nonresponse.fieldwork.priors.workbook import ANSWER_COLUMN, ROW_TYPE_COLUMN
from nonresponse.fieldwork.priors.workbook_reader import loses_percent_format, read_answer_file
from nonresponse.findings import FindingCode, Findings

ITEM_COLUMNS = ["variable", "level"]
_ANSWER_COLUMNS = ("expert", *ITEM_COLUMNS, "rate", "change", "per", "baseline")
_UNIT_SUFFIX = r"(?i)\s*(%|percent|per cent|pp|points?)$"
_MIN_ANSWERS_TO_DETECT_COPIES = 6

type SmallRateUnit = Literal["shares", "percents"] | None


class ExpertAnswers(NamedTuple):
    """`rows` has expert, variable, level, rate, change, per and baseline. `experts` describes each, by name."""

    rows: pd.DataFrame
    experts: pd.DataFrame


def read_answers(
    sources: list[Any], findings: Findings, *, baseline: float | None, small_rates: SmallRateUnit
) -> ExpertAnswers:
    """Read and combine `sources`, which are paths or data frames."""
    tables = [_read_source(source, baseline, small_rates, findings) for source in sources]
    nonempty_tables = [table for table in tables if _is_answered(table.rows).any()]
    if not nonempty_tables:
        raise InputError("There are no answers: every rate and change is empty.")
    if empty_count := len(tables) - len(nonempty_tables):
        findings.add_warning(
            FindingCode.EMPTY_ANSWER_FILES,
            f"{format_count(empty_count, 'file has', 'files have')} no answers, and did not count.",
        )
    rows = pd.concat([table.rows for table in nonempty_tables], ignore_index=True)
    attributes = pd.concat([table.experts for table in nonempty_tables], ignore_index=True)
    rows = rows.assign(**{name: to_labels(rows[name]) for name in ("expert", "variable")})
    rows["level"] = rows.groupby("variable")["level"].transform(to_labels)
    is_numeric = rows["level"] == ""
    check_rows(
        rows,
        is_numeric & (~is_numeric).groupby(rows["variable"]).transform("any"),
        "A variable with levels also has a row without one",
        "Name the level, or remove the row.",
    )
    has_step_size = (rows["per"].fillna(1) != 1).groupby(rows["variable"]).transform("any")
    check_rows(
        rows,
        rows["change"].notna() & rows["per"].isna() & has_step_size,
        "'per' is empty, although other answers on that variable state it",
        "Fill it in.",
    )
    experts = _collect_expert_attributes(attributes, rows["expert"], findings)
    return ExpertAnswers(_drop_duplicate_answers(rows.assign(per=rows["per"].fillna(1.0)), findings), experts)


def _is_answered(rows: pd.DataFrame) -> pd.Series:
    return rows["rate"].notna() | rows["change"].notna()


def _read_source(source: Any, baseline: float | None, small_rates: SmallRateUnit, findings: Findings) -> ExpertAnswers:
    """Read one source. Its `experts` table has a row per answer."""
    path = source if isinstance(source, Path) else None
    frame = read_answer_file(path) if path else to_frame(source)
    if frame.empty:
        raise InputError("A table of answers is empty.")
    try:
        if has_column(frame, ANSWER_COLUMN):
            default_name = f"{path.absolute().parent.name}/{path.name}" if path else f"frame {id(source)}"
            frame = _sheet_to_table(frame, default_name)
        rows = _parse_table(frame, baseline)
        rows = _convert_to_percent(rows, small_rates, bool(path and loses_percent_format(path)), findings)
    except InputError as error:
        raise InputError(f"In {path}: {error}" if path else str(error)) from None
    labelled_columns = {
        normalize_name(name): to_labels(column) for name, column in frame.items() if isinstance(name, str)
    }
    attributes = {
        name: column[rows.index] for name, column in labelled_columns.items() if name and name not in _ANSWER_COLUMNS
    }
    if path:
        rows = rows.assign(location=rows["location"] + f" in {path}")
    return ExpertAnswers(rows, pd.DataFrame(attributes, rows.index))


def _sheet_to_table(sheet: pd.DataFrame, default_name: str) -> pd.DataFrame:
    """Convert a questionnaire's sheet to a table of answers. `default_name` identifies an anonymous expert."""
    role = "which the questionnaire has, hidden"
    row_type, variable, answer = (
        to_strings(get_column(sheet, name, role)) for name in (ROW_TYPE_COLUMN, "variable", ANSWER_COLUMN)
    )
    attributes = dict(zip(variable[row_type == "about"], answer[row_type == "about"], strict=True))
    if (row_type == "baseline").sum() != 1:
        raise InputError("The line with the overall rate is missing or repeated. Copy the answers to a new workbook.")
    misplaced_answers = answer[(row_type == "") & (answer != "")]
    if len(misplaced_answers):
        raise InputError(
            f"The answer {format_quoted_list(misplaced_answers, 3)} is beside no question. Move it to its yellow cell."
        )
    table = pd.DataFrame(
        {
            **attributes,
            "expert": attributes.get("expert") or default_name,
            "variable": variable,
            **{name: get_column(sheet, name, role) for name in ("level", "per")},
            **{name: answer.where(row_type == name, "") for name in ("rate", "change")},
            "baseline": answer[row_type == "baseline"].iloc[0],
        }
    )
    return table[row_type.isin(["rate", "change"])]


def _parse_table(frame: pd.DataFrame, baseline: float | None) -> pd.DataFrame:
    """Parse and validate a table of answers. `has_no_unit` marks those without a suffix such as %."""
    role = "of a table of answers: expert, variable, level, rate"
    rows = pd.DataFrame({name: to_labels(get_column(frame, name, role)) for name in ("expert", "variable")})
    if not has_column(frame, "change"):
        get_column(frame, "rate", role)  # Raises if the column is absent.
    rows["level"] = to_labels(get_optional_column(frame, "level"))
    rows["location"] = [
        f"{variable} = {level}".removesuffix(" = ") + f" of expert '{expert}'"
        if expert and variable
        else f"data row {index + 1}"
        for index, (expert, variable, level) in enumerate(rows.to_numpy())
    ]
    rows["has_no_unit"] = True
    for name in ("rate", "change", "baseline"):
        texts = to_strings(get_optional_column(frame, name))
        texts_without_unit = texts.str.replace(_UNIT_SUFFIX, "", regex=True)
        rows[name] = parse_number_cells(rows, texts_without_unit, name)
        rows["has_no_unit"] &= (texts_without_unit == texts) | rows[name].isna() | (name == "baseline")
    rows["per"] = parse_step_sizes(rows, get_optional_column(frame, "per"))
    is_unnamed = (rows["expert"] == "") | (rows["variable"] == "")
    check_rows(
        rows, is_unnamed & _is_answered(rows), "An answer has no expert or no variable", "Fill in both on every row."
    )
    rows = rows[~is_unnamed]
    remedy = "A level takes a rate. A number takes a change, and no level."
    check_rows(rows, rows["rate"].notna() & (rows["level"] == ""), "A rate has no level", remedy)
    check_rows(rows, rows["change"].notna() & (rows["level"] != ""), "A change has a level", remedy)
    stated_baselines = rows["baseline"].dropna()
    invalid_baselines = stated_baselines[(stated_baselines < 1) | (stated_baselines >= 100)]
    if len(invalid_baselines):
        raise InputError(f"The baseline must be a percentage from 1 to under 100, not {invalid_baselines.iloc[0]:g}.")
    if baseline is None:
        lacks_baseline = rows["change"].notna() & rows["baseline"].isna()
        check_rows(
            rows, lacks_baseline, "A change needs the rate that it starts from", "Give it with --baseline, such as 24."
        )
        return rows
    conflicting_baselines = stated_baselines[~np.isclose(stated_baselines, baseline)]
    if len(conflicting_baselines):
        raise InputError(
            f"The expert was shown an overall rate of {conflicting_baselines.iloc[0]:g}%, but --baseline is "
            f"{baseline:g}. Leave --baseline out."
        )
    return rows.assign(baseline=baseline)


def _convert_to_percent(
    rows: pd.DataFrame, small_rates: SmallRateUnit, may_be_percent_formatted: bool, findings: Findings
) -> pd.DataFrame:
    """Convert the answers that are proportions to percent, and validate their range."""
    magnitude = rows["rate"].fillna(rows["change"]).abs().where(rows["has_no_unit"])
    is_below_one = (magnitude > 0) & (magnitude < 1)

    def is_any_within_expert(mask: pd.Series) -> pd.Series:
        return mask.groupby(rows["expert"]).transform("any")

    # An expert who writes shares does so throughout, and then 1 is 100%.
    may_be_proportion = is_below_one | ((magnitude == 1) & rows["rate"].notna())
    uses_proportions = is_any_within_expert(may_be_proportion) & ~is_any_within_expert(magnitude > 1)
    is_ambiguous = uses_proportions & (magnitude > 0)
    is_ambiguous |= is_below_one & (rows["rate"].notna() | may_be_percent_formatted)
    if small_rates is None:
        check_rows(
            rows,
            is_ambiguous,
            f"Answers are in percent, but some look like shares, such as {magnitude[is_ambiguous].max():g}",
            "Correct them, or say what they are with --small-rates shares or --small-rates percents.",
        )
    elif is_ambiguous.any():
        findings.add_note(
            FindingCode.AMBIGUOUS_RATE_UNITS,
            f"Answers of 1 or less were read as {small_rates} where that was in doubt.",
        )
    factor = np.where(is_ambiguous & (small_rates == "shares"), 100, 1)
    rows = rows.assign(rate=(rows["rate"] * factor).round(10), change=(rows["change"] * factor).round(10))
    check_rows(rows, (rows["rate"] < 0) | (rows["rate"] > 100), "A rate is not from 0 to 100", "Correct it.")
    changed_rate = (rows["baseline"] + rows["change"]).round(10)
    check_rows(
        rows,
        (changed_rate < 0) | (changed_rate > 100),
        "A change takes the overall rate below 0 or above 100",
        "Give changes in percentage points.",
    )
    return rows


def _drop_duplicate_answers(rows: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Drop repeated answers. Skipped items are kept, since they determine the order of the levels."""
    answered = rows[_is_answered(rows)]
    key_columns = ["expert", *ITEM_COLUMNS]
    distinct = answered[~answered.duplicated([*key_columns, "rate", "change", "per"])]
    check_rows(
        distinct,
        distinct.duplicated(key_columns, keep=False),
        "One expert has different answers to one item",
        "Keep one, or give two experts different names.",
    )
    if duplicate_count := len(answered) - len(distinct):
        findings.add_warning(
            FindingCode.DUPLICATE_ANSWERS,
            f"{format_count(duplicate_count, 'answer was', 'answers were')} given twice by one expert, and counted "
            "once.",
        )
    values = distinct.assign(value=distinct["rate"].fillna(distinct["change"]))
    answers_by_expert = values.pivot(index="expert", columns=ITEM_COLUMNS, values="value")
    is_comparable = answers_by_expert.count(axis=1) >= _MIN_ANSWERS_TO_DETECT_COPIES
    if copy_count := answers_by_expert[is_comparable].duplicated(keep=False).sum():
        findings.add_warning(
            FindingCode.IDENTICAL_EXPERTS,
            f"{copy_count:,} experts have all the same answers as another. Each counted: remove any copies.",
        )
    return rows.drop(answered.index.difference(distinct.index))


def _collect_expert_attributes(attributes: pd.DataFrame, expert: pd.Series, findings: Findings) -> pd.DataFrame:
    """Return a row per expert, with the columns of `attributes` that are constant within each expert."""
    labels = pd.DataFrame({name: to_labels(column) for name, column in attributes.items()}, attributes.index)
    by_expert = labels.mask(labels == "").groupby(expert, sort=False)
    varying_columns = [name for name in labels.columns if by_expert[name].nunique().max() > 1]
    if varying_columns:
        findings.add_note(
            FindingCode.VARYING_EXPERT_ATTRIBUTES,
            f"These columns vary within an expert's answers, and were not used: {format_quoted_list(varying_columns)}.",
        )
    return by_expert.first().drop(columns=varying_columns).fillna("")
