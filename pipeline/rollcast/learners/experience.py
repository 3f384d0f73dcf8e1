"""Steps to learn from, whether recorded or imagined."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rollcast.data.transitions import Transitions, slide
from rollcast.errors import RollcastError
from rollcast.goals.goal import Goal


class Steps(NamedTuple):
    """Any leading dimensions. Actions are in the data's units, and rewards are scaled."""

    window: Tensor
    action: Tensor
    reward: Tensor
    next_window: Tensor
    terminated: Tensor  # from 0 to 1

    def take(self, rows: Tensor | slice | int) -> "Steps":
        return Steps(*(field[rows] for field in self))

    def draw(self, count: int, rng: torch.Generator) -> "Steps":
        rows = torch.randint(len(self.reward), (count,), generator=rng, device=rng.device)
        return self.take(rows)


def concatenate(parts: Sequence[Steps]) -> Steps:
    return Steps(*(torch.cat(fields) for fields in zip(*parts, strict=True)))


def stack(parts: Sequence[Steps]) -> Steps:
    return Steps(*(torch.stack(fields) for fields in zip(*parts, strict=True)))


@torch.no_grad()
def recorded_steps(data: Transitions, goal: Goal) -> Steps:
    """With unscaled rewards. A time limit is no termination, so it still bootstraps."""
    reward = goal.reward(data.window, data.action, data.next_observation, data.reward)
    for index in (~reward.isfinite()).nonzero()[:1, 0].tolist():
        raise RollcastError(
            f"reward: it is {reward[index].item()} at transition {data.rows[index]} of the data. "
            "Keep it finite, for example by dividing by max(x, 0.01) instead of x."
        )
    next_window = slide(data.window, data.action, data.next_observation)
    terminated = goal.termination(data.next_observation, data.terminated)
    return Steps(data.window, data.action, reward, next_window, terminated)


def unusual_steps(reward: Tensor, terminated: Tensor) -> Tensor:
    """The numbers of the steps that show what a task pays for, of which a sparse reward has few.

    Their reward is not the median, or they end an episode in which the usual step pays or costs. If
    it costs, the task is to get somewhere, and a higher cost does not say where.
    """
    usual = reward.median()
    differs = reward > usual if usual < 0 else reward != usual
    return (differs | (terminated.bool() & (usual != 0))).nonzero()[:, 0]
