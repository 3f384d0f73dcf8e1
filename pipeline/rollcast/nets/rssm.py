"""The recurrent state-space core. Training, imagining and acting all step through it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from rollcast.maths.latents import CategoricalLatent, Noise, NormalLatent
from rollcast.maths.symlog import symexp, symlog
from rollcast.nets.normed import ImageEncoder, NormedGru, normed_mlp
from rollcast.nets.scaler import Scaler


@dataclass(frozen=True, kw_only=True)
class Sizes:
    states: int
    outside: int
    image: list[int]  # height, width and channels; empty for none
    actions: int  # encoded
    latent: Literal["categorical", "gaussian"]
    groups: int
    classes: int
    unimix: float
    memory: int
    width: int
    layers: int
    depth: int
    symlog: bool


class Rssm(nn.Module):
    """A state [..., size] is the memory h, then the latent z. Zeros come before an episode.

    A row is the states, the outside inputs and the pixels from 0 to 255, in the data's units.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.latent: CategoricalLatent | NormalLatent = NormalLatent(sizes.groups)
        if sizes.latent == "categorical":
            self.latent = CategoricalLatent(sizes.groups, sizes.classes, sizes.unimix)
        self.size = sizes.memory + self.latent.size
        self.readings = Scaler(sizes.states + sizes.outside)
        self.actions = Scaler(sizes.actions)
        self.vector_encoder = (
            normed_mlp(sizes.states + 1, width, sizes.layers) if sizes.states else None
        )
        self.image_encoder = ImageEncoder(sizes.image, sizes.depth) if sizes.image else None
        of_image = self.image_encoder.size if self.image_encoder else 0
        embedded = width * bool(sizes.states) + of_image
        self.entry = normed_mlp(self.latent.size + sizes.actions + sizes.outside, width, 1)
        self.cell = NormedGru(width, sizes.memory)
        self.prior = normed_mlp(sizes.memory, width, 1, self.latent.raw_size)
        # The posterior's first layer in two halves, so that all rows pass through one at once.
        self.evidence = nn.Linear(embedded, width, bias=False)
        self.recall = nn.Linear(sizes.memory, width, bias=False)
        self.posterior = nn.Sequential(
            nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, self.latent.raw_size)
        )

    def prepare(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The states, outside inputs and pixels as the networks see them."""
        states, observed = self.sizes.states, self.sizes.states + self.sizes.outside
        readings = self.readings(rows[..., :observed])
        readings = symlog(readings) if self.sizes.symlog else readings
        return readings[..., :states], readings[..., states:], rows[..., observed:] / 255 - 0.5

    def prepare_outside(self, outside: Tensor) -> Tensor:
        return self.prepare(nn.functional.pad(outside, (self.sizes.states, 0)))[1]

    def restore(self, states: Tensor) -> Tensor:
        """Prepared states in the data's units."""
        readings = nn.functional.pad(states, (0, self.sizes.outside))
        readings = self.readings.restore(symexp(readings) if self.sizes.symlog else readings)
        return readings[..., : self.sizes.states]

    def embed(self, states: Tensor, pixels: Tensor) -> Tensor:
        # Without a constant beside them, LayerNorm would lose the states' size.
        states = nn.functional.pad(states, (0, 1), value=1.0)
        coders = (self.vector_encoder, states), (self.image_encoder, pixels)
        return self.evidence(torch.cat([code(part) for code, part in coders if code], dim=-1))

    def see(
        self, state: Tensor, action: Tensor, outside: Tensor, embedded: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """The state once a row is seen, and the raw posterior. `action`, scaled, led to the row."""
        memory = self._remember(state, action, outside)
        raw = self.posterior(self.recall(memory) + embedded)
        return torch.cat([memory, self.latent.draw(raw, noise)], dim=-1), raw

    def imagine(self, state: Tensor, action: Tensor, outside: Tensor, noise: Noise) -> Tensor:
        """The same step without the row."""
        memory = self._remember(state, action, outside)
        return torch.cat([memory, self.latent.draw(self.prior(memory), noise)], dim=-1)

    def expect(self, state: Tensor, action: Tensor, outside: Tensor) -> Tensor:
        """With the latent's mean. A run of modes drifts, since near ties always fall one way."""
        memory = self._remember(state, action, outside)
        return torch.cat([memory, self.latent.mean(self.prior(memory))], dim=-1)

    def observe(
        self, rows: Tensor, actions: Tensor, is_first: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        """States and raw posteriors [T, ..., .], from rows and the actions that led to them.

        The memory starts afresh at the first row, and wherever `is_first` [T, ...] holds.
        """
        states, outside, pixels = self.prepare(rows)
        goes_on = torch.cat([torch.zeros_like(is_first[:1]), ~is_first[1:]])[..., None].to(rows)
        inputs = goes_on, self.actions(actions) * goes_on, outside, self.embed(states, pixels)
        state, steps = rows.new_zeros(*rows.shape[1:-1], self.size), []
        for kept, action, given, embedded in zip(*inputs, strict=True):
            state, raw = self.see(state * kept, action, given, embedded, noise)
            steps.append((state, raw))
        seen, raws = zip(*steps, strict=True)
        return torch.stack(seen), torch.stack(raws)

    def prior_of(self, state: Tensor) -> Tensor:
        return self.prior(state[..., : self.sizes.memory])

    def _remember(self, state: Tensor, action: Tensor, outside: Tensor) -> Tensor:
        memory, latent = state.split([self.sizes.memory, self.latent.size], dim=-1)
        return self.cell(self.entry(torch.cat([latent, action, outside], dim=-1)), memory)
