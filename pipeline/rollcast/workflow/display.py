"""Progress as bars on a terminal, and as plain lines in a log."""

import logging
import sys
import time
from dataclasses import dataclass, field
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from rollcast.progress import Metrics, Progress

SECONDS_BETWEEN_LINES = 5.0
HEADLINES = (
    "episodes",
    "mean_return",
    "return_mean",
    "random_return_mean",
    "success_rate",
    "model_return_mean",
    "coverage_90",
    "online/return",
    "online/evaluation_return",
    "policy/target_value",
)


@dataclass
class _Job:
    """What is known of one label's work."""

    began: float
    done_then: int  # a resumed job does not begin at 0
    bar: bars.TaskID
    figures: dict[str, tuple[float, int | None]] = field(default_factory=dict)  # with their steps

    def time_left(self, progress: Progress) -> str:
        if not self.done_then < progress.done < progress.total:
            return ""
        pace = (time.monotonic() - self.began) / (progress.done - self.done_then)
        return f"{timedelta(seconds=round(pace * (progress.total - progress.done)))} left"

    def describe(self, progress: Progress) -> str:
        parts = [] if progress.step is None else [f"{progress.step:,} steps"]
        for name, (value, step) in sorted(self.figures.items(), key=_rank)[:4]:
            age = f" (at {step:,})" if step is not None and step != progress.step else ""
            parts.append(f"{name.removeprefix('online/')} {value:.5g}{age}")
        return "  ".join(filter(None, [self.time_left(progress), *parts]))


class Display:
    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.last_line = time.monotonic()
        self.jobs: dict[str, _Job] = {}
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[figures]}", markup=False),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
        )

    def show(self, progress: Progress) -> None:
        label, done, total = progress.label, progress.done, progress.total
        if label not in self.jobs:
            self.jobs[label] = _Job(time.monotonic(), done, self.bars.add_task(label, figures=""))
        job = self.jobs[label]
        if done <= job.done_then:  # the same work again
            job.began, job.done_then = time.monotonic(), done
        fresh = {n: (progress.metrics[n], progress.step) for n in _headlines(progress.metrics)}
        job.figures |= fresh
        if not self.bars.disable:
            self.bars.update(job.bar, completed=done, total=total, figures=job.describe(progress))
        elif (done == total and fresh) or time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            line = f"{self.stage}: {label} {done}/{total}  {job.describe(progress)}"
            print(line.rstrip(), file=sys.stderr, flush=True)
            self.last_line, job.figures = time.monotonic(), {}


def _rank(figure: tuple[str, object]) -> int:
    return HEADLINES.index(figure[0]) if figure[0] in HEADLINES else len(HEADLINES)


def _headlines(metrics: Metrics) -> list[str]:
    """The usual figures. A learner or a model that has none of those shows its first two."""
    names = [name for name in HEADLINES if name in metrics]
    names += [name for name in metrics if name.endswith("/holdout_mean")][:1]
    if not any(name.startswith("policy/") for name in names):
        names += [name for name in metrics if name.startswith("policy/")][:2]
    return names or list(metrics)[:2]


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Whichever sys.stderr is current, since a progress bar puts its own in place.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def print_log() -> None:
    """Show the library's notes and warnings, as a command should."""
    logger = logging.getLogger("rollcast")
    logger.handlers, logger.propagate = [_Lines()], False
    logger.setLevel(logging.INFO)
