"""The report of a design study."""

from typing import Any

import pandas as pd
from markupsafe import Markup

from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.reporting.charts import draw_line_chart
from nonresponse.reporting.numbers import format_percent, format_significant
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
from nonresponse.simulation.designs.populations import INTERCEPT
from nonresponse.simulation.designs.spec import DesignStudySpec
from nonresponse.simulation.designs.study import DesignStudyTables

_PARAMETER_LABELS = {"odds_ratio": "odds ratio", "prevalence": "prevalence", "x_mean": "mean of x", "x_sd": "sd of x"}
_MAX_CHARTED_DISTRIBUTION_COUNT = 3
_MAX_CHARTED_SLOPE_COUNT = 2
_MAX_SUMMARIZED_POPULATION_COUNT = 3
_MIN_CHARTED_FIT_COUNT = 20


def build_design_study_page(tables: DesignStudyTables) -> ReportPage:
    """Return the report. Its charts show the study's first estimator."""
    spec = tables.spec
    rows = tables.results[tables.results["estimator"] == spec.estimators[0]]
    population_count = len(tables.recommendations)
    fit_count = (tables.results["coefficient"] == INTERCEPT).sum() * spec.sample_count
    return ReportPage(
        title="Sample designs",
        subject="" if spec.predictors else "Simulated populations",
        summary=summarize_design_study(tables),
        tiles=[
            SummaryTile(f"{population_count:,}", "populations" if population_count > 1 else "population"),
            SummaryTile(str(len(spec.designs)), "designs" if len(spec.designs) > 1 else "design"),
            SummaryTile(f"{fit_count:,}", "fits"),
        ],
        sections=[
            _build_recommendation_section(tables),
            *_build_parameter_sections(rows, tables.keys),
            _build_size_section(rows, tables.keys),
            _build_estimator_section(tables, rows),
            _build_methods_section(spec),
        ],
    )


def summarize_design_study(tables: DesignStudyTables) -> list[str]:
    """Return the recommendations as paragraphs of plain text."""
    spec = tables.spec
    best_plans = tables.recommendations
    if len(best_plans) == 1:
        paragraphs = [_format_recommendation(to_records(best_plans)[0], spec)]
    elif len(best_plans) <= _MAX_SUMMARIZED_POPULATION_COUNT:
        paragraphs = [
            f"With {_format_parameters(row, tables.keys)}: {_format_recommendation(row, spec)}"
            for row in to_records(best_plans)
        ]
    else:
        design_counts = best_plans.loc[best_plans["feasible"], "design"].value_counts()
        designs = format_list(f"{design} in {count}" for design, count in design_counts.items())
        paragraphs = [
            f"Of {len(best_plans)} populations, the best design for the slope was "
            f"{designs or 'none that was feasible'}."
        ]
        if spec.target_rmse:
            reached_count = best_plans["reached"].sum()
            paragraphs.append(f"Some size reached an RMSE of {spec.target_rmse:g} in {reached_count} of them.")
    if best_plans["feasible"].any() and not spec.target_rmse:
        paragraphs.append("--precision finds the smallest size that reaches a given error.")
    return paragraphs


def _format_parameters(row: Any, keys: list[str]) -> str:
    return ", ".join(f"{_PARAMETER_LABELS.get(key, key)} {getattr(row, key):.4g}" for key in keys)


def _format_recommendation(row: Any, spec: DesignStudySpec) -> str:
    target = spec.target_rmse
    plan = f"{row.design} with {row.size:,} units and the {row.estimator} estimator"
    error = f"an RMSE of {format_significant(row.rmse)} for '{row.coefficient}'"
    if not row.feasible:
        remedy = "Try larger --sizes" if "firth" in spec.estimators else "Try larger --sizes, or --estimators firth"
        return (
            f"No estimator that suits its design gave a finite fit in {spec.min_feasible_percent:g}% of samples. "
            f"The nearest is {plan}, with {row.feasible_percent:.0f}%. {remedy}."
        )
    if row.reached:
        return f"The smallest plan that reaches an RMSE of {target:g} is {plan}, with {error}."
    if target and row.rmse <= target:
        return f"The best plan is {plan}, with {error}. That is too near {target:g} to be sure: try more --samples."
    if target:
        return f"No size tried reaches an RMSE of {target:g}. The closest is {plan}, with {error}."
    return f"The most precise plan is {plan}, with {error}."


