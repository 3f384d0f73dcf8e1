# The default: DDPPO, offline, from 3,000 random steps of Pendulum; 50 seconds
env: {id: Pendulum-v1}
collect: {steps: 3000}
model: {kind: ddppo}
policy: {kind: svg}
