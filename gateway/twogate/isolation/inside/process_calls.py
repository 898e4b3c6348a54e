"""Decides which calls about other processes are refused, and which are reported."""

import errno
import os

from . import ancestry, kernel, processes
from .file_calls import Report

_CLONE_UNTRACED = 0x00800000
_ATTACHING = (16, kernel.PTRACE_SEIZE)


def is_about_processes(name: str, arguments: tuple[int, ...]) -> bool:
    return name in ("ptrace", "kill") or (name == "clone" and bool(arguments[0] & _CLONE_UNTRACED))


def _is_foreign(pid: int) -> bool:
    """Return whether no process in the sandbox has, or has had, this id."""
    return processes.newest() < pid < 1 << 22 and not os.path.exists(f"/proc/{pid}")


class ProcessCalls:
    """Reports a "trace" for a debugger, a "signal" to a process outside, and a "survey" for `ps`.

    The target of the first two is the id of a process that is not the command's own, or nothing.
    """

    def __init__(self, report: Report) -> None:
        self._report = report

    def enter(self, pid: int, name: str, arguments: tuple[int, ...]) -> None:
        """Inspect a call for which `is_about_processes` holds."""
        if name == "kill":
            if _is_foreign(other := arguments[0] & 0xFFFFFFFF):
                self._report(pid, "signal", str(other), errno.ESRCH)
            return
        # A command could otherwise leave the tracer, or seize the next one before the tracer does.
        kernel.fail_syscall(pid, errno.EPERM)
        other = arguments[1] & 0x7FFFFFFF if name == "ptrace" and arguments[0] in _ATTACHING else 0
        is_own = not other or ancestry.command_of(other) == ancestry.command_of(pid)
        self._report(pid, "trace", "" if is_own else str(other), errno.EPERM)

    def note_program(self, pid: int, program: str) -> None:
        """Note that a process is about to run a program."""
        name = os.path.basename(program)
        if name in processes.PROCESS_LISTERS or name in processes.PORT_LISTERS:
            self._report(pid, "survey", name, 0)
