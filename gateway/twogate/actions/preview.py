"""Shows what an edit would change, as a diff for the person who must approve it."""

import difflib
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from twogate.isolation.git import READ_FLAGS
from twogate.masking import MASK, masked_lines
from twogate.model import Action, JsonObject

# difflib is quadratic. The reviewer sees the whole arguments in any case.
_LARGEST, _MOST_LINES, _MOST_FILES = 1 << 20, 5000, 20
_REPLACEMENTS = (("old_text", "new_text"), ("old_string", "new_string"), ("oldText", "newText"))
_WHOLE_FILE = re.compile(r"^\*\*\* (?:Add|Delete) File: (.+)\n((?:\+.*\n)*)", re.M)


def edit_diff(arguments: JsonObject, actions: Sequence[Action]) -> str | None:
    """Return the diff for a file tool of Twogate, an agent or server-filesystem, or else None."""
    writes = [action.facts for action in actions if action.kind == "write"]
    if any(action.kind in ("exec", "opaque") for action in actions):
        return None
    if isinstance(patch := arguments.get("command"), str) and "*** Begin Patch" in patch:
        return _patch_diff(patch, writes)
    if len(writes) != 1:
        return None
    path, current = writes[0]["path"], _current(writes[0])
    if isinstance(content := arguments.get("content"), str):
        return None if current is None else _diff(path, current, content)
    changes = list(replacements(arguments))
    if not changes:
        return None
    edited = current
    for old, new, everywhere in changes:
        fits = edited is not None and old and (edited.count(old) == 1 or everywhere)
        edited = edited.replace(old, new) if edited and fits else None
    if current and edited is not None and (whole := _diff(path, current, edited)):
        return whole
    parts = (_diff(f"{path} (in part)", f"{old}\n", f"{new}\n") for old, new, _ in changes)
    return "".join(filter(None, parts)) or None


def _patch_diff(patch: str, writes: Sequence[Mapping[str, Any]]) -> str | None:
    """Return Codex's patch with the text of each file that it replaces or deletes, if any."""

    def shown(section: re.Match[str]) -> str:
        ending = os.path.join(os.sep, os.path.normpath(section[1].strip()))
        fitting = [write for write in writes if write["path"].endswith(ending)]
        if len(fitting) != 1 or not (current := _current(fitting[0])):
            return section[0]
        return _diff(fitting[0]["path"], current, re.sub(r"(?m)^\+", "", section[2])) or section[0]

    diff = _WHOLE_FILE.sub(shown, patch, _MOST_FILES)
    return None if diff == patch else f"{diff.rstrip()}\n"


def replacements(arguments: JsonObject) -> Iterator[tuple[str, str, bool]]:
    edits = arguments.get("edits")
    for edit in edits if isinstance(edits, list) else [arguments]:
        for old, new in _REPLACEMENTS if isinstance(edit, dict) else ():
            if isinstance(edit.get(old), str) and isinstance(edit.get(new), str):
                everywhere = bool(edit.get("replace_all") or edit.get("allow_multiple"))
                yield edit[old], edit[new], everywhere


def _current(write: Mapping[str, Any]) -> str | None:
    """Return the file's text only if the agent could read it, since the diff goes in the log."""
    path = write["path"]
    if not os.path.lexists(path):
        return ""
    if write["secret"] or not write["in_workspace"]:
        return None
    with suppress(OSError, UnicodeDecodeError), open(os.open(path, READ_FLAGS), "rb") as file:
        found = os.fstat(file.fileno())
        unmoved = os.path.realpath(path) == path and os.path.samestat(found, os.lstat(path))
        if unmoved and stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST:
            return file.read().decode()
    return None


def _diff(path: str, before: str, after: str) -> str | None:
    old, new = _lines(before), _lines(after)
    if max(len(old), len(new)) > _MOST_LINES or len(after) > _LARGEST:
        return None
    # A line break in a name must not pass for a line of the diff.
    name = path if path.isprintable() else ascii(path)
    lines = difflib.unified_diff(old, new, name if before else "/dev/null", name)
    # A line of a longer secret cannot be recognised in a diff, so whole files are masked.
    hidden = {
        real: shown
        for text in (before, after)
        for real, shown in zip(text.split("\n"), masked_lines(text), strict=True)
        if real.strip() and real != shown and MASK.search(shown)
    }
    lines = (_shown(line, hidden) for line in lines)
    ending = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + ending for line in lines) or None


def _shown(line: str, hidden: Mapping[str, str]) -> str:
    text, end, _ = line[1:].partition("\n")
    return line[0] + hidden.get(text, text) + end


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])
