# Model-free SAC: Pendulum in 10,000 steps; 70 seconds
env: {id: Pendulum-v1}
collect: {steps: 1000}
model: {kind: none}
policy: {kind: sac, updates: 500}
online: {rounds: 45, steps_per_round: 200, policy_updates: 200}
