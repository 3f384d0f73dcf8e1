"""Networks with several inputs and outputs, as a task for the one trainer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rollcast.nets.device import generator
from rollcast.nets.trainer import Task, Trainer
from rollcast.progress import Metrics, Progress

Measure = Callable[[Tensor, Tensor], Tensor]  # an output and its label, over many rows -> []
Tensors = Sequence[Tensor]
ROWS_AT_ONCE = 4096

squared_error: Measure = functional.mse_loss
absolute_error: Measure = functional.l1_loss
cross_entropy: Measure = functional.cross_entropy


def average(losses: Tensor, _: Tensor) -> Tensor:
    """For a network that gives each row's loss itself."""
    return losses.mean()


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    """The share of rows in the right class, given by number or one-hot. One logit is binary."""
    if logits.dim() == 1 or logits.shape[-1] == 1:
        return binary_accuracy(logits, labels)
    classes = labels.argmax(dim=-1) if labels.shape == logits.shape else labels
    return (logits.argmax(dim=-1) == classes.view(logits.shape[:-1])).float().mean()


def binary_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    """The share of logits that are above 0 just where their label is 1."""
    return ((logits > 0) == (labels.view_as(logits) > 0.5)).float().mean()


@dataclass(frozen=True)
class Output:
    """`loss` and each metric map the output and its label to a number."""

    name: str
    loss: Measure = squared_error
    weight: float = 1.0
    metrics: Mapping[str, Measure] = field(default_factory=dict)


class Examples(NamedTuple):
    """Rows come first in each tensor. There is one label for each output."""

    inputs: Tensors
    labels: Tensors

    def to(self, device: torch.device) -> "Examples":
        return Examples(*([tensor.to(device) for tensor in group] for group in self))

    def take(self, rows: Tensor) -> "Examples":
        return Examples(*([tensor[rows] for tensor in group] for group in self))


@dataclass(eq=False, repr=False)
class SupervisedTask(Task):
    """`net(*inputs, rng=...)` gives the outputs. It is training if and only if it gets an `rng`."""

    trainer: Trainer
    outputs: Sequence[Output]
    train: Examples
    holdout: Examples
    seed: int
    net: Any = None  # by default the trainer's
    is_capturable = False

    def __post_init__(self) -> None:
        self.net = self.net or self.trainer.net
        self.sources = (len(self.train.inputs[0]),)
        self.scores: Metrics = {}

    def fit(self, updates: int, stop: int | None = None) -> Iterator[Progress]:
        """`Trainer.fit`, with each output's holdout loss and metrics."""
        for progress in self.trainer.fit(self, updates, self.seed, stop):
            scores = {f"{self.trainer.name}/holdout_{k}": v for k, v in self.scores.items()}
            yield replace(progress, metrics=progress.metrics | scores)

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        batch, trainer = self.train.take(batches[0][0]), self.trainer
        rng = generator(self.seed, "noise", trainer.done, device=trainer.device)
        return self._losses(self.net(*batch.inputs, rng=rng), batch.labels)

    def score(self) -> Tensor:
        self.scores = self.evaluate(self.holdout)
        return torch.tensor([self.scores.pop("loss")])

    @torch.no_grad()
    def predict(self, inputs: Tensors, batch: int = ROWS_AT_ONCE) -> list[Tensor]:
        pieces = zip(*(tensor.split(batch) for tensor in inputs), strict=True)
        outputs = [self.net(*piece, rng=None) for piece in pieces]
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    def evaluate(self, examples: Examples, batch: int = ROWS_AT_ONCE) -> Metrics:
        """Computed once over all rows, so that `batch` has no say in it."""
        predicted = self.predict(examples.inputs, batch)
        total, found = self._losses(predicted, examples.labels)
        for output, values, label in zip(self.outputs, predicted, examples.labels, strict=True):
            found |= {f"{output.name}_{k}": f(values, label) for k, f in output.metrics.items()}
        return {name: value.item() for name, value in {"loss": total, **found}.items()}

    def _losses(self, predicted: Tensors, labels: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        each = zip(self.outputs, predicted, labels, strict=True)
        losses = [(output, output.loss(values.float(), label)) for output, values, label in each]
        total = torch.stack([output.weight * loss for output, loss in losses]).sum()
        return total, {f"{output.name}_loss": loss.detach() for output, loss in losses}
