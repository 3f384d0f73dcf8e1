"""The mirror process. It takes in events from its first moment, so that no stage is held up."""

import gc
import json
import os
import sys
from queue import SimpleQueue
from threading import Thread

from rollcast.errors import describe


def _listen(lines: SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):  # a stage that was killed may have left half a line
            lines.put(line)
    lines.put(b"")


def main() -> None:
    lines: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_listen, args=[lines], daemon=True).start()
    gc.disable()  # imports make many objects and no garbage
    from rollcast.workflow.tracking.runs import follow

    gc.freeze()
    gc.enable()
    follow(map(json.loads, iter(lines.get, b"")))


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(describe(error).partition("\n")[0], file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # a command is waiting, and MLflow's modules take long to unload
