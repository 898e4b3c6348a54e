"""Runs the sandbox's commands, several at once, and enforces the limits on all that is alive.

Only the thread that seized a process can trace it, so the main thread starts and finishes every
command. The other two threads hand it jobs, and kill without it, since it may be kept waiting.
"""

import _thread
import contextlib
import functools
import os
import signal
import time
from _queue import SimpleQueue
from collections.abc import Callable, Iterable
from typing import NoReturn

from . import ancestry, limits, processes
from .changes import ChangesByCommand
from .channel import Channel, Message
from .filters import Seccomp
from .fuse import Server
from .guard import Guard
from .launch import launch
from .tracer import Tracer, exit_code

_ALL_CHILDREN = 0x40000000
_NEVER = float("inf")
_MOST_NAMED = 20
# Time for a process that is about to finish anyway, such as the `tee` of `> >(tee log)`.
_GRACE = 0.1
# A tree that is still there after this many seconds forks faster than it can be listed.
_KILL_WITHIN = 3.0


class _Command:
    """A command whose call has not finished."""

    def __init__(self, request: Message) -> None:
        self.number: int = request["command"]
        self.may_last: bool = request["may_last"]
        self.deadline = time.monotonic() + (request["limits"]["time"] or _NEVER)
        self.leader, self.settle_at = 0, _NEVER
        self.code: int | None = None
        """The exit status of its first process."""
        self.limit: str | None = None
        self.ended: list[Message] = []


def _named(pids: Iterable[int]) -> list[Message]:
    found = [{"pid": pid, "argv": argv} for pid in pids if (argv := processes.argv(pid))]
    return found[:_MOST_NAMED]


