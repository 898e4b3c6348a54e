"""RFC 6962 proofs: that a record is in a tree, and that one tree extends another."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import TypeAlias

from twogate_audit.errors import IntegrityError
from twogate_audit.log.checkpoints import Checkpoint
from twogate_audit.log.merkle import Frontier, leaf_hash, node_hash
from twogate_audit.stores.store import Transaction

Subtrees: TypeAlias = Callable[[int, int], bytes]
"""The root over the records from `start` up to `end`."""
Proof: TypeAlias = Sequence[bytes]
Links: TypeAlias = Mapping[tuple[int, int], Proof]
"""Consistency proofs, by the old and the new size."""


def stored_bytes(transaction: Transaction, column: str, seq: int) -> bytes:
    """Return the `body` or the `node` of a record, which must be there."""
    (value,) = transaction.first(f"SELECT {column} FROM records WHERE seq = ?", seq) or (None,)
    if not isinstance(value, bytes):
        raise IntegrityError(f"record {seq} is missing or damaged; run `twogate audit verify`")
    return value


def stored_subtrees(transaction: Transaction) -> Subtrees:
    """Return the log's subtrees, cached, since neighbouring records share most of their proofs."""

    @lru_cache(maxsize=1024)
    def root(start: int, end: int) -> bytes:
        if end - start == end & -end:
            return stored_bytes(transaction, "node", end - 1)
        if end - start == 1:
            return leaf_hash(stored_bytes(transaction, "body", start))
        middle = _split(start, end)
        return node_hash(root(start, middle), root(middle, end))

    return root


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def inclusion(subtrees: Subtrees, seq: int, size: int) -> Proof:
    """Return the proof that a record is in the tree of this size."""
    proof, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        proof.append(subtrees(middle, end) if seq < middle else subtrees(start, middle))
        start, end = (start, middle) if seq < middle else (middle, end)
    return proof[::-1]


def consistency(subtrees: Subtrees, old: int, new: int) -> Proof:
    """Return the proof that the tree of size `new` extends that of size `old`."""
    proof, start, end = [], 0, new
    while 0 < old < end:
        middle = _split(start, end)
        proof.append(subtrees(middle, end) if old <= middle else subtrees(start, middle))
        start, end = (start, middle) if old <= middle else (middle, end)
    if start:
        proof.append(subtrees(start, end))
    return proof[::-1]


def _walk(index: int, last: int, seed: bytes, proof: Proof) -> tuple[list[bytes], bytes | None]:
    """Return the left siblings, lowest first, and the root, or None for a wrong length."""
    left: list[bytes] = []
    root = seed
    for sibling in proof:
        if last == 0:
            return left, None
        if index & 1 or index == last:
            left.append(sibling)
            root = node_hash(sibling, root)
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            root = node_hash(root, sibling)
        index, last = index >> 1, last >> 1
    return left, None if last else root


def tree_before(record: bytes, seq: int, proof: Proof, signed: Checkpoint) -> Frontier | None:
    """Return the tree of all earlier records, if the proof puts this one in the signed tree."""
    if not 0 <= seq < signed.size:
        return None
    left, root = _walk(seq, signed.size - 1, leaf_hash(record), proof)
    return Frontier(seq, tuple(reversed(left))) if root == signed.root else None


def extends(old: Checkpoint, new: Checkpoint, proof: Proof) -> bool:
    """Return whether the proof shows that the new checkpoint extends the old."""
    if old.size == 0:
        return old.root == Frontier().root and not proof
    if old.size >= new.size:
        return (old.size, old.root) == (new.size, new.root) and not proof
    if not proof:
        return False
    seed, *rest = proof if old.size & old.size - 1 else (old.root, *proof)
    index, last = old.size - 1, new.size - 1
    while index & 1:
        index, last = index >> 1, last >> 1
    left, root = _walk(index, last, seed, rest)
    return root == new.root and reduce(lambda b, a: node_hash(a, b), left, seed) == old.root


def link(transaction: Transaction, one: Checkpoint, other: Checkpoint) -> str:
    """Return a JSON line that proves that the larger of two checkpoints extends the smaller."""
    old, new = sorted((one, other), key=lambda signed: signed.size)
    if new.size and not transaction.first("SELECT 1 FROM records WHERE seq = ?", new.size - 1):
        raise IntegrityError(f"the log is shorter than the checkpoint of {new.size} records")
    proof = consistency(stored_subtrees(transaction), old.size, new.size)
    if not extends(old, new, proof):
        raise IntegrityError(
            f"the checkpoints of {old.size} and {new.size} records are not both of this history"
        )
    return json.dumps({"old": old.size, "new": new.size, "proof": encode(proof)})


def parse_links(text: str, source: str) -> Links:
    """Read the lines that `link` writes."""
    links = {}
    for number, line in enumerate(text.strip().splitlines() or [""], 1):
        place = f"line {number} of {source}"
        try:
            fields = json.loads(line)
            links[fields["old"], fields["new"]] = decode(fields["proof"], f"the proof in {place}")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise IntegrityError(f"{place} is not a consistency proof") from error
    return links


def encode(proof: Proof) -> list[str]:
    return [b64encode(node).decode() for node in proof]


def decode(hashes: object, source: str) -> Proof:
    try:
        if isinstance(hashes, list):
            proof = [b64decode(node, validate=True) for node in hashes]
            if all(len(node) == 32 for node in proof):
                return proof
    except (TypeError, ValueError):
        pass
    raise IntegrityError(f"{source} is not a list of SHA-256 hashes in base64")
