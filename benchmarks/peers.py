"""Installs other libraries, each in an environment of its own, and talks to a worker in one."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}

TORCH = "torch==2.13.0"
# DI-engine's and mbrl-lib's own pins do not work today, so their dependencies are listed by hand.
INSTALLS = {
    "d3rlpy": [f"{TORCH} d3rlpy==2.8.1 gymnasium[mujoco]==1.0.0 mujoco==4.2.0"],
    "do_mpc": ["do-mpc==5.1.1 casadi==3.7.2"],
    "jax_sysid": ["jax-sysid==1.1.0 jax==0.4.31"],
    "sb3": [
        TORCH,
        "stable-baselines3==2.9.2 gymnasium[mujoco]==1.4.0 mujoco==4.2.0",
        "box2d==2.3.10 pygame-ce pyyaml",
        "--no-deps rl_zoo3==2.9.2",
    ],
    "sbx": [TORCH, "sbx-rl==0.28.0 gymnasium[mujoco]==1.4.0 mujoco==4.2.0 dm-control==1.0.54"],
    "sheeprl": [f"{TORCH} sheeprl==0.8.4"],
    "sippy": ["sippy_unipi==1.0.1"],
    "mbrl": [
        TORCH,
        "--no-deps mbrl==0.2.0",
        "numpy==1.26.4 gymnasium==0.26.3 hydra-core==1.3.2 omegaconf==2.3.0 termcolor tqdm "
        "matplotlib imageio",
    ],
    "di_engine": [
        TORCH,
        "--no-deps DI-engine==0.5.3 DI-treetensor==0.5.0 DI-toolkit==0.3.0",
        "numpy==1.26.4 scipy==1.17.1 setuptools==80.10.2 gym==0.25.1 gymnasium==1.4.0 yapf==0.29.0 "
        "treevalue==1.5.0 hbutils==0.14.2 flask==2.0.3 werkzeug==2.0.3 rich easydict pyyaml "
        "tensorboardX matplotlib trueskill enum-tools cloudpickle hickle tabulate click requests "
        "responses URLObject pynng sniffio redis mpire einops pytz",
    ],
}


def install(peer: str) -> Path:
    """The Python of the peer's environment, made on first use."""
    folder = HERE / ".peers" / peer
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in INSTALLS[peer]:
            pip = [python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--no-compile"]
            subprocess.run([*pip, *packages.split()], check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return python


class Peer:
    """A worker that does its job once for each line it reads, and answers with the seconds."""

    def __init__(self, peer: str, job: str, **arguments: object) -> None:
        command = [install(peer), HERE / "workers" / f"for_{peer}.py", job, json.dumps(arguments)]
        self.scratch = tempfile.TemporaryDirectory()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self.scratch.name,
            env=os.environ | ONE_THREAD | {"PYTHONWARNINGS": "ignore"},
        )

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self.scratch.cleanup()

    def __call__(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("answer "):
                return float(line.split()[1])
        raise SystemExit("The peer's worker ended early; its error is above.")
