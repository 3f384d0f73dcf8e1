# DHMBPO for any task with vector observations and box actions; 50,000 steps take 30 to 40 minutes
compute: {precision: auto, compile: true}
collect: {steps: 5000, holdout_share: 0.02}
model:
  kind: ensemble
  updates: 1500
  batch: 512
  optimizer: muon
  learning_rate: 3.0e-3
  epoch_updates: 1500
  ensemble: {members: 4, elites: 4, width: 128, layers: 3, constant_noise: true, skip_derived: true}
policy:
  kind: dhmbpo
  updates: 1500
  gamma: 0.995
  dhmbpo:
    batch: 512
    optimizer: muon
    actor_learning_rate: 1.0e-3
    critic_learning_rate: 1.0e-3
    anneal: true
    target_rate: 0.02
    target_entropy: -0.3
online:
  env_steps: 50000
  steps_per_round: 1000
  model_updates: 400
  policy_updates: 600
  evaluate_every: 2
  evaluate_episodes: 4
evaluate: {episodes: 10}
