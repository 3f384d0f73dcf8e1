"""Sweep files, and what is said of scores. Nothing here starts Ray."""

import contextlib
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollcast import RollcastError
from rollcast.sweeps.cache import Cache
from rollcast.sweeps.cluster import ray_cluster
from rollcast.sweeps.comparison import ALL_TASKS, CellRun, Comparison
from rollcast.sweeps.grid import read_sweep
from rollcast.sweeps.report import render_report, write_runs
from rollcast.sweeps.runner import check_cells
from rollcast.sweeps.worker import pack, unpack
from rollcast.workflow import pin
from support import CHECKOUT, Project


@pytest.fixture
def cells_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("policy: {gamma: 0.5}")

    def read(text):
        Path("s.yaml").write_text(text)
        return read_sweep(Path("s.yaml")).cells

    return read


def test_cells_start_from_the_project_or_from_their_recipe(cells_of):
    cells = cells_of("grid: {model.learning_rate: [1e-3, 1e-2]}\nseeds: [3, 4]")
    found = [
        (c.settings.model.learning_rate, c.settings.seed, c.settings.policy.gamma) for c in cells
    ]
    assert found == [(rate, seed, 0.5) for rate in (0.001, 0.01) for seed in (3, 4)]
    (cell,) = cells_of("grid: {recipe: [ppo-cartpole], env.copies: [4]}\nseeds: [0]")
    assert (cell.settings.policy.gamma, cell.settings.env.copies) == (0.99, 4)
    (cell,) = cells_of("grid: {how: {free: {model.kind: none, policy: {kind: sac}}}}\nseeds: [0]")
    assert (cell.task, cell.method, cell.settings.policy.kind) == ("Pendulum-v1", "none+sac", "sac")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no sweep"),
        ("grid: {a: [1]\nseeds: [0]", "line 2: not valid YAML"),
        ("grid: {}\nseed: [0]", "Did you mean 'seeds'"),
        ("grid: {}\nseeds: [1, 1]", "different whole numbers"),
        ("grid: {}\nseeds: 5", "seeds is 5"),
        ("grid: {}\nseeds: [0]\npublished: {SAC: {Pendulum: 1}}", "Did you mean 'Pendulum-v1'"),
        ("grid: {}\nseeds: [0]\npublished: {SAC: 1}", "must give each task a number"),
        ("grid: {}\nseeds: [0]\nscale: -200", "a number above 0"),
        ("grid: {}\nseeds: [0]\nscale: 1,000", "with no commas"),
        ("grid: {seed: [1]}\nseeds: [0]", "under `seeds`"),
        ("grid: {history: 2}\nseeds: [0]", "a list of values"),
        ("grid: {history: [2, 2]}\nseeds: [0]", "twice"),
        ("grid: {history: [2], x: {y: {history: 3}}}\nseeds: [0]", "two keys"),
        ("grid: {policy.gama: [0.9]}\nseeds: [0]", "Did you mean 'policy.gamma'"),
        ("grid: {recipe: [ppo-cartpol]}\nseeds: [0]", "Did you mean 'ppo-cartpole'"),
        ("grid: {model.kind: [ddppo, none]}\nseeds: [0]", "model.kind=none.*cannot learn"),
        ("grid: {env.id: [Pendulum-v1, CartPole-v1]}\nseeds: [0]", "CartPole.*continuous actions"),
        ("grid: {env.id: [Pendulm-v1]}\nseeds: [0]", "Did you mean 'Pendulum-v1'"),
        ("grid: {reward.expression: [speed]}\nseeds: [0]", "'speed' is no state"),
        ("grid: {data.files: [[../log.csv]]}\nseeds: [0]", "Move it into data/"),
        ("grid: {data.files: [[data/log.csv]]}\nseeds: [0]", "data/log.csv"),
        ("grid: {policy: [{gamma: 0.5}], policy.gamma: [0.9]}\nseeds: [0]", "two keys"),
        ("grid: {policy.gamma: &x [*x]}\nseeds: [0]", "anchor holds itself"),
        ("grid: {collect.policy: [data/old]}\nseeds: [0]", "no folder data/old"),
        ("grid: {history: [2], policy.max_change: [[1, 1]]}\nseeds: [0]", "Give 1"),
        ("grid: {compute.device: [cuda]}\nseeds: [0]", "--gpus"),
    ],
)
def test_a_bad_file_or_an_impossible_cell_is_refused(cells_of, text, message):
    with pytest.raises(RollcastError, match=message):
        check_cells(cells_of(text), gpus=0)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"[]{},:", "recipe", "env", "history", "1", "null", "&a", "*a"])))
def test_no_grid_gives_another_error_than_ours(cells_of, words):
    with contextlib.suppress(RollcastError):
        assert cells_of(f"seeds: [0]\ngrid: {{{' '.join(words)}}}")


def test_tasks_are_told_apart_by_their_settings(cells_of):
    grid = "{task: {pole: {env.id: A}}, length: {a: {env.time_limit: 20}, b: {env.time_limit: 50}}}"
    assert [(cell.task, cell.method) for cell in cells_of(f"grid: {grid}\nseeds: [0]")] == [
        (f"pole (env.time_limit={limit})", "ddppo+svg") for limit in (20, 50)
    ]
    first, second = cells_of("grid: {recipe: [ppo-cartpole, ppo-recurrent]}\nseeds: [0]")
    assert first.task != second.task and first.method == "ppo-cartpole"


