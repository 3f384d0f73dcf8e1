"""What a GPU needs of a step, checked by watching its operations on the CPU."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bare import DEVICES, GRAPHED, KINDS, settings_for, train
from plants import linear_log
from rollcast import RollcastError
from rollcast.data import sequences
from rollcast.data.timeline import Timeline
from rollcast.learners import dhmbpo, mbpo, sac, steve, svg, updates
from rollcast.learners.dreamer.learner import Dreamer
from rollcast.nets import device, jvp
from rollcast.nets.trainer import Trainer

# They read a value back, give a result whose size depends on one, or copy from Python.
WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "quantile")


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it replays the same operations on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def register_generator_state(self, rng):
        pass

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, result in self.calls if self.replays > 1 else ():
            # Recording has run the first step already, which a real capture does not.
            again = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

    def waits(self):
        found = {str(call[0]) for call in self.calls if any(w in str(call[0]) for w in WAITING)}
        indices = (tree_leaves(call[1][1]) for call in self.calls if "index.T" in str(call[0]))
        masks = (i for some in indices for i in some if i is not None and i.dtype == torch.bool)
        return found | {"a mask as an index" for _ in masks}


@pytest.fixture(autouse=True)
def torch_products(monkeypatch):
    monkeypatch.setattr(jvp, "_is_amd", lambda: False)  # as on a GPU


def test_the_tape_notices_a_wait():
    with Tape() as tape:
        torch.ones(2)[torch.ones(2) > 0].sum().item()
    assert len(tape.waits()) == 2


@pytest.mark.parametrize("kinds", KINDS, ids="+".join)
def test_no_update_waits_for_the_device(kinds, monkeypatch):
    tapes = []

    def watched(update):
        def run(self, *arguments):
            if self.done == 0:  # where MBPO refreshes its buffer
                return update(self, *arguments)
            with Tape() as tape:
                tapes.append(tape)
                return update(self, *arguments)

        return run

    for cls in (Trainer, svg.Svg, mbpo.Mbpo, steve.Steve, sac.Sac, dhmbpo.Dhmbpo, Dreamer):
        monkeypatch.setattr(cls, "update", watched(cls.update))
    train(settings_for(*kinds, device="cpu"))
    assert tapes and set().union(*(tape.waits() for tape in tapes)) == set()


@pytest.mark.parametrize("policy", ["svg", "steve"])
def test_no_backward_pass_waits_either(policy):
    """Torch takes another branch under a tape, so only the profiler sees these."""
    learner = train(settings_for("ensemble", policy, device="cpu"))[2]
    with torch.profiler.profile() as profile:
        learner.update(torch.Generator())
    callers = {event.cpu_parent.name for event in profile.events() if event.name == "aten::item"}
    assert callers == {"aten::_fused_adam_"}  # which on a CPU reads its step count


@pytest.mark.parametrize("policy", GRAPHED)
def test_replaying_a_recorded_step_trains_as_plain_steps_do(policy, monkeypatch):
    monkeypatch.setattr(updates, "UPDATES_PER_REPORT", 2)  # so that a graph outlives a report
    _, model, learner = train(settings_for("ddppo", policy, device="cpu"))
    tapes, stream = [], SimpleNamespace(wait_stream=lambda other: None)
    fakes = {"Stream": lambda: stream, "current_stream": lambda: stream}
    fakes |= {"stream": contextlib.nullcontext, "graph": lambda tape, stream: tape}
    for name, fake in (fakes | {"CUDAGraph": lambda: tapes.append(Tape()) or tapes[-1]}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(device, "is_gpu", lambda _: True)
    _, its_model, its_learner = train(settings_for("ddppo", policy, device="cpu", cuda_graphs=True))
    assert [tape.replays for tape in tapes] == [7, 7, 7, 3]
    torch.testing.assert_close(its_model.state_dict(), model.state_dict())
    torch.testing.assert_close(its_learner.actor.state_dict(), learner.actor.state_dict())


@pytest.mark.parametrize("room", [10**9, 0])
@pytest.mark.parametrize("place", DEVICES)
def test_resident_and_prefetched_sequences_are_the_hosts(place, room, monkeypatch):
    log, starts = linear_log(count=50), np.arange(36).reshape(3, 12)
    timeline = Timeline(log, log.learnable)
    expected = list(sequences.Sequences(timeline, torch.device("cpu")).batches(starts, 5))
    monkeypatch.setattr(sequences, "is_gpu", lambda _: True)
    monkeypatch.setattr(sequences, "free_bytes", lambda _: room)
    tape = sequences.Sequences(timeline, torch.device(place))
    torch.testing.assert_close(list(tape.batches(starts, 5)), expected, check_device=False)
    assert (tape._resident is None) == (room == 0)


def test_running_out_of_memory_gives_advice(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "update", fail)
    with pytest.raises(RollcastError, match=r"out of memory.*Lower the batch"):
        train(settings_for("delta", "mpc", device="cpu"))


@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_warns_only_where_it_is_slower(has_instructions, monkeypatch):
    warnings = []
    monkeypatch.setattr(device.log, "warning", warnings.append)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions})
    device._warn_if_slow.cache_clear()
    train(settings_for("delta", "mpc", device="cpu", precision="bfloat16"))
    assert len(warnings) == (not has_instructions)
