"""A mixture of normals, whose shares, means and deviations depend on a row."""

import torch
from torch import Tensor, nn

from rollcast.nets.layers import perceptron
from rollcast.nets.vae import Normal


class Mixture(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], components: int, size: int) -> None:
        super().__init__()
        self.net = perceptron([inputs, *hidden, components * (1 + 2 * size)], nn.SiLU)
        # Components that start alike would stay alike.
        self.offsets: Tensor
        self.register_buffer("offsets", torch.linspace(-1, 1, components)[:, None])

    def forward(self, rows: Tensor) -> tuple[Tensor, Normal]:
        """[B, inputs] -> the logarithms of the shares [B, K], and the components [B, K, size]."""
        raw = self.net(rows).float().unflatten(1, (len(self.offsets), -1))
        normals = Normal.of(raw[..., 1:])
        return raw[..., 0].log_softmax(dim=1), normals._replace(mean=normals.mean + self.offsets)

    def surprise(self, rows: Tensor, values: Tensor) -> Tensor:
        log_shares, normals = self(rows)
        return -(log_shares - normals.surprise(values[:, None])).logsumexp(dim=1)

    def draw(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        log_shares, normals = self(rows)
        uniform = torch.rand(len(rows), 1, generator=rng, device=rng.device).to(log_shares)
        chosen = (log_shares.exp().cumsum(dim=1)[:, :-1] < uniform).sum(dim=1)
        return normals.draw(rng).take_along_dim(chosen[:, None, None], dim=1)[:, 0]
