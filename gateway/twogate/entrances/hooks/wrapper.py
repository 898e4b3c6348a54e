"""What an agent's shell runs in place of a command. The gateway does the running.

It exits with the command's status. If it is killed, the gateway sees that and ends the command.
"""

import _socket
import sys

from twogate.entrances.hooks import wire

if sys.platform == "win32":  # where no command is wrapped
    import os
else:
    import posix as os  # see `wire`

NOT_RUN = 126
FOLDER_CHANNEL = 3
"""Where the folder that the command ended in is written, for the agent's shell to change to."""


def main(ticket: str, command: str) -> int:
    """Hand the ticket and this process's streams to the gateway, and wait for the command."""
    path, _, secret = ticket.rpartition("#")
    # Before any other descriptor is opened, which could take a closed one's number.
    has_channel = _is_open(FOLDER_CHANNEL)
    for stream in range(3):
        if not _is_open(stream):
            os.open("/dev/null", os.O_RDWR)
    try:
        fields = map(wire.encode, (secret, command, os.getcwd()))
        link = wire.connect(path)
    except OSError as error:
        return _fail(
            f"the command did not run, because its gateway cannot be reached ({error.strerror}). "
            "Send it again. If that fails too, the agent's own sandbox may be in the way: ask the "
            "user to run `twogate doctor`."
        )
    try:
        request = wire.pack(wire.RUN, *fields, wire.pack_environment(os.environ))
        streams = b"".join(stream.to_bytes(4, sys.byteorder) for stream in range(3))
        link.sendmsg([request[:1]], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        link.sendall(request[1:])
        link.settimeout(None)
        _, status, remark, folder = wire.receive(link)
    except KeyboardInterrupt:
        return 130
    except OSError:
        return _fail("the gateway died, so the command's effects are unknown. Check them.")
    wire.write_all(2, remark)
    if has_channel and folder:
        wire.write_all(FOLDER_CHANNEL, folder)
    return int(status)


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


def _fail(cause: str) -> int:
    wire.write_all(2, f"Twogate: {cause}\n".encode())
    return NOT_RUN
