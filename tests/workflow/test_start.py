"""Going on from another project's model and policy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rollcast
from rollcast.cli.init import plan_project
from rollcast.nets.optimizer import Adam
from rollcast.settings.trees import nest
from rollcast.settings.writer import render
from rollcast.workflow import pin, watch
from rollcast.workflow.steps.best import Earlier
from support import CHECKOUT, DREAMER, PPO, TINY, learn, tiny

ONLINE = {"model.kind": "ensemble", "model.ensemble.elites": 3, "online.rounds": 1}
SMALL_AUTO = {"policy.kind": "auto", "policy.updates": 2, "policy.dhmbpo.batch": 8}
METHODS = {
    "svg": {"model.kind": "ddppo"},
    "mbpo": {"policy.kind": "mbpo"},
    "dqn": {"env.id": "CartPole-v1", "model.kind": "none", "policy.kind": "dqn"},
    "imitation": {"model.kind": "delta", "policy.kind": "imitation"},
    "dreamer": DREAMER,
    "ppo": PPO,
    "auto": SMALL_AUTO,
}


def trained(folder, changes=None):
    learn(tiny(ONLINE | (changes or {})), folder / "first").save(folder / "last")
    return folder / "last"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("earlier"))


def weights(network):
    """Summed over an ensemble's members, since they change places."""
    return torch.cat([(w.sum(0) if w.dim() == 3 else w).flatten() for w in network.parameters()])


@pytest.mark.parametrize("method", METHODS)
def test_training_goes_on_from_the_earlier_weights(tmp_path, method):
    folder = trained(tmp_path, METHODS[method])
    found = {}
    for start in (None, str(folder)):
        (here := tmp_path / str(bool(start))).mkdir()
        found[start] = trained(here, METHODS[method] | {"seed": 1, "start_from": start})
    loaders = [rollcast.load_model] * (folder / "model.json").exists()
    for load in loaders + [rollcast.load_policy] * (method != "auto"):  # which chooses anew
        cold, warm = ((weights(load(end)) - weights(load(folder))).norm() for end in found.values())
        assert warm < cold / 2


@pytest.mark.parametrize(("share", "pace"), [(0.1, 0.03), (0.5, 0.25), (2, 1)])
def test_it_learns_slowly_until_it_has_as_many_steps_as_before(earlier, share, pace, monkeypatch):
    steps, rates = int(share * rollcast.open_rollouts(earlier).env_steps), []
    monkeypatch.setattr(Adam, "_step", lambda own, _, rate: rates.append(rate / own.learning_rate))
    settings = tiny(ONLINE | {"start_from": str(earlier), "collect.steps": steps})
    rollouts = rollcast.collect(settings)
    model = rollcast.fit_model(settings, rollouts).model()
    assert max(rates) == pytest.approx(pace, rel=0.01)  # the steps are a whole number
    rates.clear()
    rollcast.fit_policy(settings, rollouts, model)
    assert max(rates) == pytest.approx(pace, rel=0.01)


def test_the_rounds_begin_with_the_earlier_policy_and_keep_it_on_a_tie(earlier, tmp_path):
    brief = {"collect.steps": 40, "online.steps_per_round": 20, "online.evaluate_episodes": 1}
    settings = tiny(ONLINE | brief | {"start_from": str(earlier)})
    loop = learn(settings, tmp_path)
    assert not torch.equal(weights(loop.learner.actor), weights(rollcast.load_policy(earlier)))
    kept = loop.given.unless_beaten(Earlier(1, loop.learner.actor, None), lambda _: np.zeros(3))
    assert torch.equal(weights(kept.actor), weights(rollcast.load_policy(earlier)))


@pytest.mark.parametrize(("own", "steps"), [({}, 70), ({"collect": {"steps": 900}}, 900)])
def test_init_shortens_the_first_pass_to_a_round(earlier, own, steps):
    chosen = {"start_from": str(earlier), "online": {"rounds": 2, "steps_per_round": 70}}
    assert plan_project([], None, chosen | own)[0].collect.steps == steps


def test_the_earlier_policy_collects_the_first_rollouts(earlier):
    warm = rollcast.collect(tiny({"start_from": str(earlier)}))
    named = rollcast.collect(tiny({"collect.policy": str(earlier)}))
    assert np.array_equal(warm.action, named.action)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.id": "MountainCarContinuous-v0"}, r"states of the model .*'obs_2'\], and this"),
        ({"history": 2}, "reads 1 rows. Set history"),
        ({"model.ensemble.width": 8}, "the model in .* is of another kind or size"),
        ({"model.ensemble.rms_norm": True}, "the model in .* is of another kind or size"),
        ({"model.kind": "delta"}, "the model in .* is of another kind or size"),
        ({"policy.kind": "dhmbpo"}, "the policy in .* is of another kind or size"),
        ({"policy.kind": "ppo"}, "the policy in .* is of another kind or size"),
        ({"model.kind": "statespace", "policy.kind": "mpc"}, "always made anew"),
        ({"start_from": "nowhere"}, "no model or policy in nowhere"),
    ],
)
def test_a_start_that_does_not_fit_is_named(earlier, tmp_path, changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        trained(tmp_path, {"start_from": str(earlier)} | changes)


@pytest.mark.parametrize("own", [{}, {"model.ensemble.width": 8}])
def test_init_takes_the_ensembles_sizes_from_the_start_and_not_from_the_recipe(earlier, own):
    chosen = nest({"env.id": "Pendulum-v1", "start_from": str(earlier)} | own)
    size = plan_project([], "continuous", chosen)[0].model.ensemble
    before = tiny(ONLINE | own).model.ensemble
    assert (size.members, size.elites, size.hidden) == (before.members, 3, before.hidden)
    assert not (size.rms_norm or size.linear)


def test_a_loaded_model_or_policy_is_pointed_to_the_setting(earlier):
    given = tiny(ONLINE), rollcast.open_rollouts(earlier)
    with pytest.raises(rollcast.RollcastError, match="start_from"):
        rollcast.fit_model(*given, trainer=rollcast.load_model(earlier))
    with pytest.raises(rollcast.RollcastError, match="start_from"):
        rollcast.fit_policy(*given, learner=rollcast.load_policy(earlier))


def test_no_score_comes_from_rows_that_the_earlier_model_has_seen(earlier, tmp_path):
    def planned(rows):
        np.savez(tmp_path / "set.npz", **rows.arrays)
        chosen = nest(TINY | {"model.kind": "ensemble", "start_from": str(earlier)})
        return plan_project([tmp_path / "set.npz"], None, chosen | {"data": {}})

    with pytest.raises(rollcast.RollcastError, match=r"has learned from \d+% of the test part"):
        planned(rollcast.open_rollouts(earlier))
    settings, copies = planned(rollcast.collect(tiny({"seed": 1})))
    assert settings.start_from == "data/start"
    assert copies["data/start/trainer.json"] == earlier / "trainer.json"


def test_dvc_is_shown_each_stages_own_part_of_the_start(earlier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "custom", "custom")
    pin.write_pin(Path())
    shutil.copytree(earlier, "data/start")
    Path("params.yaml").write_text(render(tiny({"start_from": "data/start"})))
    watch.refresh()
    for stage, stems in (("model", {"model", "trainer"}), ("policy", {"policy", "learner"})):
        assert {Path(p).stem for p in json.loads(watch.list_of(stage).read_text())} == stems
    Path("params.yaml").write_text(render(tiny({"start_from": "."})))
    with pytest.raises(rollcast.RollcastError, match="own results"):
        watch.refresh()
