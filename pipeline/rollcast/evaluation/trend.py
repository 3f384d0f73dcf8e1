"""The whole log against its own time, with its events marked."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rollcast.data.rollouts import Rollouts
from rollcast.data.times import LogClock
from rollcast.evaluation.charts import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, strips
from rollcast.evaluation.events import CHANGE, FAULT, GAP, MANUAL, SATURATED, STOP, Event
from rollcast.evaluation.time_axis import TimeAxis
from rollcast.evaluation.wording import Units
from rollcast.settings.reward import RewardSettings

PIXELS = 900
STRIPS_ON_A_PAGE, MAX_PAGES = 12, 3
MIN_WIDTH = 0.003  # of a mark, as a share of the axis
MARKS = {GAP: GREY, STOP: INK, FAULT: RED, SATURATED: GREEN, MANUAL: ORANGE, CHANGE: PURPLE}
SETPOINT: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--", "label": "setpoint"}


def trend_figures(
    rollouts: Rollouts, clock: LogClock, events: Sequence[Event], goal: RewardSettings, units: Units
) -> list[str]:
    """A strip for each signal, in as many figures as sheets of paper."""
    spec, axis = rollouts.spec, TimeAxis(clock, clock.times)
    places, columns = axis.place(clock.times), [*rollouts.observation.T, *rollouts.action.T]
    signals = dict(zip(spec.observed + spec.action_names, columns, strict=True))
    line = partial(envelope, places, clock.step)

    def draw(name: str, axes: Axes) -> None:
        axes.plot(*line(signals[name]), color=BLUE, linewidth=0.7)
        if isinstance(setpoint := goal.track.get(name), float | int):
            axes.axhline(setpoint, **SETPOINT)
        elif setpoint and setpoint in rollouts.setpoints:
            axes.plot(*line(rollouts.setpoints[setpoint]), **SETPOINT)
        draw_limits(axes, name, goal)
        _mark(axes, axis, [e for e in events if e.column in ("", name, setpoint)])

    names = [*spec.states, *spec.action_names, *spec.outside][: STRIPS_ON_A_PAGE * MAX_PAGES]
    pages = np.array_split(names, -(-len(names) // STRIPS_ON_A_PAGE))
    return [
        strips({units.title(n): partial(draw, n) for n in page.tolist()}, axis) for page in pages
    ]


def draw_limits(axes: Axes, state: str, goal: RewardSettings) -> None:
    """Not one that is so far off that it would flatten the curves."""
    low, high = axes.dataLim.intervaly
    for limit in goal.bounds:
        if limit.state == state and abs(limit.value - (low + high) / 2) < 2 * (high - low):
            axes.axhline(limit.value, color=RED, linewidth=0.8, label="limit")


def envelope(places: np.ndarray, step: float, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line through the least and the most in each pixel, so that no peak is lost.

    It breaks where rows are missing.
    """
    pixel = max(np.ptp(places) / PIXELS, step)
    breaks = np.append(False, (np.diff(places) > 2.5 * pixel) | (np.diff(places) < 0))
    if pixel > 2 * step:
        firsts = np.flatnonzero(np.diff(places // pixel, prepend=np.nan).astype(bool) | breaks)
        ends = [bound.reduceat(values, firsts) for bound in (np.minimum, np.maximum)]
        falls = values[firsts] > values[np.append(firsts[1:], len(values)) - 1]
        values, places = np.where(falls, ends[::-1], ends).T.ravel(), places[firsts].repeat(2)
        breaks = np.outer(breaks[firsts], [True, False]).ravel()
    before = np.flatnonzero(breaks)
    return np.insert(places, before, np.nan), np.insert(values.astype(float), before, np.nan)


def _mark(axes: Axes, axis: TimeAxis, events: Sequence[Event]) -> None:
    least = MIN_WIDTH * axis.places[-1]
    for kind, colour in MARKS.items():
        spans = [(e.start, e.end) for e in events if e.kind == kind and np.isfinite(e.start)]
        if spans:
            cells = np.unique(axis.place(np.array(spans)) // least + [0, 1], axis=0) * least
            axes.broken_barh(
                [(start, end - start) for start, end in cells],
                (0, 1),
                transform=axes.get_xaxis_transform(),
                facecolor=colour,
                alpha=0.3,
                label=kind,
            )