def _build_recommendation_section(tables: DesignStudyTables) -> ReportSection:
    spec = tables.spec
    label_headings = [*(_PARAMETER_LABELS[key].capitalize() for key in tables.keys), "Design", "Estimator"]
    if spec.predictors:
        label_headings.append("Worst slope")

    def format_cells(row: Any) -> list[str]:
        labels = [*(f"{getattr(row, key):.4g}" for key in tables.keys), row.design, row.estimator]
        if spec.predictors:
            labels.append(row.coefficient)
        meets_criteria = row.reached if spec.target_rmse else row.feasible
        return [
            *labels,
            f"{row.size:,}" if meets_criteria else f"{row.size:,}*",
            f"{format_significant(row.rmse)} ± {format_significant(row.rmse_mc_se, 1)}",
            format_percent(row.coverage),
            format_percent(row.feasible_percent / 100, 0),
        ]

    rows = [format_cells(row) for row in to_records(tables.recommendations)]
    table = render_table([*label_headings, "Size", "RMSE", "Coverage", "Feasible"], rows, len(label_headings))
    note = render_note(
        "A plan must use an estimator that is consistent under its design, and give a finite fit in "
        f"{spec.min_feasible_percent:g}% of samples. It is judged by its worst slope. ± is the Monte Carlo "
        "error: plans that differ by less than twice that are a tie. * marks a population where no plan met the "
        "criteria."
    )
    return ReportSection("The best plans", [table, note])


def _build_parameter_sections(rows: pd.DataFrame, keys: list[str]) -> list[ReportSection]:
    """Chart one estimator's `rows` against each varying parameter, with the others fixed as in the first row."""
    first_row = to_records(rows)[0]
    sections = []
    for parameter in ("odds_ratio", "prevalence"):
        if parameter not in keys or rows[parameter].nunique() == 1:
            continue
        fixed_keys = [key for key in (*keys, "size") if key != parameter]
        label = _PARAMETER_LABELS[parameter]
        blocks = [
            f"The {first_row.estimator} estimator, with {_format_parameters(first_row, fixed_keys)}.",
            _render_charts(_select_matching_rows(rows, rows.iloc[0], fixed_keys), parameter, label.capitalize()),
        ]
        sections.append(ReportSection(f"By {label}", blocks))
    return sections


def _build_size_section(rows: pd.DataFrame, keys: list[str]) -> ReportSection:
    """Chart one estimator's `rows` against the sample size, for one population of each predictor distribution."""
    distribution_keys = [key for key in keys if key.startswith("x_")]
    reference_rows = rows.drop_duplicates(distribution_keys or keys).head(_MAX_CHARTED_DISTRIBUTION_COUNT)
    blocks = []
    for _, reference in reference_rows.iterrows():
        blocks.append(f"The {reference['estimator']} estimator, with {_format_parameters(reference, keys)}.")
        blocks.append(_render_charts(_select_matching_rows(rows, reference, keys), "size", "Sample size"))
    return ReportSection("By sample size", blocks)


def _build_estimator_section(tables: DesignStudyTables, charted_rows: pd.DataFrame) -> ReportSection:
    """Tabulate all estimators in the first population, for the coefficients that its charts show."""
    reference = charted_rows.iloc[0]
    rows = _select_matching_rows(tables.results, reference, tables.keys)
    coefficients = _select_coefficients(_select_matching_rows(charted_rows, reference, tables.keys))
    introduction = f"With {_format_parameters(reference, tables.keys)}."
    if len(coefficients) < rows["coefficient"].nunique():
        introduction += " Only the intercept and the least precise slopes are shown."
    blocks = [f"{introduction} results.csv has every row, with its Monte Carlo errors."]
    for size, size_rows in rows[rows["coefficient"].isin(coefficients)].groupby("size"):
        blocks.append(render_details(f"Samples of {size:,}", _render_estimator_table(size_rows)))
    return ReportSection("The estimators", blocks)


