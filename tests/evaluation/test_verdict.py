from dataclasses import replace

import numpy as np
import pytest
import torch

import rollcast
from plants import A, B, LinearModel, linear_log
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Action, Spec
from rollcast.data.timeline import Timeline
from rollcast.models.base import Prediction, Review
from rollcast.models.reward import RewardNet
from rollcast.off_policy.excitation import unknown_effects
from rollcast.off_policy.interval import interval
from rollcast.off_policy.rollout import Run
from rollcast.off_policy.support import Support
from support import tiny

NO_ENV = {"env.id": None, "data.files": ["unused"]}


class Law(NetworkActor):
    def __init__(self, spec, gain, offset=0.0):
        super().__init__(spec)
        self.gain, self.offset = torch.tensor(gain).float(), offset

    def forward(self, observation, carry, rng=None):
        return (self.offset - observation @ self.gain)[:, None].clamp(-1, 1), carry


class Posterior(LinearModel):
    """Its members are drawn from the covariance of a least-squares fit to the training rows."""

    is_linear = True

    def __init__(self, log, members=12):
        super().__init__(log.spec, members=members)
        rows = np.hstack([log.observation, log.action], dtype=float)[log.learnable]
        after = log.next_observation[log.learnable]
        covariance = np.linalg.inv(rows.T @ rows + 1e-3 * np.eye(3))
        fitted = covariance @ rows.T @ after
        draws = np.random.default_rng(0).standard_normal((members, 3, 2))
        drawn = fitted + np.linalg.cholesky(covariance) @ draws * (after - rows @ fitted).std(
            axis=0
        )
        self.drawn = torch.tensor(drawn).float()
        self.change = torch.tensor((after - rows[:, :2]).std(axis=0)).float()

    def step(self, carry, action, outside, draw):
        rows = torch.cat([carry, action], dim=-1)
        each = rows.flatten(0, -2) @ self.drawn
        spread = ((each - each.mean(dim=0)) / self.change).norm(dim=-1).amax(dim=0)
        after = rows @ self.drawn if rows.dim() == 3 else each.mean(dim=0)
        return after, Prediction(after, -carry.square().sum(-1), None, spread.view(rows.shape[:-1]))


class Local(LinearModel):
    """Exact, but like networks its members part beyond the actions that they have seen."""

    def step(self, carry, action, outside, draw):
        after, predicted = super().step(carry, action, outside, draw)
        return after, predicted._replace(uncertainty=(action[..., 0].abs() - 0.2).relu())


def timid(state, last, rng):
    return rng.uniform(-0.2, 0.2)


def verdict_on(log, *law, judge=None, changes=None):
    exact = LinearModel(log.spec, members=2)
    settings, policy = tiny(NO_ENV | (changes or {})), Law(log.spec, *law)
    return rollcast.evaluate(settings, log, exact, policy, judge=judge or exact).verdict


def unknown_in(log, judge=None):
    return unknown_effects(judge or LinearModel(log.spec), Timeline(log, log.learnable), [])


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
    compared = verdict_on(log, [0.0, 0.0]).counterfactual
    test = Timeline(log, log.split == 2).rows
    state, total = log.observation[test[0]], 0
    for row in test[: len(compared.policy.reward)]:
        total -= np.square(state).sum()
        noise = log.next_observation[row] - A @ log.observation[row] - B @ log.action[row]
        state = A @ state + noise
    assert compared.policy.reward[:, 0, 0].sum() == pytest.approx(total, rel=1e-4)


def test_the_logged_controller_itself_gains_nothing_even_in_a_wrong_judge():
    log = linear_log(lambda state, *_: -0.5 * state[1], noise=0.1)
    verdict = verdict_on(log, [0.0, 0.5], judge=wrong_model(log.spec, 0.7))
    assert interval(verdict.counterfactual.gains) == pytest.approx((0, 0), abs=1e-3)
    assert verdict.word == "cannot tell" and "about as good" in verdict.reasons[0]


@pytest.mark.parametrize("judge", [lambda log: LinearModel(log.spec), Posterior])
def test_no_other_policy_is_judged_on_a_log_of_a_controller_alone(judge):
    log = linear_log(lambda state, *_: -0.5 * state[1], noise=0.1)
    verdict = verdict_on(log, [0.5, 1.5], judge=judge(log))
    assert verdict.word == "cannot tell"
    assert "action_0 never varied on its own" in " ".join(verdict.reasons)


@pytest.mark.parametrize("resolution", [0.05, 0.2])
def test_rounded_readings_are_no_excitation_however_well_the_members_agree(resolution):
    log = linear_log(lambda state, last, rng: last - 0.03 * state[1], noise=0.1, count=3000)
    for readings in (log.observation, log.next_observation):
        readings[:] = (readings / resolution).round() * resolution
    log = replace(log, setpoints={"wanted": np.zeros(3000)})
    judge = LinearModel(log.spec, members=2)
    judge.is_linear = True
    assert "as under a controller" in unknown_in(log, judge)["action_0"]
    log.setpoints["wanted"][1000:] = 1
    assert not unknown_in(log, judge)


def test_two_large_moves_show_a_linear_judge_an_actions_effect():
    times = iter(range(1500))
    log = linear_log(lambda *_: float(300 < next(times) < 600))
    assert not unknown_in(log, Posterior(log)) and "only 2 time" in unknown_in(log)["action_0"]


