"""What a DVC stage wraps around a step: checks, progress, tracking, resume and publishing."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict
from itertools import dropwhile
from pathlib import Path
from typing import TypeVar

from rollcast.errors import EnvError, NothingToDo
from rollcast.progress import Progress, Resumable, Watcher
from rollcast.settings.memory import check_memory
from rollcast.settings.params import Settings
from rollcast.settings.reader import load_settings, read_yaml, require_readable_by_dvc
from rollcast.storage.files import digest, publishing
from rollcast.storage.project import (
    JUDGE_FOLDER,
    NOTE_FILE,
    OUT,
    RESUME,
    STAGES,
    real_root,
    require_writable,
)
from rollcast.storage.tables import Curves
from rollcast.workflow.display import Display, print_log
from rollcast.workflow.exits import deferred_interrupt, end_with_parent, plain_errors
from rollcast.workflow.records import Declaration
from rollcast.workflow.redaction import redacting
from rollcast.workflow.resume import Checkpoints
from rollcast.workflow.tracking.link import StageTracker

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


class Stage(Watcher):
    """Runs one stage of the project in the current folder.

    The script's function reads `settings`, passes the stage to its step as the watcher, and saves
    into `out`, which becomes `out/<stage>` only if all goes well.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._curves, self._display = Curves(), Display(name)
        self._resumed: ExitStack = ExitStack()
        self._spent: Checkpoints | None = None

    def run(self, work: Callable[["Stage"], None]) -> None:
        print_log()
        if "DVC_STAGE" in os.environ:
            end_with_parent(os.getppid())
        with plain_errors("Stopped. Run `rollcast run` to go on from the last checkpoint."):
            require_writable(Path())
            self.settings = load_settings()
            require_readable_by_dvc(read_yaml(Path("params.yaml")))
            # Only what is still to come, since a larger machine may have run the earlier stages.
            check_memory(self.settings, dropwhile(lambda stage: stage != self.name, STAGES))
            self._declaration = Declaration.read(self.name, self.settings)
            self._resume_folder = real_root() / RESUME / self._declaration.resume_key()
            record = self._declaration.record
            is_idle = bool(reason_to_idle(self.name, self.settings))
            tracker = StageTracker(record, self._resume_folder.name, is_idle)
            with tracker as self._tracker, self._resumed, redacting(asdict(self.settings)):
                with self._display.bars, publishing(OUT / self.name) as self.out:
                    self._attempt(work)
                    self._curves.save(self.out)
                    record.save(self.out)
                if self._spent:
                    self._spent.discard()
                self._tracker.finish(digest(OUT / self.name))

    def folder(self, stage: str) -> Path | None:
        """Where the newest work of an earlier stage is. None if it had nothing to do."""
        if _was_idle(stage):
            return None
        return OUT / ("online" if self.name == "evaluate" and not _was_idle("online") else stage)

    def load(self, stage: str, loader: Callable[[Path], Loaded]) -> Loaded | None:
        folder = self.folder(stage)
        return None if folder is None else loader(folder)

    def load_judge(self, loader: Callable[[Path], Loaded]) -> Loaded | None:
        """The judge that belongs to the newest model. Online rounds leave none."""
        folder = self.folder("model")
        judge = folder and folder / JUDGE_FOLDER
        return loader(judge) if judge and judge.exists() else None

    def earlier_curves(self) -> dict[str, Curves]:
        return {stage: Curves.load(OUT / stage) for stage in STAGES[: STAGES.index(self.name)]}

    def report(self, progress: Progress) -> None:
        step = progress.done if progress.step is None else progress.step
        self._curves.add(step, progress.metrics)
        self._display.show(progress)
        self._tracker.log([(k, step, v) for k, v in (progress.metrics | progress.timings).items()])

    def follow(self, reports: Iterable[Progress], work: Resumable, limit: int = 0) -> None:
        checkpoints = self._resumed.enter_context(Checkpoints(self._resume_folder))
        saved = done = checkpoints.restore(work, self._curves, limit)
        if done is not None:
            unit = "round" if limit else "update"
            log.info("%s: resuming from a checkpoint at %s %d", self.name, unit, done)
            self._tracker.log(self._curves.points())
        started = time.perf_counter()
        with deferred_interrupt() as interrupted:
            try:
                for progress in reports:
                    self.report(progress)
                    done, saved = progress.done, None
                    if interrupted.is_set() or time.monotonic() >= checkpoints.due:
                        checkpoints.save(work, self._curves, saved := done)
                    if interrupted.is_set():
                        raise KeyboardInterrupt
            except EnvError:
                if done is not None and saved is None:
                    checkpoints.save(work, self._curves, done)
                log.info("%s: the %d finished rounds are kept", self.name, done or 0)
                raise
        if not limit:
            self._spent = checkpoints
        elif done is not None and saved is None:
            checkpoints.save(work, self._curves, done)
        name = "seconds/rounds" if limit else "seconds/first_pass"
        self._tracker.log([(name, 0, time.perf_counter() - started)])

    def _attempt(self, work: Callable[["Stage"], None]) -> None:
        try:
            if reason := reason_to_idle(self.name, self.settings):
                raise NothingToDo(reason)
            work(self)
        except NothingToDo as note:
            log.info("%s: %s", self.name, note)
            (self.out / NOTE_FILE).write_text(f"{note}\n", encoding="utf-8")


def reason_to_idle(stage: str, settings: Settings) -> str | None:
    """Why a stage has nothing to do, as far as the settings alone tell."""
    if stage == "neighbors" and not settings.model.needs_neighbors:
        return f"model.kind is {settings.model.kind}, which has no use for neighbours."
    if stage == "model" and settings.model.kind == "none":
        return "model.kind is none, so no model is trained."
    if stage == "policy" and settings.policy.kind == "none":
        return "policy.kind is none, so no policy is trained."
    if stage == "online" and not settings.online.is_on:
        return "online.rounds is 0, so the run stays offline."
    return None


def _was_idle(stage: str) -> bool:
    return (OUT / stage / NOTE_FILE).exists()
