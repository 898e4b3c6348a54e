"""The base class of searches, and the action that carries them."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from twogate.actions.limits import WorkLimit
from twogate.model import Action

PathTest = Callable[[str], bool]

_MOST_NAMES = 12
LARGEST_READ = 4 << 20


@dataclass(frozen=True, kw_only=True)
class Search:
    """Opens every file below `root`. A subclass knows which files one program skips."""

    root: str = ""
    follows_links: bool = False
    depth: int | None = None
    skips_secrets: bool = False
    """Something else keeps secrets out of its result."""
    only_secrets: bool = False
    """Telling whether it opens a file is slow, so only secrets are checked."""
    can_leave_out: bool = False
    """Twogate can make it skip files, so it need not be refused."""
    remedy: str = "name only the files or folders that you need"
    """How the agent can leave files out. `{}` stands for `skip_file` and `skip_folder`."""
    skip_file: tuple[str, ...] = ()
    skip_folder: tuple[str, ...] = ()

    def opens(self, path: str, *, is_folder: bool) -> bool:
        """Whether the program opens this file, or enters this folder."""
        return True

    def without_ignore_files(self) -> Self:
        """Return the search to assume if ignore files may have changed by the time it runs."""
        return self

    def files(self, budget: WorkLimit, is_wanted: PathTest) -> Iterator[str]:
        """Yield the opened files that are wanted, each by the path that reaches it."""
        waiting, seen = [(self.root, 1)], {self.root}
        while waiting:
            folder, depth = waiting.pop()
            for entry in budget.entries(folder):
                is_link = entry.is_symlink()
                if is_link and not self.follows_links:
                    continue
                if not (os.path.isdir(entry.path) if is_link else entry.is_dir()):
                    wanted = is_link or is_wanted(entry.path)
                    if wanted and self.opens(entry.path, is_folder=False):
                        yield entry.path
                elif depth != self.depth and self.opens(entry.path, is_folder=True):
                    # Below a link, a file is known by its real place.
                    inner = os.path.realpath(entry.path) if is_link else entry.path
                    if not is_link or inner not in seen:
                        seen.add(inner)
                        waiting.append((inner, depth + 1))

    def advice(self, files: Sequence[str]) -> str:
        """Tell the agent how to leave these files out, by their folders if they are many."""
        paths = [os.path.relpath(file, self.root).split(os.sep) for file in files]
        for depth in range(max(map(len, paths)), 0, -1):
            names = sorted({(parts[:depth][-1], len(parts) > depth) for parts in paths})
            if len(names) <= _MOST_NAMES:
                break
        words = (
            word.replace("{}", name)
            for name, is_folder in names
            for word in (self.skip_folder if is_folder else self.skip_file)
        )
        remedy = self.remedy.replace("{}", shlex.join(words))
        if len(names) > 2 * _MOST_NAMES:
            remedy = Search.remedy
        return f"This call would open it with the rest of its folder. To do the rest, {remedy}."


@dataclass(frozen=True)
class FolderRead(Action):
    """An action on a folder, with the searches that reach the files in it.

    A policy sees a plain `read`, or a `write` that removes the folder.
    """

    searches: tuple[Search, ...] = ()
    left_out: tuple[str, ...] = ()
    """The files that the search must skip because a rule objects, if it `can_leave_out`."""


def with_search(action: Action, search: Search | None) -> Action:
    """Attach a search to an action on a folder. An action on a file is returned as it is."""
    if search is None or not os.path.isdir(folder := action.facts["path"]):
        return action
    search = replace(search, root=search.root or folder)
    return FolderRead(action.kind, action.facts, searches=(search,))


def with_removed_files(action: Action, search: Search | None = None) -> Action:
    """Attach to a recursive removal the files that it removes: all, or those `search` finds."""
    if not (action.facts.get("removes") and action.facts["recursive"]):
        return action
    return with_search(action, replace(search or Search(), skips_secrets=True))


def distinct(actions: Iterable[Action]) -> tuple[Action, ...]:
    """Drop repeats. The last copy takes the first one's place, with all their searches."""
    if len(every := tuple(actions)) == 1:
        return every
    kept: dict[str, Action] = {}
    searches: dict[str, dict[Search, None]] = {}
    for action in every:
        kept[key := repr(action.to_json())] = action
        if isinstance(action, FolderRead):
            searches.setdefault(key, {}).update(dict.fromkeys(action.searches))
    for key, found in searches.items():
        kept[key] = FolderRead(kept[key].kind, kept[key].facts, searches=tuple(found))
    return tuple(kept.values())
