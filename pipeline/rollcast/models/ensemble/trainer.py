"""Fits the networks of `ensemble` and `ddppo`, one after the other."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from rollcast.data.neighbors import Neighbors
from rollcast.data.rollouts import Rollouts
from rollcast.data.shifts import find_shifts
from rollcast.data.targets import target_columns
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.models.ensemble.derived import MIN_ROWS, count_derived
from rollcast.models.ensemble.gaussian_net import GaussianNet
from rollcast.models.ensemble.model import CHUNK_ROWS, EnsembleModel, gaussian_net
from rollcast.models.ensemble.selection import FOLDS, Selection
from rollcast.models.ensemble.tasks import (
    LikelihoodTask,
    Pairs,
    SlopeTask,
    bootstrapped,
    diagonal_path,
    locate,
    pairs,
)
from rollcast.models.trainer import ModelTrainer
from rollcast.nets.device import generator
from rollcast.nets.trainer import Trainer
from rollcast.progress import Metrics, Progress
from rollcast.seeds import derive

log = logging.getLogger(__name__)

# Always predicting the mean scores 1, so training has done harm long before this.
DIVERGED_MSE = 10.0
# What a judge keeps beside its networks.
FOUND = ("finished", "held", "shifts", "derived")


@dataclass(eq=False, repr=False)
class EnsembleTrainer(ModelTrainer):
    """`role` names the ensemble that predicts, and its random streams.

    The networks read `history` rows, even if the model is to take a longer window of `given_rows`.
    """

    role: str = "rollout"
    given_rows: int | None = None
    kept = (*ModelTrainer.kept, "trainers", "selection", *FOUND)

    def __post_init__(self) -> None:
        settings, spec, history, seed = self.settings, self.spec, self.history, self.seed
        self.size = settings.ensemble
        self.nets: dict[str, GaussianNet] = {}
        self.trainers: dict[str, Trainer] = {}
        for name in (self.role, "gradient") if settings.needs_neighbors else (self.role,):
            shape = spec, history, self.size.members, self.size.architecture
            net = gaussian_net(*shape, for_slopes=name == "gradient")
            net.start(generator(seed, "model", name))
            self.nets[name] = net.to(self.device)
            self.trainers[name] = Trainer(name, net, self.size.members, settings)
        self.selection = Selection(settings, spec, history, seed, self.device)
        self.finished: list[str] = []  # trained, with only its last report to come
        self.held: list[int] = []  # states that are targets, whose jumps nothing could predict
        self.shifts: list[list[float]] = []

    def judge_trainer(self) -> "EnsembleTrainer":
        """Another ensemble, with the loss that this one has chosen."""
        plain = replace(self.settings, kind="ensemble")
        twin = replace(self, settings=plain, role="judge")
        twin.selection, twin.kept = self.selection, ("trainers", *FOUND)
        return twin

    def is_choosing(self, round: int) -> bool:
        return bool(self.size.loss_steps) and round == 0

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        is_first, is_choosing = self.role == "rollout" and round == 0, self.is_choosing(round)
        train, holdout = self.split(rollouts, warn=is_first and not is_choosing)
        if self.size.loss_steps:  # the validation blocks rotate, so every row trains
            train = Transitions.learnable(rollouts, self.history, self.device, minimum=2 * FOLDS)
        else:
            self._find_roles(train, round)
        if is_first and is_choosing:
            yield from self.selection.run(train, updates)
            chosen = self.selection.winner, self.selection.stop
            log.info("The held-out rows choose %s, for %d updates.", *chosen)
        rows = self._pairs(train), self._pairs(holdout)
        task = LikelihoodTask(self.nets[self.role], *rows, self.size.weight_decay, self.unread)
        self._start_linear_path(self.role, task)
        if not self.size.loss_steps:
            yield from self._fit(self.role, task, updates, round)
            return
        most, seed = updates * self.selection.winner.budget, derive(self.seed, "model", round)
        stop = self.selection.stop if is_choosing else most
        yield from self.trainers[self.role].fit(self.selection.task(task, train), most, seed, stop)

    def extend(self, rollouts: Rollouts, updates: int) -> Iterator[Progress]:
        if self.size.loss_steps:  # nothing would stop it from overfitting
            updates = math.ceil(self.selection.stop / self.selection.winner.budget)
        return super().extend(rollouts, updates)

    def fit_slopes(
        self, neighbors: Neighbors, rollouts: Rollouts, updates: int, round: int
    ) -> Iterator[Progress]:
        """Train DDPPO's gradient ensemble, if there is one."""
        if net := self.nets.get("gradient"):
            train, holdout = self.split(rollouts)
            pool, nearest = locate(neighbors, train)
            rows = self._pairs(train), self._pairs(holdout)
            decay, weight = self.size.weight_decay, self.settings.ddppo.slope_weight
            given = net, *rows, decay, self.unread
            task = SlopeTask(*given, pool=pool, nearest=nearest, weight=weight)
            self._start_linear_path("gradient", task)
            yield from self._fit("gradient", task, updates, round)

    def model(self) -> EnsembleModel:
        model = EnsembleModel(
            self.spec,
            self.given_rows or self.history,
            order=self.history,
            members=self.size.elites,
            **self.size.architecture,
            held=self.held,
            shifts=self.shifts,
            derived=self.derived,
            has_gradient="gradient" in self.nets,
        )
        # Each ensemble by its own ranking, which pairs DDPPO's two sets of elites by rank.
        model.rollout.take_members(self.nets[self.role], self._elites(self.role))
        if model.gradient:
            model.gradient.take_members(self.nets["gradient"], self._elites("gradient"))
        return model.requires_grad_(False).to(self.device)

    def _find_roles(self, train: Transitions, round: int) -> None:
        """Which states are shifted, derived or held."""
        states = len(self.spec.states)
        shifts = find_shifts(train, states)
        is_stacked = any(0 <= s.source - self.spec.action_size < states for s in shifts)
        is_resumed = self.finished or self.trainers[self.role].done
        # Under a trained policy, states go together that need not, so only early rows may drop any.
        may_change = self.derived or round == 0 or len(train) < 2 * MIN_ROWS
        if not self.size.skip_derived or self.history > 1 or is_stacked:
            self.derived = 0
        elif round.bit_count() < 2 and len(train) >= MIN_ROWS and may_change and not is_resumed:
            # Once some are unread, new rows can only show that more are needed.
            most = self.derived or states - 1
            found = count_derived(train, states, most, generator(self.seed, "derived", round))
            if found != self.derived:
                log.info("The model reads the first %d of %d states.", states - found, states)
            self.derived = found
        self.shifts = [] if self.derived else [list(shift) for shift in shifts]
        self.held = [c for c in target_columns(train, states) if c < states - self.derived]

    def _pairs(self, data: Transitions) -> Pairs:
        """The networks need not learn what is held or shifted."""
        exact = [*self.held, *(int(shift[0]) for shift in self.shifts)]
        return pairs(data, self.spec, exact, self.derived)

    def _start_linear_path(self, name: str, task: LikelihoodTask) -> None:
        kind = self.selection.winner.has_linear if self.size.loss_steps else self.size.linear
        if kind == "diagonal":
            task.set_linear_path(diagonal_path(task.inputs, task.targets, self.spec))
        elif kind:
            rng = generator(self.seed, "linear path", name)
            task.set_linear_path(bootstrapped(task.inputs, task.targets, self.size.members, rng))

    def _fit(self, name: str, task: LikelihoodTask, updates: int, round: int) -> Iterator[Progress]:
        if not self.finished:
            yield from self.trainers[name].fit(task, updates, derive(self.seed, "model", round))
            self.finished = [name]
            yield Progress(f"{name} model", updates, updates, self._review(name, task))
        self.finished = []

    def _elites(self, name: str) -> torch.Tensor:
        return self.trainers[name].ranking()[: self.settings.ensemble.elites]

    def _review(self, name: str, task: LikelihoodTask) -> Metrics:
        elites = self._elites(name)
        stride = 1 + len(task.inputs) // CHUNK_ROWS
        trained = task.errors(task.inputs[::stride], task.targets[::stride])[elites].square()
        if trained.mean(dim=-1).median() > DIVERGED_MSE:
            raise RollcastError(
                f"the {name} model diverged: it fits its training rows far worse than their mean "
                f"does. {self.trainers[name].remedy}"
            )
        sums = torch.zeros(3, device=self.device)
        for errors in (piece[elites] for piece in task.errors_by_piece(*task.holdout)):
            variance, mean = torch.var_mean(errors, dim=0, correction=0)
            sums += torch.stack([errors.square().mean(dim=0), mean.square(), variance]).sum((1, 2))
        names = (f"{name}/{what}" for what in ("elite_mse", "ensemble_mse", "member_variance"))
        metrics = dict(zip(names, (sums / task.holdout[1].numel()).tolist(), strict=True))
        if isinstance(task, SlopeTask):
            metrics[f"{name}/slope_share"] = task.slope_share(generator(self.seed, "slope share"))
        return metrics
