"""What a release offered and stored still works. `making.py` adds to both."""

import json
import re
from dataclasses import replace

import pytest

import rollcast
from released.making import (
    HERE,
    SAMPLES_TODAY,
    WITH_TRAINING_STATE,
    expectations,
    public_names,
    readings,
)
from rollcast.actors.network import ACTORS
from rollcast.models.base import MODELS
from rollcast.plant.control.controller import LAWS
from rollcast.workflow.records import Record

ROOTS = sorted(HERE.glob("formats-*"))


def test_no_public_name_has_gone_and_each_new_one_is_listed():
    assert set(json.loads((HERE / "names.json").read_text())) == set(public_names())


def test_todays_formats_have_a_sample_of_every_kind():
    stored = "".join(path.read_text() for path in SAMPLES_TODAY.glob("*/[mp]o*.json"))
    assert {*MODELS, *ACTORS, *LAWS} <= set(re.findall(r'"kind": ?"(.*?)"', stored))


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)
def test_every_sample_opens_and_gives_what_it_gave(root):
    for name, expected in expectations(root).items():
        found = readings(root / name)
        assert expected and list(found) == list(expected)
        for key, values in expected.items():
            assert found[key] == pytest.approx(values, abs=1e-3), f"{name}: {key}"


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)
def test_training_goes_on_from_a_stored_state(root):
    folder = root / WITH_TRAINING_STATE
    settings = rollcast.load_settings(folder / "params.yaml")
    settings = replace(settings, online=replace(settings.online, rounds=1))
    loop = rollcast.learn_online(settings, rollcast.open_rollouts(folder), folder, folder)
    assert loop.learner.optimizers["actor"].state["steps"][0] == 4 + 4
    assert Record.load(folder).stage == "model"
