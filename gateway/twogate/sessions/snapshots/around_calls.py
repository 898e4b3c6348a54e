"""Takes a snapshot before and after each call that may write the workspace."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from twogate.config.settings import Profile, Settings
from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.attribution.writes import OTHER, collected
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import NamedFiles, attributed
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import BusyError, SnapshotStore, Span
from twogate.sessions.snapshots.stores import open_store
from twogate.stages import Admitted, Changes, Judged
from twogate.state.tallies import key_of

T = TypeVar("T")

_MOST_LISTED, _LONGEST_PATH = 1000, 4096
_NAME_THEIR_WRITES = {"mv", "rm", "rmdir", "mkdir", "touch", "tee", "chmod"}
# What these make has an old time, like a moved file, but its source stays where it is.
_COPIERS = {"cp", "tar", "unzip", "mkdir", "gzip", "gunzip", "bzip2", "xz"}
# Seconds after which a step goes to the thread anyway, since only those prune the store.
_LONGEST_ON_LOOP = 3600


class Snapshots:
    """A gateway's snapshots. Work runs in one thread, unless there is nothing to read."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secrets = json.dumps([settings.file and str(settings.file), settings.secrets])
        self._spans: Spans | None = None
        self._thread = ThreadPoolExecutor(1, "snapshots")
        self._lock = threading.Lock()
        self._on_loop_until = 0.0
        self._begun: dict[str, NamedFiles] = {}
        self._writing_profiles = {
            name for name, profile in settings.profiles.items() if _writes(profile, settings)
        }

    async def before(self, judged: Judged) -> None:
        """Take a snapshot if the call may write. A wrapped call waits until it is launched."""
        tool = judged.tool
        if tool.server and not judged.handover:
            # That a tool only reads is its server's claim.
            may_write = self._settings.servers[tool.server].is_local
        else:
            may_write = judged.may_change and not judged.is_wrapped
        if may_write:
            await self._begin(judged)

    async def before_wrapped(self, admitted: Admitted) -> None:
        """Take the snapshot of a wrapped call, which is about to start."""
        if admitted.may_change:
            await self._begin(admitted)

    async def _begin(self, judged: Judged) -> None:
        may_write = judged.profile in self._writing_profiles or judged.all_access.write
        if not (self._settings.session.snapshots and may_write):
            return
        span = Span(
            judged.id,
            key_of(judged.call.caller),
            os.fsencode(judged.workspace),
            time.time(),
            self._secrets,
            _targets(judged),
            prompted=judged.is_prompted and not judged.is_wrapped,
        )
        self._begun[judged.id] = _named(judged)
        collected.set([])
        if _runs_programs(judged) or not self._try_on_loop(lambda s: s.begin_in_journal(span)):
            await self._run(lambda spans, on_loop: spans.begin(span, on_loop=on_loop))

    async def after(self, admitted: Admitted, *, all_ended: bool = False) -> Changes | None:
        """Return what changed while the call ran, or None if it had no snapshot. Never raises.

        `all_ended` says that no process of this call or of an earlier one is alive. A write through
        `mmap` gives notice only when its file is closed.
        """
        # Another process may have admitted it.
        is_handed = admitted.handover is not None and admitted.workspace == self._settings.workspace
        may_have_span = admitted.id in self._begun or (
            is_handed and SnapshotStore.file(self._settings.state_dir).exists()
        )
        return await self._end(admitted, None, all_ended=all_ended) if may_have_span else None

    async def after_handlers(
        self, admitted: Admitted, changes: Changes | None, *, have_run: bool
    ) -> Changes | None:
        """Add what handlers changed, such as a formatter, so that the edit can still be undone."""
        if have_run and changes and changes.count is not None:
            changes = await self._end(admitted, changes)
        collected.set(None)
        return changes

    async def _end(
        self, admitted: Admitted, earlier: Changes | None, *, all_ended: bool = False
    ) -> Changes | None:
        """`earlier` is what was found before the handlers ran."""
        named, again = self._begun.pop(admitted.id, None), earlier is not None
        runs_programs = _runs_programs(admitted)
        # A call that its caller ran may end in a task that has run other calls' commands.
        is_observed = again or not admitted.handover or admitted.is_wrapped
        seen = (collected.get() or []) if is_observed else []
        collected.set([])  # for its handlers
        for writes in seen:
            writes.inputs = {a.facts["path"] for a in admitted.actions if a.kind == "read"}
        is_plain = not (runs_programs or again or any(writes.destroyed for writes in seen))
        is_plain &= not (named and named.absent)

        def end(spans: Spans, on_loop: bool) -> Changes | None:
            thorough = runs_programs and not (all_ended and spans.hears_of_links)
            span = spans.end(
                admitted.id, on_loop=on_loop, thorough=thorough, again=again, seen=seen, named=named
            )
            return _changes(spans.store, span) if span else earlier

        try:
            if is_plain and self._try_on_loop(lambda s: s.end_in_journal(admitted.id)):
                return Changes(0)
            return await self._run(end)
        except asyncio.CancelledError:  # the call has run, so its outcome must still be recorded
            return earlier
        except Exception as error:  # noqa: BLE001 - likewise
            log.error("no snapshot after a call, so its changes are uncertain", cause=str(error))
            self._submit(lambda spans: spans.release(admitted.id))
            return replace(earlier or Changes(None), uncertain="unfinished")

    async def withdraw(self, call: str) -> None:
        """Drop the snapshot of a call that did not run. After its `after`, this does nothing."""
        if self._begun.pop(call, None) is not None:
            withdrawn = self._submit(lambda spans: spans.withdraw(call))
            with suppress(GatewayError):
                await asyncio.shield(asyncio.wrap_future(withdrawn))

    def abandon(self, call: str) -> None:
        """End the span of a call with no outcome, so that later changes are not counted as its."""
        if self._begun.pop(call, None) is not None:
            self._submit(lambda spans: spans.end(call, thorough=True, finished=False))

    def close(self) -> None:
        """Finish the queued work and close the store."""
        self._thread.shutdown()
        if self._spans:
            self._spans.close()
            self._spans.store.close()

    def _try_on_loop(self, step: Callable[[Spans], T]) -> T | None:
        """Run a step at once. Return None if it would have to wait, or to read the workspace."""
        if self._spans and time.monotonic() < self._on_loop_until and self._lock.acquire(False):
            try:
                return step(self._spans)
            except BusyError:
                return None
            finally:
                self._lock.release()
        return None

    async def _run(self, step: Callable[[Spans, bool], T]) -> T:
        """Run a step on the event loop if it is quick, and otherwise in the thread."""
        if done := self._try_on_loop(lambda spans: (step(spans, True),)):
            return done[0]
        self._on_loop_until = time.monotonic() + _LONGEST_ON_LOOP
        return await asyncio.shield(asyncio.wrap_future(self._submit(lambda s: step(s, False))))

    def _submit(self, step: Callable[[Spans], T]) -> Future[T]:
        def run() -> T:
            with self._lock:
                if self._spans is None:
                    state_dir, workspace = self._settings.state_dir, self._settings.workspace
                    self._spans = Spans(self._settings, open_store(state_dir, bytes(workspace)))
                return step(self._spans)

        return self._thread.submit(run)


