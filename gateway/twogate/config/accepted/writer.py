"""The mark of one sandbox, as its gateway keeps it."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from twogate.config.accepted import marks
from twogate.config.accepted.copy import Copy
from twogate.config.accepted.marks import Reach
from twogate.config.accepted.reading import name_of
from twogate.config.accepted.store import DamagedError, store_in
from twogate.diagnostics import log
from twogate.errors import ConfigError, GatewayError


class Writer:
    """Call `busy` before a process starts, and `idle` once none is left.

    `configs` gives those that must have an accepted copy, each with policy folders to cover.
    """

    def __init__(
        self, state: Path, reach: Reach, configs: Callable[[], Mapping[Path, Collection[str]]]
    ) -> None:
        self._store, self._reach, self._configs = store_in(state), reach, configs
        self._mark: tuple[str, int] | None = None
        self._is_busy = False
        self._pid: int | None = None
        self._versions: dict[str, object] = {}

    def busy(self, pid: int | None = None) -> None:
        """Accept the user's edits up to now, and none after. `pid` is the sandbox's process 1."""
        if not self._reach.folders or (self._is_busy and self._is_marked()):
            return
        store = self._store
        with _as_gateway_error():
            store.create()
            with store.locked():
                if self._mark is None or not self._is_marked():
                    self._release()
                    self._keep_copies()
                    self._mark = marks.make(store.marks_folder, self._reach, pid)
                store.compare_within(self._reach)
                self._versions = {at: _version(at) for at in store.writable_places(self._reach)}
                marks.set_busy(self._mark[1], True)
                self._is_busy, self._pid = True, pid

    def _is_marked(self) -> bool:
        """The user may have removed the state folder since the mark was made."""
        return self._mark is not None and os.fstat(self._mark[1]).st_nlink > 0

    def _keep_copies(self) -> None:
        store = self._store
        for config, roots in self._configs().items():
            if not store.has(name := name_of(config, store)):
                store.save(Copy.of_tree(name, roots))
            elif roots:
                with suppress(DamagedError):
                    store.compared(name, roots)

    def idle(self) -> None:
        """Let what has changed since `busy` wait. If that fails, the mark stays busy."""
        if not (self._is_busy and self._mark):
            return
        store = self._store
        try:
            with store.locked():
                store.compare_within(self._reach)
                store.stop_sparing(
                    [at for at, was in self._versions.items() if _version(at) != was]
                )
                marks.set_busy(self._mark[1], False)
                self._is_busy = False
        except ConfigError as error:
            log.error("edits of the config will wait for `twogate trust`", cause=str(error))

    def close(self) -> None:
        """Call this once the sandbox has ended. A mark that is still busy is left as an orphan."""
        if self._is_busy and (self._pid is None or marks.has_ended(self._pid)):
            self.idle()
        if self._mark and not self._is_busy:
            with suppress(ConfigError), self._store.locked(with_marks=False):
                os.unlink(self._mark[0])
        self._release()

    def _release(self) -> None:
        mark, self._mark, self._is_busy = self._mark, None, False
        if mark:
            os.close(mark[1])


def _version(path: str) -> tuple[int, int] | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


@contextmanager
def _as_gateway_error() -> Iterator[None]:
    try:
        yield
    except (ConfigError, OSError) as error:
        raise GatewayError(
            f"the folders that it can write could not be marked ({error})"
        ) from error
