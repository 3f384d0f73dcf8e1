"""Error, time beyond limits and actuator travel: as logged, and as the judge expects them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rollcast.actors.limits import Limits
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.setpoints import with_setpoints
from rollcast.off_policy.takeover import Takeover, interval, take_over
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.pid import FILTER, Pid
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.control.tuning import tuned_pid
from rollcast.plant.responses import Estimate
from rollcast.seeds import derive

MOST_ROWS = 6000
MANUAL_ROWS, FEWEST_AUTOMATIC = 20, 300
AS_GOOD = 0.05  # of the PID's cost
SECONDS_PER_HOUR = 3600


class Figure(NamedTuple):
    kind: str  # error, beyond or travel
    name: str
    logged: float | None  # there is no error without a logged setpoint
    policy: Estimate
    pid: Estimate | None = None


class Loop(NamedTuple):
    """In the plant's units. Times are in seconds, or in rows if the log has no period."""

    state: str
    action: str
    gain: float
    integral_time: float
    derivative_time: float
    filter_time: float


@dataclass(frozen=True, eq=False)
class Performance:
    tracking: Tracking
    unlogged: list[str]  # setpoints that were drawn
    policy: Takeover
    pid: Takeover | None = None
    loops: tuple[Loop, ...] = ()

    @cached_property
    def figures(self) -> list[Figure]:
        found, track, takeover = [], self.tracking.settings.track, self.policy
        logged = self._sums(takeover.logged_observation[:, None], takeover.logged_action[:, None])
        runs = [
            dict(self._sums(each.policy_observation, each.policy_action))
            for each in filter(None, (takeover, self.pid))
        ]
        steps = np.isfinite(takeover.logged_action[..., 0]).sum(axis=0).mean()
        for (kind, name), sums in logged:
            estimates = [_estimate(run[kind, name] / steps, sums / steps) for run in runs]
            is_known = kind != "error" or track[name] not in self.unlogged
            found.append(Figure(kind, name, sums.mean() / steps if is_known else None, *estimates))
        return found

    @property
    def is_pid_as_good(self) -> bool:
        if self.pid is None:
            return False
        gains = (self.policy.policy_reward - self.pid.policy_reward).sum(axis=0)
        cost = abs(self.pid.policy_reward.sum(axis=0).mean())
        return bool(gains.mean() <= AS_GOOD * cost)

    def only_trades(self, gain: float) -> bool:
        """Whether the errors go against a `gain` in the goal, which then is the travel's alone."""
        settings, figures = self.tracking.settings, self.figures
        is_breached = any(f.kind == "beyond" and (f.logged or f.policy.value) for f in figures)
        if self.unlogged or settings.expression or is_breached:
            return False
        errors = (figure for figure in figures if figure.kind == "error")
        deviations = self.tracking.deviations
        return (
            gain * sum(((f.logged or 0) - f.policy.value) / deviations[f.name] for f in errors) < 0
        )

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for kind, name, logged, *estimates in self.figures:
            own = found.setdefault(kind, {})[name] = {} if logged is None else {"logged": logged}
            for who, estimate in zip(("policy", "pid"), estimates, strict=True):
                own |= zip((who, f"{who}_low", f"{who}_high"), estimate or (), strict=False)
        loops = {loop.state: dict(list(loop._asdict().items())[1:]) for loop in self.loops}
        return {"control": found} | ({"pid": loops} if loops else {})

    def _sums(self, observation: np.ndarray, action: np.ndarray) -> Iterator[Any]:
        """From [T, E, N, .]: each figure's kind and name, with its sums [E, N] over the steps."""
        settings, spec = self.tracking.settings, self.tracking.spec
        counts = np.isfinite(action[..., 0])
        states = dict(zip(spec.states, np.moveaxis(observation, -1, 0), strict=False))
        for index, name in enumerate(settings.track):
            errors = np.abs(states[name] - self.tracking.setpoints(observation)[..., index])
            yield ("error", name), errors.sum(axis=0, where=counts, dtype=float)
        for limit in settings.bounds:
            is_beyond = limit.side * (states[limit.state] - limit.value) > 0
            yield ("beyond", str(limit)), is_beyond.sum(axis=0, where=counts, dtype=float)
        moves = np.abs(np.diff(action @ Limits(spec).decoder.numpy(), axis=0))
        per_step = SECONDS_PER_HOUR / spec.period_s if spec.period_s else 1
        for index, name in enumerate(spec.action_names):
            yield ("travel", name), per_step * np.nansum(moves[..., index], axis=0, dtype=float)


def measure_performance(
    tracking: Tracking,
    rollouts: Rollouts,
    model: WorldModel,
    judge: WorldModel,
    policy: NetworkActor,
    most_steps: int,
    seed: int,
) -> Performance:
    """Of the policy, and of the PID loops that `policy.kind: pid` would give."""
    rng = np.random.default_rng(derive(seed, "setpoints", 0))
    seen = tracking.view(rollouts, rng)
    run = partial(take_over, with_setpoints(judge, seen.spec), goal=tracking.goal)
    run = partial(run, test=compared_rows(seen), most_steps=most_steps, lead=judge.history)
    found = Performance(tracking, tracking.unlogged(rollouts), run(policy))
    if isinstance(policy, Controller) and isinstance(policy.law, Pid):
        return replace(found, loops=loops_of(policy))
    if seen.spec.is_discrete or not tracking.settings.track:
        return found
    design = Design(tracking, rollouts, model, policy.spec, policy.config.get("max_change", ()))
    pid = tuned_pid(design, Timeline(seen, seen.learnable), 0, rng)
    return replace(found, pid=run(pid), loops=loops_of(pid))


def compared_rows(seen: Rollouts) -> Timeline:
    """The newest rows, but for manual mode, in which the logged controller had no say.

    Training rows count too. They give only setpoints and disturbances, and a test part holds too
    few changes of setpoint to compare on.
    """
    everything = Timeline(seen, np.ones(len(seen), bool))
    moves = np.append(True, np.diff(seen.action[everything.rows], axis=0).any(axis=1))
    still = np.cumsum(moves) - 1
    low, high = np.transpose([(action.low, action.high) for action in seen.spec.actions])
    is_free = ((seen.action > low) & (seen.action < high)).any(axis=1)[everything.rows]
    is_automatic = ~((np.bincount(still)[still] >= MANUAL_ROWS) & is_free)
    has_controller = is_automatic.sum() >= FEWEST_AUTOMATIC and moves[is_automatic].mean() > 0.5
    rows = everything.rows[is_automatic] if has_controller else everything.rows
    return Timeline(seen, np.isin(np.arange(len(seen)), rows[-MOST_ROWS:]))


def loops_of(controller: Controller) -> tuple[Loop, ...]:
    law, spec = controller.law, controller.spec
    assert isinstance(law, Pid)
    deviation, period = law.problem.scales[1], spec.period_s or 1.0
    found = []
    for state, action, gains in zip(law.measured, law.driven, law.config["gains"].T, strict=True):
        gain = gains[0] * deviation[action - len(spec.actions)] / deviation[state]
        times = period * gains[1], period * gains[2], period * gains[2] / FILTER
        found.append(Loop(spec.states[state], spec.action_names[action], gain, *times))
    return tuple(found)


def _estimate(values: np.ndarray, logged: np.ndarray) -> Estimate:
    """Paired with the log, so that it is no wider for one stretch being harder than another."""
    low, high = np.add(interval(values - logged), logged.mean())
    return Estimate(float(values.mean()), max(float(low), 0.0), float(high))
