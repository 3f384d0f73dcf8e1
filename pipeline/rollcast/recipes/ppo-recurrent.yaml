# Recurrent PPO with a GRU: CartPole with both velocities hidden, in 300,000 steps; 2 minutes
env:
  id: CartPole-v1
  copies: 32
  wrappers: [{name: "rollcast.envs.wrappers:KeepColumns", kwargs: {columns: [0, 2]}}]
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.98
  ppo:
    hidden: [32]
    memory: 32
    learning_rate: 3.0e-3
    anneal_updates: 146
    epochs: 5
    trace: 0.9
    batch: 256
    entropy_weight: 0.003
    target_kl: 0.05
online: {rounds: 146, steps_per_round: 2048}
