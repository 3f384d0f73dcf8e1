"""Trials against a real server that the tests start, stop and spoil."""

import asyncio
import logging
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import polars as pl
import pytest
from asyncua import Client, ua
from asyncua.crypto import cert_gen
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from opc_plant import NAMESPACE, READING, START, OpcPlant
from rollcast import RollcastError
from rollcast.shadow.opcua import OpcUaSource
from rollcast.shadow.security import PASSWORD
from rollcast.shadow.signals import parse_time
from support import free_port

pytestmark = pytest.mark.xdist_group("shadow")

TAGS = {"h1": "LI1", "h2": "LI2", "h1_sp": "LC1.SP", "h2_sp": "LC2.SP", "v1": "P1", "v2": "P2"}
SECRET = "tr0ub4dor&3"


@pytest.fixture(scope="module")
def running():
    with OpcPlant(TAGS) as plant:
        yield plant


@pytest.fixture
def plant(running, tank):
    running.start()
    running.show(tank.rows[0])
    running.services.clear()
    return running


def ticks_in(log, period):
    return [(parse_time(t) - START) / period for t in pl.read_csv(log)["shadow_time"]]


def test_an_outage_is_a_gap_and_bad_quality_an_empty_cell(plant, tank, shadow, log, caplog):
    spoilt = {3: "BadSensorFailure", 4: "UncertainLastUsableValue", 5: "GoodLocalOverride"}

    def on_tick(tick):
        plant.show(tank.rows[tick], {"h1": spoilt.get(tick, "Good")})
        plant.stop() if 10 <= tick < 14 else plant.start()

    with plant.hurried(tank.period, on_tick):
        lines = shadow(plant.address, *plant.options, "--rows", 16).stdout.splitlines()
    ticks, recorded = [*range(10), *range(14, 20)], pl.read_csv(log)
    assert ticks_in(log, tank.period) == ticks
    expected = [tank.rows[t] | ({"h1": None} if t in (3, 4) else {}) for t in ticks]
    assert recorded.select(*TAGS).to_dicts() == expected
    assert "| bridging (h1 lost) |" in lines[3] and "| ok |" in lines[5]
    assert f"v1 {tank.rows[0]['v1']}, advice {recorded['v1_advice'][0]:.5g}" in lines[0]
    assert caplog.text.count("gives no rows from 2027-01-15T08:00:02.500Z") == 1
    assert "Read" in plant.services and plant.services <= READING


def test_the_server_would_see_a_write(plant):
    async def write():
        async with Client(plant.address) as client:
            await client.uaclient.write_attributes([ua.NodeId("none", 2)], [ua.DataValue(1.0)])

    asyncio.run(write())
    assert plant.services - READING == {"Write"}


def test_a_late_answer_is_not_taken_for_the_reading_of_its_time(plant, tank, shadow, log):
    class Slow(dict):
        def __getitem__(self, name):
            if name == "h1" and OpcUaSource.clock.ticks == 3:
                OpcUaSource.clock.time += 0.4 * tank.period
            return super().__getitem__(name)

    plant.shown = Slow(plant.shown)
    with plant.hurried(tank.period, lambda tick: plant.show(tank.rows[tick])):
        shadow(plant.address, *plant.options, "--rows", 4)
    plant.shown = dict(plant.shown)
    assert ticks_in(log, tank.period) == [0, 1, 3, 4]


def test_a_server_that_falls_silent_is_an_outage_too(plant, tank, shadow, log, monkeypatch, caplog):
    """As when a cable is pulled, nothing closes the connection."""
    awake = threading.Event()
    monkeypatch.setattr("rollcast.shadow.opcua.TIMEOUT", 1.0)

    def on_tick(tick):
        if tick == 1:
            plant.loop.call_soon_threadsafe(awake.wait)
        elif tick == 2:
            awake.set()

    with plant.hurried(tank.period, on_tick):
        try:
            shadow(plant.address, *plant.options, "--rows", 3)
        finally:
            awake.set()
    assert ticks_in(log, tank.period) == [0, 2, 3] and "TimeoutError" in caplog.text


