"""Frozen copies of a network that follow it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

Net = TypeVar("Net", bound=nn.Module)


def frozen_copy(net: Net) -> Net:
    return deepcopy(net).requires_grad_(False)


@torch.no_grad()
def follow(copy: nn.Module, leader: nn.Module, rate: float) -> None:
    """Move every weight, bias and statistic of `copy` a share of the way."""
    for mine, theirs in zip(copy.state_dict().values(), leader.state_dict().values(), strict=True):
        if rate < 1 and mine.is_floating_point():
            mine.lerp_(theirs, rate)
        else:
            mine.copy_(theirs)


@torch.no_grad()
def follow_weights(copy: nn.Module, leader: nn.Module, rate: float) -> None:
    """The same for the weights and biases alone."""
    for mine, theirs in zip(copy.parameters(), leader.parameters(), strict=True):
        mine.lerp_(theirs, rate)


@contextmanager
def frozen(net: nn.Module) -> Iterator[None]:
    """Within it, gradients flow through a trainable `net`, but not to its weights."""
    net.requires_grad_(False)
    try:
        yield
    finally:
        net.requires_grad_(True)
