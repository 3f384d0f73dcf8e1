"""A linear law on the window, within the actions' limits."""

from typing import Any

import torch
from torch import Tensor, nn

from rollcast.actors.base import Rng
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Spec


class LinearActor(NetworkActor):
    gains: Tensor

    def __init__(self, spec: Spec, **window: Any) -> None:
        super().__init__(spec, **window)
        self.window = self.add_window()
        # On the standardised window, with a constant last.
        self.gains = nn.Buffer(torch.zeros(self.window.size + 1, len(spec.actions)))

    def forward(self, observation: Tensor, carry: Tensor, rng: Rng = None) -> tuple[Tensor, Tensor]:
        window = self.window(observation, carry)
        action = self.limits.admit(self.inputs(window) @ self.gains[:-1] + self.gains[-1], window)
        return action, self.window.recall(window, action, carry)
