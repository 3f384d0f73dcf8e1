"""Step responses as a matrix of small plots, which the page draws itself.

A hundred of matplotlib's panels would take longer than all the rest of the report.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from rollcast.data.times import time_unit
from rollcast.plant.responses import Response

MAX_COLUMNS, POINTS = 5, 100
AFTER_SETTLING = 1.2
MAX_BAND = 2.0  # of the curve's peak, beyond which a band is cut off


class Sketch(NamedTuple):
    """SVG points in a square of 100, with time to the right."""

    curve: str
    band: str
    zero: float  # the height of no change
    ticks: list[tuple[float, str]]
    end: float  # the last value, in the units of the response


class Block(NamedTuple):
    """As many inputs as fit across the page."""

    inputs: list[str]
    rows: dict[str, list[tuple[Response, Sketch | None]]]  # by state


def response_matrix(responses: Sequence[Response], period: float | None) -> list[Block]:
    inputs = [*dict.fromkeys(response.input for response in responses)]
    parts = np.array_split(inputs, -(-len(inputs) // MAX_COLUMNS)) if inputs else []
    blocks = [Block(part.tolist(), {}) for part in parts]
    for block in blocks:
        for response in (response for response in responses if response.input in block.inputs):
            cell = response, sketch(response, period) if response.sign else None
            block.rows.setdefault(response.state, []).append(cell)
    return blocks


def sketch(response: Response, period: float | None) -> Sketch:
    """Until a while after it has settled, or else for as long as it is known."""
    known = int(np.isfinite(response.curve).sum())
    settling = response.settling_time.value
    rows = max(AFTER_SETTLING * settling, 4) if np.isfinite(settling) else max(known - 1, 1)
    name, size = time_unit(rows * period) if period else ("steps", 1)
    locator = MaxNLocator(4, steps=[1, 2, 5], integer=not period)
    ticks = np.array(locator.tick_values(0, rows * (period or 1) / size))
    last = ticks[-1] * size / (period or 1)
    steps = np.unique(np.linspace(0, last if np.isfinite(settling) else rows, POINTS).round())
    steps = steps[steps <= last]
    curve, margin = (
        np.interp(steps, np.arange(known), np.nan_to_num(part[:known]))
        for part in (response.curve, response.margin)
    )
    reach = MAX_BAND * np.abs(curve).max()
    below, above = (curve - margin).clip(-reach), (curve + margin).clip(max=reach)
    low, high = min(below.min(), 0), max(above.max(), 0)

    def height(values: np.ndarray) -> np.ndarray:
        return 97 - 94 * (values - low) / (high - low or 1)

    def points(values: np.ndarray) -> list[str]:
        return [f"{100 * x / last:.1f},{y:.1f}" for x, y in zip(steps, height(values), strict=True)]

    labels = [*(f"{tick:g}" for tick in ticks[:-1]), f"{ticks[-1]:g} {name}"]
    return Sketch(
        " ".join(points(curve)),
        " ".join(points(above) + points(below)[::-1]),
        round(float(height(np.zeros(()))), 1),
        list(zip((100 * ticks / ticks[-1]).round(1).tolist(), labels, strict=True)),
        float(curve[-1]),
    )
