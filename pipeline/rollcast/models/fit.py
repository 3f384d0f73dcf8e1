"""A trainer, and the steps around it that suit any model: bands, a judge and terminations."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollcast.data.neighbors import Neighbors
from rollcast.data.rollouts import Rollouts
from rollcast.models.bands import fold_factors, holdout_factors
from rollcast.models.base import WorldModel
from rollcast.models.ensemble.trainer import EnsembleTrainer
from rollcast.models.single.trainer import SingleTrainer
from rollcast.models.termination import TerminationClassifier
from rollcast.models.trainer import ModelTrainer
from rollcast.nets.targets import frozen_copy
from rollcast.plant.identify.trainer import Judge, StateSpaceTrainer
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.kinds import NOISE, PREDICTS, TERMINATIONS, WINDOW, kind_inherited
from rollcast.storage.project import JUDGE_FOLDER
from rollcast.storage.state import State, Stateful
from rollcast.storage.tensors import write_state


class ModelFit(Stateful):
    """What `fit_model` returns. Any other attribute is its trainer's."""

    kept = ("trainer", "termination", "judging", "band_factors", "finished")

    def __init__(self, trainer: ModelTrainer) -> None:
        self.trainer = trainer
        # The steps read windows, which hold no images.
        self.has = () if trainer.spec.images else kind_inherited("model", type(trainer)).has
        self.termination: TerminationClassifier | None = None
        if WINDOW in self.has and TERMINATIONS not in self.has:
            given = trainer.settings, trainer.spec, trainer.seed, trainer.device
            self.termination = TerminationClassifier(*given)
        self.judging: EnsembleTrainer | Judge | ModelFit | None = None
        self.band_factors: list[list[float]] = []
        self.finished: list[str] = []  # steps of the fit that is under way

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "trainer"), name)

    def run(
        self,
        rollouts: Rollouts,
        updates: int,
        round: int,
        neighbors: Neighbors | None = None,
        slopes_only: bool = False,
    ) -> Iterator[Progress]:
        trainer, steps = self.trainer, dict[str, Callable[..., Iterator[Progress]]]()
        if not slopes_only:
            steps["model"] = self._fit_model
        if neighbors and isinstance(trainer, EnsembleTrainer):
            steps["slopes"] = lambda *given: trainer.fit_slopes(neighbors, *given)
        if self._wants_judge(rollouts, round):
            steps["judge"] = self._fit_judge
        if not slopes_only:
            steps["termination"] = self._fit_termination
        for name, step in steps.items():
            if name not in self.finished:
                yield from step(rollouts, updates, round)
                self.finished.append(name)
        self.finished = []

    def model(self) -> WorldModel:
        """A frozen copy of the model as last fitted."""
        return self._completed(self.trainer.model())

    def judge(self) -> WorldModel | None:
        """A separately seeded ensemble, in which a policy cannot have learned to cheat."""
        if isinstance(self.judging, EnsembleTrainer | Judge):
            return self._completed(self.judging.model())
        return self.judging.model() if self.judging else None

    def preview(self, folder: Path) -> None:
        """A half-fitted model is of no use, so a checkpoint holds only the training state."""

    def save(self, folder: str | Path) -> None:
        """Write the model, and the state from which online rounds continue."""
        self.model().save(folder)
        if judge := self.judge():
            judge.save(Path(folder) / JUDGE_FOLDER)
        write_state(Path(folder), "trainer", self.state_dict())

    def load_state_dict(self, state: State) -> None:
        if not {"termination", "judging"} <= state.keys():
            state = self._from_version_1(state)
        if state["judging"] and isinstance(self.trainer, StateSpaceTrainer):
            self.trainer.load_state_dict(state["trainer"])  # its choice decides the judge's kind
        self.judging = self._new_judge() if state["judging"] else None
        super().load_state_dict(state)

    def _fit_model(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        """And then calibrate its bands."""
        trainer = self.trainer
        yield from trainer.fit(rollouts, updates, round)
        if isinstance(trainer, EnsembleTrainer) and trainer.is_choosing(round):
            self.band_factors = fold_factors(trainer.model(), trainer.selection, rollouts)
        elif WINDOW in self.has and NOISE not in self.has:
            steps = trainer.settings.ensemble.scored_steps
            self.band_factors = holdout_factors(trainer.model(), rollouts, steps, warn=round == 0)

    def _fit_termination(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        if self.termination and rollouts.terminated.any():
            yield from self.termination.fit(*self.trainer.split(rollouts), updates, round)

    def _wants_judge(self, rollouts: Rollouts, round: int) -> bool:
        asked = self.trainer.settings.judge
        is_wanted = bool(rollouts.source) if asked is None else asked
        can_judge = bool(rollouts.spec.actions) and not rollouts.spec.images
        return is_wanted and round == 0 and PREDICTS in self.has and can_judge

    def _new_judge(self) -> "EnsembleTrainer | Judge | ModelFit":
        """Always an ensemble, since one network could not tell how unsure a verdict is."""
        own = self.trainer
        if isinstance(own, EnsembleTrainer | StateSpaceTrainer):
            return own.twin()
        plain, seed = replace(own.settings, kind="ensemble", judge=False), derive(own.seed, "judge")
        return ModelFit(EnsembleTrainer(plain, own.spec, own.history, seed, own.device))

    def _fit_judge(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        self.judging = self.judging or self._new_judge()
        if isinstance(self.judging, EnsembleTrainer | Judge):
            if isinstance(self.trainer, StateSpaceTrainer):
                rollouts = self.trainer.for_judge(rollouts)
            yield from self.judging.fit(rollouts, updates, round)
            return
        for progress in self.judging.run(rollouts, updates, round):
            metrics = {f"judge/{name}": value for name, value in progress.metrics.items()}
            yield replace(progress, label=f"judge: {progress.label}", metrics=metrics)

    def _completed(self, model: WorldModel) -> WorldModel:
        ends = self.termination
        if ends and ends.is_fitted and getattr(model, "termination", None) is None:
            model = deepcopy(model)  # a user's trainer may hand out the network that it trains
            model.add_termination(frozen_copy(ends.net))
        model.band_factors = self.band_factors or model.band_factors
        return model

    def _from_version_1(self, state: State) -> State:
        """The built-in trainers held the steps' states. The judge has a folder of its own."""
        steps: State = {"trainer": state, "judging": None}
        if isinstance(self.trainer, EnsembleTrainer):
            del state["trainers"]["judge"]
            ending = state["trainers"].pop("termination"), "termination" in state["fitted"]
        elif isinstance(self.trainer, SingleTrainer):
            ending = state["ending"], state["has_termination"]
        else:
            return steps
        termination = {"trainer": ending[0], "is_fitted": ending[1]}
        return steps | {"termination": termination, "band_factors": state["band_factors"]}
