"""The result of a Modelica simulation, as Dymola and OpenModelica store it in a MATLAB file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.tables.parquet import open_frame
from rollcast.importers.tables.table import Table, loose
from rollcast.settings.data import DataSettings

MAX_UNASKED = 1000  # variables that are offered beside those with a role
CONSTANTS = 1  # the number of the matrix that holds the parameters


def open_modelica(path: Path, matrices: Mapping[str, np.ndarray], data: DataSettings) -> Table:
    """`dataInfo` gives each name's matrix and column. A negative column is a negated alias."""
    kind, _, *rest = _strings(matrices["Aclass"])
    if kind != "Atrajectory":
        raise RollcastError(
            f"{path} is a Modelica file of the class {kind!r}. Give a simulation's result."
        )
    turned = {name: np.asarray(m).T if "binTrans" in rest else m for name, m in matrices.items()}
    if "dataInfo" in turned:
        names, values, places = (
            _strings(turned["name"]),
            turned["data_2"],
            turned["dataInfo"][:, :2],
        )
    else:  # the first version of the format, in which Dymola exports a plot
        names, values = _strings(turned["names"]), turned["data"]
        places = np.array([(2, column + 1) for column in range(len(names))])
    asked = {loose(name.rpartition(":")[2]).partition("[")[0] for name in data.signals}
    # Single precision would make the times uneven, so each is read as its shortest decimal.
    columns = {names[0]: values[:, 0].astype(str).astype(float)}
    for name, (matrix, column) in zip(names[1:], places[1:].astype(int).tolist(), strict=True):
        is_offered = matrix != CONSTANTS and len(columns) <= MAX_UNASKED
        if is_offered or loose(name).partition("[")[0] in asked:
            source = turned["data_1"][:1] if matrix == CONSTANTS else values
            columns[name] = np.resize(np.sign(column) * source[:, abs(column) - 1], len(values))
    table = open_frame(path, pl.DataFrame(columns).lazy(), data, {})
    return replace(table, units=("s",), has_events=True)


def _strings(characters: np.ndarray) -> list[str]:
    return ["".join(row).strip("\0 ") for row in characters]
