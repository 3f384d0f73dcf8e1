"""Chooses the loss and the stopping point by multi-step error on held-out rows.

One fixed holdout of a short log is a lottery: it may hold the only overflow, or none. So the
holdout rotates. Each member of a trial ensemble is scored on its own blocks and trains on the rest.
"""

import logging
from collections.abc import Iterator

import numpy as np
import torch

from rollcast.data.spec import Spec
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.models.base import WorldModel
from rollcast.models.ensemble import gaussian_net
from rollcast.models.ensemble_tasks import LikelihoodTask, pairs
from rollcast.models.forecast import Z_90, open_loop
from rollcast.models.gaussian_net import GaussianNet
from rollcast.models.linear_path import least_squares
from rollcast.models.multistep import MultiStepTask, Share
from rollcast.nets.device import generator
from rollcast.nets.trainer import Trainer
from rollcast.progress import Progress
from rollcast.settings.model import ModelSettings
from rollcast.storage.state import Stateful

log = logging.getLogger(__name__)

FOLDS = 5
BLOCKS_PER_FOLD = 2
# A longer loss must lower the squared error by this share, since it also overfits more easily.
LEAST_GAIN = 0.05
FEWEST_ERRORS = 20


class Selection(Stateful):
    kept = ("trainers", "finished")

    def __init__(
        self, settings: ModelSettings, spec: Spec, history: int, seed: int, device: torch.device
    ) -> None:
        self.size, self.spec, self.seed = settings.ensemble, spec, seed
        self.nets: dict[str, GaussianNet] = {}
        self.trainers: dict[str, Trainer] = {}
        self.steps = {f"trial_{steps}": steps for steps in sorted(set(self.size.loss_steps))}
        for name in self.steps:
            net = gaussian_net(spec, history, FOLDS, self.size.hidden, self.size.linear)
            net.start(generator(seed, "model", name))
            self.nets[name] = net.to(device)
            self.trainers[name] = Trainer(name, net, FOLDS, settings)
        self.finished: list[str] = []

    def run(self, data: Transitions, updates: int) -> Iterator[Progress]:
        for name, trainer in self.trainers.items():
            if name not in self.finished:
                yield from trainer.fit(self._trial(name, data), updates, self.seed)
                self.finished.append(name)
        steps, stop = self.choice()
        loss = f"a {steps}-step loss" if steps else "the linear path alone"
        log.info("The held-out rows choose %s, for %d updates.", loss, stop)

    def choice(self) -> tuple[int, int]:
        """The steps of the best loss, and the last update before it clearly overfitted.

        Not the very best one: the curve is noisy, and the final fit has a quarter more rows.
        """
        name = self._winner()
        steps = self.steps[name]
        return steps, self.trainers[name].last_good

    def task(self, one_step: LikelihoodTask, data: Transitions) -> MultiStepTask:
        """The chosen loss, on every row."""
        members = one_step.net.mlp.members
        everything = Share.of(data.after.new_ones(members, len(data), dtype=torch.bool), data)
        shares, steps = (everything, everything), self.choice()[0]
        return MultiStepTask(one_step, self.spec, data, shares, steps, self.size.scored_steps)

    @torch.no_grad()
    def band_factors(
        self, model: WorldModel, timeline: Timeline, data: Transitions
    ) -> list[list[float]]:
        """[steps, states]: what makes the model's 90% band hold 90% of the held-out errors."""
        task = self._trial(self._winner(), data)
        errors, known = task.errors(task.starts, task.scored, self.size.scored_steps)
        errors, known = (part.flatten(1, 2).cpu().numpy() for part in (errors.abs(), known))
        starts = timeline.positions(model.history)[task.starts.flatten().cpu().numpy()]
        _, std = open_loop(model, *timeline.plan(starts, model.history, len(errors)), particles=4)
        ratios = errors / np.maximum(std, 1e-12)
        lasting = [ratio[mask] for ratio, mask in zip(ratios, known, strict=True)]
        enough = [ratio for ratio in lasting if len(ratio) >= FEWEST_ERRORS]
        return [(np.quantile(ratio, 0.9, axis=0) / Z_90).tolist() for ratio in enough]

    def _winner(self) -> str:
        winner, *others = self.trainers
        for name in others:
            if self.trainers[name].best[0] < (1 - LEAST_GAIN) * self.trainers[winner].best[0]:
                winner = name
        return winner

    def _trial(self, name: str, data: Transitions) -> MultiStepTask:
        net, rows = self.nets[name], pairs(data, self.spec)
        numbers = torch.arange(len(data), device=data.after.device)
        fold = numbers * min(FOLDS * BLOCKS_PER_FOLD, len(data)) // len(data) % FOLDS
        held = fold == numbers[:FOLDS, None]
        one_step = LikelihoodTask(net, rows, rows, self.size.weight_decay)
        if self.size.linear:
            one_step.set_linear_path(least_squares(one_step.inputs, one_step.targets, ~held))
        shares = Share.of(~held, data), Share.of(held, data)
        return MultiStepTask(
            one_step, self.spec, data, shares, self.steps[name], self.size.scored_steps
        )
