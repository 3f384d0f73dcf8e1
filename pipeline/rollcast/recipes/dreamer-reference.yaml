# DreamerV3 at its reference size; it needs a GPU, and was never run to its end
env:
  id: rollcast.envs.suites:Dmc
  kwargs: {domain: cartpole, task: balance}
collect: {steps: 2500, holdout_share: 0}
model:
  kind: rssm
  updates: 100
  learning_rate: 1.0e-4
  gradient_clip: 1000
  anneal: false
  rssm:
    groups: 32
    classes: 32
    memory: 512
    width: 512
    depth: 32
    length: 64
    standardise: false
    free_bits: 1.0
    observation_weight: 1.0
    recall_weight: 0.0
policy:
  kind: dreamer
  updates: 100
  gamma: 0.997
  dreamer:
    starts: 1024
    context: 64
    width: 512
    actor_learning_rate: 3.0e-5
    critic_learning_rate: 3.0e-5
online: {rounds: 225, steps_per_round: 100, train_ratio: 512}
