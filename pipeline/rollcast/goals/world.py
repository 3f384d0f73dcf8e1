"""One step of a model, as a policy or a planner is paid for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from rollcast.data.transitions import slide
from rollcast.goals.goal import Goal
from rollcast.models.base import Draw, WorldModel


class WorldStep(NamedTuple):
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
    uncertainty: Literal["spread", "disagreement", "value"] = "spread"
    sample: bool = False
    value: Callable[[Tensor], Tensor] | None = None  # of windows, discounted by one step
    averaged: bool = False

    def step(
        self, window: Tensor, carry: Any, action: Tensor, outside: Tensor, rng: torch.Generator
    ) -> WorldStep:
        measure = self.uncertainty if self.penalty else None
        draw = Draw(rng, self.sample, None if measure == "value" else measure, self.averaged)
        carry, (observation, reward, ends, uncertainty) = self.model.step(
            carry, action, outside, draw
        )
        uncertainty = (
            self._value_uncertainty(window, action, outside, rng)
            if measure == "value"
            else uncertainty
        )
        reward = self.reward_scale * self.goal.reward(window, action, observation, reward)
        penalty = torch.zeros_like(reward) if uncertainty is None else self.penalty * uncertainty
        reward = reward if uncertainty is None else reward - penalty
        ends = self.model.termination_of(observation) if ends is None else ends
        terminated = self.goal.termination(observation, ends)
        window = slide(window, action, observation)
        return WorldStep(window, carry, reward, terminated, penalty.detach())

    @torch.no_grad()
    def _value_uncertainty(
        self, window: Tensor, action: Tensor, outside: Tensor, rng: torch.Generator
    ) -> Tensor:
        """MOBILE's U: the standard deviation, over the members, of the next state's value."""
        assert self.value is not None
        model, shape = self.model, window.shape[:-1]
        window, action, outside = (
            part.expand(*shape, -1).flatten(0, -2).expand(model.members, -1, -1)
            for part in (window, action, outside)
        )
        predicted = model.step(model.start(window), action, outside, Draw(rng))[1]
        goes_on = 1 - self.goal.termination(predicted.observation, predicted.termination)
        values = goes_on * self.value(slide(window, action, predicted.observation))
        return values.std(dim=0, correction=0).view(shape)
