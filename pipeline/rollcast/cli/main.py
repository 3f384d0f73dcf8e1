"""The commands. Each imports what it needs, so that `--help` answers at once."""

import json
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import rollcast
from rollcast.settings.trees import Tree
from rollcast.workflow import tools
from rollcast.workflow.display import print_log
from rollcast.workflow.exits import plain_errors

# The options that `init` and `inspect` share.
_column = partial(typer.Option, metavar="COL")
_file = partial(typer.Option, metavar="FILE")
ROLES = ("time", "states", "actions", "outside", "discrete")
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
Time = Annotated[str | None, _column("--time", help="The column of times.")]
States = Annotated[list[str] | None, _column("--state", help="A column to predict.")]
Actions = Annotated[
    list[str] | None,
    _column("--action", help="A column that a policy chooses. Add its range as in steam=0..100."),
]
Outside = Annotated[list[str] | None, _column("--outside", help="An input that nobody chooses.")]
Discrete = Annotated[list[str] | None, _column("--discrete", help="An action with a few levels.")]
Reward = Annotated[
    str | None, typer.Option("--reward", metavar="EXPR", help="Such as '-abs(temp - 21)'.")
]

app = typer.Typer(
    help="An offline-first pipeline for model-based reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _chosen_settings(assignments: Assignments, reward: Reward, *columns: Time | States) -> Tree:
    """`columns` come in the order of `ROLES`."""
    from rollcast.cli.init import with_ranges
    from rollcast.settings.reader import parse_assignments
    from rollcast.settings.trees import merge

    roles = zip(ROLES, columns, strict=True)
    values: Tree = {"data": {role: names for role, names in roles if names is not None}}
    if reward is not None:
        values["reward"] = {"expression": reward}
    return merge(with_ranges(values), parse_assignments(assignments or []))


def _enter_project_with(path: Path) -> Path:
    """`path` was typed in the folder that this leaves."""
    path = path.absolute()
    tools.enter_project()
    return path


def main() -> None:
    print_log()
    with plain_errors():
        app()


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"rollcast {rollcast.__version__}")
        raise typer.Exit


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    recipe: Annotated[str | None, typer.Option(help="One of `rollcast recipes`.")] = None,
    assignments: Assignments = None,
    sources: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE", help="Learn from this file or folder."),
    ] = None,
    time: Time = None,
    states: States = None,
    actions: Actions = None,
    outside: Outside = None,
    discrete: Discrete = None,
    reward: Reward = None,
    track: Annotated[
        list[str] | None,
        typer.Option(metavar="STATE=X", help="A column, number, new name, or zone such as 4..6."),
    ] = None,
    limits: Annotated[
        list[str] | None, typer.Option("--limit", metavar="TEST", help="Such as 'level <= 15'.")
    ] = None,
) -> None:
    """Make a project that runs. Write an option once for each of its values."""
    from rollcast.cli.init import plan_project, with_goal
    from rollcast.cli.scaffold import create_project

    chosen = _chosen_settings(assignments, reward, time, states, actions, outside, discrete)
    chosen = with_goal(chosen, track or [], limits or [])
    settings, copies = plan_project(sources or [], recipe, chosen, folder)
    create_project(folder, settings, copies)
    if settings.reward.is_given or not settings.data.states:  # or a log may get no policy
        budget = f", for {steps:,} steps" if (steps := settings.online.env_steps) else ""
        print(f"Method: policy {settings.policy.kind} with model {settings.model.kind}{budget}.")
    print(f"Made {folder}. Its settings are in params.yaml. Next:")
    print(f"  cd {shlex.quote(str(folder))} && rollcast run")


@app.command()
def run(
    repin: Annotated[
        bool, typer.Option("--repin", help="First move the project to the installed rollcast.")
    ] = False,
) -> None:
    """Run the stale stages as `dvc repro` does, but from one warm process."""
    from rollcast.evaluation.summary import describe_returns
    from rollcast.settings.reader import read_yaml, require_readable_by_dvc
    from rollcast.workflow.pin import check_pin, is_pinned, write_pin
    from rollcast.workflow.tracking.link import one_mirror
    from rollcast.workflow.warm import reproduce

    tools.enter_project(writes=True)
    settings = rollcast.load_settings()
    require_readable_by_dvc(read_yaml(Path("params.yaml")))
    if repin and is_pinned(Path()):
        write_pin(Path())
    check_pin(Path())
    with one_mirror():
        if status := reproduce(settings):
            raise typer.Exit(status)
    print("The scores are in out/evaluate/metrics.json, the report in out/evaluate/report.html.")
    if summary := describe_returns(json.loads(Path("out/evaluate/metrics.json").read_bytes())):
        print(summary)


@app.command()
def inspect(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table, a set, a store or a project.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
    assignments: Assignments = None,
    time: Time = None,
    states: States = None,
    actions: Actions = None,
    outside: Outside = None,
    discrete: Discrete = None,
    reward: Reward = None,
) -> None:
    """Show how a file or a store is read, with the guesses and the problems."""
    from rollcast.cli.inspect import describe, inspect_path

    chosen = _chosen_settings(assignments, reward, time, states, actions, outside, discrete)
    facts = inspect_path(path, chosen)
    print(json.dumps(facts, indent=2, allow_nan=False) if as_json else "\n".join(describe(facts)))


