"""MLflow keeps the absolute address of every artifact, and has no call that changes one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from rollcast.workflow.tracking.target import ARTIFACTS

ADDRESSES = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def follow_move(database: Path, artifacts: str) -> None:
    """Point a moved or copied project's own store at `artifacts`, the address that it has now."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        found = connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (old,) in found:
            if old != artifacts and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, column in ADDRESSES.items():
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": artifacts},
                    )
