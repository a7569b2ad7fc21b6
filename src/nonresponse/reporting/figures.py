"""Embed the matplotlib figures of tree models in a page."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from nonresponse.reporting.chart_canvas import GREY

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}


def render_svg(make_figure: Callable[[], Any], name: str) -> Markup:
    """Render the figure that `make_figure` returns as SVG. `name` makes its element ids unique within a page."""
    # Matplotlib takes half a second to import, which only a report of a tree should pay.
    from matplotlib import rc_context, rcParamsDefault

    default_style: Any = {key: value for key, value in rcParamsDefault.items() if key != "backend"}
    with rc_context(default_style | _STYLE | {"svg.hashsalt": name}), warnings.catch_warnings():
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        buffer = io.StringIO()
        make_figure().savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    # Inside HTML the namespaces are implied, and the groups' ids would repeat from chart to chart.
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg[svg.index("<svg") :]))
