"""Follows the commands' processes with ptrace, and reports what was refused."""

import contextlib
import functools
import os
import resource
import signal
import struct
import time
from collections.abc import Callable

from . import ancestry, git_clients, kernel, owners, processes
from .alarms import Alarms, is_alarm
from .broker import Broker
from .changes import ChangesByCommand
from .channel import Message
from .features import refusal_of
from .file_calls import AfterCall, FileCalls
from .fuse import Server
from .git_hooks import GitHooks
from .guard import Guard, put_back
from .installations import Installations
from .network_calls import NAMES as NETWORK_CALLS
from .network_calls import NetworkCalls
from .new_secrets import NewSecrets
from .pairing import Pairing
from .process_calls import ProcessCalls, is_about_processes
from .registers import Registers
from .syscalls import AFFINITY_CALLS, CHANGES, LOOKUPS, OPENS
from .tightening import Tightening

# Mark system-call stops; follow fork, vfork and clone; stop at exits and for seccomp; die with the
# tracer.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100000
_EXIT_STOP, _SECCOMP_STOP, _GROUP_STOP = 6, 7, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_LONGEST_CHANGE = 2.0
_NAMES = {number: name for name, number in kernel.NUMBERS.items()}
_ONLY_ON_FILES = frozenset({*OPENS, *LOOKUPS, *CHANGES}) - {"execve", *owners.NAMES}


def _ignore(result: int) -> None:
    pass


def exit_code(status: int) -> int:
    """Return what a shell would say of a process that ended with this status."""
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


def _largest_file(pid: int) -> int:
    try:
        return resource.prlimit(pid, resource.RLIMIT_FSIZE)[0]
    except OSError:
        return 0


