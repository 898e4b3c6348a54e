"""Messages between the background gateway and its clients: lists of byte strings.

A hook is a new process for every call, so this imports next to nothing. Even `os` would add a
seventh to the wrapper's time.
"""

import _socket
import sys

if sys.platform == "win32":
    from os import chdir, write
else:
    from posix import chdir, write

ALIVE = b"alive"
"""The gateway is at work. It says so at once, and again every few seconds."""
HOOK, RUN, DONE = b"hook", b"run", b"done"
SILENCE = 25.0
"""Seconds without a word after which the gateway is taken for dead."""
DEADLINE = 55.0
"""Seconds within which a hook answers. No agent's default timeout is shorter."""
WIDTH = 4
"""Bytes in a length."""
FROM_HOME = "_HOOK_FROM_HOME"
"""Set for a hook that is in the user's own settings, and not in the project's."""
SOURCE = "_HOOK_SOURCE"
"""Tells one of an agent's hooks from another."""
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


def pack(*fields: bytes) -> bytes:
    """Return a message. It and each of its fields begin with their length."""
    body = b"".join(len(field).to_bytes(WIDTH) + field for field in fields)
    return len(body).to_bytes(WIDTH) + body


def unpack(body: bytes) -> list[bytes]:
    fields, at = [], 0
    while at < len(body):
        start = at + WIDTH
        at = start + int.from_bytes(body[at:start])
        fields.append(body[start:at])
    return fields


def receive(link: _socket.socket) -> list[bytes]:
    return unpack(_exactly(link, int.from_bytes(_exactly(link, WIDTH))))


def _exactly(link: _socket.socket, count: int) -> bytes:
    parts = []
    while count:
        if not (part := link.recv(min(count, 1 << 20))):
            raise ConnectionResetError("it closed the connection")
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def encode(text: str) -> bytes:
    """Return the same as `os.fsencode`."""
    return text.encode(*_CODEC)


def pack_environment(variables: dict[bytes, bytes]) -> bytes:
    return b"\0".join(map(b"=".join, variables.items()))


def unpack_environment(packed: bytes) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in packed.decode(*_CODEC).split("\0"))
    return {name: value for name, _, value in pairs if name}


def connect(path: str) -> _socket.socket:
    """Connect from the socket's folder, since an address holds only about 100 bytes."""
    folder, _, name = path.rpartition("/")
    chdir(folder)
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    link.settimeout(SILENCE)
    try:
        link.connect(name)
    except OSError:
        link.close()
        raise
    return link


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[write(descriptor, data) :]
