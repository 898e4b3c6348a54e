"""Lends a workspace's layers to its sandboxes. Each principal has a layer of their own."""

import asyncio
import contextlib
import functools
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from twogate.config.settings import Settings
from twogate.isolation.inside import view
from twogate.isolation.layers import store
from twogate.isolation.layers.layer import Layer
from twogate.isolation.layers.own_code import unlink_from_cache
from twogate.isolation.layers.places import PlaceFinder, Places
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.layer_mounts import LayerMounts
from twogate.isolation.plan.layout import Mount
from twogate.isolation.plan.private_folders import folder_name
from twogate.isolation.secrets import Secrets
from twogate.threads import in_thread, to_its_end

_TIDY_EVERY, _SWEEP_EVERY = 30, 24 * 3600


class Loan(msgspec.Struct, frozen=True):
    """What a sandbox needs in order to have a layer."""

    mounts: LayerMounts = msgspec.field(default_factory=LayerMounts)
    launcher: Sequence[str] = ()
    """The words to put before bubblewrap's."""
    hold: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Keeps the layer mounted. Enter it for the life of the sandbox."""


class _Use(msgspec.Struct):
    layer: Layer
    holders: int = 0
    tidy_at: float = 0.0
    opening: asyncio.Lock = msgspec.field(default_factory=asyncio.Lock)
    notes: list[str] = msgspec.field(default_factory=list)


class Lender:
    """Opens a layer for its first sandbox, and closes it after the last."""

    def __init__(
        self, bwrap: str, settings: Settings, writable: WritableFolders, secrets: Secrets
    ) -> None:
        self._bwrap, self._most = bwrap, settings.limits.layer
        self._state, self._workspace = settings.state_dir.resolve(), str(settings.workspace)
        # A project's own environment may be huge, and is read-only where Twogate shares it.
        if not Path(sys.prefix).resolve().is_relative_to(settings.workspace):
            unlink_from_cache(Path(sys.prefix))
        self._finder = PlaceFinder(settings, writable, secrets)
        self._found = self._find()
        self._uses: dict[str, _Use] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._sweep_at = 0.0

    def _find(self) -> tuple[Places, LayerMounts]:
        places, files = self._finder.find(), {}
        (folder := self._state / "private" / "settings").mkdir(0o700, parents=True, exist_ok=True)
        for path, text in places.files.items():
            copy = folder / folder_name(self._workspace, path)
            # In place, so that a running sandbox has the new text too.
            if not copy.exists() or copy.read_bytes() != text.encode():
                copy.write_bytes(text.encode())
            files[path] = Mount(view.READ, is_folder=False, source=str(copy))
        return places, LayerMounts({}, files, places.links, self._finder.python)

    def find_anew(self, bwrap: str) -> None:
        """Take nothing more from a folder that the agent has come to write."""
        self._bwrap, self._found = bwrap, self._find()

    @contextlib.asynccontextmanager
    async def lend(self, principal: str | None) -> AsyncIterator[Loan]:
        """Lend a principal's layer while a sandbox is chosen. None gets only the settings files."""
        known = self._found[0]
        if known.variables is not self._finder.locator.values or not known.is_current():
            self._found = await in_thread(self._find)
        places, mounts = self._found
        if principal is None:
            yield Loan(mounts)
            return
        if principal not in self._uses:
            stored = store.LayerStore.of(self._state, self._workspace, principal)
            self._uses[principal] = _Use(Layer(self._bwrap, stored, self._workspace))
        use, hold = self._uses[principal], functools.partial(self._hold, principal)
        with hold():
            async with use.opening:
                if not use.layer.is_open_for(places):
                    await to_its_end(asyncio.create_task(self._open(use, places)))
                use.layer.refresh()
            self._start_chores(use)
            mounts = replace(mounts, folders=use.layer.mounts)
            yield Loan(mounts, use.layer.overlays.launcher(), hold)

    def take_notes(self, principal: str) -> tuple[str, ...]:
        """Return what the model has yet to be told of a layer that is in use."""
        if (use := self._uses.get(principal)) is None:
            return ()
        notes, use.notes = use.notes, []
        return tuple(notes)

    async def _open(self, use: _Use, places: Places) -> None:
        if emptied := await in_thread(use.layer.open, places, self._most):
            use.tidy_at = 0.0
            use.notes.append(
                f"What earlier commands put in {', '.join(emptied)} was removed, since this "
                "project's caches took more than `limits.layer`. Install it again if it is needed."
            )

    @contextlib.contextmanager
    def _hold(self, principal: str) -> Iterator[None]:
        use = self._uses[principal]
        use.holders += 1
        try:
            yield
        finally:
            use.holders -= 1
            if not use.holders:
                self._uses.pop(principal).layer.close()

    def _start_chores(self, use: _Use) -> None:
        """Walks are made beside a command, and never before it."""
        now, due = time.monotonic(), list[Callable[[], None]]()
        if now > use.tidy_at:
            use.tidy_at = now + _TIDY_EVERY
            due.append(functools.partial(use.layer.tidy, self._most))
        if now > self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY
            due.append(functools.partial(store.sweep, self._state))
        for chore in due:
            self._chores.add(task := asyncio.create_task(asyncio.to_thread(chore)))
            task.add_done_callback(self._chores.discard)

    async def aclose(self) -> None:
        await asyncio.gather(*self._chores)
