"""Steps a world model on from recorded rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollcast.data.transitions import Transitions, slide
from rollcast.learners.experience import Steps
from rollcast.learners.goal import Goal
from rollcast.models.base import Draw, WorldModel


class Scene(NamedTuple):
    """Where imagined episodes stand."""

    window: Tensor  # what the policy sees
    carry: Any  # what the model remembers
    row: Tensor  # the recorded transition whose outside inputs arrive next


@dataclass(frozen=True, eq=False)
class Imagination:
    """Outside inputs are replayed from `data`. Past its end, they keep their last value."""

    model: WorldModel
    data: Transitions
    goal: Goal
    reward_scale: float = 1.0
    penalty: float = 0.0

    def start(self, rows: Tensor) -> Scene:
        """Before the transitions `rows`: [B], or [members, B] for a trajectory per member."""
        window = self.data.window[rows]
        return Scene(window, self.model.start(window), rows)

    def start_after(self, rows: Tensor) -> Scene:
        data = self.data
        window = slide(data.window[rows], data.action[rows], data.next_observation[rows])
        return Scene(window, self.model.start(window), self._next(rows))

    def step(self, scene: Scene, action: Tensor, draw: Draw) -> tuple[Scene, Steps, Tensor]:
        """The next scene, the step that led to it, and the penalty that its reward has paid."""
        spec, row = self.model.spec, scene.row
        outside = action[..., :0]
        if spec.outside:
            outside, row = self.data.next_observation[row, len(spec.states) :], self._next(row)
        carry, predicted = self.model.step(scene.carry, action, outside, draw)
        reward = self.goal.reward(scene.window, action, predicted.observation, predicted.reward)
        reward = self.reward_scale * reward
        if predicted.uncertainty is None:
            penalty = torch.zeros_like(reward)
        else:
            penalty = self.penalty * predicted.uncertainty
            reward = reward - penalty
        window = slide(scene.window, action, predicted.observation)
        terminated = self.goal.termination(predicted.observation, predicted.termination)
        steps = Steps(scene.window, action, reward, window, terminated)
        return Scene(window, carry, row), steps, penalty.detach()

    def _next(self, rows: Tensor) -> Tensor:
        return rows + (self.data.after[rows] > 0)
