"""Learns which observations end an episode."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rollcast.data.transitions import Transitions
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler
from rollcast.nets.trainer import Task

HIDDEN = (64, 64)


class TerminationNet(nn.Module):
    """Apart from the ensemble, whose far larger likelihood gradients would drown it."""

    def __init__(self, observed: int) -> None:
        super().__init__()
        self.mlp = BatchedMlp(1, [observed, *HIDDEN, 1])
        self.inputs = Scaler(observed)

    def start(self, rng: torch.Generator) -> None:
        self.mlp.start_normal(rng)

    def forward(self, observation: Tensor) -> Tensor:
        """[..., O] -> logits [...]."""
        return self.mlp.shared(self.inputs(observation))[0, ..., 0]


class TerminationTask(Task):
    def __init__(self, net: TerminationNet, train: Transitions, holdout: Transitions) -> None:
        net.inputs.fit_inputs(train.next_observation, net.mlp)
        self.net, self.train = net, train
        self.sources = (len(train),)
        # A holdout with no ending would reward a network that never predicts one.
        self.holdout = holdout if holdout.terminated.any() else train

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self._cross_entropy(self.train, batches[0]), {}

    def score(self) -> Tensor:
        return torch.atleast_1d(self._cross_entropy(self.holdout, slice(None)))

    def _cross_entropy(self, data: Transitions, rows: Tensor | slice) -> Tensor:
        logits = self.net(data.next_observation[rows])
        return binary_cross_entropy_with_logits(logits, data.terminated[rows])