def test_a_killed_trial_goes_on_in_real_time_with_each_row_once(plant, tank, shadow, log):
    class Ticking(dict):
        """One tag tells when it was read."""

        def __getitem__(self, name):
            return ua.DataValue(time.time() % 1000) if name == "h2" else super().__getitem__(name)

    plant.shown = Ticking(plant.shown)
    command = [sys.executable, "-m", "rollcast.cli", "shadow", plant.address, *plant.options]
    with subprocess.Popen([*command, "--log", log], stdout=subprocess.PIPE, text=True) as trial:
        shown = [trial.stdout.readline() for _ in range(3)]
        with pytest.raises(RollcastError, match="being written by another shadow trial"):
            shadow(plant.address, *plant.options)
        trial.send_signal(signal.SIGKILL)
        shown += trial.stdout.readlines()
    before = log.read_bytes()
    shadow(plant.address, *plant.options, "--rows", 2)
    plant.shown = dict(plant.shown)
    recorded, ticks = pl.read_csv(log), np.array(ticks_in(log, tank.period))
    assert log.read_bytes().startswith(before) and len(recorded) == before.count(b"\n") + 1
    assert [line.split()[0] for line in shown] == recorded["shadow_time"][: len(shown)].to_list()
    assert (ticks % 1 == 0).all() and (np.diff(ticks) > 0).all()
    delays = (recorded["h2"].to_numpy() - ticks * tank.period + 0.001) % 1000
    assert (delays < tank.period / 4 + 0.002).all()


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("", "no --tag for 'h1'"),
        ("h11=ns=2;s=LI1", "no signal 'h11'. Did you mean 'h1'"),
        ("h1", "needs one value for 'h1'"),
        ("h2=ns=2;s=LI1", "needs one value for 'h2'"),
        ("h1=LI1", "h1=LI1 is no node id"),
        ("h1=ns=2", "h1=ns=2 is no node id"),
        ("h1=ns=99999;s=LI1", "is no node id"),
        ("h1=ns=2;s=LI2", "'h1' and 'h2' have one node"),
        ("h1=ns=2;s=LI9", "s=LI9: the server answers BadNodeIdUnknown"),
        ("h1=nsu=urn:other;s=LI1", "the server answers BadNodeIdUnknown"),
        ("h1=i=85", "the server answers BadAttributeIdInvalid"),
        ("h1=i=2255", "Give a variable with one number"),
    ],
)
def test_a_wrong_tag_is_named(tag, message, plant, shadow):
    with pytest.raises(RollcastError, match=message):
        shadow(plant.address, *plant.options[1:], *(["--tag", tag] if tag else []), "--rows", 1)


def test_a_namespace_may_be_named(plant, tank, shadow, log):
    with plant.hurried(tank.period, lambda _: None):
        shadow(plant.address, *plant.options[1:], f"--tag=h1=nsu={NAMESPACE};s=LI1", "--rows", 1)
    assert pl.read_csv(log)["h1"].item() == tank.rows[0]["h1"]


@pytest.mark.parametrize(
    ("address", "more", "message"),
    [
        ("opc.tcp://127.0.0.1:{}", [], "the connection failed.*that the server runs"),
        ("http://127.0.0.1:{}", [], "not of the form opc.tcp://"),
        ("opc.tcp://127.0.0.1:port", [], "not of the form opc.tcp://"),
        (f"opc.tcp://ann:{SECRET}@127.0.0.1:{{}}", [], "Give --user"),
        ("opc.tcp://127.0.0.1:{}", ["--user=ann"], "needs a signed and encrypted connection"),
        ("opc.tcp://127.0.0.1:{}", ["--key=k", "--certificate=c"], "Give all three"),
    ],
)
def test_a_wrong_address_or_login_is_refused(address, more, message, plant, shadow):
    with pytest.raises(RollcastError, match=message) as refusal:
        shadow(address.format(free_port()), *plant.options, *more)
    assert SECRET not in str(refusal.value)


