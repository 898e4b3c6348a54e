"""Twogate's own bearer tokens. Only a digest of each is kept, and each change is in the log."""

import secrets
import time
from collections.abc import Sequence
from hashlib import sha256

from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.state import key_values
from twogate.state.state import State
from twogate_audit.log.log import Appender
from twogate_audit.log.records import timestamp
from twogate_audit.stores.store import Transaction

PREFIX = "tg_"
_KIND = "token"
_LONGEST_LIFE = 100 * 365 * 86400.0


def digest(secret: str) -> str:
    """Hash a secret. It is too random to guess, so a slow hash would add nothing."""
    return sha256(secret.encode()).hexdigest()


async def create(
    state: State, name: str, role: str, groups: Sequence[str], life: float | None, by: str
) -> str:
    """Make a token that lasts `life` seconds, or for ever, and return its secret."""
    secret, now = PREFIX + secrets.token_hex(32), time.time()
    token = {
        "id": f"tok_{secrets.token_hex(8)}",
        "name": name,
        "role": role,
        "groups": list(groups),
        "created": timestamp(now),
        "expires": timestamp(now + min(life, _LONGEST_LIFE)) if life else None,
    }

    def write(log: Appender) -> None:
        key_values.put(log.transaction, _KIND, digest(secret), token)
        _record(log, "token_created", token, by)

    await state.write(write)
    return secret


def revoke(log: Appender, name: str, by: str) -> list[JsonObject]:
    """Revoke the token with this id, or every token of this name. See `approvals.revoke_tokens`."""
    every = key_values.every(log.transaction, _KIND)
    meant = {key: token for key, token in every.items() if name in (token["id"], token["name"])}
    if not meant:
        raise UsageError(f"no token has the name or id {name!r}; see `twogate token list`")
    for key, token in meant.items():
        key_values.remove(log.transaction, _KIND, key)
        _record(log, "token_revoked", token, by)
    return list(meant.values())


def listing(transaction: Transaction) -> list[JsonObject]:
    """Every token that has not been revoked, oldest first."""
    return sorted(key_values.every(transaction, _KIND).values(), key=lambda token: token["created"])


def find(transaction: Transaction, secret: str) -> JsonObject | None:
    """The token with this secret, unless it has expired or was revoked."""
    return in_force(transaction, digest(secret))


def in_force(transaction: Transaction, secret_digest: str) -> JsonObject | None:
    """As `find`, by the secret's digest."""
    token: JsonObject | None = key_values.get(transaction, _KIND, secret_digest)
    return None if token and _has_expired(token) else token


def has_any(transaction: Transaction, name: str) -> bool:
    """Whether a token of this name is in force."""
    return any(token["name"] == name and not _has_expired(token) for token in listing(transaction))


def is_revoked(transaction: Transaction, token_id: str) -> bool:
    return all(token["id"] != token_id for token in listing(transaction))


def _has_expired(token: JsonObject) -> bool:
    return bool(token["expires"] and token["expires"] <= timestamp(time.time()))


def _record(log: Appender, event: str, token: JsonObject, by: str) -> None:
    fields = {"event": event, "token": token["id"], "role": token["role"]}
    log.append("event", fields, {"data": {**token, "by": by}})
