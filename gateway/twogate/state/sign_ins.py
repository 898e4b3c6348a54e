"""Who is signed in to the console. Only digests of the secrets are stored."""

import secrets
import time
from dataclasses import asdict, dataclass, replace

from twogate.state import key_values, tokens
from twogate.state.state import State
from twogate_audit.log.log import Appender
from twogate_audit.stores.store import Transaction

_SIGN_IN, _LINK = "sign_in", "sign_in_link"


@dataclass(frozen=True)
class SignIn:
    """Whom a link or a cookie stands for, and until when."""

    name: str
    groups: list[str]
    roles: list[str]
    authenticated: str
    """How Twogate knows who this is."""
    ends: float
    token: str | None = None
    """The digest of the Twogate token that began it, if one did."""
    key: str = ""
    """The digest of the key that a cookie's holder must show to act."""


async def new_link(state: State, sign_in: SignIn) -> str:
    """Return the code of a link that can be used once."""
    return await state.write(lambda log: _store(log.transaction, _LINK, sign_in))


async def use_link(state: State, code: str) -> SignIn | None:
    """Use up a link, and return whom it stands for. Of those who race for it, one wins."""

    def use(log: Appender) -> SignIn | None:
        sign_in = _unexpired(log.transaction, _LINK, code)
        key_values.remove(log.transaction, _LINK, tokens.digest(code))
        return sign_in

    # Read first, so that a stranger's guesses cost no commit.
    return await state.query(_unexpired, _LINK, code) and await state.write(use)


async def begin(state: State, sign_in: SignIn) -> tuple[str, str]:
    """Record a sign-in. Return the cookie that lets its holder read, and the key to act."""
    key = secrets.token_urlsafe(32)
    event = {name: getattr(sign_in, name) for name in ("name", "roles", "authenticated")}

    def write(log: Appender) -> str:
        cookie = _store(log.transaction, _SIGN_IN, replace(sign_in, key=tokens.digest(key)))
        log.append("event", {"event": "signed_in"}, {"data": event})
        return cookie

    return await state.write(write), key


def find(state: State, cookie: str) -> SignIn | None:
    """Return a cookie's sign-in, unless it has ended or the token that began it has."""
    with state.reading() as transaction:
        sign_in = _unexpired(transaction, _SIGN_IN, cookie)
        if sign_in and sign_in.token and not tokens.in_force(transaction, sign_in.token):
            return None
    return sign_in


async def end(state: State, cookie: str) -> None:
    """Sign a cookie's holder out."""
    digest = tokens.digest(cookie)
    await state.write(lambda log: key_values.remove(log.transaction, _SIGN_IN, digest))


def _store(transaction: Transaction, kind: str, sign_in: SignIn) -> str:
    for digest, old in key_values.every(transaction, kind).items():
        if old["ends"] <= time.time():
            key_values.remove(transaction, kind, digest)
    secret = secrets.token_urlsafe(32)
    key_values.put(transaction, kind, tokens.digest(secret), asdict(sign_in))
    return secret


def _unexpired(transaction: Transaction, kind: str, secret: str) -> SignIn | None:
    found = key_values.get(transaction, kind, tokens.digest(secret))
    return SignIn(**found) if found and found["ends"] > time.time() else None
