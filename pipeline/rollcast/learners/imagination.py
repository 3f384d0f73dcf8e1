"""Steps a world model on from recorded rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.data.transitions import Transitions, newest, slide
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import Steps, stack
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
        world = World(self.model, self.goal, self.reward_scale, self.penalty)
        after = world.step(scene.window, scene.carry, action, outside, draw)
        steps = Steps(scene.window, action, after.reward, after.window, after.terminated)
        return Scene(after.window, after.carry, row), steps, after.penalty

    def _next(self, rows: Tensor) -> Tensor:
        return rows + (self.data.after[rows] > 0)


@torch.no_grad()
def imagine(
    imagination: Imagination, actor: NetworkActor, rows: Tensor, length: int, draw: Draw
) -> tuple[Steps, Tensor]:
    """Let `actor` take over before the transitions `rows` [N], once in each member.

    Returns the steps [length, members, N], and 1 where the episode still runs at that step.
    """
    scene = imagination.start(rows.expand(imagination.model.members, -1))
    shape, observed = scene.row.shape, len(actor.spec.observed)
    carry = actor.carry_within(scene.window.flatten(0, 1))
    steps, alive = [], [torch.ones(shape, device=rows.device)]
    for _ in range(length):
        observation = newest(scene.window, observed).flatten(0, 1)
        action, carry = actor.in_model(observation, carry, scene.carry)
        scene, step, _ = imagination.step(scene, action.unflatten(0, shape), draw)
        steps.append(step)
        alive.append(alive[-1] * (step.terminated < 0.5))
    return stack(steps), torch.stack(alive[:-1])
