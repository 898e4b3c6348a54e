"""Makes one of git's hooks fail if the sandbox kept from it a file that it needs.

A hook that shrugs off the error would let through what it refuses outside. It runs to its end all
the same, since it may have stashed the user's work, and only its exit status is changed.
"""

import contextlib
import os
import signal

from . import kernel, processes
from .broker import Broker

# Those whose failure makes git stop.
_GATES = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "pre-merge-commit", "pre-rebase"),
    *("pre-push", "applypatch-msg", "pre-applypatch"),
)
_READS = ("read", "look", "glance")


def _parent(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as facts:
            return int(facts.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


class GitHooks:
    """Follows the hooks that are running. `isolation.held.hook_needs` says what one needs."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._running: dict[int, str] = {}
        self.failing: set[int] = set()
        """The hooks that must not succeed. Each of their system calls is to stop."""

    def note_program(self, pid: int, program: str) -> None:
        """Note that a process is about to run a program."""
        if os.path.basename(program) in _GATES:
            starter = os.path.basename("".join(processes.argv(_parent(pid))[:1]))
            if starter.partition("-")[0] == "git":
                self._running.setdefault(pid, os.path.join(processes.directory(pid), program))

    def note_refusal(self, pid: int, operation: str, path: str) -> None:
        """Note that a process could not get at a path."""
        if not self._running or operation not in _READS:
            return
        hook = pid
        while hook > 1 and hook not in self._running:
            hook = _parent(hook)
        if hook in self._running and hook not in self.failing:
            command = " ".join(processes.argv(pid))
            if self._broker.ask("hook", path, f"{self._running[hook]}\0{command}"):
                self.failing.add(hook)

    def before_call(self, pid: int) -> None:
        """Turn the success of a failing hook, which has stopped at a system call, into failure."""
        if pid not in self.failing:
            return
        with contextlib.suppress(OSError):
            if kernel.syscall_result(pid) is None:
                number, status, *_ = kernel.syscall_entry(pid)
                if number == kernel.NUMBERS["exit_group"] and not status & 0xFF:
                    kernel.set_argument(pid, 0, 1)

    def exited(self, pid: int, code: int) -> None:
        self._running.pop(pid, None)
        if pid in self.failing:
            self.failing.remove(pid)
            # Another of its threads ended it. git removes its lock files at this signal.
            if not code and (git := _parent(pid)) > 1:
                with contextlib.suppress(OSError):
                    os.kill(git, signal.SIGTERM)
