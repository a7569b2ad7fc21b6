"""Writes the questionnaire as an Excel workbook. Hidden columns identify each answer, even if its row is moved."""

from collections.abc import Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

from nonresponse.fieldwork.priors.questions import QuestionnaireItem
from nonresponse.io.write import open_workbook

ANSWER_COLUMN = "Your answer"
ROW_TYPE_COLUMN = "kind"
_HEADER = ("Question", ANSWER_COLUMN, "Unit", ROW_TYPE_COLUMN, "variable", "level", "per")
EXPERIENCE_LEVELS = ("0 to 4 years", "5 to 14 years", "15 or more years")
_EXPERT_ATTRIBUTE_LABELS = {
    "expert": "Your name",
    "organisation": "Your organisation",
    "experience": "Your experience of fieldwork",
}
_TEXT_COLUMN_WIDTH = 90


def format_instructions(baseline: float) -> list[str]:
    """Return the paragraphs of instructions, for an overall interview rate of `baseline` percent."""
    return [
        "We would like your judgement of which calls end in an interview. It will guide fieldwork in its first weeks, "
        "until the survey has data of its own.",
        f"Overall, we expect {baseline:g} of every 100 calls to end in an interview. This is the rate for one call, "
        "not the survey's final response rate.",
        "Fill in the yellow cells of the sheet 'Answers'. Take each topic alone: think of calls that differ in that "
        "respect, and are alike in all others.",
        "Where the unit is '% of calls', give the rate that you expect for such calls, from 0 to 100. Write 35 for "
        "35%. The rates of a topic need not add up to anything.",
        f"Where the unit is 'points', say how far the rate would move from {baseline:g}%: a positive number for a "
        "rise, a negative one for a fall, and 0 for no change.",
        "Leave a cell empty if you have no view. If you answer a topic, please answer its first line, since the "
        "others are compared with it.",
        "Answer on your own, without asking colleagues or looking at this survey's data. Then save the file and send "
        "it back. The report on the answers shows no names.",
    ]


def write_questionnaire(items: Sequence[QuestionnaireItem], baseline: float, survey: str | None, path: Path) -> None:
    """Write a workbook with a sheet of instructions and a sheet for the answers to `items`."""
    with open_workbook(path, in_memory=True) as workbook:
        _write_instructions(workbook, [*filter(None, [survey]), *format_instructions(baseline)])
        _write_answers(workbook, items, baseline)


def _add_sheet(workbook: Any, name: str) -> Any:
    sheet = workbook.add_worksheet(name)
    # By default XlsxWriter writes text such as =A1 as a formula.
    sheet.add_write_handler(str, type(sheet).write_string)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    sheet.protect("", {"format_columns": True, "format_rows": True})
    return sheet


def _compute_row_height(text: str) -> int:
    return min(15 * sum(len(paragraph) // (_TEXT_COLUMN_WIDTH - 5) + 1 for paragraph in text.split("\n")) + 4, 400)


def _write_instructions(workbook: Any, paragraphs: Sequence[str]) -> None:
    sheet = _add_sheet(workbook, "Instructions")
    paragraph_format = workbook.add_format({"text_wrap": True, "valign": "top"})
    sheet.set_column(0, 0, _TEXT_COLUMN_WIDTH)
    sheet.set_row(0, 32)
    sheet.write(
        0, 0, "Which calls end in an interview?", workbook.add_format({"bold": True, "size": 16, "valign": "top"})
    )
    for row, text in enumerate(paragraphs, 1):
        sheet.set_row(row, _compute_row_height(text) + 6)
        sheet.write(row, 0, text, paragraph_format)


def _make_range_validation(low: float, high: float, message: str) -> dict[str, Any]:
    limits = {"validate": "decimal", "criteria": "between", "minimum": low, "maximum": high}
    return limits | {"input_message": message, "error_message": message}


def _write_answers(workbook: Any, items: Sequence[QuestionnaireItem], baseline: float) -> None:
    sheet = _add_sheet(workbook, "Answers")
    row_indices = count(1)
    label_format = workbook.add_format({"text_wrap": True, "valign": "vcenter", "indent": 1})
    heading_format = workbook.add_format({"bold": True, "bg_color": "#DDE6F0", "text_wrap": True, "valign": "vcenter"})
    input_style = {"locked": False, "bg_color": "#FFF8D6", "border": 1, "border_color": "#B8B8B8"}
    number_format = workbook.add_format(input_style)
    text_format = workbook.add_format(input_style | {"num_format": "@"})
    for column, width in enumerate((_TEXT_COLUMN_WIDTH, 24, 22)):
        sheet.set_column(column, column, width)
    sheet.set_column(3, len(_HEADER) - 1, None, None, {"hidden": True})
    sheet.freeze_panes(1, 0)
    sheet.write_row(0, 0, _HEADER, workbook.add_format({"bold": True, "bottom": 1}))

    def append_row(
        cells: Sequence[Any], cell_format: Any = label_format, answer_format: Any = None, validation: Any = None
    ) -> None:
        row = next(row_indices)
        sheet.set_row(row, _compute_row_height(cells[0]))
        sheet.write_row(row, 0, [None if cell == "" else cell for cell in cells], cell_format)
        if answer_format:
            sheet.write_blank(row, 1, None, answer_format)
        if validation:
            sheet.data_validation(row, 1, row, 1, validation)

    append_row(["About you", "", ""], heading_format)
    for key, question in _EXPERT_ATTRIBUTE_LABELS.items():
        choices = {"validate": "list", "source": list(EXPERIENCE_LEVELS)} if key == "experience" else None
        append_row([question, "", "", "about", key], answer_format=text_format, validation=choices)
    append_row(["For comparison", "", ""], heading_format)
    append_row(["All calls that end in an interview", baseline, "% of calls", "baseline"])
    rate_validation = _make_range_validation(0, 100, "A rate from 0 to 100. Write 35 for 35%.")
    change_validation = _make_range_validation(
        -baseline, 100 - baseline, f"Percentage points, from {-baseline:g} to {100 - baseline:g}."
    )
    for topic, group in groupby(items, lambda item: item.topic):
        append_row([topic, "", ""], heading_format)
        for item in group:
            unit, row_type, validation = (
                ("% of calls", "rate", rate_validation)
                if item.level
                else ("points, + or -", "change", change_validation)
            )
            append_row(
                [item.question, "", unit, row_type, item.variable, item.level, item.per],
                answer_format=number_format,
                validation=validation,
            )
