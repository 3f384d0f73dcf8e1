"""Keeps the passwords in settings and addresses out of logs, reports and MLflow."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from rollcast.errors import RollcastError
from rollcast.settings.reader import FREE_FORM_KEYS

HIDDEN = "***"
# Found anywhere in a name, or else only as a word of it.
SECRET_PARTS = "passw|passphrase|passcode|pwd|secret|token|credential|apikey|authoriz|bearer|cookie"
SECRET_WORDS = "pass|pw|key|auth|login|pin|psk|sig|signature|cred|creds"
SECRET_NAME = re.compile(rf"(?i:{SECRET_PARTS})|(?<![A-Za-z])(?i:{SECRET_WORDS})(?![a-z])")
# A password may hold any character, so the user's part of an address runs to the last @.
USER_INFO = re.compile(r"://(?!/)(.+)@|^[^\s:/@]+:(?!//)(\S+)@", re.DOTALL)
ASSIGNMENT = re.compile(r"""([\w.-]+)\s*(?:=|: )\s*(?=(\{[^}]*\}|"[^"]*"|'[^']*'|[^&;]+))""")


def find_secrets(value: Any, name: str = "") -> list[str]:
    """In an address, a setting called `name`, or a tree of settings. The longest come first."""
    return sorted(set(_secrets(value, name)) - {""}, key=len, reverse=True)


def redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        for spelling in (secret, repr(secret)[1:-1]):
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", HIDDEN, text)
    return text


def redacted(value: Any, name: str = "") -> Any:
    """An address, a setting called `name` or a tree of settings, without its secrets."""
    if isinstance(value, Mapping):
        return {key: redacted(part, f"{name}.{key}") for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(part, name) for part in value]
    secrets = find_secrets(value, name)
    return redact(str(value), secrets) if secrets else value


@contextmanager
def redacting(settings: Mapping[str, Any]) -> Iterator[None]:
    """An environment's error may quote its arguments, and our message then quotes that error."""
    try:
        yield
    except RollcastError as error:
        error.args = (redact(str(error), find_secrets(settings)),)
        raise


def _secrets(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _secrets(part, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets(part, name)
    elif _is_secret_setting(name) and not isinstance(value, bool | None):
        yield str(value)
    elif isinstance(value, str):
        for found in USER_INFO.finditer(value):
            user_info = found[1] or found[2]
            yield from (user_info, user_info.partition(":")[2])
        for key, text in ASSIGNMENT.findall(value):
            is_wrapped = unquote(text) != text and find_secrets(unquote(text))  # as ODBC's are
            if _is_secret_name(key) or is_wrapped:
                yield text


def _is_secret_setting(name: str) -> bool:
    own = re.search(rf"\b(?:{'|'.join(FREE_FORM_KEYS)})\.(.*)", name)
    return bool(own and _is_secret_name(own[1]))


def _is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))
