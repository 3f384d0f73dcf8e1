"""Train the world model."""

import rollcast


def main(stage: rollcast.Stage) -> None:
    rollouts = stage.load_rollouts(rollcast.open_rollouts)
    neighbors = stage.load("neighbors", rollcast.open_neighbors)
    trainer = rollcast.fit_model(stage.settings, rollouts, neighbors, stage)
    trainer.save(stage.out)


if __name__ == "__main__":
    rollcast.Stage("model").run(main)
