"""Collects a command's actions as the evaluator and the programs report them."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Literal

from twogate.actions.files import LONGEST_PATH, Paths
from twogate.actions.limits import TooLargeError, WorkLimit, unfollowed
from twogate.actions.searches.search import Search, with_removed_files, with_search
from twogate.actions.shell import globs
from twogate.actions.shell.listings import ListedFiles
from twogate.actions.shell.state import Arg, Listing
from twogate.actions.temporary import in_shell
from twogate.formats.text import shorten
from twogate.masking.env_files import is_env_file
from twogate.model import Action

_NO_FILE = {
    "read": ("/dev/null", "/dev/stdin", "/dev/zero", "/dev/urandom", "/dev/random"),
    "write": ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"),
}
# These lead somewhere else for the command than they do for Twogate.
_PER_PROCESS = re.compile(r"/+(?:proc/(?:self|thread-self)|dev/(?:fd|std(?:in|out|err)))(?:/|$)")
_UNKNOWN_FOLDER = "/..."
_MOST_PATHS = 30_000
_MOST_ENTRIES = 200_000
_WRITTEN_UNKNOWN = re.compile(r"[$`{})]")
_DOWNLOADERS = frozenset(
    {"curl", "wget", "wget2", "fetch", "aria2c", "http", "https", "xh"}
    | {"nc", "ncat", "netcat", "socat"}
)


class Downloads:
    """Tracks the files that hold a download, so that running one counts as running the download."""

    def __init__(self) -> None:
        self._files: dict[str, frozenset[str]] = {}

    def note(self, files: Iterable[Arg], cwd: str | None, programs: Iterable[str]) -> None:
        """Note that these files receive what these programs print."""
        if downloaders := _DOWNLOADERS.intersection(programs):
            for file in files:
                if file.text != "/dev/null":
                    self._files[_name(file, cwd)] = downloaders | self.of(file, cwd)

    def of(self, file: Arg, cwd: str | None) -> frozenset[str]:
        """Return the programs that downloaded the file's content."""
        return self._files.get(_name(file, cwd), frozenset()) if self._files else frozenset()


def _name(file: Arg, cwd: str | None) -> str:
    """Return a file's path. An unknown one, as in `"$tmp"/i.sh`, stays as it is written."""
    return os.path.normpath(os.path.join(cwd or "", file.text) if file.known else file.text)


