"""Action values, with slow copies for the targets."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from rollcast.data.spec import Spec
from rollcast.maths.moments import mean_and_deviation
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler
from rollcast.nets.targets import follow_weights

BOUND_QUANTILE = 0.01
BOUND_RATE = 3e-4


class Critic(nn.Module):
    """It sees windows standardised, and actions by their limits."""

    def __init__(
        self,
        spec: Spec,
        history: int,
        count: int,
        hidden: list[int],
        activation: Callable[[Tensor], Tensor] = torch.relu,
    ) -> None:
        super().__init__()
        inputs = spec.window_size(history) + spec.action_size
        self.limits = torch.tensor(spec.encoded_limits, dtype=torch.float32).T
        self.inputs = Scaler(inputs)
        self.live = BatchedMlp(count, [inputs, *hidden, 1], activation)
        self.slow = deepcopy(self.live).requires_grad_(False)

    def forward(self, window: Tensor, action: Tensor, slow: bool = False) -> Tensor:
        """[..., window_size] and [..., A] -> [critics, ...]."""
        rows = self.inputs(torch.cat([window, action], dim=-1))
        return self._value((self.slow if slow else self.live).shared(rows)[..., 0], slow)

    def each(self, window: Tensor, actions: Tensor, slow: bool = False) -> Tensor:
        """[B, window_size], and each critic's own actions [critics, B, A] -> [critics, B]."""
        rows = self.inputs(torch.cat([window.expand(len(actions), -1, -1), actions], dim=-1))
        return self._value((self.slow if slow else self.live)(rows)[..., 0], slow)

    @property
    def half_range(self) -> Tensor:
        """Of each action."""
        return self.inputs.deviation[-self.limits.shape[1] :]

    def track(self, reward: Tensor, gamma: float) -> None:
        """A bounded critic follows the rewards' range."""

    def _value(self, raw: Tensor, slow: bool) -> Tensor:
        return raw

    def fit_scaler(self, windows: Tensor, unread: Sequence[int] = ()) -> None:
        # Two rows, a deviation either side of the mean, stand for all the windows.
        mean, deviation = map(torch.from_numpy, mean_and_deviation(windows.cpu().numpy()))
        rows = torch.cat([torch.stack([mean - deviation, mean + deviation]), self.limits], dim=1)
        self.inputs.fit_inputs(rows, self.live, self.slow, unread=unread)

    def follow(self, rate: float) -> None:
        follow_weights(self.slow, self.live, rate)


class BoundedCritic(Critic):
    """Outputs of -1 and 1 stand for the lowest and the highest return that the rewards could give.

    So it suits rewards of any scale. The target critics are clipped there, and cannot run away.
    """

    bounds: Tensor
    has_bounds: Tensor

    def __init__(self, spec: Spec, history: int, count: int, hidden: list[int]) -> None:
        super().__init__(spec, history, count, hidden, _normed_silu)
        self.register_buffer("bounds", torch.zeros(2))
        self.register_buffer("has_bounds", torch.tensor(False))

    def _value(self, raw: Tensor, slow: bool) -> Tensor:
        low, high = self.bounds.clone()
        return (low + high) / 2 + (high - low) / 2 * (raw.clamp(-1, 1) if slow else raw)

    @torch.no_grad()
    def track(self, reward: Tensor, gamma: float) -> None:
        """Move the bounds towards the outer quantiles of `reward`, earned for ever."""
        ordered, skipped = reward.flatten().sort().values, int(BOUND_QUANTILE * reward.numel())
        found = torch.stack([ordered[skipped], ordered[-1 - skipped]]) / (1 - gamma)
        self.bounds.copy_(self.bounds.lerp(found, BOUND_RATE).where(self.has_bounds, found))
        self.has_bounds.fill_(True)


def _normed_silu(values: Tensor) -> Tensor:
    return layer_norm(silu(values), values.shape[-1:])
