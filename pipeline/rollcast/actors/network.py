"""Actors that are torch modules, and how they are saved."""

from abc import abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.base import Acted, Actor, Rng
from rollcast.actors.limits import Limits
from rollcast.actors.window import Window
from rollcast.data.spec import Spec
from rollcast.nets.device import device_of, is_gpu
from rollcast.nets.scaler import Scaler
from rollcast.plugins import kind_of, resolve_kind
from rollcast.storage.migrations import migrate_actor
from rollcast.storage.project import find_newest
from rollcast.storage.state import State
from rollcast.storage.tensors import read_state, write_state

# The names under which policies are stored. Any other class is stored as module:Class.
ACTORS = {
    "gaussian": "rollcast.actors.gaussian:GaussianActor",
    "latent": "rollcast.actors.latent:LatentActor",
    "ppo": "rollcast.actors.ppo:PpoActor",
    "greedy": "rollcast.actors.greedy:GreedyActor",
    "planner": "rollcast.planning.planner:Planner",
    "imitator": "rollcast.actors.imitator:Imitator",
    "linear": "rollcast.actors.linear:LinearActor",
    "controller": "rollcast.plant.control.controller:Controller",
}


class NetworkActor(nn.Module, Actor):
    """A subclass takes `(spec, **config)`, so that it can be loaded."""

    plans = False  # it searches anew at every step, in a model of its own

    def __init__(self, spec: Spec, **config: Any) -> None:
        super().__init__()
        self.spec = spec
        self.config = config
        self.ranking: list[State] = []  # the candidates that it was chosen from, if it was
        self._window: Window | None = None

    @property
    def device(self) -> torch.device:
        return device_of(self)

    def for_acting(self) -> Self:
        """On a GPU, a copy on the CPU, where a step on a few vectors waits for nothing."""
        is_heavy = self.plans or self.spec.images
        return self if is_heavy or not is_gpu(self.device) else deepcopy(self).cpu()

    def add_window(self, scaler: type[Scaler] = Scaler) -> Window:
        """For a config with `history` and perhaps `max_change`. It adds `inputs` and `limits`."""
        history, max_change = self.config["history"], self.config.get("max_change", ())
        self.inputs = scaler(self.spec.window_size(history))
        self._window = window = Window(self.spec, history, max_change, self.inputs)
        self.limits, self.carry_size = window.limits, window.recalled
        return window

    @abstractmethod
    def forward(self, observation: Tensor, carry: Tensor, rng: Rng = None) -> tuple[Tensor, Tensor]:
        """`Actor.step` on tensors."""

    def in_model(self, observation: Tensor, carry: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        """The best action, encoded, inside a model whose own carry is `state`."""
        action, carry = self.forward(observation, carry)
        if self.spec.is_discrete:
            action = torch.as_tensor(self.spec.encode(action.numpy(force=True))).to(action)
        return action, carry

    def carry_within(self, window: Tensor) -> Tensor:
        """The carry with which to take over a recorded episode at the end of `window` [B, F]."""
        carry = window.new_zeros(len(window), self.carry_size)
        if self._window:
            self._window.fill(carry, window)
        return carry

    def carry_after_watching(self, window: Tensor) -> Tensor:
        """`carry_within` for an actor with a memory: it sees each row, and is told its action."""
        observed, carry = len(self.spec.observed), window.new_zeros(len(window), self.carry_size)
        rows = window[:, :-observed].unflatten(1, (-1, observed + self.spec.action_size))
        limits = Limits(self.spec).to(window.device)
        for row in rows.unbind(dim=1):
            observation, applied = row[:, :observed], limits.decode(row[:, observed:])
            carry = self.told(observation, self(observation, carry)[1], applied)
        return carry

    def told(self, observation: Tensor, carry: Tensor, applied: Tensor) -> Tensor:
        """`with_applied` on tensors. A NaN leaves the action that was chosen."""
        return self._window.told(observation, carry, applied) if self._window else carry

    def eased(
        self, observation: Tensor, carry: Tensor, action: Tensor, next_carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A step's result, for a plant whose last action may have lain outside the range."""
        if not self._window or self._window.limits.max_change is None:
            return action, next_carry
        action = self._window.eased(action, carry)
        return action, self._window.told(observation, next_carry, action)

    def last_action(self, observation: Tensor, carry: Tensor) -> Tensor | None:
        """The one in its window, if it has one."""
        if not self._window or self._window.history == 1:
            return None
        window, end = self._window(observation, carry), -observation.shape[1]
        last = self.limits.decode(window[:, end - self.spec.action_size : end])
        return self.limits.admit(last, window)

    def with_applied(self, rows: np.ndarray, carry: np.ndarray, applied: np.ndarray) -> np.ndarray:
        given = (torch.tensor(part, device=self.device) for part in (rows, carry, applied))
        return self.told(*given).numpy(force=True)

    def plausible_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows [count, O] on which to try the actor out."""
        noise = rng.standard_normal((count, len(self.spec.observed)), dtype=np.float32)
        pixels = rng.integers(256, size=(count, self.spec.pixels))
        return np.hstack([self.in_units(noise), pixels], dtype=np.float32)

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        return self._window.in_units(standardised) if self._window else standardised

    @torch.no_grad()
    def step(self, observation: np.ndarray, carry: np.ndarray, rng: Rng, **more: Tensor) -> Acted:
        device = self.device
        seen, memory = (torch.from_numpy(rows.copy()).to(device) for rows in (observation, carry))
        action, next_carry = self.eased(seen, memory, *self.forward(seen, memory, rng, **more))
        return action.numpy(force=True), next_carry.numpy(force=True)

    def whole_state(self) -> State:
        """All that `actor_from` needs."""
        return {
            "kind": kind_of(self, ACTORS),
            "spec": self.spec.to_dict(),
            "config": self.config,
            "weights": self.state_dict(),
            "ranking": self.ranking,
        }

    def save(self, folder: str | Path) -> None:
        """Write `policy.json` and `policy.safetensors`."""
        write_state(Path(folder), "policy", self.whole_state())


def actor_from(state: State, source: str) -> NetworkActor:
    """`source` is the file to blame."""
    state = migrate_actor(state)
    kind = resolve_kind(state["kind"], ACTORS, NetworkActor, source)
    actor: NetworkActor = kind(Spec.from_dict(state["spec"]), **state["config"])
    actor.ranking = state["ranking"]
    if "weights" in state:  # or else they are part of its owner's
        actor.load_state_dict(state["weights"])
    return actor.requires_grad_(False)


def load_policy(path: str | Path) -> NetworkActor:
    """The policy in a stage's folder, or a project's newest. Use it through `.act()`."""
    folder = find_newest(Path(path), "policy.json", "policy")
    return actor_from(read_state(folder, "policy"), str(folder / "policy.json"))
