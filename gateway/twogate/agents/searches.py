"""What an agent's search tool reaches: the files in its folder, and what its glob adds."""

import os
import re
from collections.abc import Iterator

from twogate.actions.braces import MOST_WORDS, expand_braces
from twogate.actions.files import Paths
from twogate.actions.searches.filters import ByName, Ripgrep
from twogate.actions.searches.ignores import GIT, RIPGREP
from twogate.actions.searches.search import Search, searched
from twogate.actions.shell.globs import aims_at_secret
from twogate.actions.unfollowed import unfollowed
from twogate.agents.events import Event
from twogate.entrances.hooks.search_masks import GEMINI_SEARCHES
from twogate.model import Action

_WILDCARD = re.compile(r"[*?\[(]")
_ENDING = re.compile(r"\*\.[\w{},]+\Z")


def opened_below(event: Event, folder: Action) -> Action:
    """The read of a folder, by a tool that opens the files in it."""
    glob = event.text("tool_input", "glob")
    search: Search
    if event.agent == "cursor":
        # Its hooks cannot be relied on to change a search or its result, so it is refused.
        search = Ripgrep(
            globs=(*filter(None, [glob]), "!.git"),
            types=tuple(filter(None, [event.text("tool_input", "type")])),
            hidden=True,
            ignore_files=(".cursorignore", *RIPGREP),
            remedy="give a `path` or a `glob` that leaves it out, such as '*.py'",
        )
    elif event.agent == "claude":
        globs = (*_pieces(glob), "!.git")
        search = Ripgrep(globs=globs, hidden=True, skips_secrets=True, can_leave_out=True)
    elif event.tool in GEMINI_SEARCHES:
        # It uses ripgrep, git grep or grep, which agree only on a pattern for a name's ending.
        glob = event.text("tool_input", "include_pattern") or event.text("tool_input", "include")
        search = Ripgrep(
            globs=(*_ENDING.findall(glob), "!.git"),
            hidden=True,
            ignore_files=() if event.arguments.get("no_ignore") else (GIT,),
            skips_secrets=True,
            remedy="give a `dir_path` or an `include_pattern` that leaves it out, such as '*.py'",
        )
    else:
        is_wide = event.arguments.get("useDefaultExcludes") is False
        skipped = () if is_wide else (".git", "node_modules")
        search = ByName(skipped_folders=skipped, skips_secrets=True, can_leave_out=True)
    return searched(folder, search)


def _pieces(glob: str) -> Iterator[str]:
    """Claude Code splits a filter at spaces, and at commas outside braces."""
    for word in glob.split():
        yield from [word] if "{" in word else filter(None, word.split(","))


def glob_actions(glob: str, folder: str, paths: Paths, *, opens: bool) -> Iterator[Action]:
    """Unless it `opens` the files that match, it reads only the folders that list them."""
    for piece in dict.fromkeys((glob, *_pieces(glob))):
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
