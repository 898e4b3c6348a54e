"""Reading a bundle, which is the same as checking it. It needs no config and no state."""

import json
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from twogate_audit.bundle import manifest as names
from twogate_audit.bundle.manifest import Manifest
from twogate_audit.errors import IntegrityError, StorageError
from twogate_audit.log import proofs, records
from twogate_audit.log.checkpoints import Checkpoint, Verifier
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.keys import Keyring
from twogate_audit.log.merkle import Frontier, leaf_hash
from twogate_audit.log.records import Fields

_LEFT_BY_FILE_MANAGERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_Leaf = tuple[Fields, Frontier, Frontier]
"""A record, and the tree before and after it."""
_LONGEST_LINE = 512 << 20
_LONGEST_NOTE = 4 << 20
_PAYLOAD = re.compile(
    rb'\{"seq":(0|[1-9][0-9]{0,17}),"salt":"([0-9a-f]{64})","payload":(.*)\}', re.DOTALL
)


class _Lines:
    """A file's lines without their ends, and the hash of what has been read."""

    def __init__(self, path: Path, longest: int = _LONGEST_LINE) -> None:
        self.name, self.sha256 = path.name, sha256()
        self._lines = self._read(path, longest)

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    def take(self) -> bytes | None:
        return next(self._lines, None)

    def _read(self, path: Path, longest: int) -> Iterator[bytes]:
        try:
            # A pipe would hang the check, and a link would have it read some other file.
            if not stat.S_ISREG(path.lstat().st_mode):
                raise IntegrityError(f"{self.name} is not a plain file")
            with path.open("rb") as stream:
                while line := stream.readline(longest):
                    self.sha256.update(line)
                    if line.endswith(b"\r\n"):
                        raise IntegrityError(
                            f"{self.name} has had its line ends changed; copy the bundle as binary"
                        )
                    # A last line that was cut short is left for the caller to name.
                    yield line[:-1] if line.endswith(b"\n") else line + b"\0"
        except FileNotFoundError as error:
            raise IntegrityError(f"{self.name} is missing from the bundle") from error
        except OSError as error:
            raise StorageError(f"{path}: {error.strerror}") from error


def _read_note(path: Path) -> tuple[str, str]:
    """A small file's text, and its hash."""
    lines, data = _Lines(path, _LONGEST_NOTE), bytearray()
    for line in lines:
        data += line + b"\n"
        if len(data) > _LONGEST_NOTE:
            raise IntegrityError(f"{path.name} is too long")
    return data.decode(errors="replace"), lines.sha256.hexdigest()


def _parse_line(line: bytes | None, **kinds: type) -> dict[str, Any] | None:
    """The object in a line, if it has fields of these types."""
    try:
        fields = json.loads(line or b"")
    except (ValueError, RecursionError):
        return None
    fits = isinstance(fields, dict) and all(type(fields.get(k)) is t for k, t in kinds.items())
    return fields if fits else None


def _parse_payload_line(line: bytes) -> tuple[int, bytes, bytes] | None:
    match = _PAYLOAD.fullmatch(line)
    return (int(match[1]), bytes.fromhex(match[2].decode()), match[3]) if match else None


@dataclass(frozen=True)
class Entry:
    """A record of a bundle, with its payload."""

    record: Fields
    body: bytes | None
    """The payload's checked bytes. None if the record has none, or if it was erased."""
    damaged: bool = False
    """The payload did not match its hash when it was erased."""

    @property
    def erased(self) -> bool:
        return self.body is None and "payload" in self.record

    @property
    def payload(self) -> dict[str, Any] | None:
        try:
            return None if self.body is None else dict(json.loads(self.body))
        except (ValueError, TypeError, RecursionError) as error:
            seq = self.record["seq"]
            raise IntegrityError(f"record {seq} has a payload that is no object") from error


