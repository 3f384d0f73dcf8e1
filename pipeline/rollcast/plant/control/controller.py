"""A control law in service: its observer, bad readings, bumpless transfer and a status."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.base import Rng
from rollcast.actors.limits import Limits
from rollcast.actors.network import NetworkActor
from rollcast.data.columns import as_matrix, names_of
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError, suggest
from rollcast.maths.state_space import advance
from rollcast.plant.control.law import ControlProblem, Law, LawContext, LawInput, constant
from rollcast.plant.control.observer import Observer
from rollcast.plant.system import StateSpace
from rollcast.plugins import kind_of, resolve_kind
from rollcast.storage.state import State

LAWS = {
    "mpc": "rollcast.plant.control.mpc:MpcLaw",
    "pid": "rollcast.plant.control.pid:Pid",
    "gain network": "rollcast.plant.control.imitation:GainNetwork",
    "policy": "rollcast.plant.control.policy:PolicyLaw",
}
STATUSES = ("ok", "outside its data", "bridging", "holding")
NEW, TOLD, RUNNING, HELD = 0.0, 1.0, 2.0, 3.0  # phases; when told, it knows the action alone
# In spans of the logged range: how far beyond it a reading is unusual, and always absurd.
UNUSUAL, ABSURD = 0.25, 10.0
SAME_ACTION = 1e-5  # of its range


class Carry(NamedTuple):
    status: Tensor
    phase: Tensor
    missed: Tensor  # steps in a row with a bad reading
    chosen: Tensor  # the last action
    applied: Tensor  # what became of it
    good: Tensor  # the last good readings
    state: Tensor  # the observer's
    memory: Tensor  # the law's


class Controller(NetworkActor):
    """It gives an action within the limits whatever it is told."""

    is_guarded = True

    def __init__(
        self,
        spec: Spec,
        *,
        frame: Sequence[np.ndarray],
        dynamics: Sequence[np.ndarray],
        observer: Sequence[np.ndarray],
        setpoints: Sequence[float | str],
        ranges: np.ndarray,
        max_change: Sequence[float | None],
        bridge_steps: int,
        law: State,
    ) -> None:
        """`ranges` [2, O] are those of the training rows, and a setpoint's is its state's."""
        parts = {"frame": frame, "dynamics": dynamics, "observer": observer, "law": law}
        rules = {"ranges": ranges, "max_change": max_change, "bridge_steps": bridge_steps}
        super().__init__(spec, **parts, **rules, setpoints=setpoints)
        self.problem, self.dynamics = ControlProblem(*frame), StateSpace(*dynamics)
        kind = resolve_kind(law["kind"], LAWS, Law, "the policy")
        self.law: Law = kind(self.problem, self.dynamics, **law["config"])
        self.limits, self.bridge_steps = Limits(spec, max_change), bridge_steps
        self.hidden, self.readout = map(constant, self.dynamics[:2])
        self.gain, self.start = map(constant, Observer(*observer))
        self.mean, self.deviation = map(constant, self.problem.scales)
        self.measured = len(self.mean) - spec.action_size  # the columns before the setpoints
        self.low, self.high = map(constant, ranges)
        self.admissible = constant(self.problem.admissible_setpoints())
        named = [[name == setpoint for setpoint in setpoints] for name in spec.observed]
        self.to_setpoints = constant(np.reshape(named, (len(named), len(setpoints))))
        self.fixed_setpoints = constant([0 if isinstance(s, str) else s for s in setpoints])
        # A state cannot jump to an unusual value, as an outside input or a setpoint can.
        self.can_jump = constant(np.arange(len(spec.observed)) >= len(spec.states))
        actions, self.plans = len(spec.actions), self.law.plans
        self.sizes = [1, 1, 1, actions, actions, len(spec.observed), self.dynamics.order]
        self.sizes.append(self.law.memory_size)
        self.carry_size = sum(self.sizes)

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
        """One of `STATUSES` for the step that returned `carry`, or a list for several rows."""
        words = [STATUSES[int(number)] for number in np.asarray(carry)[:, 0]]
        return words[0] if len(words) == 1 else words

    def told(self, observation: Tensor, carry: Tensor, applied: Tensor) -> Tensor:
        last, low, high = self._parts(carry), self.limits.low, self.limits.high
        is_sane = (2 * applied - low - high).abs() <= 2 * ABSURD * (high - low)
        phase = last.phase.where((last.phase != NEW) | ~is_sane.all(dim=1, keepdim=True), TOLD)
        applied = applied.where(is_sane, last.applied)
        return torch.cat(last._replace(phase=phase, applied=applied), dim=1)

    def forward(
        self, observation: Tensor, carry: Tensor, rng: Rng = None, forecast: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`forecast` is [steps, outside inputs], with NaN for those that stay as they are."""
        last, count, limits = self._parts(carry), len(self.spec.states), self.limits
        is_fresh, is_new = last.phase != RUNNING, last.phase < RUNNING
        before = last.good.where(~is_new, (self.low + self.high) / 2)
        is_good, is_unusual = self._screen(observation, before, is_new)
        good, is_whole = observation.where(is_good, before), is_good.all(dim=1, keepdim=True)
        missed = torch.where(is_whole, 0.0, last.missed + 1)
        applied = last.applied.where(last.phase != NEW, self._resting_action(good))
        state, seen = self._observe(last.state, good, before, applied, is_good[:, :count], is_fresh)
        is_overridden = (applied - last.chosen).abs() > SAME_ACTION * (limits.high - limits.low)
        is_overridden = (is_overridden | is_fresh) & (last.phase != NEW)
        ahead = self._ahead(seen, forecast)
        more = LawContext(seen, applied, is_overridden, is_fresh, ahead, rng)
        now = self._situation(state, seen, applied, ahead)
        action, memory = self.law(now, last.memory.where(~is_fresh, 0.0), more)
        kept = torch.cat([state, memory], dim=1)
        is_sound = torch.cat([action, kept], dim=1).isfinite().all(dim=1, keepdim=True)
        runs = is_sound & (is_whole | (~is_fresh & (missed <= self.bridge_steps)))
        row = torch.cat([limits.encode(applied), seen], dim=1)
        action = limits.admit(action.where(runs, applied), row)
        status = torch.where(runs, torch.where(is_whole, is_unusual.float(), 2.0), 3.0)
        phase = torch.where(runs, RUNNING, torch.where(is_new, TOLD, HELD))
        parts = status, phase, missed, action, action, good, kept.where(runs, 0.0)
        return action, torch.cat(parts, dim=1)

    def carry_within(self, window: Tensor) -> Tensor:
        return self.carry_after_watching(window)

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        low, high = self.config["ranges"]
        return (low + high) / 2 + (high - low) / 4 * standardised

    def _parts(self, carry: Tensor) -> Carry:
        """A spoilt carry starts anew."""
        carry = carry.where(carry.isfinite().all(dim=1, keepdim=True), 0.0)
        return Carry(*carry.split(self.sizes, dim=1))

    def _screen(self, observation: Tensor, before: Tensor, is_new: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each reading is good [B, O], and whether any lies outside the data [B, 1]."""
        span = self.high - self.low
        beyond = ((2 * observation - self.low - self.high).abs() - span) / (2 * span)
        is_near = (observation - before).abs() <= span
        could_jump = (beyond <= ABSURD) & (is_new | (self.can_jump > 0))
        is_usual = beyond <= UNUSUAL
        return is_usual | is_near | could_jump, ~is_usual.all(dim=1, keepdim=True)

    def _resting_action(self, observation: Tensor) -> Tensor:
        """The one that holds the plant where it is: the log's mean plus the load that it needs."""
        standard = self._standard(observation[:, : self.measured], slice(self.measured))
        last = self.dynamics.order - len(self.spec.states)
        loads = self.start[:, last - self.spec.action_size : last]
        load = standard @ loads[: self.measured] + loads[-1]
        usual = self.mean[self.measured :] + self.deviation[self.measured :] * load
        return self.limits.decode(usual).clamp(self.limits.low, self.limits.high)

    def _observe(
        self,
        state: Tensor,
        observation: Tensor,
        before: Tensor,
        applied: Tensor,
        is_good: Tensor,
        is_fresh: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The observer's next state, and the readings with its prediction for each bad one."""
        count, encoded = len(self.spec.states), self.limits.encode(applied)
        last, row = (
            self._standard(torch.cat([part[:, : self.measured], encoded], dim=1), slice(None))
            for part in (before, observation)
        )
        state, predicted = advance(self.hidden, self.readout, state, last[:, count:])
        state = state + (row[:, :count] - predicted).where(is_good, 0.0) @ self.gain
        expected = self.mean[:count] + self.deviation[:count] * predicted
        steady = row @ self.start[:-1] + self.start[-1]
        bridged = observation[:, :count].where(is_good | is_fresh, expected)
        return steady.where(is_fresh, state), torch.cat([bridged, observation[:, count:]], dim=1)

    def _ahead(self, seen: Tensor, forecast: Tensor | None) -> Tensor | None:
        """[B, steps, O]. The present value stands for one that is not given, or absurd."""
        if forecast is None:
            return None
        rows = torch.nn.functional.pad(forecast, (len(self.spec.states), 0), value=math.nan)
        is_good = self._screen(rows, self.low, self.can_jump > 0)[0]
        return rows.where(is_good, seen[:, None])

    def _situation(
        self, state: Tensor, seen: Tensor, applied: Tensor, ahead: Tensor | None
    ) -> LawInput:
        count = len(self.spec.states)
        rows = seen[:, None] if ahead is None else torch.cat([seen[:, None], ahead], dim=1)
        standard = self._standard(rows[..., : self.measured], slice(self.measured))
        setpoint = (rows if ahead is None else ahead) @ self.to_setpoints + self.fixed_setpoints
        setpoint = self._standard(setpoint, self.problem.tracked.tolist()).clamp(*self.admissible)
        action = self._standard(self.limits.encode(applied), slice(self.measured, None))
        return LawInput(state, standard[:, 0, :count], standard[..., count:], setpoint, action)

    def _standard(self, values: Tensor, columns: slice | list[int]) -> Tensor:
        return (values - self.mean[columns]) / self.deviation[columns]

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
