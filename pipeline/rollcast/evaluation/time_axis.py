"""An axis of a log's own times, from which long gaps are cut."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rollcast.data.times import LogClock, time_unit

MAX_TICKS, MAX_CUTS = 10, 5
LONG_GAP, CUT_WIDTH = 0.5, 0.03  # as shares of the time that has readings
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
        self.length = max(len(times) * clock.step, 1e-9)
        longest = np.argsort(-steps, kind="stable")[:MAX_CUTS]
        cuts = np.sort(longest[steps[longest] > max(LONG_GAP * self.length, 2 * clock.step)])
        # The first and the last time of each part, and where those are drawn.
        self.edges = np.column_stack([times[[0, *cuts + 1]], times[[*cuts, -1]] + clock.step])
        widths = np.diff(self.edges.ravel())
        widths[1::2] = CUT_WIDTH * widths[::2].sum()
        self.places = np.append(0, widths.cumsum())

    def place(self, times: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(times, self.edges.ravel(), self.places))

    def draw(self, axes: Axes, has_labels: bool = True) -> None:
        ticks = dict(self._dates() if self._is_dated else self._elapsed())
        places = self.place(np.array([*ticks]))
        axes.set_xlim(0, self.places[-1])
        if has_labels:
            axes.set_xticks(places, ticks.values())
        else:  # ticks are slow to draw
            axes.set_xticks([])
            lines = {"color": "#e8ebee", "linewidth": 0.8, "zorder": 0}
            axes.vlines(places, 0, 1, transform=axes.get_xaxis_transform(), **lines)

    @property
    def _is_dated(self) -> bool:
        return self.clock.is_dated and self.places[-1] > 3 * MINUTE

    def _dates(self) -> Iterator[tuple[float, str]]:
        """Round times on the wall clock, with the day under the first of each."""
        clock, day = self.clock, ""
        step = next((s for s in ROUND_STEPS if self.places[-1] / s <= MAX_TICKS), ROUND_STEPS[-1])
        for start, end in self.edges:
            for universal in np.arange((start - DAY) // step * step, end + DAY, step):
                offset = clock.date(universal).utcoffset()
                time = universal - (offset.total_seconds() if offset else 0)
                if start <= time <= end:
                    date, before, day = clock.date(time), day, clock.day(time)
                    upper, lower = (f"{date:%H:%M}", day) if step < DAY else (day, str(date.year))
                    day = lower
                    yield time, upper + f"\n{lower}" * (lower != before)

    def _elapsed(self) -> Iterator[tuple[float, str]]:
        zero = self.edges[0, 0] if self.clock.is_dated else 0
        name, size = time_unit(self.places[-1]) if self.clock.period else ("", 1)
        step = np.diff(
            MaxNLocator(MAX_TICKS, steps=[1, 2, 5]).tick_values(0, self.places[-1] / size)
        )[0]
        for start, end in (self.edges - zero) / size:
            for value in step * np.arange(np.ceil(start / step), end // step + 1):
                yield zero + value * size, f"{value:,.10g} {name}" if name else f"row {value:,.10g}"
