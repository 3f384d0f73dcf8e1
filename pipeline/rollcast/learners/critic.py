"""Action values, with slow copies for the targets."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler


class Critic(nn.Module):
    def __init__(self, count: int, inputs: int, hidden: list[int]) -> None:
        super().__init__()
        self.inputs = Scaler(inputs)
        self.live = BatchedMlp(count, [inputs, *hidden, 1], torch.relu)
        self.slow = deepcopy(self.live).requires_grad_(False)

    def forward(self, window: Tensor, action: Tensor, slow: bool = False) -> Tensor:
        """[..., window_size] and [..., A] -> [critics, ...]."""
        rows = self.inputs(torch.cat([window, action], dim=-1))
        return (self.slow if slow else self.live).shared(rows)[..., 0]

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        for slow_layer, live_layer in zip(self.slow.layers, self.live.layers, strict=True):
            for slow, live in zip(slow_layer, live_layer, strict=True):
                slow.lerp_(live, rate)
