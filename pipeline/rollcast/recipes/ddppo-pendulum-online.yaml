# DDPPO online: Pendulum in 1,600 steps
env: {id: Pendulum-v1}
collect: {steps: 200}
model: {kind: ddppo, updates: 300}
policy: {kind: svg, updates: 50}
online: {rounds: 7, steps_per_round: 200, model_updates: 200, policy_updates: 75}
