# PPO: Pendulum in 200,000 steps; 50 seconds
env: {id: Pendulum-v1, copies: 8}
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.97
  ppo:
    learning_rate: 1.0e-3
    anneal_updates: 97
    trace: 0.95
    batch: 256
    entropy_weight: 0
    target_kl: 0.03
online: {rounds: 97, steps_per_round: 2048}
