"""A project on the quadruple tank, sped up, whose own log is laid out unlike a trial's."""

import logging
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rollcast
from opc_plant import under_pi
from rollcast.cli.main import app
from rollcast.envs.processes import quadruple_tank
from rollcast.settings.writer import render
from support import settings

PERIOD = 0.25
LAYOUT = {"separator": "semicolon", "decimal": "comma", "header_line": 2, "encoding": "utf-16"}
LAYOUT |= {"time_unit": "ms", "missing": ["-1"], "setpoints": ["h1_sp", "h2_sp"]}
METHOD = {"model.kind": "statespace", "model.statespace.order": 4, "model.statespace.units": 0}
METHOD |= {"model.updates": 100, "model.judge": False, "history": 16, "env.id": None}
METHOD |= {"policy.kind": "mpc", "policy.mpc.method": "qp", "collect.holdout_share": 0}
METHOD |= {"policy.action_low": [0, 0], "policy.action_high": [10, 10]}


class Tank:
    period, process = PERIOD, quadruple_tank()

    def __init__(self, folder):
        self.folder, self.rows = folder, under_pi(self.process, 400, seed=1)
        self.write(folder / "log.csv", under_pi(self.process, 1500, seed=0))
        layout = {f"data.{key}": value for key, value in LAYOUT.items()}
        self.values = self.process.settings | METHOD | layout
        chosen = settings(self.values | {"data.files": [str(folder / "log.csv")]})
        (folder / "params.yaml").write_text(render(chosen))
        (folder / "dvc.yaml").touch()
        (rollouts := rollcast.collect(chosen)).save(folder / "out/collect")
        (fit := rollcast.fit_model(chosen, rollouts)).save(folder / "out/model")
        rollcast.fit_policy(chosen, rollouts, fit.model()).save(folder / "out/policy")

    def text(self, rows, ticks=None):
        """As a stream, with the times in the project's milliseconds."""
        ticks = range(len(rows)) if ticks is None else ticks
        lines = [["t", *rows[0]]]
        lines += [[1000 * PERIOD * t, *row.values()] for t, row in zip(ticks, rows, strict=True)]
        return "".join(",".join(map(str, line)) + "\n" for line in lines)

    def write(self, path, rows, ticks=None):
        text = self.text(rows, ticks).replace(",", ";").replace(".", ",")
        Path(path).write_text("Tank farm\n" + text, encoding="utf-16")
        return path


@pytest.fixture(scope="session")
def trained_tank(tmp_path_factory):
    return Tank(tmp_path_factory.mktemp("shadowed"))


@pytest.fixture
def tank(trained_tank, monkeypatch):
    monkeypatch.chdir(trained_tank.folder)
    return trained_tank


@pytest.fixture
def log(tmp_path):
    return tmp_path / "shadow.csv"


@pytest.fixture
def shadow(log, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rollcast"), "propagate", True)

    def shadow(*arguments, text=None):
        words = ["shadow", "--log", log, *arguments]
        return CliRunner().invoke(app, list(map(str, words)), text, catch_exceptions=False)

    return shadow
