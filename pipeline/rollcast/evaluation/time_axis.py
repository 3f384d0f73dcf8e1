"""An axis of a log's own times, from which long gaps are cut."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rollcast.data.times import LogClock, time_unit

MAX_TICKS, MAX_CUTS = 10, 5
LONG_GAP, CUT_WIDTH = 0.5, 0.03  # as shares of the time that has readings
LABEL_WIDTH = 0.06  # as a share of the axis
GRID = "#e8ebee"
MINUTE, HOUR, DAY = 60, 3600, 86_400
ROUND_STEPS = [
    *(count * MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14, 28, 91, 364, 3640)),
]


class TimeAxis:
    """For rows at these `times` of the `clock`."""

    def __init__(self, clock: LogClock, times: np.ndarray) -> None:
        self.clock, times = clock, np.sort(times)
        steps = np.diff(times)
        length = max(len(times) * clock.step, 1e-9)
        longest = np.argsort(-steps, kind="stable")[:MAX_CUTS]
        cuts = np.sort(longest[steps[longest] > max(LONG_GAP * length, 2 * clock.step)])
        # The first and the last time of each part, and where those are drawn.
        self.edges = np.column_stack([times[[0, *cuts + 1]], times[[*cuts, -1]] + clock.step])
        widths = np.diff(self.edges.ravel())
        widths[1::2] = CUT_WIDTH * widths[::2].sum()
        self.places = np.append(0, widths.cumsum())

    def place(self, times: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(times, self.edges.ravel(), self.places))

    def draw(self, axes: Axes, has_labels: bool = True) -> None:
        places = self.place(np.array([*self.ticks]))
        axes.set_xlim(0, self.places[-1])
        if has_labels:
            axes.set_xticks(places, self.ticks.values())
            axes.set_xlabel("" if self.clock.period else "steps")
        else:  # ticks are slow to draw
            axes.set_xticks([])
            across = axes.get_xaxis_transform()
            axes.vlines(places, 0, 1, GRID, transform=across, linewidth=0.8, zorder=0)

    @cached_property
    def ticks(self) -> dict[float, str]:
        """Labels by time."""
        is_dated = self.clock.is_dated and self.places[-1] > 3 * MINUTE
        return dict(self._dates() if is_dated else self._elapsed())

    def _dates(self) -> Iterator[tuple[float, str]]:
        """Round times on the wall clock, with the day under the first of each."""
        clock, before = self.clock, ""
        step = next((s for s in ROUND_STEPS if self.places[-1] / s <= MAX_TICKS), ROUND_STEPS[-1])
        walls = np.unique(np.hstack([_multiples(step, a - DAY, b + DAY) for a, b in self.edges]))
        offsets = [(clock.date(wall).utcoffset() or timedelta()).total_seconds() for wall in walls]
        for time in self._with_room(np.sort(walls - offsets)):
            date, day = clock.date(time), clock.day(time)
            upper, lower = (f"{date:%H:%M}", day) if step < DAY else (day, str(date.year))
            yield time, upper if lower == before else f"{upper}\n{lower}"
            before = lower

    def _elapsed(self) -> Iterator[tuple[float, str]]:
        zero = self.edges[0, 0] if self.clock.is_dated else 0
        name, size = time_unit(self.places[-1]) if self.clock.period else ("", 1)
        rounded = MaxNLocator(MAX_TICKS, steps=[1, 2, 5]).tick_values(0, self.places[-1] / size)
        step = size * (rounded[1] - rounded[0])
        times = zero + np.hstack([_multiples(step, *edges) for edges in self.edges - zero])
        for time in self._with_room(times):
            value = f"{round((time - zero) / step) * step / size:,.10g}"
            yield time, f"{value} {name}".strip()

    def _with_room(self, times: np.ndarray) -> Iterator[float]:
        """Those that are on the axis, but not too near the last one across a cut."""
        last = -np.inf
        for time in times[((times >= self.edges[:, :1]) & (times <= self.edges[:, 1:])).any(0)]:
            if self.place(time) - last > LABEL_WIDTH * self.places[-1]:
                last = float(self.place(time))
                yield float(time)


def _multiples(step: float, start: float, end: float) -> np.ndarray:
    return step * np.arange(np.ceil(start / step), end // step + 1)
