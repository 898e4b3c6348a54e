"""Starts a command's first process, while other commands may be alive and hostile."""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import termios
from collections.abc import Callable
from typing import NoReturn

from . import ancestry, kernel
from .channel import Message
from .filters import Seccomp


def launch(
    request: Message,
    seccomp: Seccomp,
    on_fork: Callable[[int], None],
    seize: Callable[[int], None] | None,
) -> None:
    """Fork and execute a command. If it is to be observed, it waits until `seize` has returned."""
    (is_ready, say_ready), (hold, release) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        _execute(request, seccomp, (say_ready, hold) if seize else None)
    on_fork(pid)
    for descriptor in (say_ready, hold, *request["fds"]):
        os.close(descriptor)
    try:
        if seize and os.read(is_ready, 1):
            seize(pid)
            os.write(release, b"!")
    except OSError:
        os.kill(pid, signal.SIGKILL)
    finally:
        os.close(is_ready)
        os.close(release)


def _execute(request: Message, seccomp: Seccomp, handshake: tuple[int, int] | None) -> NoReturn:
    argv = request["argv"]
    try:
        ancestry.mark(request["command"])
        for number, descriptor in enumerate(request["fds"]):
            # Through the host's own /dev/null, root could change that file's mode.
            own = os.open("/dev/null", os.O_RDWR) if number in request["null"] else descriptor
            os.dup2(own, number)
        os.setsid()
        if request["terminal"] is not None:
            fcntl.ioctl(request["terminal"], termios.TIOCSCTTY, 0)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        ceiling = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        size = min(request["limits"]["file_size"], ceiling if ceiling >= 0 else 2**63 - 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if handshake:
            _wait_for_tracer(seccomp, *handshake)
        else:
            seccomp.install()
        os.chdir(request["cwd"])
        os.execvpe(argv[0], argv, request["env"])
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        os.write(2, os.fsencode(f"cannot run {argv[0]} in {request['cwd']}: {cause}\n"))
        os._exit(127 if getattr(error, "errno", None) == errno.ENOENT else 126)
    finally:
        os._exit(126)


def _wait_for_tracer(seccomp: Seccomp, say_ready: int, hold: int) -> None:
    """Become dumpable, since a tracer without capabilities can seize nothing else.

    That opens this process to every other command. So it first gives up the observer's
    descriptors and takes the filter, which leaves it nothing that they lack.
    """
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, say_ready, hold}:
        with contextlib.suppress(OSError):
            os.close(descriptor)
    seccomp.install()
    kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
    os.write(say_ready, b"!")
    if not os.read(hold, 1):
        os._exit(126)
