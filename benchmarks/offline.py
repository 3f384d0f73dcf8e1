"""Runs the recipe `offline` through `dvc repro`, and scores every candidate in the environment.

python benchmarks/offline.py ENV_ID FILE [--seeds 0 1 2] [--set KEY=VALUE]

The project has no environment, so neither training nor choosing can touch it.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from learning import new_project, processor_seconds, repro
from scipy.stats import spearmanr

import rollcast
from rollcast.evaluation.episodes import play
from rollcast.off_policy.choice import CLONING
from rollcast.storage.tensors import read_state
from rollcast.workflow.steps.policy import new_learner

EPISODES, FIRST_SEED = 50, rollcast.load_settings({}).evaluate.first_seed


def true_returns(project: Path, env_id: str) -> dict[str, float]:
    settings = rollcast.load_settings(project / "params.yaml")
    learner = new_learner(settings, rollcast.open_rollouts(project).spec)
    learner.load_state_dict(read_state(project / "out/policy", "learner"))
    env, trial = replace(settings.env, id=env_id), replace(settings.evaluate, episodes=EPISODES)
    actors = {row["name"]: learner.candidates[row["name"]].actor for row in learner.ranking}
    return {name: play(env, trial, actor).returns().mean() for name, actor in actors.items()}


def run(env_id: str, file: Path, seed: int, changes: list[str], into: Path) -> float:
    """Prints the ranking, and gives the chosen policy's return."""
    project = new_project("offline", seed, changes, [str(file)], into)
    started = processor_seconds()
    repro(project)
    seconds, ranking = processor_seconds() - started, rollcast.load_policy(project).ranking
    returns = true_returns(project, env_id)
    print("| Candidate | In the judge | By FQE | Least gain | True return |\n|---|---|---|---|---|")
    for row in ranking:
        estimates = " | ".join(f"{row[key]:.3g}" for key in ("judged", "fitted", "gain"))
        print(f"| {row['name']} | {estimates} | {returns[row['name']]:.1f} |")
    chosen = next(row["name"] for row in ranking if row["is_chosen"])
    correlation = spearmanr([row["gain"] for row in ranking], [*returns.values()]).statistic
    verdict = json.loads((project / "out/evaluate/metrics.json").read_text())["verdict"]
    print(
        f"Seed {seed} chose {chosen} in {seconds:.0f} s: return {returns[chosen]:.1f}, regret "
        f"{max(returns.values()) - returns[chosen]:.1f}, rank correlation {correlation:.2f}, "
        f"verdict {verdict}, cloning {returns[CLONING]:.1f}.\n",
        flush=True,
    )
    return returns[chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_id")
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    for seed in arguments.seeds:
        run(arguments.env_id, arguments.file, seed, arguments.set, arguments.into)


if __name__ == "__main__":
    main()
