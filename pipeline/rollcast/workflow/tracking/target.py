"""Which MLflow store a project uses. Importing this does not import MLflow."""

import os

from rollcast.storage.project import PRIVATE

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
SENDING = PRIVATE / "sending"  # locked by the mirrors that outlive their stages
TIMINGS = "ROLLCAST_TIMINGS"  # names a folder in which a sweep's stages leave their seconds
# Each holds unless the user has set it. MLflow's own retries would take minutes to give up.
QUIET_AND_QUICK = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}

# Its label, its folder, any error, and the seconds that its stages took.
SweptCell = tuple[str, str, str, dict[str, float]]


def is_tracking() -> bool:
    return os.environ.get("ROLLCAST_TRACKING", "").lower() not in ("off", "0", "false")


def chosen_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    """Relative to the project, since SQLAlchemy's versions read a % or ? in a path differently."""
    return chosen_uri() or f"sqlite:///{DATABASE}"


def mlflow_environment() -> dict[str, str]:
    return QUIET_AND_QUICK | dict(os.environ)
