"""Describes a span's changes, each with its masked unified diff."""

import difflib
import re
from collections.abc import Iterator, Sequence

from twogate.formats.text import decode
from twogate.masking import masked_lines, masked_text
from twogate.model import JsonObject
from twogate.sessions.snapshots.attribution import WHY_SET_ASIDE
from twogate.sessions.snapshots.store import SnapshotStore
from twogate.sessions.snapshots.trees import Change, Entry, without_implied_folders

# Matching lines takes time that grows with the square of their number.
_MOST_LINES = 50_000


def describe_changes(
    store: SnapshotStore, changes: Sequence[tuple[Change, str | None]]
) -> JsonObject:
    """Return the diffs under `changes`, or under `others` if they may be someone else's."""
    aside = {change: why for change, why in changes if why in WHY_SET_ASIDE}
    own = without_implied_folders(change for change, _ in changes if change not in aside)
    return {
        "changes": [_patch(store, change) for change in own],
        "others": [
            _patch(store, each) | {"why": aside[each]} for each in without_implied_folders(aside)
        ],
    }


def _patch(store: SnapshotStore, change: Change) -> JsonObject:
    shown = change.to_json()
    if (path := masked_text(change.path)) != change.path:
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
    if (hunks := list(_masked(plain, old, new))) != plain:
        shown["masked"] = True
    ended = (h if h.endswith("\n") else f"{h}\n\\ No newline at end of file\n" for h in hunks)
    return shown | {"diff": "".join(ended).removesuffix("\n")}


def _masked(hunks: list[str], old: list[str], new: list[str]) -> Iterator[str]:
    """Mask the hunks. Each file is masked whole, since a hunk may show only part of a key."""
    sides = {"-": masked_lines("".join(old)), "+": masked_lines("".join(new))}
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
