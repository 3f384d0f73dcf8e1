"""Small environments. Tests also copy this file into projects as custom/env.py."""

import os
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Counts up in float64. Even reset seeds terminate at 2, and odd ones are cut at 3."""

    observation_space = spaces.Box(0, 9, (1,), np.float64)

    def __init__(self, low=(-1.0,), high=(1.0,), fail=None, at=0):
        self.action_space = spaces.Box(np.array(low), np.array(high), dtype=np.float64)
        self.fail, self.at, self.taken = fail, at, 0
        self.state = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.is_odd = seed % 2
        self.state[:] = 0  # one array, changed in place, as some environments do
        return self.state, {}

    def step(self, action):
        assert action.dtype == np.float64 and self.action_space.contains(action)
        self.state += 1
        self.taken += 1
        reward, count = float(action.sum()), self.state[0]
        if self.fail and self.taken > self.at:
            if self.fail == "raise":
                raise ValueError("valve stuck")
            if self.fail == "die":
                os._exit(3)
            return self.state * (np.nan if self.fail == "nan" else 1), np.inf, False, False, {}
        return self.state, reward, not self.is_odd and count == 2, count == 3, {}


class Mixed(gym.Env):
    """Every kind of observation at once, with keys in a varying order."""

    action_space = spaces.Box(-1, 1, (2, 2))

    def __init__(self):
        tank = spaces.Dict([("temp", spaces.Box(0, 9, ())), ("level", spaces.Box(0, 9, (2, 1)))])
        flags = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
        self.observation_space = spaces.Dict(
            [("tank", tank), ("mode", spaces.Discrete(2, start=5)), ("flags", flags)]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        tank = {"temp": np.float32(7), "level": np.float32([[1], [2]])}
        items = [("tank", tank), ("mode", 6), ("flags", (np.int8([1, 0]), np.array([0, 2])))]
        return dict(items[i] for i in self.np_random.permutation(3))

    def step(self, action):
        assert action.shape == (2, 2)
        return self.observe(), -float(np.square(action).sum()), False, False, {}


class Drift(gym.Env):
    """Steer a reading back to 1,000. It breaks after as many steps as the file `fuse` says."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, repeatable=True):
        self.repeatable, self.taken = repeatable, 0
        self.fuse = int(Path("fuse").read_text()) if Path("fuse").exists() else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.repeatable else None)
        self.state = self.np_random.uniform(997, 1003, 1)
        return self.state.astype(np.float32), {}

    def step(self, action):
        if self.taken == self.fuse:
            raise RuntimeError("the fuse blew")
        self.taken += 1
        self.state = self.state + 0.5 * action
        error = abs(self.state[0] - 1000)
        return self.state.astype(np.float32), -error, error > 4, False, {}


class Tank(gym.Env):
    """Takes a seed, and gets its noise from `source` all the same."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, source="seed"):
        self.source, self.own = source, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = 0.5, 0
        return np.float32([self.level]), {}

    def step(self, action):
        rng = {"seed": self.np_random, "numpy": np.random, "python": random, "own": self.own}
        self.level = 0.9 * self.level + 0.1 * action[0] + 0.01 * rng[self.source].random()
        self.time += 1
        return np.float32([self.level]), -abs(self.level - 0.5), False, self.time == 50, {}


class Tiring(gym.RewardWrapper):
    """Pays less with every step that it has ever taken."""

    taken = 0

    def reward(self, reward):
        self.taken += 1
        return reward - self.taken


def normalised_tank():
    return gym.wrappers.NormalizeObservation(Tank())


class Camera(gym.Env):
    """A dot that the action moves along a row of pixels, beside a vector if asked."""

    action_space = spaces.Discrete(2, start=3)

    def __init__(self, shape=(8, 10, 3), dtype="uint8", bright=255, with_vector=False):
        self.image = spaces.Box(0, 255, tuple(shape), np.dtype(dtype))
        self.bright, self.with_vector = bright, with_vector
        both = spaces.Dict({"camera": self.image, "place": spaces.Box(0, 9, (1,))})
        self.observation_space = both if with_vector else self.image

    def reset(self, *, seed=None, options=None):
        self.place, self.time = seed % 8, 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = (self.place + 2 * action - 7) % 8, self.time + 1
        return self.observe(), float(self.place == 0), False, self.time == 5, {}

    def observe(self):
        image = np.zeros(self.image.shape)
        image.flat[self.place] = self.bright
        return {"camera": image, "place": [self.place]} if self.with_vector else image


class Console(gym.Env):
    """Takes actions of any space, and pays for the first entry of each."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, space="mixed"):
        valves = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0.1, 0.7, (), np.float64)])
        self.action_space = {
            "levels": spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]),
            "switches": spaces.MultiBinary(3),
            "counts": spaces.Box(-2, 2, (2,), np.int32),
            "mixed": spaces.Dict([("valves", valves), ("pumps", spaces.MultiBinary(2))]),
            "endless": spaces.Box(0, np.inf, (1,), np.int64),
            "text": spaces.Dict(note=spaces.Text(4)),
        }[space]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        first = spaces.flatten(self.action_space, action)[0]
        return np.zeros(1, np.float32), float(first), False, False, {}


class Grid(Camera):
    """The same dot, on a grid of booleans."""

    def __init__(self):
        self.observation_space = self.image = spaces.Box(0, 1, (8, 10, 3), bool)
        self.bright, self.with_vector = 1, False
