"""The report of a weighting study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.suppression import SUPPRESSION_NOTE
from nonresponse.reporting import charts
from nonresponse.reporting.numbers import (
    MISSING_VALUE_TEXT,
    count_decimals,
    format_fixed,
    format_percent,
    format_significant,
)
from nonresponse.reporting.page import (
    ReportPage,
    ReportSection,
    SummaryTile,
    group_table_rows,
    render_details,
    render_figures,
    render_note,
    render_table,
    to_records,
)
from nonresponse.reporting.weighting_study_summary import add_weighting_labels, summarize_weighting_study
from nonresponse.simulation.weighting.measures import MC_SE_SUFFIX
from nonresponse.simulation.weighting.mechanisms import ResponseMechanism
from nonresponse.simulation.weighting.trial import SMALL_FRACTION


class _MeasureChart(NamedTuple):
    column: str
    axis_label: str
    caption: str
    target: float


_CHARTS = (
    _MeasureChart("rms_bias", "Bias, in standard errors", "Bias, as a root mean square over the outcomes.", 0),
    _MeasureChart(
        "relative_mse", "Relative MSE", "Mean squared error, over the variance of a simple random sample.", 1
    ),
    _MeasureChart("coverage", "Coverage", "The share of 95% intervals that held the true value.", 0.95),
    _MeasureChart("correlation", "Correlation", "Correlation of the estimated with the true propensities.", 1),
)
_format_integer_percent = partial(format_percent, decimals=0)


@dataclass(frozen=True, kw_only=True)
class WeightingStudyTables:
    """The content of the report. `weight_options` has each adjustment's label and its options in the `weight` job."""

    results: pd.DataFrame
    summary: pd.DataFrame
    mechanisms: list[ResponseMechanism]
    weight_options: list[tuple[str, str]]
    suppressed_outcomes: set[tuple[str, str]]
    predictors: list[str]
    population_size: int
    sample_size: int
    sample_count: int
    replicate_count: int


def build_weighting_study_page(tables: WeightingStudyTables) -> ReportPage:
    """Return the report, with a section for each mechanism."""
    tiles = [
        SummaryTile(f"{tables.population_size:,}", "in the population"),
        SummaryTile(f"{tables.sample_count:,}", f"samples of {tables.sample_size:,}"),
        SummaryTile(f"{len(tables.weight_options):,}", "ways of weighting"),
        SummaryTile(f"{tables.replicate_count:,}", "replicates in each sample"),
    ]
    sections = [_build_mechanism_section(tables, mechanism) for mechanism in tables.mechanisms]
    stability_rows = tables.summary[tables.summary["same_class"].notna()]
    if len(stability_rows):
        sections.append(_build_stability_section(stability_rows))
    sections.append(_build_methods_section(tables))
    paragraphs = summarize_weighting_study(tables.summary, tables.sample_count)
    return ReportPage("Weighting methods on a known population", paragraphs, sections, tiles)


def _format_with_mc_se(row: Any, column: str, format_number: Callable[[float], str] = format_fixed) -> str:
    value = format_number(getattr(row, column))
    mc_se = format_number(getattr(row, column + MC_SE_SUFFIX))
    return value if MISSING_VALUE_TEXT in (value, mc_se) else f"{value} ({mc_se})"


def _draw_measure_chart(summary: pd.DataFrame, chart: _MeasureChart) -> Markup:
    rows = summary[summary[chart.column].notna()]
    values = rows[chart.column].to_numpy(float)
    margins = 2 * rows[chart.column + MC_SE_SUFFIX].fillna(0).to_numpy(float)
    maximum = 1 if chart.column in ("coverage", "correlation") else float("inf")
    return charts.draw_interval_plot(rows["weighting"], values, margins, chart.axis_label, chart.target, maximum)