def test_a_repin_changes_the_keys_of_the_changed_stages_and_the_lock_travels(tmp_path, monkeypatch):
    library = Project(tmp_path / "library").path
    monkeypatch.setattr(pin, "PACKAGE", library / "pipeline/rollcast")
    monkeypatch.chdir(Project(tmp_path / "project").path)
    Path("dvc.yaml").write_text(pin.pipeline_files()["dvc.yaml"])
    Path("sweep.yaml").write_text("{grid: {}, seeds: [0]}")
    (cell,) = read_sweep(Path("sweep.yaml")).cells
    pin.write_pin(Path())
    before = Cache([cell]).keys[cell]
    (pin.PACKAGE / "learners/new.py").touch()
    with pytest.raises(RollcastError, match="--repin"):
        Cache([cell])
    pin.write_pin(Path())
    cache = Cache([cell])
    assert set(dict(before.items() & cache.keys[cell].items())) == {"collect", "neighbors", "model"}
    unpack(cache.project(), tmp_path / "worker")
    assert pin.check_pin(tmp_path / "worker") == cache.library != {}


def test_a_project_unpacks_on_a_python_whose_tarfile_has_no_filters(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("mine")
    packed = pack(tmp_path, [Path("a")])
    monkeypatch.delattr(tarfile, "data_filter", raising=False)

    def extractall(archive, path):
        for member in archive:
            (path / f"{member.name} again").write_bytes(archive.extractfile(member).read())

    monkeypatch.setattr(tarfile.TarFile, "extractall", extractall)
    unpack(packed, tmp_path)
    assert (tmp_path / "a again").read_text() == "mine"


def test_editing_code_that_no_stage_lists_still_reruns_a_cell(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path / "project").path)
    Path("s.yaml").write_text("grid: {}\nseeds: [0]")
    cells, folders = read_sweep(Path("s.yaml")).cells, set()
    Path("custom/policy.py").write_text("from custom import helper")
    for gain in (1, 2, 1):
        Path("custom/helper.py").write_text(f"GAIN = {gain}")
        folders.add(Cache(cells).folder(cells[0]))
    assert len(folders) == 2


def compared(cells_of, seeds):
    grid = "{env.id: [A, B], how: {'<b>': {history: 1}, '=x': {history: 2}}}"
    runs = []
    for cell in cells_of(f"grid: {grid}\nseeds: {list(range(seeds))}"):
        score = cell.settings.seed + 10 * cell.settings.history
        runs.append(
            CellRun(cell, Path(), {"return_mean": score * (100 if cell.task == "B" else 1)})
        )
    return Comparison(runs, None)


def test_tasks_are_scaled_alike_and_few_seeds_decide_nothing(cells_of):
    enough, few = compared(cells_of, 5), compared(cells_of, 4)
    # Scores run from 10 to 24, and the two methods' middles are 12 and 22.
    assert [s.score.value for s in enough.standings] == pytest.approx(
        [12, 22, 1200, 2200, 1 / 7, 6 / 7]
    )
    assert [duel.word for duel in enough.duels] == ["lower"] * 3 and not enough.caveats
    assert {duel.word for duel in few.duels} == {"too few seeds to tell"}
    page = render_report("<i>", few)
    assert "too few seeds" in page and "&lt;b&gt;" in page and "<i>" not in page
    write_runs(Path("runs.csv"), few.runs)
    assert "A,'=x,0,20," in Path("runs.csv").read_text()


def test_a_suite_stands_beside_the_published_figures(cells_of):
    cells = cells_of((CHECKOUT / "benchmarks/dmc.yaml").read_text())
    runs = [CellRun(cell, Path(), {"return_mean": float(i**2)}) for i, cell in enumerate(cells)]
    found = Comparison(runs, None, read_sweep(Path("s.yaml")).references)
    whole, squares = found.standings[-1], [i**2 for i in range(20)]
    assert (whole.score.value, whole.mean) == (sum(squares[5:15]) / 10, sum(squares) / 20)
    assert [*found.summary()][-2].endswith("against DHMBPO 623.8, TD-MPC2 485.1, SimbaV2 675")
    assert "<td>623.8</td>" in render_report("dmc", found)


def test_over_all_tasks_a_published_method_needs_a_figure_for_each(cells_of):
    cells = cells_of((CHECKOUT / "benchmarks/gym.yaml").read_text())
    references = read_sweep(Path("s.yaml")).references
    runs = [CellRun(c, Path(), {"return_mean": references.scale[c.task] / 2}) for c in cells]
    found = Comparison(runs, None, references)
    assert found.standings[-1].score.value == 0.5
    assert list(found.published(ALL_TASKS)) == ["SimbaV2", "CrossQ"]


def test_without_ray_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("os.environ", {})
    with pytest.raises(RollcastError, match=r"\[ray\]"), ray_cluster():
        pass


def test_a_reward_may_name_a_setpoint(cells_of):
    Path("data").mkdir()
    rows = "".join(f"{t},{t % 7},{t % 3},{t // 20}\n" for t in range(100))
    Path("data/log.csv").write_text(f"t,pv,op,sp\n{rows}")
    Path("params.yaml").write_text(
        "{history: 2, env: {id: null}, policy: {kind: mpc}, reward: {track: {pv: sp}},"
        " data: {files: [data/log.csv], states: [pv], actions: [op], setpoints: [sp]}}"
    )
    check_cells(cells_of("grid: {reward.expression: [-op, -abs(op - sp)]}\nseeds: [0]"), gpus=0)
    with pytest.raises(RollcastError, match="'spp'"):
        check_cells(cells_of("grid: {reward.expression: [sp, spp]}\nseeds: [0]"), gpus=0)


def test_a_password_names_no_cell_and_still_tells_tasks_apart(cells_of):
    cells = cells_of("grid: {env.kwargs.password: [hunter2, swordfish]}\nseeds: [0]")
    shown = repr([(cell.label, cell.task, cell.method, cell.choices) for cell in cells])
    assert "hunter2" not in shown and "swordfish" not in shown
    assert cells[0].task != cells[1].task and cells[0].label != cells[1].label
