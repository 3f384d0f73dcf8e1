"""Times DI-engine's gradient-model step, inside its own training loop. Runs in its environment."""

import sys
import time

import torch
from ding.world_model.ddppo import DDPPOWorldMode


def main(states, actions, pool, members, width, batch, k, rows):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = DDPPOWorldMode.default_config()
    config.cuda = False
    config.model.update(state_size=states, action_size=actions, ensemble_size=members, k=k)
    config.model.update(hidden_size=width, batch_size=batch, gradient_model=True, use_decay=False)
    world = DDPPOWorldMode(config, None, None)
    world.serial_calc_nn = True
    world._save_best = lambda *_: False  # never stop early
    inputs, labels = torch.randn(rows, states + actions), torch.randn(rows, 1 + states)
    world.scaler.fit(inputs)
    net, started = world.gradient_model, None
    finish_step = net.train

    def finish_step_and_wait(*losses):
        """A step runs from the end of one optimiser call to the end of the next."""
        nonlocal started
        finish_step(*losses)
        if started is not None:
            print("seconds", time.perf_counter() - started, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        started = time.perf_counter()

    net.train = finish_step_and_wait
    world._train_gradient_model(inputs, labels, inputs[:pool], labels[:pool])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
