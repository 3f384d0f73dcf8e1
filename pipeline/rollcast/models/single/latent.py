"""A conditional VAE, whose latent picks one of several outcomes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rollcast.data.transitions import Transitions
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import Draw
from rollcast.models.single.model import SingleModel
from rollcast.models.single.training import SingleTrainer
from rollcast.nets.device import generator
from rollcast.nets.supervised import Examples, Output
from rollcast.nets.vae import Vae

CODES_FOR_MEAN = 16


class LatentModel(SingleModel):
    even_codes: Tensor  # they cover the prior evenly, so their outcomes average to the mean

    def build(self, **sizes: Any) -> None:
        given, hidden = self.history * self.row_size, [sizes["width"]] * sizes["layers"]
        conditions = given * sizes["conditioned"], given
        self.vae = Vae(
            sum(self.target_sizes), sizes["size"], hidden, "fixed", conditions=conditions
        )
        shares = torch.quasirandom.SobolEngine(sizes["size"]).draw(CODES_FOR_MEAN)
        codes = torch.special.ndtri(shares + 0.5 / CODES_FOR_MEAN)
        self.register_buffer("even_codes", codes, persistent=False)

    def forward(
        self, rows: Tensor, targets: Tensor, noise: Tensor, rng: torch.Generator | None
    ) -> Sequence[Tensor]:
        """The reconstructed targets, then each row's KL. Training draws its own `noise`."""
        posterior = self.vae.encode(targets, *[rows.flatten(1)] * self.config["conditioned"])
        codes = posterior.at(noise if rng is None else noise_like(noise, rng))
        return *self.by_output(self.outcome(rows, codes)), posterior.kl(*self.vae.prior)

    def outcome(self, rows: Tensor, codes: Tensor) -> Tensor:
        """The standardised targets that `codes` [..., B, size] stand for."""
        return self.vae.decode(codes, rows.flatten(1).expand(*codes.shape[:-1], -1)).mean

    def guess(self, rows: Tensor, draw: Draw) -> Tensor:
        if draw.sample:
            return self.outcome(rows, self.vae.draw_codes(len(rows), draw.rng))
        return self.outcome(rows, self.even_codes[:, None].expand(-1, len(rows), -1)).mean(dim=0)


class LatentTrainer(SingleTrainer):
    name, network = "latent", LatentModel

    def outputs(self) -> list[Output]:
        return [
            *super().outputs(),
            Output("kl", lambda kl, _: kl.mean(), self.settings.latent.beta),
        ]

    def examples(self, data: Transitions) -> Examples:
        (rows,), labels = super().examples(data)
        noise = torch.randn(len(rows), self.settings.latent.size, generator=generator(0, "codes"))
        inputs = [rows, torch.cat(list(labels), dim=1), noise.to(rows)]
        return Examples(inputs, [*labels, rows[:, 0, :0]])
