"""The one way to open the log for writing, so that every writer masks what any gateway would.

An approver's shell seldom has the gateway's variables. So a gateway leaves a keyed digest of each
secret in the state, by which another process can recognise the secret in what it is about to write.
Likewise it leaves the kinds of personal data that it masks, for a writer that has no config.
"""

import functools
import hmac
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from twogate.config.settings import MaskSettings
from twogate.masking import Kinds, finder, learn_environment, masked_json, texts_in
from twogate.state import key_values
from twogate_audit import large_json
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.log.records import Fields
from twogate_audit.stores.store import Transaction

_KIND, _PERSONAL = "secret", "mask"
_MOST_KEPT = 256
_SHAPE_BYTES = 8


def open_log(place: Place | Path, kinds: Kinds | None = None) -> Log:
    """`kinds` are the config's `mask.log`, if the caller has a config."""
    learn_environment(None, os.environ)
    log = Log.open(place)
    masks = _Masks(log, kinds)
    log.mask, log.prepare = masks.mask, masks.prepare
    return log


class _Masks:
    def __init__(self, log: Log, kinds: Kinds | None) -> None:
        self._digests, self._own = _Digests(log), kinds
        self._kinds = kinds or frozenset()
        self._shared: set[str] = set()

    def prepare(self, transaction: Transaction, record: Fields, payload: bytes) -> None:
        self._digests.exchange(transaction, record, payload)
        workspace = record.get("workspace")
        if self._own is None:
            stored, usual = key_values.every(transaction, _PERSONAL), MaskSettings().log
            everywhere = usual.union(*stored.values())
            self._kinds = frozenset(stored.get(workspace, usual)) if workspace else everywhere
        elif workspace and (workspace not in self._shared or record.get("approval") == "requested"):
            self._shared.add(workspace)
            if self._own == MaskSettings().log:
                key_values.remove(transaction, _PERSONAL, workspace)
            else:
                key_values.put(transaction, _PERSONAL, workspace, sorted(self._own))

    def mask(self, payload: bytes) -> bytes:
        """Records are found and approvers told apart by names, which may be email addresses."""
        if (shown := masked_json(payload, self._kinds)) is payload:
            return payload
        if b'"names"' not in payload and b'"principal"' not in payload:
            return shown
        members, real = large_json.loads(shown), large_json.loads(masked_json(payload))
        if "names" in real:
            members["names"] = real["names"]
        if "principal" in (facts := real.get("policy_input") or {}):
            members["policy_input"]["principal"] = facts["principal"]
        return large_json.dumps(members).encode()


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