class CommandRunner:
    """Runs a sandbox's commands. A process belongs to the command that it descends from."""

    def __init__(self, channel: Channel, setup: Message, root: Server | None) -> None:
        # The threads that poll and that serve the gateway are the next to start.
        last_thread = processes.newest() + 2
        self._seccomp = Seccomp(last_thread, observe=setup["observe"])
        self._light = root and Seccomp(last_thread, observe=True, light=True)
        self._running: dict[int, _Command] = {}
        self.guard = Guard(setup["guarded"], watch=True)
        self._tracer, self._changes = None, ChangesByCommand(channel)
        if setup["observe"]:
            is_running = self._running.__contains__
            self._tracer = Tracer(setup, self.guard, self._changes, self._on_new_task, is_running)
            if root:
                self._tracer.listen_to(root, setup)
        self.send = self._changes.send
        self._limits: Message = {}
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._is_idle = True
        self._has_leftovers = False
        """A command has finished since the sandbox was last empty."""
        self._doomed: dict[int, float] = {}
        """The commands that are being killed, each with the time by which they should be gone."""
        self._killing = _thread.allocate_lock()

    # What the gateway asks for, in the thread that serves it.

    def start(self, request: Message) -> None:
        """Start a command. The gateway gets "finished" for it, and "empty" once nothing is left."""
        command = _Command(request)
        with self._killing:
            self._limits, self._running[command.number] = request["limits"], command
        self._hand_over(lambda: self._launch(command, request))

    def send_signal(self, number: int, signal_number: int) -> None:
        """Signal a command's process group. A command that is told to stop leaves nothing."""
        if command := self._running.get(number):
            command.may_last = False
            if signal_number == signal.SIGKILL:
                self._end(number)
            elif command.leader:
                _kill([-command.leader], signal_number)

    def end_leftovers(self, signal_number: int, why: str | None) -> None:
        """Signal what finished commands left running, and let no other command leave anything."""
        for command in tuple(self._running.values()):
            command.may_last = False
        self._end_leftovers(limits.trees(self._running.copy()), signal_number, why)

    def take_layout(self, message: Message) -> None:
        """Take in the names that are to be guarded too, and the mounts that have changed."""
        self.guard.add(message["paths"])
        if self._tracer:
            self._tracer.broker.take_kinds(message["kinds"])
            if self._tracer.installations:
                self._tracer.installations.forget()

    def flush(self) -> None:
        """Send the changes that are waiting."""
        self._changes.poll()

    def take_answer(self, answer: Message) -> None:
        """Pass on the gateway's answer to a request of the tracer's."""
        assert self._tracer is not None
        self._tracer.broker.answer(answer)

    def _hand_over(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        # Only a child can wake a thread from `waitpid` without a signal, which commands could send.
        if not self._is_idle:
            with contextlib.suppress(OSError):
                if os.fork() == 0:
                    os._exit(0)

    # The main thread.

    def serve(self) -> NoReturn:
        """Do the jobs, and follow every process."""
        tracer, jobs = self._tracer, self._jobs
        while True:
            while not jobs.empty():
                jobs.get()()
            try:
                pid, status = os.waitpid(-1, _ALL_CHILDREN)
            except ChildProcessError:
                self._wait_while_empty()
                continue
            if tracer and status & 0xFF == 0x7F:
                tracer.stopped(pid, status)
            else:
                self._exited(pid, exit_code(status))

    def _launch(self, command: _Command, request: Message) -> None:
        self._changes.open(command.number, at_once=request["serves"])
        seccomp = self._seccomp
        if self._tracer:
            # Or the command would inherit the tracer's one processor.
            self._tracer.pairing.part()
            # One that runs in the background may well be waiting for a file.
            if self._light and not request["in_background"]:
                seccomp = self._light
                self._tracer.tightening.light_commands.add(command.number)
        seize = self._tracer.seize if self._tracer else None
        launch(request, seccomp, lambda pid: setattr(command, "leader", pid), seize)

    def _exited(self, pid: int, code: int) -> None:
        if self._tracer:
            self._tracer.exited(pid, code)
        for command in tuple(self._running.values()):
            if pid == command.leader and command.code is None:
                command.code, command.settle_at = code, time.monotonic() + _GRACE
            # One that is alone finishes when the sandbox is empty, which no process can fake.
            is_due = command.code is not None and not self._is_alone(command.number)
            if is_due and command.number not in limits.trees():
                self._finish(command)

    def _wait_while_empty(self) -> None:
        self._is_idle = True
        with self._killing:
            self._doomed = {n: due for n, due in self._doomed.items() if n in self._running}
        finished = [each for each in tuple(self._running.values()) if each.code is not None]
        for command in finished:
            self._finish(command, is_empty=True)
        if self._tracer:
            self._tracer.tightening.light_commands.clear()
        if self._has_leftovers:
            self._has_leftovers = False
            self._changes.close(0)
            self._changes.send({"type": "empty"})
        job = self._jobs.get()
        self._is_idle = False
        job()

    def _settle(self, command: _Command) -> None:
        """Deal with the processes that have outlived a command's first."""
        if command.number not in self._running or command.number in self._doomed:
            return
        survivors = _named(limits.trees().get(command.number, ()))
        if command.may_last:
            self._finish(command, survivors)
        else:
            command.ended = survivors
            self._end(command.number)

    def _finish(
        self, command: _Command, left: list[Message] | None = None, *, is_empty: bool = False
    ) -> None:
        with self._killing:
            self._has_leftovers |= not is_empty
            del self._running[command.number]
            self._doomed.pop(command.number, None)
        self._changes.close(command.number)
        told = {"code": command.code, "limit": command.limit, "ended": command.ended}
        told |= {"left": left or [], "is_empty": is_empty}
        self._changes.send({"type": "finished", "command": command.number, **told})

    def _on_new_task(self, thread: int, tasks: int) -> None:
        if self._doomed and ancestry.command_of(thread) in self._doomed:
            _kill([thread])
        elif tasks > self._limits["processes"]:
            self._enforce("processes", limits.with_most_processes)

    # The limits.

    def poll(self) -> None:
        """Check the limits. Another thread calls this every few hundredths of a second."""
        if self._is_idle:
            return
        if self._tracer:
            self._tracer.pairing.review()
            self._changes.poll()
        now = time.monotonic()
        for command in tuple(self._running.values()):
            if now > command.settle_at:
                command.settle_at = _NEVER
                self._hand_over(functools.partial(self._settle, command))
            elif now > command.deadline and command.code is None:
                self._end(command.number, "time")
        self._kill_doomed()
        self._enforce("memory", limits.with_most_memory)
        if not self._tracer:
            self._enforce("processes", limits.with_most_processes)

    def _enforce(self, limit: str, choose: Callable[[limits.Trees, int], int | None]) -> None:
        alive = limits.trees(self._doomed)
        if (number := choose(alive, self._limits[limit])) is None:
            return
        if number in self._running:
            self._end(number, limit)
        else:
            why = f"since the sandbox passed `limits.{limit}`"
            self._end_leftovers({number: alive[number]}, signal.SIGKILL, why)

    def _end_leftovers(self, trees: limits.Trees, signal_number: int, why: str | None) -> None:
        pids = [pid for tree in trees.values() for pid in tree]
        news = {"type": "ended", "why": why, "ended": _named(pids)}
        self._hand_over(lambda: self._changes.send(news))
        if signal_number != signal.SIGKILL:
            _kill(pids, signal_number)
            return
        for number in trees:
            self._end(number)

    def _end(self, number: int, limit: str | None = None) -> None:
        """End one command's processes."""
        with self._killing:
            if number not in self._doomed and (command := self._running.get(number)):
                command.limit = limit
            self._doomed.setdefault(number, time.monotonic() + _KILL_WITHIN)
        self._kill_doomed()

    def _is_alone(self, number: int) -> bool:
        return not self._has_leftovers and self._running.keys() == {number}

    def _kill_doomed(self) -> None:
        with self._killing:
            alive = limits.trees() if self._doomed else {}
            for number, due in tuple(self._doomed.items()):
                command, pids = self._running.get(number), alive.get(number, [])
                if not (command or pids):
                    del self._doomed[number]
                elif self._is_alone(number) or time.monotonic() > due:
                    _kill([-1])
                else:
                    # Its first process may not have its mark yet.
                    is_led = command and command.leader and command.code is None
                    _kill([*pids, command.leader] if command and is_led else pids)


def _kill(pids: Iterable[int], signal_number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)
