"""Inline plots for table cells, so that long labels wrap and any number of rows fits."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from markupsafe import Markup

from nonresponse.reporting.page import render_block

_WIDTH = 180
_MARGIN = 7


class PlotMark(NamedTuple):
    """A point with an optional interval. `style` is "before", "after" or "truth"."""

    style: str
    value: float
    low: float = math.nan
    high: float = math.nan


class PlotAxis:
    """A scale that the marks of several rows share."""

    def __init__(self, values: Iterable[float]) -> None:
        finite = [value for value in values if math.isfinite(value)]
        self.low = min(finite, default=0.0)
        self.high = max(finite, default=0.0)

    def _to_pixels(self, value: float) -> float | None:
        if not math.isfinite(value):
            return None
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(_MARGIN + share * (_WIDTH - 2 * _MARGIN), 1)

    def plot(self, *marks: PlotMark, rule: float = math.nan, stacked: bool = False) -> Markup:
        """Render `marks` and a vertical reference line at `rule`. If `stacked`, each mark has its own row."""
        points = []
        for index, mark in enumerate(marks):
            if math.isfinite(mark.value):
                y = 6 + 10 * index if stacked else 11
                points.append(
                    (mark.style, self._to_pixels(mark.value), self._to_pixels(mark.low), self._to_pixels(mark.high), y)
                )
        return render_block("marks", _WIDTH, points, self._to_pixels(rule))


def render_legend(**labels: str) -> Markup:
    """Render a legend. Each keyword is a mark's style or "rule", and its value is the label."""
    return render_block("legend", labels)
