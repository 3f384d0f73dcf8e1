from copy import deepcopy

import numpy as np
import pytest
import torch

import rollcast
from plants import linear_rollouts
from rollcast.bonuses.base import Sources, Visits, new_bonus
from rollcast.nets.device import generator
from support import DREAMER, PPO, learn, tiny

ONLINE = {"online.rounds": 1, "bonus.kind": "rnd", "bonus.rnd.updates": 3}
SAC = ONLINE | {"model.kind": "none", "policy.kind": "sac"}


def rnd(changes=None, on_ppo=False):
    settings = tiny(PPO | ONLINE | (changes or {})).bonus
    bonus = new_bonus(settings, linear_rollouts(10).spec, 0, torch.device("cpu"), on_ppo)
    bonus.attach(Sources(None, None, 2))
    return bonus


@pytest.mark.parametrize(
    ("mode", "reward", "apart"),
    [
        ("add", [1, 1.005, 1.01], None),
        ("assign", [0, 0.5, 1], None),
        ("new", [1, 1, 1], [0, 0.5, 1]),
    ],
)
@pytest.mark.parametrize("shape", [(3,), (1, 3, 1)])
def test_each_mode_by_hand(mode, reward, apart, shape):
    given, errors = torch.full(shape, 2.0), torch.tensor([1.0, 2.0, 3.0]).view(shape)
    found = rnd({"bonus.mode": mode, "bonus.reward_max": 2}).relabel(given, errors)
    assert found.reward.shape == shape and (given == 2).all()
    assert found.reward.flatten().tolist() == pytest.approx(reward, abs=1e-6)
    assert apart is found.bonus is None or found.bonus.flatten() == pytest.approx(apart, abs=1e-6)


def test_running_scaling_divides_by_the_deviation_of_all_errors_so_far():
    bonus = rnd({"bonus.scaling": "running", "bonus.mode": "assign"})
    bonus.relabel(torch.zeros(2), torch.tensor([1.0, 9.0]))
    found = bonus.relabel(torch.zeros(1), torch.tensor([2.0])).reward
    assert found == pytest.approx(2 / np.std([1, 9, 2]))


def test_return_scaling_carries_each_copys_return_from_rollout_to_rollout():
    bonus = rnd({"bonus.gamma": 0.5}, on_ppo=True)
    bonus.relabel(torch.zeros(2, 2), torch.tensor([[4.0, 8.0], [2.0, 0.0]]))
    found = bonus.relabel(torch.zeros(1, 2), torch.tensor([[1.0, 3.0]])).bonus
    assert found[0].tolist() == pytest.approx(np.array([1, 3]) / np.std([4, 8, 4, 4, 3, 5]))


def test_a_distant_cluster_scores_higher_and_the_target_stays():
    bonus, rows = rnd({"bonus.rnd.updates": 200}), torch.randn(500, 2, generator=generator(0))
    target, visits = deepcopy(list(bonus.target.parameters())), Visits(500, 500, rows.__getitem__)
    bonus.see(visits)
    bonus.fit(visits, 0)
    assert bonus.score(rows / 4 + 4).min() > 10 * bonus.score(rows).median()
    torch.testing.assert_close(list(bonus.target.parameters()), target, rtol=0, atol=0)


def test_it_learns_from_the_newest_rows_alone_with_their_windows():
    settings, rollouts = tiny(SAC | {"bonus.rnd.buffer": 7, "history": 2}), linear_rollouts(100)
    learner = rollcast.fit_policy(settings, rollouts)
    visits = learner.visits(learner.bonus, rollouts, None)
    windows = np.c_[rollouts.observation, rollouts.action, rollouts.next_observation]
    np.testing.assert_array_equal(visits.rows(torch.arange(visits.count)), windows[-7:])


