"""The observer's entry point. When it exits, the kernel ends every other process in the sandbox."""

import _thread
import json
import os
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable

from . import detours, kernel, view
from .channel import Channel, Message
from .commands import CommandRunner
from .filters import fence_unix_sockets
from .fuse import Server, Skeleton
from .processes import mount_points
from .request_socket import RequestSocket

_POLL_EVERY = 0.025


def _check_mounts(setup: Message) -> None:
    """Exit unless each mount is the planned one: another call may have swapped in a link."""
    points = mount_points("self")
    for path, kind in setup["kinds"].items():
        if kind == view.OWN:
            continue
        found, expected = os.lstat(path), setup["identities"].get(path)
        moved = expected and kind in view.SHOWN and [found.st_dev, found.st_ino] != expected
        if path not in points or moved or stat.S_ISLNK(found.st_mode):
            sys.exit(f"{path} changed while the sandbox was being set up")


def _check_tracing() -> None:
    """Exit now if ptrace is forbidden, rather than lose the first command."""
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


def _serve_root(order: Message) -> Server:
    """Copy the stand-ins, and serve them once `fuse_mounts` has sent the device."""
    # Loading a library holds the GIL, and so must never wait for the server.
    import hashlib
    import shutil  # noqa: F401

    hashlib.sha256()
    skeleton = Skeleton(order["stand_ins"], mount_points("self"))
    with socket.socket(fileno=order["fds"][0]) as connection:
        devices = socket.recv_fds(connection, 1, 1)[1]
    if not devices:
        sys.exit("FUSE was not mounted")
    server, has_device = Server(skeleton, devices[0]), _thread.allocate_lock()
    has_device.acquire()

    def serve() -> None:
        server.take_descriptors()
        has_device.release()
        server.serve()

    _in_background(serve)
    has_device.acquire()
    os.close(devices[0])
    return server


def _poll(runner: CommandRunner) -> None:
    while True:
        time.sleep(_POLL_EVERY)
        runner.poll()


def _family(request: Message) -> int:
    return socket.AF_INET6 if ":" in request["host"] else socket.AF_INET


def _handle(request: Message, runner: CommandRunner, root: Server | None) -> list[int]:
    match request["type"]:
        case "listen":
            address = (request["host"], request["port"])
            return [socket.create_server(address, family=_family(request), backlog=512).detach()]
        case "socket":
            return [socket.socket(_family(request)).detach()]
        case "detours":
            detours.ports.update(request["ports"])
        case "terminal":
            return list(os.openpty())
        case "layout":
            runner.take_layout(request)
        case "places" if root:
            root.skeleton.add(request["places"])
        case "flush":
            runner.flush()
        case "answer":
            runner.take_answer(request)
    return []


def _answer(channel: Channel, runner: CommandRunner, root: Server | None) -> None:
    """Answer one of the gateway's requests, which are mostly for descriptors."""
    request = channel.receive()
    try:
        made = _handle(request, runner, root)
    except OSError as error:
        channel.send({"error": error.errno})
        return
    channel.send({"error": 0}, made)
    for descriptor in made:
        os.close(descriptor)


def _obey(channel: Channel, runner: CommandRunner) -> None:
    """Carry out one of the gateway's orders, which get no answer."""
    order = channel.receive()
    match order["type"]:
        case "run":
            runner.start(order)
        case "signal":
            runner.send_signal(order["command"], order["number"])
        case "end":
            runner.end_leftovers(order["number"], order["why"])


def _serve(
    channel: Channel,
    service: Channel,
    requests: RequestSocket,
    runner: CommandRunner,
    root: Server | None,
) -> None:
    handlers: dict[Channel, Callable[[], None]] = {
        channel: lambda: _obey(channel, runner),
        service: lambda: _answer(service, runner, root),
    }
    either = select.poll()
    for connection in (channel.connection, service.connection, requests.listener):
        either.register(connection, select.POLLIN)
    while True:
        ready = dict(either.poll())
        if requests.listener.fileno() in ready:
            requests.accept()
        for each, handle in handlers.items():
            if each.connection.fileno() in ready:
                handle()
            while each.has_message():
                handle()


def _inherit(descriptor: str) -> Channel:
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    return Channel(connection)


def main() -> None:
    """Check the sandbox, and then run the gateway's commands until it disconnects."""
    channel, service = _inherit(sys.argv[1]), _inherit(sys.argv[2])
    # Or else `pgrep python` would find a process that no command began, and none can stop.
    kernel.prctl(kernel.PR_SET_NAME, b"twogate")
    channel.send({"type": "ready"})
    order, root = channel.receive(), None
    if "stand_ins" in order:
        root, order = _serve_root(order), channel.receive()
    # The gateway adds its own mounts, and then sends a file: the list can outgrow a message.
    with open(order["fds"][0], "rb") as file:
        setup = json.load(file)
    _check_mounts(setup)
    # Not even in /tmp: a socket there may be that of a call with wider access.
    fence_unix_sockets(setup["sockets"])
    runner = CommandRunner(channel, setup, root)
    requests = RequestSocket(runner.send)
    _in_background(lambda: _poll(runner))
    _in_background(lambda: _serve(channel, service, requests, runner, root))
    if setup["observe"]:
        _check_tracing()
    # Commands share this process's user. Undumpable, it is closed to their ptrace and /proc;
    # with no handlers, process 1 is deaf to their signals.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    channel.send({"type": "ready"})
    runner.serve()
