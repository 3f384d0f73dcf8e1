# Ten tasks of DeepMind Control at 100,000 frames. Run `rollcast sweep benchmarks/dmc.yaml`.
grid:
  recipe: [continuous]
  env.id: ["rollcast.envs.suites:Dmc"]
  online.env_steps: [50000]
  task:
    acrobot-swingup: {env.kwargs: {domain: acrobot, task: swingup}}
    cartpole-swingup: {env.kwargs: {domain: cartpole, task: swingup}}
    cartpole-swingup_sparse: {env.kwargs: {domain: cartpole, task: swingup_sparse}}
    cheetah-run: {env.kwargs: {domain: cheetah, task: run}}
    finger-spin: {env.kwargs: {domain: finger, task: spin}}
    hopper-stand: {env.kwargs: {domain: hopper, task: stand}}
    quadruped-run: {env.kwargs: {domain: quadruped, task: run}}
    reacher-hard: {env.kwargs: {domain: reacher, task: hard}}
    walker-walk: {env.kwargs: {domain: walker, task: walk}}
    walker-run: {env.kwargs: {domain: walker, task: run}}
seeds: [0, 1]
scale: 1  # every task's returns run from 0 to 1,000, so they are pooled as they are
published:
  DHMBPO:  # 4kubo/erl_lib, results/main/dmc/esvg; 8 seeds
    {acrobot-swingup: 234, cartpole-swingup: 879, cartpole-swingup_sparse: 230,
     cheetah-run: 822, finger-spin: 485, hopper-stand: 603, quadruped-run: 591,
     reacher-hard: 901, walker-walk: 930, walker-run: 563}
  TD-MPC2:  # nicklashansen/tdmpc2, results/tdmpc2; 3 seeds
    {acrobot-swingup: 179, cartpole-swingup: 839, cartpole-swingup_sparse: 0,
     cheetah-run: 519, finger-spin: 948, hopper-stand: 28, quadruped-run: 239,
     reacher-hard: 414, walker-walk: 962, walker-run: 723}
  SimbaV2:  # dojeon-ai/SimbaV2, results/simbaV2_utd8.csv; 5 seeds
    {acrobot-swingup: 103, cartpole-swingup: 880, cartpole-swingup_sparse: 558,
     cheetah-run: 602, finger-spin: 745, hopper-stand: 507, quadruped-run: 813,
     reacher-hard: 890, walker-walk: 959, walker-run: 693}
