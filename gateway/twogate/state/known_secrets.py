"""The one way to open the log for writing, so that every writer masks what any gateway would.

An approver's shell seldom has the gateway's variables. So a gateway leaves a keyed digest of each
secret in the state, by which another process can recognise the secret in what it is about to write.
"""

import functools
import hmac
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from twogate.masking import finder, learn_environment, masked_json, texts_in
from twogate.state import key_values
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.log.records import Fields
from twogate_audit.stores.store import Transaction

_KIND = "secret"
_MOST_KEPT = 256
_SHAPE_BYTES = 8


def open_log(place: Place | Path) -> Log:
    learn_environment(None, os.environ)
    log = Log.open(place)
    log.mask, log.prepare = masked_json, _Digests(log).exchange
    return log


class _Digests:
    def __init__(self, log: Log) -> None:
        self._folder = log.folder
        self._shared: finder.Finder | None = None

    def exchange(self, transaction: Transaction, record: Fields, payload: bytes) -> None:
        """With a call's records a gateway leaves digests. Other text is checked against them."""
        # An earlier transaction may have been rolled back, so share again before a person answers.
        if record["type"] == "policy" or record.get("approval") == "requested":
            self._share(transaction)
        elif record["type"] not in ("decision", "outcome"):
            finder.learn(self._recognised(transaction, payload))
        elif self._shared is not finder.current():
            self._share(transaction)

    def _share(self, transaction: Transaction) -> None:
        self._shared = finder.current()
        if not (own := self._own()):
            return
        stored = key_values.every(transaction, _KIND)
        for key in own.keys() - stored.keys():
            spellings = [
                (len(each), each[:_SHAPE_BYTES].translate(self._classes).decode(), self._of(each))
                for each in finder.spellings_of(own[key])
            ]
            name = self._shared.values.get(own[key], "secret")
            key_values.put(
                transaction, _KIND, key, {"name": name, "time": time.time(), "as": spellings}
            )
        others = sorted(stored.keys() - own.keys(), key=lambda key: stored[key]["time"])
        for key in others[:-_MOST_KEPT]:
            key_values.remove(transaction, _KIND, key)

    def _recognised(self, transaction: Transaction, payload: bytes) -> list[tuple[str, bytes]]:
        stored = key_values.every(transaction, _KIND)
        if not (stored and (unknown := stored.keys() - self._own().keys())):
            return []
        text = finder.encoded("\n".join(texts_in(json.loads(payload))))
        shapes = text.translate(self._classes)
        return [
            (stored[key]["name"], text[at : at + length])
            for key in unknown
            for length, shape, digest in stored[key]["as"]
            for at in _places(shapes, shape.encode())
            if self._of(text[at : at + length]) == digest
        ]

    def _own(self) -> dict[str, bytes]:
        return {self._of(value): value for value in finder.current().values}

    def _of(self, value: bytes) -> str:
        return hmac.digest(self._key, b"secret\0" + value, "sha256")[:16].hex()

    @functools.cached_property
    def _key(self) -> bytes:
        return (self._folder.read(self._folder.fingerprint_key) or "").strip().encode()

    @functools.cached_property
    def _classes(self) -> bytes:
        """Puts each byte in one of four classes, so that few places in a text need a digest."""
        return bytes(b"abcd"[int(self._of(bytes([byte]))[0], 16) % 4] for byte in range(256))


def _places(text: bytes, part: bytes) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at
