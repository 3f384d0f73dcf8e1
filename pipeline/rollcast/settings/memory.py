"""Refuses sizes that cannot fit in this machine's memory.

Each estimate counts only one thing that training is sure to hold at once, whatever the data. It is
far below the true peak, so that nothing is refused which would fit.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from rollcast.errors import RollcastError
from rollcast.machine import may_have_gpu, total_memory
from rollcast.settings.params import Settings
from rollcast.settings.policy import SacSettings

WEIGHT_BYTES = 16  # with its gradient and Adam's two moments
ROW_BYTES = 24  # of the narrowest rollouts
CRITIC_BINS = 255  # of Dreamer's two-hot values
LARGEST_GPU = 512e9  # only torch could ask the real one


class Demand(NamedTuple):
    size: float  # in bytes
    sizes: dict[str, Any]  # the settings that it grows with


def check_memory(settings: Settings, stages: Iterable[str]) -> None:
    device = settings.compute.device
    uses_gpu = device == "cuda" or (device == "auto" and may_have_gpu())
    room = max(total_memory(), LARGEST_GPU if uses_gpu else 0)
    for stage in stages:
        if (demand := largest_demand(settings, stage)).size > room:
            named = ", ".join(f"{key} {value}" for key, value in demand.sizes.items())
            if (scale := settings.compute.scale) > 1:
                named += f", in which compute.scale {scale} has multiplied any width"
            raise RollcastError(
                f"with {named}, the {stage} stage needs at least {demand.size / 1e9:,.0f} GB of "
                f"memory, and this machine has at most {room / 1e9:,.0f} GB. Lower one of them."
            )


def largest_demand(settings: Settings, stage: str) -> Demand:
    return max(_demands(settings, stage), key=lambda demand: demand.size, default=Demand(0, {}))


def _demands(settings: Settings, stage: str) -> Iterator[Demand]:
    if stage == "collect" and not settings.data.files:
        steps = settings.collect.steps
        yield Demand(ROW_BYTES * steps, {"collect.steps": steps})
    elif stage == "model" or (stage == "policy" and settings.policy.updates != 0):
        yield from _training(settings, stage)
    elif stage == "online" and settings.online.is_on:
        steps = settings.online.steps_per_round
        yield Demand(ROW_BYTES * steps, {"online.steps_per_round": steps})
        for section in ("model", "policy", "bonus"):
            yield from _training(settings, section)


def _training(settings: Settings, section: str) -> Iterator[Demand]:
    part = settings.scaled(section)
    unit_bytes = 4 if settings.compute.precision == "float32" else 2
    for name in part.facts.blocks:
        block = _Block(f"{section}.{name}", getattr(part, name), settings.model.batch)
        yield from block.weights()
        yield from block.activations(unit_bytes, has_model=settings.model.kind != "none")


class _Block(NamedTuple):
    """The settings of one kind, such as `policy.svg`."""

    key: str
    own: Any
    model_batch: int

    def weights(self) -> Iterator[Demand]:
        own = self.own
        if hasattr(own, "layers"):
            between_layers = WEIGHT_BYTES * own.width * (1 - 1 / own.layers)
            yield self._product(between_layers, "members", "critics", "layers", "width")
        elif hasattr(own, "hidden"):
            count = sum(a * b for a, b in pairwise(own.hidden))
            if self.key != "policy.imitation" or not own.memory:  # or only the last layer counts
                yield Demand(WEIGHT_BYTES * count, {f"{self.key}.hidden": list(own.hidden)})
        if self.key == "model.rssm":
            yield self._product(3 * WEIGHT_BYTES * own.memory, "memory")  # the GRU's three gates
            yield self._product(WEIGHT_BYTES, "groups", *self._classes(), "width")

    def activations(self, size: int, has_model: bool) -> Iterator[Demand]:
        """What one update keeps for its backward pass, or else its widest layer."""
        own = self.own
        match self.key:
            case "model.ensemble" | "model.delta" | "model.history" | "model.latent":
                demand = self._product(size * self.model_batch, "members", "layers", "width")
                yield Demand(demand.size, {"model.batch": self.model_batch, **demand.sizes})
            case "model.rssm":
                yield self._product(3 * size, "sequences", "length", "memory")
                yield self._product(size, "sequences", "length", "groups", *self._classes())
            case "policy.svg" | "policy.dreamer":
                yield self._product(size, "starts", self._shortest_horizon(), "layers", "width")
                if self.key == "policy.dreamer":
                    yield self._product(size * CRITIC_BINS, "starts", "horizon")
            case "policy.steve" | "policy.dhmbpo":
                yield self._product(size, "batch", self._shortest_horizon(), "layers", "width")
            case "policy.mbpo":
                yield self._product(size, "starts", "width")
            case "policy.ppo" if has_model:
                yield self._product(ROW_BYTES, "starts", "horizon")
            case "policy.mpc":
                passes = ["iterations"] * (own.method != "shooting")
                yield self._product(4, "candidates", "horizon", *passes)
            case "policy.imitation" | "bonus.rnd":
                yield self._product(size * own.hidden[-1], "batch")
            case "bonus.acb":
                yield self._product(4, "batch", "heads")
        if isinstance(own, SacSettings) and getattr(own, "critic_updates", None) != 0:
            yield self._product(size, "batch", "critics", "layers", "width")

    def _product(self, factor: float, *names: str) -> Demand:
        """Of those among `names` that the block has."""
        sizes = {f"{self.key}.{n}": getattr(self.own, n) for n in names if hasattr(self.own, n)}
        return Demand(factor * math.prod(sizes.values()), sizes)

    def _classes(self) -> list[str]:
        return ["classes"] * (self.own.latent == "categorical")

    def _shortest_horizon(self) -> str:
        final = getattr(self.own, "final_horizon", None)
        return "final_horizon" if final and final < self.own.horizon else "horizon"
