"""A file's rows, read as the project's own files are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.files import find_files
from rollcast.importers.logs.period import resample
from rollcast.importers.logs.reader import open_table, read_logs
from rollcast.importers.logs.series import Series
from rollcast.importers.notes import taking_notes
from rollcast.settings.data import DataSettings
from rollcast.shadow.signals import Sample, Signals

Run = tuple[np.ndarray, np.ndarray]  # times [N] and values [N, signals]


def replay(path: Path, signals: Signals, data: DataSettings, pause: int) -> Iterator[Sample]:
    """Runs that the file tells apart follow each other, at least `pause` periods apart."""
    if not path.exists():
        raise RollcastError(
            f"{path}: there is no such file. Give a log, an address such as "
            "opc.tcp://127.0.0.1:4840, or - for standard input."
        )
    # In service, the guard would meet the spikes that an import takes out.
    data = replace(data, unscreened=data.signals, test_columns={})
    with taking_notes():
        tables = [open_table(each, data) for each in find_files((str(path),), "files")]
        logs, data = read_logs(tables, data)
    ordered = sorted((series for series, _ in logs), key=lambda series: series.span or ())
    runs = [run for series in ordered for run in _runs(series, signals, data)]
    return _end_to_end(runs, pause * signals.spacing)


def _runs(whole: Series, signals: Signals, data: DataSettings) -> Iterator[Run]:
    places = {
        role if role == "reward" else name: place
        for place, (name, role, _) in enumerate(whole.roles.columns)
        if role != "next"
    }
    for name in (name for name in signals.names if name not in places):
        raise whole.table.no_column(name, name)
    for rows in np.split(np.arange(len(whole.run)), np.flatnonzero(whole.ends(np.inf)[:-1]) + 1):
        series, start = whole[rows], whole.span[0] if whole.span else 0.0
        if data.resample_s:
            start += 0 if series.seconds is None else series.seconds[0]
            series = _resampled(series, data.resample_s, data)
        signals.require_period(series.period, whole.table.path)
        for setpoint in series.values[:, series.roles.span("setpoint")].T:
            setpoint[:] = pl.Series(setpoint, nan_to_null=True).forward_fill().to_numpy()
        times = np.arange(len(rows)) * signals.spacing if series.seconds is None else series.seconds
        yield start + times, series.values[:, [places[name] for name in signals.names]]


def _resampled(series: Series, step: float, data: DataSettings) -> Series:
    """An action is averaged over the step in which it acts."""
    shift, driving = int(data.acts_on == "own_row"), series.roles.span("action", "reward")
    values = series.values[:, driving]
    values[: len(values) - shift] = values[shift:]
    values = (series := resample(series, step, data)).values[:, driving]
    values[shift:] = values[: len(values) - shift]
    values[:shift] = np.nan
    return series


def _end_to_end(runs: Iterable[Run], pause: float) -> Iterator[Sample]:
    free = -np.inf
    for times, values in runs:
        times = times + max(free - times[0], 0)
        free = times[-1] + pause
        yield from map(Sample, times.tolist(), values)
