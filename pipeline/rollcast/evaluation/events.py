"""What happened in a log beside ordinary running: gaps, stops, faults, manual mode and changes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rollcast.data.faults import MIN_VALUES
from rollcast.data.rollouts import Rollouts
from rollcast.data.stretches import runs_of
from rollcast.data.times import LogClock
from rollcast.off_policy.manual import manual_rows
from rollcast.plant.diagnostics.identification import Identification

GAP, STOP, FAULT, MANUAL, CHANGE = "no readings", "stop", "bad reading", "manual", "plant changed"
SATURATED = "saturated"
MIN_STOP_ROWS = 5
MIN_CHANGE = 0.1  # as a share of a gain or a dead time
STOPPED, RUNNING = 0.05, 0.5  # as shares of the median reading
MAX_STOPPED, MAX_BETWEEN = 0.4, 0.05  # as shares of the rows


class Event(NamedTuple):
    kind: str
    column: str  # empty if it is the whole plant's
    start: float  # by the log's clock
    seconds: float  # or rows, without a period
    detail: str = ""

    @property
    def end(self) -> float:
        return self.start + self.seconds


def find_events(rollouts: Rollouts, clock: LogClock, plant: Identification) -> list[Event]:
    found = [*_gaps(clock), *_stops(rollouts, clock), *_manual(rollouts, clock)]
    return [*found, *bad_readings(rollouts, clock, plant), *_changes(clock, plant)]


def bad_readings(rollouts: Rollouts, clock: LogClock, plant: Identification) -> list[Event]:
    return [*_removals(rollouts, clock), *_faults(rollouts, clock, plant)]


def _gaps(clock: LogClock) -> Iterator[Event]:
    """An episode's last row starts no transition, so two steps between those are no gap."""
    times = np.sort(clock.times)
    for row in np.flatnonzero(np.diff(times) > 2.5 * clock.step):
        yield Event(
            GAP, "", times[row] + 2 * clock.step, times[row + 1] - times[row] - 2 * clock.step
        )


def _stops(rollouts: Rollouts, clock: LogClock) -> Iterator[Event]:
    """A reading that otherwise stays far from zero, such as a flow or a speed, rests there."""
    for name, values in zip(rollouts.spec.observed, rollouts.observation.T, strict=True):
        shares = values / (np.median(values) or np.inf)
        is_stopped = np.abs(shares) < STOPPED
        is_between = ~is_stopped & (shares < RUNNING)
        is_rare = 0 < is_stopped.mean() < MAX_STOPPED and is_between.mean() < MAX_BETWEEN
        if is_rare and len(np.unique(values)) >= MIN_VALUES:
            for first, last in runs_of(is_stopped):
                # From the last row that ran to the next, since a gap beside it is part of it.
                start, seconds = _span(clock, first - 1, last + 1)
                start, seconds = start + clock.step, seconds - 2 * clock.step
                if seconds >= MIN_STOP_ROWS * clock.step:
                    yield Event(STOP, "", start, seconds, f"{name} is about 0")


def _manual(rollouts: Rollouts, clock: LogClock) -> Iterator[Event]:
    """Of an action that otherwise moves in most rows, as under a controller."""
    for action, values in zip(rollouts.spec.actions, rollouts.action.T, strict=True):
        # A rest at either end of the logged range is more likely a controller's own limit.
        logged = replace(action, low=values.min(), high=values.max())
        for first, last in runs_of(manual_rows(values[:, None], [logged])):
            yield Event(MANUAL, action.name, *_span(clock, first, last))


def _removals(rollouts: Rollouts, clock: LogClock) -> Iterator[Event]:
    """Without times, a line of the file does not tell the row, so their start is NaN."""
    firsts = np.cumsum([0, *(file.transitions for file in rollouts.files)])
    first_rows = {file.name: row for file, row in zip(rollouts.files, firsts, strict=False)}
    for removal in rollouts.removed or ():
        row, start = first_rows.get(removal.file, 0), np.nan
        if removal.seconds is not None and rollouts.seconds is not None:
            start = clock.times[row] - rollouts.seconds[row] + removal.seconds
        place = f"{removal.kind} of {removal.value:.6g} on line {removal.line:,} of {removal.file}"
        yield Event(FAULT, removal.column, start, removal.rows * clock.step, place)


def _faults(rollouts: Rollouts, clock: LogClock, plant: Identification) -> Iterator[Event]:
    for kind, column, episode, first, last, value in plant.faults:
        opening = np.searchsorted(rollouts.episode, episode)
        row = opening + first - rollouts.step[opening]
        span = _span(clock, row, row + last - first)
        if kind == SATURATED:
            yield Event(kind, column, *span, f"at {value:.6g}")
        else:
            yield Event(
                FAULT, column, *span, f"{kind} {'of' if kind == 'spike' else 'at'} {value:.6g}"
            )


def _changes(clock: LogClock, plant: Identification) -> Iterator[Event]:
    """Those that an engineer would notice. A long log shows far smaller ones."""
    dead_times = {f"{r.state} from {r.input}": r.dead_time.value for r in plant.responses}
    for _, pair, figures, _ in (trait for trait in plant.traits if trait.kind == "plant_changes"):
        factor, now = figures["gain_factor"], clock.step * dead_times.get(pair, np.nan)
        before, details = figures["former_dead_time"], []
        if abs(factor - 1) > MIN_CHANGE:
            details.append(f"the gain to {pair} became {factor:.2g} times what it was")
        if abs(now - before) > max(MIN_CHANGE * before, clock.step):
            what = "its dead time" if details else f"the dead time of {pair}"
            details.append(f"{what} went from {clock.lasting(before)} to {clock.lasting(now)}")
        if details:
            span = _span(clock, figures["first_row"], figures["last_row"])
            yield Event(CHANGE, "", *span, ", and ".join(details))


def _span(clock: LogClock, first: int, last: int) -> tuple[float, float]:
    start, end = clock.times[np.clip([first, last], 0, len(clock.times) - 1)]
    return float(start), float(max(end - start, 0) + clock.step)
