"""Makes a new project's environment once, to learn its spaces and which files hold its code."""

import logging
import sys
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rollcast.data.spec import Spec
from rollcast.envs.factory import make_env
from rollcast.envs.spaces import spec_of
from rollcast.errors import RollcastError
from rollcast.plugins import project_code
from rollcast.settings.env import EnvSettings
from rollcast.workflow.pin import TEMPLATE

log = logging.getLogger(__name__)

WATCHED_MODULE, WATCHED_FILE = "custom.env", "custom/env.py"  # whose edits rerun the stages


class Simulator(NamedTuple):
    id: str  # by which the project knows it
    spec: Spec | None  # unless its code is still to be written
    files: dict[str, Path]  # to copy, by their place in the project


def try_simulator(env: EnvSettings, project: Path) -> Simulator:
    """Its code may lie in `project` already, in the current folder, or at a path that is given."""
    module, _, name = str(env.id).rpartition(":")
    root = project if (project / _file_of(module)).is_file() else Path()
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise RollcastError(f"env.id: there is no file {module}. Check the path.")
        root, module = Path(module).parent, Path(module).stem
        env = replace(env, id=f"{module}:{name}")
    root, given = root.resolve(), str(env.id)
    if module == WATCHED_MODULE and not _is_written(root / WATCHED_FILE):
        log.warning("%s is still to be written, so the method is not chosen for it.", WATCHED_FILE)
        return Simulator(given, None, {})
    with chdir(root), project_code(root):
        with closing(make_env(env)) as made:
            spec = spec_of(made, env)
        files = _loaded_from(root)
    named = [module, *(wrapper.name.partition(":")[0] for wrapper in env.wrapper_list())]
    if root == project.resolve() or not any(_file_of(each) in files for each in named):
        return Simulator(given, spec, {})
    if _may_move(module, files, env) and not (project / WATCHED_FILE).exists():
        return Simulator(f"{WATCHED_MODULE}:{name}", spec, {WATCHED_FILE: root / _file_of(module)})
    return Simulator(given, spec, files)


def _file_of(module: str) -> str:
    return f"{module.replace('.', '/')}.py"


def _is_written(path: Path) -> bool:
    template = TEMPLATE / WATCHED_FILE
    return path.is_file() and path.read_bytes() != template.read_bytes()


def _loaded_from(root: Path) -> dict[str, Path]:
    """The modules that were imported from that folder, and not from an installed package in it."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # a lazy module would load more
        for place in (_file_of(name), _file_of(f"{name}.__init__")):
            if file and Path(file) == root / place and name.partition(".")[0] != "rollcast":
                found[place] = root / place
    return found


def _may_move(module: str, files: dict[str, Path], env: EnvSettings) -> bool:
    """Whether the code is one file, to which nothing refers by its name."""
    if list(files) != [_file_of(module)]:
        return False
    code = files[_file_of(module)].read_text("utf-8", "replace")
    return f"{module}:" not in f"{code} {env.wrappers}"
