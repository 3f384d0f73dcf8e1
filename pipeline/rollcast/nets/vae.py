"""A variational autoencoder over rows, whose two halves may also read a condition."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rollcast.maths.gaussian import noise_like
from rollcast.maths.latents import noise_from
from rollcast.nets.layers import perceptron

LOG_VARIANCE_RANGE = (-14.0, 6.0)
# `fixed` has a variance of 1, and so makes the loss a squared error.
Decoder = Literal["normal", "bernoulli", "fixed"]


class DiagonalNormal(NamedTuple):
    mean: Tensor
    log_variance: Tensor

    @classmethod
    def of(cls, raw: Tensor) -> "DiagonalNormal":
        mean, log_variance = raw.float().chunk(2, dim=-1)
        return cls(mean, log_variance.clamp(*LOG_VARIANCE_RANGE))

    @property
    def std(self) -> Tensor:
        return (0.5 * self.log_variance).exp()

    def at(self, noise: Tensor) -> Tensor:
        """The draw for standard normal `noise`, with its gradient."""
        return torch.addcmul(self.mean, self.std, noise)

    def draw(self, rng: torch.Generator) -> Tensor:
        return self.at(noise_like(self.mean, rng))

    def surprise(self, rows: Tensor) -> Tensor:
        """The negative log-likelihood of each row, in nats."""
        squares = (rows - self.mean).square() * (-self.log_variance).exp()
        return 0.5 * (squares + self.log_variance + math.log(math.tau)).sum(dim=-1)

    def kl(self, mean: float, std: float) -> Tensor:
        """From a prior with that mean and deviation in every dimension."""
        squares = (self.log_variance.exp() + (self.mean - mean).square()) / std**2
        return 0.5 * (squares - 1 - self.log_variance + 2 * math.log(std)).sum(dim=-1)


class Bernoulli(NamedTuple):
    logits: Tensor

    @property
    def mean(self) -> Tensor:
        return self.logits.sigmoid()

    def draw(self, rng: torch.Generator) -> Tensor:
        return (noise_from(rng)(self.logits) < self.mean).to(self.logits)

    def surprise(self, rows: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, rows, reduction="none").sum(dim=-1)


class Vae(nn.Module):
    def __init__(
        self,
        size: int,
        latent: int,
        hidden: list[int],
        decoder: Decoder = "normal",
        prior: tuple[float, float] = (0.0, 1.0),
        conditions: tuple[int, int] = (0, 0),
    ) -> None:
        """`conditions` are the further columns that the encoder and the decoder read."""
        super().__init__()
        self.latent, self.kind, self.prior = latent, decoder, prior
        self.encoder = perceptron([size + conditions[0], *hidden, 2 * latent], nn.SiLU)
        outputs = 2 * size if decoder == "normal" else size
        self.decoder = perceptron([latent + conditions[1], *hidden, outputs], nn.SiLU)

    def encode(self, rows: Tensor, *condition: Tensor) -> DiagonalNormal:
        return DiagonalNormal.of(self.encoder(torch.cat([rows, *condition], dim=-1)))

    def decode(self, codes: Tensor, *condition: Tensor) -> DiagonalNormal | Bernoulli:
        raw = self.decoder(torch.cat([codes, *condition], dim=-1)).float()
        if self.kind == "bernoulli":
            return Bernoulli(raw)
        return (
            DiagonalNormal.of(raw)
            if self.kind == "normal"
            else DiagonalNormal(raw, torch.zeros_like(raw))
        )

    def draw_codes(self, count: int, rng: torch.Generator) -> Tensor:
        noise = torch.randn(count, self.latent, generator=rng, device=rng.device)
        return (self.prior[0] + self.prior[1] * noise).to(next(self.parameters()))

    def losses(self, rows: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's negative log-likelihood at the code for `noise`, and its KL, in nats."""
        posterior = self.encode(rows)
        return self.decode(posterior.at(noise)).surprise(rows), posterior.kl(*self.prior)


class Mixture(nn.Module):
    """A mixture of normals, whose shares, means and deviations depend on a row."""

    def __init__(self, inputs: int, hidden: list[int], components: int, size: int) -> None:
        super().__init__()
        self.net = perceptron([inputs, *hidden, components * (1 + 2 * size)], nn.SiLU)
        # Components that start alike would stay alike.
        self.offsets = nn.Buffer(torch.linspace(-1, 1, components)[:, None])

    def forward(self, rows: Tensor) -> tuple[Tensor, DiagonalNormal]:
        """[B, inputs] -> the logarithms of the shares [B, K], and the components [B, K, size]."""
        raw = self.net(rows).float().unflatten(1, (len(self.offsets), -1))
        normals = DiagonalNormal.of(raw[..., 1:])
        return raw[..., 0].log_softmax(dim=1), normals._replace(mean=normals.mean + self.offsets)

    def surprise(self, rows: Tensor, values: Tensor) -> Tensor:
        log_shares, normals = self(rows)
        return -(log_shares - normals.surprise(values[:, None])).logsumexp(dim=1)

    def draw(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        log_shares, normals = self(rows)
        uniform = noise_from(rng)(log_shares[:, :1])
        chosen = (log_shares.exp().cumsum(dim=1)[:, :-1] < uniform).sum(dim=1)
        return normals.draw(rng).take_along_dim(chosen[:, None, None], dim=1)[:, 0]


def bits_per_dimension(nats: float, dimensions: int) -> float:
    return nats / (dimensions * math.log(2))
