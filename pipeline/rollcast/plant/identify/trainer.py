"""Chooses a state-space model by its held-out error, and makes an ensemble of it."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rollcast.data.faults import Screening, describe
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import BLOCKS
from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel, model_like
from rollcast.models.ensemble.selection import MIN_GAIN
from rollcast.models.reward import RewardNet, RewardTask
from rollcast.models.trainer import JudgeTrainer, ModelTrainer
from rollcast.nets.device import generator
from rollcast.nets.trainer import Trainer
from rollcast.plant.identify.arx import ArxFamily
from rollcast.plant.identify.members import calibrate, fit_judges, fit_members
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.problem import Candidate, Problem
from rollcast.plant.identify.search import (
    FIRST_COPIES,
    TIE,
    Jobs,
    Scores,
    Search,
    Work,
    gains,
    later_iterations,
    standard_error,
)
from rollcast.plant.identify.signs import obeys
from rollcast.plant.identify.structure import find_delays
from rollcast.plant.log import Record
from rollcast.plant.responses import measure_responses
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.model import ModelSettings
from rollcast.storage.state import State, Stateful

log = logging.getLogger(__name__)

HOPE = 0.1
# A network extrapolates worse than a linear model, and held-out blocks do not show that.
NETWORK_TIE = -math.log(1 - MIN_GAIN) / 2
MOST_LOSS = 0.05  # of any one state's logarithmic error, for a gain in the others


class StateSpaceTrainer(ModelTrainer):
    """`selection` tells what was tried and chosen, and `stored` holds the model."""

    kept: tuple[str, ...] = ("done", "selection", "stored", "reward", "is_identified")

    def __init__(
        self, settings: ModelSettings, spec: Spec, history: int, seed: int, device: torch.device
    ) -> None:
        super().__init__(settings, spec, history, seed, device)
        settings.statespace.check_signs(spec.states, list(spec.input_columns))
        self.done: State = {}
        self.selection: State = {}
        self.stored: State = {}
        self.is_identified = False  # in the fit that is under way, whose reward is still to come
        self.reward = None
        if spec.has_reward:
            (net := RewardNet(spec)).mlp.init_normal(generator(seed, "model", "reward"))
            self.reward = Trainer("reward", net.to(device), 1, settings)

    @property
    def winner(self) -> Candidate:
        return Candidate(*self.selection["winner"])

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        if not self.is_identified:
            yield from self._identify(rollouts, updates, round)
            self.done, self.is_identified = {}, True
        if self.reward and self.stored:
            assert isinstance(self.reward.net, RewardNet)
            task = RewardTask(self.reward.net, *self.split(rollouts))
            yield from self.reward.fit(task, updates, derive(self.seed, "model", round))
        self.is_identified = False

    def model(self) -> WorldModel:
        return self.restored(self.stored)

    def judge_trainer(self) -> JudgeTrainer:
        return Subsampling(self)

    def restored(self, stored: State) -> StateSpaceModel:
        model = model_like(stored, "the trainer")
        assert isinstance(model, StateSpaceModel)
        model.load_state_dict(stored["weights"])
        if model.reward and self.reward:
            model.reward.load_state_dict(self.reward.net.state_dict())
        model.selection = self.selection
        return model.to(self.device)

    def screened(self, rollouts: Rollouts) -> tuple[Screening, Timeline]:
        screening = Screening(Timeline(rollouts, rollouts.learnable))
        (clean := screening.cleaned()).require_positions(self.history, minimum=2 * BLOCKS)
        return screening, clean

    def problem_of(
        self, model: StateSpaceModel, rollouts: Rollouts
    ) -> tuple[Problem, list[Parameters]]:
        """To train that model on, in its own units, and its members."""
        screening, clean = self.screened(rollouts)
        arx = ArxFamily(Record(clean, self.history, model.standard))
        problem = Problem(arx, model.delays, screening.ranges(), self.settings.statespace.signs)
        return problem.as_seen_by(self.winner), list(
            map(Parameters._make, zip(*model.fitted, strict=True))
        )

    def finalists(self, search: Search, rollouts: Rollouts, updates: int) -> Work:
        """The best of each family, simplest first, each with a model that shows its signs."""
        found, units = dict[Candidate, Any](), self.settings.statespace.units
        for best in [search.best_linear] * (not units) + [search.best_neural] * (units != 0):
            candidate = yield from best()
            plants = yield from search.finish(candidate, only_screened=True)
            found[candidate] = search.problem.model([p for some in plants.values() for p in some])
        return found

    def _identify(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        jobs, seed = Jobs(self.done), derive(self.seed, "model", round)
        if round and self.stored:
            before = self.restored(self.stored)
            problem, plants = self.problem_of(before, rollouts)
            iterations = later_iterations(updates, len(problem.record))
            model = yield from fit_members(problem, self.winner, plants, iterations, seed, jobs)
            model.noise, model.band_factors = before.noise, before.band_factors
            self.stored = _stored(model)
            return
        screening, clean = self.screened(rollouts)
        for fault in [f for f in screening.faults() if f.kind != "saturated"][:5]:
            what = "has a spike" if fault.kind == "spike" else "is frozen"
            where = describe(fault, self.spec.period_s)
            log.warning("%r %s in %s. The fit leaves it out.", fault.column, what, where)
        arx = ArxFamily(Record(clean, self.history))
        size = self.settings.statespace
        problem = Problem(arx, find_delays(arx.regression), screening.ranges(), size.signs)
        delays = yield from jobs.once("delays", problem.shortened_delays)
        problem = replace(problem, delays=[(column, delay) for column, delay in delays])
        search = Search(problem, size, updates, self.seed, jobs)
        yield from self._choose(search, clean.rollouts, updates)
        log.info("The held-out rows choose: %s.", self.winner)
        if self.winner.family == "ensemble":
            return
        problem, tried = problem.as_seen_by(self.winner), (yield from search.finish(self.winner))
        plants = [plant for some in tried.values() for plant in some[:FIRST_COPIES]]
        iterations = later_iterations(updates, len(problem.record))
        model = yield from fit_members(problem, self.winner, plants, iterations, seed, jobs)
        calibrate(model, problem, tried)
        self.stored = _stored(model)

    def _choose(self, search: Search, rollouts: Rollouts, updates: int) -> Work:
        """A family takes the lead only by a clear gain, so the simpler wins a tie."""
        finalists, signs = (
            (yield from self.finalists(search, rollouts, updates)),
            search.problem.signs,
        )
        record, scores = search.problem.record, search.scores
        wrong = [
            c
            for c, m in finalists.items()
            if signs and not obeys(signs, measure_responses(m, record))
        ]
        if len(wrong) == len(finalists):
            log.warning("No model keeps to model.statespace.signs. Check them against the log.")
        winner, *rivals = [c for c in finalists if c not in wrong] or finalists
        for rival in rivals:
            # More of a short log's networks are averaged in the end than for their first scores.
            hope = -HOPE if rival.units and search.is_short else 0
            if rival.family != "ensemble" and gains(scores[rival], scores[winner]).mean() > hope:
                for candidate in (winner, rival):
                    yield from search.finish(candidate)
            if _clearly_beats(scores[rival], scores[winner], rival.is_network):
                winner = rival
        arx = search.problem.arx
        baseline = dict(enumerate(arx.scores[arx.best_order]))
        self.selection = {
            "winner": list(winner),
            "chosen": str(winner),
            "loss": "simulation" if search.problem.runs_free else "prediction",
            "baseline": str(Candidate("arx", arx.best_order)),
            "candidates": [
                {
                    "name": str(candidate),
                    "error": float(np.exp(-gains(found, baseline).mean())),
                    "folds": len(found),
                    "has_wrong_sign": candidate in wrong,
                }
                for candidate, found in scores.items()
            ],
        }


class Subsampling(Stateful):
    """The chosen model again, with each member fitted to a random half of the blocks."""

    kept = ("done", "stored")

    def __init__(self, trainer: StateSpaceTrainer) -> None:
        self.trainer = trainer
        self.done: State = {}
        self.stored: State = {}

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        own = self.trainer
        problem, plants = own.problem_of(first := own.restored(own.stored), rollouts)
        iterations = later_iterations(updates, len(problem.record))
        seed, jobs = derive(own.seed, "judge"), Jobs(self.done)
        model = yield from fit_judges(problem, own.winner, plants, iterations, seed, jobs)
        model.noise, model.band_factors = first.noise, first.band_factors
        self.stored, self.done = _stored(model), {}

    def model(self) -> WorldModel:
        return self.trainer.restored(self.stored)


def _stored(model: WorldModel) -> State:
    return model.description() | {"weights": dict(model.state_dict())}


def _clearly_beats(challenger: Scores, holder: Scores, is_network: bool) -> bool:
    """By more than a tie and the standard error over the folds, and at no great loss in a state."""
    gain = gains(challenger, holder)
    least = (NETWORK_TIE if is_network else TIE) + standard_error(gain)
    return bool(gain.mean() > least and gain.mean(axis=0).min() > -MOST_LOSS)
