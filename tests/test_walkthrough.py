import json
import re
import subprocess
import sys
from pathlib import Path

from rollcast.workflow.tools import environment
from support import CHECKOUT

CHECKS = """
assert (controlled["room"] - 21).abs().mean() < 0.3 < 1.5 < (logged["room"] - 21).abs().mean()
assert controlled["heat"].diff().abs().max() <= 25.001
assert controlled["heat"].is_between(steps.min() - 0.001, steps.max() + 0.001).all()
"""


def test_the_walkthrough_ends_with_a_controller_that_works(tmp_path):
    page = (CHECKOUT / "docs/walkthrough.md").read_text()
    blocks = [
        code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    ]
    script = tmp_path / "walkthrough.py"
    script.write_text("\n".join(["import subprocess", *blocks, CHECKS]))
    variables = environment() | {"ROLLCAST_TRACKING": "off"}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=variables, check=True)
    metrics = json.loads(Path(tmp_path, "room/out/evaluate/metrics.json").read_text())
    assert metrics["verdict"] == "better"
