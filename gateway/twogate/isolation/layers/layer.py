"""One layer, as a gateway uses it: mounted, and kept in step with the user's own folders."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from twogate.diagnostics import log
from twogate.formats.text import visible
from twogate.isolation.inside import view
from twogate.isolation.layers import uppers
from twogate.isolation.layers.overlays import Overlays
from twogate.isolation.layers.places import Place, Places
from twogate.isolation.layers.store import LayerStore, size_of
from twogate.isolation.plan.layout import Mount, mount_of
from twogate.isolation.plan.private_folders import folder_name

# Files that are compared with the user's before each command. The rest wait for `tidy`.
_MOST_WATCHED = 100
_MEASURE_EVERY = 30


def _private(source: Path, overlay: str | None = None) -> Mount:
    found = source.stat()
    return Mount(view.PRIVATE, True, (found.st_dev, found.st_ino), str(source), overlay)


class Layer:
    """`open` and `tidy` are slow, and belong in a thread. The rest is for each command."""

    def __init__(self, bwrap: str, store: LayerStore, workspace: str) -> None:
        self.store, self._workspace = store, workspace
        self.overlays = Overlays(bwrap, store)
        self.mounts: dict[str, Mount] = {}
        self.failures: dict[str, str] = {}
        """Why each of the user's folders that has no overlay has none."""
        self._places: Places | None = None
        self._version: tuple[int, int] | None = None
        self._mounted: list[tuple[Place, Path]] = []
        self._watched: dict[str, list[str]] = {}
        self._measured, self._full = store.root / "measured", store.root / "full"

    def _version_on_disk(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            return (found := os.stat(self.store.folders)).st_ino, found.st_mtime_ns
        return None

    def is_open_for(self, places: Places) -> bool:
        """Return whether it was opened for these places, and nobody has cleared any of it since."""
        is_same = self._places is places and self._version == self._version_on_disk()
        return is_same and not os.access(self._full, os.F_OK)

    def open(self, places: Places, most: int) -> list[str]:
        """Make and mount the folders. Return those that were emptied for taking over `most`."""
        with self.store.locked():
            self.store.create(self._workspace)
            self.overlays.register()
            emptied = list(self._make_room(places, most))
            for place in places.folders:
                self._prepare(place)
            shown = [place for place in places.folders if place.lower is not None]
            self.failures = self.overlays.mount(shown)
            self.mounts = dict(each for one in places.folders for each in self._mounts_of(one))
            self._mounted = [
                (place, self.store.folder(place.path) / "upper")
                for place in shown
                if place.path not in self.failures
            ]
            self._places, self._version = places, self._version_on_disk()
        self._compare_all()
        return emptied

    def _prepare(self, place: Place) -> None:
        folder, was = self.store.folder(place.path), None
        with contextlib.suppress(OSError, ValueError):
            was = int((folder / "lower").read_text())
        # The user has cleared this cache. The old overlay may still be mounted somewhere.
        if was not in (None, place.lower):
            self.store.discard(folder)
        (folder / "upper").mkdir(parents=True, exist_ok=True)
        if place.lower not in (None, was):
            (folder / "work").mkdir(exist_ok=True)
            (folder / "merged").mkdir(exist_ok=True)
            if not os.listdir(folder / "upper"):
                uppers.adopt_foreign_folders(place.path, folder / "upper")
            (folder / "lower").write_text(str(place.lower))

    def _mounts_of(self, place: Place) -> Iterator[tuple[str, Mount]]:
        folder = self.store.folder(place.path)
        if place.path not in self.failures:
            overlay = None if place.lower is None else str(folder / "merged")
            yield place.path, _private(folder / "upper", overlay)
            return
        log.warning(visible(f"no overlay for {place.path}: {self.failures[place.path]}"))
        if place.path not in place.caches and (shown := mount_of(place.path, view.READ)):
            yield place.path, shown
        for cache in sorted(place.caches):
            (source := folder / f"plain-{folder_name(cache)}").mkdir(exist_ok=True)
            yield cache, _private(source)

    def _make_room(self, places: Places, most: int) -> Iterator[str]:
        """Empty the largest folders, each whole, since no toolchain expects half of a package."""
        if not self._full.exists():
            return
        self._full.unlink()
        paths = {self.store.folder(place.path): place.path for place in places.folders}
        sizes = {folder: size_of(folder) for folder in self.store.folders.iterdir()}
        for folder in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sum(sizes.values()) <= most:
                break
            self.store.discard(folder)
            del sizes[folder]
            if folder in paths:
                yield paths[folder]

    def refresh(self) -> None:
        """Let the next command find what the user has installed meanwhile."""
        for place, upper in self._mounted:
            names = (*uppers.matching(upper, place.indexes), *self._watched.get(place.path, ()))
            uppers.drop_outdated(place.path, upper, names)
        self.overlays.forget_lookups()

    def _compare_all(self) -> None:
        for place, upper in self._mounted:
            found = dict(uppers.shadows(place.path, upper))
            uppers.drop_outdated(place.path, upper, found)
            self._watched[place.path] = [name for name in found if found[name]][:_MOST_WATCHED]

    def tidy(self, most: int) -> None:
        """Do what needs a walk. If the layer takes over `most`, the next `open` makes room."""
        with contextlib.suppress(OSError):
            self.store.note_use()
            self.store.remove_discarded()
            self._compare_all()
            measured = self._measured.stat().st_mtime if self._measured.exists() else 0
            if abs(time.time() - measured) > _MEASURE_EVERY:
                self._measured.touch()
                if size_of(self.store.folders) > most:
                    self._full.touch()

    def close(self) -> None:
        self.overlays.close()
        self._places = None
