"""The kinds of mount in a sandbox, and look-ups by path. The gateway and observer share this."""

from collections.abc import Container, Mapping

READ = "read"
WRITE = "write"
PINNED = "pinned"  # writable, but it cannot be moved: something protected lies below
PROTECTED = "protected"
SECRET = "secret"
SOCKET = "socket"  # a socket of the host's that the profile does not grant
SHADOW = "shadow"  # a writable copy, whose changes reach the host only once they are checked
PRIVATE = "private"  # writable, and not the host's
ABSENT = "absent"  # nothing of the host's
OWN = "own"  # the sandbox's own /proc, /dev and the like

SHOWN = (READ, WRITE, PINNED, PROTECTED)
WRITABLE = (WRITE, PINNED)


def within(path: str, folder: str) -> bool:
    """Return whether a path is, or lies below, a folder."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def covering(kinds: Container[str], path: str) -> str | None:
    """Return the deepest of these paths that `path` is, or lies below."""
    while path:
        if path in kinds:
            return path
        path = path.rpartition("/")[0]
    return "/" if "/" in kinds else None


def kind_at(kinds: Mapping[str, str], path: str) -> str:
    """Return the kind of the mount that covers a path."""
    root = covering(kinds, path)
    return ABSENT if root is None else kinds[root]
