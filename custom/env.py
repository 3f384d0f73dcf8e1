"""Your own environments and wrappers. An edit here reruns the stages that use the environment.

Write a function that returns a `gymnasium.Env`, and name it in params.yaml:

    env:
      id: custom.env:make_plant
"""
