"""What the cells' scores say of the methods."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollcast.evaluation.charts import number
from rollcast.settings.trees import flatten
from rollcast.storage.project import OUT
from rollcast.storage.tables import Curves
from rollcast.sweeps.grid import Cell
from rollcast.sweeps.references import References
from rollcast.sweeps.statistics import (
    MIN_SEEDS,
    BootstrapInterval,
    bootstrap,
    improvement,
    interquartile_mean,
)

USUAL_METRICS = ("return_mean", "judged.policy_return", "model_return_mean")
ALL_TASKS = "All tasks"


@dataclass(frozen=True)
class CellRun:
    cell: Cell
    folder: Path
    metrics: dict[str, Any]  # with dotted keys; empty if it failed
    error: str = ""

    @classmethod
    def read(cls, cell: Cell, folder: Path, error: str = "") -> "CellRun":
        path = folder / OUT / "evaluate" / "metrics.json"
        return cls(cell, folder, {} if error else flatten(json.loads(path.read_bytes())), error)

    def curve(self) -> np.ndarray:
        """Environment steps and returns [2, N]: of the scored rounds, or else while collecting."""
        curves = Curves.load(self.folder / OUT / "online")
        points = curves.series("online/evaluation_return") or curves.series("online/return")
        return np.array(points).reshape(-1, 2).T


class MethodScore(NamedTuple):
    task: str
    method: str
    seeds: int
    score: BootstrapInterval
    mean: float  # of the tasks' means, which is what papers give


class Duel(NamedTuple):
    task: str
    method: str
    other: str
    seeds: int
    chance: BootstrapInterval

    @property
    def word(self) -> str:
        if self.seeds < MIN_SEEDS:
            return "too few seeds to tell"
        if self.chance.low > 0.5:
            return "higher"
        return "lower" if self.chance.high < 0.5 else "cannot tell"


class Comparison:
    def __init__(
        self,
        runs: Sequence[CellRun],
        metric: str | None,
        references: References | None = None,
        unfinished: int = 0,
    ) -> None:
        self.runs, self.references, self.unfinished = runs, references or References(), unfinished
        usual = (name for name in USUAL_METRICS if any(name in run.metrics for run in runs))
        self.metric = metric or next(usual, USUAL_METRICS[0])
        self.scored: dict[str, dict[str, list[CellRun]]] = {}  # by task, then by method
        for run in runs:
            if isinstance(run.metrics.get(self.metric), int | float):
                methods = self.scored.setdefault(run.cell.task, {})
                methods.setdefault(run.cell.method, []).append(run)
        self.standings = [
            MethodScore(
                task,
                method,
                min(map(len, scores)),
                bootstrap(interquartile_mean, scores),
                float(np.mean([own.mean() for own in scores])),
            )
            for task, methods in self._tables()
            for method, scores in methods.items()
        ]
        self.duels = [
            Duel(task, first, second, min(map(len, a + b)), bootstrap(improvement, a, b))
            for task, methods in self._tables()
            for (first, a), (second, b) in itertools.combinations(methods.items(), 2)
        ]

    def published(self, task: str) -> dict[str, float]:
        references = self.references
        return references.over(self.scored) if task == ALL_TASKS else references.on(task)

    @property
    def caveats(self) -> list[str]:
        found = []
        if self.unfinished:
            found.append(
                f"The sweep was stopped with {self.unfinished} cell(s) unfinished, which are left "
                "out. The same command goes on with them."
            )
        if not self.standings:
            found.append(f"No cell has a number for {self.metric}. Name another as `metric`.")
        elif (fewest := min(standing.seeds for standing in self.standings)) < MIN_SEEDS:
            found.append(
                f"There are too few seeds to tell: some methods have only {fewest}. Below "
                f"{MIN_SEEDS}, the intervals are far too narrow and no method is called higher."
            )
        if failed := sum(bool(run.error) for run in self.runs):
            found.append(f"{failed} cell(s) failed and are left out, which flatters their methods.")
        scored = sum(len(runs) for methods in self.scored.values() for runs in methods.values())
        if scored and (lacking := len(self.runs) - scored - failed):
            found.append(f"{lacking} cell(s) have no {self.metric}, and are left out.")
        return found

    def summary(self) -> Iterator[str]:
        if self.standings:
            yield f"The interquartile mean of {self.metric}, and its 95% interval:"
        for task, method, _, score, mean in self.standings:
            line = "  {}, {}: {} ({} to {})".format(task, method, *map(number, score))
            others = [f"{name} {number(value)}" for name, value in self.published(task).items()]
            yield line + f"; mean {number(mean)}, against {', '.join(others)}" * bool(others)
        yield from self.caveats

    def _tables(self) -> Iterator[tuple[str, dict[str, list[np.ndarray]]]]:
        """Each task's scores by method. Then all: by their scales, or from worst run to best."""
        scaled: dict[str, list[np.ndarray]] = defaultdict(list)
        for task, methods in self.scored.items():
            scores = {method: self._scores(runs) for method, runs in methods.items()}
            yield task, {method: [values] for method, values in scores.items()}
            pooled = np.concatenate(list(scores.values()))
            scale = self.references.scale.get(task)
            zero, unit = (0, scale) if scale else (pooled.min(), np.ptp(pooled) or 1)
            for method, values in scores.items():
                scaled[method].append((values - zero) / unit)
        if (count := len(self.scored)) > 1:
            yield ALL_TASKS, {method: each for method, each in scaled.items() if len(each) == count}

    def _scores(self, runs: list[CellRun]) -> np.ndarray:
        return np.array([run.metrics[self.metric] for run in runs], float)
