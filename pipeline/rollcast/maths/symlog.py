"""Numbers of any size: symlog, and two-hot distributions over bins that are even in it."""

import torch
from torch import Tensor

BINS = 255
EDGE = 20.0


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    # Not sign(x) * expm1(|x|), whose slope autograd takes to be 0 at 0.
    return torch.where(x < 0, 1 - (-x).exp(), x.exp() - 1)


def two_hot(target: Tensor) -> Tensor:
    """[...] -> weights [..., BINS] on the two bins around it. The end bins take what is beyond."""
    place = (symlog(target).clamp(-EDGE, EDGE) + EDGE) * ((BINS - 1) / (2 * EDGE))
    below = place.floor().clamp(max=BINS - 2)[..., None]
    above_share = place[..., None] - below
    bins, shares = torch.cat([below, below + 1], -1), torch.cat([1 - above_share, above_share], -1)
    return target.new_zeros(*target.shape, BINS).scatter_(-1, bins.long(), shares)


def two_hot_loss(logits: Tensor, *targets: Tensor) -> Tensor:
    """The cross-entropy, summed over `targets`: [..., BINS] and [...] -> [...]."""
    return -(logits.log_softmax(dim=-1) * sum(two_hot(t.detach()) for t in targets)).sum(dim=-1)


def two_hot_mean(logits: Tensor) -> Tensor:
    """[..., BINS] -> [...]."""
    bins = torch.linspace(-EDGE, EDGE, BINS, dtype=logits.dtype, device=logits.device)
    return symexp(logits.softmax(dim=-1) @ bins)
