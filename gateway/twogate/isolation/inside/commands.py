"""Runs a command in the sandbox, and enforces its limits until none of its processes is left."""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import termios
import time
from typing import NoReturn

from . import kernel, processes
from .changes import Changes
from .channel import Channel, Message
from .filters import Seccomp
from .guard import Guard
from .tracer import Tracer

_ALL_CHILDREN = 0x40000000
_THREADS_PER_PROCESS = 16
# Time for a process that is about to finish anyway, such as the `tee` of `> >(tee log)`.
_GRACE = 0.1


class CommandRunner:
    """Runs a sandbox's commands, one at a time."""

    def __init__(self, channel: Channel, setup: Message) -> None:
        self._channel = channel
        self._seccomp = Seccomp(observe=setup["observe"])
        self.guard = Guard(setup["guarded"], watch=True)
        self._tracer, self._changes = None, Changes(channel)
        if setup["observe"]:
            self._tracer = Tracer(setup, self.guard, self._changes, self._count_tasks)
        self._limits: Message = {}
        self.leader = 0
        self._deadline = self._sweep_at = float("inf")
        self._limit_hit: str | None = None
        self._ended: list[list[str]] = []

    def run(self, request: Message) -> None:
        """Run one command, and tell the gateway how it ended."""
        self._limits, self._limit_hit, self._ended = request["limits"], None, []
        self._deadline = time.monotonic() + (self._limits["time"] or float("inf"))
        self._sweep_at = float("inf")
        self._changes.at_once = request["serves"]
        self.leader = self._start(request)
        code = self._wait_for_all()
        self.leader = 0
        self._changes.finish()
        self._channel.send(
            {"type": "finished", "code": code, "limit": self._limit_hit, "ended": self._ended}
        )

    def take_answer(self, answer: Message) -> None:
        """Pass on the gateway's answer to a request of the tracer's. Another thread calls this."""
        assert self._tracer is not None
        self._tracer.broker.answer(answer)

    def _start(self, request: Message) -> int:
        hold, release = os.pipe()
        # A tracer without capabilities can seize only a process that is dumpable. No command
        # is alive at this point to take advantage of that.
        kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
        pid = os.fork()
        if pid == 0:
            self._exec(request, hold)
        kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
        if self._tracer:
            self._tracer.seize(pid)
        os.write(release, b"!")
        for descriptor in (hold, release, *request["fds"]):
            os.close(descriptor)
        return pid

    def _exec(self, request: Message, hold: int) -> NoReturn:
        """In the forked child, apply the limits and filters and execute the command."""
        argv = request["argv"]
        try:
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
            size = min(self._limits["file_size"], ceiling if ceiling >= 0 else 2**63 - 1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.read(hold, 1)
            self._seccomp.install()
            os.chdir(request["cwd"])
            os.execvpe(argv[0], argv, request["env"])
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            os.write(2, os.fsencode(f"cannot run {argv[0]} in {request['cwd']}: {cause}\n"))
            os._exit(127 if getattr(error, "errno", None) == errno.ENOENT else 126)
        finally:
            os._exit(126)

    def _wait_for_all(self) -> int:
        tracer, result = self._tracer, 0
        while True:
            try:
                pid, status = os.waitpid(-1, _ALL_CHILDREN)
            except ChildProcessError:
                return result
            if tracer and status & 0xFF == 0x7F:
                tracer.stopped(pid, status)
                continue
            code = os.waitstatus_to_exitcode(status)
            code = 128 - code if code < 0 else code
            if tracer:
                tracer.exited(pid, code)
            if pid == self.leader and self._sweep_at == float("inf"):
                result, self._sweep_at = code, time.monotonic() + _GRACE

    def _count_tasks(self, tasks: int) -> None:
        most = self._limits["processes"]
        if tasks > most * _THREADS_PER_PROCESS or (tasks > most and len(processes.others()) > most):
            self._end_all("processes")

    def poll(self) -> None:
        """Check the limits. Another thread calls this every few hundredths of a second."""
        leader = self.leader
        if not leader:
            return
        if self._tracer:
            self._tracer.pairing.review()
            self._changes.poll()
        now, limit = time.monotonic(), None
        if now > self._sweep_at:
            survivors = [argv for pid in processes.others() if (argv := processes.argv(pid))]
            if leader == self.leader:
                self._ended = self._ended or survivors[:20]
                self._end_all(None)
        elif now > self._deadline:
            limit = "time"
        elif processes.uses_more_than(self._limits["memory"]):
            limit = "memory"
        elif not self._tracer:
            self._count_tasks(processes.thread_count())
        # What was measured may belong to a command that has since finished.
        if limit and leader == self.leader:
            self._end_all(limit)

    def _end_all(self, limit: str | None) -> None:
        self._limit_hit = self._limit_hit or limit
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
