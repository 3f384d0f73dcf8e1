"""Chooses the loss and the stopping point by multi-step error on held-out rows.

One fixed holdout of a short log is a lottery: it may hold the only overflow, or none. So the
holdout rotates. Each member of a trial ensemble is scored on its own blocks and trains on the rest.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from rollcast.data.spec import Spec
from rollcast.data.splits import FOLDS, block_numbers
from rollcast.data.transitions import Transitions, newest
from rollcast.models.ensemble.gaussian_net import GaussianNet
from rollcast.models.ensemble.model import EnsembleModel, gaussian_net
from rollcast.models.ensemble.multistep import MultiStepTask, Share
from rollcast.models.ensemble.tasks import LikelihoodTask, least_squares, pairs
from rollcast.nets.device import generator
from rollcast.nets.trainer import Trainer
from rollcast.progress import Progress
from rollcast.settings.model import EnsembleSettings, ModelSettings
from rollcast.storage.state import Stateful

# A network must lower the linear path's squared error by this share, since it extrapolates worse.
MIN_GAIN = 0.15
CLEARLY_WORSE = 0.2
# Beside a longer loss, a one-step update costs little, and long forecasts gain from it only slowly.
ONE_STEP_BUDGET = 7


class LossCandidate(NamedTuple):
    steps: int  # of the loss
    has_linear: bool
    budget: int = 1  # a factor on the updates

    @property
    def name(self) -> str:
        return f"trial_{self.steps}" + ("" if self.has_linear else "_plain")

    def __str__(self) -> str:
        if not self.steps:
            return "the linear path alone"
        return f"a {self.steps}-step loss with{'' if self.has_linear else 'out'} the linear path"


def candidates(size: EnsembleSettings) -> Iterator[LossCandidate]:
    for steps in sorted(set(size.loss_steps)):
        budget = ONE_STEP_BUDGET if steps == 1 < max(size.loss_steps) else 1
        yield LossCandidate(steps, bool(size.linear), budget)
        # On a smooth but far from linear plant, least squares merely extends the last few rows.
        if steps == 1 and size.linear:
            yield LossCandidate(steps, False, budget)


class Selection(Stateful):
    kept = ("trainers", "scores", "finished", "skipped")

    def __init__(
        self, settings: ModelSettings, spec: Spec, history: int, seed: int, device: torch.device
    ) -> None:
        self.size, self.spec, self.order, self.seed = settings.ensemble, spec, history, seed
        self.nets: dict[str, GaussianNet] = {}
        self.trainers: dict[str, Trainer] = {}
        self.candidates = list(candidates(self.size))
        for name in (candidate.name for candidate in self.candidates):
            net = gaussian_net(spec, history, FOLDS, self.size.architecture)
            net.start(generator(seed, "model", name))
            self.nets[name] = net.to(device)
            self.trainers[name] = Trainer(name, net, FOLDS, settings)
        self.scores: dict[str, list[list[float]]] = {name: [] for name in self.trainers}
        self.finished: list[str] = []
        self.skipped: list[str] = []

    def run(self, data: Transitions, updates: int) -> Iterator[Progress]:
        for candidate in self.candidates:
            if candidate.name not in self.finished + self.skipped:
                trainer, task = self.trainers[candidate.name], self.trial(candidate, data)
                for progress in trainer.fit(task, candidate.budget * updates, self.seed):
                    score = progress.metrics[f"{candidate.name}/holdout_mean"]
                    self.scores[candidate.name].append([progress.done, score])
                    yield progress
                self.finished.append(candidate.name)

    @property
    def winner(self) -> LossCandidate:
        def score(candidate: LossCandidate) -> float:
            return self._smoothed(candidate)[1].min() * (1 if candidate.steps else 1 - MIN_GAIN)

        return min((c for c in self.candidates if c.name not in self.skipped), key=score)

    @property
    def stop(self) -> int:
        """The last update before the winner clearly overfitted.

        Not the very best one: the curve is noisy, and the final fit has a quarter more rows.
        """
        updates, scores = self._smoothed(self.winner)
        return int(updates[scores <= (1 + CLEARLY_WORSE) * scores.min()][-1])

    def task(self, one_step: LikelihoodTask, data: Transitions) -> MultiStepTask:
        """The chosen loss, on every row."""
        members = one_step.net.mlp.members
        everything = Share.of(data.after.new_ones(members, len(data), dtype=torch.bool), data)
        shares, steps = (everything, everything), self.winner.steps
        return MultiStepTask(one_step, self.spec, data, shares, steps, self.size.scored_steps)

    def model(self, history: int) -> EnsembleModel:
        """The winning trial, whose member i has held out fold i."""
        size, net = self.size, self.nets[self.winner.name]
        model = EnsembleModel(
            self.spec, history, members=FOLDS, hidden=size.hidden, order=self.order
        )
        model.rollout = net
        return model

    def _smoothed(self, candidate: LossCandidate) -> tuple[np.ndarray, np.ndarray]:
        """Updates, and the mean score of the last fifth of the checks. One alone is mostly luck."""
        updates, scores = np.array(self.scores[candidate.name]).T
        span = max(len(scores) // 5, 1)
        return updates[span - 1 :], np.convolve(scores, np.ones(span) / span, "valid")

    def trial(self, candidate: LossCandidate, data: Transitions) -> MultiStepTask:
        data = replace(data, window=newest(data.window, self.spec.window_size(self.order)))
        net, rows = self.nets[candidate.name], pairs(data, self.spec)
        numbers = torch.arange(len(data), device=data.after.device)
        fold = torch.from_numpy(block_numbers(len(data))).to(numbers) % FOLDS
        held = fold == numbers[:FOLDS, None]
        one_step = LikelihoodTask(net, rows, rows, self.size.weight_decay)
        if candidate.has_linear:
            one_step.set_linear_path(least_squares(one_step.inputs, one_step.targets, ~held))
        shares = Share.of(~held, data), Share.of(held, data)
        return MultiStepTask(
            one_step, self.spec, data, shares, candidate.steps, self.size.scored_steps
        )
