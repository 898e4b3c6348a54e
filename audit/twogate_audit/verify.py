"""Checking a whole log, in one pass and flat memory. Nothing stored is taken on trust.

A signature costs as much as several records, and one over a root vouches for every record below
it. So the database's older checkpoints are only compared with the tree, and count for nothing.
"""

import heapq
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log import parts, records
from twogate_audit.log.checkpoints import Verifier
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.keys import Keyring
from twogate_audit.log.merkle import leaf_hash, node_hash, root_of
from twogate_audit.log.place import Place
from twogate_audit.log.records import Fields
from twogate_audit.read.lookup import log_size
from twogate_audit.stores.sqlite.store import UNREADABLE
from twogate_audit.stores.store import Row, Transaction
from twogate_audit.summary.tables import SummaryCheck

_EVERYTHING = f"""
    SELECT records.seq, records.body, node, salt, payloads.body, {records.INDEX_COLUMNS}
    FROM records LEFT JOIN payloads ON payloads.seq = records.seq ORDER BY records.seq
"""
_STEP = 1024

Progress = Callable[[int, int], None]
"""Is told how many records are done, and of how many."""
Witness = str | Mapping[str, str] | None
"""A checkpoint that was kept elsewhere, or several, each under the name of its source."""


@dataclass(frozen=True)
class Verified:
    """The result of checking a log."""

    size: int = 0
    signed: int = 0
    """How many of the records a checkpoint covers."""
    witnessed: int | None = None
    """How many the checkpoints from elsewhere cover."""
    remembered: bool = False
    """Whether the folder held a checkpoint beside the database."""
    erased: int = 0
    """How many payloads are gone, as an erasure record says."""
    erased_since: int = 0
    """Those erased by a record past `witnessed`, or without that, past `signed`."""
    erased_damaged: int = 0
    """Those that did not match their hash when they were erased."""
    root: str | None = None
    """In base64, as a checkpoint has it."""
    key_given: bool = False
    fault: str | None = None
    """What is wrong. Only `examine` gives one, and the fields above then say nothing."""
    first_bad: int | None = None
    """The record at fault, or the first of the run that holds it. None if no record is."""

    def to_json(self) -> dict[str, Any]:
        if self.fault is not None:
            return {"ok": False, "fault": self.fault, "first_bad": self.first_bad}
        return {"ok": True, **asdict(self)}

    def findings(self) -> Iterator[str]:
        """Yield what a log that passed does and does not show, a sentence each."""
        if self.erased:
            yield f"Payloads erased, as the log records: {self.erased}."
        if self.erased_since:
            which = "no checkpoint" if self.witnessed is None else "no given checkpoint"
            yield f"For {self.erased_since} of them, {which} covers the erasure record."
        if self.erased_damaged:
            yield f"Erased payloads that were already damaged: {self.erased_damaged}."
        if unsigned := self.size - self.signed:
            yield f"No checkpoint covers the last {unsigned}, so nothing vouches for them yet."
        if self.size and not self.remembered:
            yield "The state folder has lost its checkpoint file, which would show a log cut short."
        if self.witnessed is not None:
            yield f"The first {self.witnessed} are those that the given checkpoint covers."
        elif self.key_given:
            part = f"{self.signed} of the {self.size} records" if unsigned else "it"
            yield (
                f"The given key signed {part}. Without --checkpoint FILE from elsewhere, a"
                " rollback, or a rewrite by the key's holder, would not show."
            )
        else:
            yield (
                "Without --checkpoint FILE or --key FILE from elsewhere, the log is only"
                " self-consistent: whoever can write to the state folder could have rewritten it."
            )


class _BadRecordError(IntegrityError):
    def __init__(self, seq: int, message: str) -> None:
        super().__init__(message)
        self.seq = seq


class _Claim(NamedTuple):
    """A checkpoint whose signature is good, or else one of the database's, still unopened."""

    size: int
    root: bytes | None = None
    source: str = ""
    note: str = ""
    given: bool = False


def examine(
    place: Place | Path,
    *,
    checkpoint: Witness = None,
    key: Verifier | None = None,
    progress: Progress | None = None,
) -> Verified:
    """As `verify`, but a fault is part of the result, and having no log is one."""
    try:
        verified = verify(place, checkpoint=checkpoint, key=key, progress=progress)
    except AuditError as error:
        seq = error.seq if isinstance(error, _BadRecordError) else None
        return Verified(fault=str(error), first_bad=seq)
    return verified if verified.root else Verified(fault=f"there is no log in {place}")


