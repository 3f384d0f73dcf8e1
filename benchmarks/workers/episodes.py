"""Scores a peer's policy in a Gymnasium environment."""

import gymnasium
import numpy as np


def mean_return(act, env_id, first_seed, episodes):
    """The episodes run side by side, so that one call of `act` serves them all."""
    envs = [gymnasium.make(env_id) for _ in range(episodes)]
    rows, total = {env: env.reset(seed=first_seed + n)[0] for n, env in enumerate(envs)}, 0.0
    while rows:
        for env, action in zip(list(rows), act(np.array(list(rows.values()))), strict=True):
            rows[env], reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                del rows[env]
    return total / episodes
