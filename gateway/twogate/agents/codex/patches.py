"""Finds the files that one of Codex's patches would touch."""

import os
import re
from collections.abc import Iterator

from twogate.actions.files import Paths
from twogate.model import Action

# What Codex trims from a line: Unicode's white space, which is not quite Python's.
_SPACE = "".join(char for char in map(chr, (*range(9, 14), *range(32, 0x3001))) if char.isspace())
_MARKER = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to): (.+)", re.S)
_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_AS_COMMAND = re.compile(r"\s*apply_?patch <<(['\"])(\w+)\1\n(.*)\n\2\s*", re.S | re.A)


def patch_in_command(command: str) -> str | None:
    """Return the patch of `apply_patch <<'EOF' …`, which Codex applies without a shell."""
    found = _AS_COMMAND.fullmatch(command)
    return found[3] if found and found[2] not in found[3].split("\n") else None


def patch_actions(patch: str, paths: Paths, cwd: str) -> Iterator[Action]:
    """Codex accepts an indented marker, so every line that could be one counts as one."""
    lines = patch.strip(_SPACE).split("\n")
    if len(lines) > 3 and re.fullmatch(r"<<(['\"]?)EOF\1\r?", lines[0]):
        lines = lines[1:-1] if lines[-1].endswith("EOF") else lines
    is_valid = (lines[0].strip(_SPACE), lines[-1].strip(_SPACE)) == (_BEGIN, _END)
    verb, updated = "", []
    for line in lines[1:-1] if is_valid else lines:
        trimmed = line.strip(_SPACE)
        if found := _MARKER.fullmatch(trimmed):
            verb = found[1]
            # To Codex, `~` is a name like any other.
            names = [os.path.join(cwd, name) for name in (found[2], found[2].lstrip(_SPACE))]
            if verb == "Update File":
                updated = names
                yield from (paths.action("read", name) for name in names)
            elif verb == "Move to":
                yield from (paths.action("write", name, removes=True) for name in updated)
            removes = verb == "Delete File"
            yield from (paths.action("write", name, removes=removes) for name in names)
        elif trimmed and (not verb or (line.startswith("***") and trimmed != "*** End of File")):
            is_valid = False
    if not (is_valid and verb):
        yield Action("opaque", {"why": "the patch cannot be parsed"})
