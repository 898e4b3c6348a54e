"""Making a bundle from a log, in flat memory, while others append."""

import heapq
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from hashlib import file_digest
from pathlib import Path
from typing import BinaryIO

from twogate_audit.atomic import atomic_write
from twogate_audit.bundle import manifest as names
from twogate_audit.bundle.manifest import Manifest, Scope
from twogate_audit.bundle.verify import Findings, verify_bundle
from twogate_audit.errors import AuditError, IntegrityError, StorageError, file_errors
from twogate_audit.log import parts, proofs, records
from twogate_audit.log.checkpoints import Checkpoint
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.keys import Keyring, stored_handovers
from twogate_audit.log.log import Log
from twogate_audit.log.merkle import leaf_hash
from twogate_audit.log.records import Fields
from twogate_audit.read import lookup
from twogate_audit.read.selection import Selection
from twogate_audit.read.sessions import session_keys
from twogate_audit.stores.store import Row, Transaction
from twogate_audit.verify import Progress

_ROWS = """
    SELECT records.seq, records.body, salt, payloads.body
    FROM records LEFT JOIN payloads ON payloads.seq = records.seq
    WHERE {} AND records.seq >= ? AND records.seq < ? ORDER BY records.seq
"""
_PAYLOAD_LINE = b'{"seq":%d,"salt":"%s","payload":%s}\n'
"""The payload's exact bytes stand in the line, where any JSON tool can read them."""
_ATTEMPTS = 20


