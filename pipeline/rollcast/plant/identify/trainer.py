"""Tries families of models, simplest first, and fits the one that the held-out rows choose."""

import logging
from collections.abc import Iterator
from typing import ClassVar

from rollcast.data.faults import describe
from rollcast.data.rollouts import Rollouts
from rollcast.models.base import WorldModel
from rollcast.models.reward import RewardNet, RewardTask
from rollcast.models.trainer import JudgeTrainer, ModelTrainer
from rollcast.nets.device import generator
from rollcast.nets.trainer import Trainer
from rollcast.plant.identify.choice import Candidate, choose
from rollcast.plant.identify.ensembles import Ensembles
from rollcast.plant.identify.family import Budget, Family, Finalist, restored, stored
from rollcast.plant.identify.jobs import Jobs, Work
from rollcast.plant.identify.signs import obeys
from rollcast.plant.identify.state_spaces import ArxModels, ArxStandIn, LinearModels, NeuralModels
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import measure_responses
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.storage.migrations import migrate_identification
from rollcast.storage.state import State

log = logging.getLogger(__name__)

MAX_WARNINGS = 5


class IdentifyingTrainer(ModelTrainer):
    """`selection` tells what was tried and chosen, and `stored` holds the model."""

    tries: ClassVar[tuple[type[Family], ...]]  # simplest first
    kept = ("done", "selection", "stored", "reward", "is_identified", "families")

    def __post_init__(self) -> None:
        settings, spec = self.settings, self.spec
        settings.statespace.check_signs(spec.states, list(spec.input_columns))
        self.families = {family.name: family(self) for family in self.tries}
        self.done: State = {}
        self.selection: State = {}
        self.stored: State = {}
        self.is_identified = False  # in the fit that is under way, whose reward is still to come
        self.reward = None
        if spec.has_reward:
            (net := RewardNet(spec)).mlp.init_normal(generator(self.seed, "model", "reward"))
            self.reward = Trainer("reward", net.to(self.device), 1, settings)

    @property
    def winner(self) -> Candidate:
        return Candidate(*self.selection["winner"])

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        seed = derive(self.seed, "model", round)
        if not self.is_identified:
            plant_log, budget = PlantLog(rollouts), Budget(Jobs(self.done), updates, seed, round)
            plant_log.require_folds(self.history)
            if round and self.stored:
                family = self.families[self.winner.family]
                model = yield from family.refit(self.model(), plant_log, budget)
            else:
                model = yield from self._identify(plant_log, budget)
            self.stored, self.done, self.is_identified = stored(model), {}, True
        if self.reward and _has_reward_net(self.model()):
            assert isinstance(self.reward.net, RewardNet)
            task = RewardTask(self.reward.net, *self.split(rollouts))
            yield from self.reward.fit(task, updates, seed)
        self.is_identified = False

    def model(self) -> WorldModel:
        model = restored(self.stored)
        if self.reward and _has_reward_net(model):
            model.get_submodule("reward").load_state_dict(self.reward.net.state_dict())
        model.selection = self.selection
        return model.to(self.device)

    def judge_trainer(self) -> JudgeTrainer:
        return self.families[self.winner.family].judge_trainer()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(migrate_identification(state))
        ensembles = self.families.get(Ensembles.name)
        # Earlier releases left a chosen ensemble in its own trainer.
        if isinstance(ensembles, Ensembles) and state.get("band_factors"):
            self.stored = stored(ensembles.model(state["band_factors"]))

    def _identify(self, plant_log: PlantLog, budget: Budget) -> Work:
        for fault in [f for f in plant_log.faults if f.kind != "saturated"][:MAX_WARNINGS]:
            what = "has a spike" if fault.kind == "spike" else "is frozen"
            where = describe(fault, self.spec.period_s)
            log.warning("%r %s in %s. The fit leaves it out.", fault.column, what, where)
        validation, finalists = CrossValidation(plant_log, self.history), list[Finalist]()
        for family in self.families.values():
            if finalist := (yield from family.search(validation, budget)):
                finalists.append(finalist)
                if finalist.is_decisive:
                    finalists = [finalist]
                    break
        self.selection = self._selection(validation, finalists)
        log.info("The held-out rows choose: %s.", self.winner)
        return (yield from self.families[self.winner.family].fit(validation, self.winner, budget))

    def _selection(self, validation: CrossValidation, finalists: list[Finalist]) -> State:
        signs, candidates = self.settings.statespace.signs, [f.candidate for f in finalists]
        wrong = [
            finalist.candidate
            for finalist in finalists
            if signs and not obeys(signs, measure_responses(finalist.model, validation.record))
        ]
        if wrong == candidates:
            log.warning("No model keeps to model.statespace.signs. Check them against the log.")
        allowed = [candidate for candidate in candidates if candidate not in wrong] or candidates
        winner = choose({candidate: validation.scores[candidate] for candidate in allowed})
        return {
            "winner": list(winner),
            "chosen": str(winner),
            "loss": "simulation" if validation.arx.uses_simulation_error else "prediction",
            "baseline": str(Candidate("arx", validation.arx.best_order)),
            "candidates": [
                {
                    "name": str(candidate),
                    "error": error,
                    "folds": len(validation.scores[candidate]),
                    "has_wrong_sign": candidate in wrong,
                }
                for candidate, error in validation.errors_over_arx().items()
            ],
        }


class StateSpaceTrainer(IdentifyingTrainer):
    tries = (LinearModels, NeuralModels, ArxStandIn)


class AutoTrainer(IdentifyingTrainer):
    tries = (ArxModels, LinearModels, NeuralModels, Ensembles)


def _has_reward_net(model: WorldModel) -> bool:
    return isinstance(getattr(model, "reward", None), RewardNet)
