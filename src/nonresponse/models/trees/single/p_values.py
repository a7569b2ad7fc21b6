"""The distributions of CTree's and MOB's statistics, and the adjustment for testing many variables."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from math import lgamma, log, log1p, sqrt
from typing import Any

import numpy as np
from scipy.special import chdtrc

from nonresponse._linalg.arrays import FloatArray


def compute_chi_square_log_p(statistic: float, df: float) -> float:
    """Return the log of the chi-square upper tail, even where the tail underflows, or NaN if `df` is not positive."""
    if df <= 0:
        return np.nan
    tail = chdtrc(df, max(statistic, 0.0))
    if tail > 1e-300:
        return log(tail)
    shape = df / 2
    half = statistic / 2
    return (shape - 1) * log(half) - half - lgamma(shape) - log1p((1 - shape) / half)


def compute_sup_lm_log_p(statistic: float, parameter_count: int, trim: float) -> float:
    """Return the log p-value of a supLM statistic, for `trim` from 0.1 to 0.5 and up to 500 parameters.

    It is the chi-square tail times a ratio that is interpolated in the table of `sup_lm_table`.
    """
    log_tail = compute_chi_square_log_p(statistic, parameter_count)
    table = _load_sup_lm_table()
    tail_score = sqrt(-log_tail)
    tabulated_score = min(tail_score, table["tail_scores"][-1])
    ratio = sum(
        count_weight * trim_weight * score_weight * table["ratios"][count_index][trim_index][score_index]
        for count_index, count_weight in _get_interpolation_weights(table["parameter_counts"], parameter_count)
        for trim_index, trim_weight in _get_interpolation_weights(table["trims"], trim)
        for score_index, score_weight in _get_interpolation_weights(table["tail_scores"], tabulated_score)
    )
    if tail_score > tabulated_score:
        # Far in the tail, the expected number of excursions above the statistic grows like -log_tail.
        ratio = 1 + (ratio - 1) * (tail_score / tabulated_score) ** 2
    return min(log_tail + log(ratio), 0.0)


def _get_interpolation_weights(nodes: Sequence[float], value: float) -> tuple[tuple[int, float], tuple[int, float]]:
    """Return the indices of the two `nodes` around `value`, each with its weight in a linear interpolation."""
    upper_index = bisect_right(nodes, value, 1, len(nodes) - 1)
    lower_index = upper_index - 1
    upper_weight = (value - nodes[lower_index]) / (nodes[upper_index] - nodes[lower_index])
    return (lower_index, 1 - upper_weight), (upper_index, upper_weight)


@cache
def _load_sup_lm_table() -> Any:
    return json.loads(files(__package__).joinpath("sup_lm_table.json").read_bytes())


def adjust_p_values(p_values: FloatArray) -> FloatArray:
    """Apply Šidák's adjustment for the number of non-NaN `p_values`. partykit calls it Bonferroni's."""
    with np.errstate(divide="ignore"):
        return -np.expm1(np.count_nonzero(~np.isnan(p_values)) * np.log1p(-p_values))
