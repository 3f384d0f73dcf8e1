import base64
import re
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import rollcast
from plants import A, LinearModel, linear_log, spec_for
from rollcast.actors.gaussian import GaussianActor
from rollcast.data.timeline import Timeline
from rollcast.evaluation.forecasts import ForecastScores
from rollcast.plant.diagnostics.baselines import fit_arx
from rollcast.seeds import training_episode_seed
from support import tiny

NO_ENV = {"env.id": None, "data.files": ["unused"], "evaluate.horizons": [1, 3, 999]}


def test_an_exact_model_and_arx_make_no_error_and_persistence_its_own():
    log = linear_log(count=300, noise=0)
    errors = rollcast.evaluate(tiny(NO_ENV), log, LinearModel(log.spec)).metrics["forecast"][
        "obs_1"
    ]
    assert list(errors["model"]) == ["1", "3"]
    assert errors["model"]["3"] < 1e-6 and errors["arx"]["3"] < 1e-5
    rows = np.append(log.observation[210:, 1], log.next_observation[-1, 1])
    expected = np.sqrt(np.mean(np.square(rows[10:] - rows[7:-3])))
    assert errors["persistence"]["3"] == pytest.approx(expected, rel=1e-5)


def test_a_right_band_covers_nine_in_ten():
    truth = np.random.default_rng(0).normal(0, 2, (2, 20_000, 1))
    known = np.ones((2, 20_000), bool)
    scores = ForecastScores(
        ("x",), [1, 2], truth, known, {"model": 0 * truth}, 2 + 0 * truth, known
    )
    assert scores.coverage() == pytest.approx(0.9, abs=0.005)


def test_the_return_in_an_exact_model_is_the_true_one():
    log = linear_log(count=300, noise=0)
    idle = GaussianActor(log.spec, history=1, hidden=[2])  # all zeros, so it never acts
    metrics = rollcast.evaluate(tiny(NO_ENV), log, LinearModel(log.spec), idle).metrics
    states = [np.linalg.matrix_power(A, step) @ log.observation[210] for step in range(90)]
    assert metrics["model_return_mean"] == pytest.approx(-np.square(states).sum(), rel=1e-4)


def test_returns_are_those_of_a_plain_loop_on_seeds_that_training_never_uses():
    settings = tiny({"policy.kind": "sac", "evaluate.copies": 2})
    rollouts = rollcast.collect(settings)
    policy, returns = rollcast.fit_policy(settings, rollouts).actor, []
    env = gymnasium.make("Pendulum-v1")
    for seed in range(20_000, 20_003):
        (observation, _), carry, total = env.reset(seed=seed), None, 0
        for _ in range(30):
            action, carry = policy.act(observation, carry)
            observation, reward, *_ = env.step(action)
            total += reward
        returns.append(total)
    metrics = rollcast.evaluate(settings, rollouts, None, policy).metrics
    expected = {"return_mean": np.mean(returns), "return_std": np.std(returns), "episodes": 3}
    assert metrics.pop("random_return_mean") < 0 and not metrics.pop("beats_random")
    assert metrics == pytest.approx(expected | {"env_steps": 200}, rel=1e-4)
    assert min(training_episode_seed(0, episode) for episode in range(999)) > 10**9 + 10**6


def test_names_stay_text_in_the_report_and_the_plots(tmp_path):
    log = linear_log(count=300, spec=replace(spec_for(), states=("<script>$x_$", "=1+1")))
    rollcast.evaluate(tiny(NO_ENV), log, LinearModel(log.spec)).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    pictures = "".join(base64.b64decode(s).decode() for s in re.findall(r'base64,([^"]+)', page))
    for text in (page, pictures):
        assert "<script" not in text and "&lt;script&gt;$x_$" in text
    assert "http" not in page
    assert "\n'=1+1,model" in (tmp_path / "plots/forecast.csv").read_text()


def test_arx_does_not_depend_on_the_units():
    log = linear_log(count=300, noise=0.01)
    timeline = Timeline(log, log.learnable)
    plain = fit_arx(timeline).open_loop(timeline, np.array([20]), 5)
    for array, factor in ((log.observation, 1e6), (log.next_observation, 1e6), (log.action, 1e-9)):
        array *= factor
    scaled = fit_arx(timeline).open_loop(timeline, np.array([20]), 5)
    np.testing.assert_allclose(scaled, 1e6 * plain, rtol=1e-3)


def test_the_report_runs_the_model_under_the_settings_threads_and_seed(tmp_path):
    log, seen = linear_log(count=300), []

    class Watched(LinearModel):
        def open_loop(self, *given, **named):
            seen.append((torch.get_num_threads(), torch.rand(()).item()))
            return super().open_loop(*given, **named)

    evaluation = rollcast.evaluate(tiny(NO_ENV | {"compute.threads": 2}), log, Watched(log.spec))
    saves = []
    for _ in range(2):
        seen.clear()
        evaluation.save(tmp_path)
        saves.append(list(seen))
    assert saves[0] == saves[1] and {threads for threads, _ in seen} == {2}
    assert torch.get_num_threads() == 1
