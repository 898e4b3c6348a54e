"""Appending to the log, and signing it.

- Size and tree are read inside the write transaction, so processes can take turns.
- A checkpoint covers only committed records, and only if they extend the checkpoints before it.
- A checkpoint reaches the database before the folder, so the folder's is never ahead of the log.
- The private key is read for each signing, so no process keeps or uses a retired one.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from twogate_audit.errors import IntegrityError, on_failure
from twogate_audit.log import parts, proofs, records
from twogate_audit.log.checkpoints import Checkpoint, Signer, Verifier
from twogate_audit.log.folder import Folder
from twogate_audit.log.keys import Handover, Keyring, stored_handovers
from twogate_audit.log.merkle import Frontier, subtree_ends
from twogate_audit.log.parts import Mask
from twogate_audit.log.place import Place
from twogate_audit.log.records import INDEX_COLUMNS, Fields, Index
from twogate_audit.stores.store import Store, Transaction

_INSERT = (
    f"INSERT INTO records (seq, body, node, {INDEX_COLUMNS})"
    f" VALUES (?, ?, ?{', ?' * len(Index._fields)})"
)

Prepare = Callable[[Transaction, Fields, bytes], None]
"""Sees a record and its payload before the mask does, and may look up what to mask."""


class Appender:
    """A write transaction, and the tree as it stands within it."""

    def __init__(self, transaction: Transaction, frontier: Frontier, log: "Log") -> None:
        self.transaction, self.frontier, self._marks = transaction, frontier, log.marks
        self._mask, self._prepare = log.mask, log.prepare
        self.reached: str | None = None
        """The latest time in the log, where that is known."""

    def append(self, kind: str, fields: Mapping[str, Any], payload: object = None) -> Fields:
        """Append a record of this type, and return all its fields.

        The payload may hold a `Part`, which is masked already, in place of any value.
        """
        seq, now = self.frontier.size, records.timestamp(time.time())
        record = {**fields, **self._marks, "v": records.VERSION, "seq": seq, "time": now}
        record["type"] = kind
        # The time stays the clock's own: one wrong leap ahead must not date all that follows.
        self.reached = max(self.reached or _reached(self.transaction), now)
        if self.reached > now:
            record["behind"] = self.reached
        if payload is not None:

            def mask(text: bytes) -> bytes:
                self._prepare(self.transaction, record, text)
                return self._mask(text)

            record |= parts.store(self.transaction, seq, payload, mask)
        body = records.canonical(record)
        self.frontier = self.frontier.extended(body)
        self.transaction.run(_INSERT, seq, body, self.frontier.nodes[-1], *records.index_of(record))
        return record


class Log:
    """One process's handle on a log. One thread at a time may append or sign."""

    def __init__(self, store: Store, folder: Folder) -> None:
        self.store, self.folder = store, folder
        self.marks: Fields = {}
        """Fields for every record that this process appends."""
        self.mask: Mask = lambda text: text
        self.prepare: Prepare = lambda transaction, record, text: None
        self._seen = Frontier()
        self._last_appended: tuple[Frontier | None, str | None] = None, None
        self._in_doubt = False
        with store.writing() as transaction:
            has_file = folder.read(folder.checkpoint) is not None
            used = transaction.first("SELECT 1 FROM records LIMIT 1")
            latest = _latest_note(transaction)
            is_new_replica = folder.server and not folder.marker.exists()
            chain = stored_handovers(transaction)
            signer = folder.signer(
                chain[-1] if chain else None, may_create=not (has_file or used or latest)
            )
            self._keys = Keyring(signer.verifier, chain)
            if folder.server and latest:
                folder.refuse_other_log(signer, latest)
            elif folder.server and not (has_file or used):
                # At once, or a replica that starts beside this one could make another key.
                _sign(transaction, signer, Frontier())
        self.checkpoint()
        with store.writing() if folder.server else nullcontext():
            folder.mark()
        if used and not has_file and not is_new_replica:
            # An owner accepts a restored backup by deleting that file, which must leave a trace.
            with self.appending() as appender:
                appender.append("event", {"event": "checkpoint_missing"})
            self.checkpoint()

    @classmethod
    def open(cls, place: Place | Path) -> "Log":
        """Open a log for writing, making it if it is new. It must extend its last checkpoint."""
        place = Place.of(place)
        store, folder = place.create(), place.files
        with on_failure(store.close):
            return cls(store, folder)

    @property
    def verifier(self) -> Verifier:
        return self._keys.newest

    @contextmanager
    def appending(self) -> Iterator[Appender]:
        """Give a write transaction. Its records are durable on a clean exit, or else all undone."""
        with self.store.writing() as transaction:
            frontier = self._proven(transaction) if self._in_doubt else self._head(transaction)
            appender = Appender(transaction, frontier, self)
            if frontier is self._last_appended[0]:
                appender.reached = self._last_appended[1]
            yield appender
        self._seen = appender.frontier
        self._last_appended = appender.frontier, appender.reached

    def checkpoint(self) -> Checkpoint:
        """Sign the log as it stands."""
        with self.store.writing() as transaction:
            frontier = self._proven(transaction)
            signed = _sign(transaction, self._signer(), frontier)
        with self.store.writing() as transaction:
            latest = _latest_note(transaction)
            if latest and latest != self.folder.read(self.folder.checkpoint):
                self.folder.write(self.folder.checkpoint, latest)
        return signed

    def rotate_key(self, fields: Mapping[str, Any]) -> Handover:
        """Hand the log over to a new key.

        The rotation holds once it is committed. The next signing, by any process, moves the files.
        """
        with self.store.writing() as transaction:
            tree = self._proven(transaction)
            old = self._signer()
            new = self.folder.next_signer(old.verifier.name)
            handover = Handover.sign(old, new, tree.size, tree.root)
            _sign(transaction, old, tree)
            transaction.run("INSERT INTO handovers VALUES (?, ?)", tree.size, handover.note)
            appender = Appender(transaction, tree, self)
            appender.append("event", {**fields, "event": "key_rotated", "handover": handover.note})
            _sign(transaction, new, appender.frontier)
        self.checkpoint()
        return handover

    def close(self) -> None:
        self.store.close()

    def _signer(self) -> Signer:
        return self.folder.signer(self._keys.handovers[-1] if self._keys.handovers else None)

    def _head(self, transaction: Transaction) -> Frontier:
        """Return the stored tree, which must still hold what this process last saw."""
        seen = self._seen
        last = transaction.first("SELECT seq + 1, node FROM records ORDER BY seq DESC LIMIT 1")
        if last and seen.nodes and last == (seen.size, seen.nodes[-1]):
            return seen
        size = last[0] if last else 0
        if size < seen.size or _stored_tree(transaction, seen.size) != seen:
            raise self._broken(f"the {seen.size} records that it held a moment ago")
        return _stored_tree(transaction, size)

    def _proven(self, transaction: Transaction) -> Frontier:
        """Return the stored tree, once its records are shown to extend the latest checkpoints."""
        self._in_doubt = True
        head = self._head(transaction)
        if transaction.first("SELECT count(*) FROM handovers") != (len(self._keys.handovers),):
            self._keys = Keyring.stored(self.verifier, transaction)
        notes = {
            _latest_note(transaction): "the database's latest checkpoint",
            self.folder.read(self.folder.checkpoint): str(self.folder.checkpoint),
        }
        for note, source in notes.items():
            if note is not None:
                signed = self._keys.open(note, source)
                if not _extends(transaction, signed, head):
                    raise self._broken(f"its checkpoint of {signed.size} records")
        self._seen, self._in_doubt = head, False
        return head

    def _broken(self, earlier: str) -> IntegrityError:
        return IntegrityError(
            f"the log in {self.folder.server or self.folder.path} no longer extends {earlier}: it"
            " was cut short or rewritten. Run `twogate audit verify`, then restore the log or move"
            " the folder aside"
        )


