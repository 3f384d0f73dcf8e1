"""The actor of the SAC family: a normal distribution, squashed into the action's limits."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Spec
from rollcast.maths.gaussian import noise_like, squashed_log_prob
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler

LOG_STD_RANGE = (-10.0, 2.0)


class GaussianActor(NetworkActor):
    """Reads a window of `history` rows. The carry is the rows so far, then a 1 once started."""

    low: Tensor
    high: Tensor
    max_change: Tensor | None

    def __init__(
        self,
        spec: Spec,
        *,
        history: int,
        hidden: list[int],
        max_change: Sequence[float | None] = (),
    ) -> None:
        super().__init__(spec, history=history, hidden=hidden, max_change=list(max_change))
        self.history = history
        size = spec.window_size(history)
        self.carry_size = size - len(spec.observed) + 1 if history > 1 else 0
        self.inputs = Scaler(size)
        self.mlp = BatchedMlp(1, [size, *hidden, 2 * len(spec.actions)], torch.relu)
        self.register_buffer("low", torch.tensor([float(a.low) for a in spec.actions]))
        self.register_buffer("high", torch.tensor([float(a.high) for a in spec.actions]))
        changes = [math.inf if change is None else float(change) for change in max_change]
        self.register_buffer("max_change", torch.tensor(changes) if changes else None)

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

    def squash(self, raw: Tensor, window: Tensor) -> Tensor:
        low, high = self.low, self.high
        if self.max_change is not None:
            observed = len(self.spec.observed)
            last = window[..., -observed - len(low) : -observed]
            # The range wins over the rate when the last action lay outside it.
            low, high = ((last + sign * self.max_change).clamp(low, high) for sign in (-1, 1))
        # sigmoid(2 raw) is (tanh(raw) + 1) / 2, and lerp meets both limits exactly.
        return torch.lerp(low, high, (2 * raw).sigmoid())

    def forward(
        self, observation: Tensor, carry: Tensor, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        window = self._window(observation, carry)
        raw, log_std = self.distribution(window)
        if rng is not None:
            noise = rng.standard_normal(tuple(raw.shape), dtype=np.float32)
            raw = raw + log_std.exp() * torch.as_tensor(noise, device=raw.device)
        action = self.squash(raw, window)
        if self.history > 1:
            oldest = observation.shape[1] + action.shape[1]
            carry = torch.cat([window[:, oldest:], action, torch.ones_like(action[:, :1])], dim=1)
        return action, carry

    def carry_within(self, window: Tensor) -> Tensor:
        earlier = window[:, : -len(self.spec.observed)]
        return torch.cat([earlier, torch.ones_like(earlier[:, :1])], dim=1)

    def plausible_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = super().plausible_observations(count, rng)
        mean, deviation = (
            part[-noise.shape[1] :] for part in (self.inputs.mean, self.inputs.deviation)
        )
        return mean.cpu().numpy() + deviation.cpu().numpy() * noise

    def _window(self, observation: Tensor, carry: Tensor) -> Tensor:
        if self.history == 1:
            return observation
        # Before the first row, the plant is taken to have stood still under the usual action.
        observed = observation.shape[1]
        usual = self.inputs.mean[observed : observed + len(self.low)]
        still = torch.cat([observation, usual.expand(observation.shape[0], -1)], dim=1)
        earlier = torch.where(carry[:, -1:] > 0, carry[:, :-1], still.repeat(1, self.history - 1))
        return torch.cat([earlier, observation], dim=1)
