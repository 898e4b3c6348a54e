"""Keeps personal data out of the log, and keeps what the gateway must read back all the same.

A rule compares a call with the session's earlier ones, and a repeated call id gets the first
result. Masks would change both. So a payload that needs it also has the real values of those
members, encrypted, as `sealed`. They are erased with it. Secrets are never sealed.
"""

import os
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from twogate.errors import GatewayError
from twogate.masking import Kinds, masked, masked_json, may_hold, without_personal_data
from twogate.model import JsonObject
from twogate_audit import large_json
from twogate_audit.log.parts import SHORTEST, Part
from twogate_audit.log.record_types import Record
from twogate_audit.read.payloads import payload_of
from twogate_audit.stores.store import Transaction

_KEY, _VERSION = "sealed", "1"
_NONCE_BYTES = 12


class _Part(Part):
    real: object


class Sealer:
    """Masks the long values of a gateway's payloads, seals members, and reads them back."""

    def __init__(self, kinds: Kinds, key: bytes) -> None:
        self.kinds, self._key = kinds, key

    def part(self, value: object, like: object = None, encoded: bytes | None = None) -> Any:
        """The value as a `Part`, which is stored once however many payloads hold it, if it is long.

        `encoded` is its JSON, if that is at hand.
        """
        if not (encoded or large_json.exceeds(value, SHORTEST)):
            return value
        base = like if isinstance(like, Part) else None
        made = _Part(encoded or value, lambda text: masked_json(text, self.kinds), base)
        made.real = value
        return made

    def with_sealed(self, payload: JsonObject, names: Iterable[str]) -> JsonObject:
        """Add the real values of those of these members that the log will mask."""
        members = {name: payload[name] for name in names if payload.get(name)}
        if not (self.kinds and members and self._may_be_masked(members)):
            return payload
        large_json.before_walking(members := _without_parts(members))
        kept = {
            name: value
            for name, value in masked(members).items()
            if without_personal_data(value, self.kinds) is not value
        }
        if not kept:
            return payload
        nonce, text = os.urandom(_NONCE_BYTES), zlib.compress(large_json.dumps(kept).encode(), 1)
        sealed = nonce + self._cipher().encrypt(nonce, text, None)
        # In base64, a stretch of it could pass for a secret and be masked.
        return payload | {_KEY: {_VERSION: sealed.hex()}}

    def payload_of(self, transaction: Transaction, record: Record) -> JsonObject | None:
        """Return a record's payload with its sealed members as they were, unless it is gone."""
        if not (payload := payload_of(transaction, record)) or _KEY not in payload:
            return payload
        from cryptography.exceptions import InvalidTag

        try:
            sealed = bytes.fromhex(payload.pop(_KEY)[_VERSION])
            text = self._cipher().decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, KeyError, ValueError) as error:
            cause = f"what record {record.seq} keeps of personal data cannot be decrypted"
            raise GatewayError(f"{cause}; a later release may have written it") from error
        return payload | dict(large_json.loads(zlib.decompress(text)))

    def _may_be_masked(self, members: JsonObject) -> bool:
        parts: list[Part] = []
        try:
            data = msgspec.json.encode(members, enc_hook=parts.append)
        except UnicodeEncodeError:
            return True
        return any(part.is_masked for part in parts) or may_hold(data, self.kinds)

    def _cipher(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._key)


def _without_parts(value: Any) -> Any:
    if isinstance(value, _Part):
        return value.real
    if isinstance(value, dict):
        return {key: _without_parts(item) for key, item in value.items()}
    return list(map(_without_parts, value)) if isinstance(value, list | tuple) else value
