"""Picks out the secrets among the values that Twogate is given, by their names and shapes."""

import base64
import contextlib
import fnmatch
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from twogate.config.settings import Receiver, Settings
from twogate.masking.finder import SHORTEST, current, encoded, learn
from twogate.masking.personal import learn_logged
from twogate_audit.stores.postgres.url import passwords

_Secrets = Iterator[tuple[str, str]]

NAMING_WORDS = ("user", "username", "logname", "name", "db", "database", "host", "hostname")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_SCHEME = re.compile(r"(?i)(bearer|basic|token|bot|apikey) +(\S+)")
_ASSIGNMENT = re.compile(r"-{0,2}([A-Za-z][\w -]{0,63})(?:=|: *)(?![=/])(.+)", re.S)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD_WORD = re.compile(r"\w*(?:passw(?:or)?d|passphrase)s?|(?:db|ssh|smtp)?(?:pass|pwd?)")
_CREDENTIAL_WORD = re.compile(r"\w*(?:token|secret|apikey)|pat")
_HINTING_WORD = re.compile(
    r"\w*(?:token|secret|apikey)s|key|auth|authorization|bearer|credentials?|cookie|sig|signature"
)
_KINDS_OF_KEY = ("api", "access", "secret", "private", "master", "signing", "encryption", "auth")
_PUBLIC_WORD = re.compile(
    r"id|file|path|dir|sock|url|uri|endpoint|host|name|user|username|email|type|mode|method|region"
    r"|header|sha|hash|commit|digest|version|model|provider|scopes?|ttl|limit"
    r"|domain|issuer|audience|realm"
)
_SWITCHES = ("no", "use", "skip", "require", "max", "min")
_SETTING_WORD = re.compile(
    r"length|policy|backend|store|storage|encryption|encoder|hashers?"
    r"|algorithm|manager|prompt|field|timeout|expiry|rounds|iterations|command|cmd"
)
"""A name that ends in one of these, such as PASSWORD_STORE, may be only about a secret."""
_PATH = re.compile(r"(?:~|\.{0,2})/|[A-Za-z]:[\\/]|[\w./-]+\.(?:json|pem|key|txt|ya?ml|env)\Z")
_PLAIN_PATH = re.compile(r"[\w ./\\:~@-]+")
_ORDINARY = re.compile(r"[A-Z]?[a-z]{1,11}|[A-Z]{1,11}|[\d.]{1,11}|.{0,7}")
_REFERENCE = re.compile(r"\$\{\w+\}|\$[A-Z]+(?:_[A-Z0-9]+)+|\$(?:TOKEN|SECRET|PASSWORD)")
_WELL_KNOWN = re.compile(
    r"(?i)true|false|yes|no|on|off|[01]|none|null|nil|undefined|unset|(?:en|dis)abled|required"
    r"|optional|default|prompt|unused|ignored|empty|redacted|placeholder|dummy|example|sample|fake"
    r"|(?:my|your|test|dev|dummy|fake)?[_-]?(?:pass(?:w(?:or)?d)?|secret|token|(?:api[_-]?)?key)"
    r"|change[_-]?(?:me|it)|admin|root|user|guest|test(?:ing)?|dev(?:elopment)?|local(?:host)?"
    r"|staging|production|postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|redis|oracle|rabbitmq|elastic"
    r"|minio(?:admin)?|neo4j|cassandra|clickhouse|grafana|airflow|keycloak|wordpress|docker|vagrant"
    r"|ubuntu|ollama|localstack|123456(?:7|78|789|7890)?|[x*.0]+"
    r"|django|laravel|symfony|spring|sqlite|jenkins|gitlab|github|superset|influxdb|couchdb"
    r"|database|system|manager|master|public|private|(?:in)?secure|sandbox|develop(?:er)?|bearer"
    r"|(?:access|auth|refresh|csrf|session|client)[_-]?(?:token|secret|key)|secret[_-]?key"
)
"""Switches, stand-ins and products' default passwords. Source code is full of these words."""
_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)
_CHANGE_OF_KIND = re.compile(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z])")
_HEX = re.compile(r"[0-9a-fA-F-]+")


def learn_settings(settings: Settings) -> None:
    """Learn the secrets in the config and in this process's environment."""
    learn_logged(settings.mask.log)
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
    credentials = settings.credentials.values() if settings else ()
    values = ((each.name, env.get(each.env, "").strip()) for each in credentials)
    learn((_label(name), encoded(value)) for name, value in values if len(value) >= SHORTEST)