def _select_matching_rows(rows: pd.DataFrame, reference: pd.Series, keys: list[str]) -> pd.DataFrame:
    return rows[(rows[keys] == reference[keys]).all(axis=1)]


def _select_coefficients(rows: pd.DataFrame) -> list[str]:
    """Return the names of the intercept and of the slopes with the largest median standard errors."""
    median_errors = rows[rows["coefficient"] != INTERCEPT].groupby("coefficient", sort=False)["se"].median()
    return [INTERCEPT, *median_errors.sort_values(ascending=False, kind="stable").index[:_MAX_CHARTED_SLOPE_COUNT]]


def _render_charts(rows: pd.DataFrame, x_column: str, x_label: str) -> Markup:
    """Chart the absolute bias and standard error of the selected coefficients, and the share of feasible fits."""
    fit_counts = rows["feasible_percent"] / 100 * rows["samples"]
    has_enough_fits = fit_counts >= (rows["samples"] / 2).clip(upper=_MIN_CHARTED_FIT_COUNT)
    rows = rows.assign(bias=rows["bias"].where(has_enough_fits), se=rows["se"].where(has_enough_fits))

    def draw_measure(coefficient: str, measure: str, y_label: str) -> Markup:
        coefficient_rows = rows[rows["coefficient"] == coefficient].sort_values(x_column, kind="stable")
        series = {}
        for design, design_rows in coefficient_rows.groupby("design", sort=False):
            x_values = design_rows[x_column]
            positions = x_values if x_column == "size" else [f"{value:g}" for value in x_values]
            series[str(design).replace("proportional", "prop.")] = (positions, design_rows[measure].abs())
        return draw_line_chart(series, x_label, y_label, marker="o", y_range=[0])

    figures = []
    if has_enough_fits.any():
        for coefficient in _select_coefficients(rows):
            for measure, label in (("bias", "Absolute bias"), ("se", "Standard error")):
                figures.append((draw_measure(coefficient, measure, label), f"{label}: {coefficient}."))
    caption = "Samples with a finite fit."
    if not has_enough_fits.all():
        caption += " A plan with very few has no bias or error charted."
    return render_figures(*figures, (draw_measure(INTERCEPT, "feasible_percent", "Feasible (%)"), caption))


def _render_estimator_table(rows: pd.DataFrame) -> Markup:
    def format_cells(row: Any) -> list[str]:
        return [
            row.estimator,
            row.coefficient,
            *map(format_significant, (row.bias, row.se, row.rmse)),
            format_percent(row.coverage),
            format_percent(row.feasible_percent / 100),
        ]

    headings = ["Estimator", "Coefficient", "Bias", "SE", "RMSE", "Coverage", "Feasible"]
    return render_table(headings, group_table_rows(to_records(rows), lambda row: row.design, format_cells), 2)


def _build_methods_section(spec: DesignStudySpec) -> ReportSection:
    strata = format_quoted_list(spec.strata or spec.predictors[:1] or ["x"])
    sampling = (
        f"For each design and size, {format_count(spec.sample_count, 'sample')} were drawn without replacement, as by "
        f"'sample' with --least-per-cell {spec.min_cell_count}. The strata were those of {strata}, with numbers in "
        f"{spec.banding.band_count} bands of equal {spec.banding.equalized_quantity}. The true values are the logit of "
        f"the whole population. The random seed was {spec.seed}."
    )
    if spec.predictors:
        sampling = f"The logit is of '{spec.response}' on {format_quoted_list(spec.predictors, 50)}. {sampling}"
    estimation = (
        "The plain estimator is maximum likelihood. The weighted one uses base weights and design-based errors. The "
        "corrected one shifts the plain intercept of a choice-based sample to the population's prevalence. Firth's "
        "is penalised and unweighted, and is finite in separated samples too. Bias, standard error, RMSE and the "
        "coverage of 95% Wald intervals leave out samples with no finite fit, which favours a plan that has many."
    )
    return ReportSection("Methods", [sampling, estimation])
