from itertools import pairwise

import numpy as np
import pytest
import torch

import rollcast
from rollcast.data.splits import Split
from rollcast.progress import Watcher
from support import tiny


class Recorder(Watcher):
    def __init__(self):
        self.reports = []

    def report(self, progress):
        self.reports.append(progress)

    def rounds_with(self, name):
        return [p.done for p in self.reports if name in p.metrics | p.timings]


@pytest.fixture
def loop_with(tmp_path):
    def run(changes):
        settings = tiny({"online.rounds": 4} | changes)
        rollouts = rollcast.collect(settings)
        trainer = rollcast.fit_model(
            settings, rollouts, rollcast.find_neighbors(settings, rollouts)
        )
        trainer.save(tmp_path)
        rollcast.fit_policy(settings, rollouts, trainer.model()).save(tmp_path)
        recorder = Recorder()
        return rollcast.learn_online(settings, rollouts, tmp_path, tmp_path, recorder), recorder

    return run


def test_rows_know_their_round_and_episodes_span_rounds(loop_with, tmp_path):
    loop, recorder = loop_with({})
    loop.save(tmp_path / "online")
    rollouts = rollcast.open_rollouts(tmp_path / "online")
    assert np.bincount(rollouts.round).tolist() == [200, 25, 25, 25, 25]
    assert set(rollouts.round[rollouts.episode == 7]) == {1, 2}
    for row, after in pairwise(range(200, 300)):
        is_continued = (rollouts.next_observation[row] == rollouts.observation[after]).all()
        assert is_continued != rollouts.truncated[row]
    assert rollouts.truncated[-1] and (rollouts.split[200:] == Split.HOLDOUT).any()
    np.testing.assert_array_equal(rollouts.split[:200], rollcast.collect(tiny()).split)
    assert recorder.reports[1].metrics["online/return"] == pytest.approx(rollouts.returns()[7])


def test_optimisers_continue_from_the_offline_pass(loop_with):
    loop, _ = loop_with({})
    assert loop.trainer.trainer.trainers["gradient"].optimizer.state["steps"][0] == 20 + 4 * 10
    assert loop.learner.optimizers["actor"].state["steps"][0] == 4 + 4 * 4


def test_a_scale_of_two_is_twice_the_widths_and_twice_the_updates_of_a_round(loop_with):
    widths = {"model.ensemble.width": 32, "policy.svg.width": 128}
    updates = {"online.model_updates": 20, "online.policy_updates": 8}
    scaled, by_hand = loop_with({"compute.scale": 2})[0], loop_with(widths | updates)[0]
    weights = (loop.learner.actor.state_dict() for loop in (scaled, by_hand))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_each_fit_has_its_own_interval(loop_with):
    every = {"online.model_every": 2, "online.gradient_every": 3, "online.policy_every": 4}
    _, recorder = loop_with(every | {"online.rounds": 6})
    assert recorder.rounds_with("rollout/loss") == [2, 4, 6]
    assert (
        recorder.rounds_with("gradient/loss") == recorder.rounds_with("seconds/neighbors") == [3, 6]
    )
    assert recorder.rounds_with("policy/actor_loss") == [4]


def test_the_gradient_ensemble_rests_when_the_learner_has_no_use_for_it(loop_with):
    _, recorder = loop_with({"policy.kind": "mbpo"})
    assert recorder.rounds_with("rollout/loss") and not recorder.rounds_with("gradient/loss")


def test_scoring_changes_no_weight(loop_with):
    plain, (scored, recorder) = loop_with({})[0], loop_with({"online.evaluate_every": 2})
    assert recorder.rounds_with("online/evaluation_return") == [0, 2, 4]
    weights = (loop.learner.actor.state_dict() for loop in (plain, scored))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("target", "rounds"), [(-1e6, 0), (1, 4)])
def test_a_target_return_stops_the_loop(loop_with, target, rounds):
    assert (
        loop_with({"online.evaluate_every": 1, "online.target_return": target})[0].round == rounds
    )


def test_the_limit_drops_whole_old_episodes(loop_with):
    rollouts = loop_with({"online.max_rows": 100})[0].buffer.rollouts
    assert len(rollouts) == 100 and rollouts.env_steps == 300
    assert rollouts.step[0] == 0 and rollouts.round.min() == 1


@pytest.mark.parametrize(
    ("rounds", "budget", "steps"), [(0, 275, 275), (0, 299, 275), (2, 999, 250)]
)
def test_a_budget_of_steps_takes_whole_rounds_that_fit(loop_with, rounds, budget, steps):
    loop, _ = loop_with({"online.rounds": rounds, "online.env_steps": budget})
    assert loop.buffer.env_steps == steps


@pytest.mark.parametrize(("target", "rounds"), [(None, 8), (1, 2)])
def test_the_budget_pays_for_scores_only_if_they_can_stop_the_run(loop_with, target, rounds):
    # A score takes 60 steps: 200 + 60 + 25 + 60 + 25 leaves no room for a third score and round.
    scored = {"online.evaluate_every": 1, "online.target_return": target}
    assert loop_with(scored | {"online.rounds": 0, "online.env_steps": 400})[0].round == rounds


def test_a_budget_with_no_room_for_a_round_is_refused():
    with pytest.raises(rollcast.RollcastError, match=r"env_steps is 210.*Raise it to 225"):
        tiny({"online.env_steps": 210})
