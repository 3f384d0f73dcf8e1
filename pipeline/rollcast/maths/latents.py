"""Distributions that a network describes by raw outputs: latent states, and Dreamer's actions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# Gives uniform numbers in the shape of a tensor. Without one, a draw is the mode.
Noise = Callable[[Tensor], Tensor] | None


def noise_from(rng: torch.Generator) -> Callable[[Tensor], Tensor]:
    return lambda like: torch.rand(like.shape, generator=rng, device=rng.device).to(like)


@dataclass(frozen=True)
class CategoricalLatent:
    """`groups` one-hot choices. `unimix` keeps every class possible, so that no KL is infinite."""

    groups: int
    classes: int
    unimix: float

    @property
    def size(self) -> int:
        return self.groups * self.classes

    raw_size = size

    def probabilities(self, raw: Tensor) -> Tensor:
        """[..., size] -> [..., groups, classes]."""
        shares = raw.unflatten(-1, (self.groups, self.classes)).softmax(dim=-1)
        return shares * (1 - self.unimix) + (self.unimix / self.classes + 1e-30)

    def draw(self, raw: Tensor, noise: Noise) -> Tensor:
        """One-hot values, with the gradient of their probabilities."""
        shares = self.probabilities(raw)
        fixed = shares.detach()
        if noise is None:
            chosen = fixed.argmax(dim=-1, keepdim=True)
        else:
            chosen = (fixed.cumsum(dim=-1)[..., :-1] < noise(fixed[..., :1])).sum(-1, keepdim=True)
        hot = (chosen == torch.arange(self.classes, device=raw.device)).to(raw.dtype)
        return (hot + (shares - fixed) if shares.requires_grad else hot).flatten(-2)

    def mean(self, raw: Tensor) -> Tensor:
        return self.probabilities(raw).flatten(-2)

    def log_prob(self, raw: Tensor, value: Tensor) -> Tensor:
        return (self.probabilities(raw).log().flatten(-2) * value).sum(dim=-1)

    def entropy(self, raw: Tensor) -> Tensor:
        shares = self.probabilities(raw)
        return -(shares * shares.log()).sum(dim=(-2, -1))

    def kl(self, raw: Tensor, other: Tensor) -> Tensor:
        shares = self.probabilities(raw)
        return (shares * (shares.log() - self.probabilities(other).log())).sum(dim=(-2, -1))


@dataclass(frozen=True)
class NormalLatent:
    size: int

    @property
    def raw_size(self) -> int:
        return 2 * self.size

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = raw.chunk(2, dim=-1)
        return mean, 2 * (spread / 2).sigmoid() + 0.1

    def draw(self, raw: Tensor, noise: Noise) -> Tensor:
        mean, std = self.moments(raw)
        if noise is None:
            return mean
        return torch.addcmul(mean, std, torch.special.ndtri(noise(mean).clamp(1e-7, 1 - 1e-7)))

    def mean(self, raw: Tensor) -> Tensor:
        return self.moments(raw)[0]

    def log_prob(self, raw: Tensor, value: Tensor) -> Tensor:
        mean, std = self.moments(raw)
        return -(((value - mean) / std).square() / 2 + (std * math.tau**0.5).log()).sum(dim=-1)

    def entropy(self, raw: Tensor) -> Tensor:
        return (self.moments(raw)[1] * (math.tau * math.e) ** 0.5).log().sum(dim=-1)

    def kl(self, raw: Tensor, other: Tensor) -> Tensor:
        (mean, std), (other_mean, other_std) = self.moments(raw), self.moments(other)
        squares = (std.square() + (mean - other_mean).square()) / other_std.square()
        return ((other_std / std).log() + (squares - 1) / 2).sum(dim=-1)


class UnitNormalLatent(NormalLatent):
    """For actions that belong in [-1, 1]."""

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = raw.chunk(2, dim=-1)
        return mean.tanh(), 0.9 * (spread + 2).sigmoid() + 0.1
