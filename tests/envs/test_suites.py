import sys

import numpy as np
import pytest

import rollcast
from rollcast.envs.suites import Dmc
from rollcast.recipes import read_recipe
from rollcast.settings.trees import flatten
from support import DREAMER, tiny


def collected(recipe):
    env = {"env": read_recipe(recipe)["env"]}
    return rollcast.collect(tiny(DREAMER | flatten(env) | {"collect.steps": 40}))


def test_minigrid_shows_nothing_but_pixels():
    spec = collected("dreamer-pixels").spec
    assert (spec.observed, spec.image_shape) == ((), (24, 24, 3))


def test_dmc_is_seeded_and_its_time_limit_is_no_termination():
    first, again = collected("dreamer-dmc"), collected("dreamer-dmc")
    assert np.array_equal(first.observation, again.observation) and 1 < first.reward[0] <= 2
    env = Dmc("cartpole", "balance", repeat=500)
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[2:4] for _ in range(2)] == [(False, False), (False, True)]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid.wrappers", None)
    with pytest.raises(rollcast.RollcastError, match=r"\[minigrid\]"):
        collected("dreamer-pixels")
