# DHMBPO for any task with vector observations and box actions; 50,000 steps take 20 to 30 minutes
compute: {precision: auto, compile: true}
collect: {steps: 2500, holdout_share: 0.02}
model:
  kind: ensemble
  updates: 1000
  batch: 256
  optimizer: muon
  learning_rate: 1.0e-2
  epoch_updates: 1000
  ensemble: {members: 4, elites: 4, width: 128, layers: 3, constant_noise: true, skip_derived: true}
policy:
  kind: dhmbpo
  updates: 1000
  gamma: 0.995
  dhmbpo:
    batch: 256
    start_horizon: 40
    first_gamma: 0.99
    horizon_steps: [10000, 20000]
    optimizer: muon
    actor_learning_rate: 1.0e-3
    critic_learning_rate: 1.0e-3
    anneal: true
    target_rate: 0.02
    target_entropy: -0.3
bonus: {kind: rnd, weight: 0.3, fade: 200}  # only while rewards are rare
online:
  env_steps: 50000
  steps_per_round: 500
  model_updates: 200
  policy_updates: 500
  evaluate_every: 4
  evaluate_episodes: 4
evaluate: {episodes: 10}
