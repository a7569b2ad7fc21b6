"""The report of `questionnaire`."""

from collections.abc import Sequence

from nonresponse._runtime.messages import format_count
from nonresponse.fieldwork.priors.questions import QuestionnaireItem
from nonresponse.fieldwork.priors.workbook import format_instructions
from nonresponse.reporting.page import ReportPage, ReportSection, SummaryTile, group_table_rows, render_table


def format_summary_sentences(items: Sequence[QuestionnaireItem]) -> list[str]:
    """Return the number of questions, and the next step."""
    return [
        f"A questionnaire with {format_count(len(items), 'question')}.",
        "Send questionnaire.xlsx to three or more experts, and give the returned files to 'prior experts'.",
    ]


def build_questionnaire_page(items: Sequence[QuestionnaireItem], baseline: float, survey: str | None) -> ReportPage:
    """Build the HTML report that lists the questions and the instructions."""
    rows = group_table_rows(
        items,
        lambda item: item.topic,
        lambda item: [item.question, "a rate" if item.level else "a change in points", item.variable],
    )
    return ReportPage(
        title="Questionnaire for experts",
        summary=format_summary_sentences(items),
        tiles=[
            SummaryTile(f"{len(items):,}", "questions"),
            SummaryTile(f"{baseline:g}%", "of calls end in an interview, as the experts are told"),
        ],
        sections=[
            ReportSection("Questions", [render_table(["Question", "Answer", "Term of the model"], rows, labels=3)]),
            ReportSection("Instructions", [survey or "", *format_instructions(baseline)]),
        ],
    )
