from dataclasses import asdict

import pytest
from dvc.utils import dict_sha256
from hypothesis import given
from hypothesis import strategies as st

from rollcast import RollcastError, load_settings
from rollcast.recipes import list_recipes, read_recipe
from rollcast.settings.params import Settings
from rollcast.settings.reader import (
    check_settings,
    parse_assignments,
    parse_yaml,
    require_readable_by_dvc,
)
from rollcast.settings.trees import flatten
from rollcast.settings.writer import render
from support import CHECKOUT, settings

KEYS = list(flatten(asdict(Settings())))
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def test_exponents_are_numbers(tmp_path):
    (tmp_path / "p.yaml").write_text("model:\n  learning_rate: 1e-5\n  updates: 1e4\n")
    model = load_settings(tmp_path / "p.yaml").model
    assert (model.learning_rate, model.updates) == (0.00001, 10_000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy.gama": 0.9}, "no setting 'policy.gama'. Did you mean 'policy.gamma'"),
        ({"polcy.gamma": 0.9}, "Did you mean 'policy'"),
        ({"model.members": 3}, "Did you mean 'model.ensemble.members'"),
        ({"policy.gamma": 1.5}, "policy.gamma is 1.5. Give a number, at least 0 and below 1"),
        ({"collect.steps": True}, "collect.steps is true. Give a whole number, at least 0"),
        ({"collect.steps": 2.5}, "Give a whole number"),
        ({"model.learning_rate": float("nan")}, "model.learning_rate is NaN"),
        ({"compute.device": "gpu"}, "Give auto or cpu or cuda"),
        ({"model.kind": "ensmble"}, "Did you mean 'ensemble'"),
        ({"model.ensemble.elites": 9}, r"model.ensemble.elites is 9; choose 1 to members \(5\)"),
        ({"model.kind": "none"}, "Set model.kind to ddppo, ensemble, .* to sac"),
        ({"env.id": None}, "nothing to learn from"),
        ({"reward.function": "my reward"}, "Give module:name"),
        ({"evaluate.horizons": [1, "a"]}, 'horizons holds "a"'),
        ({"policy.penalty": 1e39}, r"policy.penalty holds 1e\+39, which is too large"),
        ({"policy.ppo.clip": 1e39}, "policy.ppo.clip holds"),
        ({"policy.action_low": [0], "policy.action_high": [1e25]}, "policy.action_high holds"),
        ({"data.action_low": [-1e39], "data.action_high": [1]}, "data.action_low holds"),
        ({"reward.expression": "1 + room / 0"}, "reward.expression divides by zero in 'room / 0'"),
        ({"policy": 3}, "policy is 3. Give a mapping"),
        ({"online.target_return": 1}, "Set evaluate_every too"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(changes, message):
    with pytest.raises(RollcastError, match=message):
        settings(changes)


@given(st.sampled_from(KEYS), ANYTHING)
def test_any_value_is_refused_plainly_or_survives_being_written(key, value):
    try:
        checked = settings({key: value})
    except RollcastError:
        return
    again = check_settings(parse_yaml(render(checked), "params.yaml"))
    assert repr(again) == repr(checked)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no settings"),
        (b"seed: 1\nseed: 2\n", "line 2.*duplicate"),
        (b"env:\n\tid: x\n", "line 2.*indent with spaces"),
        (b"seed: 0 # \xb0C\n", "Save it as UTF-8"),
        (b"seed: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        (b"policy.gamma: 0.9\n", "nested keys"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, content, message):
    (tmp_path / "params.yaml").write_bytes(content)
    with pytest.raises(RollcastError, match=f"params.yaml.*{message}"):
        load_settings(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: {kwargs: {start: 2024-05-01}}", "env.kwargs.start holds 2024-05-01, .* date"),
        ("data: {missing: [a, 2024-05-01 10:00:00]}", "data.missing holds .* datetime"),
        ("env: {wrappers: [{name: a, kwargs: {b: !!binary AA==}}]}", "env.wrappers.kwargs.b "),
        ("model: {custom: {2024-05-01: 1}}", "model.custom has keys"),
        ("data: {levels: {1: [a], b: [c]}}", "data.levels has keys"),
    ],
)
def test_what_dvc_cannot_hash_is_named(text, message):
    with pytest.raises(TypeError):
        dict_sha256(parse_yaml(text, "params.yaml"))
    with pytest.raises(RollcastError, match=f"{message}.*in quotes"):
        require_readable_by_dvc(parse_yaml(text, "params.yaml"))


def test_a_date_that_init_writes_is_quoted():
    chosen = check_settings(parse_assignments(["env.kwargs={start: 2024-05-01, sizes: {1: 2}}"]))
    require_readable_by_dvc(written := parse_yaml(render(chosen), "params.yaml"))
    assert written["env"]["kwargs"]["start"] == "2024-05-01"


def test_a_huge_number_may_stand_for_no_limit():
    keys = "model.gradient_clip", "policy.svg.actor_clip", "policy.ppo.target_kl", "model.custom.x"
    chosen = settings(dict.fromkeys(keys, 1e39) | {"history": 2, "policy.max_change": [1e39]})
    assert chosen.model.gradient_clip == 1e39


def test_a_kind_keeps_its_own_defaults_when_one_key_changes():
    policy = settings({"policy.svg.starts": 8}).policy
    assert (policy.svg.starts, policy.svg.horizon, policy.mbpo.horizon) == (8, 10, 1)


def test_assignments_are_read_as_yaml():
    assert parse_assignments(["a.b=1e-3", "a.c=[x, 2]"]) == {"a": {"b": 0.001, "c": ["x", 2]}}
    with pytest.raises(RollcastError, match="KEY=VALUE"):
        parse_assignments(["seed"])


@pytest.mark.parametrize("name", list_recipes())
def test_every_recipe_writes_every_section(name):
    recipe = check_settings(read_recipe(name))
    written = parse_yaml(render(recipe), name)
    assert list(written) == [key for key in asdict(Settings()) if key != "start_from"]
    assert check_settings(written) == recipe


def test_the_checkout_runs_the_default_recipe():
    default = check_settings(read_recipe("ddppo-pendulum"))
    assert load_settings(CHECKOUT / "params.yaml") == default == Settings()


def test_the_horizon_grows_linearly_then_stops():
    mbpo = settings({"policy.mbpo.final_horizon": 15}).policy.mbpo
    steps = (0, 20_000, 29_000, 85_000, 150_000, 10**7)
    assert [mbpo.horizon_at(step) for step in steps] == [1, 1, 1, 8, 15, 15]
