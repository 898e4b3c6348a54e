"""Who is signed in to the console. Only digests of the secrets are kept."""

import secrets
import time

from twogate.model import JsonObject
from twogate.state import key_values, tokens
from twogate_audit.log.log import Appender
from twogate_audit.stores.store import Transaction

_SIGN_IN, _LINK = "sign_in", "sign_in_link"


def new_link(log: Appender, holder: JsonObject, life: float) -> str:
    return _keep(log.transaction, _LINK, {**holder, "ends": time.time() + life})


def use_link(log: Appender, code: str) -> JsonObject | None:
    """Whom the link stands for. Of those who race for it, one wins."""
    holder = _unexpired(log.transaction, _LINK, code)
    key_values.remove(log.transaction, _LINK, tokens.digest(code))
    return holder


def is_link(transaction: Transaction, code: str) -> bool:
    return _unexpired(transaction, _LINK, code) is not None


def begin(log: Appender, holder: JsonObject, ends: float) -> tuple[str, str]:
    """The cookie that lets the holder read, and the key that lets them act."""
    key = secrets.token_urlsafe(32)
    cookie = _keep(log.transaction, _SIGN_IN, {**holder, "ends": ends, "key": tokens.digest(key)})
    told = {name: holder[name] for name in ("name", "roles", "authenticated")}
    log.append("event", {"event": "signed_in"}, {"data": told})
    return cookie, key


def find(transaction: Transaction, cookie: str) -> JsonObject | None:
    """None once it has ended, or the token that began it has."""
    holder = _unexpired(transaction, _SIGN_IN, cookie)
    if holder and holder["token"] and not tokens.in_force(transaction, holder["token"]):
        return None
    return holder


def end(log: Appender, cookie: str) -> None:
    key_values.remove(log.transaction, _SIGN_IN, tokens.digest(cookie))


def _keep(transaction: Transaction, kind: str, value: JsonObject) -> str:
    for digest, old in key_values.every(transaction, kind).items():
        if old["ends"] <= time.time():
            key_values.remove(transaction, kind, digest)
    secret = secrets.token_urlsafe(32)
    key_values.put(transaction, kind, tokens.digest(secret), value)
    return secret


def _unexpired(transaction: Transaction, kind: str, secret: str) -> JsonObject | None:
    found: JsonObject | None = key_values.get(transaction, kind, tokens.digest(secret))
    return found if found and found["ends"] > time.time() else None
