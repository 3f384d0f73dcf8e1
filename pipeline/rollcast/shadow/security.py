"""Who connects to an OPC UA server, and how the server proves who it is."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from rollcast.errors import RollcastError

PASSWORD, KEY_PASSWORD = "ROLLCAST_OPCUA_PASSWORD", "ROLLCAST_OPCUA_KEY_PASSWORD"
OPTIONS = "--certificate, --key and --server-certificate"
# The strongest first. OPC UA has deprecated the older ones.
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
Mode = ua.MessageSecurityMode


@dataclass(frozen=True)
class Credentials:
    """It holds no password, so that nothing which shows it can show one."""

    user: str | None = None
    certificate: Path | None = None
    key: Path | None = None
    server_certificate: Path | None = None

    def __post_init__(self) -> None:
        files = (self.certificate, self.key, self.server_certificate)
        if any(files) and not all(files):
            raise RollcastError(f"a signed connection needs {OPTIONS}. Give all three.")
        if self.user and not all(files):
            raise RollcastError(
                "--user needs a signed and encrypted connection, or anybody on the network could "
                f"obtain the password. Give {OPTIONS} too."
            )
        if self.user and not os.environ.get(PASSWORD):
            raise RollcastError(f"--user needs a password. Set the variable {PASSWORD}.")

    async def secure(self, client: Client) -> None:
        """Only the holder of the server certificate's key can then open the connection."""
        if not (self.certificate and self.key and self.server_certificate):
            endpoints = await client.connect_and_get_server_endpoints()
            if all(endpoint.SecurityMode != Mode.None_ for endpoint in endpoints):
                raise RollcastError(f"the server takes only signed connections. Give {OPTIONS}.")
            return
        own, trusted = [
            await _load(uacrypto.load_certificate, path, "a certificate")
            for path in (self.certificate, self.server_certificate)
        ]
        kind = f"a private key, with the password in {KEY_PASSWORD} if it has one"
        key = await _load(
            uacrypto.load_private_key, self.key, kind, password=os.getenv(KEY_PASSWORD)
        )
        if key.public_key() != own.public_key():
            raise RollcastError(f"{self.key} is not the key of {self.certificate}. Give its own.")
        for certificate, path in ((own, self.certificate), (trusted, self.server_certificate)):
            _require_valid(certificate, path)
        client.application_uri = _application_uri(own, self.certificate)
        policy, mode = self._choose(await client.connect_and_get_server_endpoints(), trusted)
        client.security_policy = policy(trusted, own, key, mode)
        client.uaclient.set_security(client.security_policy)
        if self.user:
            client.set_user(self.user)
            client.set_password(os.environ[PASSWORD])

    def _choose(
        self, endpoints: list[ua.EndpointDescription], trusted: x509.Certificate
    ) -> tuple[Any, ua.MessageSecurityMode]:
        """Anybody can forge this list, so a password never settles for less than encryption."""
        offered = {(each.SecurityPolicyUri, each.SecurityMode): each for each in endpoints}
        modes = (Mode.SignAndEncrypt,) if self.user else (Mode.SignAndEncrypt, Mode.Sign)
        for mode, policy in ((m, p) for m in modes for p in POLICIES if (p.URI, m) in offered):
            shown = offered[policy.URI, mode].ServerCertificate or b""  # perhaps with its issuers
            if not shown.startswith(uacrypto.der_from_x509(trusted)):
                raise RollcastError(
                    f"the server's certificate is not the one in {self.server_certificate}. If it "
                    "has been renewed, get the new one from the server's administrator."
                )
            return policy, mode
        names = ", ".join(policy.URI.partition("#")[2] for policy in POLICIES)
        raise RollcastError(
            f"the server offers no {' or '.join(mode.name for mode in modes)} endpoint. Have one "
            f"enabled, with any of {names}."
        )


def without_password(text: str) -> str:
    """A server's error may quote what it was sent."""
    return text.replace(secret, "***") if (secret := os.environ.get(PASSWORD)) else text


async def _load(load: Callable[..., Any], path: Path, kind: str, **more: Any) -> Any:
    try:
        content = path.read_bytes()
        return await load(content, extension="pem" if b"-----BEGIN" in content else "der", **more)
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it cannot be read"
        raise RollcastError(f"{path}: {cause}. Give a PEM or DER file of {kind}.") from None


def _require_valid(certificate: x509.Certificate, path: Path) -> None:
    first, last = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not first <= datetime.now(UTC) <= last:
        raise RollcastError(
            f"{path} is valid from {first:%Y-%m-%d} to {last:%Y-%m-%d}. Have it renewed, or "
            "check this machine's clock."
        )


def _application_uri(certificate: x509.Certificate, path: Path) -> str:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return str(names.get_values_for_type(x509.UniformResourceIdentifier)[0])
    except (x509.ExtensionNotFound, IndexError):
        raise RollcastError(
            f"{path} names no application, as OPC UA demands. Make a certificate with a URI in its "
            "subjectAltName, such as URI:urn:rollcast:shadow."
        ) from None
