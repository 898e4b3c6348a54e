"""The keys that a log has had, and the records for which each may vouch.

A hand-over is a signed note that the old and the new key both sign, so the chain can be followed
from any of its keys, in either direction. Its second line is no number, so it is no checkpoint.
"""

import re
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

import msgspec

from twogate_audit.errors import IntegrityError
from twogate_audit.log.checkpoints import SIGNATURES, Checkpoint, Signer, Verifier, as_written
from twogate_audit.log.records import Fields
from twogate_audit.stores.store import Transaction

_TITLE = "twogate key hand-over v1"
_HANDOVER = re.compile(
    rf"(?P<text>{_TITLE}\n(?P<old>\S+)\n(?P<new>\S+)\n"
    rf"(?P<size>0|[1-9][0-9]{{0,17}})\n(?P<root>[A-Za-z0-9+/]{{43}}=)\n)\n{SIGNATURES}"
)


class Handover(msgspec.Struct, frozen=True):
    """A change from one signing key to the next."""

    old: Verifier
    new: Verifier
    size: int
    """How many records the old key vouches for. The next record holds this hand-over."""
    root: bytes
    note: str

    @classmethod
    def sign(cls, old: Signer, new: Signer, size: int, root: bytes) -> "Handover":
        text = f"{_TITLE}\n{old.verifier}\n{new.verifier}\n{size}\n{b64encode(root).decode()}\n"
        note = f"{text}\n{old.signature(text)}{new.signature(text)}"
        return cls(old.verifier, new.verifier, size, root, note)

    @classmethod
    def open(cls, note: str, source: str) -> "Handover":
        match = _HANDOVER.fullmatch(as_written(note) + "\n")
        if not match:
            raise IntegrityError(f"{source} is not a key hand-over")
        old, new = (Verifier.parse(match[key], f"a key in {source}") for key in ("old", "new"))
        if old.name != new.name or old == new:
            raise IntegrityError(f"{source} is not between two keys of one log")
        for key in (old, new):
            key.check(match["text"], match["signatures"], source)
        return cls(old, new, int(match["size"]), b64decode(match["root"]), match[0])


class Keyring:
    """Every key of a log, given one that is trusted, whichever of them it is."""

    def __init__(self, trusted: Verifier, handovers: Iterable[Handover] = ()) -> None:
        self.handovers = chain = tuple(handovers)
        self.keys = (chain[0].old, *(one.new for one in chain)) if chain else (trusted,)
        for earlier, later in pairwise(chain):
            if earlier.new != later.old or earlier.size >= later.size:
                raise IntegrityError(
                    f"the key hand-over at record {later.size} does not follow from the one before"
                )
        if len(set(self.keys)) < len(self.keys):
            raise IntegrityError("a key hand-over brings back a retired key")
        if trusted not in self.keys:
            raise IntegrityError(
                f"the log is not signed by the key {trusted}, nor handed over by it"
            )
        self._ends = [one.size for one in chain]

    @classmethod
    def parse(cls, trusted: Verifier, text: str, source: str) -> "Keyring":
        """Read hand-overs in the form that `text` gives, as a bundle carries them."""
        notes = re.split(f"\n(?={_TITLE}\n)", as_written(text))
        return cls(trusted, (Handover.open(note, source) for note in notes if note))

    @classmethod
    def stored(cls, trusted: Verifier, transaction: Transaction) -> "Keyring":
        """Read the log's hand-overs.

        Read `trusted` before the transaction begins, or a rotation could come between.
        """
        return cls(trusted, stored_handovers(transaction))

    @property
    def text(self) -> str:
        """The hand-overs, oldest first. Empty if the key was never changed."""
        return "".join(one.note for one in self.handovers)

    @property
    def newest(self) -> Verifier:
        return self.keys[-1]

    @property
    def anchors(self) -> list[tuple[Checkpoint, str]]:
        """The tree at each hand-over, and its source. A whole log must pass through them all."""
        return [
            (Checkpoint(one.size, one.root, one.note), f"the key hand-over at record {one.size}")
            for one in self.handovers
        ]

    def open(self, note: str, source: str) -> Checkpoint:
        """Return the checkpoint in a note, if the key that was in use at its size signed it."""
        size = Checkpoint.claimed_size(note, source)
        turn = bisect_left(self._ends, size)
        try:
            return self.keys[turn].open(note, source)
        except IntegrityError as error:
            for retired in self.handovers[:turn]:
                if _signed(retired.old, note):
                    raise IntegrityError(
                        f"{source} covers {size} records, but its key was retired at {retired.size}"
                    ) from error
            raise

    def open_newest(self, note: str, source: str) -> Checkpoint:
        """Open a checkpoint that stands alone, as a bundle's does. The newest key must sign it.

        With no anchor to meet, whoever stole a retired key could sign any short history.
        """
        signed = self.open(note, source)
        if self._ends and signed.size <= self._ends[-1]:
            raise IntegrityError(f"{source} is signed by a key that has since been retired")
        return signed

    def check_record(self, record: Fields) -> None:
        """Raise unless a record's `handover` is the one that this keyring has at its position."""
        known = ((one.size, one.note) for one in self.handovers)
        if (record["seq"], record["handover"]) not in known:
            raise IntegrityError(f"record {record['seq']} retires a key, but its hand-over is gone")


def stored_handovers(transaction: Transaction) -> list[Handover]:
    handovers = []
    for size, note in transaction.rows("SELECT size, note FROM handovers ORDER BY size"):
        source = f"the key hand-over at record {size}"
        handovers.append(Handover.open(str(note), source))
        if handovers[-1].size != size:
            raise IntegrityError(f"{source} is really of record {handovers[-1].size}")
    return handovers


def _signed(key: Verifier, note: str) -> bool:
    try:
        key.open(note, "")
    except IntegrityError:
        return False
    return True
