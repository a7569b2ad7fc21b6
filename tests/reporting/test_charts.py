import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nonresponse.reporting.chart_axis import Axis, make_numeric_axis
from nonresponse.reporting.chart_canvas import Canvas
from nonresponse.reporting.charts import draw_box_plot, draw_line_chart, shorten_labels


@given(st.sets(st.text("ab", max_size=14), max_size=9))
def test_shortened_labels_stay_distinct(labels):
    shortened = shorten_labels(labels, 8)
    assert len(set(shortened)) == len(labels)
    assert all(len(label) <= 8 + len("9. ") for label in shortened)


def test_label_keeps_its_distinguishing_suffix():
    assert shorten_labels(["none", "reported at the door: yes", "reported at the door: no"], 12) == [
        "none",
        "repo…or: yes",
        "repo…oor: no",
    ]


def test_long_labels_along_the_axis_are_truncated_and_thinned():
    waves = [f"Main stage, autumn wave {wave}" for wave in range(1, 9)]
    shown = re.findall(r">(Main[^<]*)<", draw_line_chart({"": (waves, range(8))}, "Wave", "Rate"))
    assert shown == [f"Main… wave {wave}" for wave in (1, 3, 5, 7)]


@given(st.lists(st.floats(-1e15, 1e15).map(lambda value: round(value, 12)) | st.just(np.nan), max_size=4))
def test_axis_spans_its_values_and_each_tick_is_labelled_with_its_value(values):
    axis = make_numeric_axis("", values)
    assert all(axis.start <= value <= axis.end for value in values if not np.isnan(value))
    assert len(set(axis.ticks.values())) == len(axis.ticks) > 0
    for value, label in axis.ticks.items():
        shown = float(label.replace(",", "").replace("\N{MINUS SIGN}", "-"))
        assert shown == pytest.approx(value, rel=0, abs=(axis.end - axis.start) / 1000)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 3], "1 2 3"), ([0, 0.99], "0.0 0.2 0.4 0.6 0.8 1.0"), ([1995, 2010], "1995 2000 2005 2010")],
)
def test_ticks_are_round(values, expected):
    assert list(make_numeric_axis("", values).ticks.values()) == expected.split()


def test_line_runs_between_the_corners_with_a_gap_at_a_missing_value():
    canvas = Canvas(Axis("", 0, 4, {}), Axis("", 0, 4, {}))
    canvas.draw_line(range(5), [0, 0, np.nan, 4, 4], "red")
    line, axes = re.findall(r' d="([^"]*)"', canvas.render())
    assert axes == "M62.0 22V187H332"
    assert line == "M62.0 187.0L129.5 187.0M264.5 22.0L332.0 22.0"


def test_band_follows_a_category_axis_and_labels_are_escaped():
    waves = ["<b>", "2"]
    svg = draw_line_chart({"<i>": (waves, [1, 2]), "b": (waves, [2, 1])}, "<u>", "", band=(waves, [0, 0], [3, 3]))
    assert set(re.findall(r"<(\w+)", svg)) == {"svg", "path", "text", "g"}
    assert re.findall(r'd="M([\d.]+) [^"]*Z"', svg) == ["74.3"]


def test_box_plot_marks_outliers_and_allows_an_empty_series():
    svg = draw_box_plot({"": {"a": np.array([1, 2, 3, 4, 5, 40, np.nan]), "b": np.empty(0)}}, "", "")
    assert svg.count("<circle") == 1
    assert "nan" not in svg
