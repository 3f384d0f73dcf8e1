"""The whole pipeline in one call: what `init` and `run` do, with no project, DVC or MLflow."""

import json
import os
import re
import runpy
import shutil
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium

from rollcast.actors.network import NetworkActor
from rollcast.cli.init import plan_project, with_ranges
from rollcast.cli.scaffold import create_project
from rollcast.cli.simulator import try_simulator
from rollcast.data.rollouts import Rollouts, open_rollouts
from rollcast.envs.factory import Env
from rollcast.envs.given import GIVEN_ID, copy_of, giving, settings_that_make
from rollcast.errors import RollcastError
from rollcast.importers.frames import write_draft
from rollcast.models.base import WorldModel
from rollcast.recipes import write_sample_logs
from rollcast.settings.params import Settings
from rollcast.settings.reader import as_tree, check_settings
from rollcast.settings.trees import Tree, flatten, merge
from rollcast.storage.project import NOTE_FILE, OUT, STAGES
from rollcast.workflow import watch
from rollcast.workflow.loaders import load_model, load_policy
from rollcast.workflow.pin import TEMPLATE
from rollcast.workflow.records import Declaration, code_references
from rollcast.workflow.stage import BareStage
from rollcast.workflow.tools import DVC, run_quietly


def learn(
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    *,
    env: Env | None = None,
    recipe: str | None = None,
    quiet: bool = False,
) -> "Learned":
    """Learn a model and a policy, and score them, with the defaults and results of the commands.

    `data` is a file, a list of files, a frame, a mapping of arrays, or an environment or its id.
    `env` is a simulator beside recorded data. `settings` are nested, or dotted as for `--set`.
    """
    if isinstance(data, gymnasium.Env) and env is None:
        data, env = None, data
    if isinstance(data, str) and _names_an_env(data):
        data, settings = None, merge(as_tree(settings or {}), {"env": {"id": data}})
    chosen = with_ranges(merge({"data": {}}, as_tree(settings or {})))
    if env is not None:
        chosen = _with_env(chosen, env)
        env = copy_of(env)  # as it is now, whatever the caller does with it later
    scratch = TemporaryDirectory(prefix="rollcast-")
    root = Path(scratch.name)
    with TemporaryDirectory() as drafts, giving(env):
        planned, copies = plan_project(_sources(data, chosen, Path(drafts)), recipe, chosen, root)
        for name, source in copies.items():  # so that `save` keeps what was learned from
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / name)
        write_sample_logs(root, planned.data.files)
        local = _seen_from_here(planned, chosen, root)
        for name in STAGES:
            script = runpy.run_path(str(TEMPLATE / "stages" / f"{name}.py"))
            BareStage(name, root).run_with(local, script["main"], quiet)
    return Learned(planned, scratch, list(copies), env)


