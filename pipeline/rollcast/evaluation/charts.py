"""Figures as SVG whose bytes depend only on what is drawn, and the pages that hold them."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, BLUE, ORANGE, GREY, GREEN = "#1c2127", "#1f6fb2", "#d9822b", "#7a828a", "#2e8b57"
RED = "#c0392b"
MAX_PANELS = 12
WIDTH, ROW_HEIGHT, LEGEND_HEIGHT = 9.6, 2.6, 0.25  # in inches
MARGINS = 0.7, 0.15, 0.45, 0.35  # left of a panel, right of it, below and above
STYLE = {
    "svg.hashsalt": "rollcast",
    "svg.fonttype": "none",
    "text.parse_math": False,  # a $ in a column's name is just a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}

Panel = Callable[[Axes], object]


def figure(panels: Mapping[str, Panel], columns: int = 3, long_labels: bool = False) -> str:
    """Titled panels in a grid, as an address for `<img>`, inside which no name can be markup.

    The margins are fixed unless it has `long_labels`, since fitting them draws everything twice.
    """
    shown = list(panels.items())[:MAX_PANELS]
    columns = min(columns, len(shown))
    rows = math.ceil(len(shown) / columns)
    # From matplotlib's defaults, so that a user's own matplotlibrc changes no byte.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        height = ROW_HEIGHT * rows + LEGEND_HEIGHT
        canvas = Figure((WIDTH, height), layout="constrained" if long_labels else None)
        grid = canvas.add_gridspec(rows, columns)
        canvas.subplotpars.update(**_margins(height, columns))
        for index, (title, draw) in enumerate(shown):
            axes = canvas.add_subplot(grid[index])
            lines = ("".join(filter(str.isprintable, line))[:45] for line in title.split("\n")[:2])
            axes.set_title("\n".join(lines), y=1)  # or else it would search for a free place
            draw(axes)
            if index == 0 and axes.get_legend_handles_labels()[0]:
                place: Any = "outside upper right"
                canvas.legend(*axes.get_legend_handles_labels(), loc=place, ncols=5)
        svg = io.BytesIO()
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _margins(height: float, columns: int) -> dict[str, float]:
    """Around the grid as shares of the figure, and within it as shares of a panel."""
    left, right, bottom, top = MARGINS
    return {
        "left": left / WIDTH,
        "right": 1 - right / WIDTH,
        "bottom": bottom / height,
        "top": 1 - (top + LEGEND_HEIGHT) / height,
        "wspace": (left + right) / (WIDTH / columns - left - right),
        "hspace": (bottom + top) / (ROW_HEIGHT - bottom - top),
    }


def render_page(package: str, **content: Any) -> str:
    """The `report.html.jinja` of `package`, self-contained. A user's text stays text in it."""
    loaders = [jinja2.PackageLoader(name, "") for name in (package, "rollcast.evaluation")]
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["number"] = number
    pages.filters["short"] = lambda value: number(float(f"{value:.3g}"))
    return pages.get_template("report.html.jinja").render(content)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
