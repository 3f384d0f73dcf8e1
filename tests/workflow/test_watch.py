"""Which of the user's files each stage is found to read."""

import json
import shutil
from pathlib import Path

import pytest

from rollcast.settings.reader import read_yaml
from rollcast.settings.writer import render
from rollcast.storage.project import STAGES
from rollcast.workflow import pin, watch
from rollcast.workflow.records import Declaration, changed_settings
from support import CHECKOUT, tiny

MODULES = ["custom/a.py", "custom/b.py", "top.py", "lib/__init__.py", "lib/deep.py", "plot.py"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "custom", "custom")
    pin.write_pin(Path())
    for path in map(Path, [*MODULES, "venv/pyvenv.cfg", "venv/other.py"]):
        path.parent.mkdir(exist_ok=True)
        path.touch()


def watched(changes=None):
    Path("params.yaml").write_text(render(tiny(changes)))
    watch.refresh()
    return {stage: sorted(json.loads(watch.list_of(stage).read_text())) for stage in STAGES}


def is_always_changed():
    return read_yaml(Path("dvc.yaml"))["stages"]["watch"]["always_changed"]


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("import numpy, rollcast.errors  # import top", []),
        ("'''See top:thing, and sys.path.'''\nprint('plot')", []),
        ("from custom.a import thing", ["custom/a.py"]),
        ("from custom import a, b", ["custom/a.py", "custom/b.py"]),
        ("from . import a", ["custom/a.py"]),
        ("from .a import *", ["custom/a.py"]),
        ("def late():\n    import top", ["top.py"]),
        ("import lib.deep as deep", ["lib/__init__.py", "lib/deep.py"]),
        ('importlib.import_module("custom.b")', ["custom/b.py"]),
        ('gymnasium.register("Top-v0", entry_point="top:Plant")', ["top.py"]),
        ("import top\n)", []),
    ],
)
def test_an_import_is_watched_by_the_stages_that_run_it(code, files):
    Path("custom/policy.py").write_text(code)
    using = ("policy", "online", "evaluate")
    assert watched() == {stage: files if stage in using else [] for stage in STAGES}
    assert is_always_changed() == any(not file.startswith("custom") for file in files)


def test_imports_are_followed_through_a_cycle():
    Path("custom/model.py").write_text("import top")
    Path("top.py").write_text("from custom import a, model")
    assert watched()["model"] == ["custom/a.py", "top.py"]


@pytest.mark.parametrize("code", ["import_module(f'custom.{name}')", "sys.path.append('lib')"])
def test_a_computed_import_may_be_of_any_module_of_the_project(code):
    Path("custom/env.py").write_text(code)
    found = watched()
    assert set(MODULES) <= set(found["collect"]) and "venv/other.py" not in found["collect"]
    assert not found["model"]


def test_what_the_settings_name_is_watched_wherever_it_lies(tmp_path_factory):
    (log := tmp_path_factory.mktemp("elsewhere") / "log.csv").touch()
    found = watched({"env.id": "top:Plant", "model.kind": "custom.a:Own", "data.files": [str(log)]})
    assert found["collect"] == [str(log), "top.py"]
    assert found["policy"] == ["custom/a.py"] and found["evaluate"] == ["custom/a.py", "top.py"]


@pytest.mark.parametrize(
    ("code", "changes", "files"),
    [
        ("", {}, []),
        ("", {"data.files": ["data/logs"]}, ["data/logs/a.csv"]),
        ("", {"data.files": ["data/*.csv"]}, ["data/weather.csv"]),
        ("", {"env.kwargs": {"path": "./data/weather.csv"}}, ["data/weather.csv"]),
        ("open('data/weather.csv')", {}, ["data/weather.csv"]),
        ("open(f'data/{name}.csv')", {}, ["data"]),
        ("open(ROOT / 'data' / name)", {}, ["data"]),
        ("open('metadata/weather.csv')", {}, []),
    ],
)
def test_a_data_file_is_watched_if_settings_or_code_name_it(code, changes, files):
    Path("data/logs").mkdir(parents=True)
    for name in ("data/weather.csv", "data/logs/a.csv", "data/logs/notes.md"):
        Path(name).touch()
    Path("custom/env.py").write_text(code)
    found = watched(changes)
    assert found["collect"] == files and not found["model"] and not is_always_changed()


def test_a_record_holds_no_password_and_still_tells_other_changes():
    chosen = {"env.kwargs": {"password": "hunter2", "mass": 1}}
    watched(chosen)
    Path("out/collect").mkdir(parents=True)
    Declaration.read("collect", tiny(chosen)).record.save(Path("out/collect"))
    assert "hunter2" not in Path("out/collect/record.json").read_text()
    assert changed_settings(Path(), ["collect"]) == []
    watched({"env.kwargs": {"password": "hunter2", "mass": 2}})
    assert changed_settings(Path(), ["collect"]) == ["env.kwargs.mass"]


def test_the_switch_is_no_edit_of_the_users_and_goes_off_again():
    usual = Path("dvc.yaml").read_text()
    watched({"env.id": "top:Plant"})
    pin.write_pin(Path())
    assert not Path(".rollcast/new").exists()
    watched({"env.id": "top:Plant"})
    assert is_always_changed()
    watched()
    assert Path("dvc.yaml").read_text() == usual
