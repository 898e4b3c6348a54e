"""Shows a person what a session changed in one workspace, as masked diffs, and undoes it."""

import difflib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from twogate.config.settings import Settings
from twogate.errors import GatewayError, TwogateError
from twogate.formats.text import decode
from twogate.isolation.attribution.writes import OTHER
from twogate.masking import Kinds, masked_lines, masked_text
from twogate.model import JsonObject
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import (
    UNSURE,
    WHY_SET_ASIDE,
    attributed,
)
from twogate.sessions.snapshots.folders import restore
from twogate.sessions.snapshots.path_history import Attributed
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import UNDO, SnapshotStore, Span
from twogate.sessions.snapshots.stores import stores_with
from twogate.sessions.snapshots.trees import Change, Entry, without_implied_folders
from twogate.sessions.snapshots.undo_plan import UndoPlan, UndoRequest, make_plan
from twogate.stages import new_id

_UNSEEN = (OTHER, UNSURE)
# Matching lines takes time that grows with the square of their number.
_MOST_LINES = 50_000


class Review:
    """One session's snapshots in one workspace."""

    def __init__(self, state_dir: Path, store: SnapshotStore, last: Span) -> None:
        self.workspace, self.store, self._last = os.fsdecode(last.workspace), store, last
        # The command may run anywhere, and must leave out the same secrets as the session did.
        file, secrets = json.loads(last.secrets)
        self.config_file = Path(file) if file else None
        settings = Settings(
            Path(self.workspace), state_dir, self.config_file, secrets=tuple(secrets)
        )
        self._spans = Spans(settings, store, prunes=False)

    def spans(self) -> list[Span]:
        """Return the session's spans, oldest first."""
        own = "session = ? AND workspace = ? ORDER BY rowid"
        with self.store.writing():  # which replays the journal
            return self.store.spans(own, self._last.session, self._last.workspace)

    def end_abandoned(self) -> None:
        self._spans.end_abandoned()

    def left_out(self) -> dict[str, str]:
        """Return the paths that the newest snapshot does not hold, each with the reason."""
        entries = trees.walk(self.store.read, self._last.after or self._last.before)
        return {
            path: "excess" if entry.kind == "folder" else entry.kind
            for path, entry in entries
            if not entry.is_stored or (entry.kind == "folder" and not entry.ref)
        }

    def changes(self, spans: Sequence[Span]) -> Attributed:
        """Return each span's changes, without those that an overlapping call accounts for."""
        found = {span.id: attributed(self.store, span) for span in spans}
        own = {
            (c.path, c.after) for each in found.values() for c, why in each if why not in _UNSEEN
        }
        for span in (span for span in spans if span.overlaps):
            found[span.id] = [
                (change, why)
                for change, why in found[span.id]
                if why not in _UNSEEN or (change.path, change.after) not in own
            ]
        return found

    def has_changed(self, path: str) -> bool:
        """Return whether the session has changed anything at or below this path."""
        changes = (c for s in self.spans() for c, _ in attributed(self.store, s))
        return any(trees.within(change.path, path) for change in changes)

    def plan(self, request: UndoRequest) -> UndoPlan:
        """Plan an undo. Raises TwogateError if a call of the session is still running."""
        if any(span.after is None for span in self.spans()):
            raise TwogateError(
                "a call of this session is still running; nothing was changed. "
                "Let it end, or stop it if it is a server, and undo again"
            )
        with self._spans.temporary_snapshot(self._last.session) as root:
            changes = self.changes(request.spans)
            return make_plan(self.store, self.workspace, request, changes, root)

    def undo(self, request: UndoRequest, agreed: UndoPlan, record: Callable[[str], None]) -> str:
        """Carry out the agreed plan, and return the undo's id.

        `record` is given that id before any file changes. If the plan no longer fits the workspace,
        nothing is changed and TwogateError is raised.
        """
        last = self._last
        own = Span(UNDO + new_id(), last.session, last.workspace, time.time(), last.secrets, None)
        # A write through `mmap` since the plan may have left no notice, and not even a new time.
        self._spans.reread(step.path for step in agreed.steps)
        own = self._spans.begin(own, by_person=False)
        try:
            changes = self.changes(request.spans)
            plan = make_plan(self.store, self.workspace, request, changes, own.before)
            if plan.steps != agreed.steps:
                raise TwogateError("files changed while you were asked; nothing was changed")
            for step in agreed.steps:  # a damaged store must show before the first file changes
                if step.after and step.after.kind == "file":
                    self.store.read(step.after.ref)
            record(own.id)
        except BaseException:
            self._spans.withdraw(own.id)
            raise
        try:
            restore(self.workspace, agreed.steps, self.store.read)
        except OSError as error:
            raise GatewayError(
                f"the undo stopped part way ({error}). Undo again to go on, or add "
                f"`--to {own.id}` to take it back"
            ) from error
        finally:
            self._spans.end(own.id, thorough=True)
        return own.id

    def close(self) -> None:
        self._spans.close()


