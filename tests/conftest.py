import gc
import os
from pathlib import Path

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # for torch and BLAS, here and in every process of a test
os.environ |= {"DVC_NO_ANALYTICS": "1", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "DVC_ROOT"):
    os.environ.pop(name, None)

try:
    from hypothesis import settings
except ImportError:  # tests/cuda runs on a host with only torch, NumPy, SciPy and safetensors
    pass
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the libraries imported


@pytest.fixture
def hasty_tuning(monkeypatch):
    """For a test to which a PID's gains do not matter."""
    monkeypatch.setattr("rollcast.plant.control.tuning.GENERATIONS", 1)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("ROLLCAST_TEST_DATA")
    if not folder:
        pytest.skip("ROLLCAST_TEST_DATA does not name the folder of public data sets")
    return Path(folder)
