"""What would have happened, had the policy taken over stretches of the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions, newest
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import recorded_steps
from rollcast.learners.imagination import Imagination
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.nets.device import generator

FEWEST_STEPS = 20
WANTED_STRETCHES = 8
MOST_STRETCHES = 200


@dataclass(frozen=True, eq=False)
class Takeover:
    """T steps, in each of the judge's E members, for N stretches."""

    logged_reward: np.ndarray  # [T, N], 0 after a stretch's end
    policy_reward: np.ndarray  # [T, E, N], likewise
    logged_action: np.ndarray  # [T, N, A], NaN after a stretch's end
    policy_action: np.ndarray  # [T, E, N, A], likewise
    policy_observation: np.ndarray  # [T, E, N, O]
    logged_observation: np.ndarray  # [T, N, O]

    @property
    def gains(self) -> np.ndarray:
        return self.policy_reward - self.logged_reward[:, None]

    def interval(self) -> tuple[float, float]:
        """Of the gain over a stretch."""
        return interval(self.gains.sum(axis=0))

    def late_gain(self) -> float:
        """In the last quarter of the steps, where borrowing from the future shows."""
        return float(self.gains[len(self.gains) * 3 // 4 :].sum(axis=0).mean())


def interval(values: np.ndarray) -> tuple[float, float]:
    """Of the mean of [E, N]: Student's 95% over the stretches, plus twice the members' spread.

    With enough stretches it ends at the worst and the best, as one great gain is no sign of loss.
    """
    members, count = values.shape
    half = 2 * values.mean(axis=1).std(ddof=min(1, members - 1))
    if count > 1:
        quantile = scipy.special.stdtrit(count - 1, 0.975)
        half += quantile * values.mean(axis=0).std(ddof=1) / count**0.5
    ends = values.mean() + np.array([-half, half])
    low, high = ends.clip(values.min(), values.max()) if count >= WANTED_STRETCHES else ends
    return float(low), float(high)


class Disturbed(WorldModel):
    """The judge, plus all that it failed to predict on the record.

    The logged actions then reproduce the log exactly, and the policy meets the same noise and
    disturbances as they did.
    """

    def __init__(
        self, judge: WorldModel, missed_observation: Tensor, missed_reward: Tensor
    ) -> None:
        super().__init__(judge.spec, judge.history)
        self.judge, self.members = judge, judge.members
        self.missed_observation, self.missed_reward = missed_observation, missed_reward

    def start(self, window: Tensor) -> tuple[Any, int]:
        return self.judge.start(window), 0

    def step(
        self, carry: tuple[Any, int], action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[tuple[Any, int], Prediction]:
        before, time = carry
        predicted = self.judge.step(before, action, outside, draw)[1]
        observation = predicted.observation + self.missed_observation[time]
        reward = None if predicted.reward is None else predicted.reward + self.missed_reward[time]
        carry = self.judge.observe(before, action, observation), time + 1
        return carry, predicted._replace(observation=observation, reward=reward)


@torch.no_grad()
def take_over(
    judge: WorldModel,
    actor: NetworkActor,
    goal: Goal,
    test: Timeline,
    most_steps: int,
    lead: int = 0,
) -> Takeover:
    """It lets up to `lead` rows of each run pass first, for an observer that must settle."""
    before = test.before - np.minimum(lead, (test.before + test.after) // 4)
    usable = np.count_nonzero(before >= 0)
    length = max(min(most_steps, int(usable) // WANTED_STRETCHES, int(test.after.max()) + 1), 1)
    # A few steps show what an action costs, but not yet what it does.
    is_long = test.after + 1 >= max(length / 2, min(length, FEWEST_STEPS))
    terminates = test.rollouts.terminated[test.rows[np.arange(len(is_long)) + test.after]]
    starts = np.flatnonzero((before >= 0) & (before % length == 0) & (is_long | terminates))
    starts = starts[:: -(-len(starts) // MOST_STRETCHES)]
    data = Transitions.of(test, judge.history, judge.device, padded=True)
    rows = torch.from_numpy(test.ahead(starts, length)).to(judge.device)
    logged = recorded_steps(data, goal).take(rows)
    recorded = torch.arange(length, device=rows.device)[:, None] <= data.after[rows[0]]
    draw = Draw(generator(0, "verdict"))
    missed_observation, missed_reward, ending = _misses(judge, data, rows, recorded, draw)
    world = World(Disturbed(judge, missed_observation, missed_reward), goal)
    steps, alive = Imagination(world, data).take_over(actor, rows[0], length, draw.rng)
    # The policy may outlast the log only where the judge sees why that ended.
    ending = goal.termination(data.next_observation[rows], ending)
    is_foreseen = (logged.terminated.bool() & (ending >= 0.5)).any(dim=0)
    counted = alive & (recorded | is_foreseen)[:, None]
    lasting = recorded & (logged.terminated.cumsum(dim=0) - logged.terminated == 0)
    parts = (
        logged.reward.where(lasting, 0).double(),
        steps.reward.where(counted, 0).double(),
        logged.action.where(lasting[..., None], torch.nan),
        steps.action.where(counted[..., None], torch.nan),
        *(newest(each.window, len(judge.spec.observed)) for each in (steps, logged)),
    )
    return Takeover(*(part.cpu().numpy() for part in parts))


def _misses(
    judge: WorldModel, data: Transitions, rows: Tensor, recorded: Tensor, draw: Draw
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each member's one-step errors on `rows` [T, N], as [T, E, N, O] and [T, E, N].

    Last comes the chance [T, N] that the judge gives each of them to terminate.
    """
    each = rows[:, None].expand(-1, judge.members, -1)
    # Row by row, since an observer remembers more than its window.
    carry, errors, endings = judge.start(data.window[each[0]]), [], []
    for now in each:
        action, truth = data.action[now], data.next_observation[now]
        predicted = judge.step(carry, action, truth[..., len(judge.spec.states) :], draw)[1]
        reward = data.reward[now] - (0 if predicted.reward is None else predicted.reward)
        errors.append(torch.cat([truth - predicted.observation, reward[..., None]], dim=-1))
        endings += [] if predicted.termination is None else [predicted.termination.mean(dim=0)]
        carry = judge.observe(carry, action, truth)
    misses = torch.stack(errors).where(recorded[:, None, :, None], 0)
    return misses[..., :-1], misses[..., -1], torch.stack(endings) if endings else None
