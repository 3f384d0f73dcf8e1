import numpy as np
import pytest
import torch

import rollcast
from rollcast.actors.ppo import PpoActor
from rollcast.bonuses.acb import Heads, Surprise
from rollcast.data.spec import Action, Spec
from rollcast.nets.device import generator
from rollcast.nets.optimizer import OPTIMIZERS
from rollcast.settings.bonus import AcbSettings
from support import PPO, learn, tiny

ACB = PPO | {"env.id": "CartPole-v1", "bonus.kind": "acb", "bonus.acb.heads": 4}
ACB |= {"bonus.acb.updates": 3, "bonus.acb.batch": 8}
ROWS = torch.randn(6, 4, generator=generator(1))


def linear_policy(action):
    spec = Spec(states=tuple("abcd"), actions=(action,))
    actor = PpoActor(spec, history=1, trunk={"hidden": []}, distribution="normal")
    torch.nn.init.normal_(actor.head.weight, generator=generator(0))
    return actor.requires_grad_(False)


def test_a_linear_softmax_policys_gradient_in_closed_form():
    actor = linear_policy(Action("a", 0, 2, (0.0, 1.0, 2.0)))
    surprise = Surprise(actor)
    found = surprise.gradients(ROWS, surprise.actions(ROWS, None))
    for row, gradient, p in zip(ROWS, found, actor.head(ROWS).softmax(dim=1), strict=True):
        miss = p.max().sqrt() * (p - torch.eye(3)[p.argmax()])
        torch.testing.assert_close(gradient, torch.cat([miss.outer(row).flatten(), miss]))


def test_a_linear_gaussian_policys_gradient_in_closed_form():
    actor = linear_policy(Action("a", -1, 1))
    surprise = Surprise(actor)
    drawn = surprise.actions(ROWS, np.random.default_rng(0))
    miss = actor.head(ROWS) - drawn
    assert miss.abs().min() > 0
    expected = torch.cat([1 - miss**2, miss * ROWS, miss], dim=1)
    torch.testing.assert_close(surprise.gradients(ROWS, drawn), expected)


@pytest.mark.parametrize("pull", [3.0, -1.0])
@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 0.1), ("adam", 0.01), ("rmsprop", 0.002)])
def test_each_head_converges_to_the_ridge_solution(pull, optimizer, rate):
    heads = Heads(4, AcbSettings(heads=2, pull=pull), generator(0))
    first, noise = heads.weight.clone(), torch.randn(6, 2, generator=generator(2))
    steps, iterates = OPTIMIZERS[optimizer]([heads.weight], rate), []
    for _ in range(3000):
        steps.follow([heads.loss_and_gradient(ROWS, noise)[1]])
        heads.note_iterate()
        iterates.append(heads.weight.clone())
    k = max(pull, 0) * 6 / 4
    solution = torch.linalg.solve(ROWS.T @ ROWS + k * torch.eye(4), ROWS.T @ noise + k * first.T)
    torch.testing.assert_close(heads.weight, solution.T, atol=5e-3, rtol=0)
    torch.testing.assert_close(heads.average, torch.stack(iterates).mean(dim=0), atol=1e-4, rtol=0)
    torch.testing.assert_close(heads(ROWS), (ROWS @ heads.average.T).square().amax(dim=1))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_optimisers_are_torchs(name):
    ours, theirs = ROWS.clone().requires_grad_(), ROWS.clone().requires_grad_()
    kind = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}[name]
    mine, reference = OPTIMIZERS[name]([ours], 0.1, 0.5, 0.2), kind([theirs], 0.1, weight_decay=0.2)
    for _ in range(5):
        mine.minimise(ours.sin().sum())
        reference.zero_grad()
        theirs.sin().sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 0.5)
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("changes", [{}, {"bonus.acb.projection": 16}, {"policy.ppo.memory": 3}])
def test_a_row_scores_the_same_alone_and_in_a_batch(changes, tmp_path):
    bonus = learn(tiny(ACB | changes), tmp_path).learner.bonus
    together = bonus.score(ROWS, generator(0))
    alone = torch.cat([bonus.score(row[None], generator(0)) for row in ROWS])
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=0)
    assert bonus.heads.weight.shape == (4, changes.get("bonus.acb.projection", bonus.surprise.size))


def test_the_slow_copy_blends_weights_and_biases(tmp_path):
    learner = learn(tiny(ACB | {"online.rounds": 1, "bonus.acb.slow_rate": 0.25}), tmp_path).learner
    nets = rollcast.load_policy(tmp_path), learner.actor, learner.bonus.surprise.actor
    for first, live, slow in zip(*(net.parameters() for net in nets), strict=True):
        assert not torch.equal(first, live)
        torch.testing.assert_close(slow, 0.75 * first + 0.25 * live, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("rounds", "iterates"), [(2, 6), (3, 0), (4, 3)])
def test_a_reset_starts_afresh_with_a_burn_in(rounds, iterates, tmp_path):
    changes = {"online.rounds": rounds, "bonus.acb.reset_every": 3, "bonus.acb.burn_in": 1}
    learner = learn(tiny(ACB | changes), tmp_path).learner
    bonus, is_fresh = learner.bonus, not iterates
    assert bonus.heads.iterates == iterates
    assert torch.equal(bonus.surprise.actor.head.weight, learner.actor.head.weight) == is_fresh
    assert bonus.score(ROWS, generator(0)).any() != is_fresh


def test_too_many_heads_are_refused_before_any_is_made():
    settings = tiny(ACB | {"bonus.acb.heads": 10**12})
    with pytest.raises(rollcast.RollcastError, match=r"GB are free\. Lower bonus\.acb\.heads"):
        rollcast.fit_policy(settings, rollcast.collect(settings))


def test_the_slow_copy_takes_the_first_scaling_even_with_no_first_rollouts(tmp_path):
    learner = learn(tiny(PPO | {"bonus.kind": "acb", "online.rounds": 1}), tmp_path).learner
    slow = learner.bonus.surprise.actor.inputs
    assert slow.mean.abs().max() > 0.1
    torch.testing.assert_close(slow.mean, learner.actor.inputs.mean)


def test_a_learned_scale_follows_the_gradient_of_the_heads_error(tmp_path):
    bonus = learn(tiny(ACB | {"bonus.acb.learn_scale": True}), tmp_path).learner.bonus
    norm, weight = bonus.normaliser.eval(), bonus.heads.weight
    assert (norm.weight != 1).any() and norm.bias.any()
    plain = torch.randn(5, bonus.features, generator=generator(3))
    features = norm(plain)
    of_scale, of_shift = bonus._scale_gradients(features, torch.ones(5, 4))
    back = 2 / 20 * (features @ weight.T - 1) @ weight
    torch.testing.assert_close(of_shift, back.sum(dim=0))
    torch.testing.assert_close(of_scale, (back * (features - norm.bias) / norm.weight).sum(dim=0))


@pytest.mark.parametrize("weight", [0, 1])
def test_the_tasks_value_head_is_kept_untrained_at_a_weight_of_0(weight, tmp_path):
    values = learn(tiny(ACB | {"bonus.task_value_weight": weight}), tmp_path).learner.nets.values
    assert values.weight.any(dim=1).tolist() == [bool(weight), True]
