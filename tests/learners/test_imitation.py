from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import rollcast
from plants import A, B, LinearModel, linear_log, rollouts_of
from rollcast.data.spec import Action, Spec
from rollcast.exporters.onnx import export_policy
from rollcast.learners.imitation.labels import recorded_labels
from support import learn, settings, tiny

CLONING = {"model.kind": "none", "policy.kind": "imitation", "policy.updates": 600}
DAGGER = {
    "model.kind": "delta",
    "policy.kind": "imitation",
    "policy.imitation.teacher": "planner",
    "policy.mpc.horizon": 4,
}


def test_it_clones_mixed_actions_with_no_reward_and_no_model():
    states = np.random.default_rng(0).uniform(990, 1010, (2000, 1))
    actions = np.hstack([np.where(states > 1000, 7, 3), 50 + 2 * (states - 1000)])
    spec = Spec(states=("s",), actions=(Action("gear", 3, 7, (3, 7)), Action("valve", 0, 100)))
    rollouts = rollouts_of(states, actions, states, replace(spec, has_reward=False))
    chosen = settings(CLONING | {"env.id": None, "data.files": ["log.csv"]})
    actor = rollcast.fit_policy(chosen, rollouts).actor
    np.testing.assert_allclose(actor.act([[995], [1004]])[0], [[3, 40], [7, 58]], atol=0.7)
    assert "no reward" in rollcast.evaluate(chosen, rollouts, None, actor).verdict.reasons[0]


def test_the_baseline_acts_until_the_window_fills_and_onnx_does_the_same(tmp_path):
    """The teacher repeats the reading of two rows ago."""
    states = np.random.default_rng(0).uniform(-0.8, 0.8, (3000, 1))
    rollouts = rollouts_of(states, np.roll(states, 2), np.roll(states, -1))
    own = {"policy.imitation.baseline": ["obs_0 > 0"], "policy.imitation.dropout": 0.1}
    actor = rollcast.fit_policy(settings(CLONING | own | {"history": 3}), rollouts).actor
    export_policy(actor, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    carry, theirs = None, np.zeros((1, actor.carry_size), np.float32)
    for reading, expected in zip((0.5, -0.4, 0.1, 0.3), (1, 0, 0.5, -0.4), strict=True):
        action, carry = actor.act([reading], carry)
        their, theirs = session.run(None, {"observation": np.float32([[reading]]), "carry": theirs})
        assert action == pytest.approx(expected, abs=0.08) and their[0] == pytest.approx(
            action, abs=1e-4
        )


def test_no_window_lies_in_both_parts():
    clock = np.arange(5000.0)[:, None]
    rollouts = rollouts_of(clock, clock, clock + 1)
    labels = recorded_labels(rollouts, rollouts.learnable, 3, 0.2, "cpu")
    train, held = (
        set(labels.window[part][:, ::2].flatten().tolist())
        for part in (~labels.is_held, labels.is_held)
    )
    assert not train & held and len(held) == pytest.approx(1000, abs=250)


def test_offline_dagger_learns_the_planners_law_from_a_random_log():
    rollouts = linear_log()
    chosen = settings(DAGGER | {"policy.updates": 300, "policy.imitation.labels": 500})
    learner = rollcast.fit_policy(chosen, rollouts, LinearModel(rollouts.spec))
    assert len(learner.queue.window) == 3 * 500
    costs = []
    for control in (lambda states: learner.actor.act(states)[0], lambda states: 0 * states[:, :1]):
        states, cost = np.random.default_rng(0).normal(0, 0.4, (50, 2)), 0
        for _ in range(20):
            states = states @ A.T + control(states) @ B.T
            cost += np.square(states).sum()
        costs.append(cost)
    assert costs[0] < 0.7 * costs[1]


def test_online_the_imitator_acts_and_the_queue_keeps_the_newest_labels(tmp_path):
    own = {"policy.imitation.queue": 40, "online.rounds": 1, "online.policy_updates": 1}
    loop = learn(tiny(DAGGER | own), tmp_path)
    rollouts, queue = loop.buffer.rollouts, loop.learner.queue
    fresh = rollouts.observation[rollouts.round == 1]
    first = rollcast.load_policy(tmp_path).act(fresh)[0]
    np.testing.assert_allclose(rollouts.action[rollouts.round == 1], first, atol=1e-5)
    assert len(queue.window) == 40 and np.array_equal(queue.window[-25:], fresh)
    assert np.abs(queue.action[-25:].numpy() - first).mean() > 0.2


@pytest.mark.parametrize(
    ("baseline", "message"),
    [(["next(obs_0)"], "another row"), (["action_0"], "no state"), (["1", "2"], "Give 1")],
)
def test_a_bad_baseline_is_refused(baseline, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        chosen = settings(CLONING | {"policy.imitation.baseline": baseline})
        rollcast.fit_policy(chosen, linear_log())


def test_an_episodes_first_rows_are_labelled_without_giving_the_label_away():
    clock = np.arange(100.0)[:, None]
    rollouts = rollouts_of(clock, clock + 0.5, clock + 1)
    labels = recorded_labels(rollouts, rollouts.learnable, 3, 0.2, "cpu")
    assert labels.window[:2].tolist() == [[0, 50, 0, 50, 0], [0, 0.5, 0, 0.5, 1]]
    assert labels.is_held.any()


def test_cloning_outlives_the_teachers_rows(tmp_path):
    rounds = {"policy.updates": 2, "online.rounds": 4, "online.max_rows": 60}
    assert learn(tiny(CLONING | rounds), tmp_path).buffer.rollouts.round.min() > 0