class Effects:
    """The actions found so far, and the limits on the work of finding more."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.actions: list[Action] = []
        self.files = WorkLimit(
            _MOST_ENTRIES, f"its globs look at more than {_MOST_ENTRIES:,} files"
        )
        """How many more directory entries may be looked at."""
        self.listed_files = WorkLimit(60_000)
        self.redirected: list[Action] = []
        """Those of the actions that the shell itself does."""
        self.relies_on_listing = False
        self.limit_met = ""
        """Why a value that could have been worked out counts as unknown, if one does."""
        self.downloads = Downloads()
        self._lookups = WorkLimit(_MOST_PATHS)
        self._overwritten: set[str] = set()
        self._written: set[str] = set()
        self._looked_at: set[str] = set()
        """The secret files whose existence the command has tested."""
        self._made: set[str] = set()
        """The absent secret files that it makes."""
        self._origins: dict[str, str] = {}
        """The folders that the command moves or links to, by their new paths."""
        self._resolved: dict[tuple[object, ...], Action] = {}

    def opaque(self, why: str) -> None:
        self.actions.append(Action("opaque", {"why": shorten(why, 300)}))

    def unfollowed(self, why: str) -> None:
        """Add an action for a part of the command that was skipped, and so may do anything."""
        self.actions.append(unfollowed(why))

    def read(
        self, arg: Arg, cwd: str | None, *, follow: bool = False, search: Search | None = None
    ) -> None:
        """Add a read. With `follow`, the links inside a folder are read too."""
        if isinstance(listing := arg.output, Listing):
            self.search(listing.cwd, ListedFiles(listing=listing, paths=self.paths, inner=search))
        if not (action := self.resolve("read", arg, cwd)):
            return
        if action.facts["path"] in self._made:
            action = Action("read", {**action.facts, "new": True})
        self.actions.append(with_search(action, search))
        for path in self._earlier_paths(action.facts["path"], below=search is not None):
            self.search(path, search)
        if follow and action.facts["in_workspace"] and os.path.isdir(action.facts["path"]):
            try:
                for link in globs.links_below(action.facts["path"], self.files):
                    self.read(Arg(link), cwd)
                    if self.actions[-1].facts.get("in_workspace") is not True:
                        return
            except TooLargeError:
                self.opaque(f"{arg.text} has too many files to see where its links lead")

    def load(self, arg: Arg, cwd: str | None) -> None:
        """Mark the read of a hidden `.env`, just added, as one that takes it into variables."""
        action = self.resolve("read", arg, cwd) if arg.known and cwd and self.actions else None
        if not (action and action.facts["secret"]):
            return
        path = action.facts["path"]
        is_hidden = is_env_file(path) and path not in self.paths.secrets.left_open
        if is_hidden and self.actions[-1].facts.get("path") == path:
            self.actions[-1] = Action("read", {**self.actions[-1].facts, "loads": True})

    def note_rename(self, folder: str, new: str) -> None:
        """Note that from here on, what lies in `folder` can be read under the path `new`."""
        real = os.path.realpath(folder)
        for origin in filter(os.path.isdir, [real, *self._earlier_paths(real, below=False)]):
            self._origins[os.path.realpath(new)] = origin

    def _earlier_paths(self, path: str, *, below: bool) -> list[str]:
        """Return where this path, or with `below` something in it, is before the command runs."""
        if self._origins and not self._lookups.spend(len(self._origins) // 100):
            self.unfollowed(f"the command names more than {_MOST_PATHS:,} paths")
            return []
        return [
            origin + path[len(new) :]
            for new, origin in self._origins.items()
            if f"{path}/".startswith(f"{new}/") or (below and new.startswith(f"{path}/"))
        ]

    def has_written(self, path: str) -> bool:
        """Whether the command so far writes this path, or a folder above it."""
        return any(str(each) in self._written for each in (path, *PurePath(path).parents))

    def search(self, folder: str, search: Search | None) -> None:
        if action := self.resolve("read", Arg(folder), None):
            self.actions.append(with_search(action, search))

    def read_metadata(self, arg: Arg, cwd: str | None) -> None:
        """Add a read of a file's name, size and the like, but not of its content."""
        action = self.resolve("read", Arg(arg.text, arg.known, pipe=arg.pipe), cwd)
        if action and action.facts["secret"] and action.facts["in_workspace"]:
            if os.path.isdir(action.facts["path"]):
                self.actions.append(action)
            elif arg.glob is None:
                self._looked_at.add(action.facts["path"])
                self.opaque(f"it looks at {arg.text}, which may hold secrets")
        elif action:
            self.actions.append(action)

    def note_glob(self, folder: str, found: Iterable[str], cwd: str) -> None:
        """Add a read of each folder outside the workspace that a glob lists."""
        for each in dict.fromkeys((folder, *map(os.path.dirname, found))):
            action = self.resolve("read", Arg(each or "."), cwd)
            if action and not action.facts["in_workspace"]:
                self.actions.append(action)

    def write(
        self,
        arg: Arg,
        cwd: str | None,
        *,
        recursive: bool = False,
        removes: bool = False,
        some: bool = False,
        only_adds: bool = False,
        if_absent: bool = False,
        checkout: bool = False,
        search: Search | None = None,
    ) -> None:
        """Add a write. With `some`, only part of the tree changes, and `search` may say which."""
        if action := self.resolve("write", arg, cwd, recursive, removes):
            partly = {"whole_home": False} if some and recursive else {}
            self._written.add(action.facts["path"])
            if not only_adds:
                self._overwritten.add(action.facts["path"])
            # Only the last of equal actions is kept, so it must account for the earlier ones.
            only_adds = action.facts["path"] not in self._overwritten
            facts = {**action.facts, **partly, **({"checkout": True} if checkout else {})}
            if facts["secret"] and self._is_new(action, if_absent=if_absent):
                facts["new"] = True
            action = Action("write", facts, only_adds)
            if search or not some:
                action = with_removed_files(action, search)
            self.actions.append(action)

    def _is_new(self, write: Action, *, if_absent: bool) -> bool:
        """Whether a write is meant only for a secret file that the command itself makes."""
        path = write.facts["path"]
        if write.facts.get("new"):
            self._made.add(path)
        is_guarded = (if_absent or path in self._looked_at) and not write.facts["removes"]
        return is_guarded or path in self._made

    def resolve(
        self,
        kind: Literal["read", "write"],
        arg: Arg,
        cwd: str | None,
        recursive: bool = False,
        removes: bool = False,
    ) -> Action | None:
        """Return the action for a path without adding it, or None if it names no known file."""
        text = arg.text
        if arg.pipe or not text or (arg.known and text in _NO_FILE[kind]):
            return None
        if arg.may_be_secret:
            self.opaque(f"{arg.glob or text} could match a secret")
        if not arg.known or (cwd is None and not os.path.isabs(text)):
            self.opaque(f"the path {text} is not known before the command runs")
            return self._secret_by_name(kind, text, recursive, removes)
        path = os.path.join(cwd or "", text)
        key = (kind, path, recursive, removes)
        if key in self._resolved:
            return self._resolved[key]
        if len(path) > LONGEST_PATH or not self._lookups.spend(1 + path.count("/") // 16):
            self.unfollowed(
                f"the command names more than {_MOST_PATHS:,} paths, or one of more than "
                f"{LONGEST_PATH:,} characters"
            )
            return None
        if _PER_PROCESS.match(os.path.normpath(path)) or "/proc/self/" in path:
            self.opaque(f"where {text} leads depends on the process")
            return None
        try:
            action = in_shell(self.paths.action(kind, path, recursive=recursive, removes=removes))
        except (ValueError, OSError):
            self.opaque(f"the path {text!a} cannot be resolved")
            return None
        self._resolved[key] = action
        return action

    def _secret_by_name(
        self, kind: Literal["read", "write"], text: str, recursive: bool, removes: bool
    ) -> Action | None:
        """Return an action for an unknown path with a secret's name, such as `$DIR/.env`."""
        name = text.rpartition("/")[2]
        path = f"{_UNKNOWN_FOLDER}/{name}"
        if len(name) > 255 or _WRITTEN_UNKNOWN.search(name) or not self.paths.secrets.covers(path):
            return None
        return self.paths.action(kind, path, recursive=recursive, removes=removes)
