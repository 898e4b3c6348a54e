"""Shares one mount of each of a layer's overlays among all gateways.

The mounts live in a namespace that no process is in. Each gateway keeps it by a descriptor, and
leaves a locked record of that, from which the next one takes its own. It ends with the last.
"""

import contextlib
import fcntl
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from twogate.isolation.inside import kernel
from twogate.isolation.layers.places import Place
from twogate.isolation.layers.store import LayerStore

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.realpath(kernel.__file__)))
_RECONFIGURE = 7
_MOUNT_WITHIN = 20


def _program(function: str) -> list[str]:
    code = f"import sys; sys.path.append({_PACKAGE_PARENT!r}); import inside.layer_mounts as m"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", f"{code}; m.{function}()"]


def _path_of(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Overlays:
    """One gateway's hold on a layer's mounts."""

    def __init__(self, bwrap: str, store: LayerStore) -> None:
        self._bwrap, self._store = bwrap, store
        self._namespaces: list[int] = []
        """The user and the mount namespace, once something is mounted."""
        self._handles: list[int] = []
        self._record: tuple[Path, int] | None = None

    def register(self) -> None:
        """Put this gateway among the layer's users. The store must be locked."""
        if self._record and self._record[0].exists():
            return
        self.close()
        for record in set(self._store.users.iterdir()) - set(self._store.live_users()):
            with contextlib.suppress(OSError):
                # The machine stopped with overlays mounted, and they sync nothing.
                if not record.name.startswith(_boot()) and record.stat().st_size:
                    for folder in self._store.folders.iterdir():
                        self._store.discard(folder)
                record.unlink()
        record = self._store.users / f"{_boot()}-{os.urandom(8).hex()}"
        self._record = record, os.open(record, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self._record[1], fcntl.LOCK_EX)

    def mount(self, places: Sequence[Place]) -> dict[str, str]:
        """Mount these overlays. Return why, for each that failed. The store must be locked."""
        earlier, self._handles = self._handles, []
        for handle in earlier:
            os.close(handle)
        try:
            return self._mount(places) if places else {}
        except (OSError, subprocess.TimeoutExpired) as error:
            return {place.path: str(error) for place in places}

    def _mount(self, places: Sequence[Place]) -> dict[str, str]:
        assert self._record is not None
        with contextlib.ExitStack() as stack:
            namespaces = self._namespaces or self._join(stack)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            request = {
                "bwrap": self._bwrap,
                "namespaces": namespaces,
                "overlays": [(p.path, p.lower, str(self._store.folder(p.path))) for p in places],
                "reply": theirs.fileno(),
            }
            done = subprocess.run(
                _program("mount"),
                input=json.dumps(request).encode(),
                capture_output=True,
                pass_fds=(theirs.fileno(), *namespaces),
                env={},
                timeout=_MOUNT_WITHIN,
                check=False,
            )
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            received = socket.recv_fds(ours, 1, len(places) + 2)[1]
            for descriptor in received:
                os.set_inheritable(descriptor, False)
            self._handles = received[2:]
            if self._namespaces:
                for descriptor in received[:2]:
                    os.close(descriptor)
            else:
                self._namespaces = received[:2]
                held = {_path_of(n): os.fstat(n).st_ino for n in received[:2]}
                os.write(self._record[1], json.dumps(held).encode())
        return dict(json.loads(done.stdout))

    def _join(self, stack: contextlib.ExitStack) -> list[int]:
        """Return the namespaces that another gateway holds, if one does."""
        for record in self._store.live_users():
            with contextlib.suppress(OSError, ValueError):
                opened = []
                for path, inode in json.loads(record.read_text()).items():
                    # In another container, that number is some other process's.
                    if os.stat(path).st_ino == inode:
                        opened.append(os.open(path, os.O_RDONLY))
                        stack.callback(os.close, opened[-1])
                if len(opened) == len(("user", "mount")):
                    return opened
        if any(record.stat().st_size for record in self._store.live_users()):
            raise OSError("they are mounted by a gateway that this one cannot see")
        return []

    def launcher(self) -> list[str]:
        """Return the words to put before bubblewrap's. They hold until this is closed."""
        held = [_path_of(descriptor) for descriptor in self._namespaces]
        return [*_program("launch"), *held, str(self._store.folders)] if held else []

    def forget_lookups(self) -> None:
        """Have the overlays look again: they remember a missing name, even once the user makes it.

        A remount drops all that no process has open. It changes nothing in a sandbox's mounts.
        """
        for handle in self._handles:
            with contextlib.suppress(OSError):
                kernel.syscall("fsconfig", handle, _RECONFIGURE, 0, 0, 0)

    def close(self) -> None:
        for descriptor in (*self._handles, *self._namespaces):
            os.close(descriptor)
        self._handles, self._namespaces = [], []
        if self._record:
            self._record[0].unlink(missing_ok=True)
            os.close(self._record[1])
            self._record = None
