"""Optimise the policy, inside the model if there is one."""

import rollcast


def main(stage: rollcast.Stage) -> None:
    rollouts = stage.load_rollouts(rollcast.open_rollouts)
    model = stage.load("model", rollcast.load_model)
    judge = stage.load_judge(rollcast.load_model) if stage.settings.policy.chooses else None
    learner = rollcast.fit_policy(stage.settings, rollouts, model, stage, judge=judge)
    learner.save(stage.out)


if __name__ == "__main__":
    rollcast.Stage("policy").run(main)
