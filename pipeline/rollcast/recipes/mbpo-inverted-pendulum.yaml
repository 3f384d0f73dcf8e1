# MBPO online with learned termination: MuJoCo's InvertedPendulum in 10,000 steps; 3 minutes
env: {id: InvertedPendulum-v5}
collect: {steps: 1000}
model: {kind: ensemble, updates: 500}
policy:
  kind: mbpo
  updates: 500
  gamma: 0.99
  mbpo: {temperature: 0.2, learn_temperature: true, actor_learning_rate: 1.0e-3, critic_learning_rate: 1.0e-3, target_rate: 0.02}
online: {rounds: 36, steps_per_round: 250, model_updates: 200, policy_updates: 500}
