"""Error, time beyond limits, running costs and travel: as logged, and as the judge expects them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from rollcast.actors.limits import Limits
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.goals.formula import Formula
from rollcast.models.base import WorldModel
from rollcast.models.setpoints import with_setpoints
from rollcast.off_policy.interval import interval
from rollcast.off_policy.manual import automatic_rows
from rollcast.off_policy.rollout import Counterfactual, Replay, Run
from rollcast.plant.control.actuators import SAME
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.pid import Pid, loops_in_units
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.control.tuning import tuned_pid
from rollcast.plant.log import PlantLog
from rollcast.plant.pid_forms import PidLoop
from rollcast.plant.responses import Estimate
from rollcast.seeds import derive
from rollcast.settings.expression import terms_of

PID_SHORTFALL = 0.05  # of its cost, up to which a PID is advised in place of the policy
MAX_ADVISED_MARGIN = 0.6  # no gains are advised from a model whose effects may be off by more
SECONDS_PER_HOUR = 3600
# A controller moves to its own operating point anew in each stretch, and on the plant only once.
# It is given this share of a stretch for that, which the running costs leave out.
LASTING, TAKEOVER = ("cost", "benefit"), 0.25


class Figure(NamedTuple):
    kind: str  # error, beyond, cost, benefit, range or travel
    name: str
    logged: float | None  # there is no error without a logged setpoint
    policy: Estimate
    pid: Estimate | None = None

    @property
    def is_share(self) -> bool:
        """Of the time."""
        return self.kind in ("beyond", "range")


@dataclass(frozen=True, eq=False)
class Performance:
    tracking: Tracking
    unlogged: list[str]  # setpoints that were drawn
    policy: Counterfactual
    logged_ranges: dict[str, np.ndarray]  # of the actions that were given no range
    pid: Counterfactual | None = None
    loops: tuple[PidLoop, ...] = ()
    former: Counterfactual | None = None  # under the controller from before the newest log
    keeps_installed: bool = False  # the policy is the PID that made the log
    design: Design | None = None  # if there could be loops
    retuned: Controller | None = None  # the PID that is advised

    @cached_property
    def figures(self) -> list[Figure]:
        found, track, logged = [], self.tracking.settings.track, self.policy.logged
        runs = [each.policy for each in (self.policy, self.pid) if each]
        whole, settled = ([self._means(run, at) for run in (logged, *runs)] for at in (0, TAKEOVER))
        for (kind, name), means in whole[0].items():
            before, *after = (own[kind, name] for own in (settled if kind in LASTING else whole))
            estimates = [_estimate(values, before, means.mean()) for values in after]
            is_known = kind != "error" or track[name] not in self.unlogged
            found.append(Figure(kind, name, means.mean() if is_known else None, *estimates))
        return found

    @property
    def is_retuning(self) -> bool:
        """Whether the policy is itself the retuned PID."""
        return bool(self.loops and not self.pid)

    @property
    def is_model_vague(self) -> bool:
        """Too much so to advise gains, or to vouch for the installed ones."""
        if not (design := self.design):
            return False
        is_unexcited = self.keeps_installed and not design.knows_every_loop
        is_wide = design.margins[design.pairs[1]].max() > MAX_ADVISED_MARGIN
        return bool(is_unexcited or is_wide or any(design.refutations()))

    @property
    def is_pid_as_good(self) -> bool:
        if self.pid is None:
            return False
        policy, pid = self.policy.policy.returns.mean(), self.pid.policy.returns.mean()
        return bool(policy - pid <= PID_SHORTFALL * abs(pid))

    @property
    def error_gains(self) -> np.ndarray:
        """[E, N]: the part of the policy's gain that lies in the tracking errors."""
        deviations = self.tracking.deviations
        return self._saved("error", {n: 1 / deviations[n] for n in self.tracking.settings.track})

    @property
    def error_cost(self) -> float:
        """What the policy's tracking errors cost in a stretch."""
        sums, deviations = self._sums(self.policy.policy), self.tracking.deviations
        return sum(sums["error", n].mean() / deviations[n] for n in self.tracking.settings.track)

    @property
    def gains_but_travel(self) -> np.ndarray:
        """[E, N]: the part that lies in the errors, the limits and the user's own reward."""
        costs = {name: cost / self._per_step for name, cost in self.tracking.move_costs.items()}
        return self.policy.gains - self._saved("travel", costs)

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for kind, name, logged, *estimates in self.figures:
            own = found.setdefault(kind, {})[name] = {} if logged is None else {"logged": logged}
            for who, estimate in zip(("policy", "pid"), estimates, strict=True):
                values = zip((who, f"{who}_low", f"{who}_high"), estimate or (), strict=False)
                own |= {key: value for key, value in values if np.isfinite(value)}
        loops = {loop.state: dict(list(loop._asdict().items())[1:]) for loop in self.loops}
        return {"control": found} | ({"pid": loops} if loops else {})

    @property
    def _per_step(self) -> float:
        """Travel is given for an hour, if the log has a period."""
        period = self.tracking.spec.period_s
        return SECONDS_PER_HOUR / period if period else 1

    def _saved(self, kind: str, costs: dict[str, float]) -> np.ndarray:
        logged, policy = self._sums(self.policy.logged), self._sums(self.policy.policy)
        saved = (cost * (logged[kind, name] - policy[kind, name]) for name, cost in costs.items())
        return sum(saved, np.zeros_like(self.policy.gains))

    def _means(self, run: Run, skipped: float) -> dict[tuple[str, str], np.ndarray]:
        """Like `_sums`, but for a step, and without the takeover's travel or that first share."""
        first = int(skipped * len(run.action))
        steps = self.policy.logged.is_running[first:].sum(axis=0).mean()
        sums = self._sums(Run(*(part[first:] for part in run)))
        for name, takeover in self._takeovers(run).items() if not first else ():
            sums["travel", name] = np.maximum(sums["travel", name] - takeover, 0)
        return {figure: values / steps for figure, values in sums.items()}

    def _takeovers(self, run: Run) -> dict[str, np.ndarray]:
        """By action, the travel [E, N] that only took it from the logged level to its own."""
        spec, end = self.tracking.spec, max(int(TAKEOVER * len(run.action)), 1)
        decoder = Limits(spec).decoder.numpy()
        own, logged = (each.action[:end] @ decoder for each in (run, self.policy.logged))
        shift = np.abs(np.nan_to_num(own - logged)[end // 2 :].mean(axis=0))
        moved = np.minimum(shift, np.nansum(np.abs(np.diff(own, axis=0)), axis=0))
        return {name: self._per_step * moved[..., i] for i, name in enumerate(spec.action_names)}

    def _sums(self, run: Run) -> dict[tuple[str, str], np.ndarray]:
        """By each figure's kind and name, its sums [E, N] over the steps."""
        settings, spec = self.tracking.settings, self.tracking.spec
        total = partial(np.sum, axis=0, where=run.is_running, dtype=float)
        states = dict(zip(spec.states, np.moveaxis(run.observation, -1, 0), strict=False))
        setpoints = self.tracking.setpoints(run.observation) if settings.track else np.empty(0)
        sums = {
            ("error", name): total(np.abs(states[name] - setpoints[..., index]))
            for index, name in enumerate(settings.track)
        }
        for limit in settings.bounds:
            sums["beyond", str(limit)] = total(limit.side * (states[limit.state] - limit.value) > 0)
        actions = run.action @ Limits(spec).decoder.numpy()
        for term, factor in terms_of(settings.expression or "0").items():
            values = _values_of(Formula(term, spec), run)
            sums["cost" if factor < 0 else "benefit", term] = total(values)
        for name, ends in self.logged_ranges.items():
            distance = np.abs(actions[..., spec.action_names.index(name), None] - ends).min(axis=-1)
            sums["range", name] = total(distance <= SAME * np.ptp(ends))
        moves = np.abs(np.diff(actions, axis=0))
        travels = self._per_step * np.nansum(moves, axis=0, dtype=float)
        return sums | {("travel", n): travels[..., i] for i, n in enumerate(spec.action_names)}


def measure_performance(
    tracking: Tracking,
    rollouts: Rollouts,
    model: WorldModel,
    judge: WorldModel,
    policy: NetworkActor,
    max_steps: int,
    seed: int,
    former: NetworkActor | None = None,
) -> Performance:
    """Of the policy, and of the PID loops that `policy.kind: pid` would give."""
    rng = np.random.default_rng(derive(seed, "setpoints", 0))
    seen = tracking.view(PlantLog.whole(rollouts).clean.rollouts, rng)
    compared = compared_rows(seen, judge.review(rollouts).first_row)
    judge = with_setpoints(judge, seen.spec)
    replay = Replay(judge, tracking.goal, compared, max_steps, lead=judge.history)
    ranges = policy.logged_ranges if isinstance(policy, Controller) else {}
    found = Performance(tracking, tracking.unlogged(rollouts), replay.under(policy), ranges)
    found = replace(found, former=replay.under(former)) if former else found
    own = policy if isinstance(policy, Controller) and isinstance(policy.law, Pid) else None
    if seen.spec.is_discrete or not tracking.settings.track:
        return found
    design = Design(tracking, rollouts, model, policy.spec, policy.config.get("max_change", ()))
    found = replace(found, design=design)
    if own and own.law.config["is_installed"]:
        return replace(found, keeps_installed=True)
    if found.is_model_vague:
        return found
    if own:
        return replace(found, loops=loops_of(own), retuned=own)
    pid = tuned_pid(design, Timeline(seen, seen.learnable), 0, rng)
    return replace(found, pid=replay.under(pid), loops=loops_of(pid), retuned=pid)


def compared_rows(seen: Rollouts, first_row: int = 0) -> Timeline:
    """All from `first_row` on, but where a loop was in manual, and its controller had no say.

    Training rows count too. They give only setpoints and disturbances, and a test part holds too
    few changes of setpoint to compare on.
    """
    everything = Timeline(seen, np.arange(len(seen)) >= first_row)
    rows = everything.rows[automatic_rows(seen.action[everything.rows], seen.spec.actions)]
    return Timeline(seen, np.isin(np.arange(len(seen)), rows))


def loops_of(controller: Controller) -> tuple[PidLoop, ...]:
    config = controller.law.config
    return loops_in_units(controller.problem, controller.spec, config["pairs"], config["gains"])


def _estimate(values: np.ndarray, logged: np.ndarray, usual: float) -> Estimate:
    """From parts of the log whose figures are `logged`, for the whole with its `usual` one.

    It is taken as a share of the log's, so that it is no wider for one stretch being harder.
    """
    share = np.clip(values.mean() / logged.mean(), 0, 1) if logged.mean() else 1.0
    adjusted = values + share * (usual - logged)
    (low, high), lowest = interval(adjusted), -np.inf if (values < 0).any() else 0.0
    return Estimate(float(adjusted.mean()), max(low, lowest), high)


def _values_of(formula: Formula, run: Run) -> np.ndarray:
    """[T, E, N]. Beyond the ends of a stretch, its first or last row stands in."""
    steps, back = np.arange(len(run.action)), max([0, *(c.back for c in formula.places)])
    rows = np.concatenate([run.observation, run.action], axis=-1)
    past = [rows[(steps - lag).clip(0)] for lag in range(back, 0, -1)]
    window = np.concatenate([*past, run.observation], axis=-1)
    following = run.observation[(steps + 1).clip(max=steps[-1])]
    return formula(*map(torch.from_numpy, (window, run.action, following))).numpy()
