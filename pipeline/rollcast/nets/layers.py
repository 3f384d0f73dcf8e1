"""Plain layers whose every random number comes from a given generator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rollcast.nets.precision import Stack


def perceptron(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    parts = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return Stack(*parts[:-1])


def dropout(values: Tensor, share: float, rng: torch.Generator | None) -> Tensor:
    if rng is None or not share:
        return values
    is_kept = torch.rand(values.shape, generator=rng, device=rng.device) >= share
    return values * is_kept.to(values) / (1 - share)


def batch_norm(norm: nn.BatchNorm1d, values: Tensor, is_training: bool) -> Tensor:
    """A single row has no statistics of its own, so it uses the running ones."""
    statistics = norm.running_mean, norm.running_var, norm.weight, norm.bias
    return nn.functional.batch_norm(values, *statistics, is_training and len(values) > 1)


@torch.no_grad()
def init_uniform(net: nn.Module, rng: torch.Generator) -> None:
    """Torch's own start, which would draw from the global stream."""
    for layer in net.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.LSTM):
            inputs = layer.hidden_size if isinstance(layer, nn.LSTM) else layer.weight[0].numel()
            for parameter in layer.parameters():
                parameter.uniform_(-(inputs**-0.5), inputs**-0.5, generator=rng)
