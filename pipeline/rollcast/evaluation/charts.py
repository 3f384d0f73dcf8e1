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
MOST_PANELS = 12
WIDTH, ROW_HEIGHT, LEGEND_HEIGHT = 9.6, 2.6, 0.25  # in inches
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
    shown = list(panels.items())[:MOST_PANELS]
    columns = min(columns, len(shown))
    rows = math.ceil(len(shown) / columns)
    # From matplotlib's defaults, so that a user's own matplotlibrc changes no byte.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        canvas = Figure(
            (WIDTH, ROW_HEIGHT * rows + LEGEND_HEIGHT),
            layout="constrained" if long_labels else None,
        )
        for index, (title, draw) in enumerate(shown):
            axes = (
                canvas.add_subplot(rows, columns, index + 1)
                if long_labels
                else canvas.add_axes(_place(index, rows, columns))
            )
            lines = ("".join(filter(str.isprintable, line))[:45] for line in title.split("\n")[:2])
            axes.set_title("\n".join(lines), y=1)  # or else it would search for a free place
            draw(axes)
            if index == 0 and axes.get_legend_handles_labels()[0]:
                place: Any = "outside upper right" if long_labels else "upper right"
                canvas.legend(*axes.get_legend_handles_labels(), loc=place, ncols=5)
        svg = io.BytesIO()
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _place(index: int, rows: int, columns: int) -> tuple[float, float, float, float]:
    """A panel's left, bottom, width and height, as shares of the figure."""
    (row, column), height = divmod(index, columns), ROW_HEIGHT * rows + LEGEND_HEIGHT
    left, bottom = column / columns + 0.7 / WIDTH, (ROW_HEIGHT * (rows - 1 - row) + 0.45) / height
    return left, bottom, 1 / columns - 0.85 / WIDTH, (ROW_HEIGHT - 0.8) / height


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