def _writes(profile: Profile, settings: Settings) -> bool:
    workspace = settings.workspace
    granted = (p.is_relative_to(workspace) or workspace.is_relative_to(p) for p in profile.write)
    return profile.writes_workspace or any(granted)


def _runs_programs(judged: Judged) -> bool:
    """Return whether it runs a program, which can write through `mmap` or a new hard link."""
    return any(action.kind in ("exec", "opaque") for action in judged.actions)


def _named(judged: Judged) -> NamedFiles:
    paths = {a.facts["path"] for a in judged.actions if a.kind in ("read", "write")}
    absent = {path for path in paths if not os.path.lexists(path)}
    return NamedFiles(sorted(paths - absent - {os.devnull}), sorted(absent))


def _targets(judged: Judged) -> str:
    """Return the paths that the call is known to write, in the form of `Span.targets`."""
    actions, inside = judged.actions, os.path.join(judged.workspace, "")
    paths = [action.facts["path"] for action in actions if action.kind == "write"]
    others = [a for a in actions if a.kind not in ("read", "write", "connect")]
    programs = {a.facts.get("program") for a in others if not a.facts.get("read_only")}
    if any(action.kind == "call" for action in others):
        paths += (value for value in judged.call.arguments.values() if isinstance(value, str))
    named = [
        path[len(inside) :].replace(os.sep, "/")
        for path in paths
        if f"{path[: len(inside)]}{os.sep}".startswith(inside) and len(path) <= _LONGEST_PATH
    ]
    if programs <= _NAME_THEIR_WRITES:
        return json.dumps(named)
    return json.dumps({"named": named, "only_copies": programs <= _COPIERS})


def _changes(store: SnapshotStore, span: Span) -> Changes:
    found = attributed(store, span)
    own = trees.without_implied_folders(change for change, why in found if why != OTHER)
    others = trees.without_implied_folders(change for change, why in found if why == OTHER)
    return Changes(
        len(own),
        tuple(change.to_json() for change in own[:_MOST_LISTED]),
        tuple(change.to_json() for change in others[:_MOST_LISTED]),
        span.uncertain if own else None,
    )
