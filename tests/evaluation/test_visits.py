from dataclasses import replace

import numpy as np
import pytest

import rollcast
from plants import linear_rollouts
from rollcast.evaluation.visits import measure_coverage
from rollcast.settings.evaluate import EvaluateSettings
from support import PPO, learn, tiny


def test_a_cell_counts_once_from_its_first_visit():
    states = np.float32([[0, 0.1], [0, 0.4], [1, 0.4], [0, 0.6], [1, 0.3]])
    rollouts = replace(linear_rollouts(5), next_observation=states, split=np.zeros(5, "u1"))
    coverage = measure_coverage(rollouts, EvaluateSettings(cell_sizes=(1, 0.5)))
    assert coverage.first_visits.tolist() == [1, 3, 4]
    with pytest.raises(rollcast.RollcastError, match="cell_sizes has 1 numbers"):
        measure_coverage(rollouts, EvaluateSettings(cell_sizes=(1,)))
    with pytest.raises(rollcast.RollcastError, match="map_states: there is no 'x'"):
        measure_coverage(rollouts, EvaluateSettings(map_states=("x", "y")))


@pytest.mark.parametrize(
    ("changes", "states"),
    [
        ({"env.id": "toy_envs:Camera", "online.steps_per_round": 200}, 8),
        ({"env.id": "toy_envs:Counter", "evaluate.map_states": ["obs_0", "obs_0"]}, 3),
    ],
)
def test_the_report_shows_the_states_visited(changes, states, tmp_path):
    settings = tiny(PPO | changes)
    loop = learn(settings, tmp_path)
    evaluation = rollcast.evaluate(settings, loop.buffer.rollouts, None, loop.learner.actor)
    evaluation.save(tmp_path)
    assert evaluation.metrics["states_visited"] == states
    assert f"reach {states} distinct states" in (tmp_path / "report.html").read_text()
