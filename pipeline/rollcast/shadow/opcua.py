"""Reads a plant's tags once in each period. Read is the only service that it asks of a session."""

import asyncio
import logging
import math
import struct
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from urllib.parse import urlparse

import numpy as np
from asyncua import Client, ua
from asyncua.ua.ua_binary import nodeid_to_binary

from rollcast.errors import RollcastError, describe, suggest
from rollcast.importers.logs.codes import OPC_UA
from rollcast.shadow.security import PASSWORD, Credentials, without_password
from rollcast.shadow.signals import Sample, Signals, format_time

log = logging.getLogger(__name__)

PORT = 4840
TIMEOUT, RETRY = 5.0, 2.0  # in seconds
SESSION_MS = 60_000  # a PLC has few sessions, so a killed trial must not keep one for long
MAX_DELAY = 0.25  # of a period; a later answer is not the reading of that time
Codes = ua.StatusCodes
NO_TAG = {Codes.BadNodeIdUnknown, Codes.BadNodeIdInvalid, Codes.BadAttributeIdInvalid}
NO_TAG |= {Codes.BadNotReadable, Codes.BadUserAccessDenied}
NO_LOGIN = (
    Codes.BadUserAccessDenied,
    Codes.BadIdentityTokenRejected,
    Codes.BadIdentityTokenInvalid,
)


class NoAnswer(Exception):
    """The server cannot be read now, but may be later."""


class WallClock:
    now = staticmethod(time.time)
    sleep = staticmethod(asyncio.sleep)


class OpcUaSource:
    clock = WallClock()

    def __init__(
        self, address: str, tags: Mapping[str, str], signals: Signals, credentials: Credentials
    ) -> None:
        if not signals.period:
            raise RollcastError(
                "the policy has no period, since its log had no times. Set data.period_s, and run "
                "`rollcast run`."
            )
        self.address, self.tags = _checked(address), tags
        self.signals, self.period, self.credentials = signals, signals.period, credentials
        self.wanted = _node_ids(tags, signals)
        self.nodes: list[ua.NodeId] = []
        self.client: Client | None = None
        self.is_lost = False
        # It logs tracebacks for a lost connection, and at lower levels its requests with passwords.
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)

    def samples(self) -> Generator[Sample]:
        """At whole multiples of the period, so that a restart keeps to the same times."""
        with asyncio.Runner() as runner:
            try:
                runner.run(self._start())
                tick = math.floor(self.clock.now() / self.period)
                while True:
                    due, tick = tick + 1, math.ceil(self.clock.now() / self.period - MAX_DELAY)
                    if (tick := max(tick, due)) > due:
                        self._note_loss(due * self.period, "this machine fell behind")
                    if (values := runner.run(self._read_at(tick * self.period))) is not None:
                        yield Sample(round(tick * self.period, 6), values)
            finally:
                runner.run(self._disconnect())

    async def _start(self) -> None:
        """A mistake is an error now. Later, the same answers are an outage or bad readings."""
        try:
            answers = await self._read()
        except NoAnswer as error:
            raise RollcastError(
                f"{self.address}: {error}. Check the address, that the server runs, and that it "
                "trusts any --certificate."
            ) from None
        for name, answer, value in zip(
            self.signals.names, answers, self._values(answers), strict=True
        ):
            tag = f"--tag {name}={self.tags[name]}"
            if answer.StatusCode and answer.StatusCode.value in NO_TAG:
                raise RollcastError(
                    f"{tag}: the server answers {answer.StatusCode.name}. Check the node id, and "
                    "that it is a variable which this user may read."
                )
            given = answer.Value and answer.Value.Value
            if _text(answer) and np.isnan(value) and not isinstance(given, int | float):
                raise RollcastError(
                    f"{tag} holds {str(given)[:40]!r}. Give a variable with one number, or list "
                    "its words in data.levels."
                )

    async def _read_at(self, moment: float) -> np.ndarray | None:
        while (wait := moment - self.clock.now()) > 0:
            await self.clock.sleep(wait)
        while self.clock.now() <= (deadline := moment + MAX_DELAY * self.period):
            was_connected = self.client is not None
            try:
                answers = await self._read()
            except NoAnswer as error:
                if not was_connected:  # or else it may only have been idle too long
                    self._note_loss(moment, str(error))
                    await self.clock.sleep(min(RETRY, self.period / 2))
                continue
            if self.clock.now() <= deadline:
                if self.is_lost:
                    log.info("%s answers again from %s.", self.address, format_time(moment))
                self.is_lost = False
                return self._values(answers)
        self._note_loss(moment, "no answer came in time")
        return None

    def _note_loss(self, moment: float, cause: str) -> None:
        if not self.is_lost:
            log.warning("%s gives no rows from %s: %s.", self.address, format_time(moment), cause)
        self.is_lost = True

    async def _read(self) -> list[ua.DataValue]:
        try:
            client = self.client or await self._connect()
            return await client.uaclient.read_attributes(self.nodes, ua.AttributeIds.Value)
        except RollcastError as error:
            raise RollcastError(f"{self.address}: {error}") from None
        except Exception as error:  # asyncua passes on whatever a garbled answer raises
            await self._disconnect()
            raise NoAnswer(_cause(error)) from None

    async def _connect(self) -> Client:
        self.client = client = Client(self.address, TIMEOUT, watchdog_intervall=TIMEOUT)
        client.name = client.description = "rollcast shadow"
        client.session_timeout = SESSION_MS
        try:
            await self.credentials.secure(client)
            await client.connect()
        except ua.UaStatusCodeError as error:
            if error.code not in NO_LOGIN:
                raise
            # To try again could lock the account.
            raise RollcastError(
                f"the server refuses the login ({ua.StatusCode(error.code).name}). Check "
                f"--user and the variable {PASSWORD}."
            ) from None
        spaces = await client.get_namespace_array()  # a restart may number them anew
        self.nodes = [_resolved(node, spaces) for node in self.wanted]
        return client

    async def _disconnect(self) -> None:
        if client := self.client:
            self.client = None
            await client.disconnect()

    def _values(self, answers: list[ua.DataValue]) -> np.ndarray:
        return self.signals.decode([_text(answer) for answer in answers])


