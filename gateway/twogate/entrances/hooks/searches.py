"""What a search tool's glob reaches, beyond the folder that it was pointed at."""

import os
import re
from collections.abc import Iterator

from twogate.actions.files import Paths
from twogate.actions.shell.braces import MOST_WORDS, expand_braces
from twogate.actions.shell.globs import aims_at_secret
from twogate.actions.unfollowed import unfollowed
from twogate.model import Action

_WILDCARD = re.compile(r"[*?\[(]")


def glob_actions(glob: str, folder: str, paths: Paths, *, opens: bool) -> Iterator[Action]:
    """Unless it `opens` the files that match, it reads only the folders that list them."""
    # Claude Code splits a filter at spaces, and at commas outside braces.
    pieces = (
        part for word in glob.split() for part in ([word] if "{" in word else word.split(","))
    )
    for piece in dict.fromkeys((glob, *pieces)):
        if not piece or piece.startswith("!"):
            continue
        spellings = expand_braces(list(piece))
        if spellings is None:
            yield unfollowed(f"the glob is too involved, or has over {MOST_WORDS:,} alternatives")
        for spelling in spellings or ():
            yield from _reached("".join(spelling), folder, paths, opens)


def _reached(pattern: str, folder: str, paths: Paths, opens: bool) -> Iterator[Action]:
    pattern = os.path.expanduser(pattern if os.name == "nt" else pattern.replace("\\", ""))
    parts = pattern.split("/")
    fixed = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    start = os.path.join(folder, "/".join(parts[:fixed]) or ("/" if pattern[:1] == "/" else "."))
    rest = parts[fixed:]
    is_listed = not (opens or rest or os.path.isdir(start))
    yield paths.action("read", os.path.dirname(start) if is_listed else start)
    if ".." in rest:  # `**` may stand for no folder at all
        yield paths.action("read", os.path.join(start, *[".."] * rest.count("..")))
    whole = os.path.normpath(os.path.join(start, *rest))
    if opens and rest and aims_at_secret(whole, paths.secrets, dots=True):
        yield Action("read", {**paths.action("read", whole).facts, "secret": True})
