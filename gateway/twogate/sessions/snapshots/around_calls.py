"""The pipeline's side: a snapshot before and after each call that may write the workspace."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import structlog

from twogate.config.settings import Profile, Settings
from twogate.errors import GatewayError
from twogate.isolation.attribution.writes import OTHER, collected
from twogate.model import Action, JsonObject
from twogate.permission.gate import Judgement
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import attributed
from twogate.sessions.snapshots.moved_in import Named
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import BusyError, Span, Store
from twogate.sessions.snapshots.stores import open_store
from twogate.state import Attempt
from twogate.state.tallies import key_of

T = TypeVar("T")
log = structlog.get_logger()

_MOST_LISTED, _LONGEST_PATH = 1000, 4096
_NAME_THEIR_WRITES = {"mv", "rm", "rmdir", "mkdir", "touch", "tee", "chmod"}
# What these make has an old time, like a moved file, but its source stays where it is.
_COPIERS = {"cp", "tar", "unzip", "mkdir", "gzip", "gunzip", "bzip2", "xz"}
# Only a step that is not hurried prunes the store.
_LONGEST_HURRY = 3600


class Snapshots:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secrets = json.dumps([settings.file and str(settings.file), settings.secrets])
        self._spans: Spans | None = None
        self._thread = ThreadPoolExecutor(1, "snapshots")
        self._lock = threading.Lock()
        self._hurry_until = 0.0
        self._begun: dict[str, Named] = {}
        self._writing_profiles = {
            name for name, profile in settings.profiles.items() if _writes(profile, settings)
        }

    async def before(self, attempt: Attempt, judged: Judgement | None = None) -> None:
        """A wrapped call takes its snapshot when it is launched, and then has no `judged`."""
        if not self._is_due(attempt, judged):
            return
        handover = attempt.handover
        span = Span(
            attempt.id,
            key_of(attempt.call.caller),
            os.fsencode(attempt.workspace),
            time.time(),
            self._secrets,
            _targets(attempt),
            prompted=bool(handover and handover.prompted and not handover.wrapped),
        )
        self._begun[attempt.id] = _named(attempt)
        collected.set([])
        if _runs_programs(attempt) or not self._at_once(lambda spans: spans.begin_quietly(span)):
            await self._do(lambda spans, hurried: spans.begin(span, hurried=hurried))

    async def after(self, attempt: Attempt) -> Attempt:
        """The attempt, with what it changed noted for its outcome."""
        return await self._end(attempt, again=False) if self._may_have_span(attempt) else attempt

    async def after_handlers(self, attempt: Attempt) -> Attempt:
        """What a formatter made of an edit is the call's too, or it could not be undone."""
        is_due = "changed" in attempt.marks and "handlers" in attempt.marks
        attempt = await self._end(attempt, again=True) if is_due else attempt
        collected.set(None)
        return attempt

    async def _end(self, attempt: Attempt, *, again: bool) -> Attempt:
        named = self._begun.pop(attempt.id, None)
        # A call that its caller ran may end in a task that has run other calls' commands.
        handover, thorough = attempt.handover, _runs_programs(attempt)
        seen = (collected.get() or []) if again or not handover or handover.wrapped else []
        collected.set([])  # for its handlers
        for writes in seen:
            writes.inputs = {a.facts["path"] for a in _actions(attempt) if a.kind == "read"}
        is_plain = not (thorough or again or any(writes.destroyed for writes in seen))
        is_plain &= not (named and named.absent)

        def end(spans: Spans, hurried: bool) -> Attempt:
            span = spans.end(
                attempt.id, hurried=hurried, thorough=thorough, again=again, seen=seen, named=named
            )
            return attempt.noting(*_noted(spans.store, span)) if span else attempt

        try:
            if is_plain and self._at_once(lambda s: s.end_quietly(attempt.id)):
                return attempt.noting({"changed": 0}, {"changes": []})
            return await self._do(end)
        except asyncio.CancelledError:  # the call has run, so its outcome must still be recorded
            return attempt
        except Exception as error:  # noqa: BLE001 - likewise
            log.error("no snapshot after a call, so its changes are uncertain", cause=str(error))
            self._submit(lambda spans: spans.release(attempt.id))
            return attempt.noting({}, {"changes_uncertain": "unfinished"})

    async def withdraw(self, attempt: Attempt) -> None:
        """For a call that did not run. Once it has had its `after`, this does nothing."""
        if attempt.id in self._begun:
            del self._begun[attempt.id]
            withdrawn = self._submit(lambda spans: spans.withdraw(attempt.id))
            with suppress(GatewayError):
                await asyncio.shield(asyncio.wrap_future(withdrawn))

    def abandon(self, attempt: Attempt) -> None:
        """No outcome is expected, so what changes from now on is not the call's."""
        if attempt.id in self._begun:
            del self._begun[attempt.id]
            self._submit(lambda spans: spans.end(attempt.id, thorough=True, finished=False))

    def close(self) -> None:
        self._thread.shutdown()
        if self._spans:
            self._spans.close()
            self._spans.store.close()

    def _is_due(self, attempt: Attempt, judged: Judgement | None) -> bool:
        settings, handover = self._settings, attempt.handover
        if not settings.session.snapshots or (judged and handover and handover.wrapped):
            return False
        if attempt.profile not in self._writing_profiles:
            return False
        if judged is None:
            return any(
                a.kind not in ("read", "connect") and not a.facts.get("read_only")
                for a in _actions(attempt)
            )
        if judged.tool.server and not handover:
            # That a tool only reads is its server's claim.
            return settings.servers[judged.tool.server].is_local
        return judged.may_change

    def _may_have_span(self, attempt: Attempt) -> bool:
        if attempt.id in self._begun:
            return True
        # Another process may have admitted it.
        is_ours = attempt.handover is not None and attempt.workspace == self._settings.workspace
        return is_ours and Store.file(self._settings.state_dir).exists()

    def _at_once(self, step: Callable[[Spans], T]) -> T | None:
        """With nothing to read, a step takes less time than a thread takes to wake."""
        if self._spans and time.monotonic() < self._hurry_until and self._lock.acquire(False):
            try:
                return step(self._spans)
            except BusyError:
                return None
            finally:
                self._lock.release()
        return None

    async def _do(self, step: Callable[[Spans, bool], T]) -> T:
        if done := self._at_once(lambda spans: (step(spans, True),)):
            return done[0]
        self._hurry_until = time.monotonic() + _LONGEST_HURRY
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


