"""The log of a trial: a CSV file that only grows, by one whole row at a time."""

import csv
import fcntl
import io
import logging
import os
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rollcast.errors import RollcastError
from rollcast.importers.logs.recorded import TIME
from rollcast.shadow.adviser import Advice
from rollcast.shadow.signals import FIRST_DATE, Sample, format_time, parse_time
from rollcast.storage.tables import as_text

log = logging.getLogger(__name__)


class ShadowLog:
    """It goes on from the rows that the file has. The last `kept` of them are its `earlier`."""

    def __init__(
        self, path: Path, names: Sequence[str], actions: Sequence[str], kept: int, syncs: bool
    ) -> None:
        """With `syncs`, each row is on the disk before the next is read."""
        self.path, self.width, self.syncs = path, len(names), syncs
        advised = (as_text(f"{name}_advice") for name in actions)
        header = _line([TIME, *names, *advised, "shadow_status", "shadow_remarks"])
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("a+b")
        try:
            self._lock()
            self.rows, self.earlier = self._resume(header, kept)
        except BaseException:
            self.file.close()
            raise

    def close(self) -> None:
        self.file.close()

    def require_same_clock(self, time: float) -> None:
        if self.earlier and (time < FIRST_DATE) != (self.earlier[-1].time < FIRST_DATE):
            raise RollcastError(
                f"{self.path} ends at {format_time(self.earlier[-1].time)}, and a row at "
                f"{format_time(time)} is of another clock. Name another file in --log."
            )

    def append(self, sample: Sample, advice: Advice) -> None:
        numbers = ("" if np.isnan(x) else str(x) for x in (*sample.values, *advice.action))
        words = advice.status, as_text(advice.in_words())
        self._write(_line([format_time(sample.time), *numbers, *words]))
        self.rows += 1

    def _write(self, line: bytes) -> None:
        self.file.write(line)
        self.file.flush()
        if self.syncs:
            os.fsync(self.file.fileno())

    def _lock(self) -> None:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RollcastError(
                f"{self.path} is being written by another shadow trial. Stop that one, or name "
                "another file in --log."
            ) from None

    def _resume(self, header: bytes, kept: int) -> tuple[int, list[Sample]]:
        self.file.seek(0)
        if (first := self.file.readline(len(header))) != header:
            if not header.startswith(first):
                raise RollcastError(
                    f"{self.path} exists, and is not a log that this project's shadow trial has "
                    "written. Name another file in --log."
                )
            self.file.truncate(0)
            self._write(header)
            return 0, []
        lines = deque(enumerate(self.file, 2), kept + 1)
        torn = b"" if not lines or lines[-1][1].endswith(b"\n") else lines.pop()[1]
        samples = [self._sample(*line) for line in lines]
        if torn:  # by a power cut or a full disk
            self.file.truncate(self.file.tell() - len(torn))
            log.warning("%s: its last line was cut off, and has been removed.", self.path)
        return lines[-1][0] - 1 if lines else 0, samples[-kept:]

    def _sample(self, number: int, line: bytes) -> Sample:
        try:
            time, *cells = line.decode().split(",")
            values = [float(cells[index] or "nan") for index in range(self.width)]
            return Sample(parse_time(time), np.array(values, np.float32))
        except (ValueError, IndexError):
            raise RollcastError(
                f"{self.path}, line {number} is not as a shadow trial writes it. Mend or delete "
                "that line, or name another file in --log."
            ) from None


def _line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
