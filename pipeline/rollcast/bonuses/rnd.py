"""Random network distillation: a row is as novel as a predictor misses a frozen random network."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollcast.bonuses.base import Bonus, Sources, Visits
from rollcast.errors import RollcastError
from rollcast.models.autoencoder import load_vae
from rollcast.nets.device import generator
from rollcast.nets.optimizer import Adam
from rollcast.nets.scaler import RunningScaler
from rollcast.nets.targets import follow, frozen_copy
from rollcast.nets.trunk import Trunk, init_orthogonal


class Reader(nn.Module):
    """Target or predictor: standardises its input, and maps it to the last of `hidden`."""

    def __init__(
        self, vector: int, image: Sequence[int], hidden: Sequence[int], clip: float | None
    ) -> None:
        super().__init__()
        self.clip = clip
        self.inputs = RunningScaler(vector + (torch.Size(image).numel() if image else 0))
        self.trunk = Trunk(vector, image, hidden[:-1])
        self.head = nn.Linear(self.trunk.size, hidden[-1])

    def forward(self, rows: Tensor) -> Tensor:
        if self.clip is not None:
            rows = self.inputs(rows).clamp(-self.clip, self.clip)
        return self.head(self.trunk.embed(rows))


class Rnd(Bonus):
    """It learns from stored observations, and encodes them anew, since stored latents go stale."""

    kept = (*Bonus.kept, "target", "predictor", "optimizer", "encoder", "updates")

    def wanted_rows(self, fresh: int) -> int:
        return self.settings.rnd.buffer

    def build(self, sources: Sources) -> None:
        self.own = own = self.settings.rnd
        self.input = own.input or ("latent" if sources.is_latent else "observation")
        needs_encoder = self.input != "observation" and not sources.is_latent
        self.encoder: Any = frozen_copy(self._owner()).to(self.device) if needs_encoder else None
        self.updates, self.is_capturable = 0, self.scaling == "min_max" and not needs_encoder
        self.image = list(self.spec.image_shape)
        if self.image and own.channels:
            self.image[2] = min(own.channels, self.image[2])
        hidden = own.hidden[:-1] if self.input == "observation_latent" else own.hidden

        def reader(of_latents: bool) -> Reader:
            if of_latents:
                return Reader(self._latent_size(sources.row_size), (), hidden, own.clip)
            return Reader(len(self.spec.observed), self.image, hidden, own.clip)

        self.target = reader(self.input == "latent")
        self.predictor = reader(self.input != "observation")
        for name, net in (("target", self.target), ("predictor", self.predictor)):
            init_orthogonal(net, generator(self.seed, "bonus", name))
            net.to(self.device)
        self.target.requires_grad_(False)
        weights = self.predictor.parameters()
        self.optimizer = Adam(weights, own.learning_rate, weight_decay=own.weight_decay)

    def score(self, rows: Tensor, rng: torch.Generator | None = None) -> Tensor:
        for_target, for_predictor = self._inputs(rows)
        return (self.predictor(for_predictor) - self.target(for_target)).square().mean(dim=-1)

    @torch.no_grad()
    def see(self, visits: Visits) -> None:
        if self.encoder is not None and self.own.copy == "online":
            follow(self.encoder, self._owner(), 1.0)
        for rows in visits.fresh_rows():
            for net, inputs in zip((self.target, self.predictor), self._inputs(rows), strict=True):
                net.inputs.observe(inputs)

    def fit(self, visits: Visits, round: int) -> None:
        own, rng, losses = self.own, generator(self.seed, "bonus", round), []
        count = math.ceil(own.share * visits.count)
        batches = torch.randint(count, (own.updates, own.batch), generator=rng)
        if count < visits.count:
            batches = torch.randperm(visits.count, generator=rng)[batches]
        for chosen in batches:
            loss = self.score(visits.rows(chosen)).mean()
            self.optimizer.minimise(loss)
            losses.append(loss.detach())
        self.readings["loss"] = torch.stack(losses).mean()

    def after_update(self) -> None:
        own = self.own
        self.updates += 1
        if self.encoder is None or self.settings.encoder not in ("policy", "model"):
            return
        if own.copy == "momentum" and own.copy_rate:
            follow(self.encoder, self._owner(), own.copy_rate)
        elif own.copy == "online" or self.updates % own.copy_every == 0:
            follow(self.encoder, self._owner(), 1.0)

    def _inputs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.input == "observation":
            return (observation := self._observation(rows)), observation
        # The encoder gets the rows as its owner does. Only what comes out is standardised.
        latent = rows if self.encoder is None else self.encoder.embed(rows)
        return latent if self.input == "latent" else self._observation(rows), latent

    def _observation(self, rows: Tensor) -> Tensor:
        observed, pixels = len(self.spec.observed), self.spec.pixels
        rows = rows[..., -observed - pixels :]
        if self.image == list(self.spec.image_shape):
            return rows
        frames = rows[..., observed:].unflatten(-1, self.spec.image_shape)[..., -self.image[2] :]
        return torch.cat([rows[..., :observed], frames.flatten(-3)], dim=-1)

    def _owner(self) -> nn.Module:
        name = self.settings.encoder
        if name not in ("policy", "model"):
            return self._vae(name)
        owner = self.sources.policy if name == "policy" else self.sources.model
        if owner is None or not hasattr(owner, "embed"):
            raise RollcastError(
                f"bonus.encoder: the {name} has no method `embed`. Give it one, or set "
                "bonus.rnd.input to observation."
            )
        return owner

    def _vae(self, folder: str) -> nn.Module:
        try:
            vae = load_vae(folder)
        except RollcastError as error:
            raise RollcastError(f"bonus.encoder: {error}") from None
        if (len(vae.spec.observed), vae.spec.pixels) != (len(self.spec.observed), self.spec.pixels):
            raise RollcastError(
                f"bonus.encoder: the VAE in {folder} reads other observations than these. "
                "Fit it to rollouts of this task."
            )
        return vae

    def _latent_size(self, row_size: int) -> int:
        if self.encoder is None:
            return row_size
        shape = self.encoder.embed(torch.zeros(1, row_size, device=self.device)).shape[1:]
        if len(shape) != 1:
            raise RollcastError(
                f"bonus.encoder gives latents of shape {list(shape)}. Flatten them to a vector."
            )
        return int(shape[0])
