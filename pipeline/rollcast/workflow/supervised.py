"""The supervised trainer, for a network of the user's own. No stage does this."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.errors import RollcastError
from rollcast.nets.device import device_of
from rollcast.nets.supervised import ROWS_AT_ONCE, Examples, Output, SupervisedTask, Tensors
from rollcast.nets.trainer import Scheduler, Trainer
from rollcast.progress import Metrics
from rollcast.seeds import derive
from rollcast.settings.fit import FitSettings
from rollcast.storage.state import State
from rollcast.workflow.streams import seed_torch

Arrays = Any  # one array or tensor, or a list of them, with rows first
Pair = tuple[Arrays, Arrays]  # the inputs, and a label for each output


@dataclass(eq=False)
class SupervisedTrainer:
    """Fits `net(*inputs)`, which gives a tensor for each of `outputs`, on the device it is on.

    The loss is the weighted sum of the outputs'. `scheduler(done, planned)` scales each step.
    """

    net: nn.Module
    outputs: Sequence[Output]
    batch: int = 64
    learning_rate: float = 1e-3
    patience: int = 5
    scheduler: Scheduler | None = None
    seed: int = 0
    step_losses: list[float] = field(init=False, default_factory=list)  # of the last epoch

    def __post_init__(self) -> None:
        for name in ("batch", "learning_rate"):
            if not getattr(self, name) > 0:
                raise RollcastError(f"{name} is {getattr(self, name)}. Give a number above 0.")
        rates: dict[str, Any] = {"learning_rate": self.learning_rate, "anneal": False}
        settings = FitSettings(
            batch=self.batch, epoch_updates=None, patience=self.patience, **rates
        )
        self._trainer = Trainer("own", self.net, 1, settings, self.scheduler, section="")

    def fit(
        self,
        train: Pair,
        validation: Pair | None = None,
        epochs: int = 20,
        callback: Callable[[Metrics], object] | None = None,
    ) -> list[Metrics]:
        """Each epoch's metrics. With `validation`, it stops early and keeps the best weights."""
        task, history = self._task(train, validation or train), []
        updates = epochs * math.ceil(task.sources[0] / self.batch)
        device = device_of(self.net)
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            for progress in task.fit(updates, stop=None if validation else updates):
                self.step_losses = self._trainer.step_losses
                history.append(_in_usual_words(progress.metrics))
                if callback:
                    callback(history[-1])
        return history

    def evaluate(self, inputs: Arrays, labels: Arrays, batch: int = ROWS_AT_ONCE) -> Metrics:
        """The losses and metrics, computed once over all rows."""
        task = self._task((inputs, labels), (inputs, labels))
        return task.evaluate(task.holdout, batch)

    @torch.no_grad()
    def predict(self, inputs: Arrays, batch: int = ROWS_AT_ONCE) -> list[np.ndarray]:
        """An array for each output."""
        pieces = zip(*(tensor.split(batch) for tensor in self._tensors(inputs)), strict=True)
        outputs = [self._forward(*piece, rng=None) for piece in pieces]
        return [torch.cat(parts).numpy(force=True) for parts in zip(*outputs, strict=True)]

    def state_dict(self) -> State:
        """The weights, the optimiser and the place in a fit. `net.state_dict()` is the first."""
        return self._trainer.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._trainer.load_state_dict(state)

    def _forward(self, *inputs: Tensor, rng: torch.Generator | None) -> Tensors:
        if rng is not None:  # the network's own dropout draws from the global generator
            seed_torch(derive(self.seed, "network", self._trainer.done))
        found = self.net.train(rng is not None)(*inputs)
        found = [found] if isinstance(found, Tensor) else found
        if len(found) != len(self.outputs):
            raise RollcastError(
                f"the network gives {len(found)} tensors, and outputs lists {len(self.outputs)}. "
                "List an Output for each."
            )
        return found

    def _task(self, *pairs: Pair) -> SupervisedTask:
        train, validation = (Examples(*map(self._tensors, pair)) for pair in pairs)
        for inputs, labels in (train, validation):
            rows = [len(tensor) for tensor in (*inputs, *labels)]
            if len(labels) != len(self.outputs) or len(set(rows)) > 1 or not rows[0]:
                raise RollcastError(
                    f"the inputs and {len(labels)} labels have {rows} rows. Give a label for each "
                    f"of the {len(self.outputs)} outputs, and as many rows in each, at least one."
                )
        given = self._trainer, self.outputs, train, validation, self.seed
        return SupervisedTask(*given, net=self._forward)

    def _tensors(self, arrays: Arrays) -> Tensors:
        several = arrays if isinstance(arrays, list | tuple) else [arrays]
        tensors = [torch.as_tensor(array).to(device_of(self.net)) for array in several]
        return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]


def _in_usual_words(metrics: Mapping[str, float]) -> Metrics:
    ensembles = ("holdout_best", "holdout_median", "holdout_worst")
    named = {name.removeprefix("own/"): value for name, value in metrics.items()}
    named["holdout_loss"] = named.pop("holdout_mean")
    return {k.replace("holdout_", "validation_"): v for k, v in named.items() if k not in ensembles}
