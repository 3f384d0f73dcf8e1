"""Metrics of many updates, brought to the host once."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from rollcast.errors import RollcastError
from rollcast.progress import Metrics


class RunningMeans:
    """One table for them all, since a tensor of its own for each takes a hundred times the room."""

    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0

    def add(self, readings: Mapping[str, Tensor]) -> None:
        values = torch.stack(list(readings.values()))
        if not self.count:
            self.names, self.table = list(readings), values.new_empty(self.most, len(values))
        self.table[self.count] = values
        self.count += 1

    def column(self, name: str) -> list[float]:
        return self.table[: self.count, self.names.index(name)].tolist()

    def means(self) -> Metrics:
        return dict(zip(self.names, self.table[: self.count].mean(dim=0).tolist(), strict=True))


def average(updates: Sequence[Mapping[str, Tensor]]) -> Metrics:
    tally = RunningMeans(len(updates))
    for readings in updates:
        tally.add(readings)
    return tally.means()


def require_finite(metrics: Metrics, what: str, remedy: str) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise RollcastError(f"{what} diverged: its {name} is {value}. {remedy}")


def summary(name: str, values: Tensor) -> dict[str, Tensor]:
    figures = *torch.std_mean(values.detach(), correction=0), *values.detach().aminmax()
    return dict(zip((f"{name}_{s}" for s in ("std", "mean", "min", "max")), figures, strict=True))
