"""What a sweep's scores are set against: published figures, and each task's scale."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollcast.errors import RollcastError, suggest

ByTask = dict[str, float]


@dataclass(frozen=True)
class References:
    published: dict[str, ByTask] = field(default_factory=dict)  # mean scores, by method
    scale: ByTask = field(default_factory=dict)  # the score that counts as 1, for all tasks or none

    @classmethod
    def of(cls, published: Any, scale: Any, tasks: Collection[str]) -> "References":
        """From the keys of a sweep file."""
        if not isinstance(published, dict | None):
            raise RollcastError("published must list methods, as in {SAC: {Hopper-v5: 1125}}.")
        methods = (published or {}).items()
        found = {str(name): _by_task(f"published.{name}", own, tasks) for name, own in methods}
        if scale is None:
            return cls(found)
        each = scale if isinstance(scale, dict) else dict.fromkeys(tasks, scale)
        each = _by_task("scale", each, tasks)
        for task in (task for task in tasks if not each.get(task, 0) > 0):
            raise RollcastError(f"scale needs a number above 0 for {task!r}. Give one.")
        return cls(found, each)

    def on(self, task: str) -> dict[str, float]:
        return {name: own[task] for name, own in self.published.items() if task in own}

    def over(self, tasks: Collection[str]) -> dict[str, float]:
        """The scaled mean of each method that has a figure for them all."""
        return {
            name: float(np.mean([own[task] / self.scale[task] for task in tasks]))
            for name, own in self.published.items()
            if self.scale and own.keys() >= {*tasks}
        }


def _by_task(key: str, given: Any, tasks: Collection[str]) -> ByTask:
    if not isinstance(given, dict):
        raise RollcastError(f"{key} must give each task a number, as in {{Hopper-v5: 1125}}.")
    for task, value in given.items():
        if str(task) not in tasks:
            raise RollcastError(f"{key}: the grid has no task {task!r}. {suggest(task, tasks)}")
        if type(value) not in (int, float) or not abs(value) < math.inf:
            raise RollcastError(f"{key} has {value!r} for {task}. Give a number, with no commas.")
    return {str(task): value for task, value in given.items()}
