"""Checking a bundle to its end, and against a checkpoint from elsewhere."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from twogate_audit.bundle.manifest import Scope
from twogate_audit.bundle.reader import Bundle, Entry
from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log import proofs
from twogate_audit.log.checkpoints import Checkpoint, Verifier
from twogate_audit.log.merkle import Frontier
from twogate_audit.log.records import Fields
from twogate_audit.verify import Progress


@dataclass
class Findings:
    """What a bundle that passed holds and proves."""

    scope: Scope
    size: int
    """How many records the log had."""
    key_given: bool = False
    witnessed: int | None = None
    """How many records of the log the largest checkpoint from elsewhere covers."""
    count: int = 0
    unwitnessed: int = 0
    erased: int = 0
    erased_damaged: int = 0
    withheld: int = 0
    """Records within a period's run that the bundle leaves out."""
    first: Fields | None = None
    last: Fields | None = None
    answered_outside: int = 0
    """Decisions that rest on a reviewer's answer which the bundle does not hold."""
    _answered: set[str] = field(default_factory=set)

    def add(self, entry: Entry) -> None:
        self.last = record = entry.record
        self.first = self.first or record
        self.count += 1
        self.erased += entry.erased
        self.erased_damaged += entry.damaged
        self.unwitnessed += record["seq"] >= (self.witnessed or 0)
        if not self.scope.whole and "approval_id" in record:
            if record.get("approval") in ("approved", "denied"):
                self._answered.add(str(record["approval_id"]))
            elif record.get("approval") in ("used", "reported"):
                self.answered_outside += str(record["approval_id"]) not in self._answered

    def to_json(self) -> Fields:
        counts = ("count", "size", "witnessed", "erased", "answered_outside", "key_given")
        is_run = self.scope.session_id is None and not self.withheld
        return {
            "scope": asdict(self.scope),
            "proves": "whole" if self.scope.whole else "no_gap" if is_run else "inclusion",
            "withheld": self.withheld,
            "erased_damaged": self.erased_damaged,
            **{name: getattr(self, name) for name in counts},
            "findings": [*self.contents(), *self.trust()],
        }

    def contents(self) -> Iterator[str]:
        """Yield what the bundle holds, and what that does and does not prove."""
        scope = self.scope
        period = f" from {scope.since}" * bool(scope.since)
        period += f" before {scope.until}" * bool(scope.until)
        if scope.whole:
            yield f"It is the whole log, as it stood at {self.size} records."
        elif scope.session_id is not None:
            owner = f" of {scope.principal!r}" * bool(scope.principal)
            yield (
                f"It is the session {scope.session_id!r}{owner}{period}, from a log of {self.size}"
                " records. It proves inclusion, not completeness: each record is in the log, but"
                " only the signer's word says that the session has no others."
            )
        elif self.withheld:
            yield (
                f"It is the period{period}, from a log of {self.size} records. It proves"
                f" inclusion, not completeness: it leaves out {self.withheld} records between its"
                " first and last, and only the signer's word says that a change of the clock dated"
                " them outside the period."
            )
        elif self.first and self.last:
            yield (
                f"It is the period{period}: records {self.first['seq']} to {self.last['seq']} of a"
                f" log of {self.size}, with no gap. Only the signer's word says that the period"
                " has no records before or after these."
            )
        else:
            yield f"It is the period{period}. Only the signer's word says that it has no records."
        if self.erased:
            yield f"Payloads erased, each with its erasure shown: {self.erased}."
        if self.erased_damaged:
            yield f"Erased payloads that were already damaged: {self.erased_damaged}."
        if self.answered_outside:
            yield (
                "Decisions that rest on a reviewer's answer outside the bundle, which it does not"
                f" show: {self.answered_outside}."
            )

    def trust(self) -> Iterator[str]:
        """Yield what vouches for the bundle."""
        if self.witnessed is not None:
            yield f"It agrees with a checkpoint from elsewhere, of {self.witnessed} records."
            if self.unwitnessed:
                yield f"The last {self.unwitnessed} are newer, so only the key vouches for them."
        elif self.key_given:
            yield (
                "The given key signed it. Without --checkpoint FILE from elsewhere, a rollback,"
                " or a rewrite by the key's holder, would not show."
            )
        else:
            yield (
                "Without --key FILE or --checkpoint FILE from elsewhere, the bundle is only"
                " self-consistent: it carries its own key, so anyone could have made it."
            )


def verify_bundle(
    path: Path,
    *,
    key: Verifier | None = None,
    checkpoints: Mapping[str, str] | None = None,
    links: proofs.Links | None = None,
    progress: Progress = lambda done, total: None,
) -> Findings:
    """Check a bundle. Raises `AuditError` at a fault, or if a checkpoint cannot be compared.

    `checkpoints` are notes from elsewhere, by their source. `links` tie them to the bundle's.
    """
    bundle = Bundle(path, key)
    own, total = bundle.checkpoint, bundle.manifest.count
    given = {name: bundle.keyring.open(note, name) for name, note in (checkpoints or {}).items()}
    sizes = {signed.size for signed in given.values()}
    findings = Findings(bundle.scope, own.size, key is not None, max(sizes, default=None))
    findings.withheld = bundle.manifest.withheld
    roots = {0: Frontier().root, own.size: own.root}

    def note_root(tree: Frontier) -> None:
        if tree.size in sizes:
            roots[tree.size] = tree.root

    for entry in bundle.entries(note_root):
        findings.add(entry)
        if findings.count % 1024 == 0:
            progress(findings.count, total)
    progress(total, total)
    for source, signed in sorted(given.items(), key=lambda item: item[1].size):
        _compare(own, signed, source, roots.get(signed.size), links or {})
    return findings


def _compare(
    own: Checkpoint, given: Checkpoint, source: str, root: bytes | None, links: proofs.Links
) -> None:
    """`root` is the bundle's own at the given size, where its records or proofs show it."""
    if root not in (None, given.root):
        raise IntegrityError(
            f"the log was rewritten: records 0 to {given.size - 1} do not give the root in {source}"
        )
    old, new = sorted((own, given), key=lambda signed: signed.size)
    both = f"{source}, of {given.size} records, and the bundle's checkpoint, of {own.size}"
    if (proof := links.get((old.size, new.size))) is not None:
        if not proofs.extends(old, new, proof):
            raise IntegrityError(f"the proof does not show one history behind {both}")
    elif root is None:
        doubt = "The bundle is older, or the log was rolled back. " * (given.size > own.size)
        raise AuditError(
            f"nothing links {both}. {doubt}Have the log's keeper run `twogate audit prove` on the"
            " two, and give its output as --proof FILE"
        )
