"""All that a log and its model tell the designer of a controller."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rollcast.data.faults import Screening
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90
from rollcast.plant.control.controller import Controller, stored_law
from rollcast.plant.control.dynamics import dynamics_of
from rollcast.plant.control.law import Law
from rollcast.plant.control.observer import Observer, kalman_observer
from rollcast.plant.control.problem import ControlProblem
from rollcast.plant.control.profiles import (
    actuator_profile,
    allowing_logged_rests,
    observer_lags,
    sensor_profile,
)
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.log import Record
from rollcast.plant.system import StateSpace

POINTS, BAND_STARTS, REGIONS = 300, 20, 3
SHORTEST_HORIZON, LONGEST_HORIZON = 15, 200  # the shortest counts from the dead time on
MOST_GROWTH = 50.0  # of an unstable plant's forecast
SETTLED, STIRRED = 0.03, 0.01  # as shares of a step response's peak
LEAST_NOISE, MOST_BACK_OFF = 1e-3, 2.0


class Design:
    """`limited` is the policy's spec, with its own limits on the actions."""

    def __init__(
        self,
        tracking: Tracking,
        rollouts: Rollouts,
        model: WorldModel,
        limited: Spec,
        max_change: Sequence[float | None],
    ) -> None:
        self.tracking, self.model, self.spec, self.max_change = tracking, model, limited, max_change
        clean = Screening(Timeline(rollouts, rollouts.learnable)).cleaned()
        clean.require_positions(model.history)
        scales = model.standard if isinstance(model, StateSpaceModel | ProcessModel) else None
        self.record = record = Record(clean, model.history, scales)
        self.positions = record.positions[:: 1 + len(record) // POINTS]
        self.dynamics, self.states = dynamics_of(model, record, self.positions)
        self.inputs = record.values[self.positions, record.states :]
        self.linear = self.dynamics.linearised(self.states, self.inputs)
        self.tracked = np.array([*map(limited.states.index, tracking.settings.track)], int)

    @cached_property
    def regions(self) -> list[StateSpace]:
        """A nonlinear model's linearisations at the low and the high end of its range."""
        if self.dynamics.is_linear:
            return []
        levels = self.record.values[self.positions, : self.record.states][:, self.tracked]
        low, *_, high = np.array_split(levels.sum(axis=1).argsort(), min(REGIONS, len(levels)))
        return [self.dynamics.linearised(self.states[end], self.inputs[end]) for end in (low, high)]

    @cached_property
    def responses(self) -> np.ndarray:
        """[steps, A, S] after a step in each action, for as long as a forecast makes sense."""
        steps = np.log(MOST_GROWTH) / np.log(max(float(self.linear.spectral_radius), 1 + 1e-9))
        steps = int(np.clip(steps, SHORTEST_HORIZON, 2 * LONGEST_HORIZON))
        return self.linear.step_response(steps)[:, -self.record.actions :]

    @cached_property
    def dead_steps(self) -> int:
        """Before the slowest of the tracked and limited states stirs."""
        sizes = np.abs(self.responses[: SHORTEST_HORIZON * 4, :, self._watched]).max(axis=1)
        return int(np.argmax(sizes >= STIRRED * sizes.max(axis=0), axis=0).max())

    @cached_property
    def horizon(self) -> int:
        """The settling time."""
        curves = self.responses[:, :, self._watched]
        is_away = np.abs(curves - curves[-1]) > SETTLED * np.abs(curves).max(axis=(0, 1))
        settling = 1 + np.flatnonzero(is_away.any(axis=(1, 2))).max(initial=0)
        return int(np.clip(settling, self.dead_steps + SHORTEST_HORIZON, LONGEST_HORIZON))

    @cached_property
    def bands(self) -> np.ndarray:
        """[steps, S]: the forecast's standard deviations, until an action can answer an error."""
        starts = self.positions[:: 1 + len(self.positions) // BAND_STARTS]
        plan = self.record.timeline.plan(starts, self.model.history, self.dead_steps + 2)
        deviations = self.model.open_loop(*plan, particles=64)[1].astype(float)
        size = np.sqrt(np.square(deviations).mean(axis=1))
        return np.maximum(size / self.record.scales.deviation[: self.record.states], LEAST_NOISE)

    @property
    def noise(self) -> np.ndarray:
        return np.minimum(self.bands[0], 1.0)

    @cached_property
    def problem(self) -> ControlProblem:
        # A model that the log leaves in doubt may have bands far wider than the log itself.
        back_off = np.minimum(Z_90 * self.bands[-1], MOST_BACK_OFF)
        goal, scales = self.tracking.settings, self.record.scales
        return ControlProblem.of(goal, self.spec, scales, self.max_change, back_off)

    def observer(self, speed: float) -> Observer:
        """At a speed of 1, a load's drift in one step moves the states about as much as noise."""
        effect = np.abs(self.responses[: self.horizon] / self.noise).max()
        drift = speed / max(effect, 1e-6)
        return kalman_observer(self.linear, self.noise, self.record.actions, drift)

    def controller(self, law: Law, dynamics: StateSpace, speed: float, bridge: int) -> Controller:
        """The observer runs in `dynamics` at that `speed`."""
        record, track = self.record, self.tracking.settings.track
        observer = self.observer(speed)
        lags = observer_lags(self.linear, observer.gain, self.horizon)
        controller = Controller(
            self.spec,
            problem=self.problem,
            dynamics=dynamics,
            observer=observer,
            setpoints=list(track.values()),
            sensors=allowing_logged_rests(
                sensor_profile(record, self.spec, track, lags), record, self.linear, observer.gain
            ),
            actuators=actuator_profile(record, self.spec, self.responses[: self.horizon]),
            max_change=self.max_change,
            bridge_steps=bridge,
            law=stored_law(law),
        )
        controller.law = law
        return controller.to(self.model.device)

    @property
    def _watched(self) -> list[int]:
        limited = [self.spec.states.index(limit.state) for limit in self.tracking.settings.bounds]
        return [*self.tracked, *limited] or list(range(self.record.states))