def _reached(transaction: Transaction) -> str:
    last = transaction.first("SELECT seq, body FROM records ORDER BY seq DESC LIMIT 1")
    return records.reached(records.parse_fields(*last)) if last else ""


def _sign(transaction: Transaction, signer: Signer, tree: Frontier) -> Checkpoint:
    signed = signer.sign(tree.size, tree.root)
    if not transaction.first("SELECT 1 FROM checkpoints WHERE size = ?", signed.size):
        transaction.run("INSERT INTO checkpoints VALUES (?, ?)", signed.size, signed.note)
    return signed


def _latest_note(transaction: Transaction) -> str | None:
    row = transaction.first("SELECT note FROM checkpoints ORDER BY size DESC LIMIT 1")
    return str(row[0]) if row else None


def _stored_tree(transaction: Transaction, size: int) -> Frontier:
    nodes = (proofs.stored_bytes(transaction, "node", seq) for seq in subtree_ends(size))
    return Frontier(size, tuple(nodes))


def _extends(transaction: Transaction, signed: Checkpoint, head: Frontier) -> bool:
    if signed.size > head.size:
        return False
    tree = _stored_tree(transaction, signed.size)
    if tree.root != signed.root:
        return False
    later = transaction.rows("SELECT body FROM records WHERE seq >= ? ORDER BY seq", signed.size)
    for (body,) in later:
        if not isinstance(body, bytes):
            return False
        tree = tree.extended(body)
    return tree == head
