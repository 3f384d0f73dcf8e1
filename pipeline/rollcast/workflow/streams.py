"""Seeds the global random generators, which a user's own model, learner or bonus may draw from."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from rollcast.nets.device import computing, is_gpu
from rollcast.progress import Progress, Resumable
from rollcast.seeds import derive
from rollcast.settings.params import Settings
from rollcast.storage.state import State


@contextmanager
def reproducible(settings: Settings, *names: str | int) -> Iterator[torch.device]:
    """Fixed threads, and global generators on the stream `names`. The caller's come back."""
    with computing(settings.compute) as device, ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng([device] * is_gpu(device)))
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        _seed(settings.seed, *names)
        yield device


class Reseeded:
    """Work whose global generators start a new stream at each report, so that it can resume."""

    def __init__(self, work: Resumable, seed: int, *names: str | int) -> None:
        self.work, self.seed, self.names, self.count = work, seed, names, 0
        self.preview = work.preview

    def reports(self, reports: Iterable[Progress]) -> Iterator[Progress]:
        _seed(self.seed, *self.names, self.count)
        for progress in reports:
            self.count += 1
            yield progress
            _seed(self.seed, *self.names, self.count)

    def state_dict(self) -> State:
        return self.work.state_dict() | {"reports so far": self.count}

    def load_state_dict(self, state: State) -> None:
        self.count = state["reports so far"]
        self.work.load_state_dict(state)


def seed_torch(number: int) -> None:
    """`torch.manual_seed` would format a traceback for each kind of device that is not in use."""
    torch.default_generator.manual_seed(number)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(number)


def _seed(seed: int, *names: str | int) -> None:
    number = derive(seed, "global", *names)
    seed_torch(number)
    np.random.seed(number % 2**32)
    random.seed(number)
