"""A control law in service, between the guards on its readings and on its actions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.base import Rng
from rollcast.actors.limits import constant
from rollcast.actors.network import NetworkActor
from rollcast.data.columns import as_matrix, names_of
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError, suggest
from rollcast.plant.control.actuators import IGNORED_MOVES, ActuatorGuard, ActuatorMemory
from rollcast.plant.control.estimator import Estimator
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.objectives import Objectives
from rollcast.plant.control.observer import Observer
from rollcast.plant.control.operation import Operation, known_names, with_limits, with_ranges
from rollcast.plant.control.problem import ControlProblem
from rollcast.plant.control.profiles import NEVER, ActuatorProfile
from rollcast.plant.control.sensors import Screened, SensorGuard, SensorMemory
from rollcast.plant.control.status import ActionFindings, ReadingFindings, Status, statuses
from rollcast.plant.system import StateSpace
from rollcast.plugins import kind_of, resolve_kind
from rollcast.storage.state import State

LAWS = {
    "mpc": "rollcast.plant.control.mpc:MpcLaw",
    "pid": "rollcast.plant.control.pid:Pid",
    "gain network": "rollcast.plant.control.imitation:GainNetwork",
    "policy": "rollcast.plant.control.policy:PolicyLaw",
}
NEW, TOLD, RUNNING = 0.0, 1.0, 2.0  # phases; when told, it knows the action but not the state
UNDER_WAY = 0.05  # of a step of bridging, since an action held in mid-move would overshoot far


class Carry(NamedTuple):
    statuses: Tensor  # its own, the readings' and the actions'; exported code reads them here
    phase: Tensor
    missed: Tensor  # for each reading, the steps since a good one
    sensors: Tensor
    actuators: Tensor
    state: Tensor  # the observer's
    memory: Tensor  # the law's


class Controller(NetworkActor):
    """It gives a safe action whatever it is told."""

    is_guarded = True
    max_ignored: float = IGNORED_MOVES

    def __init__(
        self,
        spec: Spec,
        *,
        problem: Sequence[np.ndarray],
        dynamics: Sequence[np.ndarray],
        observer: Sequence[np.ndarray],
        law: State,
        setpoints: Sequence[float | str],
        sensors: Sequence[np.ndarray],
        actuators: Sequence[np.ndarray],
        max_change: Sequence[float | None],
        bridge_steps: int,
        off: Sequence[str] = (),
        manual: Sequence[str] = (),
    ) -> None:
        parts = {"problem": problem, "dynamics": dynamics, "observer": observer, "law": law}
        guards = {"sensors": sensors, "actuators": actuators, "bridge_steps": bridge_steps}
        rules = {"setpoints": setpoints, "max_change": max_change, "off": off, "manual": manual}
        super().__init__(spec, **parts, **guards, **rules)
        self.problem, self.dynamics = ControlProblem(*problem), StateSpace(*dynamics)
        kind = resolve_kind(law["kind"], LAWS, Law, "the policy")
        self.law: Law = kind(self.problem, self.dynamics, **law["config"])
        self.estimator = Estimator(self.problem, self.dynamics, Observer(*observer))
        self.sensors = SensorGuard(sensors, len(spec.states))
        self.actuators = ActuatorGuard(actuators, spec, max_change)
        steering = self.law.steering(ActuatorProfile(*actuators).effects)
        self.objectives = Objectives(self.problem, spec, setpoints, steering)
        self.limits, self.bridge_steps = self.actuators.limits, bridge_steps
        self.plans, self.signals = self.law.plans, (*spec.observed, *spec.action_names)
        operation = Operation.of(self.problem, spec, off, manual)
        self.operation = constant(np.concatenate(operation)[None])
        edges = [*accumulate(map(len, operation), initial=0)]
        self.operation_places = Operation(*map(slice, edges, edges[1:]))
        self.sizes = [1 + len(self.signals), 1, len(spec.observed), self.sensors.memory_size]
        self.sizes += [self.actuators.memory_size, self.dynamics.order, self.law.memory_size]
        self.carry_size = sum(self.sizes)

    @property
    def device(self) -> torch.device:
        """Without a search through all its modules, at every step."""
        return self.operation.device

    @property
    def logged_ranges(self) -> dict[str, np.ndarray]:
        """The ranges that are only the log's, since none was given for those actions."""
        logged = ActuatorProfile(*self.config["actuators"]).logged_ends.T
        pairs = zip(self.spec.actions, logged, strict=True)
        return {a.name: ends for a, ends in pairs if (a.low, a.high) == tuple(ends)}

    def act(
        self,
        observation: Any,
        carry: np.ndarray | None = None,
        forecast: Any = None,
        *,
        applied: Any = None,
    ) -> tuple[Any, np.ndarray]:
        """As for any policy, but a reading may be missing, NaN or absurd.

        `forecast` holds any of the setpoints and outside inputs for the rows to come.
        """
        if carry is not None and isinstance(observation, Mapping) and not self.spec.parts:
            observation = {name: _readings(observation.get(name)) for name in self.spec.observed}
        more = {} if forecast is None else {"forecast": self._forecast(forecast)}
        return self._act(observation, carry, applied, **more)

    def status(self, carry: np.ndarray) -> Any:
        """A word for the step that returned `carry`, or a list of them for several rows."""
        words = [str(Status(int(number))) for number in np.asarray(carry)[:, 0]]
        return words[0] if len(words) == 1 else words

    def signal_status(self, carry: np.ndarray) -> Any:
        """Likewise, but a word for each reading and each action, by its name."""
        rows = [
            {
                name: str(Status(int(number)))
                for name, number in zip(self.signals, row, strict=False)
            }
            for row in np.asarray(carry)[:, 1:]
        ]
        return rows[0] if len(rows) == 1 else rows

    def adjusted(
        self,
        *,
        limits: str | Iterable[str] = (),
        ranges: Mapping[str, Iterable[float]] = {},
        off: str | Iterable[str] | None = None,
        manual: str | Iterable[str] | None = None,
    ) -> "Controller":
        """A copy with these limits and ranges moved. It goes on from this one's carry.

        `off` lists all the states whose setpoints are to be off, and `manual` all the actions that
        are left to the operator.
        """
        if (limits or off) and not self.law.is_adjustable:
            raise RollcastError(
                "this policy has learned its limits and setpoints, so it cannot change them. "
                "Change reward.limits or reward.track and run again, or use policy.kind mpc."
            )
        spec = with_ranges(self.spec, ranges)
        config: State = self.config | {"problem": with_limits(self.problem, spec, limits)}
        profile = ActuatorProfile(*config["actuators"])
        ends = np.where(np.isin(spec.action_names, list(ranges)), NEVER, profile.logged_ends)
        config["actuators"] = profile._replace(logged_ends=ends)
        tracked = [spec.states[state] for state in self.problem.tracked]
        for key, names, known in (("off", off, tracked), ("manual", manual, spec.action_names)):
            if names is not None:
                config[key] = known_names(key, names, known)
        copy = Controller(spec, **config)
        copy.load_state_dict(self.state_dict())
        return copy.requires_grad_(False).to(self.device)

    def advisory(self) -> "Controller":
        """A copy for when no action is applied. It plans with them all, as if it took over now."""
        copy = self.adjusted()
        copy.max_ignored = math.inf
        return copy

    def told(
        self, observation: Tensor, carry: Tensor, applied: Tensor, operation: Tensor | None = None
    ) -> Tensor:
        last, wanted = self._parts(carry), self._operation(operation)
        moves = self.actuators.parts(last.actuators)
        is_credible = self.actuators.is_credible(applied, wanted.low, wanted.high)
        is_told = (last.phase == NEW) & is_credible.all(dim=1, keepdim=True)
        moves = moves._replace(applied=applied.where(is_credible, moves.applied))
        changes = {"phase": last.phase.where(~is_told, TOLD), "actuators": torch.cat(moves, dim=1)}
        return torch.cat(last._replace(**changes), dim=1)

    def forward(
        self,
        observation: Tensor,
        carry: Tensor,
        rng: Rng = None,
        forecast: Tensor | None = None,
        operation: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`forecast` is [steps, outside inputs], with NaN for those that stay as they are."""
        last, wanted = self._parts(carry), self._operation(operation)
        actuators, objectives, count = self.actuators, self.objectives, len(self.spec.states)
        moves, is_fresh = actuators.parts(last.actuators), last.phase != RUNNING
        screened, sensed, seen, state, applied = self._observe(observation, last, moves, wanted)

        ahead = self._ahead(seen, forecast)
        setpoints = objectives.setpoints(seen[:, None] if ahead is None else ahead)
        setpoints = self.sensors.turned(setpoints, seen[:, None, :count])
        tolerance, is_known = self.sensors.profile.tolerance[:count], sensed.is_known > 0
        standing = objectives.standing(seen[:, :count], setpoints[:, 0], wanted, tolerance)
        pace = self._for_readings(torch.where(standing.is_astray, UNDER_WAY, 1.0), 1.0)
        missed = torch.where(screened.is_good, 0.0, last.missed + pace)
        is_lost = (missed > self.bridge_steps) | ~is_known
        remaining = objectives.remaining(is_lost[:, :count], is_known, wanted)

        is_declared, ignored = wanted.manual > 0, actuators.ignored_moves(moves)
        is_kept, is_ignored = remaining.is_held | is_declared, ignored >= self.max_ignored
        is_overridden = (actuators.is_overridden(moves) | is_fresh) & (last.phase != NEW)
        low, high = actuators.reach(applied, wanted.low, wanted.high, is_kept, is_overridden)
        bounds = objectives.bounds(remaining, *map(self._standard_action, (low, high)))
        now = self._law_input(state, seen, applied, ahead, objectives.aims(setpoints, remaining))
        is_overridden = is_overridden | (moves.was_kept > 0)
        more = LawContext(bounds, seen, applied, is_overridden, is_ignored, is_fresh, ahead, rng)
        action, memory = self.law(now, last.memory.where(~is_fresh, 0.0), more)

        kept = torch.cat([state, memory], dim=1)
        is_sound = torch.cat([action, kept], dim=1).isfinite().all(dim=1, keepdim=True)
        runs = is_sound & ~remaining.is_blind
        action = actuators.admit(action.where(runs, applied), applied, low, high)
        is_needed = objectives.steers(
            (standing.is_astray | standing.is_beyond) & ~is_lost[:, :count]
        )
        pinned = actuators.pinned_rows(moves, action, wanted.low, wanted.high, is_needed)
        moves = ActuatorMemory(action, action, applied, is_kept.float(), ignored, pinned)

        is_beyond, is_off = (
            self._for_readings(part.float(), 0.0) > 0 for part in (standing.is_beyond, wanted.off)
        )
        is_unusual = objectives.is_unusual(self.sensors.beyond(seen), seen > self.sensors.middle)
        is_held, is_pinned = remaining.is_held | ~runs, pinned > actuators.settling
        words = statuses(
            ReadingFindings(screened.fault, is_lost, is_beyond, is_unusual, is_off),
            ActionFindings(is_declared, is_ignored, is_held, is_pinned),
        )
        parts = words, torch.where(runs, RUNNING, TOLD), missed, *sensed, *moves
        return action, torch.cat([*parts, kept.where(runs, 0.0)], dim=1)

    def carry_within(self, window: Tensor) -> Tensor:
        return self.carry_after_watching(window)

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        low, high = self.config["sensors"][:2]
        return (low + high) / 2 + (high - low) / 4 * standardised

    def _parts(self, carry: Tensor) -> Carry:
        """A spoilt carry starts anew."""
        carry = carry.where(carry.isfinite().all(dim=1, keepdim=True), 0.0)
        return Carry(*carry.split(self.sizes, dim=1))

    def _operation(self, given: Tensor | None) -> Operation:
        """A value that is no number, or a range with its ends crossed, stays as it was built."""
        built = Operation(*(self.operation[:, place] for place in self.operation_places))
        if given is None:
            return built
        given = given.where(given.isfinite(), self.operation)
        wanted = Operation(*(given[:, place] for place in self.operation_places))
        is_range = wanted.low <= wanted.high
        low, high = wanted.low.where(is_range, built.low), wanted.high.where(is_range, built.high)
        wanted = wanted._replace(low=low, high=high)
        return (
            wanted
            if self.law.is_adjustable
            else wanted._replace(limits=built.limits, off=built.off)
        )

    def _observe(
        self, observation: Tensor, last: Carry, moves: ActuatorMemory, wanted: Operation
    ) -> tuple[Screened, SensorMemory, Tensor, Tensor, Tensor]:
        """And the readings with a stand-in for each bad one, the state and the applied action."""
        estimator, limits, is_fresh = self.estimator, self.limits, last.phase != RUNNING
        before = self.sensors.parts(last.sensors)
        state, predicted = estimator.predict(last.state, before.good, limits.encode(moves.applied))
        expected = torch.cat([predicted, before.good[:, predicted.shape[1] :]], dim=1)
        expected = before.good.where(is_fresh, expected)
        is_driven = self.objectives.is_steered((moves.ignored == 0) & (wanted.manual <= 0))
        is_driven = self._for_readings(is_driven.float(), 0.0) > 0
        screened, sensed = self.sensors(observation, before, expected, is_driven)
        seen = screened.good.where(screened.is_good, expected)
        resting = limits.decode(estimator.resting_action(seen)).clamp(wanted.low, wanted.high)
        applied = moves.applied.where(last.phase != NEW, resting)
        is_back = (last.missed > self.bridge_steps) | (before.is_known == 0)
        state = estimator.correct(state, screened.innovation, is_back | screened.has_jumped)
        state = estimator.steady_state(seen, limits.encode(applied)).where(is_fresh, state)
        return screened, sensed, seen, state, applied

    def _for_readings(self, of_states: Tensor, value: float) -> Tensor:
        others = len(self.spec.observed) - len(self.spec.states)
        return torch.nn.functional.pad(of_states, (0, others), value=value)

    def _ahead(self, seen: Tensor, forecast: Tensor | None) -> Tensor | None:
        """[B, steps, O]. The present value stands for one that is not given, or absurd."""
        if forecast is None:
            return None
        rows = torch.nn.functional.pad(forecast, (len(self.spec.states), 0), value=math.nan)
        return self.sensors.turned(rows, seen[:, None]).where(
            self.sensors.is_credible(rows), seen[:, None]
        )

    def _law_input(
        self, state: Tensor, seen: Tensor, applied: Tensor, ahead: Tensor | None, aims: Tensor
    ) -> LawInput:
        count, measured = len(self.spec.states), self.estimator.measured
        rows = seen[:, None] if ahead is None else torch.cat([seen[:, None], ahead], dim=1)
        standard = self.estimator.standard(rows[..., :measured], slice(measured))
        action = self._standard_action(applied)
        return LawInput(state, standard[:, 0, :count], standard[..., count:], aims, action)

    def _standard_action(self, action: Tensor) -> Tensor:
        columns = slice(self.estimator.measured, None)
        return self.estimator.standard(self.limits.encode(action), columns)

    def _forecast(self, forecast: Any) -> Tensor:
        outside, given = self.spec.outside, names_of(forecast)
        if not outside:
            raise RollcastError("forecast: this policy has no setpoints or outside inputs.")
        for name in given or ():
            if name not in outside and isinstance(forecast, Mapping):
                raise RollcastError(
                    f"forecast: there is no input {name!r}. {suggest(name, outside)}"
                )
        names = [name for name in outside if given is None or name in given] or list(outside)
        columns = torch.from_numpy(as_matrix(forecast, names, "forecast"))
        rows = torch.full((len(columns), len(outside)), math.nan)
        rows[:, [outside.index(name) for name in names]] = columns
        return rows.to(self.device)


def stored_law(law: Law) -> State:
    return {"kind": kind_of(law, LAWS), "config": law.config}


def _readings(value: Any) -> Any:
    """Whatever is no number, such as a historian's "Bad", is a missing reading."""
    try:
        return np.asarray(value, np.float32)
    except (TypeError, ValueError):
        return math.nan
