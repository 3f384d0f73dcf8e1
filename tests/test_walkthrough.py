import json
import re
import subprocess
import sys
from pathlib import Path

from rollcast.workflow.tools import environment
from support import CHECKOUT

CHECKS = """
assert np.abs(after.errors).sum() < 0.8 * np.abs(before.errors).sum()
assert after.travel < 1.5 * before.travel
v1, v2 = policy.act([12.3, 12.8, 13.0, 12.8])[0]
assert Path("volts.txt").read_text() == f"v1 {v1:.2f} V, v2 {v2:.2f} V\\n" and v1 > 3.5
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
    metrics = json.loads(Path(tmp_path, "tanks/out/evaluate/metrics.json").read_text())
    assert metrics["verdict"] == "better"
    assert 4.5 < metrics["responses"]["h1"]["v1"]["gain"] < 5.8
