"""A simulated plant behind a real OPC UA server on loopback, which notes all that it is asked."""

import asyncio
import threading
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from asyncua import Server, ua
from asyncua.server.uaprocessor import UaProcessor

from rollcast.shadow.opcua import OpcUaSource
from support import free_port

NAMESPACE = "urn:rollcast:tests"
START = 1_800_000_000.0
READING = {"GetEndpoints", "CreateSession", "ActivateSession", "Read", "CloseSession"}
READING |= {"CloseSecureChannel"}


class OpcPlant:
    """Every tag may be written, so only the client's own restraint keeps it from that."""

    def __init__(self, tags, prepare=None, **options):
        self.tags, self.services, self.is_up = tags, set(), False
        self.address = f"opc.tcp://127.0.0.1:{free_port()}"
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.server = self.run(self._build(prepare, options))

    def __enter__(self):
        answer = UaProcessor._process_message

        def note(processor, kind, *more):
            if processor.iserver is self.server.iserver:
                self.services.add(ua.ObjectIdNames[kind.Identifier].partition("Request_")[0])
            return answer(processor, kind, *more)

        self.noting = patch.object(UaProcessor, "_process_message", note)
        self.noting.start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.noting.stop()
        self.loop.call_soon_threadsafe(self.loop.stop)

    @property
    def options(self):
        return [f"--tag={name}=ns=2;s={tag}" for name, tag in self.tags.items()]

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def start(self):
        if not self.is_up:
            self.run(self.server.start())
        self.is_up = True

    def stop(self):
        if self.is_up:
            self.run(self.server.stop())
        self.is_up = False

    def show(self, values, qualities=None):
        async def write():
            for name, value in values.items():
                quality = ua.StatusCode(
                    getattr(ua.StatusCodes, (qualities or {}).get(name, "Good"))
                )
                self.shown[name] = ua.DataValue(ua.Variant(value), quality)

        self.run(write())

    @contextmanager
    def hurried(self, period, on_tick):
        """The trial's clock leaps instead of waiting, and tells `on_tick` of each period."""

        class Clock:
            time, ticks = START - period / 2, 0

            def now(self):
                return self.time

            async def sleep(self, seconds):
                self.time += seconds
                while self.time >= START + self.ticks * period:
                    on_tick(self.ticks)
                    self.ticks += 1
                await asyncio.sleep(0)

        with patch.object(OpcUaSource, "clock", Clock()):
            yield

    async def _build(self, prepare, options):
        server = Server(**options)
        await server.init()
        server.set_endpoint(self.address)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        space = await server.register_namespace(NAMESPACE)
        self.shown = {name: ua.DataValue(ua.Variant(1.0)) for name in self.tags}
        for name, tag in self.tags.items():
            node = await server.nodes.objects.add_variable(ua.NodeId(tag, space), tag, 1.0)
            await node.set_writable()
            # Unlike a write, this keeps a value beside its bad quality, as many servers do.
            server.set_attribute_value_callback(node.nodeid, lambda *_, n=name: self.shown[n])
        if prepare:
            await prepare(server)
        return server


def under_pi(process, rows, seed):
    """What the tags show in each period."""
    rng = np.random.default_rng(seed)
    run = process.run(process.pi(), process.setpoints(rows, rng), rng)
    names = [*process.states, *process.setpoint_names, *process.actions]
    return [dict(zip(names, row, strict=True)) for row in np.hstack(run[1:]).round(4).tolist()]
