"""The export of TwinCAT Scope, whose header stands above many rows of each channel's properties."""

from dataclasses import replace
from pathlib import Path

from rollcast.importers.notes import guessed
from rollcast.importers.tables.cells import is_value
from rollcast.importers.tables.separators import Row
from rollcast.settings.data import DataSettings

PROPERTIES = {"SampleTime[ms]", "Data-Type", "SymbolName", "NetID", "SymbolComment"}


def with_scope_layout(path: Path, rows: list[Row], data: DataSettings) -> DataSettings:
    """The settings that read such an export. Each column headed Name holds milliseconds."""
    start = next((index for index, row in enumerate(rows) if is_value(row.cells[0])), 0)
    headers = [row for row in rows[:start] if row.cells[0] == "Name"]
    labels = {row.cells[0] for row in rows[:start]}
    is_scope = labels & PROPERTIES or any(row.cells.count("Name") > 1 for row in headers)
    if not (headers and is_scope) or data.header_line is not None or data.names:
        return data
    line, cells = headers[-1]
    times = [index for index, cell in enumerate(cells) if cell == "Name"]
    names = dict(enumerate(cells)) | {index: f"Time {n} [ms]" for n, index in enumerate(times, 1)}
    names[0] = "Time [ms]"
    guessed(path, f"it is from TwinCAT Scope, with the channels' names on line {line}", "names")
    first_line = data.first_line or rows[start].line
    return replace(data, header_line=line, first_line=first_line, names=tuple(names.values()))
