"""rollcast: an offline-first pipeline for model-based reinforcement learning.

The names exported here are the public API. They load on first use, so importing is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollcast.actors.network import load_policy as load_policy
    from rollcast.data.neighbors import open_neighbors as open_neighbors
    from rollcast.data.rollouts import open_rollouts as open_rollouts
    from rollcast.errors import RollcastError as RollcastError
    from rollcast.exporters.model_env import load_env as load_env
    from rollcast.models.autoencoder import load_vae as load_vae
    from rollcast.models.base import load_model as load_model
    from rollcast.settings.reading import load_settings as load_settings
    from rollcast.workflow.collecting import collect as collect
    from rollcast.workflow.encoding import fit_vae as fit_vae
    from rollcast.workflow.evaluating import evaluate as evaluate
    from rollcast.workflow.indexing import find_neighbors as find_neighbors
    from rollcast.workflow.learning import fit_policy as fit_policy
    from rollcast.workflow.looping import learn_online as learn_online
    from rollcast.workflow.modelling import fit_model as fit_model
    from rollcast.workflow.stage import Stage as Stage

__version__ = "0.1.0"

_HOMES = {
    "RollcastError": "errors",
    "Stage": "workflow.stage",
    "collect": "workflow.collecting",
    "evaluate": "workflow.evaluating",
    "find_neighbors": "workflow.indexing",
    "fit_model": "workflow.modelling",
    "fit_policy": "workflow.learning",
    "fit_vae": "workflow.encoding",
    "learn_online": "workflow.looping",
    "load_env": "exporters.model_env",
    "load_model": "models.base",
    "load_policy": "actors.network",
    "load_settings": "settings.reading",
    "load_vae": "models.autoencoder",
    "open_neighbors": "data.neighbors",
    "open_rollouts": "data.rollouts",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    return getattr(import_module(f"rollcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
