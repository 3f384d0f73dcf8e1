"""The online step: collect, neighbors, model and policy again, round after round."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from rollcast.actors.base import RandomActor
from rollcast.actors.network import NetworkActor
from rollcast.data.buffer import RolloutBuffer
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.envs.collector import Collector
from rollcast.evaluation.episodes import aimed_returns, imagined_returns, play
from rollcast.learners.base import Learner
from rollcast.models.fit import ModelFit
from rollcast.progress import QUIET, Metrics, Progress, Watcher
from rollcast.settings.evaluate import EvaluateSettings
from rollcast.settings.kinds import LATENT
from rollcast.settings.online import OnlineSettings
from rollcast.settings.params import Settings
from rollcast.storage.state import State, Stateful
from rollcast.storage.tensors import read_state, write_state
from rollcast.workflow.steps.best import BestPolicy, Earlier
from rollcast.workflow.steps.collect import collect_round, open_collector
from rollcast.workflow.steps.model import fit_model, new_trainer
from rollcast.workflow.steps.neighbors import find_neighbors
from rollcast.workflow.steps.policy import fit_policy, new_learner
from rollcast.workflow.streams import Reseeded, reproducible

log = logging.getLogger(__name__)

# Below `evaluate.first_seed`, so that stopping at a target never selects on the final episodes.
FIRST_ROUND_SEED = 10_000
PLAY_OFF = 3  # times the episodes of a score, from the seeds below those


def learn_online(
    settings: Settings,
    rollouts: Rollouts,
    model_folder: str | Path | None,
    policy_folder: str | Path | None,
    watcher: Watcher = QUIET,
) -> "OnlineLoop":
    """Continue from what `fit_model` and `fit_policy` saved. The result has `.save()`."""
    trainer, learner, rollouts = None, None, rollouts.for_delivery()
    if model_folder is not None:
        trainer = new_trainer(settings, rollouts.spec)
        trainer.load_state_dict(read_state(Path(model_folder), "trainer"))
        trainer.earlier = {}  # fresh episodes test the last round's model
    if policy_folder is not None:
        learner = new_learner(settings, rollouts.spec)
        learner.load_state_dict(read_state(Path(policy_folder), "learner"))
    with reproducible(settings, "online"), open_collector(settings) as collector:
        loop = OnlineLoop(settings, rollouts, collector, trainer, learner)
        _name_the_lower_budget(settings.online, rollouts.env_steps - loop.imported_steps)
        work = Reseeded(loop, settings.seed, "online")
        watcher.follow(work.reports(loop.run()), work, limit=loop.max_rounds)
        # After the last checkpoint, so that a longer run goes on from the last policy.
        if earlier := loop.choose_policy():
            metrics = {"online/delivered_round": float(earlier.round)}
            watcher.report(Progress("earlier policy", 1, 1, metrics, loop.buffer.env_steps))
    return loop


def _name_the_lower_budget(online: OnlineSettings, first_steps: int) -> None:
    """`params.yaml` does not tell which of two budgets the user has edited."""
    if online.rounds and online.env_steps:
        steps = first_steps + online.max_rounds(first_steps) * online.steps_per_round
        log.warning(
            "online.rounds and online.env_steps are both set, so the run ends at the lower, after "
            "%s steps. Set rounds to 0, or env_steps to null, to follow the other.",
            f"{steps:,}",
        )


@dataclass(eq=False, repr=False)
class OnlineLoop(Stateful):
    """Nothing in a round depends on how many there will be, so a longer run extends a shorter."""

    kept = (
        *("buffer", "trainer", "learner", "round", "open_returns"),
        *("scored_round", "is_solved", "steering_steps", "best"),
    )

    settings: Settings
    rollouts: InitVar[Rollouts]
    collector: Collector
    trainer: ModelFit | None
    learner: Learner | None

    def __post_init__(self, rollouts: Rollouts) -> None:
        self.buffer = RolloutBuffer(rollouts, self.settings.online.max_rows)
        self.round = 0
        self.scored_round = -1
        self.is_solved = False
        self.steering_steps = 0  # of the episodes whose score could have stopped the run
        is_imported = bool(self.settings.data.files)
        self.imported_steps = rollouts.env_steps * is_imported  # which cost none of the budget
        self.max_rounds = self.settings.online.max_rounds(rollouts.env_steps - self.imported_steps)
        self.best, self.given = BestPolicy(), BestPolicy()  # an offline policy, or a warm start's
        is_tuned = self.settings.reward.is_control
        if self.learner and not is_tuned and (self.learner.rewind() or is_imported):
            self._consider(self.given, self.learner, 0.0)
        self.earlier: Earlier | None = None  # delivered in place of the last
        self.open_returns: dict[str, float] = {}
        self.collector.continue_after(rollouts)
        # As of the last finished round, since a failing environment leaves it half-way.
        self.collector_state = self.collector.state_dict()

    def run(self) -> Iterator[Progress]:
        online = self.settings.online
        while not self.is_solved:
            notes = _Notes()
            is_due = online.evaluate_every and self.round % online.evaluate_every == 0
            if self.learner and is_due and self.scored_round < self.round:
                with notes.timing("evaluate"):
                    self._score(self.learner, notes.metrics)
            elif self.round < self.max_rounds and self._affords_round():
                self._play_round(self.round + 1, notes)
            else:
                return
            steps = self.buffer.env_steps
            counts = self.round, self.max_rounds
            yield Progress("round", *counts, notes.metrics, steps, notes.timings)

    def state_dict(self) -> State:
        return super().state_dict() | {"collector": self.collector_state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.collector.load_state_dict(state["collector"])
        self.collector_state = self.collector.state_dict()

    def preview(self, folder: Path) -> None:
        if self.trainer:
            self.trainer.model().save(folder)
        if self.learner:
            self.learner.actor.save(folder)

    def save(self, folder: str | Path) -> None:
        """Write the last round's rollouts, model and policy, or a clearly better earlier one."""
        self.buffer.rollouts.closed().save(folder)
        self.preview(Path(folder))
        for name, part in (("trainer", self.trainer), ("learner", self.learner)):
            if part:  # for another project's `start_from`
                write_state(Path(folder), name, part.state_dict())
        if self.earlier:
            self.earlier.save(folder)

    def choose_policy(self) -> Earlier | None:
        if (learner := self.learner) is None:
            return None
        env, count = self.settings.env, PLAY_OFF * self.settings.online.evaluate_episodes
        trial = _trial(min(count, FIRST_ROUND_SEED), first_seed=0)

        @cache
        def returns(actor: NetworkActor) -> np.ndarray:
            episodes = play(env, trial, actor.for_acting(), round=self.round, warns=False)
            return aimed_returns(learner.goal, episodes)

        self.earlier = self.best.instead_of(self.round, learner.actor, returns)
        chosen = self.earlier or Earlier(self.round, learner.actor, None)
        self.earlier = self.given.unless_beaten(chosen, returns) or self.earlier
        return self.earlier

    def _affords_round(self) -> bool:
        online = self.settings.online
        spent = self.buffer.env_steps - self.imported_steps + self.steering_steps
        return online.env_steps is None or spent + online.steps_per_round <= online.env_steps

    def _play_round(self, round: int, notes: "_Notes") -> None:
        settings, online, learner = self.settings, self.settings.online, self.learner
        with notes.timing("collect"):
            actor = learner.explorer() if learner else RandomActor(self.buffer.first.spec)
            fresh = collect_round(settings, self.collector, actor, online.steps_per_round, round)
        if learner:
            learner.receive(fresh)
        self.collector_state = self.collector.state_dict()
        self.buffer.append(fresh, self.collector.unfinished())
        notes.metrics |= {"online/round": round, **self._finished_returns(fresh)}
        rollouts = self.buffer.rollouts
        if self.trainer:
            self._refit_model(rollouts, round, notes)
        if learner and round % online.policy_every == 0:
            with notes.timing("policy"):
                model = self.trainer.model() if self.trainer else None
                fit_policy(settings, rollouts, model, notes, learner=learner, round=round)
        self.round = round

    def _refit_model(self, rollouts: Rollouts, round: int, notes: "_Notes") -> None:
        settings, online = self.settings, self.settings.online
        values_due = round % online.model_every == 0
        slopes_due = round % (online.gradient_every or online.model_every) == 0
        neighbors = None
        uses_slopes = self.learner is None or self.learner.uses_slopes
        if slopes_due and settings.model.needs_neighbors and uses_slopes:
            with notes.timing("neighbors"):
                neighbors = find_neighbors(settings, rollouts)
        if values_due or neighbors:
            with notes.timing("model"):
                refit = partial(fit_model, trainer=self.trainer, round=round)
                refit(settings, rollouts, neighbors, notes, slopes_only=not values_due)

    def _finished_returns(self, fresh: Rollouts) -> Metrics:
        """The mean return of the episodes that ended in this round, whenever they began."""
        totals = {
            str(number): self.open_returns.get(str(number), 0.0) + float(gained)
            for number, gained in zip(np.unique(fresh.episode), fresh.returns(), strict=True)
        }
        ended = [totals[str(n)] for n in fresh.episode[fresh.terminated | fresh.truncated]]
        totals = self.open_returns | totals
        self.open_returns = {str(n): totals[str(n)] for n in self.collector.unfinished()}
        return {"online/return": float(np.mean(ended))} if ended else {}

    def _score(self, learner: Learner, metrics: Metrics) -> None:
        settings, online = self.settings, self.settings.online
        trial, actor = _trial(online.evaluate_episodes), learner.actor.for_acting()
        episodes = play(settings.env, trial, actor, round=self.round, warns=not self.round)
        score = metrics["online/evaluation_return"] = float(episodes.returns().mean())
        if self.trainer and not episodes.spec.images:
            test, model = Timeline(episodes, episodes.split == Split.TEST), self.trainer.model()
            predicted = imagined_returns(model.to(actor.device), actor, learner.goal, test, trial)
            metrics["online/model_return"] = float(predicted.mean())
        if not settings.reward.is_control:  # a controller is not tuned for the return
            self._consider(self.best, learner, float(aimed_returns(learner.goal, episodes).mean()))
        self.scored_round = self.round
        if online.target_return is not None:
            self.steering_steps += len(episodes)
            self.is_solved = score >= online.target_return
            metrics["online/steering_steps"] = self.steering_steps

    def _consider(self, best: BestPolicy, learner: Learner, score: float) -> None:
        is_latent = self.settings.policy.facts.needs == LATENT
        its_model = self.trainer.model() if self.trainer and is_latent else None
        best.consider(self.round, score, learner.actor, its_model)


def _trial(episodes: int, first_seed: int = FIRST_ROUND_SEED) -> EvaluateSettings:
    """Built afresh, since the online stage does not read the section `evaluate`."""
    return replace(Settings().evaluate, episodes=episodes, first_seed=first_seed)


class _Notes(Watcher):
    """Keeps the last value of each metric in a round, and how long each step took."""

    def __init__(self) -> None:
        self.metrics: Metrics = {}
        self.timings: Metrics = {}

    def report(self, progress: Progress) -> None:
        self.metrics |= progress.metrics

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.timings[f"seconds/{step}"] = time.perf_counter() - started
