"""The workers' end of the line. They run in a peer's environment, and know nothing of rollcast."""

import json
import os
import sys
import time


class Clock:
    """`lap` ends one timed piece of work, and waits for the order to begin the next."""

    started = None

    def lap(self):
        if self.started is not None:
            self.stop()
        self.wait()

    def wait(self):
        if not sys.stdin.readline():
            os._exit(0)
        self.started = time.perf_counter()

    def elapsed(self):
        return time.perf_counter() - self.started

    def stop(self, less=0.0):
        self.answer(self.elapsed() - less)

    def answer(self, number):
        print("\nanswer", number, flush=True)


def serve(*jobs):
    import torch  # not every peer has it

    torch.set_num_threads(1)
    torch.manual_seed(0)
    {job.__name__: job for job in jobs}[sys.argv[1]](Clock(), **json.loads(sys.argv[2]))
