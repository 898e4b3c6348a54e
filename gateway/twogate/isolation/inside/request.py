"""Takes a request from a program in a sandbox to the gateway. See `isolation.requests`.

The client sends one frame of words, and then its input as it is, once that is asked for. The
gateway answers in frames. git starts this for each signature, so it imports very little.
"""

import _socket
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    _Show = Callable[[int, bytes], None]

ADDRESS = "/dev/.twogate/requests"
"""A link whose text is the name of the sandbox's abstract socket."""
WORDS, WANT_INPUT, OUTPUT, ERRORS, RUN, EXIT = b"w", b"i", b"o", b"e", b"r", b"x"
HEAD = 5
VARIABLES = ("GIT_PROTOCOL", "GIT_DIR")
_FAILED = 128


def frame(kind: bytes, data: bytes = b"") -> bytes:
    return kind + len(data).to_bytes(HEAD - 1, "big") + data


def write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _receive(connection: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("it closed the connection")
        data += more
    return data


def _send_input(connection: _socket.socket, given: bytes | None) -> None:
    try:
        connection.sendall(given or b"")
        while given is None and (data := os.read(0, 1 << 16)):
            connection.sendall(data)
        connection.shutdown(_socket.SHUT_WR)
    except OSError:
        return  # the service has ended, and its status is on the way


def _exchange(words: list[str], given: bytes | None, show: "_Show") -> int:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect("\0" + os.readlink(ADDRESS))
    connection.sendall(frame(WORDS, os.fsencode("\0".join(words))))
    while True:
        head = _receive(connection, HEAD)
        kind, data = head[:1], _receive(connection, int.from_bytes(head[1:], "big"))
        if kind == EXIT:
            return data[0]
        if kind == WANT_INPUT:
            _thread.start_new_thread(_send_input, (connection, given))
        elif kind == RUN:
            run_here(os.fsdecode(data).split("\0"))
        else:
            show(1 if kind == OUTPUT else 2, data)


def run_here(argv: list[str]) -> None:
    """Become that program, with the signals that Python has turned off."""
    import signal

    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"twogate: cannot run {argv[0]}: {error.strerror}")


def ask(
    service: str, arguments: list[str], given: bytes | None = None, show: "_Show" = write
) -> int:
    """Run a service on `given`, or else on the standard input. Return its exit status."""
    try:
        values = [os.environ.get(name, "") for name in VARIABLES]
        return _exchange([service, os.getcwd(), *values, *arguments], given, show)
    except OSError as error:
        show(2, os.fsencode(f"twogate: the request to the gateway failed: {error}\n"))
        return _FAILED


def call(service: str, arguments: list[str], given: bytes) -> tuple[int, bytes, bytes]:
    """Return a service's exit status, output and errors."""
    kept = {1: bytearray(), 2: bytearray()}
    status = ask(service, arguments, given, lambda stream, data: kept[stream].extend(data))
    return status, bytes(kept[1]), bytes(kept[2])


def main() -> None:
    # The thread that copies the input may be waiting for more.
    os._exit(ask(sys.argv[1], sys.argv[2:]))
