"""Fits the imitator to the logged actions, or to what the planner would do where it goes."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.imitator import Imitator
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError, require_one_each, suggest
from rollcast.goals.world import World
from rollcast.learners.base import Learner
from rollcast.learners.imagination import Imagination
from rollcast.learners.imitation.labels import Labels, held_rows, recorded_labels
from rollcast.learners.mpc import new_planner
from rollcast.models.base import WorldModel
from rollcast.nets.device import generator
from rollcast.nets.layers import init_uniform
from rollcast.nets.supervised import Examples, Output, SupervisedTask, accuracy, cross_entropy
from rollcast.nets.trainer import Trainer
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.expression import columns_in, parse
from rollcast.storage.state import State

log = logging.getLogger(__name__)


class Imitation(Learner):
    """A lesson labels some states and fits the policy. The first pass may hold several."""

    kept = ("trainer", "queue", "lesson", "labelled_round", "reward_scale")
    forgotten = ("queue", "labelled_round")
    actor: Imitator

    def build(self) -> None:
        self.own = own = self.settings.imitation
        self._check_baseline()
        self.actor = Imitator(
            self.limited_spec(),
            history=self.history,
            max_change=self.settings.max_change,
            hidden=list(own.hidden),
            memory=own.memory,
            dropout=own.dropout,
            baseline=own.baseline,
        )
        init_uniform(self.actor, generator(self.seed, "policy"))
        self.actor.to(self.device)
        self.trainer = Trainer("policy", self.actor, 1, own, section="policy.imitation.")
        self.queue: Labels | None = None
        self.lesson = 0  # of the fit that is under way
        self.labelled_round = -1

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if self.queue is not None:
            self.queue = Labels(*(field.to(self.device) for field in self.queue))

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        Timeline(rollouts, rollouts.learnable).require_positions(self.history)
        lessons = 1 + self.own.imagined_rounds * (self.settings.plans and round == 0)
        while self.lesson < lessons:
            if not self.settings.plans:  # later rounds hold only the policy's own actions
                labels = self._recorded(rollouts, rollouts.round == 0)
            elif self.trainer.done and self.queue is not None:  # a resumed lesson has its labels
                labels = self.queue
            else:
                labels = self.queue = self._ask_planner(rollouts, model, round)
            if not len(labels.window):  # online.max_rows has dropped the teacher's last rows
                break
            if round == self.lesson == 0 and self.own.holdout_share and not labels.is_held.any():
                log.warning("Too few labels to hold any out, so they judge their own fit.")
            # Only once, since a later scale would garble what the LSTM has learned.
            if not self.actor.inputs.is_fitted:
                self.actor.inputs.fit_inputs(labels.window)
            for progress in self._task(labels, round).fit(updates):
                done = self.lesson * updates + progress.done
                yield replace(progress, label="policy", done=done, total=lessons * updates)
            self.lesson += 1
        self.lesson = 0

    def _recorded(self, rollouts: Rollouts, wanted: np.ndarray) -> Labels:
        return recorded_labels(rollouts, wanted, self.history, self.own.holdout_share, self.device)

    def _ask_planner(self, rollouts: Rollouts, model: WorldModel | None, round: int) -> Labels:
        """The queue, with labels for the states that are new."""
        data = self.read(rollouts)[0]
        planner = new_planner(self, model, data)
        rng = generator(self.seed, "labels", round, self.lesson)
        if self.lesson:
            world = World(planner.model, self.goal, sample=True)
            fresh = self._imagined(Imagination(world, data), rollouts, rng)
        else:
            fresh = self._recorded(rollouts, rollouts.round > self.labelled_round)
        chosen = torch.randperm(len(fresh.window), generator=rng)[: self.own.labels]
        fresh, self.labelled_round = fresh.take(chosen.sort().values), round
        if len(chosen):
            # Each few states get other candidates, so that no one draw's quirks are copied.
            noise = np.random.default_rng(derive(self.seed, "plans", round, self.lesson))
            firsts = [planner.plan(some, rng=noise)[0][0] for some in fresh.window.split(64)]
            fresh = fresh._replace(action=planner.limits.encode(torch.cat(firsts)))
        queue = fresh if self.queue is None else self.queue.joined(fresh)
        return queue.take(slice(-self.own.queue, None))

    def _imagined(
        self, imagination: Imagination, rollouts: Rollouts, rng: torch.Generator
    ) -> Labels:
        """Where the policy goes in the model. A rollout is held out if its start is."""
        own, data, members = self.own, imagination.data, imagination.world.model.members
        starts = data.draw(math.ceil(own.labels / (own.imagined_steps * members)), rng)
        steps, alive = imagination.take_over(self.actor, starts, own.imagined_steps, rng)
        is_held = held_rows(rollouts, self.history, own.holdout_share)[data.rows]
        held = torch.from_numpy(is_held).to(self.device)[starts].expand_as(alive)
        return Labels(steps.window, steps.action, held).take(alive)

    def _task(self, labels: Labels, round: int) -> SupervisedTask:
        """Each action is an output of each of the actor's networks."""
        limits, actions = self.actor.limits, self.spec.actions
        sizes = [len(action.levels) or 1 for action in actions]
        prefixes = ["plain_", ""] if self.actor.lstm else [""]
        outputs = [
            Output(f"{prefix}action_{index}", cross_entropy, metrics={"accuracy": accuracy})
            if action.levels
            else Output(f"{prefix}action_{index}")
            for prefix in prefixes
            for index, action in enumerate(actions)
        ]

        def net(window: Tensor, rng: torch.Generator | None) -> list[Tensor]:
            raws = self.actor.outputs(window, rng)
            squashed = (raw.where(limits.is_level, raw.tanh()) for raw in raws)
            return [part for values in squashed for part in values.split(sizes, dim=1)]

        def examples(some: Labels) -> Examples:
            low, high = limits.low[limits.owners], limits.high[limits.owners]
            place = (2 * (some.action - low) / (high - low).clamp(min=1e-12) - 1).clamp(-1, 1)
            wanted = some.action.where(limits.is_level, place).split(sizes, dim=1)
            return Examples([some.window], wanted * len(prefixes))

        held, parts = labels.is_held, [labels, labels]
        if held.any() and not held.all():
            parts = [labels.take(~held), labels.take(held)]
        train, holdout = map(examples, parts)
        seed = derive(self.seed, "policy", round, self.lesson)
        return SupervisedTask(self.trainer, outputs, train, holdout, seed, net)

    def _check_baseline(self) -> None:
        spec, laws = self.spec, self.own.baseline
        require_one_each("policy.imitation.baseline", laws, spec.action_names, "expressions")
        for column in (column for text in laws for column in columns_in(parse(text))):
            if column.name not in spec.observed:
                raise RollcastError(
                    f"policy.imitation.baseline: {column.name!r} is no state or outside input. "
                    f"{suggest(column.name, spec.observed)}"
                )
