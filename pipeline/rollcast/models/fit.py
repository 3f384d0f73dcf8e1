"""A trainer, and the steps around it that suit any model: bands, a judge and terminations."""

import logging
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path

from rollcast.data.neighbors import Neighbors
from rollcast.data.pace import Pace
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.models.bands import fold_factors, holdout_factors
from rollcast.models.base import FORMER, TESTED, WorldModel, model_from
from rollcast.models.ensemble.trainer import EnsembleTrainer
from rollcast.models.termination import TerminationClassifier
from rollcast.models.trainer import JudgeTrainer, ModelTrainer
from rollcast.nets.targets import frozen_copy
from rollcast.progress import Progress
from rollcast.settings.kinds import NOISE, PREDICTS, TERMINATIONS, WINDOW, kind_inherited
from rollcast.storage.migrations import migrate_model_fit
from rollcast.storage.project import JUDGE_FOLDER
from rollcast.storage.state import State, Stateful
from rollcast.storage.tensors import write_state

log = logging.getLogger(__name__)

MIN_FORMER_ROWS = 200
CHOSEN_BY_DATA = ("selection", "shifts")  # in a trainer's state


class ModelFit(Stateful):
    """What `fit_model` returns."""

    kept = (
        *("trainer", "termination", "judging", "band_factors"),
        *("finished", "earlier", "twin", "pace"),
    )

    def __init__(self, trainer: ModelTrainer) -> None:
        self.trainer = trainer
        # The steps read windows, which hold no images.
        self.has = () if trainer.spec.images else kind_inherited("model", type(trainer)).has
        self.lacks_termination = WINDOW in self.has and TERMINATIONS not in self.has
        self.termination = self._new_classifier() if self.lacks_termination else None
        self.judging: JudgeTrainer | None = None
        self.band_factors: list[list[float]] = []
        self.finished: list[str] = []  # steps of the fit that is under way
        self.earlier: State = {}  # see `WorldModel.earlier`
        self.twin: ModelTrainer | None = None  # while it fits the former model
        self.pace = Pace()

    def run(
        self,
        rollouts: Rollouts,
        updates: int,
        round: int,
        neighbors: Neighbors | None = None,
        slopes_only: bool = False,
    ) -> Iterator[Progress]:
        trainer, steps = self.trainer, dict[str, Callable[..., Iterator[Progress]]]()
        # A trainer that has learned from the test part can never again be tested on it.
        if not slopes_only and rollouts.rejoins and (not self.earlier or TESTED in self.finished):
            steps[TESTED] = lambda _, *given: self._fit_tested(rollouts, *given)
            steps[FORMER] = lambda _, updates, __: self._fit_former(rollouts, updates)
            steps["model"] = self._extend_model
        elif not slopes_only:
            steps["model"] = self._fit_model
        if neighbors and isinstance(trainer, EnsembleTrainer):
            steps["slopes"] = lambda *given: trainer.fit_slopes(neighbors, *given)
        if self._wants_judge(rollouts, round):
            steps["judge"] = self._fit_judge
        if not slopes_only:
            steps["termination"] = self._fit_termination
        for name, step in steps.items():
            if name not in self.finished:
                yield from step(rollouts.for_delivery(), updates, round)
                self.finished.append(name)
        self.finished = []

    def model(self) -> WorldModel:
        """A frozen copy of the model as last fitted."""
        model = self.trainer.model()
        model.band_factors = self.band_factors or model.band_factors
        model = self._with_termination(model) if self.lacks_termination else model
        if self.earlier:
            model = copy(model)
            model.earlier = {name: model_from(own, name) for name, own in self.earlier.items()}
        return model

    def judge(self) -> WorldModel | None:
        """Its members are the plausible plants. No policy trains in it, so none exploits it."""
        return self._with_termination(self.judging.model()) if self.judging else None

    def preview(self, folder: Path) -> None:
        """A half-fitted model is of no use, so a checkpoint holds only the training state."""

    def save(self, folder: str | Path) -> None:
        """Write the model, and the state from which online rounds continue."""
        self.model().save(folder)
        if judge := self.judge():
            judge.save(Path(folder) / JUDGE_FOLDER)
        write_state(Path(folder), "trainer", self.state_dict())

    def load_state_dict(self, state: State) -> None:
        state = migrate_model_fit(state)
        self.trainer.load_state_dict(state["trainer"])  # first, as its choice decides the judge
        self.judging = None
        if state["judging"]:
            self._add_judge()
        self.twin = replace(self.trainer) if state.get("twin") else None
        super().load_state_dict({name: state[name] for name in state.keys() - {"trainer"}})

    def start_from(self, state: State) -> None:
        """Take over the networks of another task's fit, but nothing that its data has chosen."""
        state = migrate_model_fit(state)
        wanted = [name for name in self.trainer.kept if name not in CHOSEN_BY_DATA]
        self.trainer.load_state_dict({name: state["trainer"][name] for name in wanted})
        if self.termination and state["termination"]:
            self.termination.load_state_dict(state["termination"])
        self.pace.start_from(state)

    def _fit_model(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        """And then calibrate its bands."""
        trainer = self.trainer
        yield from trainer.fit(rollouts, updates, round)
        if isinstance(trainer, EnsembleTrainer) and trainer.is_choosing(round):
            self.band_factors = fold_factors(trainer.model(), trainer.selection, rollouts)
        else:
            self._calibrate(rollouts, warn=round == 0)

    def _fit_tested(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        yield from self._fit_model(rollouts, updates, round)
        self.earlier = {TESTED: deepcopy(self.model().whole_state())}

    def _fit_former(self, rollouts: Rollouts, updates: int) -> Iterator[Progress]:
        """From the older logs again, since no output may depend on what an earlier run left."""
        older = rollouts.before_newest_file()
        if older is None or WINDOW not in self.has:
            return
        if len(Timeline(older, older.learnable).positions(self.trainer.history)) < MIN_FORMER_ROWS:
            return
        if self.twin is None:
            self.twin = replace(self.trainer)
            self.twin.load_state_dict(deepcopy(self.trainer.state_dict()))
        for progress in self.twin.extend(older, updates):
            yield replace(progress, label=f"older logs: {progress.label}", metrics={})
        self.earlier[FORMER], self.twin = self.twin.model().whole_state(), None

    def _extend_model(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        for progress in self.trainer.extend(rollouts, updates):
            metrics = {f"all rows/{name}": value for name, value in progress.metrics.items()}
            yield replace(progress, label=f"all rows: {progress.label}", metrics=metrics)
        self._calibrate(rollouts, warn=False)
        chosen = self.trainer.model().selection.get("chosen")
        if chosen != self.earlier[TESTED]["selection"].get("chosen"):
            log.info("With the test part, they choose: %s.", chosen)

    def _calibrate(self, rollouts: Rollouts, warn: bool) -> None:
        """The bands of a model that predicts no noise."""
        if WINDOW in self.has and NOISE not in self.has:
            steps = self.trainer.settings.ensemble.scored_steps
            self.band_factors = holdout_factors(self.trainer.model(), rollouts, steps, warn=warn)

    def _fit_termination(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        is_needed = self.lacks_termination or round == 0  # later rounds leave the judge alone
        if self.termination and is_needed and rollouts.terminated.any():
            rows = self.trainer.split(rollouts)
            yield from self.termination.fit(*rows, updates, round, self.trainer.unread)

    def _wants_judge(self, rollouts: Rollouts, round: int) -> bool:
        asked = self.trainer.settings.judge
        is_wanted = bool(rollouts.source) if asked is None else asked
        can_judge = bool(rollouts.spec.actions) and not rollouts.spec.images
        return is_wanted and round == 0 and PREDICTS in self.has and can_judge

    def _add_judge(self) -> JudgeTrainer:
        self.judging = self.trainer.judge_trainer()
        self.termination = self.termination or self._new_classifier()  # even if the model has none
        return self.judging

    def _fit_judge(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        for progress in (self.judging or self._add_judge()).fit(rollouts, updates, round):
            metrics = {f"judge/{k.removeprefix('judge/')}": v for k, v in progress.metrics.items()}
            label = f"judge: {progress.label.removeprefix('judge ')}"
            yield replace(progress, label=label, metrics=metrics)

    def _new_classifier(self) -> TerminationClassifier:
        own = self.trainer
        return TerminationClassifier(own.settings, own.spec, own.seed, own.device)

    def _with_termination(self, model: WorldModel) -> WorldModel:
        ends = self.termination
        if ends and ends.is_fitted and getattr(model, "termination", None) is None:
            model = deepcopy(model)  # a user's trainer may hand out the network that it trains
            model.add_termination(frozen_copy(ends.net))
        return model
