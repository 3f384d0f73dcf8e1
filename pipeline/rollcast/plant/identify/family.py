"""What a family of candidate models does for the trainer that chooses among families."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from rollcast.data.rollouts import Rollouts
from rollcast.models.base import WorldModel, model_like
from rollcast.models.trainer import JudgeTrainer, ModelTrainer
from rollcast.plant.identify.choice import Candidate
from rollcast.plant.identify.jobs import Jobs, Work
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.storage.state import State, Stateful


class Finalist(NamedTuple):
    """A family's best candidate."""

    candidate: Candidate
    model: WorldModel  # as fitted on the folds, to show the signs of its gains
    is_decisive: bool = False  # the later families could not do justice to this log


class Budget(NamedTuple):
    """Long work goes through `jobs`, so that it is reported and can be resumed."""

    jobs: Jobs
    updates: int
    seed: int
    round: int


class Family(ABC):
    """A resumed trainer calls `search` and `fit` again, and they find their finished jobs."""

    name: ClassVar[str]  # as in `Candidate.family`
    is_network: ClassVar[bool] = False  # too slow to search a second time
    can_be_decisive: ClassVar[bool] = True  # see `Finalist`

    def __init__(self, trainer: ModelTrainer) -> None:
        self.trainer = trainer

    def state_dict(self) -> State:
        """What it trains on from, beside the model. Most families need only that."""
        return {}

    def load_state_dict(self, state: State) -> None:
        return None

    @abstractmethod
    def search(self, validation: CrossValidation, budget: Budget) -> Work:
        """Enters its candidates. Returns a `Finalist`, or None if it does not suit the log."""

    @abstractmethod
    def fit(self, validation: CrossValidation, chosen: Candidate, budget: Budget) -> Work:
        """Returns the final model, fitted to all rows and with its bands."""

    @abstractmethod
    def refit(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        """Returns that model after a later round has added rows."""

    def extend(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        """Returns that model after the test part has joined its rows."""
        return self.refit(model, log, budget)

    def judge_trainer(self) -> JudgeTrainer:
        return FamilyJudge(self)

    def fit_judge(self, model: WorldModel, log: PlantLog, budget: Budget) -> Work:
        """Returns a model whose members are the plants that the log leaves plausible."""
        return self.refit(model, log, budget)


class FamilyJudge(Stateful):
    """Runs `Family.fit_judge` on the trainer's model, and keeps the result."""

    kept = ("done", "stored")

    def __init__(self, family: Family) -> None:
        self.family, self.trainer = family, family.trainer
        self.done: State = {}
        self.stored: State = {}

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        budget = Budget(Jobs(self.done), updates, derive(self.trainer.seed, "judge"), round)
        judge = yield from self.family.fit_judge(self.trainer.model(), PlantLog(rollouts), budget)
        self.stored, self.done = stored(judge), {}

    def model(self) -> WorldModel:
        """It shares the model's reward."""
        judge, model = restored(self.stored), self.trainer.model()
        judge.selection = model.selection
        if hasattr(model, "reward"):
            judge.reward = model.reward
        return judge.to(model.device)


def stored(model: WorldModel) -> State:
    return model.description() | {"weights": dict(model.state_dict())}


def restored(state: State) -> WorldModel:
    model = model_like(state, "the trainer")
    model.load_state_dict(state["weights"])
    return model
