"""MLflow's pages for a project."""

import socket
from functools import partial

from rollcast.errors import RollcastError
from rollcast.workflow.redaction import find_secrets, redact, redacted
from rollcast.workflow.tools import MLFLOW, run_openly
from rollcast.workflow.tracking.link import send_missing
from rollcast.workflow.tracking.target import ARTIFACTS, tracking_uri

HOST = "127.0.0.1"


def serve(port: int) -> int:
    send_missing()
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print(f"MLFLOW_TRACKING_URI names a server. Open {redacted(uri)}")
        return 0
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise RollcastError(f"port {port}: {error.strerror}. Choose another with --port.") from None
    print(f"Open http://{HOST}:{port} in a few seconds. Ctrl-C stops it.", flush=True)
    server = ["server", "--host", HOST, "--port", str(port), "--workers", "1"]
    variables = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, which any user of the machine can read
        # Its job runner starts a dozen processes, for features that rollcast does not use.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = *MLFLOW, *server, "--artifacts-destination", ARTIFACTS
    return run_openly(*command, extra=variables, edit=partial(redact, secrets=find_secrets(uri)))
