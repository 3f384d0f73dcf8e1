"""Records sets on plants with a long dead time, and scores the recipe `offline` on them.

python benchmarks/delays.py [PLANT...] [--seeds 0 1 2] [--set KEY=VALUE]

A sluggish PI controller with some dither makes each set. The best controller is a Smith predictor
that is given the true plant, its hidden load included.
"""

import argparse
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import offline
from gymnasium import spaces

from rollcast.envs.factory import AfterReset, AfterStep, Env

STEPS, EPISODES, JUMPS = 300, 100, 0.01


class DelayedPlant(Env):
    """It shows a reading and its target, and then the `stacked` last readings and actions."""

    delay: int
    stacked: int
    noise: float

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 + 2 * self.stacked,))
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: object = None) -> AfterReset:
        super().reset(seed=seed)
        self.time, self.inner = 0, 0.0
        self.load, self.target = self.np_random.uniform(-1, 1, 2) * [0.1, 0.5]
        self.pipe = deque([0.0] * (self.delay + 1), self.delay + 1)
        self.reading = self.read()
        self.past = deque([(self.reading, 0.0)] * self.stacked, self.stacked)
        return self.observation(), {}

    def step(self, action: np.ndarray) -> AfterStep:
        applied = float(np.clip(action[0], -1, 1))
        self.past.append((self.reading, applied))
        self.inner = self.moved(applied)
        self.pipe.append(self.inner)
        self.time, self.reading = self.time + 1, self.read()
        reward = -abs(self.reading - self.target)
        if self.np_random.random() < JUMPS:
            self.target = self.np_random.uniform(-0.5, 0.5)
        return self.observation(), reward, False, self.time == STEPS, {}

    def read(self) -> float:
        return self.pipe[0] + self.load + self.noise * self.np_random.normal()

    def observation(self) -> np.ndarray:
        return np.array([self.reading, self.target, *np.ravel(self.past)], np.float32)

    def moved(self, action: float) -> float:
        """The state ahead of the dead time, one step later."""
        raise NotImplementedError

    def logged_action(self) -> float:
        raise NotImplementedError

    def best_action(self) -> float:
        actions = np.linspace(-1, 1, 201)
        return min(actions, key=lambda a: abs(self.moved(a) + self.load - self.target))


class Pipe(DelayedPlant):
    """The action moves a gate, whose position is not shown."""

    delay, stacked, noise = 20, 25, 0.0

    def moved(self, action: float) -> float:
        return min(max(self.inner + 0.05 * action, -1), 1)

    def logged_action(self) -> float:
        return 0.25 * (self.target - self.reading)


class Oven(DelayedPlant):
    """A lag behind a curved valve, with a noisy sensor."""

    delay, stacked, noise = 15, 20, 0.01

    def moved(self, action: float) -> float:
        return 0.9 * self.inner + 0.1 * (action + 0.2 * action**2)

    def logged_action(self) -> float:
        error = self.target - self.reading
        self.integral = 0.012 * error + (self.integral if self.time else 0)
        return 0.2 * error + self.integral


class BareOven(Oven):
    """It shows no past, so rollcast must find the history that it needs."""

    stacked = 0


PLANTS = {"pipe": Pipe, "oven": Oven, "bare_oven": BareOven}


def record(plant: DelayedPlant, act: Callable[[], float], seeds: range) -> dict[str, np.ndarray]:
    rows = []
    for seed in seeds:
        seen = plant.reset(seed=seed)[0]
        for _ in range(STEPS):
            action = np.clip([act()], -1, 1).astype(np.float32)
            after, reward, _, is_last, _ = plant.step(action)
            rows.append((seen, action, reward, seen := after, is_last))
    names = "observations", "actions", "rewards", "next_observations", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def write_set(plant: DelayedPlant, path: Path) -> None:
    rng = np.random.default_rng(0)
    np.savez(
        path, **record(plant, lambda: plant.logged_action() + rng.normal(0, 0.1), range(EPISODES))
    )


def mean_return(plant: DelayedPlant, act: Callable[[], float]) -> float:
    """On the episodes that score the candidates."""
    seeds = range(offline.FIRST_SEED, offline.FIRST_SEED + offline.EPISODES)
    return record(plant, act, seeds)["rewards"].mean() * STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", metavar="PLANT", help=", ".join(PLANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    for name in arguments.plants or PLANTS:
        plant, file = PLANTS[name](), arguments.into / f"{name}.npz"
        write_set(plant, file)
        logged, best = (mean_return(plant, act) for act in (plant.logged_action, plant.best_action))
        print(f"{name}: the PI scores {logged:.1f}, and the Smith predictor {best:.1f}.")
        for seed in arguments.seeds:
            env_id = f"delays:{type(plant).__name__}"
            found = offline.run(env_id, file, seed, arguments.set, arguments.into)
            print(f"That closes {(found - logged) / (best - logged):.0%} of the gap.\n", flush=True)


if __name__ == "__main__":
    main()
