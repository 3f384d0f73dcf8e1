"""A model for observations that end with setpoints, which it passes on and never reads."""

from typing import Any

import torch
from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.models.base import Draw, Prediction, WorldModel, model_like
from rollcast.storage.state import State


class WithSetpoints(WorldModel):
    def __init__(self, spec: Spec, history: int, *, plant: State) -> None:
        super().__init__(spec, history, plant=plant)
        self.plant = model_like(plant, "the policy")
        self.members, self.seen = self.plant.members, len(self.plant.spec.observed)
        self.held_states, self.has_row_carry = self.plant.held_states, self.plant.has_row_carry
        column = torch.arange(spec.window_size(history)) % (len(spec.observed) + spec.action_size)
        is_read = (column < self.seen) | (column >= len(spec.observed))
        self.read = torch.nn.Buffer(is_read.nonzero()[:, 0], persistent=False)

    def start(self, window: Tensor) -> Any:
        """A planner's window may be shorter than a process model's own."""
        rows = 1 + window.shape[-1] // (len(self.spec.observed) + self.spec.action_size)
        return self.plant.start(window[..., self.read[: self.plant.spec.window_size(rows)]])

    def observe(self, carry: Any, action: Tensor, observation: Tensor) -> Any:
        return self.plant.observe(carry, action, observation[..., : self.seen])

    def step(
        self, carry: Any, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Any, Prediction]:
        count = len(self.plant.spec.outside)
        carry, predicted = self.plant.step(carry, action, outside[..., :count], draw)
        setpoints = outside[..., count:].expand(*predicted.observation.shape[:-1], -1)
        observation = torch.cat([predicted.observation, setpoints], dim=-1)
        return carry, predicted._replace(observation=observation)

    def termination_of(self, observation: Tensor) -> Tensor | None:
        return self.plant.termination_of(observation[..., : self.seen])


def with_setpoints(model: WorldModel, spec: Spec) -> WorldModel:
    """`model`, for the observations of `spec`."""
    if spec.observed == model.spec.observed:
        return model
    wider = WithSetpoints(spec, model.history, plant=model.description())
    wider.plant = model
    return wider.to(model.device)
