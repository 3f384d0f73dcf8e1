"""Figures as SVG whose bytes depend only on what is drawn, and the pages that hold them."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rollcast.evaluation.time_axis import GRID, TimeAxis
from rollcast.evaluation.wording import listed, number, short, span, with_unit

INK, BLUE, ORANGE, GREY, GREEN = "#1c2127", "#1f6fb2", "#d9822b", "#7a828a", "#2e8b57"
RED, PURPLE = "#c0392b", "#7d54a8"
MAX_PANELS, MAX_TITLE = 12, 45
WIDTH, ROW_HEIGHT, LEGEND_HEIGHT = 9.6, 2.6, 0.25  # in inches
MARGINS = 0.7, 0.15, 0.45, 0.35  # left of a panel, right of it, below and above
STRIPS_HEIGHT, STRIP_HEIGHTS, STRIP_GAP = 3.0, (0.6, 1.3), 0.27  # of all, of one, and between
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
    "grid.color": GRID,
    "axes.edgecolor": "#9aa3ab",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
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
    with _styled():
        height = ROW_HEIGHT * rows + LEGEND_HEIGHT
        canvas = Figure((WIDTH, height), layout="constrained" if long_labels else None)
        grid = canvas.add_gridspec(rows, columns)
        canvas.subplotpars.update(**_margins(height, columns))
        for index, (title, draw) in enumerate(shown):
            axes = canvas.add_subplot(grid[index])
            axes.set_title(_printable(title), y=1)  # or else it would search for a free place
            draw(axes)
        return _address(canvas)


def strips(panels: Mapping[str, Panel], axis: TimeAxis) -> str:
    """Low panels above each other, on one axis of time."""
    left, right, bottom, _ = MARGINS
    pitch = STRIP_GAP + np.clip(STRIPS_HEIGHT / len(panels), *STRIP_HEIGHTS)
    height = pitch * len(panels) + bottom + LEGEND_HEIGHT / 2
    with _styled():
        canvas = Figure((WIDTH, height))
        for above, (title, draw) in zip(range(len(panels))[::-1], panels.items(), strict=True):
            box = left, bottom + above * pitch, WIDTH - left - right, pitch - STRIP_GAP
            axes = canvas.add_axes(tuple(np.divide(box, [WIDTH, height] * 2)))
            axes.set_title(_printable(title, 2 * MAX_TITLE), y=1, pad=3, size=9, weight="bold")
            axes.locator_params(axis="y", nbins=3)
            draw(axes)
            axis.draw(axes, has_labels=not above)
        return _address(canvas)


@contextmanager
def _styled() -> Iterator[None]:
    """From matplotlib's defaults, so that a user's own matplotlibrc changes no byte."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        yield


def _printable(title: str, length: int = MAX_TITLE) -> str:
    return "".join(filter(str.isprintable, title))[:length]


def _address(canvas: Figure) -> str:
    """With one legend for all its panels."""
    entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in canvas.axes)
    if handles := {label: handle for own in entries for handle, label in own}:
        place: Any = "outside upper right"
        canvas.legend(handles.values(), handles, loc=place, ncols=len(handles), borderaxespad=0)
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
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, lstrip_blocks=True
    )
    pages.filters |= {each.__name__: each for each in (listed, number, short, span, with_unit)}
    return pages.get_template("report.html.jinja").render(content)
