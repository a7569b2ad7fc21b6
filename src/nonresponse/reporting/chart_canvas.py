"""Draw lines, points and areas between two axes, as inline SVG. Lengths are in points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from nonresponse.reporting.chart_axis import Axis

GREY = "#6b7480"
_GRID_COLOUR = "#dde2e8"
_TEXT_COLOUR = "#1c232b"
_FILL_OPACITY = 0.33
_WIDTH = 346
_HEIGHT = 223
_LEFT = 62
_RIGHT = 332
_TOP = 22
_BOTTOM = 187
_TICK_LENGTH = 3.5
_TICK_LABEL_OFFSET = 7
_TITLE_FONT_SIZE = 10
_LEGEND_FONT_SIZE = 8
_LEGEND_ROW_HEIGHT = 12
_LEGEND_KEY_WIDTH = 10
# The browser sets the text, so its width is estimated from this share of the font size for each character.
_CHARACTER_WIDTH = 0.58


class LegendEntry(NamedTuple):
    label: str
    colour: str


class Canvas:
    """A chart of the standard size. Methods take data values, and later shapes cover earlier ones.

    The legend is shown if it has several entries.
    """

    def __init__(self, x_axis: Axis, y_axis: Axis, legend: Sequence[LegendEntry] = ()) -> None:
        self._x_axis = x_axis
        self._y_axis = y_axis
        self._elements: list[str] = []
        title_width = 2 * _TITLE_FONT_SIZE if y_axis.title else 0
        label_width = _estimate_width(list(y_axis.ticks.values()), y_axis.font_size)
        self._left = max(title_width + label_width + _TICK_LABEL_OFFSET, _LEFT)
        self._top = _TOP
        if len(legend) > 1:
            self._draw_legend(legend)

    def draw_line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1) -> None:
        """Join the points, with a gap at each one that is not finite."""
        self._add_path(self._trace(x, y), colour, width)

    def draw_reference_line(self, x: ArrayLike, y: ArrayLike) -> None:
        self._add_path(self._trace(x, y), GREY, 0.8, 'stroke-dasharray="3 2"')

    def draw_segments(self, x: tuple[ArrayLike, ArrayLike], y: tuple[ArrayLike, ArrayLike], colour: str) -> None:
        """Draw separate segments. `x` and `y` each hold their starts and their ends."""
        x_start, x_end, y_start, y_end, gaps = np.broadcast_arrays(*x, *y, np.nan)
        self.draw_line(np.column_stack([x_start, x_end, gaps]), np.column_stack([y_start, y_end, gaps]), colour)

    def draw_points(self, x: ArrayLike, y: ArrayLike, colour: str, diameter: float) -> None:
        centres = (point.split() for point in self._format_points(x, y) if point)
        circles = "".join(f'<circle cx="{column}" cy="{row}" r="{diameter / 2}"/>' for column, row in centres)
        self._elements.append(f'<g fill="{colour}" stroke="{colour}">{circles}</g>')

    def draw_area(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, *, outline: bool = True) -> None:
        """Shade the area between `low` and `high`, with a gap wherever a value is not finite."""
        points = np.array(np.broadcast_arrays(x, low, high), float)
        indices = np.flatnonzero(np.isfinite(points).all(axis=0))
        runs = (points[:, run] for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(run))
        path = "".join(self._trace([*run[0], *run[0, ::-1]], [*run[1], *run[2, ::-1]]) + "Z" for run in runs)
        opacity = _FILL_OPACITY if outline else 0.2
        self._add_path(path, colour, int(outline), f'fill="{colour}" fill-opacity="{opacity}"')

    def draw_row_guides(self) -> None:
        """Draw a faint horizontal line at each tick of the vertical axis."""
        rows = list(self._y_axis.ticks)
        self.draw_segments((self._x_axis.start, self._x_axis.end), (rows, rows), _GRID_COLOUR)

    def render(self) -> Markup:
        elements = "".join([*self._elements, *self._render_axes()])
        size = f'width="{_WIDTH}pt" height="{_HEIGHT}pt" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
        return Markup(f'<svg {size} fill="none" stroke-linejoin="round">{elements}</svg>')

    def _format_points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        """Return each point's coordinates, or "" if it is not finite."""
        x, y = (np.ravel(values) for values in np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float)))
        columns = self._x_axis.scale(x, self._left, _RIGHT).tolist()
        rows = self._y_axis.scale(y, _BOTTOM, self._top).tolist()
        points = zip(columns, rows, np.isfinite(x) & np.isfinite(y), strict=True)
        return [f"{column:.1f} {row:.1f}" if is_finite else "" for column, row, is_finite in points]

    def _trace(self, x: ArrayLike, y: ArrayLike) -> str:
        """Return the path data of a line through the points."""
        points = self._format_points(x, y)
        pairs = zip(["", *points], points, strict=False)
        return "".join(("L" if previous else "M") + point for previous, point in pairs if point)

    def _add_path(self, path: str, colour: str, width: float, attributes: str = "") -> None:
        if path:
            self._elements.append(_render_path(path, colour, width, attributes))

    def _draw_legend(self, entries: Sequence[LegendEntry]) -> None:
        """Draw `entries` in columns at the top right, and lower the top of the axes to make room."""
        column_width = _estimate_width([entry.label for entry in entries], _LEGEND_FONT_SIZE) + 2 * _LEGEND_KEY_WIDTH
        column_count = min(max(int(_RIGHT // column_width), 1), len(entries))
        for index, (label, colour) in enumerate(entries):
            row, column = divmod(index, column_count)
            x = _RIGHT - (column_count - column) * column_width + _LEGEND_KEY_WIDTH / 2
            y = (row + 1) * _LEGEND_ROW_HEIGHT
            self._add_path(f"M{x:.1f} {y}h{_LEGEND_KEY_WIDTH}", colour, 3)
            self._elements.append(_render_text(label, x + _LEGEND_KEY_WIDTH + 3, y, _LEGEND_FONT_SIZE, "start"))
        self._top += (math.ceil(len(entries) / column_count) - 1) * _LEGEND_ROW_HEIGHT

    def _render_axes(self) -> list[str]:
        x_axis, y_axis = self._x_axis, self._y_axis
        path = f"M{self._left:.1f} {self._top}V{_BOTTOM}H{_RIGHT}"
        texts = []
        for value, label in x_axis.ticks.items():
            x = float(x_axis.scale(value, self._left, _RIGHT))
            path += f"M{x:.1f} {_BOTTOM}v{_TICK_LENGTH}"
            texts.append(_render_text(label, x, _BOTTOM + _TICK_LABEL_OFFSET + 4, x_axis.font_size, "middle", GREY))
        for value, label in y_axis.ticks.items():
            y = float(y_axis.scale(value, _BOTTOM, self._top))
            path += f"M{self._left:.1f} {y:.1f}h-{_TICK_LENGTH}"
            texts.append(_render_text(label, self._left - _TICK_LABEL_OFFSET, y, y_axis.font_size, "end", GREY))
        x_title = _render_text(x_axis.title, (self._left + _RIGHT) / 2, _HEIGHT - 10, _TITLE_FONT_SIZE, "middle")
        label_width = _estimate_width(list(y_axis.ticks.values()), y_axis.font_size)
        title_x = self._left - _TICK_LABEL_OFFSET - label_width - _TITLE_FONT_SIZE
        y_title = _render_text(y_axis.title, -(self._top + _BOTTOM) / 2, title_x, _TITLE_FONT_SIZE, "middle")
        return [_render_path(path, GREY, 0.8), *texts, x_title, f'<g transform="rotate(-90)">{y_title}</g>']


def _estimate_width(labels: Sequence[str], font_size: float) -> float:
    return max(map(len, labels), default=0) * font_size * _CHARACTER_WIDTH


def _render_path(path: str, colour: str, width: float, attributes: str = "") -> str:
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width}" {attributes}/>'


def _render_text(text: str, x: float, y: float, font_size: float, anchor: str, colour: str = _TEXT_COLOUR) -> str:
    """Render `text` centred vertically on `y`."""
    position = f'x="{x:.1f}" y="{y + 0.35 * font_size:.1f}" text-anchor="{anchor}"'
    return f'<text {position} font-size="{font_size:.3g}" fill="{colour}">{escape(text)}</text>' if text else ""
