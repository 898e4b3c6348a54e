"""Finds what the glob of an agent's search reaches, and makes globs that leave files out."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator

from twogate.actions.braces import MOST_WORDS, expand_braces
from twogate.actions.files import Paths
from twogate.actions.shell.globs import aims_at_secret
from twogate.actions.unfollowed import unfollowed
from twogate.isolation.secrets import Secrets
from twogate.model import Action

_WILDCARD = re.compile(r"[*?\[(]")
_LONGEST_WALK = 20.0


def split_globs(glob: str) -> Iterator[str]:
    """Split a filter at spaces, and at commas outside braces, as some agents do."""
    for word in glob.split():
        yield from [word] if "{" in word else filter(None, word.split(","))


def glob_actions(glob: str, folder: str, paths: Paths, *, opens: bool) -> Iterator[Action]:
    """Yield a glob's reads. Unless the tool `opens` what matches, it reads only the folders."""
    for piece in dict.fromkeys((glob, *split_globs(glob))):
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


def secret_endings(folder: str, secrets: Secrets) -> list[str]:
    """Return how the paths of a folder's secret files end. Raises TimeoutError if it is too large.

    They come from the files that are there, since no glob says "but not .env.example".
    """
    endings = []
    for relative in _secrets_below(folder, secrets):
        name = relative.rpartition("/")[2]
        endings.append(name if secrets.covers(f"/{name}") else relative)
    return endings


def _secrets_below(folder: str, secrets: Secrets) -> Iterator[str]:
    deadline = time.monotonic() + _LONGEST_WALK
    real = os.path.realpath(folder)
    starts = tuple(start for start, _ in secrets.places)
    waiting = [(real, "")]
    while waiting:
        if time.monotonic() > deadline:
            raise TimeoutError
        here, prefix = waiting.pop()
        with contextlib.suppress(OSError, ValueError), os.scandir(here) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                covers = secrets.covers_folder if is_folder else secrets.covers
                may_be = secrets.could_be_named(entry.name) or entry.path.startswith(starts)
                if may_be and covers(entry.path):
                    yield prefix + entry.name
                elif is_folder:
                    waiting.append((entry.path, f"{prefix}{entry.name}/"))


def globs_for(endings: Iterable[str]) -> list[str]:
    """Return globs for the paths that end in these ways."""
    # The agents split a filter at spaces and commas, and differ in their escapes.
    plain = (re.sub(r"[\x00-\x20,*?\[\]{}()!\\]", "?", ending) for ending in endings)
    return sorted({"**/" + re.sub(r"[\s\ufeff\ud800-\udfff]+", "*", ending) for ending in plain})
