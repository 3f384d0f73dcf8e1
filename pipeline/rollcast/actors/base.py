"""What every policy offers. The caller owns the carry, so one policy serves many episodes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rollcast.data.columns import as_matrix, names_of, require_known
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError

Rng = np.random.Generator | None  # with one, an actor explores
Acted = tuple[np.ndarray, np.ndarray]  # actions [B, A] in the data's units, and the next carry


class Actor(ABC):
    spec: Spec
    carry_size = 0
    is_guarded = False  # it copes with bad readings itself

    @abstractmethod
    def step(self, observation: np.ndarray, carry: np.ndarray, rng: Rng) -> Acted:
        """From float32 [B, O] and [B, carry_size]. A carry of zeros starts an episode."""

    def act(
        self, observation: Any, carry: np.ndarray | None = None, *, applied: Any = None
    ) -> tuple[Any, np.ndarray]:
        """The best action and the next carry, in the environment's units.

        `observation` is as the environment gives it, or a row with the data's column names.
        Several rows give one action each. `carry=None` starts an episode. `applied` is the action
        that really reached the plant in the last step, if it may differ from the one chosen.
        """
        return self._act(observation, carry, applied)

    def with_applied(self, rows: np.ndarray, carry: np.ndarray, applied: np.ndarray) -> np.ndarray:
        """The carry, as if `applied` [B, A] had been chosen."""
        return carry

    def _act(
        self, observation: Any, carry: Any, applied: Any = None, **more: Any
    ) -> tuple[Any, np.ndarray]:
        rows, carry, is_single = self._given(observation, carry)
        if applied is not None:
            taken = as_matrix(applied, self.spec.action_names, "applied")
            if len(taken) != len(rows):
                raise RollcastError(
                    f"applied has {len(taken)} rows. Give {len(rows)}, as observed."
                )
            carry = self.with_applied(rows, carry, taken)
        actions, carry = self.step(rows, carry, None, **more)
        return self._native(actions, is_single), carry

    def _native(self, actions: np.ndarray, is_single: bool) -> Any:
        native = [self.spec.native_action(action) for action in actions]
        if is_single:
            return native[0]
        return native if isinstance(native[0], dict | tuple) else np.array(native)

    def _given(self, observation: Any, carry: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """The checked rows and carry, and whether it was a single observation."""
        rows, is_single = self._rows(observation)
        if not self.is_guarded:
            require_known(rows, self.spec.observed, "the observation")
        shape = (len(rows), self.carry_size)
        carry = np.zeros(shape, np.float32) if carry is None else np.asarray(carry, np.float32)
        if carry.shape != shape:
            raise RollcastError(
                f"carry has shape {carry.shape}, not {shape}. Pass the one that act() last "
                "returned, or None to start an episode."
            )
        return rows, carry, is_single

    def _rows(self, observation: Any) -> tuple[np.ndarray, bool]:
        spec, names = self.spec, names_of(observation)
        is_vector = [(p.path, len(p.shape), p.classes) for p in spec.parts] in ([], [((), 1, ())])
        if spec.images or not (is_vector or set(spec.observed) <= set(names or ())):
            return spec.flatten(observation)[None], True
        rows = as_matrix(observation, spec.observed, "the observation")
        return rows, len(rows) == 1 and (names is not None or np.ndim(observation) < 2)


class RandomActor(Actor):
    """Uniform over the limits or levels of each action."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def step(self, observation: np.ndarray, carry: np.ndarray, rng: Rng) -> Acted:
        rng, count = rng or np.random.default_rng(0), len(observation)
        columns = [
            rng.choice(a.levels, count) if a.levels else rng.uniform(a.low, a.high, count)
            for a in self.spec.actions
        ]
        return np.stack(columns, axis=1).astype(np.float32), carry
