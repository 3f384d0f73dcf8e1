"""Runs a policy in each of the judge's members, and beside the log under its disturbances."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions, newest
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import Steps, recorded_steps, stack
from rollcast.learners.imagination import Imagination, running
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.nets.device import generator
from rollcast.plant.identify.process.model import ProcessModel

MIN_STEPS = 20  # fewer show what an action costs, but not yet what it does
WANTED_STRETCHES = 8
# It takes as many stretches as hold this many readings and actions, within these bounds.
MAX_CELLS, STRETCH_BOUNDS = 100_000, (12, 200)


class Run(NamedTuple):
    """T steps, in each of E members, from N starts."""

    observation: np.ndarray  # [T, E, N, O]
    action: np.ndarray  # [T, E, N, A], encoded, and NaN after the end
    reward: np.ndarray  # [T, E, N], 0 after the end
    disagreement: np.ndarray  # [T, E, N] among the members on that step, likewise

    @property
    def is_running(self) -> np.ndarray:
        return ~np.isnan(self.action[..., 0])

    @property
    def returns(self) -> np.ndarray:
        return self.reward.sum(axis=0, dtype=float)

    def during(self, counts: np.ndarray) -> "Run":
        """Ended wherever `counts` [T, E, N] is false."""
        reward, disagreement = (np.where(counts, part, 0) for part in self[2:])
        action = np.where(counts[..., None], self.action, np.nan)
        return Run(self.observation, action, reward, disagreement)


class Disturbances(NamedTuple):
    residuals: Tensor  # [T, E, N, O + 1], on the readings and then the reward
    is_held: Tensor  # [T, N, O]: no sample was taken, so the last one stands
    is_skipped: Tensor  # likewise: the judge took the logged value for no new reading


@torch.no_grad()
def roll_out(
    judge: WorldModel,
    actor: NetworkActor,
    goal: Goal,
    data: Transitions,
    starts: Tensor,
    length: int,
    disturbances: Disturbances | None = None,
) -> Run:
    """From the rows `starts`."""
    plant = _Instrumented(judge, disturbances)
    taken = Imagination(World(plant, goal), data).follow(actor, starts, length, generator(0))
    steps = stack([_without_history(step, len(judge.spec.observed)) for step in taken])
    parts = steps.window, steps.action, steps.reward, torch.stack(plant.disagreements)
    return Run(*(part.numpy(force=True) for part in parts)).during(running(steps).numpy(force=True))


class Replay:
    """Stretches of the log, with all that each member fails to predict in them.

    With those residuals added back, the logged actions reproduce the log exactly, and a policy
    meets the same noise and disturbances as they did.
    """

    @torch.no_grad()
    def __init__(
        self, judge: WorldModel, goal: Goal, timeline: Timeline, max_steps: int, lead: int = 0
    ) -> None:
        """Up to `lead` rows of each run pass first, for an observer that must settle."""
        self.judge, self.goal, self.timeline = judge, goal, timeline
        places = _stretches(timeline, max_steps, lead)
        self.starts = timeline.rows[places[0]]
        self.data = data = Transitions.at(timeline, places.T.ravel(), judge.history, judge.device)
        self.rows = rows = torch.arange(places.size, device=judge.device).view(-1, len(places)).T
        logged = recorded_steps(data, goal).take(rows)
        is_recorded = torch.arange(len(rows), device=rows.device)[:, None] <= data.after[rows[0]]
        residuals, ending = _residuals(judge, data, rows)
        is_slow = torch.zeros_like(data.observation[0], dtype=torch.bool)
        is_slow[list(judge.held_states)] = True
        is_repeated = data.next_observation[rows] == data.observation[rows]
        self.disturbances = Disturbances(
            residuals.where(is_recorded[:, None, :, None], 0),
            is_repeated & is_slow,
            is_repeated & _is_sparse(judge, is_slow),
        )
        # A policy may outlast the log only where the judge sees why that ended.
        ending = goal.termination(data.next_observation[rows], ending)
        is_foreseen = (logged.terminated.bool() & (ending >= 0.5)).any(dim=0)
        self.counts = (is_recorded | is_foreseen)[:, None].numpy(force=True)
        parts = data.observation[rows], logged.action, logged.reward, 0 * logged.reward
        lasts = (is_recorded & running(logged))[:, None].numpy(force=True)
        self.logged = Run(*(part[:, None].numpy(force=True) for part in parts)).during(lasts)

    def under(self, actor: NetworkActor) -> "Counterfactual":
        given = self.data, self.rows[0], len(self.rows), self.disturbances
        run = roll_out(self.judge, actor, self.goal, *given)
        return Counterfactual(self.timeline, self.logged, run.during(self.counts), self.starts)


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """What happened in stretches of `timeline`, and what would have happened under the policy."""

    timeline: Timeline
    logged: Run  # with one member
    policy: Run
    starts: np.ndarray  # [N]: the row at which each stretch begins

    @property
    def gains(self) -> np.ndarray:
        """[E, N]: the policy's return less the log's."""
        return self.policy.returns - self.logged.returns


class _Carry(NamedTuple):
    judge: Any
    shown: Tensor  # the last observation, as the policy got it
    told: Tensor  # and as the judge did
    time: int


class _Instrumented(WorldModel):
    """The judge, disturbed by any residuals. It notes the members' disagreement at each step."""

    def __init__(self, judge: WorldModel, disturbances: Disturbances | None) -> None:
        super().__init__(judge.spec, judge.history)
        self.judge, self.members, self.disturbances = judge, judge.members, disturbances
        self.disagreements: list[Tensor] = []

    def start(self, window: Tensor) -> _Carry:
        last = newest(window, len(self.spec.observed))
        return _Carry(self.judge.start(window), last, last, 0)

    def step(
        self, carry: _Carry, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[_Carry, Prediction]:
        (before, last, told, time), draw = carry, replace(draw, uncertainty="disagreement")
        after, (observation, reward, ending, spread) = self.judge.step(
            before, action, outside, draw
        )
        self.disagreements.append(action.new_zeros(action.shape[:-1]) if spread is None else spread)
        if self.disturbances:
            residuals, is_held, is_skipped = (part[time] for part in self.disturbances)
            observation = last.where(is_held, observation + residuals[..., :-1])
            reward = None if reward is None else reward + residuals[..., -1]
            # It must skip the rows that it skipped in the log, or their residuals would add up.
            told = told.where(is_skipped, observation)
            after = self.judge.observe(before, action, told)
        return _Carry(after, observation, told, time + 1), Prediction(observation, reward, ending)

    def termination_of(self, observation: Tensor) -> Tensor | None:
        return self.judge.termination_of(observation)


def _is_sparse(judge: WorldModel, is_slow: Tensor) -> Tensor:
    """[O]: the slow sensors, and the states of which only the log skips readings."""
    is_sparse = is_slow.clone()
    for part in judge.modules():
        if isinstance(part, ProcessModel):
            is_sparse[: len(part.is_held)] |= part.is_held.bool()
    return is_sparse


def _without_history(step: Steps, observed: int) -> Steps:
    """Every step's whole window would not fit in memory."""
    now, following = (newest(w, observed).clone() for w in (step.window, step.next_window))
    return step._replace(window=now, next_window=following)


def _stretches(timeline: Timeline, max_steps: int, lead: int) -> np.ndarray:
    """Their positions [T, N], spread evenly over the timeline. They do not overlap."""
    rollouts, after = timeline.rollouts, timeline.after
    before = timeline.before - np.minimum(lead, (timeline.before + after) // 4)
    is_usable = before >= 0
    length = max(min(max_steps, is_usable.sum() // WANTED_STRETCHES, after[is_usable].max() + 1), 1)
    is_long = after + 1 >= max(length / 2, min(length, MIN_STEPS))
    terminates = rollouts.terminated[timeline.rows[np.arange(len(after)) + after]]
    starts = np.flatnonzero(is_usable & (before % length == 0) & (is_long | terminates))
    columns = len(rollouts.spec.observed) + rollouts.spec.action_size
    count = min(np.clip(MAX_CELLS // (length * columns), *STRETCH_BOUNDS), len(starts))
    spread = np.linspace(0, len(starts) - 1, count).round().astype(int)
    return timeline.ahead(starts[spread], length)


def _residuals(judge: WorldModel, data: Transitions, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each member's one-step errors [T, E, N, O + 1] on `rows` [T, N], with the reward's last.

    With them comes the chance [T, N] that the judge gives each row to terminate.
    """
    each, draw = rows[:, None].expand(-1, judge.members, -1), Draw(generator(0))
    # Row by row, since an observer remembers more than its window.
    carry, errors, endings = judge.start(data.window[each[0]]), [], []
    for now in each:
        action, truth = data.action[now], data.next_observation[now]
        predicted = judge.step(carry, action, truth[..., len(judge.spec.states) :], draw)[1]
        reward = data.reward[now] - (0 if predicted.reward is None else predicted.reward)
        errors.append(torch.cat([truth - predicted.observation, reward[..., None]], dim=-1))
        endings += [] if predicted.termination is None else [predicted.termination.mean(dim=0)]
        carry = judge.observe(carry, action, truth)
    return torch.stack(errors), torch.stack(endings) if endings else None
