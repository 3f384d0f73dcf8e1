"""Fits the networks of `ensemble` and `ddppo`, one after the other."""

import logging
from collections.abc import Iterator

import torch

from rollcast.data.neighbors import Neighbors
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.models.ensemble import CHUNK_ROWS, EnsembleModel, gaussian_net
from rollcast.models.ensemble_tasks import LikelihoodTask, SlopeTask, locate, pairs
from rollcast.models.gaussian_net import GaussianNet
from rollcast.models.termination import TerminationNet, TerminationTask
from rollcast.models.training import ModelTrainer
from rollcast.nets.device import generator
from rollcast.nets.trainer import DIVERGENCE_REMEDY, Trainer
from rollcast.progress import Metrics, Progress
from rollcast.seeds import derive
from rollcast.settings.model import ModelSettings

log = logging.getLogger(__name__)

# Always predicting the mean scores 1, so training has done harm long before this.
DIVERGED_MSE = 10.0


class EnsembleTrainer(ModelTrainer):
    kept = ("trainers", "finished", "has_termination")

    def __init__(
        self, settings: ModelSettings, spec: Spec, history: int, seed: int, device: torch.device
    ) -> None:
        super().__init__(settings, spec, history, seed, device)
        size = settings.ensemble
        self.hidden = [size.width] * size.layers
        names = ("rollout", "gradient") if settings.needs_neighbors else ("rollout",)
        self.nets = {name: gaussian_net(spec, history, size.members, self.hidden) for name in names}
        self.termination = TerminationNet(len(spec.observed))
        self.trainers: dict[str, Trainer] = {}
        nets: dict[str, GaussianNet | TerminationNet] = {
            **self.nets,
            "termination": self.termination,
        }
        for name, net in nets.items():
            net.mlp.start_normal(generator(seed, "model", name))
            self.trainers[name] = Trainer(name, net.to(device), net.mlp.members, settings)
        self.finished: list[str] = []
        self.has_termination = False

    def fit(
        self,
        rollouts: Rollouts,
        neighbors: Neighbors | None,
        updates: int,
        round: int,
        slopes_only: bool = False,
    ) -> Iterator[Progress]:
        train, holdout = self._split(rollouts, warn=round == 0)
        wanted = {
            "rollout": not slopes_only,
            "gradient": neighbors is not None,
            "termination": not slopes_only and bool(train.terminated.any()),
        }
        for name, trainer in self.trainers.items():
            if not wanted[name] or name in self.finished:
                continue
            task = self._task(name, train, holdout, neighbors)
            yield from trainer.fit(task, updates, derive(self.seed, "model", round))
            self.finished.append(name)
            if isinstance(task, LikelihoodTask):
                yield Progress(f"{name} model", updates, updates, self._review(name, task))
            else:
                self.has_termination = True
        self.finished = []

    def model(self) -> EnsembleModel:
        model = EnsembleModel(
            self.spec,
            self.history,
            members=self.settings.ensemble.elites,
            hidden=self.hidden,
            has_gradient="gradient" in self.nets,
            has_termination=self.has_termination,
        )
        # Each ensemble by its own ranking, which pairs DDPPO's two sets of elites by rank.
        for name, net in self.nets.items():
            getattr(model, name).take_members(net, self._elites(name))
        if model.termination:
            model.termination.load_state_dict(self.termination.state_dict())
        return model.requires_grad_(False).to(self.device)

    def _split(self, rollouts: Rollouts, warn: bool) -> tuple[Transitions, Transitions]:
        timelines = [Timeline(rollouts, rollouts.split == s) for s in (Split.TRAIN, Split.HOLDOUT)]
        timelines[0].require_positions(self.history, least=2)
        train, holdout = (Transitions.of(t, self.history, self.device) for t in timelines)
        if warn and not len(holdout):
            log.warning("No rows are held out, so the training rows judge their own fit.")
        return train, holdout if len(holdout) else train

    def _task(
        self, name: str, train: Transitions, holdout: Transitions, neighbors: Neighbors | None
    ) -> LikelihoodTask | TerminationTask:
        if name == "termination":
            return TerminationTask(self.termination, train, holdout)
        rows = pairs(train, self.spec), pairs(holdout, self.spec)
        decay = self.settings.ensemble.weight_decay
        if name == "rollout" or neighbors is None:
            return LikelihoodTask(self.nets[name], *rows, decay)
        pool, nearest = locate(neighbors, train)
        weight = self.settings.ddppo.slope_weight
        return SlopeTask(self.nets[name], *rows, decay, pool=pool, nearest=nearest, weight=weight)

    def _elites(self, name: str) -> torch.Tensor:
        return self.trainers[name].ranking()[: self.settings.ensemble.elites]

    def _review(self, name: str, task: LikelihoodTask) -> Metrics:
        elites = self._elites(name)
        stride = 1 + len(task.inputs) // CHUNK_ROWS
        trained = task.errors(task.inputs[::stride], task.targets[::stride])[elites].square()
        if trained.mean(dim=-1).median() > DIVERGED_MSE:
            raise RollcastError(
                f"the {name} model diverged: it fits its training rows far worse than their mean "
                f"does. {DIVERGENCE_REMEDY}"
            )
        errors = task.errors(*task.holdout)[elites]
        return {
            f"{name}/elite_mse": errors.square().mean().item(),
            f"{name}/ensemble_mse": errors.mean(dim=0).square().mean().item(),
            f"{name}/member_variance": errors.var(dim=0, correction=0).mean().item(),
        }