def verify(
    place: Place | Path,
    *,
    checkpoint: Witness = None,
    key: Verifier | None = None,
    progress: Progress | None = None,
) -> Verified:
    """Check the log, against checkpoints and a key from elsewhere if given.

    Raises `AuditError` at the first fault. Other processes may append meanwhile.
    """
    place = Place.of(place)
    folder = place.files
    notes = {"the given checkpoint": checkpoint} if isinstance(checkpoint, str) else checkpoint
    # Read before the database is, so that the log can only have grown since.
    remembered = folder.read(folder.checkpoint)
    trusted = key or folder.verifier()
    # Keys that are kept apart may be made before their log is.
    was_made = remembered is not None or key is not None or bool(trusted and not place.keys)
    store = place.existing()
    if store is None:
        if was_made or notes:
            where = folder.server or folder.database
            raise IntegrityError(f"the log is gone: {where} is missing or empty")
        return Verified()
    with closing(store), store.reading() as transaction, ThreadPoolExecutor(1) as beside:
        begun = transaction.first("SELECT 1 FROM records UNION ALL SELECT 1 FROM checkpoints")
        trusted = trusted or folder.verifier()  # the log may have been made just now
        if trusted is None:
            if begun or was_made or notes:
                raise IntegrityError(f"{folder.verifier_key} is missing; give a copy of the key")
            return Verified()
        keys = Keyring.stored(trusted, transaction)
        given = [_opened(keys, note, source, given=True) for source, note in (notes or {}).items()]
        anchors = [_Claim(anchor.size, anchor.root, source) for anchor, source in keys.anchors]
        proven = [*given, *anchors, *_latest_claim(transaction, keys)]
        if remembered is not None:
            proven.append(_opened(keys, remembered, str(folder.checkpoint)))
        proven.sort(key=lambda claim: (claim.size, not claim.given))
        signed = proven[-1].size if proven else 0
        witnessed = max((claim.size for claim in given), default=None)
        # This is a quarter of the work, and runs in SQLite without Python's lock.
        damage = beside.submit(_damage, place)
        walk = _Walk(transaction, keys, signed if witnessed is None else witnessed, progress)
        stored = transaction.rows("SELECT size, note FROM checkpoints ORDER BY size")
        unopened = (_Claim(size, note=str(note)) for size, note in stored)
        _check_claims(walk, heapq.merge(proven, unopened, key=lambda claim: claim.size), keys)
        walk.finish()
        if walk.size and not proven:
            raise IntegrityError("the log has records, but every checkpoint is gone")
        if key and not proven:
            raise IntegrityError("the log is empty, and has no checkpoint by the given key")
        _refuse_strays(transaction, walk.size)
        parts.refuse_strays(transaction, walk.part_uses)
        if found := damage.result():
            raise IntegrityError(f"the database is damaged: {found}")
        store.refuse_altered(transaction)
        walk.summary.finish()  # last, so that a fault in the log itself is the one reported
    return Verified(
        size=walk.size,
        signed=signed,
        witnessed=witnessed,
        remembered=remembered is not None,
        erased=walk.erased,
        erased_since=walk.erased_since,
        erased_damaged=walk.erased_damaged,
        root=b64encode(root_of(walk.nodes)).decode(),
        key_given=key is not None,
    )


def _opened(keys: Keyring, note: str, source: str, *, given: bool = False) -> _Claim:
    signed = keys.open(note, source)
    return _Claim(signed.size, signed.root, source, given=given)


def _opened_stored(keys: Keyring, size: int, note: str) -> _Claim:
    claim = _opened(keys, note, f"the database's checkpoint {size}")
    if claim.size != size:
        raise IntegrityError(f"{claim.source} is really of {claim.size} records")
    return claim


def _latest_claim(transaction: Transaction, keys: Keyring) -> list[_Claim]:
    row = transaction.first("SELECT size, note FROM checkpoints ORDER BY size DESC LIMIT 1")
    return [_opened_stored(keys, row[0], str(row[1]))] if row else []


def _check_claims(walk: "_Walk", claims: Iterator[_Claim], keys: Keyring) -> None:
    """Walk the records up to each checkpoint, smallest first, and compare the roots."""
    witnessed, agreed = 0, None
    for claim in claims:
        walk.advance(claim.size)
        size, root = walk.size, root_of(walk.nodes)
        if claim.root is None:
            head = [str(size), b64encode(root).decode()]
            if size == claim.size and claim.note.split("\n", 3)[1:3] == head:
                agreed = claim
                continue
            claim = _opened_stored(keys, claim.size, claim.note)
        if size < claim.size:
            raise _BadRecordError(
                size,
                f"record {size} is missing: the log was cut short to {size} records,"
                f" but {claim.source} covers {claim.size}",
            )
        if root != claim.root:
            # The key's holder can sign anew, so only a checkpoint from elsewhere proves a bound.
            fault = (
                f"the log was rewritten: records {witnessed} to {size - 1} do not give the root in"
                f" {claim.source}"
            )
            if agreed and witnessed < agreed.size < size and not claim.given:
                with suppress(IntegrityError):
                    covered = _opened_stored(keys, agreed.size, agreed.note).size
                    fault += f"; the last checkpoint to agree covers {covered}"
            raise _BadRecordError(witnessed, fault)
        if claim.given:
            witnessed = size


