"""Loads what a project has learned, from anywhere, and says if its settings have moved on."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.actors import network
from rollcast.data.rollouts import open_rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.models import base
from rollcast.plugins import project_code
from rollcast.storage.project import OUT, SIMULATOR_FILE, STAGES
from rollcast.workflow.finished import finished_folder

if TYPE_CHECKING:
    from rollcast.exporters.model_env import ModelEnv

log = logging.getLogger(__name__)


def load_policy(path: str | Path) -> network.NetworkActor:
    """The policy in a stage's folder, or a project's newest. Use it through `.act()`."""
    with project_code(Path(path)):
        policy = network.load_policy(folder := _checked_folder(Path(path), "policy"))
    if (simulator := folder.resolve().with_name("collect") / SIMULATOR_FILE).exists():
        policy.spec = policy.spec.speaking_to(Spec.from_dict(json.loads(simulator.read_bytes())))
    return policy


def load_model(path: str | Path) -> base.WorldModel:
    """The model in a stage's folder, or a project's newest. Use it through `.forecast()`."""
    with project_code(Path(path)):
        return base.load_model(_checked_folder(Path(path), "model"))


def load_env(project: str | Path, *, steps: int = 200, sample: bool = True) -> "ModelEnv":
    """A project's newest model as an environment, with the reward in its `params.yaml`.

    An episode starts at a recorded row and is cut after `steps`. `sample` adds the model's noise.
    """
    from rollcast.exporters.model_env import ModelEnv
    from rollcast.settings.reader import load_settings

    reward = load_settings(Path(project) / "params.yaml").reward
    with project_code(Path(project)):
        return ModelEnv(load_model(project), open_rollouts(project), reward, steps, sample)


def _checked_folder(path: Path, name: str) -> Path:
    """Where the model or policy is, with a warning if other settings made it."""
    folder = finished_folder(path, f"{name}.json", name)
    project, last, whole = path, "online", folder.resolve()
    if folder == path and whole.parent.name == OUT.name and whole.name in STAGES:
        project, last = whole.parents[1], whole.name
    if not (project / "params.yaml").exists():
        return folder
    try:
        from rollcast.workflow.records import changed_settings

        changed = changed_settings(project, STAGES[: STAGES.index(last) + 1])
    except ImportError:  # a host that only runs policies has no YAML parser
        return folder
    except RollcastError as error:
        changed = [str(error).removesuffix(".")]
    if whole.name == "model":  # no round of acting has gone into it
        changed = [key for key in changed if not key.startswith(("reward.", "policy.", "bonus."))]
    if changed:
        log.warning(
            "The settings have moved on since the %s in %s was trained: %s. Run `rollcast run` "
            "for one that follows params.yaml.",
            *(name, folder, ", ".join(changed)),
        )
    return folder
