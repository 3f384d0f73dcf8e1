"""Controllers that are designed from the model. Each is a `law` in `settings/kinds.py`."""

from typing import NamedTuple

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.imitation import imitate
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.control.tuning import tuned_mpc, tuned_pid
from rollcast.settings.policy import PolicySettings


class DesignTask(NamedTuple):
    design: Design
    tracking: Tracking
    rollouts: Rollouts
    settings: PolicySettings
    updates: int
    seed: int
    rng: np.random.Generator

    def scenarios(self, redraw: bool = False) -> Timeline:
        """The training rows with their setpoints, which `redraw` replaces by random ones."""
        seen = self.tracking.view(self.rollouts, self.rng, redraw)
        return Timeline(seen, seen.learnable)


def pid(task: DesignTask) -> Controller:
    return tuned_pid(task.design, task.scenarios(), task.settings.bridge_steps, task.rng)


def mpc(task: DesignTask) -> Controller:
    return tuned_mpc(task.design, task.scenarios(), task.settings.bridge_steps, task.rng)


def imitated_mpc(task: DesignTask) -> Controller:
    teacher, drawn = mpc(task), task.scenarios(redraw=True)
    return imitate(task.design, drawn, teacher, task.settings.imitation, task.updates, task.seed)
