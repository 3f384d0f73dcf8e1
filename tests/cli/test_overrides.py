import pytest

from rollcast.cli.init import plan_project
from rollcast.recipes import list_recipes
from rollcast.settings.trees import nest
from rollcast.settings.writer import render
from rollcast.sweeps.grid import read_sweep


def planned(recipe, chosen):
    return plan_project([], recipe, nest(chosen))[0]


def rounds_of(settings):
    return settings.online.max_rounds(settings.collect.steps)


@pytest.mark.parametrize(
    "recipe", [name for name in list_recipes() if name.startswith(("ppo", "s"))]
)
def test_a_typed_budget_of_steps_is_spent(recipe):
    settings = planned(recipe, {"online.env_steps": 3e5})
    spent = settings.collect.steps + rounds_of(settings) * settings.online.steps_per_round
    assert 0 <= 300_000 - spent < settings.online.steps_per_round


def test_typed_rounds_replace_the_recipes_steps():
    assert rounds_of(planned("continuous", {"online.rounds": 5000})) == 5000
    assert not planned("continuous", {"online.rounds": 0}).online.is_on


@pytest.mark.parametrize(
    ("chosen", "updates"),
    [
        ({"online.env_steps": 300_000}, 292),
        ({"online.rounds": 20}, 20),
        ({"online.rounds": 20, "online.env_steps": 300_000}, 20),
        ({"online.rounds": 20, "policy.ppo.anneal_updates": 5}, 5),
    ],
)
def test_the_learning_rate_decays_over_the_typed_budget(chosen, updates):
    assert planned("ppo-cartpole", chosen).policy.ppo.anneal_updates == updates


@pytest.mark.parametrize(
    ("chosen", "kind", "fade"),
    [
        ({"policy.kind": "dhmbpo"}, "rnd", 200),
        ({"policy.kind": "mpc"}, "none", None),
        ({"bonus.kind": "rnd"}, "rnd", None),
    ],
)
def test_a_recipes_fading_bonus_gives_way_to_another_learner_or_bonus(chosen, kind, fade):
    bonus = planned("continuous", chosen).bonus
    assert (bonus.kind, bonus.fade) == (kind, fade)


def test_a_typed_count_of_updates_replaces_the_recipes_ratio():
    usual = planned("dreamer", {}).updates_per_fit(0, 1)
    settings = planned("dreamer", {"online.policy_updates": 7})
    assert settings.updates_per_fit(settings.online.policy_updates, 1) == 7
    assert settings.updates_per_fit(settings.online.model_updates, 1) == usual


def test_a_sweeps_budget_replaces_the_projects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(render(planned("ppo-cartpole", {})))
    (path := tmp_path / "s.yaml").write_text("grid: {online.env_steps: [204800]}\nseeds: [0]")
    (cell,) = read_sweep(path).cells
    assert rounds_of(cell.settings) == cell.settings.policy.ppo.anneal_updates == 200
