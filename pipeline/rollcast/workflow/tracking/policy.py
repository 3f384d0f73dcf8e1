"""A policy as an MLflow model. It holds the policy's own two files, so nothing is pickled.

Logged models name this module as their loader, so it must keep its place.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mlflow import pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from rollcast.data.spec import Spec
from rollcast.settings.trees import Tree
from rollcast.storage.files import read_manifest
from rollcast.storage.project import OUT
from rollcast.version import __version__
from rollcast.workflow.tracking.store import Store, TrackedRun
from rollcast.workflow.watch import ProjectFiles


def log_policy(store: Store, run: TrackedRun, settings: Tree) -> None:
    """The project's newest, if it has one."""
    saved = [folder for folder in (OUT / "online", OUT / "policy") if any(folder.glob("policy.*"))]
    if not saved:
        return
    state, client = read_manifest(saved[0], "policy")["state"], store.client
    logged = client.create_logged_model(store.results, "policy", run.id)
    signature = _signature(Spec.from_dict(state["spec"]))
    model = Model(run_id=run.id, model_id=logged.model_id, signature=signature)
    # Not `pyfunc.save_model`, which takes a second to list every installed package.
    pyfunc.add_to_model(model, loader_module=__name__, data="data", code="code")
    with TemporaryDirectory() as drafts:
        folder = Path(drafts)
        places = {file: Path("data", file.name) for file in saved[0].glob("policy.*")}
        places |= {file: "code" / file for file in _own_code(settings)}
        for name in ("data", "code"):
            (folder / name).mkdir()
        for file, place in places.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / place)
        (folder / "requirements.txt").write_text(f"rollcast=={__version__}\n")
        model.save(str(folder / "MLmodel"))
        client.log_model_artifacts(logged.model_id, drafts)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, step=0)])


def _own_code(settings: Tree) -> list[Path]:
    """What loading the policy may import. The environment's code, with its logins, is not."""
    if not Path("dvc.yaml").exists():  # a sweep's cell
        return []
    return [file for file in ProjectFiles().code("policy", settings) if file.parts[0] != "stages"]


def _signature(spec: Spec) -> ModelSignature:
    """MLflow refuses an int64 for a double, and any tensor but of the one type that is named."""
    inputs = None if spec.images else Schema([ColSpec(AnyType(), name) for name in spec.observed])
    return ModelSignature(inputs, Schema([ColSpec("double", name) for name in spec.action_names]))


class Served:
    def __init__(self, folder: str) -> None:
        from rollcast.actors.network import load_policy  # the mirror has no use for torch

        self.policy = load_policy(folder)

    def predict(self, observations: Any) -> Any:
        """The rows are the steps of one episode, so that a policy with a memory can use it."""
        import pandas as pd

        policy, actions = self.policy, []
        carry = np.zeros((1, policy.carry_size), np.float32)
        for row in np.asarray(observations, np.float32):
            action, carry = policy.step(row[None], carry, None)
            actions.append(action[0])
        return pd.DataFrame(actions, columns=policy.spec.action_names, dtype=float)


_load_pyfunc = Served
