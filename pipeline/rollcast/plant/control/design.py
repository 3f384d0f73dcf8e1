"""All that a log and its model tell the designer of a controller."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90
from rollcast.plant.control.controller import Controller, stored_law
from rollcast.plant.control.dynamics import dynamics_of
from rollcast.plant.control.law import Law
from rollcast.plant.control.observer import Observer, observer_gain, steady_start
from rollcast.plant.control.pid import paired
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
from rollcast.plant.installed import InstalledLoop, recovered_loops, with_typed_loops
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import measure_responses, settling_time
from rollcast.plant.system import StateSpace
from rollcast.plant.valve import Stiction

POINTS, BAND_STARTS, REGIONS = 300, 20, 3
MIN_HORIZON, MAX_HORIZON = 15, 200  # from the dead time on
MAX_GROWTH = 50.0  # of an unstable plant's forecast
STIRRED = 0.01  # as a share of a step response's peak
MIN_NOISE, MAX_BACK_OFF = 1e-3, 2.0
DRAWN_PLANTS = 4
MIN_PRESENT_ROWS = 600
MAX_MARGIN = 1.0  # beyond which not even the sign of an action's effect is sure
AUTOMATIC = 0.25  # the least share of rows in which a controller moves its actions


def is_automatic(moves: np.ndarray) -> np.ndarray:
    """[N, A] -> [A]: whether a controller made them, and no operator."""
    return np.mean(moves != 0, axis=0) > AUTOMATIC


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
        self.log = PlantLog(rollouts)
        self.log.clean.require_positions(model.history)
        self.findings = model.findings if isinstance(model, ProcessModel) else None
        scales = model.standard if isinstance(model, StateSpaceModel | ProcessModel) else None
        self.record = record = self.log.record(model.history, scales)
        self.positions = record.positions[:: 1 + len(record) // POINTS]
        self.dynamics, self.states = dynamics_of(model, record, self.positions)
        self.inputs = record.values[self.positions, record.states :]
        self.linear = self.dynamics.linearised(self.states, self.inputs)
        self.tracked = np.array([*map(limited.states.index, tracking.settings.track)], int)
        self._gains: dict[tuple[float, float, int], np.ndarray] = {}

    @cached_property
    def plausible_plants(self) -> list[StateSpace]:
        """The model, and then draws from its covariance or the ends of a nonlinear one's range."""
        model = self.model
        if isinstance(model, ProcessModel):
            drawn = model.findings.drawn(DRAWN_PLANTS, seed=0)
            return [model.nominal, *map(model.realised, drawn)]
        if self.dynamics.is_linear:
            return [self.linear]
        levels = self.record.values[self.positions, : self.record.states][:, self.tracked]
        low, *_, high = np.array_split(levels.sum(axis=1).argsort(), min(REGIONS, len(levels)))
        ends = (self.dynamics.linearised(self.states[e], self.inputs[e]) for e in (low, high))
        return [self.linear, *ends]

    @property
    def former_plants(self) -> list[StateSpace]:
        """As it was before it changed, since it may change back."""
        model = self.model
        if isinstance(model, ProcessModel) and model.findings.first_row:
            return [model.realised(model.findings.former)]
        return []

    @property
    def present_positions(self) -> np.ndarray:
        """Those of the record that show the plant as it is now, or nearly so."""
        rows = self.record.timeline.rows
        count = (rows >= (self.findings.first_row if self.findings else 0)).sum()
        return np.arange(len(rows))[-max(count, MIN_PRESENT_ROWS) :]

    @property
    def valves(self) -> Stiction:
        actions = self.record.actions
        return Stiction(
            *self.findings.valves[-actions:].T if self.findings else np.zeros((2, actions))
        )

    @cached_property
    def spacing(self) -> np.ndarray:
        """[S]: the rows from one of a sensor's samples to the next."""
        return np.array([round(r.spacing) if r.kind == "sampled" else 1 for r in self.log.readings])

    @cached_property
    def responses(self) -> np.ndarray:
        """[steps, A, S] after a step in each action, for as long as a forecast makes sense."""
        steps = np.log(MAX_GROWTH) / np.log(max(float(self.linear.spectral_radius), 1 + 1e-9))
        steps = int(np.clip(steps, MIN_HORIZON, 2 * MAX_HORIZON + self.model.history))
        return self.linear.step_response(steps)[:, -self.record.actions :]

    @cached_property
    def dead_times(self) -> np.ndarray:
        """[A]: the steps before the state that an action moves most has gone a tenth of its way."""
        sizes = np.abs(self.responses[: self.horizon, :, self._watched])
        sizes = sizes[:, np.arange(sizes.shape[1]), sizes.max(axis=0).argmax(axis=1)]
        return np.argmax(sizes >= 3 * STIRRED * sizes.max(axis=0), axis=0)

    @cached_property
    def dead_steps(self) -> int:
        """Before the slowest of the tracked and limited states stirs."""
        sizes = np.abs(self.responses[: MIN_HORIZON + self.model.history, :, self._watched]).max(
            axis=1
        )
        return int(np.argmax(sizes >= STIRRED * sizes.max(axis=0), axis=0).max())

    @cached_property
    def horizon(self) -> int:
        """The settling time of the responses that matter."""
        curves = self.responses[:, :, self._watched]
        peaks = np.abs(curves).max(axis=0)
        settling = max(map(settling_time, curves[:, peaks >= peaks.max(axis=0) / 3].T))
        return self.dead_steps + int(np.clip(settling - self.dead_steps, MIN_HORIZON, MAX_HORIZON))

    @cached_property
    def margins(self) -> np.ndarray:
        """[A]: how far an action's main effect may be off, as a share of it, with 95% confidence.

        It is taken over the first rows of the response, which decide whether a loop is stable.
        """
        spec, states = self.spec, np.array(self.spec.states)[self._watched]
        responses = measure_responses(self.model, self.record, [self.horizon])
        deviations = dict(zip(spec.states, self.record.scales.deviation, strict=False))
        margins = np.full(self.record.actions, np.inf)
        for name in spec.action_names:
            place = self.tracking.plant.input_columns[name]
            own = slice(place.start - self.record.columns, place.stop - self.record.columns or None)
            steps = 3 * self.dead_times[own].max() + MIN_HORIZON
            sizes = [
                np.linalg.norm([r.curve[:steps], r.margin[:steps]], axis=1) / deviations[r.state]
                for r in responses
                if r.input == name and r.state in states and not r.gap
            ]
            effect, margin = np.nan_to_num(max(sizes, key=lambda pair: pair[0], default=(0, 0)))
            margins[own] = margin / effect if effect else np.inf
        return np.minimum(margins, MAX_MARGIN)

    @property
    def is_known(self) -> np.ndarray:
        """[A]: whether the log shows enough of an action's effect to move it."""
        return self.margins < MAX_MARGIN

    @cached_property
    def pairs(self) -> np.ndarray:
        """[2, loops]: each loop's place among the tracked states, and its action."""
        return paired(self.responses[: self.horizon][-1][:, self.tracked].T)

    @property
    def knows_every_loop(self) -> bool:
        """Whether the model shows how to steer each tracked state, and what each loop moves."""
        effects = self.responses[: self.horizon, :, self.tracked][:, self.is_known]
        driven = [loop.action for loop in self.installed.values()]
        # Under feedback alone, every fit may agree on a wrong effect.
        is_excited = any(loop.is_excited for loop in self.installed.values()) or not driven
        is_shown = effects.any(axis=(0, 1)).all() and self.is_known[driven].all()
        return bool(is_excited and is_shown and not any(self.refutations()))

    def refutations(self) -> Iterator[str]:
        """Why no design may rest on the model, however well it forecasts."""
        if any(self._acts_wrongly(*pair) for pair in self.recovered.items()):
            yield (
                "A loop that held the plant in the log would run away in the model, so a gain has "
                "the wrong sign. Run a plant test."
            )
        for state in self.tracked:
            if not self.findings and (readings := self.log.readings[state]).are_rare:
                yield (
                    f"The log has a reading of {self.spec.states[state]} only every "
                    f"{readings.spacing:.0f} rows, and the model has taken the rows in between for "
                    "readings too. Log it more often, or let model.kind auto try a process model."
                )

    @cached_property
    def recovered(self) -> dict[int, InstalledLoop]:
        """By the place among the tracked states, for each whose loop the log shows."""
        found = recovered_loops(self.log, self.record, self.tracking.settings.track)
        # One that acts the wrong way may be the plant read backwards, which follows no setpoint.
        return {
            place: loop
            for place, loop in found.items()
            if loop.follows_setpoint or not self._acts_wrongly(place, loop)
        }

    @cached_property
    def installed(self) -> dict[int, InstalledLoop]:
        """Likewise, with those that the user has typed."""
        goal = self.tracking.settings
        return with_typed_loops(self.recovered, goal, self.record, self._known_effects)

    @property
    def has_installed_loops(self) -> bool:
        """Whether they could serve the whole goal, with an action of its own for each setpoint."""
        actions = {loop.action for loop in self.installed.values()}
        is_limited_otherwise = {*self.problem.limited} - {*self.tracked}
        is_plain = not (is_limited_otherwise or self.tracking.settings.expression)
        return is_plain and len(actions) == len(self.tracked) > 0

    @property
    def would_open_a_loop(self) -> bool:
        """Whether the log shows that loops ran, but neither them nor enough of the plant.

        Any design would then put a guess, or an action at rest, in the place of a working loop.
        """
        logged, names = self.log.rollouts.setpoints, self.tracking.settings.setpoint_names
        is_driven = is_automatic(np.diff(self.record.values[:, -self.record.actions :], axis=0))
        if not (names and {*names} <= {*logged} and is_driven.any()) or self.has_installed_loops:
            return False
        is_dropped = not self.is_known[is_driven].all()
        if any(np.ptp(logged[name]) for name in names):
            is_short = is_dropped and bool(self.is_known.sum() < len(self.tracked))
            return is_short or any(self.refutations())
        return is_dropped or not self.knows_every_loop

    @property
    def installed_loops(self) -> tuple[np.ndarray, np.ndarray]:
        """Their pairs and their gains, as `Pid` takes them."""
        pairs = np.array([(loop, own.action) for loop, own in self.installed.items()]).T
        return pairs, np.array([own.gains for own in self.installed.values()]).T

    @cached_property
    def bands(self) -> np.ndarray:
        """[steps, S]: the forecast's standard deviations, until an action can answer an error."""
        starts = self.positions[:: 1 + len(self.positions) // BAND_STARTS]
        plan = self.record.timeline.plan(starts, self.model.history, self.dead_steps + 2)
        deviations = self.model.open_loop(*plan, particles=64)[1].astype(float)
        size = np.sqrt(np.square(deviations).mean(axis=1))
        return np.maximum(size / self.record.scales.deviation[: self.record.states], MIN_NOISE)

    @property
    def noise(self) -> np.ndarray:
        return np.minimum(self.bands[0], 1.0)

    @cached_property
    def problem(self) -> ControlProblem:
        # A model that the log leaves in doubt may have bands far wider than the log itself.
        back_off = np.minimum(Z_90 * self.bands[-1], MAX_BACK_OFF)
        goal, scales = self.tracking.settings, self.record.scales
        return ControlProblem.of(goal, self.spec, scales, self.max_change, back_off)

    @cached_property
    def start(self) -> np.ndarray:
        return steady_start(self.linear, self.record.actions)

    def observer_gain(self, speeds: np.ndarray, bias_shares: np.ndarray) -> np.ndarray:
        """Each reading's row comes from the Kalman gain for its own speed, share and spacing.

        At a speed of 1, a load's drift in one step moves the states about as much as noise.
        """
        effects = np.abs(self.responses[: self.horizon] / self.noise).max(axis=(0, 2))
        loads = np.divide(1, effects, out=0 * effects, where=effects > 1e-6)
        keys = list(zip(speeds.tolist(), bias_shares.tolist(), self.spacing.tolist(), strict=True))
        for speed, share, spacing in {*keys} - self._gains.keys():
            drift = speed * np.append(loads, share * self.noise)
            self._gains[speed, share, spacing] = observer_gain(
                self.linear, self.noise, drift, spacing
            )
        return np.stack([self._gains[key][state] for state, key in enumerate(keys)])

    def controller(
        self, law: Law, dynamics: StateSpace, bridge: int, gain: np.ndarray | None = None
    ) -> Controller:
        """The observer runs in `dynamics`. Without a `gain`, it only bridges bad readings."""
        record, track, ones = self.record, self.tracking.settings.track, np.ones(self.record.states)
        observer = Observer(
            self.observer_gain(ones, ones / 10) if gain is None else gain, self.start
        )
        periods = dict(zip(self.spec.states, self.log.periods, strict=True))
        lags = observer_lags(self.linear, observer.gain, self.horizon)
        controller = Controller(
            self.spec,
            problem=self.problem,
            dynamics=dynamics,
            observer=observer,
            setpoints=list(track.values()),
            sensors=allowing_logged_rests(
                sensor_profile(record, self.log.ranges, self.spec, track, lags, periods),
                record,
                self.linear,
                observer.gain,
            ),
            actuators=actuator_profile(record, self.spec, self.responses[: self.horizon]),
            max_change=self.max_change,
            bridge_steps=bridge,
            law=stored_law(law),
        )
        controller.law = law
        return controller.to(self.model.device)

    def _acts_wrongly(self, place: int, loop: InstalledLoop) -> bool:
        return bool(loop.gains[0] * self._known_effects[loop.action, place] < 0)

    @property
    def _known_effects(self) -> np.ndarray:
        """[A, tracked], at the horizon."""
        return self.responses[: self.horizon][-1][:, self.tracked] * self.is_known[:, None]

    @property
    def _watched(self) -> list[int]:
        limited = [self.spec.states.index(limit.state) for limit in self.tracking.settings.bounds]
        return [*self.tracked, *limited] or list(range(self.record.states))
