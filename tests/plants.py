"""Rollouts and models whose truth is known."""

import numpy as np
import torch

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Action, Spec, numbered
from rollcast.data.splits import holdout_split
from rollcast.models.base import Prediction, WorldModel

A = np.array([[0.9, 0.2], [-0.1, 0.8]])
B = np.array([[0.0], [0.5]])


def spec_for(states=2, actions=1, **rest):
    limits = tuple(Action(name, -1.0, 1.0) for name in numbered("action", actions))
    return Spec(states=numbered("obs", states), actions=limits, **rest)


def rollouts_of(observation, action, next_observation, spec=None, **arrays):
    """Training rows of one episode, unless `arrays` say otherwise."""
    count = len(observation)
    zeros = dict.fromkeys(("reward", "terminated", "truncated", "episode", "round", "split"), 0)
    arrays = {k: np.broadcast_to(v, count).copy() for k, v in (zeros | arrays).items()}
    arrays |= {"observation": observation, "action": action, "next_observation": next_observation}
    spec = spec or spec_for(np.shape(observation)[1], np.shape(action)[1])
    return Rollouts.of(spec, {"step": np.arange(count), **arrays})


def linear_rollouts(count=600, noise=0.0, seed=0):
    """s' = A s + B a + noise, with reward -|s|^2, from independent states."""
    rng = np.random.default_rng(seed)
    state, action = rng.normal(size=(count, 2)), rng.uniform(-1, 1, (count, 1))
    after = state @ A.T + action @ B.T + noise * rng.normal(size=(count, 2))
    split = holdout_split(np.arange(count), 0.1, 10)
    return rollouts_of(state, action, after, reward=-np.square(state).sum(1), split=split)


class LinearModel(WorldModel):
    """The exact plant. It terminates where the first state passes `limit`."""

    def __init__(self, spec, history=1, limit=None, members=1, doubt=0.0):
        super().__init__(spec, history)
        self.weights = torch.nn.Parameter(torch.tensor(np.hstack([A, B]).T), requires_grad=False)
        self.limit, self.members, self.doubt = limit, members, doubt

    def start(self, window):
        return window

    def step(self, carry, action, outside, draw):
        after = torch.cat([carry, action], dim=-1) @ self.weights.to(carry.dtype)
        reward = -carry.square().sum(-1)
        ends = None if self.limit is None else (after[..., 0] > self.limit).to(carry.dtype)
        doubt = torch.full_like(reward, self.doubt) if draw.uncertainty else None
        return after, Prediction(after, reward, ends, doubt)


def linear_log(control=None, count=1500, noise=0.02, seed=0, spec=None):
    """One episode of the linear plant, whose last 30% is the test part.

    `control(state, last action, rng)` acts, at random by default.
    """
    rng, states, actions = np.random.default_rng(seed), [np.ones(2)], [0.0]
    control = control or (lambda state, last, rng: rng.uniform(-1, 1))
    for _ in range(count):
        actions.append(np.clip(control(states[-1], actions[-1], rng), -1, 1))
        states.append(A @ states[-1] + B[:, 0] * actions[-1] + rng.normal(0, noise, 2))
    reward, split = -np.square(states[:-1]).sum(1), 2 * (np.arange(count) >= 0.7 * count)
    actions = np.array(actions[1:])[:, None]
    return rollouts_of(states[:-1], actions, states[1:], spec, reward=reward, split=split)
