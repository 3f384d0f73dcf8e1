# PPO: CartPole in 100,000 steps; 35 seconds
env: {id: CartPole-v1, copies: 8}
collect: {steps: 0}
model: {kind: none}
policy:
  kind: ppo
  gamma: 0.99
  ppo: {learning_rate: 1.0e-3, anneal_updates: 97, trace: 0.95, batch: 256, entropy_weight: 0}
online: {rounds: 97, steps_per_round: 1024}
