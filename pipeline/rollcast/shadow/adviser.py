"""What a policy would do if it took the plant over now."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from rollcast.actors.base import Actor
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.status import Status
from rollcast.shadow.signals import Signals

OK, HOLDING, DEGRADED, LOST = map(str, (Status.OK, Status.HOLDING, Status.DEGRADED, Status.LOST))


class Advice(NamedTuple):
    action: np.ndarray  # NaN if there is none
    status: str
    remarks: dict[str, str]  # the status of each signal that is not ok

    def in_words(self) -> str:
        return "; ".join(f"{name} {status}" for name, status in self.remarks.items())


class Adviser:
    """The policy is told the plant's own actions, so its observer is right and nothing winds up."""

    def __init__(self, policy: Actor, signals: Signals, fixed: Mapping[str, float]) -> None:
        """`fixed` are the setpoints that the plant has no signal for."""
        self.policy = policy.advisory() if isinstance(policy, Controller) else policy
        self.spec, self.names, self.fixed = policy.spec, signals.names, np.array([*fixed.values()])
        known = [*signals.names, *fixed]
        self.observed = [known.index(name) for name in self.spec.observed]
        self.actions = [known.index(name) for name in self.spec.action_names]
        # Any other policy may take gradients as it plans.
        self.is_designed = isinstance(policy, Controller) and policy.law.is_adjustable
        # So that no row waits for what a policy computes only once.
        self.policy.act(np.zeros(len(self.observed)))
        self.restart()

    def restart(self) -> None:
        self.carry: np.ndarray | None = None
        self.standing = np.full(len(self.actions), np.nan, np.float32)

    def advise(self, values: np.ndarray) -> Advice:
        observation, actions = np.append(values, self.fixed)[self.observed], values[self.actions]
        # Told nothing of an action, the policy would assume that its advice had been followed.
        before, self.standing = self.standing, np.where(np.isnan(actions), self.standing, actions)
        is_current = np.isnan(before) | (self.spec.acts_on == "own_row")
        applied = np.where(is_current, self.standing, before)
        lost = {self.names[index]: LOST for index in np.flatnonzero(np.isnan(values))}
        needed = applied if self.policy.is_guarded else np.append(applied, observation)
        if np.isnan(needed).any():
            self.carry = None
            return Advice(np.full_like(actions, np.nan), HOLDING, lost)
        with torch.inference_mode(self.is_designed):
            action, self.carry = self.policy.act(observation, self.carry, applied=applied)
        status, remarks = OK, {}
        if isinstance(self.policy, Controller):
            status, remarks = self.policy.status(self.carry), self.policy.signal_status(self.carry)
        lost = {name: word for name, word in lost.items() if name in self.spec.action_names}
        remarks = {name: word for name, word in remarks.items() if word != OK} | lost
        return Advice(action, DEGRADED if lost and status == OK else status, remarks)
