"""Metrics of many updates, brought to the host once."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from rollcast.errors import RollcastError
from rollcast.progress import Metrics


def average(updates: Sequence[Mapping[str, Tensor]]) -> Metrics:
    return {
        name: torch.stack([update[name] for update in updates]).mean().item() for name in updates[0]
    }


def require_finite(metrics: Metrics, what: str, remedy: str) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise RollcastError(f"{what} diverged: its {name} is {value}. {remedy}")
