"""Process 1. When it exits, the kernel ends every other process in the sandbox."""

import _thread
import json
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable

from . import kernel, view
from .channel import Channel, Message
from .commands import CommandRunner
from .filters import fence_unix_sockets
from .processes import mount_points
from .service import serve

_POLL_EVERY = 0.025


def _check_mounts(setup: Message) -> None:
    """Another call may have swapped a path for a link while bubblewrap was mounting it."""
    points = mount_points("self")
    for path, kind in setup["kinds"].items():
        if kind == view.OWN:
            continue
        found, expected = os.lstat(path), setup["identities"].get(path)
        moved = expected and kind in view.SHOWN and [found.st_dev, found.st_ino] != expected
        if path not in points or moved or stat.S_ISLNK(found.st_mode):
            sys.exit(f"{path} changed while the sandbox was being set up")


def _check_tracing() -> None:
    """Better to say so now than to lose the first command."""
    if (child := os.fork()) == 0:
        signal.pause()
    try:
        kernel.checked(kernel.ptrace(kernel.PTRACE_SEIZE, child, 0, 0))
    except OSError as error:
        sys.exit(f"its observer may not use ptrace: {error.strerror}")
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            work()
        except EOFError:
            os._exit(0)
        finally:
            # No command may run on without its limits, or without its gateway.
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    _thread.start_new_thread(run, ())


def _poll(runner: CommandRunner) -> None:
    while True:
        time.sleep(_POLL_EVERY)
        runner.poll()


def _inherit(descriptor: str) -> Channel:
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    return Channel(connection)


def main() -> None:
    channel, service = _inherit(sys.argv[1]), _inherit(sys.argv[2])
    channel.send({"type": "ready"})
    # The gateway adds its own mounts, and then sends a file: the list can outgrow a message.
    with open(channel.receive()["fds"][0], "rb") as file:
        setup = json.load(file)
    _check_mounts(setup)
    private = (path for path, kind in setup["kinds"].items() if kind == view.PRIVATE)
    fence_unix_sockets((*setup["sockets"], *private))
    runner = CommandRunner(channel, setup)
    _in_background(lambda: _poll(runner))
    _in_background(lambda: serve(service, runner))
    if setup["observe"]:
        _check_tracing()
    # Commands share this process's user. Undumpable, it is closed to their ptrace and /proc;
    # with no handlers, process 1 is deaf to their signals.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    channel.send({"type": "ready"})
    while True:
        try:
            request = channel.receive()
        except EOFError:
            os._exit(0)
        runner.run(request)