def _build_mechanism_section(tables: WeightingStudyTables, mechanism: ResponseMechanism) -> ReportSection:
    summary = add_weighting_labels(tables.summary[tables.summary["mechanism"] == mechanism.name])
    results = add_weighting_labels(tables.results[tables.results["mechanism"] == mechanism.name])
    is_suppressed = pd.MultiIndex.from_frame(results[["outcome", "level"]]).isin(tables.suppressed_outcomes)
    introduction = (
        f"The true propensities have a mean of {format_percent(mechanism.propensity.mean())} and a standard deviation "
        f"of {format_fixed(mechanism.propensity.std(), 3)}."
    )
    if mechanism.shift:
        introduction += f" {format_fixed(mechanism.shift, 3)} was added to reach the response rate."
    rows = [
        [
            row.weighting,
            _format_with_mc_se(row, "correlation", partial(format_fixed, decimals=3)),
            *(_format_with_mc_se(row, column) for column in ("rms_bias", "deff", "relative_mse")),
            _format_with_mc_se(row, "coverage", _format_integer_percent),
        ]
        for row in to_records(summary)
    ]
    figures = [
        (_draw_measure_chart(summary, chart), chart.caption) for chart in _CHARTS if summary[chart.column].notna().any()
    ]
    suppression_note = render_note(SUPPRESSION_NOTE if tables.suppressed_outcomes else "")
    blocks = [
        f"{introduction} They come from:",
        render_note(mechanism.text),
        render_table(["Weights", "Correlation", "Bias", "Design effect", "Relative MSE", "Coverage"], rows),
        render_note(
            "Means over the outcomes, with Monte Carlo standard errors in brackets. The charts' bars are ± twice that."
        ),
        render_figures(*figures),
        render_details("Each outcome", _render_outcome_table(results[~is_suppressed]), suppression_note),
    ]
    return ReportSection(f"Mechanism: {mechanism.name}", blocks)


def _render_outcome_table(results: pd.DataFrame) -> Markup:
    def format_heading(row: Any) -> str:
        estimand = f"{row.outcome} = {row.level}" if row.level else row.outcome
        return f"{estimand}: truly {format_significant(row.truth, 4)}"

    def format_cells(row: Any) -> list[str]:
        return [
            row.weighting,
            _format_with_mc_se(row, "bias", partial(format_fixed, decimals=count_decimals(row.mse**0.5, 3))),
            *map(format_significant, (row.se, row.estimated_se)),
            _format_with_mc_se(row, "deff"),
            _format_with_mc_se(row, "mse", partial(format_fixed, decimals=count_decimals(row.mse, 3))),
            _format_with_mc_se(row, "coverage", _format_integer_percent),
        ]

    records = [row for _, group in results.groupby(["outcome", "level"], sort=False) for row in to_records(group)]
    headings = ["Weights", "Bias", "True SE", "Estimated SE", "Design effect", "MSE", "Coverage"]
    return render_table(headings, group_table_rows(records, format_heading, format_cells))


def _build_stability_section(summary: pd.DataFrame) -> ReportSection:
    def format_cells(row: Any) -> list[str]:
        return [
            row.model,
            _format_with_mc_se(row, "same_class", format_percent),
            _format_with_mc_se(row, "stable_class", format_percent),
        ]

    rows = group_table_rows(to_records(summary), lambda row: str(row.mechanism), format_cells)
    blocks = [
        "Each replicate refits the model and cuts the classes again. The first figure is how often a case that was "
        "drawn kept its class. The second is the share of cases that never moved by more than one class, and it falls "
        "as replicates are added.",
        render_table(["Model", "Same class", "Always within one class"], rows),
    ]
    return ReportSection("Stability of the classes", blocks)


def _build_methods_section(tables: WeightingStudyTables) -> ReportSection:
    text = (
        f"The study drew {format_count(tables.sample_count, 'simple random sample')} of {tables.sample_size:,} without "
        "replacement, and simulated each case's response from its true propensity. The weights used "
        f"{format_quoted_list(tables.predictors, 50)}. "
        "Bias is measured against the same sample under full response. In the summaries it is in standard errors of a "
        "simple random sample of the respondents' size, and chance alone gives about the figure in its brackets. "
        "Design effects and relative MSEs are over the variance of such a sample, drawn with replacement."
    )
    if tables.replicate_count:
        has_fpc = tables.sample_size / tables.population_size > SMALL_FRACTION
        text += (
            f" Intervals come from {format_count(tables.replicate_count, 'bootstrap replicate')} "
            f"{'with' if has_fpc else 'without'} a finite population correction, and have at most that many degrees "
            "of freedom."
        )
    table = render_table(["Weights", "The same in nonresponse weight"], tables.weight_options, 2)
    caution = "The results hold for these mechanisms. Real response may depend on things that no predictor shows."
    return ReportSection("Methods", [text, table, render_note(caution)])