class Bundle:
    """A bundle's folder. Opening it checks what is signed, and any fault raises `AuditError`."""

    def __init__(self, path: Path, key: Verifier | None = None) -> None:
        self.path = path
        try:
            present = {file.name for file in path.iterdir()} - _LEFT_BY_FILE_MANAGERS
        except OSError as error:
            raise StorageError(f"{path} is not a bundle's folder: {error.strerror}") from error
        note, _ = _read_note(path / names.MANIFEST)
        notes = {n: _read_note(path / n) for n in (names.KEY, names.HANDOVERS, names.CHECKPOINT)}
        own = Verifier.parse(notes[names.KEY][0], names.KEY)
        self.keyring = Keyring.parse(key or own, notes[names.HANDOVERS][0], names.HANDOVERS)
        self.manifest = Manifest.open(note, self.keyring.newest)
        self.checkpoint = self.keyring.open_newest(notes[names.CHECKPOINT][0], names.CHECKPOINT)
        for name, (_, digest) in notes.items():
            self._check_hash(name, digest)
        self.scope = scope = self.manifest.scope
        if own != self.keyring.newest:
            raise IntegrityError(f"{names.KEY} is not the key that signed the bundle")
        if extra := present - scope.files - {names.MANIFEST}:
            raise IntegrityError(f"{min(extra)!r} is in the folder, but is no part of the bundle")
        if scope.whole and (self.manifest.first, self.manifest.count) != (0, self.checkpoint.size):
            raise IntegrityError(
                f"the bundle claims the whole log, but lists {self.manifest.count} of its"
                f" {self.checkpoint.size} records"
            )
        self._erasures = Erasures()
        for record, _ in self._supporting(names.ERASURES, "erasure"):
            try:
                self._erasures.add(record)
            except (KeyError, TypeError, ValueError) as error:
                raise IntegrityError(f"record {record['seq']} is no sound erasure") from error
        self._policies = {
            str(entry.record.get("policy")): place for place, entry in enumerate(self._sources())
        }

    def policy(self, digest: str) -> dict[str, Any] | None:
        """Return the `files` and `options` of the policy set with this digest, if it has them."""
        place = self._policies.get(digest)
        found = () if place is None else islice(self._sources(), place, None)
        return next((e.payload for e in found if e.record.get("policy") == digest), None)

    def entries(self, on_tree: Callable[[Frontier], None] = lambda tree: None) -> Iterator[Entry]:
        """Yield each record with its payload. They are proven only once the last is read.

        `on_tree` is shown the tree as it stood just before each record, and just after.
        """
        lines, payloads = _Lines(self.path / names.RECORDS), _Lines(self.path / names.PAYLOADS)
        evidence = _Lines(self.path / (names.HASHES if self.scope.whole else names.PROOFS))
        leaves = self._whole(lines, evidence) if self.scope.whole else self._part(lines, evidence)
        line = payloads.take()
        for record, before, after in leaves:
            seq, body = record["seq"], None
            on_tree(before)
            on_tree(after)
            if "handover" in record:
                self.keyring.check_record(record)
            if "payload" in record and seq not in self._erasures:
                found = None if line is None else _parse_payload_line(line)
                if line is not None and found is None:
                    raise IntegrityError(f"record {seq} has a payload that cannot be read")
                if found is None or found[0] != seq:
                    raise IntegrityError(
                        f"record {seq} has lost its payload, and no erasure is shown for it"
                    )
                body = records.checked_payload(seq, record["payload"], *found[1:])
                line = payloads.take()
            yield Entry(record, body, body is None and seq in self._erasures.damaged)
        if line is not None:
            raise IntegrityError(f"{names.PAYLOADS} holds a line that belongs to no record")
        for file in (lines, evidence, payloads):
            if file.take() is not None:
                raise IntegrityError(
                    f"{file.name} goes on past the {self.manifest.count} records that were signed"
                )
            self._check_hash(file.name, file.sha256.hexdigest())

    def _whole(self, lines: _Lines, hashes: _Lines) -> Iterator[_Leaf]:
        tree = Frontier()
        anchors = {signed.size: (signed, source) for signed, source in self.keyring.anchors}
        for seq in range(self.checkpoint.size):
            if seq in anchors:
                _check_root(tree, *anchors[seq])
            body = self._next_record(lines, seq)
            record = _record_at(seq, body)
            # The root alone would show a change, but not where it is.
            if hashes.take() != leaf_hash(body).hex().encode():
                raise IntegrityError(f"record {seq} does not match its line in {names.HASHES}")
            before, tree = tree, tree.extended(body)
            yield record, before, tree
        _check_root(tree, self.checkpoint, "the bundle's checkpoint")

    def _part(self, lines: _Lines, evidence: _Lines) -> Iterator[_Leaf]:
        seq = self.manifest.first - 1
        for number in range(1, self.manifest.count + 1):
            stated = _parse_line(evidence.take(), seq=int, proof=list)
            if self.scope.session_id is None and not self.manifest.withheld:
                seq += 1
            elif stated and stated["seq"] > seq:
                seq = stated["seq"]
            else:
                raise IntegrityError(
                    f"line {number} of {names.PROOFS} is missing, damaged or out of order"
                    + (f", after record {seq}" if number > 1 else "")
                )
            body = self._next_record(lines, seq)
            record = _record_at(seq, body)
            if stated is None or stated["seq"] != seq:
                raise IntegrityError(f"record {seq} has no proof in {names.PROOFS}")
            before = self._proven(body, seq, stated["proof"])
            if not self.scope.admits(record):
                raise IntegrityError(f"record {seq} is outside the scope that the bundle claims")
            yield record, before, before.extended(body)
        gaps = seq + 1 - self.manifest.first - self.manifest.count
        if self.scope.session_id is None and gaps != self.manifest.withheld:
            raise IntegrityError(
                f"the run lacks {gaps} records, and {names.MANIFEST} owns to"
                f" {self.manifest.withheld}"
            )

    def _next_record(self, lines: _Lines, seq: int) -> bytes:
        if (body := lines.take()) is None:
            raise IntegrityError(
                f"record {seq} is missing: the bundle was cut short of its"
                f" {self.manifest.count} records"
            )
        return body

    def _proven(self, body: bytes, seq: int, hashes: object) -> Frontier:
        proof = proofs.decode(hashes, f"the proof of record {seq}")
        if (before := proofs.tree_before(body, seq, proof, self.checkpoint)) is None:
            raise IntegrityError(
                f"record {seq} or its proof was changed: they do not give the checkpoint's root"
            )
        return before

    def _supporting(self, name: str, kind: str) -> Iterator[tuple[Fields, dict[str, Any]]]:
        """Yield records that others depend on. Each has a proof, as it may be out of scope."""
        lines = _Lines(self.path / name)
        for number, line in enumerate(lines, 1):
            if (fields := _parse_line(line, seq=int, record=str, proof=list)) is None:
                raise IntegrityError(f"line {number} of {name} is damaged")
            seq, body = fields["seq"], fields["record"].encode(errors="replace")
            self._proven(body, seq, fields["proof"])
            if (record := _record_at(seq, body))["type"] != kind:
                raise IntegrityError(f"record {seq} is in {name}, but is of another type")
            yield record, fields
        self._check_hash(name, lines.sha256.hexdigest())

    def _sources(self) -> Iterator[Entry]:
        for record, fields in self._supporting(names.POLICIES, "policy"):
            try:
                salt, body = bytes.fromhex(fields["salt"]), fields["payload"].encode()
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise IntegrityError(f"record {record['seq']} has damaged sources") from error
            body = records.checked_payload(record["seq"], record.get("payload"), salt, body)
            yield Entry(record, body)

    def _check_hash(self, name: str, digest: str) -> None:
        if digest != self.manifest.sha256[name]:
            raise IntegrityError(f"{name} was changed: it does not match the signed manifest")


def _record_at(seq: int, body: bytes) -> Fields:
    record = records.parse_fields(seq, body)
    if record.get("seq") != seq:
        raise IntegrityError(
            f"record {seq} is missing or out of place: its line has seq {record.get('seq')!r}"
        )
    if record.get("v") != records.VERSION:
        raise IntegrityError(f"record {seq} is of an unknown version, {record.get('v')!r}")
    texts = (record.get("time"), record.get("type"), record.get("behind", ""))
    if not all(isinstance(text, str) for text in texts):
        raise IntegrityError(f"record {seq} has no time or no type")
    return record


def _check_root(tree: Frontier, signed: Checkpoint, source: str) -> None:
    if tree.root != signed.root:
        raise IntegrityError(
            f"the bundle was rewritten: records 0 to {tree.size - 1} do not give the root in"
            f" {source}"
        )
