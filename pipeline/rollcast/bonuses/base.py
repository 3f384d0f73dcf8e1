"""What every bonus offers, and how it joins a reward."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import slide
from rollcast.nets.averages import summary
from rollcast.nets.scaler import RunningScaler
from rollcast.plugins import resolve_kind
from rollcast.progress import Metrics
from rollcast.settings.bonus import BonusSettings
from rollcast.settings.kinds import BONUSES, classes
from rollcast.storage.state import State, Stateful

ROWS_AT_ONCE = 1024


class Relabelled(NamedTuple):
    reward: Tensor
    bonus: Tensor | None = None  # in mode `new`, which keeps it apart


class Sources(NamedTuple):
    """What a bonus may read rows through."""

    policy: nn.Module
    model: nn.Module | None
    row_size: int
    is_latent: bool = False  # the rows are a model's states already


@dataclass(frozen=True)
class Visits:
    """`count` rows, oldest first. The last `fresh` came with the newest collection."""

    count: int
    fresh: int
    rows: Callable[[Tensor], Tensor]  # from their numbers

    def fresh_rows(self) -> Iterator[Tensor]:
        if self.fresh:
            yield from map(self.rows, torch.arange(self.count)[-self.fresh :].split(ROWS_AT_ONCE))

    @classmethod
    def of(cls, recent: Rollouts, history: int, device: torch.device) -> "Visits":
        """The windows and images on which transitions arrive, read only when asked."""
        numbers = np.flatnonzero(recent.learnable)
        timeline = Timeline(recent, recent.learnable) if history > 1 else None
        positions = np.argsort(timeline.rows) if timeline else numbers

        def rows(chosen: Tensor) -> Tensor:
            picked = numbers[chosen.numpy()]
            row = torch.from_numpy(recent.next_observation[picked])
            if timeline:
                places = positions[chosen.numpy()]
                before = timeline.windows(places, history), timeline.actions(places)
                row = slide(torch.from_numpy(before[0]), torch.from_numpy(before[1]), row)
            if recent.next_image is not None:
                row = torch.cat([row, torch.from_numpy(recent.next_image[picked]).flatten(1)], 1)
            return row.to(device)

        return cls(len(numbers), recent.newest_round_size(), rows)


class Bonus(Stateful, ABC):
    """It scores where a transition arrives: a window, then the pixels, in the data's units."""

    kept: tuple[str, ...] = ("spread", "running_return", "readings")
    is_capturable = False  # as a CUDA graph: scoring and scaling change nothing that it keeps
    _is_built = False

    def __init__(
        self, settings: BonusSettings, spec: Spec, seed: int, device: torch.device, on_ppo: bool
    ) -> None:
        self.settings, self.spec, self.seed, self.device = settings, spec, seed, device
        self.mode = settings.mode or ("new" if on_ppo else "add")
        self.scaling = settings.scaling or ("return" if on_ppo else "min_max")
        usual_weight = 0.01 if self.mode == "add" else 1.0
        self.full_weight = usual_weight if settings.weight is None else settings.weight
        self.weight = self.full_weight  # for the fit that is under way
        self.spread = RunningScaler(1).to(device)
        self.running_return = torch.zeros(())
        self.readings: dict[str, Tensor] = {}
        self._waiting: State | None = None

    @abstractmethod
    def score(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        """[..., row_size] -> the unscaled bonus [...]."""

    def wanted_rows(self, fresh: int) -> int:
        """How many of the newest rows it learns from."""
        return fresh

    def build(self, sources: Sources) -> None:
        """Make the networks."""

    def see(self, visits: Visits) -> None:
        """Take note of a collection's rows before they are scored."""

    def fit(self, visits: Visits, round: int) -> None:
        """Learn from them, so that they score lower from now on."""

    def after_update(self) -> None:
        """The learner has taken a step."""

    @property
    def has_faded(self) -> bool:
        """And leaves the task's reward as it is, so that there is nothing left to compute."""
        own = self.settings
        return bool(own.fade) and not self.weight and own.task_weight == own.reward_max == 1

    def attach(self, sources: Sources) -> None:
        """Before each fit. The networks wait for this, since a model's sizes are not yet known."""
        is_new, self._is_built, self.sources = not self._is_built, True, sources
        if is_new:
            self.build(sources)
        if self._waiting is not None:
            self.load_state_dict(self._waiting)

    def state_dict(self) -> State:
        return super().state_dict() if self._is_built else self._waiting or {}

    def load_state_dict(self, state: State) -> None:
        self._waiting = None if self._is_built or not state else state
        if self._is_built and state:
            super().load_state_dict(state)

    def relabel(self, reward: Tensor, raw: Tensor) -> Relabelled:
        """New tensors of the same shape. `return` scaling needs [time, copies]."""
        bonus, reward = self._scaled(raw), reward / self.settings.reward_max
        if self.settings.clip is not None:
            bonus = bonus.clamp(-self.settings.clip, self.settings.clip)
        if self.mode == "add":
            reward = self.settings.task_weight * reward + self.weight * bonus
        elif self.mode == "assign":
            reward = self.weight * bonus
        for name, values in {"raw": raw, "scaled": bonus, "reward": reward}.items():
            self.readings[f"{name}_values"] = values.detach()
        return Relabelled(reward, bonus if self.mode == "new" else None)

    def metrics(self) -> Metrics:
        """Of the last batch and the last fit."""
        if self.has_faded:
            return {"bonus/weight": 0.0}
        found = {"weight": torch.tensor(self.weight)} if self.settings.fade else {}
        for name, values in self.readings.items():
            stem = name.removesuffix("_values")
            found |= {name: values} if stem == name else summary(stem, values)
        return {f"bonus/{name}": value.item() for name, value in found.items()}

    def _scaled(self, raw: Tensor) -> Tensor:
        fixed = raw.detach()
        if self.scaling == "min_max":
            low, high = fixed.aminmax()
            return (raw - low) / (high - low + 1e-6)
        if self.scaling == "return":
            total, totals = self.running_return.to(raw.device), []
            for step in fixed:
                totals.append(total := self.settings.gamma * total + step)
            self.running_return, fixed = total, torch.stack(totals)
        self.spread.observe(fixed[..., None])
        return raw / self.spread.deviation[0]


def new_bonus(
    settings: BonusSettings, spec: Spec, seed: int, device: torch.device, on_ppo: bool
) -> Bonus | None:
    if settings.kind == "none":
        return None
    kind = resolve_kind(settings.kind, classes(BONUSES), Bonus, "bonus.kind")
    return kind(settings, spec, seed, device, on_ppo)
