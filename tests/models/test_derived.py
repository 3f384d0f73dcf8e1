"""States that only follow from the first ones, on a plant whose true state is known."""

import numpy as np
import pytest
import torch

import rollcast
from plants import A, B, rollouts_of
from rollcast.data.splits import holdout_split
from rollcast.data.transitions import Transitions
from rollcast.exporters.onnx import export_policy
from rollcast.learners.dhmbpo import trusted_range
from rollcast.models.ensemble.derived import count_derived
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.scaler import Scaler
from support import tiny

ROWS = 2300
SKIPPING = {"env.id": None, "data.files": ["unused"], "model.kind": "ensemble"}
SKIPPING |= {"model.ensemble.skip_derived": True, "model.ensemble.constant_noise": True}


@pytest.fixture(autouse=True)
def small_probe(monkeypatch):
    monkeypatch.setattr("rollcast.models.ensemble.derived.UPDATES", 150)
    monkeypatch.setattr("rollcast.models.ensemble.derived.MIN_DERIVED", 4)


def wide_log(last=None):
    """Two states, then three functions of them, a noisy force, and one more reading."""
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=(ROWS, 2)), rng.uniform(-1, 1, (ROWS, 1))
    before, after = (
        np.column_stack([x, x.sum(1), np.sin(x), rng.exponential(size=ROWS), rng.normal(size=ROWS)])
        for x in (state, state @ A.T + action @ B.T)
    )
    reward, ends = -abs(state[:, 0]), state[:, 1] > 1.5
    if last == "lasts":  # as a goal does, whose reward has not been found yet
        after[:, -1] = before[:, -1]
    after[:, 1] += before[:, -1] * (last == "pushes")
    reward += before[:, -1] * (last == "pays")
    ends = before[:, -1] > 1 if last == "ends" else ends
    split = holdout_split(np.arange(ROWS), 0.1, 10)
    return rollouts_of(before, action, after, reward=reward, terminated=ends, split=split)


@pytest.mark.parametrize("last", [None, "lasts", "pushes", "pays", "ends"])
def test_the_last_states_go_unread_only_if_none_of_them_matters(last):
    data = Transitions.learnable(wide_log(last), 1, torch.device("cpu"))
    assert count_derived(data, 7, 6, torch.Generator().manual_seed(0)) == (0 if last else 5)


def test_no_network_reads_them_and_the_model_still_predicts_them(tmp_path):
    log, brief = wide_log(), {"model.updates": 200, "model.epoch_updates": 200}
    settings = tiny(SKIPPING | brief | {"policy.kind": "dhmbpo", "policy.dhmbpo.batch": 8})
    rollcast.fit_model(settings, log).save(tmp_path)
    model = rollcast.load_model(tmp_path)
    actor = rollcast.fit_policy(settings, log, model).actor
    seen, action = torch.from_numpy(log.observation), torch.from_numpy(log.action)

    def answers(rows):
        draw = rollcast.Draw(torch.Generator().manual_seed(0))
        predicted = model.step(model.start(rows), action, rows[:, :0], draw)[1]
        return predicted.observation, model.termination_of(rows), actor.best(rows)

    spoiled = torch.cat([seen[:, :2], seen[:, 2:] + 100], dim=1)
    assert all(map(torch.equal, answers(seen), answers(spoiled)))
    missed = (answers(seen)[0].numpy() - log.next_observation).std(axis=0)
    assert (missed < 0.5 * log.next_observation.std(axis=0))[:5].all()
    export_policy(actor, tmp_path / "policy.onnx")  # which compares their actions


