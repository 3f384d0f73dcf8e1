# DreamerV3, small: CartPole, with a discrete action; it takes 6 minutes
env: {id: CartPole-v1}
collect: {steps: 2000, holdout_share: 0}
model:
  kind: rssm
  updates: 400
  learning_rate: 3.0e-3
  rssm: {free_bits: 0.1, observation_weight: 25, long_memory: false}
policy:
  kind: dreamer
  updates: 200
  gamma: 0.997
  # The cart drifts off the track over hundreds of steps, so the dreams are long.
  dreamer: {horizon: 30, trace: 0.98, starts: 32, entropy_weight: 0.005, anneal: true}
online: {rounds: 36, steps_per_round: 500, train_ratio: 50, evaluate_every: 2}
