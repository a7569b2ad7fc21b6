"""Summarize a weighting study in text, claiming only differences that exceed the Monte Carlo error."""

import pandas as pd
from scipy.special import stdtrit

from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.reporting.numbers import format_fixed, format_percent
from nonresponse.reporting.page import to_records
from nonresponse.simulation.weighting.recipes import NONE, format_recipe_label

_MIN_RANKED_SAMPLE_COUNT = 10
# A bias of this many standard errors lowers the coverage of a 95% interval by one percentage point.
_MAX_NEGLIGIBLE_BIAS = 0.3
_MIN_ACCEPTABLE_COVERAGE = 0.93
_MAX_LISTED_COUNT = 4


def add_weighting_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with a column `weighting` that combines its `model` and `method`."""
    return table.assign(weighting=list(map(format_recipe_label, table["model"], table["method"], strict=True)))


def summarize_weighting_study(summary: pd.DataFrame, sample_count: int) -> list[str]:
    """Return a paragraph for each mechanism in `summary`."""
    if sample_count < _MIN_RANKED_SAMPLE_COUNT:
        return [
            f"With {format_count(sample_count, 'sample')}, chance decides the ranking. Use --samples 100 for a verdict."
        ]
    critical_value = float(stdtrit(sample_count - 1, 0.975))
    groups = add_weighting_labels(summary).groupby("mechanism", sort=False)
    return [_summarize_mechanism(str(name), rows, critical_value) for name, rows in groups]


def _summarize_mechanism(mechanism: str, rows: pd.DataFrame, critical_value: float) -> str:
    rows = rows.sort_values("relative_mse", kind="stable")
    best = to_records(rows)[0]
    (unadjusted,) = to_records(rows[rows["method"] == NONE])
    text = f"Under the mechanism '{mechanism}', "
    if best.method == NONE:
        text += "no weighting had a smaller mean squared error than the unadjusted estimates."
    else:
        text += (
            f"'{best.weighting}' had the smallest mean squared error, "
            f"{format_percent(best.relative_mse / unadjusted.relative_mse, 0)} of the unadjusted one. The bias went "
            f"from {format_fixed(unadjusted.rms_bias)} to {format_fixed(best.rms_bias)} standard errors."
        )
    tied = rows[rows["mse_gap"] <= critical_value * rows["mse_gap_mc_se"]].iloc[1:]
    if len(tied):
        text += f" These samples cannot tell it from {_format_labels(tied)}."
    else:
        text += " Its lead is beyond chance."
    adjusted = rows[rows["method"] != NONE]
    biased = adjusted[adjusted["rms_bias"] > _MAX_NEGLIGIBLE_BIAS + critical_value * adjusted["rms_bias_mc_se"]]
    if len(biased):
        text += f" A clear bias remained with {_format_labels(biased)}."
    coverage_upper_bounds = adjusted["coverage"] + critical_value * adjusted["coverage_mc_se"]
    undercovering = adjusted[coverage_upper_bounds < _MIN_ACCEPTABLE_COVERAGE]
    if len(undercovering):
        text += f" The 95% intervals covered too rarely with {_format_labels(undercovering)}."
    return text


def _format_labels(rows: pd.DataFrame) -> str:
    return format_quoted_list(rows["weighting"], _MAX_LISTED_COUNT)
