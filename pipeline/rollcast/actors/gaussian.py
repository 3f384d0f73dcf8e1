"""The actor of the SAC family: a normal distribution, squashed into the action's limits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from rollcast.actors.base import Rng
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Spec
from rollcast.maths.gaussian import noise_like, squashed_log_prob
from rollcast.nets.mlp import BatchedMlp

LOG_STD_RANGE = (-10.0, 2.0)


class GaussianActor(NetworkActor):
    def __init__(
        self, spec: Spec, *, hidden: list[int], smooth: bool = False, **window: Any
    ) -> None:
        super().__init__(spec, **window, hidden=hidden)
        self.config |= {"smooth": True} if smooth else {}
        self.window = self.add_window()
        sizes = [self.window.size, *hidden, 2 * len(spec.actions)]
        self.mlp = BatchedMlp(1, sizes, silu if smooth else torch.relu)

    def fit_scaler(self, windows: Tensor, unread: Sequence[int] = ()) -> None:
        self.inputs.fit_inputs(windows, self.mlp, unread=unread)

    def distribution(self, window: Tensor) -> tuple[Tensor, Tensor]:
        """[..., window_size] -> mean and log deviation [..., A], before the squash."""
        mean, log_std = self.mlp.shared(self.inputs(window))[0].chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def sample(self, window: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """A differentiable action in the data's units, and its log-density on (-1, 1)."""
        mean, log_std = self.distribution(window)
        noise = noise_like(mean, rng)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        return self.squash(raw, window), squashed_log_prob(raw, noise, log_std)

    def best(self, window: Tensor) -> Tensor:
        return self.squash(self.distribution(window)[0], window)

    def squash(self, raw: Tensor, window: Tensor) -> Tensor:
        # sigmoid(2 raw) is (tanh(raw) + 1) / 2, and lerp meets both limits exactly.
        return torch.lerp(*self.limits.bounds(window), (2 * raw).sigmoid())

    def forward(self, observation: Tensor, carry: Tensor, rng: Rng = None) -> tuple[Tensor, Tensor]:
        window = self.window(observation, carry)
        raw, log_std = self.distribution(window)
        if rng is not None:
            noise = rng.standard_normal(tuple(raw.shape), dtype=np.float32)
            raw = raw + log_std.exp() * torch.as_tensor(noise, device=raw.device)
        action = self.squash(raw, window)
        return action, self.window.recall(window, action, carry)

    def embed(self, rows: Tensor) -> Tensor:
        hidden = self.inputs(rows)
        for weight, bias in self.mlp.layers[:-1]:
            hidden = self.mlp.activation(hidden @ weight[0] + bias[0, 0])
        return hidden