@pytest.mark.parametrize("linear", [False, True, "diagonal"])
def test_imagining_without_them_gives_the_same_values_and_gradients(linear):
    chosen = {"policy.kind": "dhmbpo", "policy.dhmbpo.batch": 8, "model.ensemble.linear": linear}
    log, settings = wide_log(), tiny(SKIPPING | chosen | {"policy.dhmbpo.sample": False})
    model = rollcast.fit_model(settings, log).model()
    learner = rollcast.fit_policy(settings, log, model)
    narrow, data = learner.imagination, Transitions.learnable(log, 1, torch.device("cpu"))
    assert narrow.data.window.shape[1] == 2

    def found(imagination):
        learner.imagination, rows = imagination, torch.arange(64)
        learner.window_range = trusted_range(imagination.data.window)
        learner.window_deviation = imagination.data.window.std(dim=0)
        start = imagination.data.window[rows]
        value, terms = learner.expand(start, rows, torch.Generator().manual_seed(0))
        return value, terms, torch.autograd.grad(value.mean(), list(learner.live.parameters()))

    torch.testing.assert_close(found(narrow), found(learner.imagination_in(model, data)))


def test_a_reward_of_the_users_may_read_them():
    chosen = {"policy.kind": "dhmbpo", "reward.expression": "-next(obs_2) ** 2"}
    log, settings = wide_log(), tiny(SKIPPING | chosen | {"policy.dhmbpo.batch": 8})
    learner = rollcast.fit_policy(settings, log, rollcast.fit_model(settings, log).model())
    assert learner.imagination.data.window.shape[1] == 7


def test_it_reads_them_again_once_new_rows_show_that_one_matters():
    settings = tiny(SKIPPING)
    fit = rollcast.fit_model(settings, wide_log())
    assert fit.model().derived == 5
    fit = rollcast.fit_model(settings, wide_log("pays"), trainer=fit, round=2)
    assert fit.model().derived == 0 and fit.model().rollout.inputs.deviation.isfinite().all()


@pytest.mark.parametrize(("min_rows", "derived"), [(2000, 5), (1000, 0)], ids=["early", "late"])
def test_only_early_rows_can_show_that_none_matters(min_rows, derived, monkeypatch):
    monkeypatch.setattr("rollcast.models.ensemble.trainer.MIN_ROWS", min_rows)
    fit = rollcast.fit_model(settings := tiny(SKIPPING), wide_log("pays"))
    assert fit.model().derived == 0
    assert rollcast.fit_model(settings, wide_log(), trainer=fit, round=2).model().derived == derived


@pytest.mark.parametrize(("source", "derived"), [("action", 5), ("observation", 0)])
def test_a_copy_of_the_action_goes_unread_but_not_a_stack_of_past_readings(source, derived):
    log = wide_log()
    log.next_observation[:, -1] = getattr(log, source)[:, 0]
    model = rollcast.fit_model(tiny(SKIPPING), log).model()
    assert (model.derived, bool(model.shifts)) == (derived, not derived)


def test_one_odd_stretch_does_not_make_a_slow_state_seem_a_goal():
    log = wide_log()
    log.observation[:, -1] = log.next_observation[:, -1] = log.next_observation[:, 0]
    log.observation[:50, -1] = log.next_observation[:50, -1] = 100  # a block that validates
    data = Transitions.learnable(log, 1, torch.device("cpu"))
    assert count_derived(data, 7, 6, torch.Generator().manual_seed(0)) > 0


def test_a_warm_start_on_few_rows_leaves_the_same_states_unread(tmp_path):
    rollcast.fit_model(tiny(SKIPPING), wide_log()).save(tmp_path)
    settings, few = tiny(SKIPPING | {"start_from": str(tmp_path)}), wide_log().newest(200)
    assert rollcast.fit_model(settings, few).model().derived == 5


def test_a_column_that_is_read_again_hardly_disturbs_the_network():
    rng = torch.Generator().manual_seed(0)
    rows, scaler, net = torch.randn(50, 3, generator=rng), Scaler(3), BatchedMlp(1, [3, 1])
    net.init_normal(rng)
    for _ in range(2):
        scaler.fit_inputs(rows, net, unread=[2])
    before = net.shared(scaler(rows))
    scaler.fit_inputs(rows, net)
    assert 0 < (net.shared(scaler(rows)) - before).std() < 0.1 * before.std()
