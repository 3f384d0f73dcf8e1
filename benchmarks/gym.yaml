# Five tasks of Gymnasium's MuJoCo at 50,000 steps. Run `rollcast sweep benchmarks/gym.yaml`.
grid:
  recipe: [continuous]
  online.env_steps: [50000]
  env.id: [Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
seeds: [0, 1, 2]
# The best of the published figures counts as 1.
scale: {Hopper-v5: 3470, HalfCheetah-v5: 7356, Walker2d-v5: 4264, Ant-v5: 4690, Humanoid-v5: 968}
# All are on the tasks' version 4, in which Ant has 27 observations and not 105.
published:
  # It is given the true terminations. Its Humanoid has only 45 observations, and is left out.
  DHMBPO:  # 4kubo/erl_lib, results/main/gym; 8 seeds
    {Hopper-v5: 3470, HalfCheetah-v5: 7356, Walker2d-v5: 4264, Ant-v5: 4690}
  SimbaV2:  # dojeon-ai/SimbaV2, results/simbaV2_utd8.csv; 5 seeds
    {Hopper-v5: 3231, HalfCheetah-v5: 6622, Walker2d-v5: 2584, Ant-v5: 1797, Humanoid-v5: 562}
  CrossQ:  # dojeon-ai/SimbaV2, results/baseline; 10 seeds
    {Hopper-v5: 1421, HalfCheetah-v5: 6345, Walker2d-v5: 1096, Ant-v5: 836, Humanoid-v5: 968}
