"""How long work talks to whoever watches it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

Metrics = dict[str, float]


@dataclass(frozen=True)
class Progress:
    """`done` of `total`. The metrics are points of curves at `step`, which defaults to `done`.

    Timings stand apart, because they must never reach an output.
    """

    label: str
    done: int
    total: int
    metrics: Metrics = field(default_factory=dict)
    step: int | None = None
    timings: Metrics = field(default_factory=dict)


class Resumable(Protocol):
    """Work whose whole state can be taken and put back between two reports."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def preview(self, folder: Path) -> None:
        """Write what a user may want to load from a checkpoint."""


class Watcher:
    """Ignores progress. A stage's watcher shows it, tracks it and takes checkpoints."""

    def report(self, progress: Progress) -> None:
        pass

    def follow(self, reports: Iterable[Progress], work: Resumable, limit: int = 0) -> None:
        """Run `work` by exhausting `reports`, which must not have started yet.

        With a `limit`, checkpoints outlive the work, so that a higher limit continues from them.
        """
        for progress in reports:
            self.report(progress)


QUIET = Watcher()
_WATCHER = ContextVar("watcher", default=QUIET)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """It gets the ticks of loops that lie too deep to be handed a watcher."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def tick(label: str, done: int, total: int) -> None:
    _WATCHER.get().report(Progress(label, done, total))
