"""d3rlpy's IQL, TD3+BC and discrete CQL."""

import d3rlpy
import numpy as np
from episodes import mean_return
from serving import serve

CONFIGS = {"iql": d3rlpy.algos.IQLConfig, "rebrac": d3rlpy.algos.TD3PlusBCConfig}


def config(kind, learning_rate=None, target_rate=None, reward_scale=None):
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    if kind == "dqn":  # with its own defaults
        return d3rlpy.algos.DiscreteCQLConfig(observation_scaler=scaler)
    return CONFIGS[kind](
        actor_learning_rate=learning_rate,
        critic_learning_rate=learning_rate,
        tau=target_rate,
        observation_scaler=scaler,
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(reward_scale),
    )


def train(clock, kind, path, seed, updates, shared, **trial):
    """Answers first with the seconds of the updates, and then with the return."""
    d3rlpy.seed(seed)
    dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
    agent = config(kind, **shared).create(device="cpu")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(dataset, 1, 1, **quiet)  # fits the scalers
    clock.wait()
    agent.fit(dataset, updates, updates, **quiet)
    clock.stop()
    clock.wait()
    clock.answer(mean_return(agent.predict, **trial))


if __name__ == "__main__":
    serve(train)
