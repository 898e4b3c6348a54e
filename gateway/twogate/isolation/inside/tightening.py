"""Gives a process more of the full filter, where the light one would hide too much from the tracer.

The FUSE root tells of no miss in a private folder, and holds up no open of a new secret.
"""

import errno
import os
import re
import signal
from collections.abc import Callable, Mapping

from . import ancestry, filters, kernel, masks, processes, view
from .broker import Broker
from .new_secrets import NewSecrets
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
        new_secrets: NewSecrets,
        is_running: Callable[[int], bool],
    ) -> None:
        self._kinds, self._broker = kinds, broker
        self._new_secrets, self._is_running = new_secrets, is_running
        self._statuses, self._looks, self._all = filters.additions()
        self.light_commands: set[int] = set()
        self.due: dict[int, bytes] = {}
        """The filter that each thread is to install at its next call."""
        self.searchers: dict[int, bool] = {}
        """The searches whose opens are not traced, each with whether it has entered a folder."""
        self._interrupted: dict[int, Registers] = {}
        self._searches: set[tuple[int, int]] = set()
        self._on_host: dict[tuple[int, str], bool] = {}

    def started(self, pid: int) -> None:
        """Note that a process has begun to run a program."""
        self.searchers.pop(pid, None)
        if (command := ancestry.command_of(pid)) not in self.light_commands:
            return
        argv = processes.argv(pid)
        is_search = masks.is_searcher(argv)
        # What outlives its call, or searches again and again, may be waiting for a file.
        if not self._is_running(command) or (is_search and self._is_repeated(command, argv)):
            self.due[pid] = self._all
        elif is_search:
            self.due[pid], self.searchers[pid] = self._looks, False
        elif self._names_hosts_file(command, argv, processes.directory(pid)):
            self.due[pid] = self._looks
        # The paths that a script uses are not among its arguments.
        elif argv and _INTERPRETER.fullmatch(os.path.basename(argv[0])):
            self.due[pid] = self._statuses

    def _is_repeated(self, command: int, argv: list[str]) -> bool:
        if (search := (command, hash(tuple(argv)))) in self._searches:
            return True
        if len(self._searches) > _MOST_REMEMBERED:
            self._searches.clear()
        self._searches.add(search)
        return False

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

    def before_listing(self, pid: int, folder: str) -> None:
        """Hide the new secrets before a search enters a folder, or else have its opens traced."""
        is_first, self.searchers[pid] = not self.searchers[pid], True
        is_running = self._is_running(ancestry.command_of(pid))
        if not (is_running and self._new_secrets.before_search(folder, is_first=is_first)):
            del self.searchers[pid]
            self.due[pid] = self._all

    def step(self, pid: int) -> None:
        """Go on with a thread in `due`, which has stopped before a call, or after ours."""
        try:
            if (interrupted := self._interrupted.pop(pid, None)) is None:
                self._interrupted[pid] = registers = Registers(pid)
                registers.add_filter_instead(self.due[pid])
                return
            # A process that has no room for another filter has inherited this one many times.
            has_failed = kernel.syscall_result(pid) not in (0, -errno.ENOMEM)
            interrupted.repeat_call()
            # The lesser filters are for evidence, which is not worth a process.
            if self.due.pop(pid) is self._all and has_failed:
                os.kill(pid, signal.SIGKILL)
        except OSError:  # it has gone, or its memory is closed and so no call of its can be judged
            self.forget(pid)

    def forget(self, pid: int) -> None:
        for each in (self.due, self.searchers, self._interrupted):
            each.pop(pid, None)
