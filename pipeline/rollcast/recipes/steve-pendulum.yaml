# STEVE online: Pendulum in 4,000 steps; 60 seconds
env: {id: Pendulum-v1}
collect: {steps: 1000}
model: {kind: ensemble, updates: 500}
policy: {kind: steve, updates: 500}
online: {rounds: 15, steps_per_round: 200, model_updates: 200, policy_updates: 200}
