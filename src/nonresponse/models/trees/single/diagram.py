"""Figures of a tree, and of the coefficients in its leaves."""

import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd

from nonresponse.models.trees.single.rules import RuleNode
from nonresponse.models.trees.single.suppression import find_suppressed_nodes

_BLUE = "#1f5fa8"
_GREY = "#6b7480"
_BOX_COLOR = "#f3f6f9"
_MAX_ROWS = 30
_MAX_DEPTH = 5
_COLUMN_WIDTH = 1.9
_BOX_WIDTH = 1.68
_ROW_HEIGHT = 0.78
_BAR_AREA_WIDTH = 2.1
_MAX_PANELS = 12
_MAX_LEAVES = 20


def _make_figure(width: float, height: float, **options: Any) -> Any:
    # Matplotlib takes half a second to import.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), **options)


def _wrap_text(text: str, width: int, max_lines: int) -> str:
    return textwrap.fill(text, width, max_lines=max_lines, placeholder=" …")


def _format_p_value(p_value: float) -> str:
    return "< .001" if p_value < 0.001 else f"= {p_value:.3f}".replace(" 0.", " .")


def _list_terminal_nodes(node: RuleNode, depth: int) -> list[RuleNode]:
    """Return the nodes below `node` that have no children when the tree is truncated at `depth`."""
    if node.depth == depth or not node.children:
        return [node]
    return [terminal for child in node.children for terminal in _list_terminal_nodes(child, depth)]


def plot_tree(root: RuleNode, get_size_and_rate: Callable[[RuleNode], tuple[int, float]], min_count: int = 0) -> Any:
    """Draw the tree from left to right, collapsing deep subtrees and suppressing counts below `min_count`."""
    suppressed = find_suppressed_nodes(root, get_size_and_rate, min_count)
    max_depth = min(max(node.depth for node in root.walk()), _MAX_DEPTH)
    depth = max(
        candidate_depth
        for candidate_depth in range(max_depth + 1)
        if candidate_depth <= 1 or len(_list_terminal_nodes(root, candidate_depth)) <= _MAX_ROWS
    )
    rows = {id(terminal): row for row, terminal in enumerate(_list_terminal_nodes(root, depth))}
    bar_x = depth * _COLUMN_WIDTH + _BOX_WIDTH + 0.3
    figure = _make_figure(bar_x + _BAR_AREA_WIDTH, _ROW_HEIGHT * len(rows) + 0.3)
    axes = figure.add_axes(
        (0, 0, 1, 1),
        xlim=(-0.05, bar_x + _BAR_AREA_WIDTH),
        ylim=(_ROW_HEIGHT * (len(rows) - 0.5), -_ROW_HEIGHT / 2 - 0.3),
    )
    axes.set_axis_off()

    def draw_text(x: float, y: float, text: str, **style: Any) -> None:
        axes.text(x, y, text, **{"va": "center", "fontsize": 8, "parse_math": False} | style)

    def draw_node(node: RuleNode) -> float:
        x = node.depth * _COLUMN_WIDTH
        (count, rate) = get_size_and_rate(node)
        is_shown = tuple(node.leaves) not in suppressed
        statistics_text = f"{rate:.0%} of {count:,}" if is_shown else "suppressed"
        if id(node) in rows:
            y = rows[id(node)] * _ROW_HEIGHT
            axes.plot([x + _BOX_WIDTH, bar_x], [y, y], color=_GREY, linewidth=0.5, linestyle=":")
            axes.barh([y, y], [1.1, 1.1 * rate if is_shown else 0.0], 0.16, bar_x, color=["#dde2e8", _BLUE])
            draw_text(bar_x + 1.18, y, f"{len(node.leaves)} leaves" if node.children else f"Leaf {node.leaves[0] + 1}")
        else:
            child_ys = [draw_node(child) for child in node.children]
            y = (child_ys[0] + child_ys[-1]) / 2
            junction_x = x + (_BOX_WIDTH + _COLUMN_WIDTH) / 2
            for child_y in child_ys:
                axes.plot(
                    [x + _BOX_WIDTH, junction_x, junction_x, x + _COLUMN_WIDTH],
                    [y, y, child_y, child_y],
                    color=_GREY,
                    linewidth=0.8,
                )
            if node.p_value >= 0:
                statistics_text += f"; split p {_format_p_value(node.p_value)}"
        axes.barh(y, _BOX_WIDTH, _ROW_HEIGHT - 0.1, x, color=_BOX_COLOR, edgecolor=_GREY, linewidth=0.6, zorder=2)
        draw_text(x + 0.05, y - 0.08, _wrap_text(node.label, 27, 3))
        draw_text(x + 0.05, y + 0.24, statistics_text, color=_BLUE, fontsize=7)
        return y

    draw_node(root)
    draw_text(bar_x, -_ROW_HEIGHT / 2 - 0.1, "Response rate", color=_GREY)
    return figure


def plot_leaf_coefficients(coefficients: pd.DataFrame) -> Any:
    """Draw a panel per term, with each leaf's estimate and 95% confidence interval."""
    largest_leaves = coefficients.groupby("leaf")["cases"].max().nlargest(_MAX_LEAVES).index
    displayed = coefficients[coefficients["leaf"].isin(largest_leaves)]
    terms = list(displayed.groupby(["variable", "level"], sort=False))[:_MAX_PANELS]
    leaves = sorted(largest_leaves)
    column_count = min(len(terms), 4)
    row_count = -(-len(terms) // column_count)
    figure = _make_figure(2.3 * column_count + 0.6, row_count * (0.22 * len(leaves) + 0.95), layout="constrained")
    panels = figure.subplots(row_count, column_count, squeeze=False, sharey=True).ravel()
    for axes, ((variable, level), estimates) in zip(panels, terms, strict=False):
        y = [leaves.index(leaf) for leaf in estimates["leaf"]]
        axes.axvline(0, color=_GREY, linewidth=0.8)
        axes.hlines(y, estimates["ci_low"], estimates["ci_high"], color=_BLUE)
        axes.plot(estimates["coef"], y, "o", color=_BLUE, markersize=4)
        axes.set_title(
            _wrap_text(f"{variable} = {level}" if level else str(variable), 30, 2), fontsize=9, parse_math=False
        )
        axes.set_yticks(range(len(leaves)), [f"Leaf {leaf}" for leaf in leaves])
        axes.set_ylim(len(leaves) - 0.5, -0.5)
        axes.locator_params("x", nbins=3)
    for axes in panels[len(terms) :]:
        axes.set_axis_off()
    return figure
