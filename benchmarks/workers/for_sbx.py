"""SBX's SAC, DroQ, CrossQ and SimBa, each with the settings that SBX gives for it."""

import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "pipeline"))  # for the same DMC tasks

import gymnasium
import optax
from episodes import mean_return
from gymnasium.wrappers import FlattenObservation
from sbx import SAC, CrossQ
from serving import serve
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rollcast.envs.suites import Dmc

DROQ = {
    "gradient_steps": 20,
    "policy_delay": 20,
    "qf_learning_rate": 1e-3,
    "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True},
}
SIMBA = {
    "policy": "SimbaPolicy",
    "policy_kwargs": {"net_arch": {"pi": [128], "qf": [256, 256]}, "optimizer_class": optax.adamw},
}
METHODS = {"SAC": (SAC, {}), "DroQ": (SAC, DROQ), "CrossQ": (CrossQ, {}), "SimBa": (SAC, SIMBA)}


def climb(clock, method, task, seed, random_steps, every, first_seed, episodes):
    """Each point of the curve is three answers: steps, the processor's seconds, and return.

    A point comes after `every` seconds of training. Its scoring is not counted.
    """
    if task not in gymnasium.registry:
        gymnasium.register(task, lambda: FlattenObservation(Dmc(*task.split("-"))))
    env = make_vec_env(lambda: gymnasium.make(task), seed=seed)
    env = VecNormalize(env, norm_obs=method == "SimBa", norm_reward=False)
    kind, given = METHODS[method]
    given = {"policy": "MlpPolicy", "learning_starts": random_steps} | given
    agent, seconds = kind(env=env, seed=seed, **given), 0.0

    def act(rows):
        return agent.predict(env.normalize_obs(rows), deterministic=True)[0]

    while True:
        clock.wait()
        started = time.process_time()
        while time.process_time() < started + every:
            agent.learn(100, reset_num_timesteps=False)
        seconds += time.process_time() - started
        clock.answer(agent.num_timesteps)
        for number in (seconds, mean_return(act, task, first_seed, episodes)):
            clock.wait()
            clock.answer(number)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # JAX takes every core that it may use
    serve(climb)
