"""Learns which observations end an episode."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from rollcast.data.spec import Spec
from rollcast.data.transitions import Transitions
from rollcast.nets.device import generator
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler
from rollcast.nets.trainer import Task, Trainer
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.fit import FitSettings
from rollcast.storage.state import Stateful

HIDDEN = (64, 64)
SPARSITY = 0.5  # the group lasso's weight, over the share of transitions that terminate
ROWS_PER_ENDING = 4  # in a batch, however rare they are in the data


class TerminationNet(nn.Module):
    """Apart from the model, whose far larger likelihood gradients would drown it."""

    def __init__(self, observed: int) -> None:
        super().__init__()
        self.mlp = BatchedMlp(1, [observed, *HIDDEN, 1])
        self.inputs = Scaler(observed)

    def forward(self, observation: Tensor) -> Tensor:
        """[..., O] -> logits [...]."""
        return self.mlp.shared(self.inputs(observation))[0, ..., 0]

    def reading(self, columns: list[int]) -> "TerminationNet":
        """A copy for observations that have only those."""
        narrow = TerminationNet(len(columns))
        narrow.mlp.take_columns(self.mlp, columns, [0])
        narrow.inputs.take_columns(self.inputs, columns)
        return narrow


class TerminationClassifier(Stateful, Task):
    """A lasso makes it read few inputs, or it would know the endings by heart and miss new ones."""

    kept = ("trainer", "is_fitted")

    def __init__(self, settings: FitSettings, spec: Spec, seed: int, device: torch.device) -> None:
        self.net, self.seed, self.is_fitted = TerminationNet(len(spec.observed)), seed, False
        self.net.mlp.init_normal(generator(seed, "model", "termination"))
        self.trainer = Trainer("termination", self.net.to(device), 1, settings)

    def fit(
        self,
        train: Transitions,
        holdout: Transitions,
        updates: int,
        round: int,
        unread: Sequence[int] = (),
    ) -> Iterator[Progress]:
        if train.terminated.any():
            self.net.inputs.fit_inputs(train.next_observation, self.net.mlp, unread=unread)
            self.train, self.sources = train, (len(train),)
            self.endings = train.next_observation[train.terminated > 0]
            # A holdout with no ending would reward a network that never predicts one.
            self.holdout = holdout if holdout.terminated.any() else train
            yield from self.trainer.fit(self, updates, derive(self.seed, "model", round))
            self.is_fitted = True

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The cross-entropy, from a batch that always holds endings, weighted by their share."""
        rows, share = batches[0][0], len(self.endings) / len(self.train)
        endings = self.endings[rows[::ROWS_PER_ENDING] % len(self.endings)]
        logits = self.net(torch.cat([self.train.next_observation[rows], endings]))
        false_alarms = softplus(logits[: len(rows)]) * (1 - self.train.terminated[rows])
        misses = softplus(-logits[len(rows) :])
        lasso = SPARSITY * self.net.mlp.layers[0][0].norm(dim=-1).sum()
        return false_alarms.mean() + share * (misses.mean() + lasso), {}

    def score(self) -> Tensor:
        logits = self.net(self.holdout.next_observation)
        return binary_cross_entropy_with_logits(logits, self.holdout.terminated)[None]
