"""Actors that read the last few rows, and keep to the limits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.limits import Limits
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Spec
from rollcast.nets.scaler import Scaler


class WindowActor(NetworkActor):
    """The carry begins with the window's earlier rows, then how many of them are real."""

    def __init__(
        self,
        spec: Spec,
        inputs: type[Scaler] = Scaler,
        *,
        history: int,
        max_change: Sequence[float | None] = (),
        **config: Any,
    ) -> None:
        super().__init__(spec, history=history, max_change=list(max_change), **config)
        self.history = history
        self.window_size = spec.window_size(history)
        self.recalled = self.window_size - len(spec.observed) + 1 if history > 1 else 0
        self.carry_size = self.recalled
        self.inputs = inputs(self.window_size)
        self.limits = Limits(spec, max_change)

    @property
    def device(self) -> torch.device:
        return self.limits.low.device

    def window(self, observation: Tensor, carry: Tensor) -> Tensor:
        """[B, O] -> [B, window_size]."""
        if self.history == 1:
            return observation
        # Before the first row, the plant is taken to have stood still under the usual action.
        observed = observation.shape[1]
        usual = self.inputs.mean[observed : observed + self.spec.action_size]
        still = torch.cat([observation, usual.expand(observation.shape[0], -1)], dim=1)
        earlier = carry[:, : self.recalled - 1]
        earlier = earlier.where(self.real_rows(carry) > 0, still.repeat(1, self.history - 1))
        return torch.cat([earlier, observation], dim=1)

    def real_rows(self, carry: Tensor) -> Tensor:
        """[B, 1]: how many of the earlier rows were seen, up to `history - 1`."""
        return carry[:, self.recalled - 1 : self.recalled]

    def recall(self, window: Tensor, action: Tensor, carry: Tensor) -> Tensor:
        """The window's part of the next carry."""
        if self.history == 1:
            return carry[:, :0]
        oldest = len(self.spec.observed) + self.spec.action_size
        count = (self.real_rows(carry) + 1).clamp(max=self.history - 1)
        return torch.cat([window[:, oldest:], self.limits.encode(action), count], dim=1)

    def in_model(self, observation: Tensor, carry: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        action, carry = self(observation, carry)
        return self.limits.encode(action), carry

    def carry_within(self, window: Tensor) -> Tensor:
        carry = super().carry_within(window)
        if self.history > 1:
            carry[:, : self.recalled - 1] = window[:, : -len(self.spec.observed)]
            carry[:, self.recalled - 1] = self.history - 1
        return carry

    def plausible_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = super().plausible_observations(count, rng)
        newest = slice(self.window_size - noise.shape[1], None)
        mean, deviation = (
            p[newest].cpu().numpy() for p in (self.inputs.mean, self.inputs.deviation)
        )
        pixels = rng.integers(256, size=(count, self.spec.pixels))
        return np.hstack([mean + deviation * noise, pixels], dtype=np.float32)
