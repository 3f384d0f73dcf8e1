import math
import os
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rollcast
from plants import linear_log
from rollcast import RollcastError, machine
from rollcast.recipes import list_recipes, read_recipe
from rollcast.settings import memory
from rollcast.settings.reader import check_settings
from rollcast.storage.project import STAGES
from rollcast.workflow.exits import plain_errors
from support import DREAMER, learn, settings, tiny

HUGE = {"model.ensemble": {"members": 100, "layers": 32, "width": 8192}}


@pytest.fixture(autouse=True)
def machine_of_16_gb(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 16e9)
    monkeypatch.setattr(memory, "may_have_gpu", lambda: False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.batch": 1e9}, r"model\.batch 1000000000, .*model stage needs at least 3,840 GB"),
        ({"policy.svg.starts": 1e9}, r"policy\.svg\.starts 1000000000, policy\.svg\.horizon 10"),
        (HUGE, r"ensemble\.members 100, model\.ensemble\.layers 32, model\.ensemble\.width 8192"),
        ({"model.ensemble.width": 4000, "compute.scale": 4}, r"width 16000, in which compute\.sc"),
        ({"collect.steps": 1e12}, r"collect\.steps"),
        ({"online.rounds": 1, "bonus.kind": "rnd", "bonus.rnd.batch": 1e9}, r"bonus\.rnd\.batch"),
        (DREAMER | {"model.rssm.sequences": 1e9}, r"model\.rssm\.sequences"),
    ],
)
def test_sizes_that_cannot_fit_are_named(changes, message):
    with pytest.raises(RollcastError, match=f"{message}.*at most 16 GB. Lower"):
        memory.check_memory(settings(changes), STAGES)


def test_what_is_unused_or_fits_elsewhere_passes():
    memory.check_memory(settings({"policy.mbpo.starts": 1e12, "model.rssm.sequences": 1e9}), STAGES)
    memory.check_memory(settings(HUGE), ["policy", "online", "evaluate"])
    memory.check_memory(settings({"model.batch": 1e7, "compute.device": "cuda"}), STAGES)
    with pytest.raises(RollcastError, match=r"model\.batch"):
        rollcast.fit_model(tiny({"model.batch": 1e9, "model.kind": "delta"}), linear_log(count=9))
    for name in list_recipes():
        memory.check_memory(check_settings(read_recipe(name)), STAGES)


class Peak(TorchDispatchMode):
    """The most bytes that torch's tensors held at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.most = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if id(storage := tensor.untyped_storage()) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.most = max(self.most, sum(self.alive.values()))
        return result


def policy(kind, **own):
    return {"policy.kind": kind, **{f"policy.{kind}.{key}": value for key, value in own.items()}}


@pytest.mark.parametrize(
    "changes",
    [
        {"model.kind": "ddppo", "model.batch": 5000},
        {"model.batch": 5000, "compute.precision": "bfloat16", "model.ensemble.width": 64},
        {"model.ensemble": {"width": 300, "layers": 3}},
        {"model.ensemble": {"linear": True, "loss_steps": [0], "width": 64}, "model.batch": 2000},
        *({"model.kind": kind, "model.batch": 5000} for kind in ("delta", "history", "latent")),
        DREAMER | {"model.rssm.memory": 400},
        DREAMER | {"model.rssm.sequences": 500},
        DREAMER | {"policy.dreamer.starts": 2000},
        policy("svg", starts=2000),
        policy("mbpo", starts=50_000),
        policy("steve", batch=2000),
        policy("sac", batch=5000),
        policy("sac", width=400, batch=1),
        policy("ppo", hidden=[500, 500], starts=2, horizon=2, epochs=1),
        policy("ppo", starts=5000, horizon=20, epochs=1, batch=100_000, hidden=[2]),
        policy("mpc", candidates=4000, horizon=3, iterations=10) | {"collect.steps": 12},
        policy("imitation", batch=20_000),
        policy("imitation", hidden=[500, 500], memory=0),
        {"online.rounds": 1, "bonus.kind": "rnd", "bonus.rnd.batch": 10_000},
    ],
    ids=str,
)
def test_an_estimate_lies_below_the_true_peak_but_in_sight_of_it(changes, tmp_path):
    once = dict.fromkeys(("model.updates", "policy.updates", "bonus.rnd.updates"), 1)
    once |= {"online.model_updates": 1, "online.policy_updates": 1, "online.steps_per_round": 2}
    chosen = tiny({"model.kind": "ensemble", "collect.steps": 40} | once | changes)
    with Peak() as peak:
        learn(chosen, tmp_path)
    estimate = max(memory.largest_demand(chosen, stage).size for stage in STAGES)
    assert estimate < peak.most < 50 * estimate


def test_a_system_that_tells_nothing_refuses_nothing(monkeypatch):
    assert 0 < machine.free_memory() <= machine.total_memory()
    monkeypatch.delattr(os, "sysconf")
    assert machine.total_memory() == math.inf and machine.free_memory() > 0


def test_an_allocation_that_fails_all_the_same_gets_advice_and_a_bug_its_traceback():
    with pytest.raises(SystemExit, match=r"out of memory\. Lower"), plain_errors():
        torch.empty(2**58)
    with pytest.raises(RuntimeError, match="size"), plain_errors():
        torch.ones(2) + torch.ones(3)
