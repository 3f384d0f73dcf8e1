"""The commands. Each imports what it needs, so that `--help` answers at once."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import rollcast
from rollcast.cli import tools
from rollcast.workflow.display import print_log
from rollcast.workflow.exits import plain_errors

app = typer.Typer(
    help="An offline-first pipeline for model-based reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    print_log()
    with plain_errors():
        app()


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rollcast {rollcast.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    recipe: Annotated[str | None, typer.Option(help="One of `rollcast recipes`.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    sources: Annotated[
        list[Path] | None, typer.Option("--from", metavar="FILE", help="Learn from this file.")
    ] = None,
) -> None:
    """Make a project that runs. Write an option once for each of its values."""
    from rollcast.cli.scaffold import create_project, places_in_data
    from rollcast.recipes import read_recipe
    from rollcast.settings.reading import check_settings, parse_assignments
    from rollcast.settings.trees import merge

    data = places_in_data(sources or [])
    values = {"env": {"id": None}, "data": {"files": list(data)}} if data else {}
    values = merge(values, read_recipe(recipe) if recipe else {})
    settings = check_settings(merge(values, parse_assignments(assignments or [])), "--set")
    create_project(folder, settings, data)
    print(f"Made {folder}. Its settings are in params.yaml. Next:")
    print(f"  cd {shlex.quote(str(folder))} && rollcast run")


@app.command()
def run(
    repin: Annotated[
        bool, typer.Option("--repin", help="First move the project to the installed rollcast.")
    ] = False,
) -> None:
    """Run `dvc repro` with this installation, and send MLflow whatever it lacks."""
    from rollcast.workflow.pin import PIN_FILE, check_pin, write_pin
    from rollcast.workflow.tracking.link import send_missing

    tools.enter_project()
    rollcast.load_settings()
    if PIN_FILE in Path("dvc.yaml").read_text("utf-8"):
        (write_pin if repin else check_pin)(Path())
    if status := tools.run_openly(*tools.DVC, "repro"):
        raise typer.Exit(status)
    send_missing()
    print("The scores are in out/evaluate/metrics.json, the report in out/evaluate/report.html.")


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
    from rollcast.cli.serving import serve

    tools.enter_project()
    raise typer.Exit(serve(port))


@app.command()
def clean() -> None:
    """Remove the checkpoints that no running stage is using. Outputs stay."""
    from rollcast.storage.project import RESUME
    from rollcast.workflow.resume import trim

    tools.enter_project()
    print(f"Freed {trim(RESUME, most_bytes=0) / 1e6:.1f} MB.")
