"""Hands out the stages that are missing, each of them once."""

import logging
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rollcast.errors import RollcastError, describe
from rollcast.settings.writer import render
from rollcast.sweeps.cache import Cache
from rollcast.sweeps.grid import Cell
from rollcast.sweeps.worker import Result, run_stages
from rollcast.workflow.stage import reason_to_idle

log = logging.getLogger(__name__)

MAX_TRIES = 3
TRAINING = ("model", "policy", "online")  # a job ends after each, so that no kill loses one


@dataclass(frozen=True)
class Resources:
    cpus: float | None = None  # per cell; by default its compute.threads
    gpus: float = 0.0
    workers: int | None = None  # cells at a time; by default as many as fit

    def __post_init__(self) -> None:
        for option, count in (("--cpus", self.cpus or 0), ("--gpus", self.gpus)):
            if count > 1 and count % 1:
                raise RollcastError(f"{option} is {count:g}. Give a whole number, or one below 1.")

    def of(self, cell: Cell) -> dict[str, float]:
        return {"CPU": self.cpus or cell.settings.compute.threads, "GPU": self.gpus}


class Job(NamedTuple):
    cell: Cell
    stages: list[str]


class Scheduler:
    """A job is a cell's next stages, for as long as the same other cells need them too."""

    def __init__(self, ray: Any, cache: Cache, cells: Sequence[Cell], resources: Resources) -> None:
        self.ray, self.cache, self.cells, self.resources = ray, cache, cells, resources
        self.users = Counter(key for cell in cells for key in cache.keys[cell].values())
        self.running: dict[Any, Job] = {}
        self.failures: dict[str, str] = {}  # by key
        self.tries: Counter[str] = Counter()
        self.prefix = f"rollcast-{uuid.uuid4().hex[:12]}-"  # of the workers' scratch folders

    def run(self) -> Iterator[dict[Cell, str]]:
        """Yields the cells that have just ended, each with why it failed or else no text."""
        self._require_room()
        project, task = self.ray.put(self.cache.project()), self.ray.remote(run_stages)
        while True:
            while len(self.running) < self._slots() and (job := self._next_job()):
                wanted = self.resources.of(job.cell)
                sized = task.options(num_cpus=wanted["CPU"], num_gpus=wanted["GPU"], max_retries=5)
                given = render(job.cell.settings), self.cache.finished(job.cell), job.stages
                self.running[sized.remote(project, *given, bool(wanted["GPU"]), self.prefix)] = job
            if not self.running:
                return
            for finished in self.ray.wait(list(self.running), timeout=5)[0]:
                self._receive(self.running.pop(finished), finished)
                if ended := self._ended():
                    self.cells = [cell for cell in self.cells if cell not in ended]
                    yield ended

    def tidy_up(self) -> None:
        """Remove the copies of the project that killed workers have left on this machine."""
        for folder in Path(tempfile.gettempdir()).glob(f"{self.prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _slots(self) -> int:
        """Few more than can run, since each job holds its inputs in memory."""
        cpus = self.ray.cluster_resources().get("CPU", 1)
        return self.resources.workers or int(cpus / (self.resources.cpus or 1)) + 1

    def _next_job(self) -> Job | None:
        keys = self.cache.keys
        busy = {keys[job.cell][stage] for job in self.running.values() for stage in job.stages}
        for cell in self.cells:
            own, missing = keys[cell], self.cache.missing(cell)
            if missing and not self._failure_of(cell) and not busy & {own[s] for s in missing}:
                users = [self.users[own[stage]] for stage in missing]
                count = next((i for i, n in enumerate(users) if n != users[0]), len(users))
                for index, stage in enumerate(missing[:count]):
                    if stage in TRAINING and not reason_to_idle(stage, cell.settings):
                        return Job(cell, missing[: index + 1])
                return Job(cell, missing[:count])
        return None

    def _receive(self, job: Job, reference: Any) -> None:
        try:
            result: Result = self.ray.get(reference)
        except self.ray.exceptions.RayError as error:
            result = Result({}, describe(getattr(error, "cause", None) or error))
        folder = self.cache.folder(job.cell)
        for stage, packed in result.outputs.items():
            self.cache.add(job.cell, stage, packed, result.seconds.get(stage))
        with (folder / "log.txt").open("a", encoding="utf-8") as file:
            file.write(result.log)
        if result.outputs:
            log.info("%s: ran %s", job.cell.label, ", ".join(result.outputs))
        if failed := [stage for stage in job.stages if stage not in result.outputs]:
            key = self.cache.keys[job.cell][failed[0]]
            self.tries[key] += 1
            # A stage that ends without a word may have been killed, so it gets another try.
            if result.complaint or self.tries[key] == MAX_TRIES:
                cause = result.complaint or f"see {folder / 'log.txt'}"
                self.failures[key] = f"{failed[0]} failed: {cause}"

    def _ended(self) -> dict[Cell, str]:
        failures = {cell: self._failure_of(cell) or "" for cell in self.cells}
        return {cell: why for cell, why in failures.items() if why or not self.cache.missing(cell)}

    def _failure_of(self, cell: Cell) -> str | None:
        return next(filter(None, map(self.failures.get, self.cache.keys[cell].values())), None)

    def _require_room(self) -> None:
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        for cell in self.cells:
            wanted = self.resources.of(cell)
            if not any(all(node.get(k, 0) >= n for k, n in wanted.items()) for node in nodes):
                raise RollcastError(
                    f"the cell {cell.label} needs {wanted['CPU']:g} CPU(s) and {wanted['GPU']:g} "
                    "GPU(s), and no node has them. Lower --cpus or --gpus, or add a node."
                )
