"""The logs that `rollcast shadow` records. Their layout is the same in every project."""

import re
from pathlib import Path

from rollcast.importers.tables.table import Table
from rollcast.settings.data import ROLE_LISTS, DataSettings

TIME = "shadow_time"  # the first column, which marks such a log
MARK = re.compile(rb'(\xef\xbb\xbf)?"?' + TIME.encode() + rb"\b")  # a spreadsheet may have saved it
# The settings that say what the signals mean, and not how a file spells them.
MEANINGS = {*ROLE_LISTS, "continuous", "unscreened", "missing", "acts_on"}
MEANINGS |= {"resample_s", "max_gap", "fill_rows"}


def is_recorded_file(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(MARK.match(file.read(32)))


def is_recorded(table: Table) -> bool:
    return table.names[:1] == (TIME,)


def recorded_layout(data: DataSettings) -> DataSettings:
    codes = {name: each for name, each in data.missing_in.items() if name in data.signals}
    meanings = {key: getattr(data, key) for key in MEANINGS}
    return DataSettings(**meanings, missing_in=codes, time=TIME, time_unit="s", tag=())
