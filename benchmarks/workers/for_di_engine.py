"""DI-engine's steps, inside its own training loops."""

import numpy as np
import torch
from ding.world_model.ddppo import DDPPOWorldMode, get_neighbor_index
from serving import serve


def world_and_rows(clock, name, states, actions, members, width, batch, k, rows):
    config = DDPPOWorldMode.default_config()
    config.cuda = False
    config.model.update(state_size=states, action_size=actions, ensemble_size=members, k=k)
    config.model.update(hidden_size=width, batch_size=batch, gradient_model=True, use_decay=False)
    world = DDPPOWorldMode(config, None, None)
    world.serial_calc_nn = True
    world._save_best = lambda *_: False  # never stop early
    inputs, labels = torch.randn(rows, states + actions), torch.randn(rows, 1 + states)
    world.scaler.fit(inputs)
    net = getattr(world, name)
    finish_step = net.train

    def finish_step_and_wait(*losses):
        """A step runs from the end of one optimiser call to the end of the next."""
        finish_step(*losses)
        clock.lap()

    net.train = finish_step_and_wait
    return world, inputs, labels


def gradient(clock, pool, **sizes):
    world, inputs, labels = world_and_rows(clock, "gradient_model", **sizes)
    world._train_gradient_model(inputs, labels, inputs[:pool], labels[:pool])


def ensemble(clock, pool, **sizes):
    world, inputs, labels = world_and_rows(clock, "rollout_model", **sizes)
    world._train_rollout_model(inputs, labels)


def neighbors(clock, path, k):
    points = torch.from_numpy(np.load(path))
    while True:
        clock.lap()
        get_neighbor_index(points, k, serial=True)


if __name__ == "__main__":
    serve(gradient, ensemble, neighbors)
