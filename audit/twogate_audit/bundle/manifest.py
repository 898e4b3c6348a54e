"""What a bundle says of itself: its scope, and the hash of each file. The log's key signs it."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import asdict, dataclass

from twogate_audit.errors import IntegrityError
from twogate_audit.log.checkpoints import Signer, Verifier
from twogate_audit.log.records import Fields

MANIFEST = "manifest"
CHECKPOINT = "checkpoint"
KEY = "verifier.key"
HANDOVERS = "handovers"
RECORDS = "records.jsonl"
PAYLOADS = "payloads.jsonl"
POLICIES = "policies.jsonl"
ERASURES = "erasures.jsonl"
PROOFS = "proofs.jsonl"
HASHES = "hashes"

# No origin holds a space, so this note cannot pass for a checkpoint.
_TITLE = "twogate bundle v1"
_NOTE = re.compile(
    rf"(?P<text>{_TITLE}\n(?P<facts>.+)\n)\n(?P<line>— \S+ (?P<signature>[A-Za-z0-9+/]{{91}}=)\n)"
)


@dataclass(frozen=True)
class Scope:
    """Which records a bundle holds: all, a period's, or a session's."""

    since: str | None = None
    until: str | None = None
    session_id: str | None = None
    principal: str | None = None
    """Names as records hold them. A principal only tells apart sessions that share an id."""

    @property
    def whole(self) -> bool:
        return self == Scope()

    def admits(self, record: Fields) -> bool:
        """Return whether a record is in scope.

        Its own time counts, since after one leap of the clock `behind` fits any later period.
        """
        return (
            (self.since is None or record["time"] >= self.since)
            and (self.until is None or record["time"] < self.until)
            and self.session_id in (None, record.get("session_id"))
            and self.principal in (None, record.get("principal"))
        )

    @property
    def files(self) -> set[str]:
        """The names of the bundle's files, other than the manifest."""
        shared = {CHECKPOINT, KEY, HANDOVERS, RECORDS, PAYLOADS, POLICIES, ERASURES}
        return shared | {HASHES if self.whole else PROOFS}


@dataclass(frozen=True)
class Manifest:
    scope: Scope
    first: int
    """Where the run of records begins. A session's records are no run."""
    count: int
    sha256: dict[str, str]
    withheld: int = 0
    """Records within a period's run that are left out, as the clock dated them outside it."""

    def signed(self, signer: Signer) -> str:
        text = f"{_TITLE}\n{json.dumps(asdict(self))}\n"
        return f"{text}\n{signer.signature(text)}"

    @classmethod
    def open(cls, note: str, key: Verifier) -> "Manifest":
        """Check and read the note. Nothing else vouches for it, so only one spelling passes."""
        match = _NOTE.fullmatch(note)
        if not match or b64encode(b64decode(match["signature"])).decode() != match["signature"]:
            raise IntegrityError(f"{MANIFEST} is not a signed note of the format {_TITLE!r}")
        key.check(match["text"], match["line"], MANIFEST)
        try:
            facts = json.loads(match["facts"])
            manifest = cls(**{**facts, "scope": Scope(**facts["scope"])})
            counts = manifest.first, manifest.count, manifest.withheld
            if (
                all(type(n) is int and n >= 0 for n in counts)
                and all(isinstance(value, str | None) for value in facts["scope"].values())
                and manifest.sha256.keys() == manifest.scope.files
            ):
                return manifest
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise IntegrityError(f"{MANIFEST} is signed, but does not describe a bundle")
