"""Decides which system calls on files are reported, and which are refused."""

import errno
import os
import struct
from collections.abc import Callable, Mapping

from . import kernel, masks, processes, view
from .broker import Broker
from .changes import ChangesByCommand
from .copy_up import CopyUp
from .filters import WRITING
from .guard import COVERED, Guard
from .installations import Installations
from .new_secrets import NewSecrets
from .replaced import EXCLUSIVE, Replaced
from .syscalls import (
    ALTER_AT,
    ALTER_OPEN_FILE,
    CHANGES,
    GLANCES,
    LINK_SOURCES,
    LOOKUPS,
    OPENS,
    PathArgument,
)
from .target import Target

Report = Callable[[int, str, str, int], None]
"""Takes the thread, the operation, its target and the error number, or 0."""
AfterCall = Callable[[int], None]
"""Takes what the call returned."""

_FLAGS_ARGUMENT = {"newfstatat": 3, "statx": 2}
_AT_SYMLINK_NOFOLLOW, _INT = 0x100, 0xFFFFFFFF
_CWD = kernel.AT_FDCWD & _INT
# grep opens every file of a tree with these flags, which no loader uses.
_SEARCHING = os.O_NOCTTY | os.O_NOFOLLOW
_OWN_PATHS = {"/proc/self/": "", "/dev/fd/": "fd/", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2"}
_AS_ON_HOST = (*view.SHOWN, view.OWN, view.SHADOW)
_REFUSALS = (errno.ENOENT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EBUSY, errno.EXDEV)

# For reading a program's header.
_MOST_NESTED, _HEAD, _LONGEST_PATH = 6, 256, 4096
_ELF_64_LITTLE, _PT_INTERP, _MOST_SEGMENTS = b"\x7fELF\x02\x01", 3, 64


def _interpreter_of(file: int) -> bytes:
    head = os.pread(file, _HEAD, 0)
    if head.startswith(b"#!"):
        return head[2:].partition(b"\n")[0].replace(b"\t", b" ").lstrip(b" ").partition(b" ")[0]
    if head.startswith(_ELF_64_LITTLE):
        table, size, count = struct.unpack_from("<Q14xHH", head, 32)
        for number in range(min(count, _MOST_SEGMENTS)):
            kind, offset = struct.unpack("<I4xQ", os.pread(file, 16, table + number * size))
            if kind == _PT_INTERP:
                return os.pread(file, _LONGEST_PATH, offset)
    return b""


def _missing_interpreter(program: str, cwd: str) -> str | None:
    """Return the interpreter or loader that a program needs, if it does not exist.

    The kernel opens it directly, so no traced call names it.
    """
    for _ in range(_MOST_NESTED):
        # The command may have put a pipe or a terminal in the program's place by now.
        file = os.open(program, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            name = _interpreter_of(file).partition(b"\0")[0]
        except (struct.error, OverflowError):
            return None
        finally:
            os.close(file)
        if not name:
            return None
        program = os.path.join(cwd, os.fsdecode(name))
        if not os.path.exists(program):
            return program
    return None


def _opened(pid: int, argument: int) -> str:
    """Return the link in /proc for a descriptor."""
    descriptor = argument & _INT
    return f"/proc/{pid}/cwd" if descriptor == _CWD else f"/proc/{pid}/fd/{descriptor}"


def path_of(pid: int, arguments: tuple[int, ...], where: PathArgument) -> str:
    return _absolute(pid, arguments, where, kernel.read_path(pid, arguments[where[1]]))


def _absolute(pid: int, arguments: tuple[int, ...], where: PathArgument, path: str) -> str:
    if path.startswith("/"):
        return path
    start = kernel.AT_FDCWD if where[0] is None else arguments[where[0]]
    return f"{os.readlink(_opened(pid, start)).rstrip('/')}/{path}"


def _both(first: AfterCall | None, second: AfterCall | None) -> AfterCall | None:
    if not (first and second):
        return first or second

    def after(result: int) -> None:
        first(result)
        second(result)

    return after


def _kind_of_lookup(name: str, arguments: tuple[int, ...]) -> str:
    flags = arguments[_FLAGS_ARGUMENT[name]] if name in _FLAGS_ARGUMENT else 0
    return "glance" if name in GLANCES or flags & _AT_SYMLINK_NOFOLLOW else "look"


def _resolve_folder(folder: str) -> str:
    try:
        return kernel.real_path(folder)
    except OSError:
        return os.path.realpath(folder)


def _resolve_missing(path: str) -> str:
    """Do what `os.path.realpath` does, more quickly, for a path that does not exist."""
    folder, below = path, ""
    while True:
        folder, _, name = folder.rpartition("/")
        if name in ("", ".", ".."):
            return os.path.realpath(path)
        if os.access(folder or "/", os.F_OK):
            break
        below = f"/{name}{below}"
    first = f"{_resolve_folder(folder or '/').rstrip('/')}/{name}"
    is_dangling = os.access(first, os.F_OK, follow_symlinks=False)
    return os.path.realpath(path) if is_dangling else first + below


def _resolve_parent(path: str) -> str:
    folder, name = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(_resolve_folder(folder), name))


def _as_seen_by(pid: int, path: str) -> str:
    """Some paths differ for each process."""
    if not path.startswith(("/proc/", "/dev/")):
        return path
    for name, meaning in _OWN_PATHS.items():
        if path.startswith(name):
            path = f"/proc/{pid}/{meaning}{path[len(name) :]}"
    return path


def _resolve_for(pid: int, operation: str, path: str) -> str:
    """Return the real path that a change will affect."""
    path = _as_seen_by(pid, path)
    folder, _, name = path.rpartition("/")
    if name in ("", ".", ".."):
        return _resolve_parent(path)
    real = f"{_resolve_folder(folder or '/').rstrip('/')}/{name}"
    # Asking first is quicker than the error for a new file.
    may_lead_on = operation in ("write", "alter") and os.access(
        real, os.F_OK, follow_symlinks=False
    )
    return os.path.realpath(real) if may_lead_on and os.path.islink(real) else real


def _changed_by(
    pid: int, name: str, arguments: tuple[int, ...]
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return what a call does to each path, as it is named and once more with real paths."""
    changed, names = [], []
    for where, operation in CHANGES[name].items():
        named = kernel.read_path(pid, arguments[where[1]])
        path = _absolute(pid, arguments, where, named)
        # The kernel has given the real path of the folder.
        is_real = operation != "alter" and "/" not in named and named not in ("", ".", "..")
        changed.append((operation, path))
        names.append((operation, path if is_real else _resolve_for(pid, operation, path)))
    return changed, names


class FileCalls:
    """Inspects the file calls of traced threads.

    It reports a "read" or "list" for an open, a "look" for a stat that follows links, a "glance"
    for one that does not, a "run" for a missing interpreter, and the changes in `syscalls.CHANGES`.
    """

    def __init__(
        self,
        kinds: Mapping[str, str],
        guard: Guard,
        broker: Broker,
        report: Report,
        changes: ChangesByCommand,
        new_secrets: NewSecrets,
        admit: Callable[[int], None],
    ) -> None:
        """`admit` takes a thread that may open the mask."""
        self._admit = admit
        self.installations: Installations | None = None
        """Set under a FUSE root."""
        self._broker, self._new_secrets = broker, new_secrets
        self._kinds, self._guard, self._report, self._changes = kinds, guard, report, changes
        self._copy_up = CopyUp(kinds)
        self._caching, self._replaced = 0, Replaced(kinds)
        self._mask = os.stat(masks.MASK)
        # Folders that stand in for the host's: listing one works, and shows next to nothing.
        empty = (path for path, kind in kinds.items() if kind in (view.ABSENT, view.SECRET))
        self._stand_ins = {os.stat(path).st_dev for path in ("/", *empty) if os.path.isdir(path)}

    def enter(self, pid: int, name: str, arguments: tuple[int, ...]) -> AfterCall | None:
        """Inspect a call before it is made. Return what to do with its result, if that matters."""
        if name in LOOKUPS:
            return self._look_up(pid, name, arguments)
        if name in OPENS:
            return self._open(pid, name, arguments)
        if name in ALTER_OPEN_FILE or (
            name in ALTER_AT and not (arguments[1] and kernel.read_path(pid, arguments[1]))
        ):
            if not self._copy_up.may_alter(_opened(pid, arguments[0])):
                kernel.fail_syscall(pid, errno.EPERM)
            return None
        changed, names = _changed_by(pid, name, arguments)
        if name in LINK_SOURCES:
            source = path_of(pid, arguments, LINK_SOURCES[name]).rstrip("/")
            self._new_secrets.before_link(_as_seen_by(pid, source))
        elif names[0][0] == "remove":
            self._new_secrets.before_removal(names[0][1])
        if (error := self._broker.change(name, arguments, [path for _, path in names])) is not None:
            if not error:  # or else git must still be able to remove its lock
                self._replaced.forget(names[0][1])
            kernel.fail_syscall(pid, error)
            return None
        for operation, real in names:
            if error := self._replaced.refusal(operation, real):
                return self._refuse(pid, operation, real, error)
        return self._change(pid, changed, names)

    def look_back(self, pid: int, name: str, arguments: tuple[int, ...], result: int) -> bool:
        """Inspect an untraced call that the FUSE root has failed. Return whether to repeat it."""
        if name in LOOKUPS:
            operation, path = (
                _kind_of_lookup(name, arguments),
                path_of(pid, arguments, LOOKUPS[name]),
            )
        elif name in ("open", "openat"):
            flags, path = arguments[OPENS[name][1] + 1], path_of(pid, arguments, OPENS[name])
            operation = "glance" if flags & os.O_PATH else "read"
        else:
            return False
        path = _as_seen_by(pid, path)
        if result == -errno.EACCES and operation == "read":
            if self._passes_mask(pid, real := os.path.realpath(path)):
                return True
            self._report(pid, operation, real, errno.EACCES)
        elif result == -errno.ENOENT and (report := self._missing(pid, operation, path)):
            report(result)
        return False

    def _look_up(self, pid: int, name: str, arguments: tuple[int, ...]) -> AfterCall | None:
        where = LOOKUPS[name]
        named = kernel.read_path(pid, arguments[where[1]])
        if name == "execve":
            return self._run(pid, _absolute(pid, arguments, where, named))
        if self.installations and self.installations.has(named):
            return None
        path = _absolute(pid, arguments, where, named)
        return self._look(pid, _kind_of_lookup(name, arguments), path)

    def _run(self, pid: int, path: str) -> AfterCall | None:
        if not os.path.lexists(path):
            return self._missing(pid, "look", path)

        def after(result: int) -> None:
            if result == -errno.ENOENT:
                cwd = processes.directory(pid)
                needed = _missing_interpreter(path, cwd) if os.path.exists(path) else path
                if needed and (report := self._missing(pid, "run", needed)):
                    report(result)

        return after

    def _open(self, pid: int, name: str, arguments: tuple[int, ...]) -> AfterCall | None:
        where = OPENS[name]
        named = kernel.read_path(pid, arguments[where[1]])
        flags = os.O_CREAT if name == "creat" else arguments[where[1] + 1]
        if name == "openat" and not flags & WRITING:
            if flags & (os.O_CLOEXEC | _SEARCHING) == _SEARCHING and arguments[0] & _INT != _CWD:
                if self._new_secrets.is_ruled_out(named):
                    return None
            elif self.installations and self.installations.may_read(named):
                return None
        path = _absolute(pid, arguments, where, named)
        if name == "openat2":
            flags = int.from_bytes(kernel.read_bytes(pid, flags, 8), "little")
        target = Target(_as_seen_by(pid, path))
        check = self._new_secrets.before_open(pid, target)
        if flags & WRITING:
            return _both(check, self._open_to_write(pid, name, arguments, target, flags))
        operation = "glance" if flags & os.O_PATH else "read"
        if target.found:
            return _both(
                check, None if flags & os.O_PATH else self._read(pid, target.path, target.found)
            )
        if target.is_real and view.kind_at(self._kinds, path) in _AS_ON_HOST:
            return check
        return _both(check, self._look(pid, operation, path))

    def _open_to_write(
        self, pid: int, name: str, arguments: tuple[int, ...], target: Target, flags: int
    ) -> AfterCall | None:
        path = target.path
        if target.found and os.path.samestat(target.found, self._mask):
            return self._refuse(pid, "write", os.path.realpath(path), errno.EACCES)
        overwrites = name == "creat" or flags & os.O_TRUNC
        how = "overwrite" if overwrites else "write" if flags & os.O_ACCMODE else "alter"
        real = path if target.is_real else _resolve_for(pid, "write", path)
        if overwrites:
            self._broker.make_way(real)
        is_new = flags & os.O_CREAT and real in self._guard.states and not os.path.lexists(real)
        if is_new and self._broker.ask("create", real) == 0 and name in ("open", "openat"):
            # The gateway has made the file, and the command is to take it for its own.
            kernel.set_argument(pid, OPENS[name][1] + 1, flags & ~os.O_EXCL & _INT)
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL and name != "openat2"
        if error := self._replaced.refusal(EXCLUSIVE if is_exclusive else "write", real):
            return self._refuse(pid, "write", real, error)
        return self._change(pid, [("write", path)], [(how, real)])

    def _look(self, pid: int, operation: str, path: str) -> AfterCall | None:
        try:
            os.stat(path)
        except FileNotFoundError:
            return self._missing(pid, operation, path)
        return None

    def _read(self, pid: int, path: str, found: os.stat_result) -> AfterCall | None:
        if os.path.samestat(found, self._mask):
            if self._passes_mask(pid, real := os.path.realpath(path)):
                return None
            return self._refuse(pid, "read", real, errno.EACCES)
        if found.st_dev in self._stand_ins:
            self._report(pid, "list", os.path.realpath(path), 0)
        return None

    def _passes_mask(self, pid: int, path: str) -> bool:
        argv = processes.argv(pid)
        if masks.is_packing(argv):
            self._report(pid, "read", path, 0)
        elif not masks.is_searching(argv, processes.directory(pid), path):
            return False
        self._admit(pid)
        return True

    def _missing(self, pid: int, operation: str, path: str) -> AfterCall | None:
        if path.startswith("/proc/"):
            return None
        real = _resolve_missing(path)
        if view.kind_at(self._kinds, real) in _AS_ON_HOST:
            return None

        def after(result: int) -> None:
            if result < 0:
                self._report(pid, operation, real, -result)

        return after

    def _change(
        self, pid: int, changed: list[tuple[str, str]], names: list[tuple[str, str]]
    ) -> AfterCall | None:
        """Inspect a call that changes paths. `names` has them resolved, with what an open does."""
        for operation, path in changed:
            if guarded := self._guarded_name(operation, path):
                return self._refuse(pid, operation, guarded, errno.EROFS)
        # A file's mask may have come off since the kinds were sent.
        changed_path = names[-1][1]
        if self._kinds.get(changed_path) == view.SECRET:
            changed_path = os.path.dirname(changed_path)
        on_host = view.kind_at(self._kinds, changed_path) in view.WRITABLE
        ended = self._changes.begin(pid, names) if on_host else None
        if not self._copy_up.before(_as_seen_by(pid, changed[0][1]), *names[0]):
            if ended:
                ended(-errno.EACCES)
            kernel.fail_syscall(pid, errno.EACCES)
            return None

        def after(result: int) -> None:
            result = self._copy_up.after(pid, names, result)
            if ended:
                ended(result)
            if result >= 0:
                self._replaced.note_changed(names[-1][1])
                self._new_secrets.note_changed(*names[-1])
                for operation, path in () if on_host else changed:
                    self._note_private(pid, operation, os.path.normpath(path))
                return
            for operation, path in changed:
                if -result in _REFUSALS and not self._is_more_bytecode(pid, path):
                    follows = operation in ("write", "alter")
                    real = os.path.realpath(path) if follows else _resolve_parent(path)
                    self._report(pid, operation, real, -result)

        return after

    def _is_more_bytecode(self, pid: int, path: str) -> bool:
        """Return whether this repeats a refused write of bytecode, which is reported only once."""
        if "/__pycache__" not in path or view.kind_at(self._kinds, path) != view.READ:
            return False
        earlier, self._caching = self._caching, pid
        return earlier == pid

    def _guarded_name(self, operation: str, path: str) -> str | None:
        """Return the guarded name that an operation on this path would change, if any."""
        if path.rstrip("/").rpartition("/")[2] not in self._guard.names:
            return None
        real = _resolve_parent(path)
        return real if real in self._guard.states and self._would_change(operation, real) else None

    def _would_change(self, operation: str, path: str) -> bool:
        if self._guard.states[path] == COVERED:  # so the mount decides
            return False
        if os.path.lexists(path):
            return operation != "mkdir"
        return operation not in ("remove", "alter")

    def _note_private(self, pid: int, operation: str, path: str) -> None:
        if operation not in ("remove", "alter") and view.kind_at(self._kinds, path) == view.PRIVATE:
            self._report(pid, operation, path, 0)

    def _refuse(self, pid: int, operation: str, path: str, error: int) -> AfterCall | None:
        kernel.fail_syscall(pid, error)
        self._report(pid, operation, path, error)
        return None
