import re
import runpy
import shlex
from pathlib import Path

import typer

import rollcast
from rollcast.cli.main import app
from rollcast.envs.building import write_log
from rollcast.recipes import SAMPLE_LOGS, read_recipe, write_sample_logs
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings, parse_yaml
from rollcast.settings.reference import reference
from rollcast.settings.trees import flatten, merge
from rollcast.settings.writer import render
from rollcast.sweeps.grid import read_sweep
from rollcast.sweeps.runner import check_cells
from support import CHECKOUT, learn, settings, tiny

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *CHECKOUT.glob("docs/*.md")]


def test_the_settings_page_is_what_the_code_writes():
    assert (CHECKOUT / "docs/settings.md").read_text() == reference()


def test_every_link_between_pages_leads_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([\w./-]+)", p.read_text())]
    missing = [
        link for page, link in links if link != "https" and not (page.parent / link).exists()
    ]
    assert links and not missing
    for page in PAGES:
        for link, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)", page.read_text()):
            titles = re.findall(
                r"^#+ (.*)", (page.parent / (link or page)).read_text(), re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], link


def blocks(language):
    """Three pages run whole, in tests of their own."""
    pages = (page for page in PAGES if page.stem not in ("walkthrough", "team", "extending"))
    pattern = f"```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text(), re.DOTALL)]


def test_every_yaml_block_is_settings_or_a_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("seed: 0")
    for block in [*blocks("yaml"), (CHECKOUT / "benchmarks/comparison.yaml").read_text()]:
        if "grid:" in block:
            Path("sweep.yaml").write_text(block)
            check_cells(read_sweep(Path("sweep.yaml")).cells, gpus=0)
        else:
            around = {"history": 2, "data": {"files": ["data/may.csv"]}}
            assert check_settings(merge(around, parse_yaml(block, "block"))) != Settings()


def test_every_init_makes_a_project_and_every_other_command_parses(tmp_path, monkeypatch):
    lines = "\n".join(blocks("sh")).replace("\\\n", " ").replace("&&", "\n").splitlines()
    commands = [
        shlex.split(line, comments=True) for line in lines if line.split()[:1] == ["rollcast"]
    ]
    monkeypatch.setattr("rollcast.cli.scaffold._start_versioning", lambda *_: None)  # it is slow
    known = typer.main.get_command(app).commands
    for number, (_, name, *arguments) in enumerate(commands):
        (here := tmp_path / str(number) / "clone").mkdir(parents=True)
        monkeypatch.chdir(here)
        write_log(Path("log.csv"), days=3)
        context = known[name].make_context(name, list(arguments))
        if name == "init":
            known[name].invoke(context)
            assert rollcast.load_settings(Path(arguments[0], "params.yaml"))
    assert len(commands) > 5


def test_every_python_block_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample_logs(tmp_path, SAMPLE_LOGS)
    building = flatten(read_recipe("thermostat")) | {"model.updates": 2, "model.judge": False}
    for folder, chosen in ((Path(), tiny()), (Path("building"), settings(building))):
        learn(chosen, tmp_path / "state").save(folder)
        (folder / "params.yaml").write_text(render(chosen))
    snippets = [block for block in blocks("python") if ".learn(" not in block]  # see test_notebook
    Path("snippets.py").write_text("\n".join(snippets))
    assert runpy.run_path("snippets.py")["forecast"].mean.shape == (3, 3)
