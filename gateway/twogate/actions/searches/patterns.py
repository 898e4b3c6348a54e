"""Matches names as search programs do. When unsure, a file counts as opened.

pathspec does not serve: it matches all that lies below a folder, though a search that starts inside
an ignored folder opens its files.
"""

import glob
import os
import re
from fnmatch import fnmatchcase

# Programs differ on these, or they stand for a value that is not known.
_UNUSUAL = re.compile(r"\[[\]^]|\[[^\]]*[\[\\]|[{`]|\$[\w({]")


def matches_name(pattern: str, text: str, *, if_unsure: bool) -> bool:
    """Match a glob. `if_unsure` is the answer for one that programs may read in several ways."""
    if _UNUSUAL.search(pattern) or not (text.isascii() or {"?", "["}.isdisjoint(pattern)):
        return if_unsure
    if "\\" in pattern:
        pattern = re.sub(r"\\(.)", lambda found: glob.escape(found[1]), pattern)
    return fnmatchcase(text, pattern)


def matches_path(
    pattern: str, path: str, base: str | None, *, is_folder: bool, if_unsure: bool
) -> bool:
    """Match a pattern as in .gitignore. It starts at `base`, or at an unknown folder for None."""
    if pattern.endswith("/") and not is_folder:
        return False
    parts = pattern.removesuffix("/").split("/")
    if not matches_name(parts[-1], os.path.basename(path), if_unsure=if_unsure):
        return False
    if parts[:-1] in ([], ["**"]):
        return True
    if base is None or not path.startswith(base + os.sep):
        return if_unsure
    names, reached = path[len(base) + 1 :].split(os.sep), {0}
    for number, part in enumerate(parts, 1):
        if part == "**":
            reached = set(range(min(reached) + (number == len(parts)), len(names) + 1))
        elif part or number > 1:
            ahead = (at for at in reached if at < len(names))
            reached = {at + 1 for at in ahead if matches_name(part, names[at], if_unsure=if_unsure)}
        if not reached:
            return False
    return len(names) in reached
