"""Index the nearest neighbours of the training rows."""

import rollcast


def main(stage: rollcast.Stage) -> None:
    rollouts = stage.load_rollouts(rollcast.open_rollouts)
    neighbors = rollcast.find_neighbors(stage.settings, rollouts)
    neighbors.save(stage.out)


if __name__ == "__main__":
    rollcast.Stage("neighbors").run(main)
