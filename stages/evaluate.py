"""Score the newest model and policy, and write the report."""

import rollcast


def main(stage: rollcast.Stage) -> None:
    rollouts = stage.load_rollouts(rollcast.open_rollouts)
    model = stage.load("model", rollcast.load_model)
    policy = stage.load("policy", rollcast.load_policy)
    judge, curves = stage.load_judge(rollcast.load_model), stage.earlier_curves()
    evaluation = rollcast.evaluate(
        stage.settings, rollouts, model, policy, stage, judge=judge, curves=curves
    )
    evaluation.save(stage.out)


if __name__ == "__main__":
    rollcast.Stage("evaluate").run(main)