def test_a_missing_extra_says_how_to_install_it(plant, shadow, monkeypatch):
    monkeypatch.setattr("rollcast.cli.shadow.find_spec", lambda _: None)
    with pytest.raises(RollcastError, match=r'pip install "\.\[opcua\]"'):
        shadow(plant.address, *plant.options)


class Users:
    def __init__(self):
        self.passwords = []

    def get_user(self, server, username=None, password=None, certificate=None):
        self.passwords.append(password)
        return User(role=UserRole.User) if (username, password) == ("ann", SECRET) else None


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name, days in (("client", 9), ("server", 9), ("other", 9), ("old", 0)):
        key, uri = cert_gen.generate_private_key(), x509.UniformResourceIdentifier(f"urn:{name}")
        certificate = cert_gen.generate_self_signed_app_certificate(key, name, {}, [uri], [], days)
        (folder / f"{name}.pem").write_bytes(cert_gen.dump_private_key_as_pem(key))
        (folder / f"{name}.der").write_bytes(certificate.public_bytes(Encoding.DER))
    return folder


@pytest.fixture(scope="module")
def secured(keys):
    async def prepare(server):
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await server.load_certificate(keys / "server.der")
        await server.load_private_key(keys / "server.pem")

    with OpcPlant(TAGS, prepare, user_manager=(users := Users())) as plant:
        plant.users = users
        yield plant


def login(keys, key="client.pem", trusted="server.der"):
    files = {"certificate": "client.der", "key": key, "server-certificate": trusted}
    return ["--user=ann", *(f"--{option}={keys / name}" for option, name in files.items())]


def test_an_encrypted_trial_logs_in_again_and_shows_its_password_nowhere(
    secured, keys, tank, shadow, log, monkeypatch, caplog
):
    def on_tick(tick):
        secured.show(tank.rows[tick])
        secured.stop() if tick == 1 else secured.start()

    monkeypatch.setenv(PASSWORD, SECRET)
    caplog.set_level(logging.DEBUG)
    logging.getLogger("asyncua").setLevel(logging.NOTSET)
    with secured.hurried(tank.period, on_tick):
        result = shadow(secured.address, *secured.options, *login(keys), "--rows", 3)
    assert ticks_in(log, tank.period) == [0, 2, 3] and secured.users.passwords.count(SECRET) == 2
    assert SECRET not in result.output + caplog.text + log.read_text()
    assert secured.services <= READING


@pytest.mark.parametrize(
    ("files", "password", "message"),
    [
        ({"trusted": "other.der"}, SECRET, r"certificate is not the one in .*other\.der"),
        ({"trusted": "server.pem"}, SECRET, r"server\.pem: it cannot be read"),
        ({"trusted": "lost.der"}, SECRET, r"lost\.der: No such file"),
        ({"trusted": "old.der"}, SECRET, r"old\.der is valid from .* Have it renewed"),
        ({"key": "other.pem"}, SECRET, r"other\.pem is not the key of"),
        ({}, "", f"Set the variable {PASSWORD}"),
        ({}, "hunter2", "refuses the login"),
        (None, SECRET, "takes only signed connections"),
    ],
)
def test_no_password_goes_to_a_server_in_doubt(
    files, password, message, secured, keys, tank, shadow, monkeypatch
):
    monkeypatch.setenv(PASSWORD, password)
    secured.users.passwords.clear()
    with pytest.raises(RollcastError, match=message) as refusal:
        shadow(secured.address, *secured.options, *([] if files is None else login(keys, **files)))
    assert SECRET not in secured.users.passwords and "hunter2" not in str(refusal.value)