@contextmanager
def reviews(
    state_dir: Path, session: str, is_chosen: Callable[[str], bool]
) -> Iterator[list[Review]]:
    """Open a `Review` for each chosen workspace in which the session has snapshots."""
    with ExitStack() as stack:
        found = []
        for store in stores_with(state_dir, session):
            stack.enter_context(closing(store))
            (last,) = store.spans("session = ? ORDER BY rowid DESC LIMIT 1", session)
            if is_chosen(os.fsdecode(last.workspace)):
                with store.writing():  # which replays the journal
                    (last,) = store.spans("session = ? ORDER BY rowid DESC LIMIT 1", session)
                found.append(stack.enter_context(closing(Review(state_dir, store, last))))
                found[-1].end_abandoned()
        yield found


def describe_changes(
    store: SnapshotStore, changes: Sequence[tuple[Change, str | None]], kinds: Kinds
) -> JsonObject:
    """Return the diffs under `changes`, or under `others` if they may be someone else's."""
    aside = {change: why for change, why in changes if why in WHY_SET_ASIDE}
    own = without_implied_folders(change for change, _ in changes if change not in aside)
    return {
        "changes": [_patch(store, change, kinds) for change in own],
        "others": [
            _patch(store, each, kinds) | {"why": aside[each]}
            for each in without_implied_folders(aside)
        ],
    }


def _patch(store: SnapshotStore, change: Change, kinds: Kinds) -> JsonObject:
    shown = change.to_json()
    if (path := masked_text(change.path, kinds)) != change.path:
        shown |= {"path": path, "masked": True}
    for key, side in (("mode_before", change.before), ("mode_after", change.after)):
        shown[key] = f"{side.mode:04o}" if side and side.kind != "link" else None
    if change.left_out:
        return shown
    if any(s and s.kind == "file" and not store.has(s.ref) for s in (change.before, change.after)):
        return shown | {"diff": "\\ A version was removed to make room"}
    old, new = _lines(store, change.before), _lines(store, change.after)
    if old is None or new is None:
        return shown | {"binary": True}
    if old != new and max(len(old), len(new)) > _MOST_LINES:
        return shown | {"diff": f"\\ Too long to compare: {len(old):,} lines, then {len(new):,}"}
    plain = list(difflib.unified_diff(old, new))[2:]
    if (hunks := list(_masked(plain, old, new, kinds))) != plain:
        shown["masked"] = True
    ended = (h if h.endswith("\n") else f"{h}\n\\ No newline at end of file\n" for h in hunks)
    return shown | {"diff": "".join(ended).removesuffix("\n")}


def _masked(hunks: list[str], old: list[str], new: list[str], kinds: Kinds) -> Iterator[str]:
    """Mask the hunks. Each file is masked whole, since a hunk may show only part of a key."""
    sides = {"-": masked_lines("".join(old), kinds), "+": masked_lines("".join(new), kinds)}
    at: dict[str, int] = {}
    for line in hunks:
        if line.startswith("@@"):
            at = {sign: int(number) - 1 for sign, number in re.findall(r"([-+])(\d+)", line)}
            yield line
            continue
        signs = "-+" if line[0] == " " else line[0]
        texts = [line[0] + sides[sign][at[sign]] + "\n" * line.endswith("\n") for sign in signs]
        yield next((text for text in texts if text != line), line)
        at |= {sign: at[sign] + 1 for sign in signs}


def _lines(store: SnapshotStore, entry: Entry | None) -> list[str] | None:
    """Return an entry's lines, or None if it is not text."""
    if entry is None or entry.kind == "folder":
        return []
    if entry.kind == "link":
        return [f"link to {entry.ref}\n"]
    text = decode(store.read(entry.ref), "backslashreplace")
    return None if "\0" in text else re.findall(r"[^\n]*\n|[^\n]+", text)
