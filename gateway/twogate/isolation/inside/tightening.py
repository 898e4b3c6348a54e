"""Gives a process more of the full filter, where the light one would hide too much from the tracer.

The FUSE root tells of no miss in a private folder.
"""

import os
import re
from collections.abc import Callable, Mapping

from . import ancestry, filters, processes, view
from .broker import Broker
from .registers import Registers

_MOST_REMEMBERED = 10_000
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|php|java)[\d.]*")
_PATH = re.compile(r"(?:(?<![\w.~/-])|(?<=^-\w))(?:\.\.)?/[^\s'\"`;:&|<>(){},]+")


class Tightening:
    """Follows the processes of the commands that began with the light filter."""

    def __init__(
        self,
        kinds: Mapping[str, str],
        broker: Broker,
        is_running: Callable[[int], bool],
    ) -> None:
        self._kinds, self._broker = kinds, broker
        self._is_running = is_running
        self._statuses, self._looks = filters.additions()
        self.light_commands: set[int] = set()
        self.due: dict[int, bytes] = {}
        """The filter that each thread is to install at its next call."""
        self._interrupted: dict[int, Registers] = {}
        self._on_host: dict[tuple[int, str], bool] = {}

    def started(self, pid: int) -> None:
        """Note that a process has begun to run a program."""
        if (command := ancestry.command_of(pid)) not in self.light_commands:
            return
        argv = processes.argv(pid)
        has_outlived_call = not self._is_running(command)
        if has_outlived_call or self._names_hosts_file(command, argv, processes.directory(pid)):
            self.due[pid] = self._looks
        # The paths that a script uses are not among its arguments.
        elif argv and _INTERPRETER.fullmatch(os.path.basename(argv[0])):
            self.due[pid] = self._statuses

    def _names_hosts_file(self, command: int, argv: list[str], cwd: str) -> bool:
        """Return whether a word leads to a name that a private folder lacks, and the host has."""
        words = [path for word in argv[1:] if "/" in word for path in _PATH.findall(word)]
        if view.kind_at(self._kinds, cwd) == view.PRIVATE:
            words += (word for word in argv[1:] if not word.startswith("-"))
        for path in (os.path.normpath(os.path.join(cwd, word)) for word in words):
            root = view.covering(self._kinds, path)
            if root and self._kinds.get(root) == view.PRIVATE:
                top = f"{root}/{path[len(root) + 1 :].partition('/')[0]}"
                if not os.path.lexists(top) and self._is_on_host(command, top):
                    return True
        return False

    def _is_on_host(self, command: int, path: str) -> bool:
        if (command, path) not in self._on_host:
            if len(self._on_host) > _MOST_REMEMBERED:
                self._on_host.clear()
            self._on_host[command, path] = bool(self._broker.ask("exists", "/", path))
        return self._on_host[command, path]

    def step(self, pid: int) -> None:
        """Go on with a thread in `due`, which has stopped before a call, or after ours."""
        try:
            if (interrupted := self._interrupted.pop(pid, None)) is None:
                self._interrupted[pid] = registers = Registers(pid)
                registers.add_filter_instead(self.due[pid])
                return
            # These filters are for evidence, so a process that could not add one goes on.
            interrupted.repeat_call()
            del self.due[pid]
        except OSError:  # it has gone, or its memory is closed and so no call of its can be judged
            self.forget(pid)

    def forget(self, pid: int) -> None:
        for each in (self.due, self._interrupted):
            each.pop(pid, None)