@app.command()
def export(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="FILE.onnx, .c or .parquet, or a Minari folder.")
    ],
    form: Annotated[
        str | None, typer.Option("--format", help="onnx, c, parquet or minari; else by suffix.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Allow an outdated or badly judged result, and replace any file."
        ),
    ] = False,
    is_model: Annotated[
        bool, typer.Option("--model", help="Write the model as ONNX, and not the policy.")
    ] = False,
) -> None:
    """Write the policy as ONNX or C, the model as ONNX, or the rollouts as Parquet or Minari."""
    from rollcast.cli.export import export_to

    target = _enter_project_with(path)
    print(f"Wrote {export_to(target, form, force, is_model)} to {path}.")


@app.command()
def score(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A new log of the same plant.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
) -> None:
    """Say whether the stored model still holds on a new log. The exit status is 3 if not."""
    from rollcast.cli.score import CHANGED, in_words, score_file

    source = _enter_project_with(path)
    facts = score_file(source)
    print(json.dumps(facts, indent=2, allow_nan=False) if as_json else "\n".join(in_words(facts)))
    raise typer.Exit(0 if facts["holds"] else CHANGED)


@app.command()
def shadow(
    source: Annotated[
        str, typer.Argument(help="opc.tcp://HOST:PORT, a log to replay, or - for standard input.")
    ],
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="NAME=NODE", help="Such as 'temp=ns=2;s=TI101'."),
    ] = None,
    setpoints: Annotated[
        list[str] | None,
        typer.Option("--setpoint", metavar="NAME=X", help="Fix one that the plant does not log."),
    ] = None,
    log: Annotated[
        Path | None, _file(help="Record here. Unless it replays, the default is shadow.csv.")
    ] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    user: Annotated[
        str | None, typer.Option(help="Its password is in ROLLCAST_OPCUA_PASSWORD.")
    ] = None,
    certificate: Annotated[Path | None, _file(help="Ours, to sign and encrypt with.")] = None,
    key: Annotated[Path | None, _file(help="Our private key.")] = None,
    server_certificate: Annotated[Path | None, _file(help="The only one to trust.")] = None,
) -> None:
    """Show what the policy would do beside the running plant, and never write to it."""
    from rollcast.cli.score import CHANGED
    from rollcast.cli.shadow import STANDARD_INPUT, ShadowOptions, run_shadow

    is_live = source == STANDARD_INPUT or "://" in source
    log = log or (Path("shadow.csv") if is_live else None)
    files = {"certificate": certificate, "key": key, "server_certificate": server_certificate}
    options = ShadowOptions(
        source=source if is_live else Path(source).absolute(),
        log=log and log.absolute(),
        tags=tags or (),
        setpoints=setpoints or (),
        rows=rows,
        login={"user": user} | {name: path and path.absolute() for name, path in files.items()},
    )
    tools.enter_project()
    raise typer.Exit(0 if run_shadow(options) else CHANGED)


@app.command()
def experiment(
    path: Annotated[Path, typer.Argument(metavar="FILE.csv", help="Where to write the test.")],
    force: Annotated[bool, typer.Option("--force", help="Replace what is there.")] = False,
) -> None:
    """Write a plant test, for when the log does not show what the actions do."""
    from rollcast.cli.experiment import write_experiment

    target = _enter_project_with(path)
    print(*write_experiment(target, force), sep="\n")


@app.command()
def sweep(
    path: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="Its `grid` and `seeds`.")],
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster.")
    ] = None,
    cpus: Annotated[
        float | None, typer.Option(min=0.01, help="Per cell; else its compute.threads.")
    ] = None,
    gpus: Annotated[float, typer.Option(min=0, help="Per cell; a fraction shares one.")] = 0,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Cells at a time; else as many as fit.")
    ] = None,
) -> None:
    """Run a grid of settings over seeds, and compare the results."""
    from rollcast.sweeps.runner import run_sweep
    from rollcast.sweeps.scheduler import Resources

    source = _enter_project_with(path)
    comparison = run_sweep(source, address, Resources(cpus, gpus, workers))
    print(*comparison.summary(), "See out/sweep/runs.csv and out/sweep/report.html.", sep="\n")
    if failed := [f"error: {run.cell.label}: {run.error}" for run in comparison.runs if run.error]:
        typer.echo("\n".join(failed), err=True)
        raise typer.Exit(1)


@app.command()
def recipes() -> None:
    """List the ready settings for `init --recipe`."""
    from rollcast.recipes import list_recipes

    found = list_recipes()
    for name, description in found.items():
        print(f"{name:<{max(map(len, found))}}  {description}")


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Send MLflow whatever it lacks, and serve its pages on this machine."""
    from rollcast.cli.ui import serve

    tools.enter_project(writes=True)
    raise typer.Exit(serve(port))


@app.command()
def clean() -> None:
    """Remove the checkpoints that no running stage is using. Outputs stay."""
    from rollcast.storage.project import RESUME
    from rollcast.workflow.resume import trim

    tools.enter_project(writes=True)
    print(f"Freed {trim(RESUME, max_bytes=0) / 1e6:.1f} MB.")
