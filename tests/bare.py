"""Small trainings that need only torch, NumPy, SciPy and safetensors."""

from dataclasses import replace

import pytest
import torch

from plants import linear_log
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.model import ModelSettings, RssmSettings
from rollcast.settings.params import Settings
from rollcast.settings.policy import PolicySettings
from rollcast.settings.reward import RewardSettings
from rollcast.workflow.steps.model import fit_model
from rollcast.workflow.steps.neighbors import find_neighbors
from rollcast.workflow.steps.policy import fit_policy

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
KINDS = [
    ("ddppo", "svg"),
    ("ensemble", "steve"),
    ("ensemble", "sac"),
    ("ensemble", "dhmbpo"),
    ("delta", "mbpo"),
    ("delta", "ppo"),
    ("history", "mpc"),
    ("latent", "imitation"),
    ("rssm", "dreamer"),
]
GRAPHED = ["svg", "steve", "sac", "dhmbpo", "iql"]


def settings_for(model, policy, **compute):
    usual = PolicySettings(kind=policy, updates=6)
    smaller = {
        "svg": replace(usual.svg, horizon=3, learn_temperature=True),
        "mbpo": replace(usual.mbpo, starts=100),
        "ppo": replace(usual.ppo, epochs=1, horizon=4),
        "mpc": replace(usual.mpc, horizon=3),
        "dreamer": replace(usual.dreamer, horizon=3),
        "imitation": replace(usual.imitation, teacher="planner", labels=40, imagined_rounds=1),
    }
    # Gaussian latents, since rounding could tip a categorical one to another class.
    rssm = RssmSettings(latent="gaussian", length=4)
    return Settings(
        compute=ComputeSettings(**compute),
        history=2,
        model=ModelSettings(kind=model, updates=10, learning_rate=1e-3, rssm=rssm),
        reward=RewardSettings(expression="-next(obs_0) ** 2 - 0.1"),
        policy=replace(usual, **smaller),
    )


def train(settings):
    rollouts = linear_log(count=300)
    rollouts.terminated[209] = True  # the last training row, so that terminations are learned too
    model = fit_model(settings, rollouts, find_neighbors(settings, rollouts)).model()
    return rollouts, model, fit_policy(settings, rollouts, model)
