"""Tries families of models, simplest first, and fits the one that the held-out rows choose."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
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
from rollcast.plant.identify.process.family import ProcessModels
from rollcast.plant.identify.signs import obeys
from rollcast.plant.identify.state_spaces import ArxModels, LinearModels, NeuralModels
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

    tries: ClassVar[tuple[Callable[[ModelTrainer], Family], ...]]  # simplest first
    kept = ("done", "selection", "stored", "reward", "is_identified", "families")

    def __post_init__(self) -> None:
        settings, spec = self.settings, self.spec
        settings.statespace.check_signs(spec.states, list(spec.input_columns))
        families = [make(self) for make in self.tries]
        self.families = {family.name: family for family in families}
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
        work = self._refit if round and self.stored else self._identify
        return self._run(work, rollouts, updates, round)

    def extend(self, rollouts: Rollouts, updates: int) -> Iterator[Progress]:
        return self._run(self._identify_again, rollouts, updates, 0)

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

    def _run(
        self, work: Callable[[PlantLog, Budget], Work], rollouts: Rollouts, updates: int, round: int
    ) -> Iterator[Progress]:
        seed = derive(self.seed, "model", round)
        if not self.is_identified:
            plant_log, budget = PlantLog(rollouts), Budget(Jobs(self.done), updates, seed, round)
            plant_log.require_folds(self.history)
            model = yield from work(plant_log, budget)
            self.stored, self.done, self.is_identified = stored(model), {}, True
        if self.reward and _has_reward_net(self.model()):
            assert isinstance(self.reward.net, RewardNet)
            task = RewardTask(self.reward.net, *self.split(rollouts))
            yield from self.reward.fit(task, updates, seed)
        self.is_identified = False

    def _refit(self, plant_log: PlantLog, budget: Budget) -> Work:
        return self.families[self.winner.family].refit(self.model(), plant_log, budget)

    def _identify(self, plant_log: PlantLog, budget: Budget) -> Work:
        for fault in [f for f in plant_log.faults if f.kind != "saturated"][:MAX_WARNINGS]:
            what = "has a spike" if fault.kind == "spike" else "is frozen"
            where = describe(fault, self.spec.period_s)
            log.warning("%r %s in %s. The fit leaves it out.", fault.column, what, where)
        validation = CrossValidation(plant_log, self.history)
        finalists = yield from _search(self.families.values(), validation, budget)
        return (yield from self._fit_best(validation, finalists, budget))

    def _identify_again(self, plant_log: PlantLog, budget: Budget) -> Work:
        """The newest rows may show another plant, so all but the networks are searched anew.

        A network that won goes on from its weights, unless a family is now decisive. One that lost
        stays out, and one that the earlier rows did not call for gets its chance.
        """
        former, tried = self.families[self.winner.family], self.selection.get("tried", ())
        validation = CrossValidation(plant_log, self.history)
        if former.is_network:
            families = [f for f in self.families.values() if f.can_be_decisive]
        else:
            families = [f for f in self.families.values() if not (f.is_network and f.name in tried)]
        finalists = yield from _search(families, validation, budget)
        if finalists and (finalists[0].is_decisive or not former.is_network):
            return (yield from self._fit_best(validation, finalists, budget))
        return (yield from former.extend(self.model(), plant_log, budget))

    def _fit_best(
        self, validation: CrossValidation, finalists: list[Finalist], budget: Budget
    ) -> Work:
        selection = self._selection(validation, finalists)
        winner = Candidate(*selection["winner"])
        if not self.stored:
            log.info("The held-out rows choose: %s.", winner)
        model = yield from self.families[winner.family].fit(validation, winner, budget)
        self.selection = selection  # only now, since a resumed fit needs the former one
        return model

    def _selection(self, validation: CrossValidation, finalists: list[Finalist]) -> State:
        signs, candidates = self.settings.statespace.signs, [f.candidate for f in finalists]
        wrong = [
            finalist.candidate
            for finalist in finalists
            if signs and not obeys(signs, measure_responses(finalist.model, validation.record))
        ]
        if wrong == candidates:
            log.warning("No model keeps to model.statespace.signs. Check them against the log.")
        right = [finalist for finalist in finalists if finalist.candidate not in wrong] or finalists
        allowed = [
            candidate
            for candidate, model, _ in right
            if not self.families[candidate.family].is_network or validation.wins_far_ahead(model)
        ] or [right[0].candidate]
        winner = choose({candidate: validation.scores[candidate] for candidate in allowed})
        return {
            "winner": list(winner),
            "chosen": str(winner),
            "tried": sorted({candidate.family for candidate in validation.scores}),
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
    tries = (ProcessModels, LinearModels, NeuralModels, partial(ArxModels, is_stand_in=True))


class AutoTrainer(IdentifyingTrainer):
    tries = (ProcessModels, ArxModels, LinearModels, NeuralModels, Ensembles)


def _search(families: Iterable[Family], validation: CrossValidation, budget: Budget) -> Work:
    """Returns their finalists, or only the first that is decisive."""
    finalists = []
    for family in families:
        if finalist := (yield from family.search(validation, budget)):
            if finalist.is_decisive:
                return [finalist]
            finalists.append(finalist)
    return finalists


def _has_reward_net(model: WorldModel) -> bool:
    return isinstance(getattr(model, "reward", None), RewardNet)
