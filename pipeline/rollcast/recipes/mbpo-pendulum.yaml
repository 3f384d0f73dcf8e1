# MBPO online: Pendulum in 4,000 steps; 75 seconds
env: {id: Pendulum-v1}
collect: {steps: 1000}
model: {kind: ensemble, updates: 500}
policy:
  kind: mbpo
  updates: 500
  gamma: 0.98
  # With a lower temperature or a higher learning rate, it may swing up to one side only.
  mbpo: {temperature: 0.1, actor_learning_rate: 1.0e-3, anneal: true}
online: {rounds: 15, steps_per_round: 200, model_updates: 300, policy_updates: 500}
