"""A stage's end of the line to the mirror process. Only the end of a command waits for MLflow."""

import fcntl
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from rollcast.storage.files import publishing_file, write_json
from rollcast.storage.project import OUT
from rollcast.workflow.records import StageRecord
from rollcast.workflow.redaction import find_secrets, redact, redacted
from rollcast.workflow.tracking.target import (
    SENDING,
    TIMINGS,
    SweptCell,
    is_tracking,
    mlflow_environment,
    tracking_uri,
)

log = logging.getLogger(__name__)

SECONDS_TO_FINISH = 120
SECONDS_BETWEEN_BATCHES = 2.0


class Mirror:
    """The process that talks to MLflow. It reads one JSON event per line."""

    shared: ClassVar["Mirror | None"] = None  # by the stages that are forked from this process

    def __init__(self) -> None:
        self.complaints = tempfile.TemporaryFile()  # noqa: SIM115
        SENDING.parent.mkdir(exist_ok=True)
        self.lock = SENDING.open("a")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rollcast.workflow.tracking.mirror"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self.complaints,
            pass_fds=[self.lock.fileno()],
            env=mlflow_environment(),
            start_new_session=True,  # out of Ctrl-C's reach, so that it can close the run
        )
        assert self.process.stdin
        self.pipe = self.process.stdin

    def send(self, event: str, **content: Any) -> None:
        with suppress(BrokenPipeError):  # `close` reports it
            self.pipe.write(json.dumps({"event": event, **content}).encode() + b"\n")
            self.pipe.flush()

    def leave(self) -> None:
        """Let it finish alone. It holds the lock until then, so that no catching up overlaps."""
        fcntl.flock(self.lock, fcntl.LOCK_SH)
        self._hang_up()

    def _hang_up(self) -> None:
        self.lock.close()
        with suppress(BrokenPipeError):
            self.pipe.close()

    def close(
        self, seconds: float = SECONDS_TO_FINISH, remedy: str = "`rollcast run` or `rollcast ui`"
    ) -> None:
        """Wait until all is sent, and warn if it was not."""
        self._hang_up()
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        with self.complaints:
            self.complaints.seek(0)
            lines = self.complaints.read().decode(errors="replace").strip().splitlines()
        if self.process.returncode:
            cause = lines[-1][:200] if lines else "no answer"
            if find_secrets(tracking_uri()):  # a library may quote any piece of it, in any encoding
                cause = cause.partition(":")[0]
            log.warning(
                "MLflow at %s could not be reached or written (%s). Nothing is lost: "
                "%s later sends what is missing from out/.",
                redacted(tracking_uri()),
                cause,
                remedy,
            )


class StageTracker(AbstractContextManager["StageTracker"]):
    """One stage's run. An idle stage starts no mirror, and is left for a later catching up."""

    def __init__(self, record: StageRecord, resume_key: str, is_idle: bool = False) -> None:
        self.started = self.due = time.monotonic()
        self.points: list[tuple[str, int, float]] = []
        self.mirror = Mirror.shared or (Mirror() if is_tracking() and not is_idle else None)
        self._send("start", record=asdict(record), resume_key=resume_key, at=time.time())
        self.secrets = find_secrets(record.settings)
        self.stage, self.is_last_stage = record.stage, record.stage == "evaluate"

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._flush()
        if isinstance(error, Exception):
            self._send("fail", message=redact(str(error), self.secrets))
        if not self.mirror or self.mirror is Mirror.shared:
            return
        if error or self.is_last_stage or "DVC_STAGE" not in os.environ:
            self.mirror.close()
        else:
            self.mirror.leave()

    def log(self, points: Sequence[tuple[str, int, float]]) -> None:
        self.points += points
        if time.monotonic() >= self.due:
            self._flush()

    def finish(self, output_hash: str) -> None:
        self.log([("seconds/stage", 0, seconds := time.monotonic() - self.started)])
        if folder := os.environ.get(TIMINGS):
            with publishing_file(Path(folder, f"{self.stage}.json")) as draft:
                write_json(draft, {self.stage: seconds})
        self._flush()
        self._send("finish", output_hash=output_hash)
        if self.is_last_stage and not Mirror.shared:
            self._send("catch_up")

    def _flush(self) -> None:
        if self.points:
            self._send("points", points=self.points)
            self.points, self.due = [], time.monotonic() + SECONDS_BETWEEN_BATCHES

    def _send(self, event: str, **content: Any) -> None:
        if self.mirror:
            self.mirror.send(event, **content)


@contextmanager
def one_mirror() -> Iterator[None]:
    """For all the stages that are forked within it. MLflow starts up while they work."""
    Mirror.shared = mirror = Mirror() if is_tracking() else None
    try:
        yield
        if mirror:
            mirror.send("catch_up")
    finally:
        Mirror.shared = None
        if mirror:
            mirror.close()


def send_missing() -> None:
    """Give MLflow whatever it lacks of the outputs in the current folder."""
    if any(OUT.glob("*/record.json")):
        with one_mirror():
            pass


def send_sweep(
    name: str, key: str, cells: Sequence[SweptCell], files: Sequence[Path], is_whole: bool
) -> None:
    """`key` tells sweeps apart."""
    if is_tracking():
        mirror = Mirror()
        paths = list(map(str, files))
        mirror.send("sweep", name=name, key=key, cells=cells, files=paths, is_whole=is_whole)
        mirror.close(SECONDS_TO_FINISH + 10 * len(cells), "the same sweep command")
