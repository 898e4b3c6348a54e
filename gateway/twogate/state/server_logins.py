"""Logins to remote servers: the OAuth client's values, encrypted, and the links to sign in by.

A value is bound to its row, so one that is copied to another principal's row does not decrypt.
"""

import base64
import json
import secrets
import time
from typing import Any, Literal

from cryptography.exceptions import InvalidTag
from msgspec import Struct

from twogate.config.settings import Server
from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate.state import entries, key_values
from twogate.state.state import State
from twogate.state.tokens import digest
from twogate_audit.log.log import Appender
from twogate_audit.stores.store import Transaction

LINK_MINUTES = 15
LOGIN, PART = "server_login", "server_login_part"
"""The kinds of rows: a person's tokens, and all else, such as a sign-in that is under way."""
_REQUEST, _CHANGES = "server_login_request", "server_login_changes"
_VERSION, _NONCE_BYTES, _MOST_LINKS = 1, 12, 20


class Account(Struct, frozen=True):
    """Whose login to which server. One under `serve` is never that of `twogate login`."""

    server: str
    principal: str
    is_served: bool
    prefix: str
    """What the rows of all logins to this server start with."""

    @classmethod
    def at(cls, server: Server, principal: str, *, is_served: bool) -> "Account":
        return cls(server.name, principal, is_served, _prefix(server))

    @property
    def key(self) -> str:
        return self.prefix + _suffix(self.principal, self.is_served)


class Change(Struct, frozen=True):
    """A sign-in or its end, which goes on record in the transaction that stores it."""

    event: Literal["server_signed_in", "server_signed_out", "server_sign_in_ended"]
    account: Account
    details: JsonObject


class Vault:
    """Encrypts with a key that is derived from the log's `fingerprint.key`."""

    def __init__(self, state: State) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # which few gateways need

        self._state, self._cipher = state, AESGCM(state.fingerprints.key_for("server logins"))

    def seal(self, place: str, text: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, text.encode(), place.encode())
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def unseal(self, place: str, sealed: str) -> str | None:
        """Return the text, or None if it was sealed for another place or has been altered."""
        try:
            data = base64.urlsafe_b64decode(sealed + "==")
            nonce, rest = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, rest, place.encode()).decode()
        except (InvalidTag, ValueError):
            return None

    async def get(self, kind: str, name: str) -> str | None:
        return self._opened(name, await self._state.query(_row, kind, name))

    async def swap(
        self,
        kind: str,
        name: str,
        expected: str | None,
        value: str | None,
        life: float | None = None,
        change: Change | None = None,
    ) -> bool:
        """Store a value, or with None remove it, unless another process has replaced `expected`."""

        def write(log: Appender) -> bool:
            row = _row(log.transaction, kind, name)
            if self._opened(name, row) != expected:
                return False
            if value is None:
                key_values.remove(log.transaction, kind, name)
            else:
                if life and row is None:
                    _remove_expired(log.transaction, kind)
                is_new = change and change.event == "server_signed_in"
                row = {
                    "version": _VERSION,
                    "id": secrets.token_hex(16) if is_new or not row else row["id"],
                    "server": change.account.server if change else row and row.get("server"),
                    "ends": life and time.time() + life,
                    "sealed": self.seal(name, value),
                }
                key_values.put(log.transaction, kind, name, row)
            if change:
                _record(log, change)
            return True

        return await self._state.write(write)

    def _opened(self, name: str, row: JsonObject | None) -> str | None:
        return self.unseal(name, row["sealed"]) if row else None


def login_id(transaction: Transaction, account: Account) -> str | None:
    """Return a value that is new after each sign-in, or None if there is no login."""
    row = _row(transaction, LOGIN, account.key)
    return row["id"] if row else None


def count(transaction: Transaction, server: Server) -> int:
    """Return how many logins to this server are stored."""
    query = "SELECT count(*) FROM kept WHERE kind = ? AND name LIKE ?"
    return sum(found for (found,) in transaction.rows(query, LOGIN, f"{_prefix(server)}%"))


