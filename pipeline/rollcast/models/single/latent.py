"""A conditional VAE, whose latent picks one of several outcomes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rollcast.data.transitions import Transitions
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import Draw
from rollcast.models.single.model import SingleModel
from rollcast.models.single.trainer import SingleTrainer
from rollcast.nets.device import generator
from rollcast.nets.supervised import Examples, Output, SupervisedTask, average
from rollcast.nets.targets import frozen_copy
from rollcast.nets.trainer import Trainer
from rollcast.nets.vae import DiagonalNormal, Mixture, Vae
from rollcast.progress import Progress


class LatentModel(SingleModel):
    """Under a light KL, the codes of two outcomes leave a gap that N(0, I) would often hit.

    So a mixture learns which codes each row really gets, and predictions draw from that.
    """

    def build(self, **sizes: Any) -> None:
        given, hidden = self.history * self.row_size, [sizes["width"]] * sizes["layers"]
        targets, conditions = sum(self.target_sizes), (given * sizes["conditioned"], given)
        self.vae = Vae(targets, sizes["size"], hidden, "fixed", conditions=conditions)
        self.codes = Mixture(given, hidden, max(sizes["components"], 1), sizes["size"])
        self.codes.requires_grad_(False)  # it has a trainer of its own

    def forward(
        self, rows: Tensor, targets: Tensor, noise: Tensor, rng: torch.Generator | None
    ) -> Sequence[Tensor]:
        """The reconstructed targets, then each row's KL. Training draws its own `noise`."""
        posterior = self.posterior(rows, targets)
        codes = posterior.at(noise if rng is None else noise_like(noise, rng))
        return *self.by_output(self.outcome(rows, codes)), posterior.kl(*self.vae.prior)

    def posterior(self, rows: Tensor, targets: Tensor) -> DiagonalNormal:
        return self.vae.encode(targets, *[rows.flatten(1)] * self.config["conditioned"])

    def outcome(self, rows: Tensor, codes: Tensor) -> Tensor:
        """The standardised targets that `codes` [..., B, size] stand for."""
        return self.vae.decode(codes, rows.flatten(1).expand(*codes.shape[:-1], -1)).mean

    def guess(self, rows: Tensor, draw: Draw) -> Tensor:
        if not self.config["components"]:
            return self.outcome(rows, self.vae.draw_codes(len(rows), draw.rng) * draw.sample)
        if draw.sample:
            return self.outcome(rows, self.codes.draw(rows.flatten(1), draw.rng))
        log_shares, normals = self.codes(rows.flatten(1))
        outcomes = self.outcome(rows, normals.mean.transpose(0, 1))
        return (log_shares.T.exp()[..., None] * outcomes).sum(dim=0)


class LatentTrainer(SingleTrainer):
    kept = (*SingleTrainer.kept, "coding")
    name, network = "latent", LatentModel
    net: LatentModel

    def __post_init__(self) -> None:
        super().__post_init__()
        self.codes = frozen_copy(self.net.codes).requires_grad_()
        self.coding = Trainer("codes", self.codes, 1, self.settings)

    def complete(self, task: SupervisedTask, updates: int) -> Iterator[Progress]:
        def surprise(
            rows: Tensor, targets: Tensor, noise: Tensor, rng: torch.Generator | None
        ) -> list[Tensor]:
            with torch.no_grad():
                posterior = self.net.posterior(rows, targets)
            codes = posterior.at(noise if rng is None else noise_like(noise, rng))
            return [self.codes.surprise(rows.flatten(1), codes)]

        if self.settings.latent.components:
            train, holdout = (Examples(p.inputs, p.labels[-1:]) for p in (task.train, task.holdout))
            outputs = [Output("nll", average)]
            coding = SupervisedTask(self.coding, outputs, train, holdout, task.seed, surprise)
            yield from coding.fit(updates)
            self.net.codes.load_state_dict(self.codes.state_dict())

    def outputs(self) -> list[Output]:
        return [*super().outputs(), Output("kl", average, self.settings.latent.beta)]

    def examples(self, data: Transitions) -> Examples:
        (rows,), labels = super().examples(data)
        noise = torch.randn(len(rows), self.settings.latent.size, generator=generator(0, "codes"))
        inputs = [rows, torch.cat(list(labels), dim=1), noise.to(rows)]
        return Examples(inputs, [*labels, rows[:, 0, :0]])