@pytest.mark.parametrize(("kind", "features"), [("latent", 128), ("observation_latent", 64)])
@pytest.mark.parametrize("copy", ["online", "momentum"])
def test_the_encoder_is_a_frozen_copy_that_keeps_up_or_lags(kind, features, copy):
    settings = tiny(SAC | {"bonus.rnd.input": kind, "bonus.rnd.copy": copy})
    learner = rollcast.fit_policy(settings, linear_rollouts(100))
    bonus, rows = learner.bonus, torch.ones(1, 2)
    assert not any(weight.requires_grad for weight in bonus.encoder.parameters())
    assert torch.equal(bonus.encoder.embed(rows), learner.actor.embed(rows)) == (copy == "online")
    assert bonus.target.head.out_features == bonus.predictor.head.out_features == features
    assert (bonus.target.trunk.vector, bonus.predictor.trunk.vector) == (
        64 if kind == "latent" else 2,
        64,
    )


@pytest.mark.parametrize(
    ("change", "share"), [({"copy_every": 2}, 1.0), ({"copy_rate": 0.5}, 0.75)]
)
def test_a_momentum_copy_is_overwritten_or_blended(change, share):
    settings = tiny(SAC | {"bonus.rnd.input": "latent", "policy.updates": 0, "bonus.rnd": change})
    learner = rollcast.fit_policy(settings, linear_rollouts(100))
    before = learner.actor.mlp.bias0.detach().clone()
    learner.actor.mlp.bias0.data += 1
    learner.bonus.after_update()
    learner.bonus.after_update()
    torch.testing.assert_close(learner.bonus.encoder.mlp.bias0, before + share)


def test_of_stacked_frames_it_can_read_the_newest_alone(tmp_path):
    changes = {"env.id": "toy_envs:Camera", "env.kwargs.shape": [4, 8, 8], "bonus.rnd.channels": 1}
    bonus = learn(tiny(PPO | ONLINE | changes), tmp_path).learner.bonus
    frames = torch.zeros(3, 8, 8, 4)
    frames[1, ..., 0] = frames[2, ..., 3] = 255
    scores = bonus.score(frames.flatten(1)).detach()
    assert scores[0] == pytest.approx(scores[1].item()) and scores[0] != pytest.approx(
        scores[2].item()
    )


@pytest.mark.parametrize(
    "method",
    [
        *({"policy.kind": kind} for kind in ("sac", "mbpo", "svg", "steve")),
        DREAMER,
        PPO | {"bonus.mode": "add", "bonus.rnd.input": "latent"},
        DREAMER
        | SAC
        | {"model.kind": "rssm", "bonus.rnd.input": "latent", "bonus.encoder": "model"},
    ],
)
def test_the_bonus_changes_what_each_learner_learns(method, tmp_path):
    def weights(weight):
        loop = learn(tiny(ONLINE | method | {"bonus.weight": weight}), tmp_path)
        assert loop.learner.state_dict()["bonus"]["predictor"]
        return torch.cat([weight.flatten() for weight in loop.learner.actor.parameters()])

    assert not torch.equal(weights(0), weights(5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"online.rounds": 0}, "offline it would reward leaving the data"),
        ({"bonus.kind": "acb"}, "policy.kind to ppo"),
        ({"bonus.mode": "new"}, "needs policy.kind ppo"),
        ({"bonus.encoder": "model"}, "reads observations"),
        ({"bonus.encoder": "model", "bonus.rnd.input": "latent"}, "has no encoder"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        tiny(SAC | changes)


def test_the_bonus_has_a_bound_apart_from_the_inputs():
    bonus = rnd({"bonus.mode": "assign", "bonus.clip": 0.6, "bonus.rnd.clip": 3})
    found = bonus.relabel(torch.zeros(3), torch.tensor([1.0, 2.0, 3.0])).reward
    assert found.tolist() == pytest.approx([0, 0.5, 0.6], abs=1e-6) and bonus.predictor.clip == 3


@pytest.mark.parametrize(("share", "count"), [(1, 40), (0.25, 10), (1e-9, 1)])
def test_only_a_share_of_the_rows_trains_the_predictor(share, count):
    seen = set()

    def rows(chosen):
        seen.update(chosen.tolist())
        return torch.ones(len(chosen), 2)

    rnd({"bonus.rnd.share": share, "bonus.rnd.batch": 200}).fit(Visits(40, 40, rows), round=1)
    assert len(seen) == count and (count == 40 or seen != set(range(count)))
