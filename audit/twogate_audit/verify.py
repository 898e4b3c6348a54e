"""Checking a whole log, in one pass and flat memory. Nothing stored is taken on trust."""

import heapq
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from twogate_audit import records
from twogate_audit.checkpoints import Checkpoint, Verifier
from twogate_audit.errors import IntegrityError
from twogate_audit.folder import Folder
from twogate_audit.merkle import Frontier
from twogate_audit.sqlite import SqliteStore
from twogate_audit.store import Row, Transaction

_EVERYTHING = f"""
    SELECT records.seq, records.body, node, salt, payloads.body, {records.INDEX_COLUMNS}
    FROM records LEFT JOIN payloads ON payloads.seq = records.seq ORDER BY records.seq
"""
_Claim = tuple[Checkpoint, str]
"""A checkpoint, and where it came from."""


@dataclass(frozen=True)
class Verified:
    size: int = 0
    signed: int = 0
    """How many of the records a checkpoint covers."""
    witnessed: int | None = None
    """How many the checkpoint from elsewhere covers."""
    remembered: bool = False
    """Whether the folder held a checkpoint beside the database."""


def verify(path: Path, *, checkpoint: str | None = None, key: Verifier | None = None) -> Verified:
    """Check the log in a folder, against a checkpoint and a key from elsewhere if given.

    Raises `AuditError` at the first fault. Other processes may append meanwhile.
    """
    folder = Folder(path)
    # Read before the database is, so that the log can only have grown since.
    remembered = folder.read(folder.checkpoint)
    was_made = remembered is not None or folder.read(folder.verifier_key) is not None
    store = SqliteStore.existing(folder.database)
    if store is None:
        if was_made or checkpoint is not None or key is not None:
            raise IntegrityError(f"the log is gone: {folder.database} is missing or empty")
        return Verified()
    with closing(store), store.reading() as transaction:
        begun = transaction.first("SELECT 1 FROM records UNION ALL SELECT 1 FROM checkpoints")
        key = key or folder.verifier()
        if key is None:
            if begun or was_made or checkpoint is not None:
                raise IntegrityError(f"{folder.verifier_key} is missing; give a copy of the key")
            return Verified()
        own = _claims(key, remembered, str(folder.checkpoint))
        given = _claims(key, checkpoint, "the given checkpoint")
        claims = heapq.merge(_stored_claims(transaction, key), own, given, key=lambda c: c[0].size)
        size, signed = _walk(transaction, claims)
        _check_database(transaction, size)
    return Verified(size, signed, given[0][0].size if given else None, remembered is not None)


def _claims(key: Verifier, note: str | None, source: str) -> list[_Claim]:
    return [] if note is None else [(key.open(note, source), source)]


def _stored_claims(transaction: Transaction, key: Verifier) -> Iterator[_Claim]:
    for size, note in transaction.rows("SELECT size, note FROM checkpoints ORDER BY size"):
        source = f"the database's checkpoint {size}"
        signed = key.open(str(note), source)
        if signed.size != size:
            raise IntegrityError(f"{source} is really of {signed.size} records")
        yield signed, source


def _walk(transaction: Transaction, claims: Iterator[_Claim]) -> tuple[int, int]:
    """Rebuild the tree, meeting each checkpoint on the way. Gives the size, and the signed size."""
    rows, tree = transaction.rows(_EVERYTHING), Frontier()
    signed = None
    for claim, source in claims:
        while tree.size < claim.size:
            row = next(rows, None)
            if row is None:
                raise IntegrityError(
                    f"record {tree.size} is missing: the log was cut short to {tree.size} records,"
                    f" but {source} covers {claim.size}"
                )
            tree = _checked(tree, row)
        if tree.root != claim.root:
            # A rewritten log may carry rewritten checkpoints, so those passed prove no bound.
            raise IntegrityError(
                f"the log was rewritten: records 0 to {claim.size - 1} do not give the root in"
                f" {source}" + (f"; the last checkpoint to agree covers {signed}" if signed else "")
            )
        signed = claim.size
    for row in rows:
        tree = _checked(tree, row)
    if tree.size and signed is None:
        raise IntegrityError("the log has records, but every checkpoint is gone")
    return tree.size, signed or 0


def _checked(tree: Frontier, row: Row) -> Frontier:
    """The tree with this record added, if the record is sound."""
    stored_seq, body, node, salt, payload, *index = row
    seq = tree.size
    if stored_seq != seq:
        raise IntegrityError(f"record {seq} is missing: record {stored_seq} is in its place")
    record = records.parse_record(seq, body)
    if record.get("seq") != seq:
        raise IntegrityError(f"record {seq} is out of place: it has seq {record.get('seq')!r}")
    tree = tree.extended(body)
    if tree.nodes[-1] != node:
        raise IntegrityError(f"record {seq} was changed: it does not match its hash in the tree")
    if record.get("v") != records.VERSION:
        raise IntegrityError(f"record {seq} is of an unknown version, {record.get('v')!r}")
    if "payload" in record or payload is not None:
        records.checked_payload(record, salt, payload)
    try:
        indexed = list(records.index_of(record)) == index
    except (KeyError, UnicodeEncodeError):
        indexed = False
    if not indexed:
        raise IntegrityError(f"record {seq} does not match the index that queries read")
    return tree


def _check_database(transaction: Transaction, size: int) -> None:
    if stray := transaction.first("SELECT seq FROM payloads WHERE seq < 0 OR seq >= ?", size):
        raise IntegrityError(f"record {stray[0]} is missing, but its payload is there")
    if damage := transaction.damage():
        raise IntegrityError(f"the database is damaged: {damage}")
