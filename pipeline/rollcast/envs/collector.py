"""The one loop that steps environments, for training and for evaluation."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from rollcast.actors.base import Actor
from rollcast.data.rollouts import DTYPES, IMAGES, Rollouts
from rollcast.data.splits import Split, holdout_split
from rollcast.envs.copies import Copy, EnvFailure, LocalCopy, Outcome, WorkerCopy
from rollcast.envs.factory import running_normalisers
from rollcast.envs.replay import RecordedCopy
from rollcast.errors import EnvError, RollcastError
from rollcast.progress import QUIET, Progress, Watcher, tick
from rollcast.settings.collect import CollectSettings
from rollcast.settings.env import EnvSettings
from rollcast.storage.arrays import Spool
from rollcast.storage.state import State

log = logging.getLogger(__name__)

REPORT_EVERY = 1000
ROWS_AT_ONCE = 4096


@dataclass
class Episode:
    """One that is under way. Its reset seed and actions are enough to replay it."""

    number: int
    observation: np.ndarray
    carry: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    actions: list[np.ndarray] = field(default_factory=list)


class _Table:
    """Rows as they come. As tuples they take ten times the room, so few stay that way."""

    def __init__(self) -> None:
        self.count = 0
        self.rows: list[tuple[Any, ...]] = []
        self.pieces: dict[str, list[np.ndarray]] = {name: [] for name in DTYPES}

    def add(self, rows: list[tuple[Any, ...]]) -> None:
        if len(self.rows) >= ROWS_AT_ONCE:
            self._pack()
        self.rows += rows
        self.count += len(rows)

    def arrays(self) -> dict[str, np.ndarray]:
        self._pack()
        return {name: np.concatenate(self.pieces.pop(name)) for name in DTYPES}

    def _pack(self) -> None:
        kinds = DTYPES | {"split": np.int64}
        for (name, kind), values in zip(kinds.items(), zip(*self.rows, strict=True), strict=True):
            self.pieces[name].append(np.array(values, kind))
        self.rows = []


class Collector(AbstractContextManager["Collector"]):
    """Resets each copy itself, so the last observation of an episode is always the true one."""

    def __init__(
        self,
        settings: EnvSettings,
        reset_seed: Callable[[int], int],
        holdout: CollectSettings | None = None,
        max_steps: int | None = None,
        warns: bool = True,
    ) -> None:
        """`reset_seed` maps an episode's number to its seed. With no `holdout`, rows only test."""
        self.name = settings.id
        self.reset_seed = reset_seed
        self.holdout = holdout
        self.max_steps = max_steps
        self.warns = warns  # of hidden state, which a stage need say only once
        # Made here even for workers, so that a bad setting fails at once and in plain words.
        first = LocalCopy(settings)
        self.spec = first.spec
        limits = max_steps, settings.time_limit, getattr(first.env.spec, "max_episode_steps", None)
        self.longest = min(filter(None, limits), default=1)
        self.normalisers = running_normalisers(first.env)
        self.new_copy = partial(WorkerCopy if settings.workers else LocalCopy, settings)
        if settings.workers:
            first.close()
        self.recorded = RecordedCopy(self.new_copy() if settings.workers else first)
        self.copies: list[Copy] = [self.recorded]
        self.copies += [self.new_copy() for _ in range(settings.copies - 1)]
        self.episodes: list[Episode | None] = [None] * settings.copies
        self.clocks = [0] * settings.copies
        self.next_episode = 0
        self.successes: dict[int, bool] = {}  # the last word of each test episode that gave one
        self.round = 0

    def __exit__(self, error: object, *_: object) -> None:
        for copy in self.copies:
            copy.close()
        if error is None and self.warns:
            self._warn_of_hidden_state()

    def continue_after(self, rollouts: Rollouts) -> None:
        """Number episodes and holdout blocks on from those of `rollouts`."""
        self.next_episode = int(rollouts.episode.max(initial=-1)) + 1
        self.clocks = [len(rollouts)] * len(self.copies)

    def run(
        self,
        actor: Actor,
        rng: np.random.Generator | None,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        round: int = 0,
        watcher: Watcher = QUIET,
    ) -> Rollouts:
        """Take exactly `steps` steps, or play `episodes` whole episodes."""
        if steps == 0:
            return Rollouts.empty(self.spec)
        self.round = round
        table = _Table()
        spools = {name: Spool(self.spec.image_shape) for name in IMAGES if self.spec.images}
        end = None if episodes is None else self.next_episode + episodes
        while active := self._begin(None if steps is None else steps - table.count, end):
            reported = table.count // REPORT_EVERY
            taken = self._step(active, actor, rng)
            table.add([self._without_pixels(row, spools) for row in taken] if spools else taken)
            if steps and table.count // REPORT_EVERY > reported:
                watcher.report(Progress("collecting", table.count, steps))
            if episodes and end:
                self._tick(episodes, unstarted=end - self.next_episode)
        arrays = table.arrays()
        # Up to here, the last column has held each copy's clock.
        clock, holdout = arrays["split"], self.holdout
        if holdout is None:
            split = np.full(table.count, Split.TEST)
        else:
            split = holdout_split(clock, holdout.holdout_share, holdout.holdout_block)
        images = {name: spool.finish() for name, spool in spools.items()}
        return Rollouts.of(self.spec, {**arrays, **images, "split": split})

    def unfinished(self) -> list[int]:
        return [episode.number for episode in self.episodes if episode]

    def state_dict(self) -> State:
        episodes = [
            episode and {**vars(episode), "actions": np.array(episode.actions, np.float32)}
            for episode in self.episodes
        ]
        return {"episodes": episodes, "clocks": [*self.clocks], "next_episode": self.next_episode}

    def load_state_dict(self, state: State) -> None:
        """Replay unfinished episodes. One that turns out differently is left where it was."""
        self.clocks, self.next_episode = [*state["clocks"]], state["next_episode"]
        for index, saved in enumerate(state["episodes"]):
            episode = saved and Episode(**{**saved, "actions": list(saved["actions"])})
            if episode and not self._replay(self.copies[index], episode):
                log.warning(
                    "Episode %d turned out differently when replayed from its seed, so it is "
                    "marked as truncated. The results will differ from an unbroken run's.",
                    episode.number,
                )
                episode = None
            self.episodes[index] = episode

    def _tick(self, episodes: int, unstarted: int) -> None:
        """Episodes side by side all end at once, so it counts the most steps that may be left."""
        left = unstarted * self.longest
        left += sum(max(self.longest - len(e.actions), 0) for e in self.episodes if e)
        tick("steps of the episodes", episodes * self.longest - left, episodes * self.longest)

    def _warn_of_hidden_state(self) -> None:
        for name in self.normalisers:
            log.warning(
                "The wrapper %s keeps running statistics. They start afresh in every stage and "
                "copy, and no policy is saved with them, so the scores are in other units than the "
                "training. Remove it: rollcast scales observations and rewards itself.",
                name,
            )
        if not self.normalisers:
            self.recorded.warn_unless_repeatable(self.name, self.new_copy)

    def _without_pixels(self, row: tuple[Any, ...], spools: dict[str, Spool]) -> tuple[Any, ...]:
        """They go to disk at once, as uint8."""
        (before, action, reward, after, *rest), count = row, len(self.spec.observed)
        for spool, observation in zip(spools.values(), (before, after), strict=True):
            spool.append(observation[count:])
        return before[:count].copy(), action, reward, after[:count].copy(), *rest

    def _replay(self, copy: Copy, episode: Episode) -> bool:
        commands: list[int | np.ndarray] = [self.reset_seed(episode.number), *episode.actions]
        for step, command in enumerate(commands):
            copy.send(command)
            outcome = self._receive(copy, episode.number, f"step {step} of its replay")
            if outcome.terminated or outcome.truncated:
                return False
        return np.array_equal(outcome.observation, episode.observation)

    def _begin(self, steps_left: int | None, end: int | None) -> dict[int, Episode]:
        """Choose the copies that step next, starting episodes where they need one."""
        if all(self.episodes) and (steps_left is None or steps_left >= len(self.copies)):
            return dict(enumerate(filter(None, self.episodes)))
        # Those that are furthest behind go first, for when too few steps are left for all.
        chosen = sorted(sorted(range(len(self.copies)), key=self.clocks.__getitem__)[:steps_left])
        idle = [index for index in chosen if self.episodes[index] is None]
        starting = dict(enumerate(idle[: end and end - self.next_episode], self.next_episode))
        for number, index in starting.items():
            self.copies[index].send(self.reset_seed(number))
        for number, index in starting.items():
            outcome = self._receive(self.copies[index], number, "its reset")
            self.episodes[index] = Episode(number, outcome.observation)
        self.next_episode += len(starting)
        return {index: episode for index in chosen if (episode := self.episodes[index])}

    def _step(
        self, active: dict[int, Episode], actor: Actor, rng: np.random.Generator | None
    ) -> list[tuple[Any, ...]]:
        fresh = np.zeros(actor.carry_size, np.float32)
        batch, carries = actor.step(
            np.array([episode.observation for episode in active.values()]),
            np.array([e.carry if len(e.carry) == len(fresh) else fresh for e in active.values()]),
            rng,
        )
        if not math.isfinite(batch.sum(dtype=float)):
            raise RollcastError(
                f"the policy's action is no number in round {self.round}, so its training has "
                "diverged. Lower its learning rates or policy.reward_scale."
            )
        actions = list(batch)
        for index, action in zip(active, actions, strict=True):
            self.copies[index].send(action)
        rows = []
        for (index, episode), action, carry in zip(active.items(), actions, carries, strict=True):
            step = len(episode.actions)
            outcome = self._receive(self.copies[index], episode.number, f"step {step}")
            after, reward, terminated, truncated, is_success = outcome
            if is_success is not None and self.holdout is None:
                self.successes[episode.number] = is_success
            truncated = (truncated or step + 1 == self.max_steps) and not terminated
            place = episode.number, step, self.round, self.clocks[index]
            rows.append((episode.observation, action, reward, after, terminated, truncated, *place))
            episode.observation, episode.carry = after, carry
            episode.actions.append(action)
            self.clocks[index] += 1
            if terminated or truncated:
                self.episodes[index] = None
        return rows

    def _receive(self, copy: Copy, episode: int, moment: str) -> Outcome:
        try:
            return copy.receive()
        except EnvFailure as failure:
            kind = "episode" if self.holdout else "evaluation episode"
            raise EnvError(
                f"env.id {self.name!r} {failure} in round {self.round}, {kind} {episode}, {moment} "
                f"(reset seed {self.reset_seed(episode)}). Mend the environment and run again."
            ) from failure