def write_bundle(
    log: Log, path: Path, scope: Scope, progress: Progress = lambda done, total: None
) -> Findings:
    """Write a bundle to a new or empty folder. It appears complete and checked, or not at all."""
    with file_errors(path):
        path = path.resolve()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise AuditError(f"{path} exists; name a new or empty folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".bundle-", suffix=".draft", dir=path.parent))
        try:
            _sign_and_write(log, draft, scope, lambda done, total: progress(done, 2 * total))
            try:
                findings = verify_bundle(
                    draft, progress=lambda done, total: progress(total + done, 2 * total)
                )
            except IntegrityError as error:
                raise IntegrityError(f"{error}; run `twogate audit verify`") from error
            if os.name == "nt" and path.exists():
                path.rmdir()
            draft.rename(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return findings


def _sign_and_write(log: Log, draft: Path, scope: Scope, progress: Progress) -> None:
    for _ in range(_ATTEMPTS):
        signed = log.checkpoint()
        with log.store.writing() as transaction:
            chain = stored_handovers(transaction)
            signer = log.folder.signer(chain[-1] if chain else None)
        with log.store.reading() as transaction, ExitStack() as stack:
            # The checkpoint must cover whatever explains a missing payload or a new key.
            if (chain and chain[-1].size >= signed.size) or transaction.first(
                "SELECT 1 FROM records WHERE type = 'erasure' AND seq >= ?", signed.size
            ):
                continue
            contents = _Contents(transaction, signed, scope)
            erasures, revealing = contents.erasures()
            if revealing:
                _restate(log, revealing)
                continue
            files = {name: stack.enter_context(atomic_write(draft / name)) for name in scope.files}
            files[names.CHECKPOINT].write(signed.note.encode())
            files[names.KEY].write(f"{signer.verifier}\n".encode())
            files[names.HANDOVERS].write(Keyring(signer.verifier, chain).text.encode())
            first, count, withheld = contents.write(files, erasures, progress)
        digests = {name: _digest(draft / name) for name in sorted(files)}
        with atomic_write(draft / names.MANIFEST) as manifest:
            manifest.write(Manifest(scope, first, count, digests, withheld).signed(signer).encode())
        return
    raise StorageError("the log is being erased; export it when that has finished")


def _restate(log: Log, erasures: Iterable[Fields]) -> None:
    """Append each erasure again without its target, since a proof needs a record's every byte."""
    with log.appending() as appender:
        for record in erasures:
            names = ("erased", "damaged", "by", "authenticated")
            kept: Fields = {k: v for k, v in record.items() if k in names}
            appender.append("erasure", {**kept, "of": {}, "payloads": 0, "restates": record["seq"]})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _json_line(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


class _Contents:
    def __init__(self, transaction: Transaction, signed: Checkpoint, scope: Scope) -> None:
        self._transaction, self._size, self._scope = transaction, signed.size, scope
        self._subtrees = proofs.stored_subtrees(transaction)
        period = Selection(scope.since, scope.until).seq_range(transaction)
        self._span = range(min(period.start, signed.size), min(period.stop, signed.size))
        self._sessions = [
            key
            for key in (session_keys(transaction, scope.session_id) if scope.session_id else ())
            if scope.principal is None or key.endswith(f"\n{scope.principal}")
        ]

    def write(
        self, files: dict[str, BinaryIO], shown: list[int], progress: Progress
    ) -> tuple[int, int, int]:
        """Write the records and these erasures. Returns the manifest's first, count, withheld."""
        erasures, policies, count = Erasures.of(self._transaction), set(), 0
        run = self._span[:0]
        for count, (record, (seq, body, salt, payload)) in enumerate(self._held(self._span), 1):
            run = range(run.start if run else seq, seq + 1)
            files[names.RECORDS].write(body + b"\n")
            if self._scope.whole:
                files[names.HASHES].write(leaf_hash(body).hex().encode() + b"\n")
            else:
                files[names.PROOFS].write(_json_line(seq=seq, proof=self._proof(seq)))
            if "payload" in record and seq not in erasures:
                payload = parts.checked(self._transaction, seq, record["payload"], salt, payload)
                files[names.PAYLOADS].write(_PAYLOAD_LINE % (seq, salt.hex().encode(), payload))
            if record.get("policy"):
                policies.add(record["policy"])
            if count % 1024 == 0:
                progress(seq - self._span.start, len(self._span))
        if self._scope.session_id is not None and not count:
            raise AuditError("no record of that session matches; see `twogate audit list`")
        self._write_policies(files[names.POLICIES], sorted(policies))
        for seq in shown:
            self._support(files[names.ERASURES], seq, lookup.body_at(self._transaction, seq))
        return run.start, count, len(run) - count if self._scope.session_id is None else 0

    def _held(self, span: range) -> Iterator[tuple[Fields, Row]]:
        bounds = span.start, span.stop
        if self._scope.session_id is None:
            rows: Iterable[Row] = self._transaction.rows(_ROWS.format("1 = 1"), *bounds)
        else:
            sql = _ROWS.format("session = ?")
            rows = heapq.merge(*(self._transaction.rows(sql, k, *bounds) for k in self._sessions))
        for seq, row in enumerate(rows, span.start):
            # A record that the log has lost must not pass for one of another time.
            if self._scope.session_id is None and row[0] != seq:
                raise IntegrityError(f"record {seq} is missing; run `twogate audit verify`")
            record = records.parse_fields(row[0], row[1])
            if self._scope.admits(record):
                yield record, row

    def _write_policies(self, file: BinaryIO, digests: Iterable[str]) -> None:
        """A set's sources are stored once, in a record that may be older than the scope."""
        for digest in digests:
            sql = _ROWS.format("sources = ? AND salt IS NOT NULL")
            if row := self._transaction.first(sql, digest, 0, self._size):
                seq, body, salt, payload = row
                bound = records.parse_fields(seq, body).get("payload")
                payload = parts.checked(self._transaction, seq, bound, salt, payload)
                self._support(file, seq, body, salt=salt.hex(), payload=payload.decode())

    def erasures(self) -> tuple[list[int], list[Fields]]:
        """Return the erasures that explain the bundle's missing payloads, in two lists.

        The first can be shown. Those in the second name someone else, and must be restated.
        """
        shown: list[int] = []
        revealing: dict[int, Fields] = {}
        for seq, body in self._transaction.rows(
            "SELECT seq, body FROM records WHERE type = 'erasure' ORDER BY seq"
        ):
            erasure = records.parse_fields(seq, body)
            if "restates" in erasure:
                if revealing.pop(erasure["restates"], None):
                    shown.append(seq)
            elif next(self._covered(erasure), None) is not None:
                held = seq in self._span and self._scope.admits(erasure)
                if held or any(_is_target(erasure, one) for one in self._covered(erasure)):
                    shown.append(seq)
                else:
                    revealing[seq] = erasure
        return shown, list(revealing.values())

    def _covered(self, erasure: Fields) -> Iterator[Fields]:
        """Yield the bundle's records whose payloads it erased. Their number is bounded."""
        for first, last in erasure["erased"]:
            span = range(max(first, self._span.start), min(last + 1, self._span.stop))
            if span:  # read to its end, so that no cursor stays open
                yield from [record for record, _ in self._held(span)]

    def _support(self, file: BinaryIO, seq: int, body: bytes, **more: str) -> None:
        record = body.decode(errors="replace")
        file.write(_json_line(seq=seq, record=record, proof=self._proof(seq), **more))

    def _proof(self, seq: int) -> list[str]:
        return proofs.encode(proofs.inclusion(self._subtrees, seq, self._size))


def _is_target(erasure: Fields, record: Fields) -> bool:
    """Whether this record holds every name that the erasure gives of its target."""
    target = erasure.get("of", {})
    people = (None, record.get("principal"), record.get("approver"))
    sessions = (None, record.get("session_id"))
    return target.get("principal") in people and target.get("session_id") in sessions
