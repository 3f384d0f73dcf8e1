"""SheepRL's DreamerV3 update, inside a real run on CartPole."""

import sys

from serving import serve
from sheeprl.algos.dreamer_v3 import dreamer_v3
from sheeprl.cli import run

SETTINGS = """
exp=dreamer_v3 algo=dreamer_v3_XS env=gym env.id=CartPole-v1 env.num_envs=1 env.sync_env=True
env.capture_video=False algo.cnn_keys.encoder=[] algo.cnn_keys.decoder=[]
algo.mlp_keys.encoder=[state] algo.mlp_keys.decoder=[state] algo.learning_starts=256
buffer.size=10000 buffer.memmap=False metric.log_level=0 fabric.accelerator=cpu num_threads=1
"""


def dreamer(clock):
    update = dreamer_v3.train

    def timed_update(*arguments, **options):
        clock.wait()
        update(*arguments, **options)
        clock.stop()

    dreamer_v3.train = timed_update
    sys.argv[1:] = SETTINGS.split()
    run()


if __name__ == "__main__":
    serve(dreamer)