@pytest.mark.parametrize("count", [1500, 20_000])
def test_a_well_identified_linear_plant_supports_a_policy_far_beyond_its_log(count):
    log = linear_log(timid, count=count)
    changes = {"reward.expression": "obs_0"}
    verdict = verdict_on(log, [0.0, 0.0], 1.0, judge=Posterior(log), changes=changes)
    assert verdict.word == "better" and verdict.outside == 0
    assert "obs_0, obs_1 well beyond the logged range" in " ".join(verdict.reasons)
    low, high = interval(verdict.counterfactual.gains)
    exact = verdict_on(log, [0.0, 0.0], 1.0, changes=changes).counterfactual.gains.mean()
    assert low < exact < high


def test_a_reward_network_that_all_members_share_is_not_trusted_beyond_the_log():
    log = linear_log(timid)
    judge = Posterior(log)
    assert verdict_on(log, [0.0, 0.0], 1.0, judge=judge).outside == 0
    judge.reward = RewardNet(log.spec)
    assert verdict_on(log, [0.0, 0.0], 1.0, judge=judge).outside > 0.8
    assert verdict_on(log, [0.0, 0.0], judge=judge).outside == 0


@pytest.mark.parametrize(
    "review",
    [
        Review(invalid=("No.",)),
        Review(unsupported=("No.",)),
        Review(unknown_effects=(("action_0", "No."),)),
    ],
)
def test_the_judge_can_speak_against_itself(review):
    log = linear_log()
    judge = LinearModel(log.spec, members=2)
    judge.review = lambda rollouts: review
    verdict = verdict_on(log, [0.5, 1.5], judge=judge)
    assert verdict.word == "cannot tell" and verdict.reasons[0] == "No."


def test_rows_of_an_earlier_plant_count_for_nothing():
    log = linear_log()
    log.next_observation[:1200] *= -1
    judge = LinearModel(log.spec, members=2)
    assert verdict_on(log, [0.5, 1.5], judge=judge).word == "cannot tell"
    judge.review = lambda rollouts: Review(first_row=1200)
    assert verdict_on(log, [0.5, 1.5], judge=judge).word == "better"


def test_a_gain_that_is_borrowed_from_the_future_is_not_called_better():
    log = linear_log(lambda state, last, rng: rng.uniform(0.4, 0.6))
    changes = {"reward.expression": "obs_0 - 1.5 * action_0", "evaluate.verdict_steps": 16}
    verdict = verdict_on(log, [0.0, 0.0], changes=changes)
    assert interval(verdict.counterfactual.gains)[0] > 0
    assert verdict.word == "cannot tell" and "turns round" in verdict.reasons[0]


def test_a_run_survives_any_number_of_contacts_but_never_returns_from_unknown_ground():
    def outside(disagreement):
        return Support(1.0).is_outside(Run(None, None, None, np.array(disagreement, float)))

    assert not outside(([3, 3] + [0.5] * 28) * 50).any()
    for excursion in ([1.5] * 50, [1e4], [np.nan]):
        found = outside([0.5] * 100 + excursion + [0.5] * 100)
        assert not found[:100].any() and found[-100:].all()


@pytest.mark.parametrize(("noise", "word"), [(0.001, "cannot tell"), (0.3, "better")])
def test_errors_that_follow_from_the_readings_are_no_disturbance(noise, word):
    log = linear_log(noise=noise)
    verdict = verdict_on(log, [0.5, 1.5], judge=wrong_model(log.spec, 0.95))
    assert interval(verdict.counterfactual.gains)[0] > 0 and verdict.word == word
    assert ("lacks some of the dynamics" in verdict.reasons[0]) == (word == "cannot tell")


def test_a_model_that_does_not_beat_persistence_cannot_tell():
    log = linear_log()
    verdict = verdict_on(log, [0.5, 1.5], judge=wrong_model(log.spec, 1.2))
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
    log = linear_log(timid)
    changes = {"reward.expression": "obs_0", "model.kind": model, "policy.kind": policy}
    verdict = verdict_on(log, [0.0, 0.0], 1.0, judge=Local(log.spec), changes=changes)
    assert interval(verdict.counterfactual.gains)[0] > 0 and verdict.outside > 0.8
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
    compared = verdict_on(log, [0.0, 0.0], changes={"reward.expression": "1"}).counterfactual
    assert interval(compared.gains) == (0, 0)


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
    assert (not unknown_in(log)) == is_free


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


@pytest.mark.parametrize("kind", ["ensemble", "statespace"])
@pytest.mark.parametrize(("overridden", "is_free"), [(0.0, False), (0.4, True)])
def test_a_switch_is_judged_by_its_value_and_not_by_its_other_level(overridden, is_free, kind):
    def on_off(state, last, rng):
        return rng.choice([-1, 1]) if rng.random() < overridden else -np.sign(state[1])

    spec = Spec(states=("x", "v"), actions=(Action("switch", -1, 1, (-1, 1)),))
    log = linear_log(on_off, spec=spec)
    size = {"model.statespace.order": 2, "model.statespace.units": 0, "model.updates": 30}
    roles = {"model.kind": kind, "model.judge": True, "history": 2, "policy.kind": "none"}
    judge = rollcast.fit_model(tiny(NO_ENV | size | roles), log).judge()
    assert judge.is_linear == (kind == "statespace")
    assert (unknown_in(log, judge) == {}) == is_free
