"""The accepted copies in the state folder, which all of a user's processes share under one lock.

A copy is a file of two lines of JSON. The first says where the config's files lie, so that a
sandbox finds the copies within its reach without reading them all.
"""

import base64
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from twogate.config.accepted import marks
from twogate.config.accepted.copy import Copy
from twogate.config.accepted.marks import Mark, Reach
from twogate.config.files import Entry
from twogate.errors import ConfigError
from twogate.model import JsonObject
from twogate_audit.atomic import atomic_write

_VERSION = 1


class Store:
    """Use all but `has`, `is_in_use`, `generation` and `remembered` only inside `locked`."""

    def __init__(self, state: Path) -> None:
        self.folder, self.marks_folder = state / "accepted", state / "accepted" / "marks"
        self._lock = str(self.folder / "lock")
        self.marks: list[Mark] = []
        self._descriptor = -1
        self._generation: bytes | None = None
        self._copies: dict[str, Copy] = {}
        self._places: dict[str, list[str]] | None = None

    def is_in_use(self) -> bool:
        """Whether a sandbox has ever been marked here."""
        return os.access(self._lock, os.F_OK)

    def create(self) -> None:
        if not self.is_in_use():
            for folder in (self.folder.parent, self.folder, self.marks_folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            Path(self._lock).touch(mode=0o600)
            marks.sync_folder(self.folder)
            marks.sync_folder(self.folder.parent)

    def has(self, config: str) -> bool:
        return os.access(self._file(config), os.F_OK)

    def generation(self) -> bytes:
        """Return a value that changes whenever any copy does."""
        try:
            descriptor = os.open(self._lock, os.O_RDONLY)
            try:
                return os.read(descriptor, 16)
            finally:
                os.close(descriptor)
        except OSError:
            return b""

    def remembered(self, config: str) -> Copy | None:
        """Return the copy as `load` last gave it, unless any copy has changed since."""
        generation, copy = self._generation, self._copies.get(config)
        return copy if copy and self.generation() == generation else None

    @contextmanager
    def locked(self, *, with_marks: bool = True) -> Iterator[None]:
        """Keep other threads and processes out. Raises ConfigError if the store fails."""
        import fcntl

        try:
            mode = "r+b" if os.access(self._lock, os.W_OK) else "rb"
            with open(self._lock, mode, buffering=0) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._descriptor = lock.fileno()
                if (generation := lock.read(16)) != self._generation:
                    self._generation, self._copies, self._places = generation, {}, None
                if with_marks:
                    self._read_marks()
                yield
        except OSError as error:
            cause = f"the accepted copy of the config cannot be kept: {error.strerror}"
            raise ConfigError(cause, error.filename or self.folder) from error

    def _read_marks(self) -> None:
        self.marks = list(marks.found_in(self.marks_folder))
        for orphan in [mark for mark in self.marks if mark.is_orphan]:
            if orphan.is_busy:
                self.compare_within(orphan.reach)
                self.stop_sparing(self.writable_places(orphan.reach))
            os.unlink(orphan.file)
            self.marks = [mark for mark in self.marks if mark.file != orphan.file]

    def is_exposed(self, places: Iterable[str]) -> bool:
        """Whether a process of an agent's can write one of these places now."""
        return any(mark.is_busy and mark.reach.holds(p) for p in places for mark in self.marks)

    def stop_sparing(self, replaced: Collection[str]) -> None:
        """Replacing a file takes its read-only mount off in other sandboxes, for a moment."""
        for mark in self.marks:
            if not mark.is_orphan and Reach(mark.reach.spared).overlaps(replaced):
                marks.stop_sparing(mark)

    def places_within(self, reach: Reach) -> dict[str, list[str]]:
        """For each config that a sandbox could change, where its files lie."""
        if self._places is None:
            self._places = dict(self._read_places())
        return {config: at for config, at in self._places.items() if reach.overlaps(at)}

    def writable_places(self, reach: Reach) -> list[str]:
        return [at for each in self.places_within(reach).values() for at in each if reach.holds(at)]

    def _read_places(self) -> Iterator[tuple[str, list[str]]]:
        for path in self.folder.glob("?" * 64):
            # A damaged copy refuses its own config, and need not stop other projects.
            with suppress(ValueError, KeyError, TypeError), path.open("rb") as file:
                if (head := json.loads(file.readline()))["version"] == _VERSION:
                    yield head["config"], head["places"]

    def compare_within(self, reach: Reach) -> None:
        for config in self.places_within(reach):
            with suppress(DamagedError):
                self.compared(config)

    def compared(self, config: str, roots: Collection[str] = ()) -> Copy:
        """Return the copy after comparing it with the tree. It is then to cover `roots` too."""
        copy = (before := self.load(config)).duplicate()
        copy.compare(self.is_exposed)
        copy.add_roots(roots)
        copy.drop_roots([*roots, *(root for mark in self.marks for root in mark.reach.roots)])
        if copy != before:
            self.save(copy)
        self._copies[config] = copy
        return copy.duplicate()

    def load(self, config: str) -> Copy:
        if config not in self._copies:
            self._copies[config] = _decoded(config, Path(self._file(config)).read_bytes())
        return self._copies[config]

    def save(self, copy: Copy) -> None:
        self._next_generation()
        with atomic_write(Path(self._file(copy.config)), draft_name="draft") as draft:
            draft.write(_encoded(copy))
        marks.sync_folder(self.folder)

    def forget(self, config: str) -> None:
        self._next_generation()
        Path(self._file(config)).unlink(missing_ok=True)

    def _next_generation(self) -> None:
        self._generation, self._copies, self._places = os.urandom(16), {}, None
        os.pwrite(self._descriptor, self._generation, 0)

    def _file(self, config: str) -> str:
        return f"{self.folder}/{hashlib.sha256(os.fsencode(config)).hexdigest()}"


class DamagedError(ConfigError):
    """A copy cannot be read."""


@cache
def store_in(state: Path) -> Store:
    return Store(state)


def _encoded(copy: Copy) -> bytes:
    def stored(entry: Entry | None) -> JsonObject | None:
        return asdict(entry) | {"data": base64.b64encode(entry.data).decode()} if entry else None

    head = {"version": _VERSION, "config": copy.config, "places": sorted(copy.places)}
    body = {
        "roots": sorted(copy.roots),
        "accepted": {path: stored(entry) for path, entry in copy.accepted.items()},
        "waiting": {path: stored(entry) for path, entry in copy.waiting.items()},
        "gone": sorted(copy.gone),
    }
    return f"{json.dumps(head)}\n{json.dumps(body)}\n".encode()


def _decoded(config: str, content: bytes) -> Copy:
    def entry(stored: JsonObject) -> Entry:
        links, data = tuple(map(tuple, stored["links"])), base64.b64decode(stored["data"])
        return replace(Entry(**stored), links=links, data=data)

    with suppress(ValueError, KeyError, TypeError):
        head, body = map(json.loads, content.splitlines())
        if head["version"] == _VERSION:
            accepted = {path: entry(each) for path, each in body["accepted"].items()}
            waiting = {path: each and entry(each) for path, each in body["waiting"].items()}
            return Copy(config, set(body["roots"]), accepted, waiting, set(body["gone"]))
    raise DamagedError(
        "its accepted copy is damaged, or was made by a later Twogate. To see the files and "
        "accept them anew, run: twogate trust",
        config,
    )
