"""The limits and ticks of a chart's axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nonresponse._linalg.arrays import FloatArray

_MARGIN_SHARE = 0.05
_TICK_STEPS = (1, 2, 2.5, 5, 10, 20, 25, 50, 100)
_MAX_INTERVAL_COUNT = 8
# A smaller range, relative to the magnitude of its values, is rounding error.
_MIN_RELATIVE_RANGE = 1e-10
# Smaller numbers may be years.
_MIN_GROUPED_NUMBER = 10_000
_FIXED_POINT_RANGE = (1e-4, 1e9)


@dataclass(frozen=True)
class Axis:
    """An axis from `start`, at the left or bottom, to `end`. `ticks` maps each tick's value to its label."""

    title: str
    start: float
    end: float
    ticks: dict[float, str]
    font_size: float = 10

    def scale(self, values: ArrayLike, start: float, end: float) -> FloatArray:
        """Map `values` to coordinates from `start` to `end`, clipping those beyond the limits."""
        shares = (np.asarray(values, float) - self.start) / (self.end - self.start)
        return np.asarray(start + np.clip(shares, 0, 1) * (end - start))


def make_category_axis(title: str, labels: Sequence[str], font_size: float = 10, step: int = 1) -> Axis:
    """Return a horizontal axis on which each of `labels` lies at its index. Every `step`-th has a tick."""
    return Axis(title, -0.5, max(len(labels), 1) - 0.5, dict(list(enumerate(labels))[::step]), font_size)


def make_row_axis(labels: Sequence[str], font_size: float) -> Axis:
    """Return a vertical axis on which each of `labels` lies at its index, with the first at the top."""
    return Axis("", max(len(labels), 1) - 0.5, -0.5, dict(enumerate(labels)), font_size)


def make_numeric_axis(title: str, *arrays: ArrayLike, minimum: float = -math.inf, length: int = 50) -> Axis:
    """Return an axis that spans the finite values of `arrays` and a margin, but nothing below `minimum`.

    `length` is the number of characters that the tick labels may take, with the gaps between them.
    """
    values = np.concatenate([[], *(np.asarray(array, float).ravel() for array in arrays)])
    values = values[np.isfinite(values)].clip(min=minimum)
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    magnitude = max(abs(low), abs(high))
    is_constant = high - low <= _MIN_RELATIVE_RANGE * magnitude
    margin = _MARGIN_SHARE * ((magnitude or 1) if is_constant else high - low)
    start = max(low - margin, minimum)
    end = high + margin
    is_integer = len(values) > 0 and bool((values == values.round()).all())
    return Axis(title, start, end, _choose_ticks(start, end, is_integer, length))


def _choose_ticks(start: float, end: float, is_integer: bool, length: int) -> dict[float, str]:
    """Return the densest round ticks whose labels fit in `length`. With `is_integer`, they are integers."""
    min_step = max((end - start) / _MAX_INTERVAL_COUNT, 1 if is_integer else 0)
    unit = 10.0 ** math.floor(math.log10(min_step))
    ticks: dict[float, str] = {}
    for step in (multiple * unit for multiple in _TICK_STEPS):
        if step < min_step or (is_integer and step % 1):
            continue
        values = [index * step for index in range(math.ceil(start / step - 1e-9), math.floor(end / step + 1e-9) + 1)]
        # One tick would show no scale.
        if ticks and len(values) < 2:
            break
        ticks = dict(zip(values, _format_ticks(values, step), strict=True))
        if len(ticks) * (max(map(len, ticks.values()), default=0) + 1) <= length:
            break
    return ticks


def _format_ticks(values: list[float], step: float) -> list[str]:
    magnitude = max(map(abs, values), default=0)
    if magnitude and not _FIXED_POINT_RANGE[0] <= magnitude < _FIXED_POINT_RANGE[1]:
        labels = [np.format_float_scientific(value, 12, trim="-", exp_digits=1) if value else "0" for value in values]
    else:
        decimals = len(f"{step:.15f}".rstrip("0").partition(".")[2]) if step < 10 else 0
        grouping = "," if magnitude >= _MIN_GROUPED_NUMBER else ""
        labels = [f"{value:{grouping}.{decimals}f}" for value in values]
    return [label.replace("-", "\N{MINUS SIGN}") for label in labels]
