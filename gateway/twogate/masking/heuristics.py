"""Tells a secret from an ordinary value, by its name and its shape."""

import os
import re

from twogate.masking.finder import SHORTEST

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


def is_secret(name: str, value: str, *, from_outside: bool = False) -> bool:
    """Whether a named value should be masked.

    A hash or a UUID counts only by its name, or if it is `from_outside`: kept out of the config.
    """
    words = _words(name)
    if len(value) < SHORTEST or is_no_secret(value) or _is_public(words):
        return False
    if _is_path(value, must_exist=_names_a_password(words)):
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
    words = _words(name)
    if not is_secret_name(name) or _is_public(words):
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
    words = _words(name)
    # Git's GIT_CONFIG_KEY_0 holds the name of a setting.
    if "public" in words or words[:2] == ["git", "config"]:
        return False
    kinds = (_PASSWORD_WORD, _CREDENTIAL_WORD, _HINTING_WORD)
    return any(kind.fullmatch(word) for kind in kinds for word in words)


def is_random(value: str) -> bool:
    return bool(_TOKEN.fullmatch(value)) and len(_CHANGE_OF_KIND.findall(value)) * 4 >= len(value)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def _is_public(words: list[str]) -> bool:
    return bool(words and _PUBLIC_WORD.fullmatch(words[-1]))


def _names_a_password(words: list[str]) -> bool:
    return any(map(_PASSWORD_WORD.fullmatch, words))


def _is_path(value: str, *, must_exist: bool) -> bool:
    """Whether it is a file's path. A password may start with a slash, and so may base64."""
    if not _PATH.match(value):
        return False
    if os.path.lexists(os.path.expanduser(value)):
        return True
    return not must_exist and bool(_PLAIN_PATH.fullmatch(value)) and not is_random(value)
