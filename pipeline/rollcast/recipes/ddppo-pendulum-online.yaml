# DDPPO online: Pendulum in 1,600 steps; 70 seconds
env: {id: Pendulum-v1}
collect: {steps: 600}
model: {kind: ddppo, updates: 600}
policy: {kind: svg, updates: 120}
online: {rounds: 5, steps_per_round: 200, model_updates: 400, policy_updates: 120}