@dataclass(eq=False, repr=False)
class Learned(os.PathLike[str]):
    """What `learn` returns. As a path, it is a folder of outputs that lasts as long as it does."""

    settings: Settings
    _scratch: TemporaryDirectory[str]
    _copies: list[str]  # the files that a project needs, by their place in it
    _env: Env | None

    def __fspath__(self) -> str:
        return self._scratch.name

    def __repr__(self) -> str:
        scores = {k: v for k, v in self.scores.items() if not isinstance(v, dict | list)}
        return f"<Learned: {', '.join(f'{name}={value}' for name, value in scores.items())}>"

    @cached_property
    def model(self) -> WorldModel:
        return load_model(self._having("model"))

    @cached_property
    def policy(self) -> NetworkActor:
        return load_policy(self._having("policy"))

    @cached_property
    def rollouts(self) -> Rollouts:
        return open_rollouts(Path(self))

    @cached_property
    def scores(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return dict(json.loads(Path(self, OUT, "evaluate/metrics.json").read_bytes()))

    @property
    def report(self) -> str:
        """The page, as HTML."""
        return Path(self, OUT, "evaluate/report.html").read_text("utf-8")

    def save(self, folder: str | Path, changes: Mapping[str, Any] | None = None) -> None:
        """Make a project that holds these results, so that `rollcast run` has nothing to do.

        With `changes` of the settings, it holds the data alone, and its first run trains anew.
        """
        folder, values = Path(folder), asdict(self.settings)
        changes = as_tree(changes or {})
        unnamed = None if "env.id" in flatten(changes) else self._env
        if unnamed is not None and (made := settings_that_make(unnamed)):
            values = merge(values, {"env": _under_own_settings(made, self.settings)})
        settings = check_settings(merge(values, changes))
        copies = {name: Path(self, name) for name in self._copies}
        if settings.env.id not in (None, GIVEN_ID, self.settings.env.id):
            simulator = try_simulator(settings.env, folder)
            settings = replace(settings, env=replace(settings.env, id=simulator.id))
            copies |= simulator.files
        if (folder / OUT).exists():
            raise RollcastError(f"{folder} already has {OUT}/. Choose another folder.")
        create_project(folder, settings, _own_code(settings) | copies)
        if not changes:
            shutil.copytree(Path(self, OUT), folder / OUT)
            _mark_as_run(folder, settings)

    def _having(self, stage: str) -> Path:
        if (note := Path(self, OUT, stage, NOTE_FILE)).exists():
            raise RollcastError(f"there is no {stage}. {note.read_text('utf-8').strip()}")
        return Path(self)


def _names_an_env(text: str) -> bool:
    """An id, even a misspelt one, or a factory such as `mine:make`."""
    looks_so = text in gymnasium.registry or re.search(r"(-v\d+|:\w+)$", text)
    return bool(looks_so) and not Path(text).exists()


def _with_env(chosen: Tree, env: Env) -> Tree:
    if not isinstance(env, gymnasium.Env):
        raise RollcastError(f"env is {env!r}. Give a gymnasium.Env, or a name as env.id.")
    if named := {"id", "kwargs"} & {*(chosen.get("env") or ())}:
        raise RollcastError(f"env.{min(named)} is set beside an environment object. Give only one.")
    return merge(chosen, {"env": {"id": GIVEN_ID}})


def _sources(data: Any, chosen: Tree, drafts: Path) -> list[Path]:
    """As `--from` would name them. Whatever is in memory is written to `drafts`."""
    if data is None:
        data = chosen["data"].pop("files", [])
    elif "files" in chosen["data"]:
        raise RollcastError("data.files is set beside the data. Give only one.")
    parts = data if isinstance(data, list | tuple) else [data]
    names = [f"data_{number}" for number in range(len(parts))]
    return [
        Path(part) if isinstance(part, str | os.PathLike) else write_draft(part, drafts / name)
        for name, part in zip(names, parts, strict=True)
    ]


def _seen_from_here(planned: Settings, chosen: Tree, root: Path) -> Settings:
    """They name the copies in `root`, and the environment's code where the caller has it."""

    def placed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(root / name) for name in names)

    data, env = planned.data, planned.env
    data = replace(data, files=placed(data.files), test_files=placed(data.test_files))
    if given := (chosen.get("env") or {}).get("id"):
        module, _, name = given.rpartition(":")
        env = replace(env, id=f"{Path(module).stem}:{name}" if module.endswith(".py") else given)
    start = planned.start_from and str(root / planned.start_from)
    return replace(planned, data=data, env=env, start_from=start)


def _under_own_settings(made: Tree, settings: Settings) -> Tree:
    """The time limit and the wrappers of the settings lay around the object."""
    own = asdict(settings.env)
    limit = min(filter(None, (made.get("time_limit"), own["time_limit"])), default=None)
    return made | {"time_limit": limit, "wrappers": [*made.get("wrappers", ()), *own["wrappers"]]}


def _own_code(settings: Settings) -> dict[str, Path]:
    """The caller's modules that the settings name, and those that these import."""
    for key, code in code_references(settings):
        if code.startswith("__main__:") or code == GIVEN_ID:
            raise RollcastError(
                f"{key}: a project cannot make what exists only in this process. Write it as a "
                f'function in a file, and name that, as in save(DIR, {{"{key}": "mine:make"}}).'
            )
    files, values = watch.ProjectFiles(has_pipeline=False), asdict(settings)
    return {path.as_posix(): path for stage in STAGES for path in files.code(stage, values)}


def _mark_as_run(folder: Path, settings: Settings) -> None:
    with chdir(folder):
        watch.refresh()
        for stage in STAGES:
            Declaration.read(stage, settings).record.save(OUT / stage)
    run_quietly(*DVC, "commit", "--force", "dvc.yaml", folder=folder)
