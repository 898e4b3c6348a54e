"""Keeps layers in the state folder: their names, their size, and their removal.

project.json            the format's version, and the workspace. Its time is the last use
users/                  a locked file for each gateway that has the overlays; see `overlays`
folders/NAME/upper      what was written to one folder. `work` and `merged` serve its overlay
folders/NAME/plain-*    the same for each cache in it, where no overlay could be mounted
folders/NAME/lower      the inode of the user's folder that `upper` was written over
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from twogate.errors import GatewayError
from twogate.isolation.paths import opened
from twogate.isolation.plan.private_folders import folder_name, remove_tree

VERSION = 1
_IDLE_LIFETIME = 30 * 24 * 3600
_DISCARDED = "discarded-"


def _root(state_dir: Path) -> Path:
    return state_dir / "private" / "layers"


def size_of(folder: Path) -> int:
    """Return the bytes that a tree takes on disk, counting a file with several names once."""
    total, waiting, seen = 0, [str(folder)], set()
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif found.st_nlink > 1:
                        if found.st_ino in seen:
                            continue
                        seen.add(found.st_ino)
                    total += found.st_blocks * 512
    return total


class LayerStore:
    """One layer on disk. Other gateways use it too, so change it only while it is `locked`."""

    def __init__(self, root: Path) -> None:
        self.root, self.folders, self.users = root, root / "folders", root / "users"
        self._project = root / "project.json"

    @classmethod
    def of(cls, state_dir: Path, workspace: str, principal: str) -> "LayerStore":
        return cls(_root(state_dir) / folder_name(workspace, principal))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        while True:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                try:
                    descriptor = stack.enter_context(opened(self.root, os.O_RDONLY))
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    if not os.path.samestat(os.fstat(descriptor), os.stat(self.root)):
                        continue
                except FileNotFoundError:  # the last holder of the lock removed it
                    continue
                yield
                return

    def create(self, workspace: str) -> None:
        if (version := self._described().get("version", VERSION)) != VERSION:
            raise GatewayError(
                f"a later Twogate made this project's layer (version {version}); "
                "upgrade, or run `twogate layer clear`"
            )
        self._project.write_text(json.dumps({"version": VERSION, "workspace": workspace}))
        self.folders.mkdir(exist_ok=True)
        self.users.mkdir(exist_ok=True)

    def _described(self) -> dict[str, object]:
        try:
            return dict(json.loads(self._project.read_text()))
        except (OSError, ValueError, TypeError):
            return {}

    @property
    def workspace(self) -> str:
        return str(self._described().get("workspace", ""))

    def last_used(self) -> float:
        try:
            return self._project.stat().st_mtime
        except OSError:
            return self.root.stat().st_mtime

    def note_use(self) -> None:
        os.utime(self._project)

    def folder(self, path: str) -> Path:
        """Return where the layer keeps what is written to one of the user's folders."""
        return self.folders / folder_name(path)

    def live_users(self) -> Iterator[Path]:
        """Yield the records of the gateways that use the layer now."""
        for record in self.users.glob("*"):
            with contextlib.suppress(FileNotFoundError), opened(record, os.O_RDONLY) as descriptor:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield record

    def discard(self, folder: Path) -> None:
        """Move a folder out of the way. A mount of it stays its only one; the next starts anew."""
        with contextlib.suppress(FileNotFoundError):
            folder.rename(self.root / f"{_DISCARDED}{os.urandom(8).hex()}")

    def remove_discarded(self) -> list[Path]:
        """Return what could not be removed. This needs no lock."""
        discarded = list(self.root.glob(f"{_DISCARDED}*"))
        for folder in discarded:
            remove_tree(folder)
        return [folder for folder in discarded if folder.exists()]

    def clear(self) -> None:
        """Remove all that was written, also from under a running gateway. Raises OSError."""
        if not self.root.exists():
            return
        with self.locked():
            for folder in self.folders.glob("*"):
                self.discard(folder)
            if left := self.remove_discarded():
                raise OSError(f"{left[0]} could not be removed")
            if not any(self.live_users()):
                remove_tree(self.root)


def all_layers(state_dir: Path) -> list[LayerStore]:
    return [LayerStore(root) for root in sorted(_root(state_dir).glob("*"))]


def layers_of(state_dir: Path, workspace: str) -> list[LayerStore]:
    """Return a project's layers: one for each principal."""
    return [layer for layer in all_layers(state_dir) if layer.workspace == workspace]


def sweep(state_dir: Path) -> None:
    """Remove the layers of projects that are gone, or that were unused for 30 days."""
    for layer in all_layers(state_dir):
        with contextlib.suppress(OSError):
            is_gone = layer.workspace and not os.path.isdir(layer.workspace)
            is_old = layer.last_used() < time.time() - _IDLE_LIFETIME
            if (is_gone or is_old) and not any(layer.live_users()):
                layer.clear()
    # Where earlier releases kept the caches of the profile `install`.
    remove_tree(state_dir / "private" / "caches")
