"""The supLM p-values, against R's (stored by sup_lm.R), simulated Brownian bridges and the table's generator."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nonresponse.models.trees.single.p_values import compute_sup_lm_log_p
from nonresponse.models.trees.single.sup_lm_table import GRID_POINT_COUNT, solve_crossing_probability

R_VALUES = pd.read_csv(Path(__file__).with_name("sup_lm.csv")).set_index(["parameter_count", "trim", "p_value"])
# R approximates simulated quantiles, with an error that is irregular in the parameter count and the trim.
R_OUTLIERS = {
    *[(count, 0.49, 0.01) for count in (4, 5)],
    *[(count, 0.1, 0.001) for count in (3, 5, 10, 40)],
    (3, 0.2, 0.001),
    *[(count, 0.3, 0.001) for count in (3, 10)],
    *[(count, 0.4, 0.001) for count in (4, 40)],
    *[(count, 0.49, 0.001) for count in (1, 4, 5, 10)],
    (4, 0.4, 0.01),
}
parameter_counts = st.integers(1, 500)
trims = st.floats(0.1, 0.5)


def compute_p_value(statistic, parameter_count, trim):
    return np.exp(compute_sup_lm_log_p(statistic, parameter_count, trim))


def simulate_statistics(parameter_count, trim, path_count):
    """Draw the statistic exactly: given its last value, the bridge's squared norm is a noncentral chi-square."""
    rng = np.random.default_rng(0)
    first_index = round(trim * GRID_POINT_COUNT)
    times = np.arange(first_index, GRID_POINT_COUNT - first_index + 1) / GRID_POINT_COUNT
    odds = times / (1 - times)
    squared_norms = rng.chisquare(parameter_count, path_count)
    maxima = squared_norms
    for squared_correlation in odds[:-1] / odds[1:]:
        variance = 1 - squared_correlation
        noncentrality = squared_norms * squared_correlation / variance
        squared_norms = variance * rng.noncentral_chisquare(parameter_count, noncentrality)
        maxima = np.maximum(maxima, squared_norms)
    return maxima


def test_p_values_are_within_ten_percent_of_r_except_at_its_outliers():
    outliers = {
        (count, trim, p_value)
        for (count, trim, p_value), statistic in R_VALUES.query("parameter_count <= 40")["statistic"].items()
        if compute_p_value(statistic, count, trim) != pytest.approx(p_value, rel=0.1)
    }
    assert outliers == R_OUTLIERS


@pytest.mark.parametrize(
    ("parameter_count", "trim", "r_p_value", "path_count"),
    [(4, 0.49, 0.01, 500_000), (4, 0.49, 0.001, 1_500_000), (41, 0.1, 0.2, 8_000), (100, 0.4, 0.2, 20_000)],
)
def test_simulation_confirms_the_p_value_where_r_differs(parameter_count, trim, r_p_value, path_count):
    statistic = R_VALUES.loc[(parameter_count, trim, r_p_value), "statistic"]
    simulated = np.mean(simulate_statistics(parameter_count, trim, path_count) > statistic)
    assert compute_p_value(statistic, parameter_count, trim) == pytest.approx(simulated, rel=0.07)
    assert r_p_value != pytest.approx(simulated, rel=0.1)


def test_p_values_match_simulation_at_the_largest_parameter_count():
    statistic = np.quantile(simulate_statistics(500, 0.3, 10_000), 0.8)
    assert compute_p_value(statistic, 500, 0.3) == pytest.approx(0.2, rel=0.07)


@given(parameter_counts, st.floats(0.1, 0.49), st.floats(0.3, 8))
def test_the_table_matches_its_generator(parameter_count, trim, tail_exponent):
    statistic = stats.chi2.isf(10**-tail_exponent, parameter_count)
    expected = solve_crossing_probability(statistic, parameter_count, trim)
    assert compute_p_value(statistic, parameter_count, trim) == pytest.approx(expected, rel=0.02)


@given(parameter_counts, trims)
def test_p_values_decrease_beyond_the_table_too(parameter_count, trim):
    statistics = np.geomspace(stats.chi2.isf(0.02, parameter_count), 1e5, 200)
    log_p_values = [compute_sup_lm_log_p(statistic, parameter_count, trim) for statistic in statistics]
    assert (np.diff(log_p_values) < 0).all()
    assert compute_sup_lm_log_p(0.0, parameter_count, trim) == pytest.approx(0)


@pytest.mark.parametrize("statistic", [3.0, 20.0, 200.0])
def test_a_single_point_gives_the_chi_square_tail(statistic):
    assert compute_sup_lm_log_p(statistic, 3, 0.5) == pytest.approx(stats.chi2.logsf(statistic, 3))
