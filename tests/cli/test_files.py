"""`inspect`, and `init --from`."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import rollcast
from rollcast.cli import scaffold
from rollcast.cli.main import app
from rollcast.defaults import defaults_for_log
from rollcast.settings.trees import flatten

LOG = "t;[red]x;1;a, #b;note\n" + "".join(
    f"{t};{t},5;{['on', 'off'][t % 2]};{-999 if t == 3 else 'oops' if t == 4 else 2};ok\n"
    for t in (*range(90), *range(100, 110))
)
ROLES = ["--state", "[red]x", "--discrete", "1", "--outside", "a, #b", "--set=data.missing=[oops]"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def inspect(*arguments):
    return json.loads(run("inspect", *arguments, "--json"))


@pytest.fixture
def log(tmp_path, monkeypatch):
    # tests/cli/test_init.py runs git and DVC, which take seconds.
    monkeypatch.setattr(scaffold, "_start_versioning", lambda *_: None)
    (tmp_path / "log [1].csv").write_text(LOG)
    return tmp_path / "log [1].csv"


def test_a_table_needs_no_roles_and_no_torch(log):
    script = "import sys\nfrom rollcast.cli.main import main\ntry: main()\n"
    script += "finally: assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "inspect", log, "--json"]
    facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert list(facts.values())[:7] == [100, 2, 98, 0, 2, None, 1]
    mean = pytest.approx(sum([*range(90), *range(100, 110)]) / 100 + 0.5)
    figures = {"min": 0.5, "max": 109.5, "mean": mean, "missing": 0}
    assert facts["columns"][1] == {"name": "[red]x", "role": None, **figures}
    assert "decimal comma (data.decimal)" in " ".join(facts["guesses"])
    for problem in ("1 gap", "'oops' on line 6", "-999 in 'a, #b'"):
        assert problem in " ".join(facts["problems"])


def test_a_table_without_roles_may_be_resampled(log):
    facts = inspect(log, "--set", "data.resample_s=10")
    assert list(facts.values())[:7] == [100, 1, 8, 0, 1, None, 10]


def test_roles_count_missing_readings_and_names_stay_text(log):
    facts = inspect(log, *ROLES)
    assert (facts["episodes"], facts["transitions"], facts["columns"][3]["missing"]) == (3, 95, 2)
    assert "\n[red]x  state" in run("inspect", log, *ROLES)


def test_init_keeps_odd_names_and_inspect_follows_the_project(log, tmp_path, monkeypatch):
    project = tmp_path / "new"
    run("init", project, "--from", log, *ROLES, "--reward", "-abs(1)", "--set", "policy.kind=none")
    monkeypatch.chdir(project)
    settings = rollcast.load_settings()
    assert (settings.data.all_actions, settings.data.outside) == (("1",), ("a, #b",))
    assert (settings.env.id, settings.reward.expression) == (None, "-abs(1)")
    for key, value in flatten(defaults_for_log(69, episodes=2)).items():
        section, _, name = key.rpartition(".")
        if key.count(".") < 2 and key != "policy.kind":
            assert getattr(getattr(settings, section) if section else settings, name) == value
    assert inspect(".")["transitions"] == 95
    rollcast.collect(settings).save("out/collect")
    for path in (".", "out/collect", "out/collect/rollouts.zarr"):
        facts = inspect(path)
        assert (facts["rows"], facts["transitions"], facts["period_s"]) == (100, 95, 1)
        assert [column["name"] for column in facts["columns"]] == ["[red]x", "a, #b", "1"]


def test_a_recipe_keeps_its_environment_and_test_files_are_copied(log, tmp_path):
    (tmp_path / "later.csv").write_text(LOG)
    tests = f"--set=data.test_files=[{tmp_path / 'later.csv'}]"
    run("init", tmp_path / "new", "--from", log, *ROLES, tests, "--recipe", "ddppo-pendulum")
    settings = rollcast.load_settings(tmp_path / "new/params.yaml")
    assert (settings.env.id, settings.data.test_files) == ("Pendulum-v1", ("data/later.csv",))
    assert inspect(tmp_path / "new")["split"]["test"] == 95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*ROLES, "--set=data.test_share=0.9999999"], "data.test_share.*leaves 0 to train on"),
        ([*ROLES, "--reward", "1 / ('[red]x' - 7.5)", "--set=policy.kind=mpc"], "is inf at"),
        (["--state", "nose"], "Did you mean 'note'"),
        ([*ROLES, "--reward", "-abs(redx)"], r"Did you mean '\[red\]x'"),
        ([*ROLES, "--reward", "'[red]x'"], "needs continuous actions"),
    ],
)
def test_a_wrong_column_is_refused_before_anything_is_written(log, tmp_path, options, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        run("init", tmp_path / "new", "--from", log, *options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("inner", ["", "data", "data/main_data.hdf5"])
def test_init_copies_a_minari_set_with_its_metadata(log, public_data, tmp_path, inner):
    run("init", tmp_path / "new", "--from", public_data / "door_human/D4RL/door/human-v2" / inner)
    facts = inspect(tmp_path / "new")
    assert (facts["transitions"], facts["problems"]) == (6729, [])
    assert (tmp_path / "new/data/human-v2").is_dir()


@pytest.mark.parametrize(
    ("name", "rows", "period"),
    [
        ("house/blg_3.csv", 6905, 900),
        ("tclab/data.txt", 599, pytest.approx(1, abs=0.01)),
        ("tanks/dataBenchmark.csv", 1024, None),
    ],
)
def test_the_public_logs_have_their_published_counts(public_data, name, rows, period):
    facts = inspect(public_data / name)
    assert (facts["rows"], facts["transitions"], facts["period_s"]) == (rows, rows - 1, period)
