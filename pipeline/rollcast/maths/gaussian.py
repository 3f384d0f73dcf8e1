"""Normal distributions: the ensemble's likelihood and the actor's squashed samples."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

MAX_LOG_VARIANCE = 0.5
MIN_LOG_VARIANCE = -10.0


def bound_log_variance(raw: Tensor) -> Tensor:
    capped = MAX_LOG_VARIANCE - softplus(MAX_LOG_VARIANCE - raw)
    return MIN_LOG_VARIANCE + softplus(capped - MIN_LOG_VARIANCE)


def likelihood_loss(
    squared_error: Tensor, log_variance: Tensor, weight: Tensor | None = None
) -> Tensor:
    """Twice the negative log-likelihood, less a constant. [E, B, D] -> summed over members."""
    per_value = torch.addcmul(log_variance, squared_error, torch.exp(-log_variance))
    return (per_value if weight is None else per_value * weight).mean() * len(per_value)


def difference_loss(error: Tensor, log_variance: Tensor) -> Tensor:
    """For an `error` in the difference of two values, each of that variance. Summed over members.

    Small errors count as in the likelihood. Large ones, as across a contact, count as in Cauchy's.
    """
    return torch.log1p(error.square() * (0.5 * torch.exp(-log_variance))).mean() * len(error)


def tanh_log_slope(raw: Tensor) -> Tensor:
    # Float32 tanh rounds to 1 for large inputs, so log(1 - tanh^2) would be -inf at saturation.
    return 2.0 * (math.log(2.0) - torch.logaddexp(raw, -raw))


def squashed_log_prob(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Log-density of `tanh(raw)`, where `raw = mean + exp(log_std) * noise`. [..., A] -> [...]."""
    log_normal = -0.5 * (noise.square() + math.log(2.0 * math.pi)) - log_std
    return (log_normal - tanh_log_slope(raw)).sum(dim=-1)


def noise_like(like: Tensor, rng: torch.Generator) -> Tensor:
    if torch.compiler.is_compiling():  # which cannot trace a generator
        return torch.randn_like(like)
    noise = torch.randn(like.shape, generator=rng, device=rng.device, dtype=like.dtype)
    return noise.to(like.device)
