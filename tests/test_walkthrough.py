import json
import re
import subprocess
import sys
from pathlib import Path

from rollcast.workflow.tools import environment
from support import CHECKOUT

CHECKS = """
assert len(recorded) == 200
assert np.abs(after.errors).sum() < 0.8 * np.abs(before.errors).sum()
assert after.travel < 1.5 * before.travel
v1, v2 = policy.act([12.3, 12.8, 13.0, 12.8])[0]
assert Path("volts.txt").read_text() == f"v1 {v1:.2f} V, v2 {v2:.2f} V\\n" and v1 > 3.5
"""
# The shadow trial runs in the script's own process, so that its clock can be hurried.
SHADOW = r"""
import shlex
from contextlib import chdir

from opc_plant import READING, START, OpcPlant, under_pi
from rollcast.cli.main import app
from rollcast.shadow.signals import parse_time

rows, tags = under_pi(plant, 210, seed=1), dict(re.findall(r'"(\w+)=ns=2;s=(.*?)"', BLOCK))


def on_tick(tick):
    server.show(rows[tick], {"h2": "BadSensorFailure" if tick in (10, 11) else "Good"})
    server.stop() if 20 <= tick < 25 else server.start()


with OpcPlant(tags) as server, server.hurried(plant.period, on_tick), chdir("tanks"):
    block = BLOCK.replace("opc.tcp://127.0.0.1:4840", server.address).replace("\\\n", "")
    for command in block.removeprefix("cd tanks && ").splitlines():
        assert app(shlex.split(command)[1:], standalone_mode=False) == 0
    with open("shadow.csv") as file:
        recorded = list(csv.DictReader(file))
ticks = [*range(20), *range(25, 205)]
assert [(parse_time(row["shadow_time"]) - START) / plant.period for row in recorded] == ticks
for tick, row in zip(ticks, recorded):
    assert row["shadow_remarks"] == ("h2 lost" if tick in (10, 11) else ""), row
    read = {name: float(row[name]) for name in tags if row[name]}
    assert read == {n: x for n, x in rows[tick].items() if n != "h2" or tick not in (10, 11)}
assert "Read" in server.services and server.services <= READING
"""


def as_python(language, code):
    if "opc.tcp://" in code:
        return f"BLOCK = {code!r}{SHADOW}"
    return (
        code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
    )


def test_the_walkthrough_ends_with_a_controller_that_works(tmp_path):
    page = (CHECKOUT / "docs/walkthrough.md").read_text()
    blocks = [as_python(*block) for block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)]
    imports = f"import csv, re, subprocess, sys; sys.path.append({str(CHECKOUT / 'tests')!r})"
    script = tmp_path / "walkthrough.py"
    script.write_text("\n".join([imports, *blocks, CHECKS]))
    variables = environment() | {"ROLLCAST_TRACKING": "off"}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=variables, check=True)
    metrics = json.loads(Path(tmp_path, "tanks/out/evaluate/metrics.json").read_text())
    assert metrics["verdict"] == "better"
    assert 4.5 < metrics["responses"]["h1"]["v1"]["gain"] < 5.8
