"""Your own reward, termination or learner. An edit here reruns the policy, never the model.

Both functions get torch tensors [rows, columns] in the data's units, and return one value per row:

    def reward(observation, action, next_observation):
        return -((next_observation[:, 0] - 21.0) ** 2) - 0.01 * action[:, 0]

    def terminated(next_observation):
        return next_observation[:, 0] > 40.0

Name them in params.yaml:

    reward:
      function: custom.policy:reward
      termination: custom.policy:terminated
"""
