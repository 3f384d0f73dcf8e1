"""Bad readings in a log: spikes, frozen sensors, and stretches at the end of a range."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rollcast.data.outliers import JUMP, MAX_SPIKE_ROWS, find_outliers
from rollcast.data.splits import Split
from rollcast.data.stretches import bridged, runs_of
from rollcast.data.timeline import Timeline

SHORTEST_FROZEN, SHORTEST_SATURATED = 15, 5
MIN_VALUES = 20  # A column with fewer moves in steps, and rests at its ends by design.

Kind = Literal["spike", "frozen", "saturated"]


class Fault(NamedTuple):
    """Rows are counted from the episode's first, which is 0."""

    kind: Kind
    column: str
    episode: int
    first: int
    last: int
    value: float


class SignalScreen:
    """One column's readings in the order of time."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.changes = values, np.abs(np.diff(values))
        sizes = self.changes[:: len(values) // 100_000 + 1]
        sizes = sizes[sizes > 0]
        self.smallest = float(sizes.min(initial=np.inf))
        self.usual = float(np.quantile(sizes, 0.9)) if len(sizes) else np.inf

    def saturated(self) -> np.ndarray:
        """[N, 2]: the first and last rows of runs into which the signal climbs at either end."""
        values, counts = np.unique(self.values, return_counts=True)
        if len(values) < MIN_VALUES:
            return self.runs[:0]
        # A rounded signal also rests at its peak, but no longer than just below it.
        ends = [
            values[e]
            for e, near in ((0, [1, 2, 3]), (-1, [-2, -3, -4]))
            if counts[e] >= 5 * counts[near].mean()
        ]
        runs = self._abrupt(SHORTEST_SATURATED)
        is_reached = self.changes[runs[:, 0] - 1] < JUMP * self.usual
        return runs[np.isin(self.values[runs[:, 0]], ends) & is_reached]

    def frozen(self) -> np.ndarray:
        """[N, 2]: runs of one value that last far longer than this signal's runs do."""
        lengths = np.diff(self.runs)[:, 0] + 1
        runs = self._abrupt(max(SHORTEST_FROZEN, 5 * np.quantile(lengths.repeat(lengths), 0.6)))
        # A rounded signal comes to rest and sets off again by its last digit.
        in_and_out = self.changes[np.minimum(runs - [1, 0], len(self.changes) - 1)]
        has_jump = in_and_out.max(axis=1) > 1.5 * self.smallest
        return runs[has_jump & ~np.isin(runs[:, 0], self.saturated()[:, 0])]

    @cached_property
    def runs(self) -> np.ndarray:
        firsts = np.flatnonzero(np.append(True, self.changes != 0))
        return np.column_stack([firsts, np.append(firsts[1:], len(self.values)) - 1])

    def _abrupt(self, shortest: float) -> np.ndarray:
        """Long runs that begin while the signal still moves, unlike one that has come to rest."""
        runs = self.runs[(np.diff(self.runs)[:, 0] + 1 >= shortest) & (self.runs[:, 0] > 0)]
        moved = np.ptp(self.values[(runs[:, :1] - np.arange(6)).clip(min=0)], axis=1)
        return runs[moved > max(2.5 * self.smallest, 0.05 * self.usual)]


