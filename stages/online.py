"""Repeat the first four steps, round after round."""

import rollcast


def main(stage: rollcast.Stage) -> None:
    rollouts = stage.load_rollouts(rollcast.open_rollouts)
    model, policy = stage.folder("model"), stage.folder("policy")
    loop = rollcast.learn_online(stage.settings, rollouts, model, policy, stage)
    loop.save(stage.out)


if __name__ == "__main__":
    rollcast.Stage("online").run(main)