class _Walk:
    """Rebuilds the tree from the records, and checks each on the way."""

    def __init__(
        self, transaction: Transaction, keys: Keyring, vouched: int, progress: Progress | None
    ) -> None:
        self._transaction, self._keys, self._reached = transaction, keys, ""
        # A list in place of a Frontier, which would be built anew for each record.
        self.nodes: list[bytes] = []
        self.size = self.erased = self.erased_since = self.erased_damaged = self.part_uses = 0
        self._progress = progress or (lambda done, total: None)
        self._total = log_size(transaction)
        self._erasures, self._vouched_erasures = Erasures(), Erasures()
        for record in _erasure_records(transaction):
            self._erasures.add(record)
            if record["seq"] < vouched:
                self._vouched_erasures.add(record)
        self.summary = SummaryCheck(transaction)
        self._rows = transaction.rows(_EVERYTHING)

    def advance(self, size: int | None) -> None:
        """Go on to this size, or as far as there are records."""
        seq = self.size
        try:
            for row in islice(self._rows, None if size is None else max(size - seq, 0)):
                if not seq % _STEP:
                    self._progress(seq, self._total)
                self._check(seq, row)
                seq += 1
        except IntegrityError as error:
            raise _BadRecordError(seq, str(error)) from error
        except UNREADABLE as error:
            raise _BadRecordError(seq, f"record {seq} cannot be read: {error}") from error

    def finish(self) -> None:
        self.advance(None)
        self._progress(self.size, self._total)

    def _check(self, seq: int, row: Row) -> None:
        stored_seq, body, node, salt, payload = row[:5]
        if stored_seq != seq:
            raise IntegrityError(f"record {seq} is missing: record {stored_seq} is in its place")
        record = records.parse_fields(seq, body)
        if record.get("seq") != seq:
            raise IntegrityError(f"record {seq} is out of place: it has seq {record.get('seq')!r}")
        top, carry = leaf_hash(body), seq
        while carry & 1:
            top, carry = node_hash(self.nodes.pop(), top), carry >> 1
        self.nodes.append(top)
        self.size = seq + 1
        if top != node:
            raise IntegrityError(
                f"record {seq} was changed: it does not match its hash in the tree"
            )
        if record.get("v") != records.VERSION:
            raise IntegrityError(f"record {seq} is of an unknown version, {record.get('v')!r}")
        if payload is not None:
            self._check_payload(record, salt, payload)
        elif "payload" in record:
            self._count_erased(seq)
        try:
            indexed = records.index_of(record) == row[5:]
        except (LookupError, TypeError, ValueError, AttributeError):
            indexed = False
        if not indexed:
            raise IntegrityError(f"record {seq} does not match the index that queries read")
        self._check_time(seq, record)
        if "handover" in record:
            self._keys.check_record(record)
        if record["type"] == "erasure" and not _names_runs(record):
            raise IntegrityError(f"record {seq} is an erasure that does not say what it erased")
        self.summary.add(seq, body)

    def _check_payload(self, record: Fields, salt: object, body: object) -> None:
        seq, used = record["seq"], dict[str, bytes]()
        parts.checked(self._transaction, seq, record.get("payload"), salt, body, used)
        self.part_uses += len(used)
        if used and used.keys() != parts.uses(self._transaction, seq):
            raise IntegrityError(f"record {seq} does not match the index that erasing reads")

    def _count_erased(self, seq: int) -> None:
        if seq not in self._erasures:
            raise IntegrityError(
                f"record {seq} has lost its payload, and no erasure record covers it"
            )
        self.erased += 1
        self.erased_damaged += seq in self._erasures.damaged
        self.erased_since += seq not in self._vouched_erasures

    def _check_time(self, seq: int, record: Fields) -> None:
        """Check the order of times, since a period is found by bisection, which relies on it."""
        time = record.get("time")
        if isinstance(time, str) and time > self._reached:
            self._reached = time
        if not isinstance(time, str) or record.get("behind", time) != self._reached:
            raise IntegrityError(f"record {seq} has a time that queries would not find it by")


def _erasure_records(transaction: Transaction) -> Iterator[Fields]:
    """Yield the sound erasures ahead of the walk. The walk reports any other when it gets there."""
    for seq, body in transaction.rows("SELECT seq, body FROM records WHERE type = 'erasure'"):
        with suppress(IntegrityError):
            record = records.parse_fields(seq, body)
            if (record.get("type"), record.get("seq")) == ("erasure", seq) and _names_runs(record):
                yield record


def _names_runs(record: Fields) -> bool:
    runs = record.get("erased")
    return isinstance(runs, list) and all(
        isinstance(run, list) and [type(end) for end in run] == [int, int] for run in runs
    )


def _refuse_strays(transaction: Transaction, size: int) -> None:
    if stray := transaction.first("SELECT seq FROM payloads WHERE seq < 0 OR seq >= ?", size):
        raise _BadRecordError(stray[0], f"record {stray[0]} is missing, but its payload is there")


def _damage(place: Place) -> str | None:
    if (store := place.existing()) is None:
        return f"the log in {place} is gone"
    with closing(store):
        return store.damage()
