"""NeoRL-2's double mass-spring-damper (DMSD), from its equations. The system is Ian Char's."""

import numpy as np
from gymnasium import spaces

from rollcast.envs.factory import AfterReset, AfterStep, Env

MASS, STIFFNESS, DAMPING, FORCE = 20.0, 2.0, 4.0, 30.0
COUPLING = np.array([[2.0, -1], [-1, 2]])  # each mass is tied to a wall and to the other
STEPS, REACH = 100, 1.5
WORST_RETURN, BEST_RETURN = 30.60, 849.51  # which NeoRL-2 scores as 0 and 100


class Dmsd(Env):
    """It shows two positions, their velocities and their targets, which may jump halfway."""

    dt = 0.2

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: object = None) -> AfterReset:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, (3, 2)) * [[0.25], [0.1], [REACH]]
        self.time = 0
        return self.state.astype(np.float32).ravel(), {}

    def step(self, action: np.ndarray) -> AfterStep:
        (position, velocity, target), rng = self.state, self.np_random
        force = FORCE * np.clip(action, -1, 1) - COUPLING @ (
            STIFFNESS * position + DAMPING * velocity
        )
        self.time += 1
        if self.time == STEPS // 2:
            target = np.where(rng.random(2) < 0.5, rng.uniform(-REACH, REACH, 2), target)
        self.state = np.stack(
            [position + self.dt * velocity, velocity + self.dt * force / MASS, target]
        )
        reward = -np.log(np.abs(self.state[0] - target) + 0.01).sum()
        return self.state.astype(np.float32).ravel(), float(reward), False, self.time == STEPS, {}