class Tracer:
    """Handles the stops of a command's threads, at the calls that the seccomp filter selects."""

    def __init__(
        self,
        setup: Message,
        guard: Guard,
        changes: ChangesByCommand,
        on_new_task: Callable[[int, int], None],
        is_running: Callable[[int], bool],
    ) -> None:
        self._guard, self._send, self._on_new_task = guard, changes.send, on_new_task
        self.broker = Broker(setup["kinds"], guard, changes.send)
        self.broker.hold_still = self._hold_still
        self._hooks = GitHooks(self.broker)
        kinds = setup["kinds"]
        new_secrets = NewSecrets(setup["secret_names"], kinds, self.broker, changes)
        self._tasks: set[int] = set()
        self._awaited: dict[int, AfterCall] = {}
        self._alarms = Alarms(self._tasks, self._awaited.__contains__)
        self.tightening = Tightening(kinds, self.broker, is_running)
        self._files = FileCalls(
            kinds, guard, self.broker, self._report, changes, new_secrets, self._alarms.admitted.add
        )
        self._network = NetworkCalls(
            self._report, setup["sockets"], host_network=setup["host_network"]
        )
        self._owners = owners.Owners(lambda pid: self._report(pid, "owner", "", 0))
        self._processes = ProcessCalls(self._report)
        self.pairing = Pairing()
        self.installations: Installations | None = None
        self._changing: set[int] = set()
        """The threads that are in a call which could change a guarded name."""
        self._leaders: dict[int, int] = {}

    def listen_to(self, root: Server, setup: Message) -> None:
        """Take alarms from the sandbox's FUSE root, and leave to it what it will tell of."""
        root.on_miss, root.may_open_mask = self._alarms.on_miss, self._alarms.may_open_mask
        self.installations = self._files.installations = Installations(setup)

    def seize(self, pid: int) -> None:
        """Start tracing a command's first process."""
        kernel.checked(kernel.ptrace(kernel.PTRACE_SEIZE, pid, 0, _OPTIONS))
        self._tasks.add(pid)

    def stopped(self, pid: int, status: int) -> None:
        """Handle a thread's stop, as `waitpid` reported it, and let the thread continue."""
        event, number = status >> 16, status >> 8 & 0xFF
        deliver, due = 0, self.tightening.due
        if pid in self._alarms.raised:
            self._look_back(pid)
        if event == _SECCOMP_STOP:
            self._enter(pid)
        elif number == _SYSCALL_STOP and pid in due:
            self.tightening.step(pid)
        elif number == _SYSCALL_STOP:
            self._leave(pid)
            self._hooks.before_call(pid)
        elif event == _EXIT_STOP:
            self._release(pid)
            return
        elif event == _GROUP_STOP:
            if pid not in self._tasks:
                self._tasks.add(pid)
                self._on_new_task(pid, len(self._tasks))
            if number in _STOPPING:
                kernel.ptrace(kernel.PTRACE_LISTEN, pid, 0, 0)
                return
        elif not event:
            deliver = 0 if number == signal.SIGSTOP and is_alarm(pid) else number
            # A tracer sees the signal even if the program ignores it, as Python does.
            if number == signal.SIGXFSZ:
                self._report(pid, "limit", str(_largest_file(pid)), 0)
        is_followed = pid in self._awaited or pid in due or pid in self._hooks.failing
        kernel.resume(kernel.PTRACE_SYSCALL if is_followed else kernel.PTRACE_CONT, pid, deliver)

    def _look_back(self, pid: int) -> None:
        self._alarms.raised.remove(pid)
        with contextlib.suppress(OSError, ValueError):
            call = Registers(pid)
            if self._files.look_back(pid, _NAMES.get(call.number, ""), call.arguments, call.result):
                call.repeat_call()

    def _release(self, pid: int) -> None:
        """Let a thread end untraced. It runs none of its program's code after this stop.

        A traced process is hidden from its parent's `waitpid` until the tracer has reaped it, while
        its pidfd already says that it has ended. Tokio, and so uv, panics at that.
        """
        try:
            status = kernel.exit_status(pid)
        except OSError:  # it was killed meanwhile, and `waitpid` will tell
            return
        self.exited(pid, exit_code(status))
        kernel.ptrace(kernel.PTRACE_DETACH, pid, 0, 0)

    def exited(self, pid: int, code: int) -> None:
        """Forget a thread, and report the exit status of a process that met a refusal."""
        self.pairing.part()
        self._hooks.exited(pid, code)
        self._tasks.discard(pid)
        self._alarms.forget(pid)
        self.tightening.forget(pid)
        self._awaited.pop(pid, None)
        self._undo_changes(pid)
        if self._leaders.pop(pid, None) == pid:
            self._send({"type": "exited", "pid": pid, "code": code})

    def _enter(self, pid: int) -> None:
        name = ""
        try:
            entry = kernel.syscall_entry(pid)
            name = _NAMES.get(entry[0], "")
            if name in _ONLY_ON_FILES:
                self.pairing.stopped(pid)
                after = self._files.enter(pid, name, entry[1:])
            else:
                after = self._enter_other(pid, name, entry[1:])
        except (OSError, ValueError, KeyError, struct.error):
            after = _ignore
        # The flags of openat2 are in memory, where another thread can change them.
        if after is None and name != "openat2":
            return
        self._awaited[pid] = after or _ignore
        if name not in LOOKUPS and name not in NETWORK_CALLS:
            # What the host has put under a guarded name needs a mount before this call goes on.
            if not self._changing and (changed := self._guard.accept()):
                self.broker.ask("cover", changed[0])
            self._changing.add(pid)

    def _enter_other(self, pid: int, name: str, arguments: tuple[int, ...]) -> AfterCall | None:
        if refusal := refusal_of(name, arguments):
            kernel.fail_syscall(pid, refusal.error)
            self._report(pid, "feature", refusal.feature, refusal.error)
            return None
        if is_about_processes(name, arguments):
            self._processes.enter(pid, name, arguments)
            return None
        if name in AFFINITY_CALLS:
            self.pairing.part()
            return None
        if name == "execve":  # which may give the thread another id
            self.pairing.part()
            program = kernel.read_path(pid, arguments[0])
            self._hooks.note_program(pid, program)
            self._processes.note_program(pid, program)
            return functools.partial(self._executed, pid, self._files.enter(pid, name, arguments))
        self.pairing.stopped(pid)
        calls = self._network if name in NETWORK_CALLS else self._files
        after = calls.enter(pid, name, arguments)
        return self._owners.enter(pid, name, arguments, after) if name in owners.NAMES else after

    def _executed(self, pid: int, after: AfterCall | None, result: int) -> None:
        if after:
            after(result)
        if result == 0 and self.tightening.light_commands:
            self.tightening.started(pid)

    def _leave(self, pid: int) -> None:
        after = self._awaited.pop(pid, _ignore)
        self._undo_changes(pid)
        try:
            result = kernel.syscall_result(pid)
            if result is not None:
                after(result)
        except (OSError, ValueError):
            pass

    def _undo_changes(self, pid: int) -> None:
        if pid not in self._changing:
            return
        self._changing.remove(pid)
        self._put_back(pid)

    def _put_back(self, pid: int) -> bool:
        if not (changes := self._guard.changes()):
            return False
        os.kill(-1, signal.SIGKILL)
        for path, state in changes.items():
            put_back(path, state)
            self._report(pid, "undone", path, 0)
        return True

    def _hold_still(self) -> bool:
        """Wait for the other threads' changes to end. Each stays stopped until we go on."""
        deadline = time.monotonic() + _LONGEST_CHANGE
        while not all(map(processes.is_stopped, self._changing)):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return not (self._changing and self._put_back(min(self._changing)))

    def _report(self, thread: int, operation: str, target: str, error: int) -> None:
        if thread not in self._leaders:
            pid = processes.leader(thread)
            self._leaders[thread] = self._leaders[pid] = pid
        pid = self._leaders[thread]
        if error:
            self._hooks.note_refusal(pid, operation, target)
        event = {"type": "event", "pid": pid, "operation": operation, "target": target}
        event |= {"error": error, "argv": processes.argv(pid), "cwd": processes.directory(pid)}
        # By the time the gateway looked, the process could be gone.
        if operation in ("connect", "resolve") and error:
            event["git"] = git_clients.wish_of(pid)
        self._send(event | {"command": ancestry.command_of(pid)})
