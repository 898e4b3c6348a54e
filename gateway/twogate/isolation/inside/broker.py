"""Asks the gateway to make a change that a mount or a guard keeps a command from making.

git renames a file over `.git/config`, and makes and removes agents' folders. The gateway checks
such a change, and makes it on the host. The command waits meanwhile, and so does every other
change in the sandbox. A refusal needs no help from here, since the mount is still in place.
"""

import _thread
import os
from collections.abc import Callable

from . import view
from .channel import Message
from .guard import Guard

_AT_REMOVEDIR, _RENAME_NOREPLACE = 0x200, 1
_FIXED = (view.SHADOW, view.PROTECTED, view.PINNED)


class Broker:
    """The observer's end of these requests. `isolation.held.broker` is the gateway's."""

    def __init__(
        self, kinds: dict[str, str], guard: Guard, send: Callable[[Message], None]
    ) -> None:
        self._kinds, self._guard, self._send = kinds, guard, send
        self._fixed: set[str] = set()
        """What has had a mount. One may still be there after a plan has dropped it."""
        self._note_fixed()
        self._answer: Message = {}
        self._answered = _thread.allocate_lock()
        self._answered.acquire()
        self.hold_still: Callable[[], bool] = lambda: True
        """Waits until no other change is under way, and returns whether that came about."""

    def _note_fixed(self) -> None:
        for path, kind in self._kinds.copy().items():
            if kind in _FIXED:
                self._fixed.add(path)
            if kind == view.SHADOW:  # whose folder cannot be emptied
                self._fixed.add(os.path.dirname(path))

    def take_kinds(self, changed: dict[str, str | None]) -> None:
        """Take in the mounts that have come, and those that have gone. Another thread calls it."""
        for path, kind in changed.items():
            if kind is None:
                self._kinds.pop(path, None)
            else:
                self._kinds[path] = kind
        self._note_fixed()

    def _is_fixed(self, path: str) -> bool:
        return path in self._fixed or path in self._guard.states

    def change(self, call: str, arguments: tuple[int, ...], paths: list[str]) -> int | None:
        """Return the error number, or 0, if the gateway has dealt with this system call."""
        # A worktree may have to move from one mount to another, or hold a guarded link.
        is_fixed = any(map(self._is_fixed, (*paths, f"{paths[0]}/.git")))
        # A hook may go with its repository.
        if not is_fixed and view.kind_at(self._kinds, paths[0]) != view.PROTECTED:
            return None
        path = paths[-1]
        exists = os.path.lexists(path)
        if call.startswith("rename"):
            flags = arguments[4] if call == "renameat2" else 0
            is_plain = not flags or (flags == _RENAME_NOREPLACE and not exists)
            return self.ask("rename", path, paths[0]) if is_plain else None
        if call.startswith("mkdir"):
            return None if exists else self.ask("mkdir", path)
        if call in ("rmdir", "unlink", "unlinkat") and exists:
            for_folder = call == "rmdir" or (call == "unlinkat" and arguments[2] & _AT_REMOVEDIR)
            is_folder = os.path.isdir(path) and not os.path.islink(path)
            return self.ask("remove", path) if bool(for_folder) == is_folder else None
        return None

    def make_way(self, path: str) -> None:
        """Before a file is overwritten: git does that to the links of a checkout that it moves."""
        if path.endswith(("/gitdir", "/.git")) and path in self._fixed and os.path.isfile(path):
            self.ask("overwrite", path)

    def ask(self, operation: str, path: str, source: str = "") -> int | None:
        """Send one request, and take in what it changed about the sandbox's mounts."""
        # Between the making of a name and its mount, nothing else may get at it.
        if not os.path.lexists(path) and not self.hold_still():
            return None
        self._send({"type": "request", "operation": operation, "path": path, "source": source})
        self._answered.acquire()
        if (guarded := self._answer.get("guarded")) is not None:
            self._guard.keep_only(guarded)
        result: int | None = self._answer["result"]
        return result

    def links_to_secrets(self) -> tuple[list[str], list[list[int]]]:
        """Return the symbolic links with a secret's name, and the inodes of the hard ones."""
        self.ask("links", "/")
        return self._answer["symbolic"], self._answer["hard"]

    def answer(self, message: Message) -> None:
        """Hand the gateway's answer to the thread that waits for it."""
        self._answer = message
        self._answered.release()
