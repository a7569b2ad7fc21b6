"""The reports of the jobs that produce a prior."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from nonresponse._runtime.messages import format_count
from nonresponse.data.suppression import SUPPRESSION_NOTE
from nonresponse.fieldwork.priors.expert_pooling import MIN_ANSWER_COUNT
from nonresponse.models.linear.prior import Prior
from nonresponse.reporting.marks import PlotAxis, PlotMark, render_legend
from nonresponse.reporting.numbers import count_decimals, format_fixed, format_significant
from nonresponse.reporting.page import (
    ReportPage,
    ReportSection,
    SummaryTile,
    group_table_rows,
    render_note,
    render_table,
    to_records,
)

LITERATURE_METHOD = (
    "Each published effect became a log odds ratio of response, per unit. An effect that one study reports keeps its "
    "standard error. Several studies of a variable were brought to one reference level and pooled by random effects, "
    "with DerSimonian and Laird's variance between studies. That variance is part of the prior's, since the new survey "
    "is one more study. Since it is estimated, it has a floor above 0, and the prior's sd is widened to give the 95% "
    "limits of a t distribution. The errors of one study's levels are taken as independent."
)
_MAX_REPORT_ROWS = 400
_MAX_SUMMARY_ROWS = 20


def format_expert_method(pseudo_size: float | None, min_sd: float) -> str:
    """Return the methods paragraph of `prior experts`."""
    size = "their number" if pseudo_size is None else f"a pseudo-sample size of {pseudo_size:g}"
    return (
        "An expert's coefficient for a level is the log odds ratio of its rate against the reference level's. For a "
        "number it is that of the changed rate against the overall rate, divided by the units asked about. The prior's "
        f"mean is the mean over the experts, and its sd is theirs divided by the square root of {size}, but at least "
        f"{min_sd:g} for the difference asked about. An item needs {MIN_ANSWER_COUNT} answers. The coefficients "
        "are taken as independent."
    )


def format_history_method(source: str, period_count: int, combine: str, *, diagonal: bool) -> str:
    """Return the methods paragraph of `prior history`."""
    sentences = [f"The model of 'daily' was fitted to {source}, with weak priors."]
    if period_count > 1:
        sentences.append(f"The periods were weighted by their precisions, and the prior has the {combine} of those.")
    sentences.append(f"The prior {'leaves out' if diagonal else 'keeps'} the correlations between coefficients.")
    return " ".join(sentences)


def format_prior_summary(prior: Prior, published_rows: pd.DataFrame) -> str:
    """Return the first of `published_rows`, the rows of `prior` that may be disclosed, as plain text."""
    shown_rows = published_rows[:_MAX_SUMMARY_ROWS]
    paragraphs = [_format_headline(prior)]
    if len(shown_rows):
        table = shown_rows.assign(n=shown_rows["n"].map(lambda count: format_fixed(count, 0)))
        paragraphs.append(table.to_string(index=False, float_format="{:.4g}".format, max_colwidth=30, na_rep=""))
    if len(shown_rows) < len(prior.table):
        paragraphs.append(_format_omission_note(prior, published_rows))
    return "\n\n".join(paragraphs)


def build_prior_page(
    prior: Prior,
    published_rows: pd.DataFrame,
    *,
    title: str,
    table_note: str,
    extra_sections: Sequence[ReportSection],
    method: str,
) -> ReportPage:
    """Build the HTML report of `prior`, of whose table only `published_rows` may be disclosed."""
    shown_rows = published_rows[:_MAX_REPORT_ROWS]
    blocks = [
        f"Coefficients are on the log-odds scale: above 0 makes response more likely. {table_note}",
        _render_coefficient_table(shown_rows),
    ]
    if len(shown_rows) < len(prior.table):
        blocks.append(render_note(_format_omission_note(prior, published_rows)))
    return ReportPage(
        title=title,
        summary=[
            _format_headline(prior),
            "Give prior.json to --prior. By default the data then decide how far to trust it.",
        ],
        tiles=[
            SummaryTile(f"{len(prior.table):,}", "coefficients"),
            SummaryTile(f"{prior.table['variable'].nunique():,}", "variables"),
        ],
        sections=[ReportSection("Coefficients", blocks), *extra_sections, ReportSection("Methods", [method])],
    )


def build_studies_section(studies: pd.DataFrame) -> ReportSection:
    """Build the table of published effects, by variable."""

    def format_heading(row: Any) -> str:
        if pd.isna(row.between_sd):
            return str(row.variable)
        return f"{row.variable}: sd between studies {format_significant(row.between_sd, 2)}"

    def format_cells(row: Any) -> list[str]:
        numbers = [format_fixed(value, count_decimals(row.se, 2)) for value in (row.coefficient, row.se)]
        return [format_contrast(row.level or "per unit", row.reference), row.study, *numbers]

    rows = group_table_rows(to_records(studies[:_MAX_REPORT_ROWS]), format_heading, format_cells)
    blocks = [render_table(["", "Study", "Coefficient", "Standard error"], rows, labels=2)]
    if len(studies) > _MAX_REPORT_ROWS:
        blocks.append(render_note("The other effects are in coefficients.csv."))
    return ReportSection("The studies", blocks)


def format_contrast(label: str, reference: str) -> str:
    """Return `label`, followed by its `reference` level if it has one."""
    return f"{label}, against {reference}" if reference else label


def _format_headline(prior: Prior) -> str:
    return f"A prior for {format_count(len(prior.table), 'coefficient')}, from {prior.source}."


def _format_omission_note(prior: Prior, published_rows: pd.DataFrame) -> str:
    note = "The other rows are in prior.csv."
    return f"{SUPPRESSION_NOTE} {note}" if len(published_rows) < len(prior.table) else note


def _render_coefficient_table(table: pd.DataFrame) -> str:
    table = table.assign(low=table["mean"] - 1.96 * table["sd"], high=table["mean"] + 1.96 * table["sd"])
    axis = PlotAxis([0, *table["low"], *table["high"]])
    has_sizes = table["n"].notna().any()

    def format_heading(row: Any) -> str:
        if row.level:
            return format_contrast(row.variable, row.reference)
        return "The intercept" if row.variable.startswith("(") else "Numbers, per unit"

    def format_cells(row: Any) -> list[str]:
        numbers = [format_fixed(value, count_decimals(row.sd, 2)) for value in (row.mean, row.sd)]
        if has_sizes:
            numbers.append(format_fixed(row.n, 0))
        interval_plot = axis.plot(PlotMark("after", row.mean, row.low, row.high), rule=0)
        return [row.level or row.variable, *numbers, interval_plot]

    number_columns = ["Mean", "Sd", "n"] if has_sizes else ["Mean", "Sd"]
    columns = ["", *number_columns, render_legend(after="95% of the prior", rule="no effect")]
    return render_table(columns, group_table_rows(to_records(table), format_heading, format_cells))
