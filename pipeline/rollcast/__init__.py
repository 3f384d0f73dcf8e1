"""rollcast: an offline-first pipeline for model-based reinforcement learning.

The names exported here are the public API. They load on first use, so importing is instant.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollcast.version import __version__ as __version__

if TYPE_CHECKING:
    from rollcast.actors.base import Actor as Actor
    from rollcast.actors.network import NetworkActor as NetworkActor
    from rollcast.bonuses.base import Bonus as Bonus
    from rollcast.cli.init import init_project as init_project
    from rollcast.cli.notebook import learn as learn
    from rollcast.conformance import check_conformance as check_conformance
    from rollcast.data.neighbors import open_neighbors as open_neighbors
    from rollcast.data.rollouts import open_rollouts as open_rollouts
    from rollcast.errors import RollcastError as RollcastError
    from rollcast.importers.frames import import_frame as import_frame
    from rollcast.learners.base import Learner as Learner
    from rollcast.models.autoencoder import load_vae as load_vae
    from rollcast.models.base import Draw as Draw
    from rollcast.models.base import Prediction as Prediction
    from rollcast.models.base import WorldModel as WorldModel
    from rollcast.models.trainer import ModelTrainer as ModelTrainer
    from rollcast.nets.supervised import Output as Output
    from rollcast.nets.supervised import accuracy as accuracy
    from rollcast.nets.supervised import binary_accuracy as binary_accuracy
    from rollcast.progress import Progress as Progress
    from rollcast.settings.reader import load_settings as load_settings
    from rollcast.workflow.loaders import load_env as load_env
    from rollcast.workflow.loaders import load_model as load_model
    from rollcast.workflow.loaders import load_policy as load_policy
    from rollcast.workflow.stage import Stage as Stage
    from rollcast.workflow.steps.collect import collect as collect
    from rollcast.workflow.steps.evaluate import evaluate as evaluate
    from rollcast.workflow.steps.model import fit_model as fit_model
    from rollcast.workflow.steps.neighbors import find_neighbors as find_neighbors
    from rollcast.workflow.steps.online import learn_online as learn_online
    from rollcast.workflow.steps.policy import fit_policy as fit_policy
    from rollcast.workflow.supervised import SupervisedTrainer as SupervisedTrainer
    from rollcast.workflow.vae import fit_vae as fit_vae

# Python skips the imports above, so each name's module is read from them here. `lazy_loader`
# would do that too, but a bare GPU host lacks it.
_HOMES = {
    statement.names[0].name: str(statement.module)
    for block in ast.parse(Path(__file__).read_bytes()).body
    if isinstance(block, ast.If)
    for statement in block.body
    if isinstance(statement, ast.ImportFrom)
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
