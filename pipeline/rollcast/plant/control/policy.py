"""A learned policy or a sampling planner, as a control law."""

import numpy as np
from torch import Tensor

from rollcast.actors.network import actor_from
from rollcast.planning.planner import Planner
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.problem import ControlProblem
from rollcast.plant.system import StateSpace
from rollcast.storage.state import State


class PolicyLaw(Law):
    """Its memory is the actor's carry. The controller stores the actor's weights with its own."""

    is_adjustable = False

    def __init__(self, problem: ControlProblem, dynamics: StateSpace, *, actor: State) -> None:
        stored = {key: part for key, part in actor.items() if key != "weights"}
        super().__init__(problem, dynamics, actor=stored)
        self.actor = actor_from(actor, "the policy")
        self.memory_size, self.plans = self.actor.carry_size, self.actor.plans

    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        actor, options = self.actor, {}
        if isinstance(actor, Planner) and more.ahead is not None:
            steps = np.arange(actor.own.horizon).clip(max=more.ahead.shape[1] - 1)
            options["forecast"] = more.ahead[:, steps, len(actor.spec.states) :].transpose(0, 1)
        memory = actor.told(more.observation, memory, more.applied)
        return actor(more.observation, memory, more.rng, **options)
