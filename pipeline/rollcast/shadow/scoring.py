"""Tests the model on the latest rows, in a thread, so that no step waits for it."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.episodes import Imported
from rollcast.importers.logs.reader import import_logs
from rollcast.importers.logs.recorded import TIME, recorded_layout
from rollcast.importers.notes import taking_notes
from rollcast.importers.tables.parquet import open_frame
from rollcast.importers.tables.table import LINE
from rollcast.settings.data import DataSettings
from rollcast.shadow.log import ShadowLog
from rollcast.shadow.signals import Sample, Signals

WINDOW = 5000  # rows
MIN_NEW_ROWS, MIN_NEW_SHARE = 50, 0.1  # between two tests

Facts = dict[str, Any]


class RollingScore:
    """`latest` has the facts of the last test, or else why there are none."""

    def __init__(
        self,
        score: Callable[[Imported], Facts],
        signals: Signals,
        data: DataSettings,
        record: ShadowLog,
    ) -> None:
        self.score, self.names, self.record = score, signals.names, record
        self.data, self.samples = recorded_layout(data), deque(record.earlier, WINDOW)
        self.latest: Facts | str = "there are no rows yet."
        self.new_rows, self.worker = len(self.samples), ThreadPoolExecutor(1)
        self.running: Future[Facts | str] | None = None

    def after(self, sample: Sample) -> Facts | str:
        """`sample` is the log's last row."""
        self.samples.append(sample)
        self.new_rows += 1
        if self.running and self.running.done():
            self._collect()
        if not self.running and self.new_rows >= max(
            MIN_NEW_ROWS, MIN_NEW_SHARE * len(self.samples)
        ):
            self._start()
        return self.latest

    def finish(self) -> Facts | str:
        self._collect()
        if self.new_rows:
            self._start()
            self._collect()
        self.worker.shutdown()
        return self.latest

    def _start(self) -> None:
        self.running = self.worker.submit(self._test, list(self.samples), self.record.rows + 1)
        self.new_rows = 0

    def _collect(self) -> None:
        if self.running:
            self.latest, self.running = self.running.result(), None

    def _test(self, samples: list[Sample], last_line: int) -> Facts | str:
        times, values = map(np.array, zip(*samples, strict=True))
        frame = pl.DataFrame({TIME: times, **dict(zip(self.names, values.T, strict=True))})
        try:
            with taking_notes(is_logged=False):
                table = open_frame(self.record.path, frame.lazy(), self.data, {})

                def chunks(*columns: Collection[int]) -> Iterator[pl.DataFrame]:
                    lines = pl.col(LINE) + (last_line - len(samples))
                    return (chunk.with_columns(lines) for chunk in table.chunks(*columns))

                (log,) = import_logs([replace(table, chunks=chunks)], (), self.data)
                # Its seconds would count from the first row of the window, and not of the log.
                return self.score(replace(log, seconds=None))
        except RollcastError as error:
            return str(error)
