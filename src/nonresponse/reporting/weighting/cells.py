"""The weighting report's table of cells or classes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_count
from nonresponse.data.suppression import SUPPRESSION_NOTE, is_small, suppress_rows
from nonresponse.reporting.numbers import format_fixed, format_percent
from nonresponse.reporting.page import ReportSection, render_note, render_subheading, render_table, to_records
from nonresponse.reporting.weighting.disclosure import can_show_stage_counts
from nonresponse.reporting.weighting.tables import WeightingTables

_MAX_CELL_COUNT = 60


def build_cells_section(tables: WeightingTables) -> ReportSection | None:
    """Build a table of the cells after merging, for each stage that has cells."""
    if tables.cells.empty:
        return None
    blocks = ["All respondents of a cell share one factor. cells.csv lists every cell, and case_cells.csv its cases."]
    for stage, cells in tables.cells.groupby("stage", sort=False):
        if len(tables.diagnostics.stages) > 1:
            blocks.append(render_subheading(f"The {stage} stage"))
        blocks.extend(_render_cells(tables, cells))
    return ReportSection("Cells and classes", blocks)


def _render_cells(tables: WeightingTables, cells: pd.DataFrame) -> Iterator[str]:
    merged = (
        cells.sort_values("cases", ascending=False, kind="stable")
        .groupby("cell", as_index=False)
        .agg(
            definition=("definition", "first"),
            largest_size=("cases", "first"),
            part_count=("cases", "size"),
            cases=("cases", "sum"),
            respondents=("respondents", "sum"),
            response_rate=("response_rate", "first"),
            factor=("factor", "first"),
        )
    )
    # The definition of a small cell would describe its few cases.
    is_suppressed = suppress_rows(_stack_counts(merged), is_small(merged["largest_size"]))
    # The tables by level are the cells' margins, so counts would give away any small cell by subtraction.
    has_small_count = is_small(_stack_counts(cells)).any() or bool(tables.suppressed_levels)
    has_rates = not tables.reference
    shows_counts = has_rates and not has_small_count and can_show_stage_counts(tables)
    rows = []
    for row in to_records(merged[~is_suppressed].head(_MAX_CELL_COUNT)):
        others = f", with {format_count(row.part_count - 1, 'other')}" if row.part_count > 1 else ""
        counts = [f"{row.cases:,}", f"{row.respondents:,}"] if shows_counts else []
        rates = [format_percent(row.response_rate, 0)] if has_rates else []
        rows.append([str(row.cell), row.definition + others, *counts, *rates, format_fixed(row.factor)])
    if rows:
        count_columns = ["Cases", "Respondents"] if shows_counts else []
        rate_columns = ["Weighted rate"] if has_rates else []
        yield render_table(["Cell", "Definition", *count_columns, *rate_columns, "Factor"], rows, labels=2)
    if len(rows) < len(merged):
        yield render_note(f"The table has {len(rows):,} of the {format_count(len(merged), 'cell')}.")
    if has_rates and not shows_counts:
        yield render_note(SUPPRESSION_NOTE)


def _stack_counts(cells: pd.DataFrame) -> np.ndarray:
    return np.column_stack([cells["respondents"], cells["cases"] - cells["respondents"]])
