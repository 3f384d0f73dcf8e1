from dataclasses import replace

import numpy as np
import pytest
import torch

import rollcast
from plants import A, B, LinearModel, linear_log
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Action, Spec
from rollcast.data.timeline import Timeline
from rollcast.evaluation.plant_figures import step_responses
from rollcast.off_policy.excitation import doubts_on_actions
from rollcast.off_policy.takeover import Takeover
from support import tiny

NO_ENV = {"env.id": None, "data.files": ["unused"]}


class Law(NetworkActor):
    def __init__(self, spec, gain, offset=0.0):
        super().__init__(spec)
        self.gain, self.offset = torch.tensor(gain).float(), offset

    def forward(self, observation, carry, rng=None):
        return (self.offset - observation @ self.gain)[:, None].clamp(-1, 1), carry


def verdict_on(log, *law, model=None, judge=None, changes=None):
    exact = LinearModel(log.spec, members=2)
    settings, policy = tiny(NO_ENV | (changes or {})), Law(log.spec, *law)
    return rollcast.evaluate(settings, log, model or exact, policy, judge=judge or exact).verdict


def wrong_model(spec, factor):
    model = LinearModel(spec, members=2)
    model.weights *= factor
    return model


def test_a_good_policy_is_better_and_a_bad_one_worse():
    log = linear_log()
    assert verdict_on(log, [0.5, 1.5]).word == "better"
    assert verdict_on(log, [0.0, 0.0], 0.5).word == "worse"


def test_the_policy_meets_the_logs_own_noise():
    log = linear_log(noise=0.3)
    takeover = verdict_on(log, [0.0, 0.0]).takeover
    test = Timeline(log, log.split == 2).rows
    state, total = log.observation[test[0]], 0
    for row in test[: len(takeover.policy_reward)]:
        total -= np.square(state).sum()
        noise = log.next_observation[row] - A @ log.observation[row] - B @ log.action[row]
        state = A @ state + noise
    assert takeover.policy_reward[:, 0, 0].sum() == pytest.approx(total, rel=1e-4)


def test_the_logged_controller_itself_gains_nothing_even_in_a_wrong_judge():
    log = linear_log(lambda state, *_: -0.5 * state[1], noise=0.1)
    verdict = verdict_on(log, [0.0, 0.5], judge=wrong_model(log.spec, 0.7))
    assert verdict.takeover.interval() == pytest.approx((0, 0), abs=1e-3)
    assert verdict.word == "cannot tell"
    assert "action_0 never varied on its own" in verdict.reasons[0]


@pytest.mark.parametrize(("noise", "word"), [(0.001, "cannot tell"), (0.3, "better")])
def test_errors_that_follow_from_the_readings_are_no_disturbance(noise, word):
    log = linear_log(noise=noise)
    verdict = verdict_on(log, [0.5, 1.5], judge=wrong_model(log.spec, 0.95))
    assert verdict.takeover.interval()[0] > 0 and verdict.word == word
    assert ("lacks some of the dynamics" in verdict.reasons[0]) == (word == "cannot tell")


def test_a_model_that_does_not_beat_persistence_cannot_tell():
    log = linear_log()
    verdict = verdict_on(log, [0.5, 1.5], model=wrong_model(log.spec, 1.2))
    assert verdict.word == "cannot tell" and "does not beat persistence" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("model", "policy", "advice"),
    [
        ("ensemble", "svg", "Raise policy.cloning or policy.penalty, or narrow"),
        ("ensemble", "mpc", "Raise policy.penalty, or narrow"),
        ("delta", "svg", "Raise policy.cloning, or narrow"),
        ("delta", "mpc", "no data. Narrow its limits."),
    ],
)
def test_leaving_the_data_cannot_tell_and_the_advice_suits_the_method(model, policy, advice):
    log = linear_log(lambda state, last, rng: rng.uniform(-0.2, 0.2))
    changes = {"reward.expression": "obs_0", "model.kind": model, "policy.kind": policy}
    verdict = verdict_on(log, [0.0, 0.0], 1.0, changes=changes)
    assert verdict.takeover.interval()[0] > 0 and verdict.outside > 0.9
    assert verdict.word == "cannot tell" and advice in " ".join(verdict.reasons)


def test_a_short_log_or_no_judge_cannot_tell():
    log = linear_log(count=120)
    assert "too short" in " ".join(verdict_on(log, [0.5, 1.5]).reasons)
    metrics = rollcast.evaluate(tiny(NO_ENV), log, None, Law(log.spec, [0, 0])).metrics
    assert metrics["verdict"] == "cannot tell"


