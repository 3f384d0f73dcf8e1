"""d3rlpy's IQL and TD3+BC."""

import d3rlpy
import numpy as np
from episodes import mean_return
from serving import serve

CONFIGS = {"iql": d3rlpy.algos.IQLConfig, "rebrac": d3rlpy.algos.TD3PlusBCConfig}


def train(clock, kind, path, seed, updates, learning_rate, target_rate, reward_scale, **trial):
    """Answers first with the seconds of the updates, and then with the return."""
    d3rlpy.seed(seed)
    dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
    agent = CONFIGS[kind](
        actor_learning_rate=learning_rate,
        critic_learning_rate=learning_rate,
        tau=target_rate,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(reward_scale),
    ).create(device="cpu")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(dataset, 1, 1, **quiet)  # fits the scalers
    clock.wait()
    agent.fit(dataset, updates, updates, **quiet)
    clock.stop()
    clock.wait()
    clock.answer(mean_return(agent.predict, **trial))


if __name__ == "__main__":
    serve(train)
