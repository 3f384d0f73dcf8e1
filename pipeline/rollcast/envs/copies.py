"""One copy of the environment, in this process or in a worker, speaking flat float32 rows."""

import math
import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from rollcast.envs.factory import make_env
from rollcast.envs.spaces import spec_of
from rollcast.errors import RollcastError, describe
from rollcast.settings.env import EnvSettings

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Outcome(NamedTuple):
    observation: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    is_success: bool | None = None  # as the step's info says, if it does


class EnvFailure(RollcastError):
    """What went wrong in an environment. The collector adds where."""


class Copy(Protocol):
    """`send` a reset seed or an action, then `receive` its outcome, so that workers can overlap."""

    def send(self, command: int | np.ndarray) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class LocalCopy:
    def __init__(self, settings: EnvSettings) -> None:
        self.env = make_env(settings)
        self.spec = spec_of(self.env, settings)
        self.observed = len(self.spec.observed)
        space, layout = self.env.action_space, self.spec.action_layout
        self.box = space if isinstance(space, spaces.Box) and not layout else None
        self.limits = np.array([(action.low, action.high) for action in self.spec.actions]).T
        self.command: int | np.ndarray = 0

    def send(self, command: int | np.ndarray) -> None:
        self.command = command

    def receive(self) -> Outcome:
        try:
            if isinstance(self.command, int):
                outcome = Outcome(self.spec.flatten(self.env.reset(seed=self.command)[0]))
            else:
                action = self._action(self.command)
                seen, reward, terminated, truncated, info = self.env.step(action)
                if type(reward) is not float or abs(reward) > LARGEST_FLOAT32:
                    reward = np.asarray(reward, np.float32).item()
                success = info.get("is_success") if isinstance(info, dict) else None
                ends = bool(terminated), bool(truncated), None if success is None else bool(success)
                outcome = Outcome(self.spec.flatten(seen), reward, *ends)
        except Exception as error:
            raise EnvFailure(f"raised {describe(error)}") from error
        readings = outcome.observation[: self.observed].tolist()
        if not math.isfinite(sum(readings, outcome.reward)):
            places = [*(f"for {name}" for name in self.spec.states), "as its reward"]
            for place, value in zip(places, [*readings, outcome.reward], strict=True):
                if not math.isfinite(value):
                    raise EnvFailure(f"returned {'NaN' if math.isnan(value) else value} {place}")
        return outcome

    def close(self) -> None:
        self.env.close()

    def _action(self, row: np.ndarray) -> Any:
        """Float32 may round a float64 limit outwards."""
        if self.spec.action_layout:
            return self.spec.native_action(row.clip(*self.limits))
        action, box = self.spec.native_action(row), self.box
        if box is None:
            return action
        return np.minimum(np.maximum(action, box.low, dtype=box.dtype), box.high)


class WorkerCopy:
    def __init__(self, settings: EnvSettings) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(settings, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def send(self, command: int | np.ndarray) -> None:
        with suppress(OSError):  # `receive` reports a dead worker
            self.pipe.send(command)

    def receive(self) -> Outcome:
        try:
            answer: Outcome | str = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(timeout=5)
            answer = f"lost its worker process (exit code {self.process.exitcode})"
        if isinstance(answer, str):
            raise EnvFailure(answer)
        return answer

    def close(self) -> None:
        self.pipe.close()
        self.process.join(timeout=5)
        self.process.kill()


def _serve(settings: EnvSettings, pipe: Connection) -> None:
    """Answer commands until the pipe closes, as it also does when the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        try:
            copy = LocalCopy(settings)
        except RollcastError as error:
            pipe.send(f"could not be made in a worker process: {error}")
            return
        try:
            while True:
                copy.send(pipe.recv())
                try:
                    pipe.send(copy.receive())
                except EnvFailure as failure:
                    pipe.send(str(failure))
        finally:
            copy.close()