class Screening:
    """The faults in a timeline. `Rollouts.removed` lists what the import took out."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, rollouts, rows = timeline, timeline.rollouts, timeline.rows
        ends = np.flatnonzero(timeline.after == 0)
        last = rollouts.next_observation[rows[ends]]
        self.readings = np.insert(rollouts.observation[rows], ends + 1, last, axis=0)
        self.position = np.insert(np.arange(len(rows)), ends + 1, ends)  # of each reading
        self.is_last = np.insert(np.zeros(len(rows), bool), ends + 1, True)
        self.spikes = np.zeros(self.readings.shape, bool)
        if rollouts.removed is None and len(rows):  # or else the import has dealt with them
            self._bridge_spikes()
        self.signals = [
            SignalScreen(values) for values in self.readings.T[: len(rollouts.spec.states)]
        ]

    def faults(self) -> list[Fault]:
        spec = self.timeline.rollouts.spec
        found = [*self._spikes()]
        for column, signal in enumerate(self.signals):
            found += self._named("frozen", spec.states[column], signal.values, signal.frozen())
            found += self._named(
                "saturated", spec.states[column], signal.values, signal.saturated()
            )
        actions = self.timeline.rollouts.action[self.timeline.rows[self.position]]
        for name, values in zip(spec.action_names, actions.T, strict=True):
            found += self._named("saturated", name, values, SignalScreen(values).saturated())
        return found

    def cleaned(self) -> Timeline:
        """With spikes bridged by a line, and without the rows in which a state's sensor froze."""
        rollouts, rows = self.timeline.rollouts, self.timeline.rows
        is_frozen = np.zeros(len(self.readings), bool)
        for first, last in (run for signal in self.signals for run in signal.frozen()):
            is_frozen[first : last + 1] = True
        if not (self.spikes.any() or is_frozen.any()):
            return self.timeline
        own = np.flatnonzero(~self.is_last)
        arrays = {
            name: rollouts.arrays[name].copy()
            for name in ("observation", "next_observation", "split")
        }
        arrays["observation"][rows] = self.readings[own]
        arrays["next_observation"][rows] = self.readings[own + 1]
        lost = rows[is_frozen[own]] if is_frozen.mean() < 0.5 else rows[:0]
        arrays["split"][lost] = Split.SEAM
        is_kept = np.isin(np.arange(len(rollouts)), np.setdiff1d(rows, lost))
        return Timeline(replace(rollouts, **arrays), is_kept)  # type: ignore[arg-type]

    def ranges(self) -> np.ndarray:
        """[2, states]: the values at which each sensor saturates, or else infinity."""
        ranges = np.array([[-np.inf], [np.inf]]).repeat(len(self.signals), axis=1)
        for column, signal in enumerate(self.signals):
            for value in signal.values[signal.saturated()[:, 0]]:
                ranges[int(value == signal.values.max()), column] = value
        return ranges

    def _bridge_spikes(self) -> None:
        rollouts, spec = self.timeline.rollouts, self.timeline.rollouts.spec
        roles = ["state"] * len(spec.states) + ["outside"] * len(spec.outside)
        actions = rollouts.action[self.timeline.rows[self.position]]
        values, actors = np.hstack([self.readings, actions]), ["action"] * len(spec.actions)
        for _, column, first, last in find_outliers(values, roles + actors, self.is_last):
            if column < len(roles) and last - first < MAX_SPIKE_ROWS:
                self.spikes[first : last + 1, column] = True
        self.readings[self.spikes] = np.nan
        for column in np.flatnonzero(self.spikes.any(axis=0)).tolist():
            self.readings[:, column] = bridged(self.readings[:, column])

    def _spikes(self) -> Iterator[Fault]:
        rollouts, rows = self.timeline.rollouts, self.timeline.rows[self.position]
        for column in np.flatnonzero(self.spikes.any(axis=0)):
            raw = np.where(
                self.is_last,
                rollouts.next_observation[rows, column],
                rollouts.observation[rows, column],
            )
            runs = runs_of(self.spikes[:, column])
            yield from self._named("spike", rollouts.spec.observed[column], raw, runs)

    def _named(
        self, kind: Kind, name: str, values: np.ndarray, runs: np.ndarray
    ) -> Iterator[Fault]:
        rollouts = self.timeline.rollouts
        for first, last in runs.tolist():
            row = self.timeline.rows[self.position[first]]
            step = int(rollouts.step[row] + self.is_last[first])
            episode = int(rollouts.episode[row])
            yield Fault(kind, name, episode, step, step + last - first, float(values[first]))


def describe(fault: Fault, period_s: float | None) -> str:
    """Where it is, for a reader who counts rows and episodes from 1."""
    first, last = fault.first + 1, fault.last + 1
    rows = f"row {first:,}" if first == last else f"rows {first:,} to {last:,}"
    time = f", {fault.first * period_s:,.6g} s after its start" if period_s else ""
    return f"{rows} of episode {fault.episode + 1}{time}"