def _text(answer: ua.DataValue) -> str:
    """Empty unless its quality is good."""
    is_good = not answer.StatusCode or OPC_UA.is_good(answer.StatusCode.value)
    value = answer.Value.Value if answer.Value and is_good else None
    return "" if value is None else str(value)


def _checked(address: str) -> str:
    """An error never quotes the address, in which a password may stand."""
    if "@" in address:
        raise RollcastError(
            "the address holds a user's name, where others could read a password. Give --user, "
            f"and set the variable {PASSWORD}."
        )
    with suppress(ValueError):
        if (parts := urlparse(address)).scheme == "opc.tcp" and parts.hostname:
            return (
                parts if parts.port else parts._replace(netloc=f"{parts.netloc}:{PORT}")
            ).geturl()
    raise RollcastError(f"the address is not of the form opc.tcp://HOST:{PORT}. Correct it.")


def _node_ids(tags: Mapping[str, str], signals: Signals) -> list[ua.NodeId]:
    for name in (name for name in tags if name not in signals.names):
        raise RollcastError(
            f"--tag: the project has no signal {name!r}. {suggest(name, signals.names)}"
        )
    if missing := [name for name in signals.names if name not in tags]:
        raise RollcastError(
            f"there is no --tag for {', '.join(map(repr, missing))}. Give one for each signal, as "
            f"in --tag '{missing[0]}=ns=2;s=TI101'."
        )
    nodes: dict[ua.NodeId, str] = {}
    for name in signals.names:
        try:
            nodeid_to_binary(node := ua.NodeId.from_string(tags[name]))
        except (ua.UaError, struct.error):
            raise RollcastError(
                f"--tag {name}={tags[name]} is no node id. Write it in quotes, as in "
                f"--tag '{name}=ns=2;s=TI101' or --tag '{name}=ns=2;i=7'."
            ) from None
        if (other := nodes.setdefault(node, name)) != name:
            raise RollcastError(f"--tag: {other!r} and {name!r} have one node. Give each its own.")
    return list(nodes)


def _resolved(node: ua.NodeId, spaces: list[str]) -> ua.NodeId:
    """A namespace that the server lacks gives a node that it lacks."""
    if uri := getattr(node, "NamespaceUri", None):
        index = spaces.index(uri) if uri in spaces else len(spaces)
        return ua.NodeId(node.Identifier, ua.Int16(index))
    return node


def _cause(error: Exception) -> str:
    if isinstance(error, ua.UaStatusCodeError):
        return f"the connection failed with {ua.StatusCode(error.code).name}"
    return without_password(f"the connection failed ({describe(error)})")
