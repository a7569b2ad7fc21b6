"""Plots each expert's coefficients, grouped by the experts' attributes."""

import math
from typing import Any

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import Categories
from nonresponse.data.suppression import SUPPRESSION_NOTE, is_small, suppress_rows
from nonresponse.fieldwork.priors.answers import ITEM_COLUMNS
from nonresponse.fieldwork.priors.workbook import EXPERIENCE_LEVELS
from nonresponse.reporting.marks import PlotAxis, PlotMark, render_legend
from nonresponse.reporting.page import (
    ReportSection,
    group_table_rows,
    render_note,
    render_subheading,
    render_table,
    to_records,
)
from nonresponse.reporting.priors import format_contrast

_MAX_GROUP_COUNT = 8
_MAX_ITEM_COUNT = 150
_MAX_PLOT_COUNT = 6
_OTHER_GROUP = "other or not stated"


def build_experts_section(coefficients: pd.DataFrame, experts: pd.DataFrame, prior: pd.DataFrame) -> ReportSection:
    """Build a plot of `coefficients` for each column of `experts` that splits them into a few groups."""
    groupings: dict[str, pd.Series] = {}
    for name in experts:
        groups = _group_experts(experts[name])
        if 1 < groups.nunique() <= _MAX_GROUP_COUNT and len(groupings) < _MAX_PLOT_COUNT:
            groupings[f"By {name}"] = groups
    if not groupings:
        groupings["All experts"] = pd.Series("all", experts.index)
    items = prior[ITEM_COLUMNS][:_MAX_ITEM_COUNT]
    effects = items.merge(coefficients[["expert", *ITEM_COLUMNS, "reference", "per", "coefficient"]])
    effects["step"] = effects.groupby(ITEM_COLUMNS)["per"].transform("median")
    effects["effect"] = effects["coefficient"] * effects["step"]
    axis = PlotAxis([0, *effects["effect"]])
    blocks = [
        f"Every plot runs from {axis.low:.2f} to {axis.high:.2f} in log-odds, with numbers in the steps that were "
        "asked about. Where groups differ, the choice of experts matters.",
        render_legend(before="an expert", after="the group's mean", rule="no effect"),
    ]
    for title, groups in groupings.items():
        blocks += [render_subheading(title), _render_group_plots(effects, groups, axis)]
    note = SUPPRESSION_NOTE
    if len(prior) > _MAX_ITEM_COUNT:
        note = f"Only the first {_MAX_ITEM_COUNT} items are plotted. {note}"
    return ReportSection("The experts", [*blocks, render_note(note)])


def _group_experts(attribute: pd.Series) -> pd.Series:
    """Return each expert's group, with years of experience binned and small groups merged."""
    years = pd.to_numeric(attribute, errors="coerce")
    is_experience = any(word in str(attribute.name) for word in ("experience", "years"))
    if is_experience and years.nunique() > len(EXPERIENCE_LEVELS):
        bins = pd.cut(years, [0, 5, 15, np.inf], right=False, labels=list(EXPERIENCE_LEVELS))
        attribute = bins.astype(object).fillna(attribute)
    sizes = attribute.value_counts()
    is_merged = suppress_rows(sizes.to_numpy(), np.asarray(sizes.index == ""))
    return attribute.where(attribute.isin(sizes.index[~is_merged]), _OTHER_GROUP)


def _render_group_plots(effects: pd.DataFrame, groups: pd.Series, axis: PlotAxis) -> str:
    """Render a table with a row per item and a dot plot per group, omitting items with a small group."""
    effects = effects.assign(group=effects["expert"].map(groups))
    group_order = [*EXPERIENCE_LEVELS, *Categories.from_column(groups[groups != _OTHER_GROUP]).labels, _OTHER_GROUP]
    sizes = groups.value_counts()
    group_names = [name for name in dict.fromkeys(group_order) if name in sizes]
    if len(group_names) > 1:
        answer_counts = effects.groupby([*ITEM_COLUMNS, "group"])["effect"].transform("size")
        is_small_group = pd.Series(is_small(answer_counts), effects.index)
        effects = effects[~is_small_group.groupby([effects[name] for name in ITEM_COLUMNS]).transform("any")]
    plots = {
        key: axis.plot(*(PlotMark("before", value) for value in values), PlotMark("after", values.mean()), rule=0)
        for key, values in effects.groupby([*ITEM_COLUMNS, "group"])["effect"]
    }

    def format_cells(row: Any) -> list[str]:
        step_label = "per doubling" if math.isclose(row.step, math.log(2)) else f"per {row.step:,.12g}"
        return [row.level or step_label, *(plots.get((row.variable, row.level, name), "") for name in group_names)]

    items = to_records(effects.drop_duplicates(ITEM_COLUMNS))
    rows = group_table_rows(items, lambda row: format_contrast(row.variable, row.reference), format_cells)
    return render_table(["", *(f"{name} ({format_count(sizes[name], 'expert')})" for name in group_names)], rows)