def _actions(attempt: Attempt) -> list[Action]:
    return [ruling.action for ruling in attempt.verdict.rulings] if attempt.verdict else []


def _runs_programs(attempt: Attempt) -> bool:
    """A program can write where inotify does not see, as through a hard link that it removes."""
    return any(action.kind in ("exec", "opaque") for action in _actions(attempt))


def _named(attempt: Attempt) -> Named:
    paths = {a.facts["path"] for a in _actions(attempt) if a.kind in ("read", "write")}
    absent = {path for path in paths if not os.path.lexists(path)}
    return Named(sorted(paths - absent - {os.devnull}), sorted(absent))


def _targets(attempt: Attempt) -> str:
    """What is known of the paths that it writes, for when no observer tells. See `Span.targets`."""
    actions, inside = _actions(attempt), os.path.join(attempt.workspace, "")
    paths = [action.facts["path"] for action in actions if action.kind == "write"]
    others = [a for a in actions if a.kind not in ("read", "write", "connect")]
    programs = {a.facts.get("program") for a in others if not a.facts.get("read_only")}
    if any(action.kind == "call" for action in others):
        paths += (value for value in attempt.call.arguments.values() if isinstance(value, str))
    named = [
        path[len(inside) :].replace(os.sep, "/")
        for path in paths
        if f"{path[: len(inside)]}{os.sep}".startswith(inside) and len(path) <= _LONGEST_PATH
    ]
    if programs <= _NAME_THEIR_WRITES:
        return json.dumps(named)
    return json.dumps({"named": named, "only_copies": programs <= _COPIERS})


def _noted(store: Store, span: Span) -> tuple[JsonObject, JsonObject]:
    found = attributed(store, span)
    changes = trees.worth_telling(change for change, why in found if why != OTHER)
    details: JsonObject = {"changes": [change.to_json() for change in changes[:_MOST_LISTED]]}
    if others := trees.worth_telling(change for change, why in found if why == OTHER):
        details["changes_by_others"] = [change.to_json() for change in others[:_MOST_LISTED]]
    if changes and span.uncertain:
        details["changes_uncertain"] = span.uncertain
    return {"changed": len(changes)}, details