def sign_out_everywhere(log: Appender, principal: str, by: JsonObject) -> list[str]:
    """Remove a principal's logins and links under `serve`, and return the servers' names."""
    query = "SELECT kind, name FROM kept WHERE kind IN (?, ?) AND name LIKE ? ORDER BY name"
    suffix, servers = _suffix(principal, is_served=True), []
    for kind, name in list(log.transaction.rows(query, LOGIN, _REQUEST, f"%/{suffix}")):
        server = key_values.get(log.transaction, kind, name).get("server") or ""
        key_values.remove(log.transaction, kind, name)
        if kind == LOGIN:
            account = Account(server, principal, True, name.removesuffix(suffix))
            _record(log, Change("server_signed_out", account, by))
            servers.append(server)
    return servers


def last_change(transaction: Transaction) -> object:
    """Return a value that is new after anyone has signed in or out, in any process."""
    return key_values.get(transaction, _CHANGES, "last")


async def request(state: State, account: Account, challenge: dict[str, str] | None) -> str:
    """Keep what the server asked for, for the next sign-in. Return the code of a link to that."""
    code = secrets.token_hex(16)

    def write(log: Appender) -> None:
        row, ends = _row(log.transaction, _REQUEST, account.key), time.time() + LINK_MINUTES * 60
        # A model may be refused several times before its user opens the first link.
        links = [*(row["links"] if row else ()), [digest(code), ends]][-_MOST_LINKS:]
        asked = challenge if challenge is not None or not row else row["challenge"]
        row = {"version": _VERSION, "ends": ends, "links": links, "challenge": asked}
        key_values.put(log.transaction, _REQUEST, account.key, row)

    await state.write(write)
    return code


def requested(transaction: Transaction, account: Account) -> dict[str, str] | None:
    """Return the challenge with which the server last refused this account, if that is recent."""
    row = _row(transaction, _REQUEST, account.key)
    return row["challenge"] if row else None


def has_link(transaction: Transaction, account: Account, code: str) -> bool:
    row = _row(transaction, _REQUEST, account.key)
    links = row["links"] if row else ()
    return any(known == digest(code) and ends > time.time() for known, ends in links)


async def use_link(state: State, account: Account, code: str) -> bool:
    """Use up a link, if it is this account's. Of those who race for it, one wins."""

    def write(log: Appender) -> bool:
        if not has_link(log.transaction, account, code):
            return False
        row = key_values.get(log.transaction, _REQUEST, account.key)
        links = [link for link in row["links"] if link[0] != digest(code)]
        key_values.put(log.transaction, _REQUEST, account.key, {**row, "links": links})
        return True

    return await state.write(write)


def _prefix(server: Server) -> str:
    return digest(json.dumps([server.name, server.url]))[:32] + "/"


def _suffix(principal: str, is_served: bool) -> str:
    return digest(json.dumps([principal, is_served]))[:32]


def _row(transaction: Transaction, kind: str, name: str) -> Any:
    row = key_values.get(transaction, kind, name)
    if row and row["version"] != _VERSION:
        raise GatewayError("a later version of Twogate stored this login; upgrade Twogate")
    return None if row is None or _has_expired(row) else row


def _has_expired(row: JsonObject) -> bool:
    return bool(row.get("ends") and row["ends"] <= time.time())


def _remove_expired(transaction: Transaction, kind: str) -> None:
    for name, row in key_values.every(transaction, kind).items():
        if _has_expired(row):
            key_values.remove(transaction, kind, name)


def _record(log: Appender, change: Change) -> None:
    account = change.account
    if change.event == "server_signed_in":
        key_values.remove(log.transaction, _REQUEST, account.key)
    key_values.put(log.transaction, _CHANGES, "last", secrets.token_hex(16))
    fields, names = entries.named({"event": change.event, "principal": account.principal})
    data = {"server": account.server, "served": account.is_served, **change.details}
    log.append("event", fields, {**names, "data": data})