@pytest.mark.parametrize("unbroken_from", [1500, 1440])
def test_a_test_part_in_fragments_cannot_tell(unbroken_from):
    log = linear_log()
    log.episode[:] = np.arange(1500).clip(1050, unbroken_from) // 3
    verdict = verdict_on(log, [0.5, 1.5])
    assert verdict.word == "cannot tell" and "broken up" in " ".join(verdict.reasons)


def test_an_ending_that_the_judge_cannot_foresee_ends_the_policys_episode_too():
    log = linear_log()
    log.episode[:] = np.arange(1500) // 60 * 2 + (np.arange(1500) % 60 >= 20)
    log.terminated[:] = np.diff(log.episode, append=-1) != 0
    takeover = verdict_on(log, [0.0, 0.0], changes={"reward.expression": "1"}).takeover
    assert takeover.interval() == (0, 0)


def test_the_interval_by_hand():
    gains = np.array([[[1.0, 2, 3], [3, 4, 5]]])  # one step, two members, three stretches
    # Student's 4.303 times 1 / sqrt(3) over the stretches, and twice sqrt(2) over the members.
    half = 4.30265 / 3**0.5 + 2 * 2**0.5
    takeover = Takeover(np.zeros((1, 3)), gains, None, None, None, None)
    assert takeover.interval() == pytest.approx((3 - half, 3 + half), abs=1e-4)


def sine(state, last, rng):
    sine.time = getattr(sine, "time", 0) + 1
    return 0.5 * np.sin(sine.time / 3) + 0.5 * np.sin(sine.time / 7)


def remembering(law):
    """`law` sees the second state in all rows so far."""
    seen = [0.0] * 9
    return lambda state, last, rng: seen.append(state[1]) or law(seen)


CONTROLS = {
    "delayed": (False, remembering(lambda seen: -0.3 * seen[-7])),
    "random": (True, None),
    "rare steps": (True, lambda s, last, rng: rng.uniform(-1, 1) if rng.random() < 0.03 else last),
    "sines": (True, sine),
    "dithered": (True, lambda s, last, rng: -s[1] + rng.normal(0, 0.2)),
    "constant": (False, lambda s, last, rng: 0.3),
    "proportional": (False, lambda s, last, rng: -s[0] - s[1]),
    "saturating": (False, lambda s, last, rng: -12 * s[1]),
    "integral": (False, lambda s, last, rng: last - 0.05 * s[1]),
    "curved": (False, lambda s, last, rng: -np.tanh(4 * s[1]) + 0.5 * np.sin(5 * s[0])),
    "hysteresis": (
        False,
        lambda s, last, rng: -1 if s[0] > 0.5 else 1 if s[0] < -0.5 else last or 1,
    ),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_actions_of_their_own_are_told_from_a_controllers(name):
    is_free, control = CONTROLS[name]
    log = linear_log(control, noise=0.05)
    assert (not doubts_on_actions(Timeline(log, log.learnable))) == is_free


def test_the_step_response_is_the_plants():
    log = linear_log(count=200)
    ((words, responses),) = step_responses(
        LinearModel(log.spec), Timeline(log, log.split == 2), 2, 4
    )
    expected = 0.5 * np.array([0 * B, B, A @ B + B])[..., 0]
    assert words == "action_0 up by 0.5"
    np.testing.assert_allclose(
        responses, np.broadcast_to(expected[:, None], responses.shape), atol=1e-5
    )


def test_the_report_shows_the_verdict_and_every_view(tmp_path):
    log = linear_log(count=500)
    log = replace(log, spec=replace(log.spec, actions=(replace(log.spec.actions[0], name="<b>"),)))
    exact = LinearModel(log.spec)
    rollcast.evaluate(tiny(NO_ENV), log, exact, Law(log.spec, [0, 0]), judge=exact).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    for heading in (
        "logged behaviour:",
        "actions",
        "Forecasts",
        "Calibration",
        "Step resp",
        "coverage",
    ):
        assert any(heading in part.partition("</h2>")[0] for part in page.split("<h2>")[1:])


@pytest.mark.parametrize(("overridden", "is_free"), [(0.0, False), (0.4, True)])
def test_a_switch_is_judged_by_its_value_and_not_by_its_other_level(overridden, is_free):
    def on_off(state, last, rng):
        return rng.choice([-1, 1]) if rng.random() < overridden else -np.sign(state[1])

    spec = Spec(states=("x", "v"), actions=(Action("switch", -1, 1, (-1, 1)),))
    log = linear_log(on_off, spec=spec)
    assert (doubts_on_actions(Timeline(log, log.learnable)) == {}) == is_free