def learn_file(settings: Sequence[tuple[str, str]]) -> None:
    """Learn the secrets among the names and values of a `.env` file."""
    found = (secret for name, value in settings for secret in _of_variable(name, value, ("*",)))
    _learn(found, None, {**os.environ, **dict(settings)})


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
    names = {value for name, value in variables if name.lower().endswith(NAMING_WORDS)}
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
        found: _Secrets = (secret for each in values for secret in secrets_in("auth", each))
    elif is_secret_name(name) or any(fnmatch.fnmatchcase(name, each) for each in listed):
        found = secrets_in(name, value)
    else:
        found = of_url(name, value, by_shape=False) if "://" in value else iter(())
    secrets = [secret for _, secret in found]
    if len(value) < SHORTEST and is_credential_name(name) and not is_no_secret(value):
        secrets.append(f"{name}={value}")  # by itself, so short a value would match by chance
    return [(_label(name), encoded(secret)) for secret in secrets]


def _of_settings(settings: Settings) -> _Secrets:
    for name, value in settings.server_variables.items():
        yield from ((name, secret) for _, secret in secrets_in(name, value, from_outside=True))
    for server in settings.servers.values():
        for name, value in (*server.env.items(), *server.headers.items()):
            yield from secrets_in(name, value, from_outside=server.env_file is not None)
        for flag, word in zip(("", *server.args), server.args, strict=False):
            is_flag = flag.startswith("-") and "=" not in flag and not word.startswith("-")
            yield from secrets_in(flag if is_flag else "", word)
        yield from of_url("", server.url)
        if server.oauth and is_secret("secret", server.oauth.client_secret):
            yield "client-secret", server.oauth.client_secret
    if (oidc := settings.serve.oidc) and is_secret("secret", oidc.client_secret):
        yield "client-secret", oidc.client_secret
    if webhook := settings.approvals.webhook:
        yield from of_url("webhook-url", webhook.url)
    for handler in settings.handlers:
        yield from of_url("handler-url", handler.url)
    for place in settings.audit.publish:
        if isinstance(place, Receiver):
            yield from of_url("publish-url", place.url)
            yield from secrets_in("publish-token", place.token)


def secrets_in(name: str, value: str, *, from_outside: bool = False, depth: int = 4) -> _Secrets:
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
                yield from secrets_in("password", password, depth=0)
    elif re.match(r"[\w+.:-]{1,40}://", value):
        found = list(of_url(name, value))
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
            yield from secrets_in(key, part, depth=depth - 1)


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


def of_url(name: str, url: str, *, by_shape: bool = True) -> _Secrets:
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


def is_secret(name: str, value: str, *, from_outside: bool = False) -> bool:
    """Whether a named value should be masked.

    A hash or a UUID counts only by its name, or if it is `from_outside`: kept out of the config.
    """
    words = words_of(name)
    if len(value) < SHORTEST or is_no_secret(value) or is_public(words):
        return False
    if is_path(value, must_exist=_names_a_password(words)):
        return False
    if is_credential_name(name):
        return True
    if _ORDINARY.fullmatch(value):
        return False
    is_hash = _HEX.fullmatch(value) and not from_outside
    return is_secret_name(name) or (is_random(value) and not is_hash)


def is_no_secret(value: str) -> bool:
    """Whether it is empty, a well-known word, or a reference to a variable."""
    return not value or bool(_WELL_KNOWN.fullmatch(value) or _REFERENCE.fullmatch(value))


def is_credential_name(name: str) -> bool:
    """Whether the name says that its value is the secret itself, whatever that looks like."""
    words = words_of(name)
    if not is_secret_name(name) or is_public(words):
        return False
    if words[-1] == "key" and words[-2:-1]:
        return words[-2] in _KINDS_OF_KEY
    if words[0] in _SWITCHES or _SETTING_WORD.fullmatch(words[-1]):
        return False
    return (
        _names_a_password(words) or "secret" in words or bool(_CREDENTIAL_WORD.fullmatch(words[-1]))
    )


def is_secret_name(name: str) -> bool:
    """Whether the name suggests a secret. AUTH and SORT_KEY do, and often hold a plain word."""
    words = words_of(name)
    # Git's GIT_CONFIG_KEY_0 holds the name of a setting.
    if "public" in words or words[:2] == ["git", "config"]:
        return False
    kinds = (_PASSWORD_WORD, _CREDENTIAL_WORD, _HINTING_WORD)
    return any(kind.fullmatch(word) for kind in kinds for word in words)


def is_random(value: str) -> bool:
    return bool(_TOKEN.fullmatch(value)) and len(_CHANGE_OF_KIND.findall(value)) * 4 >= len(value)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def is_public(words: list[str]) -> bool:
    return bool(words and _PUBLIC_WORD.fullmatch(words[-1]))


def _names_a_password(words: list[str]) -> bool:
    return any(map(_PASSWORD_WORD.fullmatch, words))


def is_path(value: str, *, must_exist: bool) -> bool:
    """Whether it is a file's path. A password may start with a slash, and so may base64."""
    if not _PATH.match(value):
        return False
    if os.path.lexists(os.path.expanduser(value)):
        return True
    return not must_exist and bool(_PLAIN_PATH.fullmatch(value)) and not is_random(value)
