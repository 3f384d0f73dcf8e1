"""One step of a model, as a policy or a planner is paid for it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollcast.data.transitions import slide
from rollcast.goals.goal import Goal
from rollcast.models.base import Draw, WorldModel


class Outcome(NamedTuple):
    window: Tensor
    carry: Any
    reward: Tensor  # scaled, and less the penalty
    terminated: Tensor  # from 0 to 1
    penalty: Tensor


@dataclass(frozen=True, eq=False)
class World:
    model: WorldModel
    goal: Goal
    reward_scale: float = 1.0
    penalty: float = 0.0

    def step(
        self, window: Tensor, carry: Any, action: Tensor, outside: Tensor, draw: Draw
    ) -> Outcome:
        carry, predicted = self.model.step(carry, action, outside, draw)
        reward = self.goal.reward(window, action, predicted.observation, predicted.reward)
        reward = self.reward_scale * reward
        if predicted.uncertainty is None:
            penalty = torch.zeros_like(reward)
        else:
            penalty = self.penalty * predicted.uncertainty
            reward = reward - penalty
        terminated = self.goal.termination(predicted.observation, predicted.termination)
        window = slide(window, action, predicted.observation)
        return Outcome(window, carry, reward, terminated, penalty.detach())
