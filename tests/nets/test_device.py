import shutil
import subprocess
import sys

import pytest
import torch

from rollcast.nets import compiler
from rollcast.nets.device import training
from rollcast.nets.mode import MODE
from rollcast.settings.compute import ComputeSettings

# In a process of its own, since torch's switches are global.
TF32 = """
import torch
from torch import backends
from rollcast.nets.device import tf32

operations = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
for owner, precision in [(backends, "none"), (backends, "tf32"), (operations[1], "ieee")]:
    owner.fp32_precision = precision
    before = [operation.fp32_precision for operation in operations]
    for is_allowed, inside in ((False, "ieee"), (True, "tf32")):
        with tf32(is_allowed, torch.device("cuda")):
            assert {operation.fp32_precision for operation in operations} == {inside}
            assert backends.cuda.matmul.allow_tf32 == backends.cudnn.allow_tf32 == is_allowed
        assert [operation.fp32_precision for operation in operations] == before
"""


def test_tf32_is_set_and_given_back_under_the_users_fp32_precision():
    subprocess.run([sys.executable, "-c", TF32], check=True)


@pytest.fixture
def compiles(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)

    def ask():
        compiler.has_compiler.cache_clear()
        with training(ComputeSettings(compile=True), torch.device("cpu")):
            compiler.has_compiler.cache_clear()
            return MODE.compiles

    return ask


def test_a_compiler_that_inductor_would_not_try_does_not_count(compiles, tmp_path, monkeypatch):
    (tmp_path / "clang++").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not compiles()
    monkeypatch.setenv("CXX", "clang++")
    assert compiles()


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_compiling_needs_pythons_headers(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler.sysconfig, "get_path", lambda _: str(tmp_path))
    assert not compiles()
    (tmp_path / "Python.h").touch()
    assert compiles()
