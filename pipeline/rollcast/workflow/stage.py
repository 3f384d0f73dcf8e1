"""What a DVC stage wraps around a step: checks, progress, tracking, resume and publishing."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from itertools import dropwhile
from pathlib import Path
from typing import Self, TypeVar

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


class BareStage(Watcher):
    """What a stage's script sees: its `settings`, the earlier outputs, and `out` to save into.

    The script's function passes the stage to its step as the watcher.
    """

    def __init__(self, name: str, root: Path = Path()) -> None:
        self.name, self._outputs = name, root / OUT
        self._curves, self._display = Curves(), Display(name)
        self._is_quiet = False

    def run_with(self, settings: Settings, work: Callable[[Self], None], quiet: bool) -> None:
        """With no record, tracking or checkpoint, and with errors left to the caller."""
        self.settings, self._is_quiet = settings, quiet
        with redacting(asdict(settings)), self._publishing():
            self._attempt(work)

    def folder(self, stage: str) -> Path | None:
        """Where the newest work of an earlier stage is. None if it had nothing to do."""
        if self._was_idle(stage):
            return None
        is_online = self.name == "evaluate" and not self._was_idle("online")
        return self._outputs / ("online" if is_online else stage)

    def load(self, stage: str, loader: Callable[[Path], Loaded]) -> Loaded | None:
        folder = self.folder(stage)
        return None if folder is None else loader(folder)

    def load_rollouts(self, loader: Callable[[Path], Loaded]) -> Loaded:
        return loader(self.folder("collect") or self._outputs / "collect")

    def load_judge(self, loader: Callable[[Path], Loaded]) -> Loaded | None:
        """The judge that belongs to the newest model. Online rounds leave none."""
        folder = self.folder("model")
        judge = folder and folder / JUDGE_FOLDER
        return loader(judge) if judge and judge.exists() else None

    def earlier_curves(self) -> dict[str, Curves]:
        earlier = STAGES[: STAGES.index(self.name)]
        return {stage: Curves.load(self._outputs / stage) for stage in earlier}

    def report(self, progress: Progress) -> None:
        self._curves.add(_step_of(progress), progress.metrics)
        if not self._is_quiet:
            self._display.show(progress)

    @contextmanager
    def _publishing(self) -> Iterator[None]:
        """`out` becomes `out/<stage>` only if all goes well."""
        bars = nullcontext() if self._is_quiet else self._display.bars
        with bars, publishing(self._outputs / self.name) as self.out:
            yield
            self._curves.save(self.out)

    def _attempt(self, work: Callable[[Self], None]) -> None:
        try:
            if reason := reason_to_idle(self.name, self.settings):
                raise NothingToDo(reason)
            work(self)
        except NothingToDo as note:
            log.info("%s: %s", self.name, note)
            (self.out / NOTE_FILE).write_text(f"{note}\n", encoding="utf-8")

    def _was_idle(self, stage: str) -> bool:
        return (self._outputs / stage / NOTE_FILE).exists()


class Stage(BareStage):
    """Runs one stage of the project in the current folder."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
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
                with self._publishing():
                    self._attempt(work)
                    record.save(self.out)
                if self._spent:
                    self._spent.discard()
                self._tracker.finish(digest(OUT / self.name))

    def report(self, progress: Progress) -> None:
        super().report(progress)
        step = _step_of(progress)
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


def _step_of(progress: Progress) -> int:
    return progress.done if progress.step is None else progress.step
