"""The model step."""

from rollcast.data.neighbors import Neighbors
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.models.fit import ModelFit
from rollcast.models.trainer import ModelTrainer
from rollcast.nets.device import training
from rollcast.plugins import resolve_kind
from rollcast.progress import QUIET, Watcher, watching
from rollcast.settings.kinds import MODELS, classes
from rollcast.settings.memory import check_memory
from rollcast.settings.pairings import check_spaces
from rollcast.settings.params import Settings
from rollcast.storage.tensors import read_state
from rollcast.workflow.start import checked_start, loading
from rollcast.workflow.streams import Reseeded, reproducible


def fit_model(
    settings: Settings,
    rollouts: Rollouts,
    neighbors: Neighbors | None = None,
    watcher: Watcher = QUIET,
    *,
    trainer: ModelFit | None = None,
    round: int = 0,
    slopes_only: bool = False,
) -> ModelFit:
    """Train a world model, or go on with `trainer`. The result has `.model()` and `.save()`."""
    if trainer is None and neighbors is None and settings.model.needs_neighbors:
        raise RollcastError("model.kind 'ddppo' needs neighbors. Get them from find_neighbors().")
    if not isinstance(trainer, ModelFit | None):
        raise RollcastError(
            "trainer takes what an earlier fit_model() returned. To go on from a stored model, "
            "name its project or its folder in the setting start_from."
        )
    fit = trainer or new_trainer(settings, rollouts.spec)
    if trainer is None and (folder := checked_start(settings, rollouts.spec).get("model")):
        with loading("model", folder):
            fit.start_from(read_state(folder, "trainer"))
    later = settings.updates_per_fit(settings.online.model_updates, settings.online.model_every)
    updates = later if round else settings.model.updates
    pace = 1.0 if settings.model.judge else fit.pace.share_for(rollouts)  # a judge starts afresh
    with reproducible(settings, "model"), training(settings.compute, fit.trainer.device, pace):
        work = Reseeded(fit, settings.seed, "model", round)
        reports = fit.run(rollouts, updates, round, neighbors, slopes_only)
        with watching(watcher):
            watcher.follow(work.reports(reports), work)
    return fit


def new_trainer(settings: Settings, spec: Spec) -> ModelFit:
    check_spaces(settings, spec)
    check_memory(settings, ["model"])
    kind = resolve_kind(settings.model.kind, classes(MODELS), ModelTrainer, "model.kind")
    with reproducible(settings, "model") as device:
        own = settings.scaled("model")
        return ModelFit(kind(own, spec, settings.history, settings.seed, device))
