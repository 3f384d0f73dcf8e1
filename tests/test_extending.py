"""Kinds from outside the library: the docs' examples, subclasses, copies and faulty ones."""

import re
import sys

import pytest
import torch

import rollcast
from plants import A, B, linear_log
from rollcast.models.base import MODELS
from rollcast.plant.identify.process.family import ProcessModels
from rollcast.plant.identify.trainer import StateSpaceTrainer
from rollcast.progress import Watcher
from rollcast.settings import kinds
from support import CHECKOUT, DREAMER, PPO, Project, files_in, learn, tiny

MODEL, LEARNER, BONUS, CHECK = re.findall(
    "```python\n(.*?)```", (CHECKOUT / "docs/extending.md").read_text(), re.DOTALL
)
LIBRARY = CHECKOUT / "pipeline/rollcast"
SMALL = {key: value for key, value in (DREAMER | PPO).items() if key.count(".") > 1} | {
    "policy.updates": 2,
    "policy.mbpo.starts": 20,
    "policy.mpc.horizon": 2,
    "policy.svg.horizon": 2,
    "policy.ppo.horizon": 3,
    "bonus.rnd.updates": 2,
    "bonus.acb.updates": 2,
}


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes the module `own`."""
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "own.py").write_text
    sys.modules.pop("own", None)


def partners(section, name):
    """The first kinds that let this one run."""
    need, chosen = kinds.TABLES[section][name].needs, {f"{section}.kind": name}
    if section == "policy":
        chosen["model.kind"] = kinds.having(kinds.MODELS, need)[0]
    if section == "bonus":
        chosen["policy.kind"] = kinds.having(kinds.POLICIES, need)[0]
    return chosen


@pytest.mark.parametrize(
    ("section", "name"),
    [(section, name) for section, table in kinds.TABLES.items() for name in kinds.classes(table)],
)
def test_every_built_in_kind_conforms(section, name, hasty_tuning):
    goal = {"reward.track": {"obs_2": 0}, "history": 2} if name == "pid" else {}
    rollcast.check_conformance(SMALL | partners(section, name) | goal)


@pytest.mark.parametrize("stored", [*kinds.classes(kinds.MODELS), "process"])
def test_a_models_row_says_what_it_does(stored, monkeypatch):
    if stored == "process":
        monkeypatch.setattr(StateSpaceTrainer, "tries", (ProcessModels,))
    name = "statespace" if stored == "process" else stored
    order = {"model.statespace.order": 3} if stored == "statespace" else {}
    settings = tiny(SMALL | order | {"model.kind": name, "policy.kind": "none"})
    row = kinds.MODELS[name]
    rollouts = rollcast.collect(settings)
    model = rollcast.fit_model(
        settings, rollouts, rollcast.find_neighbors(settings, rollouts)
    ).model()
    window, action = torch.ones(2, 3), torch.ones(2, 1)
    draw = rollcast.Draw(torch.Generator(), uncertainty="spread")
    carry, predicted = model.step(model.start(window), action, action[:, :0], draw)
    assert (predicted.uncertainty is not None) == (kinds.UNCERTAINTY in row.has)
    assert carry[:, :3].equal(predicted.observation) == (kinds.WINDOW in row.has)
    assert hasattr(model, "embed") == (kinds.LATENT in row.has)
    assert bool(model.config.get("has_gradient")) == (kinds.SLOPES in row.has)
    expected = MODELS[stored] if stored == "process" else row.stores
    assert f"{type(model).__module__}:{type(model).__name__}" == expected


def test_the_docs_examples_conform_and_run_as_stages(tmp_path):
    chosen = {"model.kind": "custom.model:LinearTrainer", "policy.kind": "custom.policy:Backprop"}
    chosen |= {"bonus.kind": "custom.policy:FarFromZero", "online.rounds": 1, "model.judge": True}
    project = Project(tmp_path / "project", chosen)
    (project.path / "custom/model.py").write_text(MODEL)
    (project.path / "custom/policy.py").write_text(LEARNER + BONUS)
    project.run(sys.executable, "-c", CHECK)
    assert "evaluate" in project.repro(warm=True)
    assert re.search(r"policy: policy 4/4 +policy/loss \d", project.output)
    assert (project.path / "out/model/judge/model.json").exists()


def test_the_docs_learner_learns_and_the_docs_bonus_reads_its_setting(own, tmp_path):
    own(MODEL + LEARNER + BONUS)
    chosen, log = {"policy.kind": "own:Backprop", "model.kind": "own:LinearTrainer"}, linear_log()
    model = rollcast.fit_model(tiny(chosen), log).model()
    aim = {"reward.expression": "-(next(obs_1) - 0.3) ** 2", "policy.updates": 150}
    actor = rollcast.fit_policy(tiny(chosen | aim), log, model).actor
    following = log.observation @ A.T + actor.act(log.observation)[0] @ B.T
    assert abs(following[:, 1] - 0.3).mean() < abs(log.next_observation[:, 1] - 0.3).mean() / 2
    bonus = PPO | {"bonus.kind": "own:FarFromZero", "bonus.custom": {"power": 0}}
    assert learn(tiny(bonus), tmp_path / "run").learner.bonus.metrics()["bonus/raw_max"] == 1


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ('"optimizer", ', "", "policy step ends elsewhere once resumed"),
        ("torch.randint(2**31, ()).item()", "torch.Generator().seed()", "other bytes"),
        ("torch.lerp(*self.ends, raw.sigmoid())", "9 * raw", "leaves the limits"),
        ("raw.sigmoid()), carry", "raw.sigmoid()), raw", "carry"),
        ("reward=predicted[..., -1]", "reward=predicted[:, -1]", "leading dimensions"),
        ("    def step(", "    observe = lambda self, carry, *_: carry\n    def step(", "observe"),
        (
            "        return model.req",
            "        model.layer.forward = lambda x: x\n        return model.req",
            "loaded",
        ),
        ("inputs.T @ targets)", "inputs.T @ targets) * 1e38", "NaN or infinity"),
    ],
)
def test_the_check_finds_a_broken_promise(own, before, after, message):
    assert before in MODEL + LEARNER
    own((MODEL + LEARNER).replace(before, after))
    chosen = {"model.kind": "own:LinearTrainer", "policy.kind": "own:Backprop"}
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.check_conformance(chosen | {"policy.updates": 3})


@pytest.mark.parametrize("kind", ["sac", "steve", "svg", "mbpo"])
@pytest.mark.parametrize("is_copy", [False, True])
def test_a_subclass_or_copy_of_a_learner_reads_its_settings(own, kind, is_copy, tmp_path):
    name = kind.title()
    subclass = f"from rollcast.learners import {kind}\nclass {name}({kind}.{name}): ..."
    own((LIBRARY / f"learners/{kind}.py").read_text() if is_copy else subclass)
    changes = {f"policy.{kind}.width": 5, "model.kind": "ensemble", "online.rounds": 1}
    for folder, named in (("ours", kind), ("theirs", f"own:{name}")):
        learn(tiny(changes | {"policy.kind": named}), tmp_path / folder).save(tmp_path / folder)
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")
    assert rollcast.load_policy(tmp_path / "theirs").config["hidden"] == [5, 5]


@pytest.mark.parametrize("name", ["history", "mine"])
def test_a_copy_of_the_history_model_reads_its_block_and_custom(own, name):
    own((LIBRARY / "models/single/history.py").read_text().replace('"history"', f'"{name}"'))
    changes = {"model.history.dropout": 0.3, "model.custom": {"width": 7}}
    settings = tiny(changes | {"model.kind": "own:HistoryTrainer"})
    model = rollcast.fit_model(settings, rollcast.collect(settings)).model()
    assert (model.lstm.hidden_size, model.config["dropout"]) == (7, 0.3)


def test_any_model_gets_terminations_and_bands(own, tmp_path):
    own(MODEL.replace("[..., :-1], outside]", "[..., :-1] + draw.sample, outside]"))
    changes = {"env.id": "CartPole-v1", "collect.steps": 1500, "model.updates": 400}
    settings = tiny(changes | {"model.kind": "own:LinearTrainer", "policy.kind": "mpc"})
    rollouts = rollcast.collect(settings)
    rollcast.fit_model(settings, rollouts).save(tmp_path)
    model = rollcast.load_model(tmp_path)
    world = rollcast.fit_policy(settings, rollouts, model).actor.world
    leaning, push = torch.tensor([[0, 0, 0.0, 0], [0, 0, 0.2, 2]]), torch.eye(2)
    after = world.step(leaning, leaning, push, push[:, :0], torch.Generator())
    assert after.terminated.round().tolist() == [0, 1]
    # The model claims a noise of 1, and the plant is all but linear.
    assert model.forecast([[0, 0, 0, 0]], [0]).std.max() < 0.05


def test_a_trainers_fit_gets_its_arguments_whatever_they_are_called(own):
    signature = "fit(self, log, count, number, verbose=False, patience=3):"
    check = "\n        assert (count, number, verbose, patience) == (20, 0, False, 3)"
    source = MODEL.replace("fit(self, rollouts, updates, round):", signature + check)
    own(source.replace("split(rollouts)", "split(log)"))
    fit = rollcast.fit_model(tiny({"model.kind": "own:LinearTrainer"}), linear_log())
    assert fit.trainer.weights is not None


def test_a_step_leaves_the_callers_threads_and_generators_alone():
    settings = tiny({"compute.threads": 2, "model.kind": "ensemble", "online.rounds": 1})
    state, rollouts = torch.get_rng_state(), rollcast.collect(settings)
    model = rollcast.fit_model(settings, rollouts, None, watcher := ThreadCounter()).model()
    rollcast.evaluate(
        settings, rollouts, model, rollcast.fit_policy(settings, rollouts, model).actor
    )
    assert (watcher.threads, torch.get_num_threads()) == (2, 1)
    assert torch.get_rng_state().equal(state)


class ThreadCounter(Watcher):
    def report(self, progress):
        self.threads = torch.get_num_threads()
