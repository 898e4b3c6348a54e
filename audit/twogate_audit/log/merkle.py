"""The RFC 6962 tree, kept as the roots of its complete subtrees."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec


def leaf_hash(record: bytes) -> bytes:
    return sha256(b"\x00" + record).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def subtree_ends(size: int) -> list[int]:
    """Return the last leaf of each complete subtree in a tree of this size, left to right."""
    return [
        (size >> bit << bit) - 1 for bit in reversed(range(size.bit_length())) if size >> bit & 1
    ]


class Frontier(msgspec.Struct, frozen=True):
    """All that is needed to extend a tree or to name its root."""

    size: int = 0
    nodes: tuple[bytes, ...] = ()

    def extended(self, record: bytes) -> "Frontier":
        node, kept, size = leaf_hash(record), len(self.nodes), self.size
        while size & 1:
            kept, size = kept - 1, size >> 1
            node = node_hash(self.nodes[kept], node)
        return Frontier(self.size + 1, (*self.nodes[:kept], node))

    @property
    def root(self) -> bytes:
        return root_of(self.nodes)


def root_of(nodes: Sequence[bytes]) -> bytes:
    """Return the root of a tree, from those of its complete subtrees."""
    if not nodes:
        return sha256().digest()
    root = nodes[-1]
    for node in nodes[-2::-1]:
        root = node_hash(node, root)
    return root
