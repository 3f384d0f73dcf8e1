"""What IQL and ReBRAC share: SAC's actor and critics, with a spread that ignores the state."""

import math
from typing import Any

import torch
from torch import Tensor

from rollcast.actors.gaussian import GaussianActor
from rollcast.learners.base import Learner
from rollcast.learners.soft import SoftActorCritic
from rollcast.settings.offline import OfflineSettings
from rollcast.settings.policy import SacSettings

SHARED = ("width", "layers", "batch", "optimizer", "anneal", "target_rate", "bounded_critic")


def offline_agent(learner: Learner, own: OfflineSettings, deviation: float) -> SoftActorCritic:
    """Its actor explores with that standard deviation, before the squash."""
    rates = dict.fromkeys(("actor_learning_rate", "critic_learning_rate"), own.learning_rate)
    sizes: dict[str, Any] = {key: getattr(own, key) for key in SHARED} | rates
    agent = SoftActorCritic(learner, SacSettings(**sizes), smooth=own.bounded_critic)
    weight, bias = (part.chunk(2, dim=-1)[1] for part in agent.actor.mlp.layers[-1])
    with torch.no_grad():
        weight.zero_()
        bias.fill_(math.log(deviation))
    return agent


def log_deviation(actor: GaussianActor) -> Tensor:
    """[A]: the output's bias alone, so that its weights stay at zero."""
    return actor.mlp.layers[-1][1][0, 0].chunk(2)[1]
