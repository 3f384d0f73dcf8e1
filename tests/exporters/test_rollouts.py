import json
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import rollcast
from rollcast.cli.main import app
from support import files_in, settings, tiny

LOG = "t,<script>,=1+1,next_<script>,pump\n" + "".join(
    f"{t},{t / 7},{t % 5},{-t},{t % 2}\n" for t in (*range(20), *range(30, 40))
)
ROLES = {"states": ["<script>"], "outside": ["next_<script>"]}
FORMS = [("a.parquet",), ("a", "--format", "minari")]


def imported(path, **data):
    chosen = {"env.id": None, "policy.kind": "none", "data": {"files": [str(path)], **data}}
    return rollcast.collect(settings(chosen))


def export(*arguments):
    with chdir("."):  # the command changes to the project's folder
        CliRunner().invoke(app, ["export", *arguments], catch_exceptions=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With its rollouts saved, and a folder inside it as the current one."""
    for name in ("dvc.yaml", "params.yaml"):
        (tmp_path / name).write_text("{}")
    (tmp_path / "log.csv").write_text(LOG)
    imported(tmp_path / "log.csv", actions=["=1+1"], **ROLES).save(tmp_path / "out/collect")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path


@pytest.mark.parametrize("arguments", FORMS)
@pytest.mark.parametrize(
    "source",
    [
        {"actions": ["=1+1"], "discrete": ["pump"]},
        {"discrete": ["pump"], "reward": "=1+1"},
        {},
        "Pendulum-v1",
        "CartPole-v1",
    ],
    ids=str,
)
def test_an_export_imports_as_the_same_transitions(project, source, arguments):
    if isinstance(source, str):  # copies interleave their episodes
        before = rollcast.collect(tiny({"env.id": source, "env.copies": 2, "policy.kind": "none"}))
    else:
        before = imported(project / "log.csv", **ROLES, **source)
    before.save(project / "out/collect")
    export(*arguments)
    after = imported(project / "here" / arguments[0])
    assert after.spec == before.spec
    order = np.argsort(before.episode, kind="stable")
    for name in ("observation", "action", "reward", "next_observation", "terminated", "step"):
        np.testing.assert_array_equal(after.arrays[name], before.arrays[name][order], name)


def test_names_stay_text_in_parquet(project):
    export("a.parquet")
    frame = pl.read_parquet("a.parquet")
    assert frame.columns[:4] == ["<script>", "next_<script>", "=1+1", "next_<script>_"]
    assert frame["=1+1"][:6].to_list() == [0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize("arguments", FORMS)
def test_only_our_own_exports_are_replaced_unforced(project, arguments):
    theirs = project / "here" / ("a/data/notes.txt" if len(arguments) > 1 else "a.parquet")
    theirs.parent.mkdir(parents=True, exist_ok=True)
    theirs.write_text("mine")
    with pytest.raises(rollcast.RollcastError, match="--force"):
        export(*arguments)
    assert theirs.read_text() == "mine"
    export(*arguments, "--force")
    first = files_in(project / "here")
    export(*arguments)
    assert files_in(project / "here") == first and b"mine" not in first.values()
    edited = max(first)
    (project / "here" / edited).write_bytes(first[edited] + b" ")
    with pytest.raises(rollcast.RollcastError, match="edited"):
        export(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.csv"], "does not tell the format"),
        (["a", "--format", "minary"], "Did you mean 'minari'"),
        (["..", "--format", "minari", "--force"], "is a project"),
    ],
)
def test_a_wrong_target_is_refused(project, arguments, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        export(*arguments)


def test_an_export_into_minaris_root_has_the_name_that_its_list_expects(project, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root := project / "here"))
    export("plants/house-v1", "--format", "minari")
    metadata = json.loads((root / "plants/house-v1/data/metadata.json").read_text())
    assert metadata["dataset_id"] == "plants/house-v1"
    for name in ("house", "my house-v0", "a/house-v0"):
        with pytest.raises(rollcast.RollcastError, match="would break Minari's list"):
            export(name, "--format", "minari")
    assert [path.name for path in root.iterdir()] == ["plants"]
