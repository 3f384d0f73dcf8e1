"""What the recurrent model minimises, and its fit on sequences."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rollcast.data.rollouts import Rollouts
from rollcast.data.sequences import Batch, Sequences
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.maths.latents import Noise, noise_from
from rollcast.maths.symlog import two_hot_loss
from rollcast.models.rssm.model import RssmModel
from rollcast.models.rssm.recall import histories, recall_loss
from rollcast.models.trainer import ModelTrainer
from rollcast.nets.device import generator
from rollcast.nets.normed import init_weights
from rollcast.nets.rssm import Sizes
from rollcast.nets.targets import frozen_copy
from rollcast.nets.trainer import Task, Trainer
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.model import RssmSettings

log = logging.getLogger(__name__)

SCORED_SEQUENCES = 32
LONG_MEMORY = 150  # steps
MIN_READINGS = 100  # the summed error of fewer would be lost beside the KL divergences


def model_loss(
    model: RssmModel, batch: Batch, settings: RssmSettings, noise: Noise
) -> tuple[Tensor, dict[str, Tensor]]:
    core = model.core
    state, posterior = core.observe(batch.row, batch.action, batch.is_first, noise)
    prior, (states, _, pixels) = core.prior_of(state), core.prepare(batch.row)

    def features(head: str) -> Tensor:
        return state.detach() if head in settings.detached_heads else state

    losses = {}
    if model.vector_head:
        losses["vector"] = (model.vector_head(features("observation")) - states).square().sum(-1)
    if model.image_head:
        losses["image"] = (model.image_head(features("observation")) - pixels).square().sum(-1)
    if model.reward_head:
        # No step leads to a fresh start, so nothing there could tell its reward.
        missed = two_hot_loss(model.reward_head(features("reward")[1:]), batch.reward[1:])
        losses["reward"] = missed * ~batch.is_first[1:]
    if model.continue_head:
        logits = model.continue_head(features("continue"))[..., 0]
        losses["continue"] = binary_cross_entropy_with_logits(logits, batch.goes_on)
    if settings.recall_weight:
        before = torch.cat([states[:-1], core.actions(batch.action[1:])], dim=-1)
        memory = state[1:, :, : core.sizes.memory]
        losses["recall"] = recall_loss(memory, histories(before, batch.is_first[1:]))
    kl = core.latent.kl(posterior.detach(), prior)
    losses["dynamics"] = kl.clamp(min=settings.free_bits)
    of_posterior = core.latent.kl(posterior, prior.detach())
    losses["representation"] = of_posterior.clamp(min=settings.free_bits)
    weights = {
        "vector": settings.observation_weight or max(MIN_READINGS / (core.sizes.states or 1), 1),
        "image": settings.observation_weight or 1.0,
        "recall": settings.recall_weight,
        "dynamics": settings.dynamics_weight,
        "representation": settings.representation_weight,
    }
    total = torch.stack([weights.get(name, 1.0) * loss.mean() for name, loss in losses.items()])
    readings = {f"{name}_loss": loss for name, loss in losses.items()} | {"kl": kl}
    readings["prior_entropy"] = core.latent.entropy(prior.detach())
    readings["posterior_entropy"] = core.latent.entropy(posterior.detach())
    return total.sum(), {name: value.detach().mean() for name, value in readings.items()}


class SequenceTask(Task):
    is_capturable = False

    def __init__(
        self, trainer: "RssmTrainer", train: Sequences, holdout: Sequences, seed: int
    ) -> None:
        self.owner, self.train, self.seed = trainer, train, seed
        self.settings = trainer.settings.rssm
        self.sources = (len(train),)
        starts = np.linspace(0, len(holdout), SCORED_SEQUENCES, endpoint=False).astype(int)
        self.scored = holdout.batch(holdout.places(starts, self.settings.length))

    def feed(self, orders: list[Tensor], device: torch.device) -> Iterator[Sequence[Tensor]]:
        return self.train.batches(orders[0][:, 0].numpy(), self.settings.length)

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self._loss(Batch(*batches), self.owner.trainer.done)

    def score(self) -> Tensor:
        return self._loss(self.scored, "score")[0][None]

    def _loss(self, batch: Batch, stream: int | str) -> tuple[Tensor, dict[str, Tensor]]:
        noise = noise_from(generator(self.seed, "latents", stream, device=self.owner.device))
        return model_loss(self.owner.net, batch, self.settings, noise)


class RssmTrainer(ModelTrainer):
    kept = ("trainer",)

    def __post_init__(self) -> None:
        own, spec = self.settings.rssm, self.spec
        sizes = {f.name: asdict(own)[f.name] for f in fields(Sizes) if hasattr(own, f.name)}
        sizes |= {"states": len(spec.states), "outside": len(spec.outside)}
        sizes |= {"image": list(spec.image_shape), "actions": spec.action_size}
        self.net = net = RssmModel(spec, self.history, sizes=sizes, has_continue=own.continue_head)
        init_weights(net, generator(self.seed, "model"), net.reward_head)
        # In a long episode, units too slow to settle in a sequence drift to untrained values.
        net.core.cell.spread_time_scales(LONG_MEMORY if own.long_memory else own.length / 2)
        # An action that has never moved keeps its own units, as a constant reading does.
        limits = [(a - (a == b), b + (a == b)) for a, b in spec.encoded_limits]
        net.core.actions.set_range(limits)
        settings = replace(self.settings, batch=own.sequences)
        self.trainer = Trainer("rssm", net.to(self.device), 1, settings)

    def fit(self, rollouts: Rollouts, updates: int, round: int) -> Iterator[Progress]:
        timelines = [Timeline(rollouts, rollouts.split == s) for s in (Split.TRAIN, Split.HOLDOUT)]
        timelines[0].require_positions(1, minimum=2)
        train, holdout = (Sequences(timeline, self.device) for timeline in timelines)
        for part in self.spec.parts:
            if round == 0 and part.looks_like_image:
                log.warning(
                    f"{part.name} has the shape of an image but is not uint8, so it is read as a "
                    "vector. Scale it to 0 to 255 and convert it with a wrapper."
                )
        # In every fit: by the first, random rows, symlog would blur all that a good policy reaches.
        if self.settings.rssm.standardise and self.spec.observed:
            readings = torch.from_numpy(rollouts.observation[timelines[0].rows])
            self.net.core.readings.fit_inputs(readings)
        seed = derive(self.seed, "model", round)
        task = SequenceTask(self, train, holdout if len(holdout) else train, seed)
        # A round is too short for early stopping, and going back would undo what it has learned.
        stop = None if round == 0 and len(holdout) else updates
        yield from self.trainer.fit(task, updates, seed, stop)

    def model(self) -> RssmModel:
        return frozen_copy(self.net)
