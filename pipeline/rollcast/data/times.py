"""When a log's rows were taken, and times as people say them."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from rollcast.data.rollouts import Rollouts

TIME_UNITS = {"days": 86_400, "h": 3600, "min": 60}
EPOCH, MAX_DATE = datetime(1970, 1, 1, tzinfo=UTC), 3e10
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def time_unit(seconds: float) -> tuple[str, float]:
    """The name and the seconds of the longest unit of which these are at least two."""
    if 0 < seconds < 0.1:
        return "ms", 1e-3
    return next((unit for unit in TIME_UNITS.items() if seconds >= 2 * unit[1]), ("s", 1))


def duration(rows: float, period: float | None) -> str:
    if not period:
        return f"{rows:,.0f} row{'s' * (round(rows) != 1)}"
    name, size = time_unit(rows * period * (2 if rows * period in (60, 3600) else 1))
    value = rows * period / size
    return f"{value:,.0f} {name}" if value >= 10 else f"{value:.2g} {name}"


def _zone_named(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "UTC%z").tzinfo if ":" in name else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):  # only written dates check `data.time_zone`
        return None


class LogClock:
    """`times` [N] count seconds since 1970 if the log `is_dated`, and otherwise from its first row.

    Runs with clocks of their own are then laid end to end. Without a period, they count rows.
    """

    def __init__(self, rollouts: Rollouts) -> None:
        files, seconds = rollouts.files, rollouts.seconds
        self.period = rollouts.spec.period_s
        self.step = self.period or 1.0
        starts = np.array([file.start for file in files], float)
        self.is_dated = bool(self.period and files and (np.abs(starts) < MAX_DATE).all())
        self.zone: tzinfo | None = None  # if it is known
        counts = [file.transitions for file in files]
        if seconds is None or not self.period:
            self.times, self.is_dated = self.step * np.arange(len(rollouts)), False
        elif self.is_dated:
            self.times = starts.repeat(counts) + seconds
            self.zone = _zone_named(files[0].zone or "")
        else:
            steps = np.diff(seconds)
            steps[np.cumsum(counts[:-1], dtype=int) - 1] = 0
            self.times = seconds[0] + np.append(0, np.where(steps > 0, steps, self.step).cumsum())

    def date(self, time: float) -> datetime:
        return (EPOCH + timedelta(seconds=float(time))).astimezone(self.zone or UTC)

    def day(self, time: float) -> str:
        date = self.date(time)
        return f"{date.day} {MONTHS[date.month - 1]}"

    def at(self, time: float) -> str:
        """Such as `2 Feb 2026, 14:05`, `3.5 h` or `row 1,201`."""
        if not self.is_dated:
            return (
                duration(time / self.step, self.period) if self.period else f"row {time + 1:,.0f}"
            )
        date = self.date(time)
        return f"{self.day(time)} {date.year}, {date:%H:%M}" + f":{date:%S}" * (self.step < 5)

    def between(self, start: float, end: float) -> str:
        first, last = self.at(start), self.at(end)
        day, _, hour = last.partition(", ")
        return (
            first
            if first == last
            else f"{first} to {hour if first.startswith(f'{day}, ') else last}"
        )

    def lasting(self, seconds: float) -> str:
        return duration(seconds / self.step, self.period)
