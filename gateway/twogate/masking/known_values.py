"""Picks out the secrets among the values that Twogate is given, so that they are masked."""

import base64
import contextlib
import fnmatch
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from twogate.config.settings import Receiver, Settings
from twogate.masking.finder import SHORTEST, current, encoded, learn
from twogate.masking.heuristics import (
    is_credential_name,
    is_no_secret,
    is_random,
    is_secret,
    is_secret_name,
)
from twogate_audit.stores.postgres.url import passwords

_Secrets = Iterator[tuple[str, str]]

_NAMING_WORDS = ("user", "username", "logname", "name", "db", "database", "host", "hostname")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_SCHEME = re.compile(r"(?i)(bearer|basic|token|bot|apikey) +(\S+)")
_ASSIGNMENT = re.compile(r"-{0,2}([A-Za-z][\w -]{0,63})(?:=|: *)(?![=/])(.+)", re.S)


def learn_settings(settings: Settings) -> None:
    """Learn the secrets in the config and in this process's environment."""
    named = list(_of_settings(settings))
    if settings.policy.opa and is_secret("token", settings.policy.opa.token):
        named.append(("opa-token", settings.policy.opa.token))
    secrets = [(_label(name), encoded(value)) for name, value in named]
    if (webhook := settings.approvals.webhook) and _is_signing_secret(webhook.secret):
        secrets.append(("webhook-secret", webhook.secret))
    for handler in settings.handlers:
        if _is_signing_secret(handler.secret):
            secrets.append(("handler-secret", handler.secret))
    for password in passwords(settings.state.database) if settings.state.database else ():
        if is_secret("password", password):
            secrets.append(("database-password", encoded(password)))
    _learn(secrets, settings, os.environ)
    learn_environment(settings, os.environ)


def learn_environment(settings: Settings | None, env: Mapping[str, str]) -> None:
    """Learn the secrets in an environment, any of which profile `none` would let in.

    A variable that a profile lists is examined even if its name does not suggest a secret.
    """
    profiles = settings.profiles.values() if settings else ()
    listed = tuple(pattern for each in profiles for pattern in each.env)
    found = (secret for name, value in env.items() for secret in _of_variable(name, value, listed))
    _learn(found, settings, env)


def _learn(
    secrets: Iterable[tuple[str, bytes]], settings: Settings | None, env: Mapping[str, str]
) -> None:
    """Learn secrets, except a password that is also a user's, folder's or database's name."""
    if not (new := [each for each in secrets if each[1] not in current().values]):
        return
    variables, folders = [*env.items()], [env.get("PWD", ""), env.get("HOME", "")]
    if settings:
        variables += [pair for server in settings.servers.values() for pair in server.env.items()]
        folders.append(str(settings.workspace))
    names = {value for name, value in variables if name.lower().endswith(_NAMING_WORDS)}
    names.update(part for folder in folders for part in Path(folder).parts)
    public = {encoded(name) for name in names if not is_random(name)}
    learn(each for each in new if each[1] not in public)


def _is_signing_secret(secret: bytes) -> bool:
    return is_secret("secret", secret.decode("latin-1").replace("\0", " "))


def is_exporter_headers(variable: str) -> bool:
    """Whether the variable holds OpenTelemetry's headers, with the key to a collector."""
    return variable.startswith("OTEL_EXPORTER_") and variable.endswith("_HEADERS")


@functools.lru_cache(maxsize=1024)
def _of_variable(name: str, value: str, listed: tuple[str, ...]) -> list[tuple[str, bytes]]:
    if name == "PWD":
        return []
    if is_exporter_headers(name):
        values = (unquote(entry.partition("=")[2] or entry) for entry in value.split(","))
        found: _Secrets = (secret for each in values for secret in _secrets_in("auth", each))
    elif is_secret_name(name) or any(fnmatch.fnmatchcase(name, each) for each in listed):
        found = _secrets_in(name, value)
    else:
        found = _of_url(name, value, by_shape=False) if "://" in value else iter(())
    secrets = [secret for _, secret in found]
    if len(value) < SHORTEST and is_credential_name(name) and not is_no_secret(value):
        secrets.append(f"{name}={value}")  # by itself, so short a value would match by chance
    return [(_label(name), encoded(secret)) for secret in secrets]


def _of_settings(settings: Settings) -> _Secrets:
    for name, value in settings.server_variables.items():
        yield from ((name, secret) for _, secret in _secrets_in(name, value, from_outside=True))
    for server in settings.servers.values():
        for name, value in (*server.env.items(), *server.headers.items()):
            yield from _secrets_in(name, value)
        for flag, word in zip(("", *server.args), server.args, strict=False):
            is_flag = flag.startswith("-") and "=" not in flag and not word.startswith("-")
            yield from _secrets_in(flag if is_flag else "", word)
        yield from _of_url("", server.url)
    if webhook := settings.approvals.webhook:
        yield from _of_url("webhook-url", webhook.url)
    for handler in settings.handlers:
        yield from _of_url("handler-url", handler.url)
    for place in settings.audit.publish:
        if isinstance(place, Receiver):
            yield from _of_url("publish-url", place.url)
            yield from _secrets_in("publish-token", place.token)


def _secrets_in(name: str, value: str, *, from_outside: bool = False, depth: int = 4) -> _Secrets:
    """Yield the value if it is a secret, and those of its parts that are."""
    value = value.strip()
    if scheme := _SCHEME.fullmatch(value):
        if is_secret("token", scheme[2]):
            yield name, scheme[2]
        elif is_credential_name(name) and not is_no_secret(scheme[2]):
            yield name, value
        if scheme[1].lower() == "basic":
            with contextlib.suppress(ValueError):
                password = base64.b64decode(scheme[2]).decode().partition(":")[2]
                yield from _secrets_in("password", password, depth=0)
    elif re.match(r"[\w+.:-]{1,40}://", value):
        found = list(_of_url(name, value))
        yield from found or [(name, value)] * is_credential_name(name)
    else:
        parts = list(_parts(value)) if depth else []
        is_object = parts and value.startswith("{")
        if is_secret(name, value, from_outside=from_outside) and not is_object:
            yield name, value
            if "PRIVATE KEY" in value:  # `grep` and `tail` show some lines without the others
                lines = value.replace("\\n", "\n").split()
                yield from ((name, line) for line in lines if _KEY_LINE.fullmatch(line))
        for key, part in parts:
            yield from _secrets_in(key, part, depth=depth - 1)


def _parts(value: str) -> _Secrets:
    """Yield the named parts of a JSON object, a header, `NAME=value` or a connection string."""
    if value.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            for key, item in json.loads(value).items():
                yield key, item if isinstance(item, str) else json.dumps(item)
        return
    for piece in dict.fromkeys((value, *value.split(";"))):
        if found := _ASSIGNMENT.fullmatch(piece.strip()):
            yield found[1], found[2]


def _of_url(name: str, url: str, *, by_shape: bool = True) -> _Secrets:
    try:
        parts = urlsplit(url.removeprefix("jdbc:"))
    except ValueError:
        return
    password = unquote(parts.password or "")
    if password != parts.username and is_secret("password", password):
        yield from ((name or "password", each) for each in (password, parts.password or ""))
    for key, value in parse_qsl(parts.query.replace("+", "%2B")):
        if (by_shape or is_secret_name(key)) and is_secret(key, value):
            yield key, value
    for piece in (parts.username or "", *parts.path.split("/")) if by_shape else ():
        if is_secret("", piece, from_outside=piece == parts.username):
            yield name, piece


def _label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name.lstrip("-"))[:64] or "secret"
