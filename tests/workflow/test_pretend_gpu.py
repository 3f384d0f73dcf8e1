"""Every kind, from its first pass to its report, on a GPU: a pretend one where there is none."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import rollcast
from plants import linear_log
from pretend_gpu import pretend_gpu
from rollcast.actors.limits import Limits
from rollcast.data.spec import Action, Spec
from rollcast.nets.device import generator, tf32
from rollcast.settings.kinds import BONUSES, MODELS, POLICIES
from support import DREAMER, PPO, learn, tiny

RND = {"bonus.kind": "rnd", "bonus.rnd.updates": 2}
ACB = {"bonus.kind": "acb", "bonus.acb.heads": 4, "bonus.acb.updates": 2, "bonus.acb.batch": 8}
PLANNER = {"policy.mpc.horizon": 3, "env.time_limit": 12}
CARTPOLE = {"env.id": "CartPole-v1"}
CAMERA = DREAMER | {"env.id": "toy_envs:Camera"}
SMALL_PLANT = {"model.statespace.order": 3, "model.statespace.units": 2, "history": 2}
TARGETS = {"env.id": "rollcast.envs.dmsd:Dmsd", "env.time_limit": 12}
CASES = [
    {"model.kind": "ddppo", "policy.kind": "svg"} | RND,
    {"model.kind": "ensemble", "policy.kind": "dhmbpo"},
    {"model.kind": "ensemble", "policy.kind": "steve", "bonus.kind": "noise"},
    {"model.kind": "none", "policy.kind": "sac"},
    {"model.kind": "delta", "policy.kind": "mbpo"},
    {"model.kind": "history", "policy.kind": "mpc", "history": 2, "compute.precision": "bfloat16"}
    | PLANNER
    | CARTPOLE,
    {"model.kind": "latent", "policy.kind": "imitation", "policy.imitation.teacher": "planner"}
    | {"policy.imitation.labels": 20, "history": 2, "compute.precision": "bfloat16"}
    | PLANNER,
    {"model.kind": "statespace", "policy.kind": "ppo"} | SMALL_PLANT,
    {"model.kind": "auto", "policy.kind": "none"} | SMALL_PLANT,
    DREAMER | CARTPOLE | RND,
    CAMERA,
    {"model.kind": "none", "policy.kind": "iql", "policy.warm_start": 2},
    {"model.kind": "none", "policy.kind": "rebrac"},
    {
        "model.kind": "ensemble",
        "policy.kind": "mbpo",
        "policy.uncertainty": "value",
        "policy.penalty": 1,
    },
    {"model.kind": "ensemble", "policy.kind": "auto", "policy.dhmbpo.batch": 8} | TARGETS,
    {"model.kind": "none", "policy.kind": "dqn", "policy.dqn.batch": 4, "policy.dqn.epsilon": 1}
    | {"env.id": "toy_envs:Camera"}
    | RND,
    PPO | CARTPOLE | ACB | {"bonus.acb.learn_scale": True, "policy.ppo.memory": 4},
    PPO | RND | {"bonus.rnd.share": 0.5},
]


def some_gpu():
    return nullcontext(torch.device("cuda", 0)) if torch.cuda.is_available() else pretend_gpu()


def kinds_of(changes):
    return [changes.get(f"{part}.kind", "none") for part in ("model", "policy", "bonus")]


def test_it_refuses_what_a_gpu_would():
    with pretend_gpu() as gpu:
        there, here = torch.ones(3, device=gpu), torch.ones(3)
        assert (there[torch.arange(2)] * here.sum()).device == gpu != there.cpu().device
        for mistake in (
            lambda: there + here,
            lambda: here[there.long()],
            lambda: there[:2].numpy(),
            lambda: torch.randn(3, generator=generator(0), device=gpu),
            lambda: torch.nn.Linear(3, 1).to(gpu)(here),
        ):
            with pytest.raises(AssertionError):
                mistake()


def test_every_kind_has_a_case():
    covered = map(set, zip(*map(kinds_of, CASES), strict=True))
    missing = [
        set(kinds) - found
        for kinds, found in zip((MODELS, POLICIES, BONUSES), covered, strict=True)
    ]
    assert missing == [set(), {"pid"}, set()]  # which has a test of its own


@pytest.mark.parametrize("changes", CASES, ids=lambda changes: "+".join(kinds_of(changes)))
def test_no_kind_mixes_devices(changes, tmp_path):
    settings = tiny(
        {"compute.device": "cuda", "online.rounds": 1, "evaluate.horizons": [2]} | changes
    )
    with some_gpu() as gpu:
        loop = learn(settings, tmp_path)
        model, policy = loop.trainer and loop.trainer.model(), loop.learner and loop.learner.actor
        assert {part.device for part in (model, policy) if part} == {gpu}
        found = rollcast.evaluate(settings, loop.buffer.rollouts.closed(), model, policy)
        assert found.metrics["env_steps"] > 0
        if changes in (CASES[0], CAMERA):  # which between them draw every figure
            found.save(tmp_path / "report")


def test_a_vae_fits_there_and_loads_on_the_cpu(tmp_path):
    log = linear_log(count=100)
    with some_gpu() as gpu:
        vae = rollcast.fit_vae(log, tmp_path / "vae", hidden=8, epochs=2, device="cuda")
        assert vae.inputs.mean.device == gpu and vae.sample(3, full=True).shape == (3, 2)
        there = vae.reconstruct(log.observation)
    np.testing.assert_allclose(
        rollcast.load_vae(tmp_path / "vae").reconstruct(log.observation), there
    )


def test_a_policy_of_vectors_acts_on_the_cpu_and_trains_on():
    settings = tiny({"compute.device": "cuda", "model.kind": "none", "policy.kind": "sac"})
    rollouts = rollcast.collect(settings)
    with some_gpu() as gpu:
        learner = rollcast.fit_policy(settings, rollouts, None)
        explorer = learner.explorer()
        assert (explorer.device.type, learner.actor.device) == ("cpu", gpu)
        here, there = (actor.act(rollouts.observation)[0] for actor in (explorer, learner.actor))
    np.testing.assert_allclose(here, there, atol=1e-5)


def test_levels_stay_exact_under_tf32():
    levels = (0.1, 1500.3)
    with pretend_gpu() as gpu, tf32(True, gpu):
        limits = Limits(Spec(states=("x",), actions=(Action("a", *levels, levels),))).to(gpu)
        exact, hot = torch.tensor(levels, device=gpu)[:, None], torch.eye(2, device=gpu)
        assert torch.equal(limits.decode(hot), exact)
        assert not torch.equal(hot @ limits.decoder, exact)
