"""Takes snapshots of one workspace. After the first, it reads only what has changed."""

import json
import os
import stat
import time
from collections import deque
from collections.abc import Collection, Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec

from twogate.config.settings import MIB, Settings
from twogate.isolation.inside.view import covering
from twogate.isolation.secrets import Secrets
from twogate.sessions.snapshots import gitignore, repositories, trees
from twogate.sessions.snapshots import store as limits
from twogate.sessions.snapshots.file_marks import Name
from twogate.sessions.snapshots.folders import OpenFolder, is_folder, open_folder
from twogate.sessions.snapshots.gitignore import Chain, Rules, Texts, Tracked
from twogate.sessions.snapshots.repositories import Repository
from twogate.sessions.snapshots.store import SnapshotStore
from twogate.sessions.snapshots.trees import Entry
from twogate.sessions.snapshots.watcher import Watcher

LARGEST_FILE = 16 * MIB
MOST_BYTES = 256 * MIB
"""What one snapshot may add. Files past it are still listed, so that their changes are found."""
_DEEPEST = 100
_FEW_LINKED = 100
_MOST_OF_CAP = 0.9
_SECOND = 10**9


class Snapshot(NamedTuple):
    """The digests of a snapshot's top listing and of the ignore rules that it followed."""

    root: str
    rules: str


class _Folder(msgspec.Struct):
    chain: Chain = ()
    entries: dict[str, Entry] = msgspec.field(default_factory=dict)
    stamps: dict[str, tuple[int, ...]] = msgspec.field(default_factory=dict)
    digest: str | None = None
    """None once it is out of date. Empty if the folder was not listed."""
    watch: int | None = None


class Tracker:
    """Mirrors the workspace in memory, and rereads only the names that may have changed."""

    def __init__(self, settings: Settings, store: SnapshotStore) -> None:
        self._workspace, self._store = str(settings.workspace), store
        self._state = {os.path.realpath(folder) for folder in settings.private_folders}
        self._secrets = Secrets(settings)
        self._watch = Watcher()
        self.saves = self._watch.saves
        self._repositories: dict[str, Repository | None] = {}
        """Each checkout's repository, by folder. The workspace itself may lie inside one."""
        self._folders: dict[str, _Folder] = {}
        self._linked: set[Name] = set()
        """Files with a second hard link, through which a write causes no event here."""
        self._hidden: set[Name] = set()
        """Secret files, which a commit can open without any event here."""
        self._rules: dict[str, Texts] = {}
        self._last: Snapshot | None = None
        self._earlier: Rules = {}
        self._tracked = Tracked()
        self._by_person = False
        self._waiting: deque[tuple[str, Collection[str] | None]] = deque()
        self._forced: dict[str, set[str]] = {}
        """By folder, the names to read again whatever their stamps say."""
        self._bytes_left = self._room = 0

    @property
    def hears_of_links(self) -> bool:
        """Whether a write to any file through a new hard link would give notice."""
        return not self._watch.files.unmarked

    def unchanged(self, rules: str | None) -> Snapshot | None:
        """Return the last snapshot, if it followed these rules and nothing has changed since."""
        last = self._last
        holds = last and last.rules == rules and self.is_quiet() and self._is_stored(last)
        return last if holds else None

    def is_quiet(self) -> bool:
        """Return whether the workspace is known, without a scan, to match the last snapshot."""
        if len(self._linked) > _FEW_LINKED:
            return False
        self._catch_up()
        if self._watch.may_have_missed or self._watch.dirty or self._watch.open_files:
            return False
        return not any(each and each.has_changed() for each in self._repositories.values())

    def take(self, rules: str | None, *, by_person: bool, thorough: bool = False) -> Snapshot:
        """Take a snapshot, inside a transaction of the store.

        `rules` are the ignore rules of the session's last snapshot. Edits to them count only if
        `by_person`. `thorough` checks every file instead of trusting the kernel's notices.
        """
        watch, last = self._watch, self._last
        if last and not self._is_stored(last):
            self._drop("")
        stored = json.loads(self._store.read(rules)) if rules else {}
        self._earlier = {folder: Texts(*texts) for folder, texts in stored.items()}
        self._by_person, self._bytes_left = by_person, MOST_BYTES
        if rules:
            self._follow(self._earlier.get(gitignore.TRACKED, Texts()).applied)
        self._catch_up()
        self._forced, self._room = {}, 0
        if any(each and each.has_changed() for each in self._repositories.values()):
            hidden, self._hidden = self._hidden, set()
            watch.dirty.update(hidden)
        for folder, name in (*watch.dirty, *watch.open_files):
            self._forced.setdefault(folder, set()).add(name)
        watch.dirty.clear()
        linked = len(self._linked)
        if thorough or watch.may_have_missed or "" not in self._folders or self._rules_differ():
            self._scan_all()
        else:
            self._waiting += sorted(self._forced.items())
            self._scan_waiting()
            # The other name of a new hard link may be a file that gave no notice.
            if len(self._linked) > linked:
                self._scan_all()
        if not rules:
            self._find_tracked()
        self._note_repositories()
        encoded = json.dumps(self._rules, sort_keys=True).encode()
        root = self._digest("") or self._store.put(trees.encode({}))
        self._last = Snapshot(root, self._store.put(encoded))
        return self._last

    def reread(self, paths: Iterable[str]) -> None:
        self._watch.dirty.update(path.rpartition("/")[::2] for path in paths)
        self._watch.may_have_missed = True

    def close(self) -> None:
        self._watch.close()

    def _find_tracked(self) -> None:
        earlier, matched = self._tracked.matched, []
        for path, folder in self._folders.items():
            for name, entry in () if covering(earlier, path) else folder.entries.items():
                relative, as_folder = trees.join(path, name), entry.kind == "folder"
                if (entry.kind == "ignored" and name != repositories.NAME) or (
                    relative in earlier
                    and gitignore.matches(folder.chain, relative, is_folder=as_folder)
                ):
                    matched.append(relative)
        git = Repository.around(self._workspace) if matched else None
        if self._follow(Tracked.among(git.tracked(self._workspace) if git else (), matched).text):
            self._scan_all()

    def _follow(self, tracked: str) -> bool:
        """Adopt these exceptions to the ignore rules, and return whether they are new."""
        if tracked == self._tracked.text:
            return False
        self._tracked, self._watch.may_have_missed = Tracked(tracked), True
        self._rules.pop(gitignore.TRACKED, None)
        self._rules |= {gitignore.TRACKED: Texts(tracked)} if tracked else {}
        for folder in self._folders.values():
            folder.stamps = {}
        return True

    def _note_repositories(self) -> None:
        """Record each repository's state, so that undo can tell which changes git made."""
        for path, known in list(self._repositories.items()):
            if known is None or known.has_changed():
                checkout = os.path.normpath(os.path.join(self._workspace, path))
                known = self._repositories[path] = Repository.around(checkout)
            entry = Entry("ignored", 0, known.state()) if known else None
            if entry and self._folders[path].entries.get(repositories.NAME) != entry:
                self._folders[path].entries[repositories.NAME] = entry
                self._outdate(path)

    def _is_stored(self, snapshot: Snapshot) -> bool:
        """Check only the roots, since a sweep keeps a whole tree or none of it."""
        return all(map(self._store.has, snapshot))

    def _catch_up(self) -> None:
        watch = self._watch
        watch.catch_up()
        if watch.open_files:
            watch.open_files = {
                name: None for name in watch.open_files if self._kind(name) in (None, "file")
            }
        for folder, name in self._linked:
            try:
                stamp = _stamp(os.lstat(os.path.join(self._workspace, folder, name)))
            except OSError:
                stamp = ()
            if stamp != self._folders[folder].stamps.get(name):
                watch.dirty.add((folder, name))

    def _kind(self, name: Name) -> str | None:
        entry = (folder := self._folders.get(name[0])) and folder.entries.get(name[1])
        return entry.kind if entry else None

    def _rules_differ(self) -> bool:
        if any(gitignore.NAME in names for names in self._forced.values()):
            return True
        now = {f: self._rules.get(f, Texts()) for f in (*self._earlier, *self._rules)}
        return any(
            texts != self._texts(folder, texts.on_disk)
            for folder, texts in now.items()
            if folder in self._folders
        )

    def _texts(self, folder: str, on_disk: str) -> Texts:
        """Return a folder's ignore rules. A change on disk is applied only if a person made it."""
        known = self._earlier.get(folder, Texts())
        is_applied = self._by_person and on_disk != known.on_disk
        return Texts(on_disk if is_applied else known.applied, on_disk)

    def _scan_all(self) -> None:
        self._watch.may_have_missed = False
        self._waiting.append(("", None))
        self._scan_waiting()

    def _scan_waiting(self) -> None:
        while self._waiting:
            path, names = self._waiting.popleft()
            parent, _, name = path.rpartition("/")
            if path and self._kind((parent, name)) != "folder":
                continue
            try:
                with open_folder(self._workspace, path) as place:
                    if names is None:
                        self._list(path, place)
                    elif path in self._folders and self._folders[path].digest != "":
                        self._scan_names(path, place, names)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                self._leave_unlisted(path)
            # Twogate's own reads give notices too, which must not fill the queue.
            self._watch.catch_up()

    def _leave_unlisted(self, path: str) -> None:
        self._drop(path)
        self._folders[path] = _Folder(digest="")
        if path:
            self._outdate(path.rpartition("/")[0])
        else:
            self._watch.may_have_missed = True

    def _list(self, path: str, place: OpenFolder) -> None:
        if path.count("/") >= _DEEPEST:
            self._leave_unlisted(path)
            return
        folder = self._folders.get(path)
        if folder is None or folder.digest == "":
            folder = self._folders[path] = _Folder()
            self._outdate(path)
        # Watch first, so that nothing made during the listing is missed.
        earlier, folder.watch = folder.watch, self._watch.add(path, place)
        if earlier != folder.watch:
            self._watch.remove(path, earlier)
        names = set(place.names())
        if not path or repositories.NAME in names:
            self._repositories.setdefault(path, None)
        else:
            self._repositories.pop(path, None)
        texts = self._texts(path, gitignore.read(place) if gitignore.NAME in names else "")
        self._rules.pop(path, None)
        self._rules |= {path: texts} if any(texts) else {}
        outer = self._folders[path.rpartition("/")[0]].chain if path else ()
        chain = ((path, texts.applied), *outer) if texts.applied else outer
        if chain != folder.chain:
            folder.chain, folder.stamps = chain, {}
        self._scan_names(path, place, sorted(names | folder.entries.keys()))

    def _scan_names(self, path: str, place: OpenFolder, names: Collection[str]) -> None:
        folder, forced = self._folders[path], self._forced.get(path, ())
        stamps, prefix, fd = folder.stamps, place.prefix, place.fd
        for name in names:
            try:
                status = os.stat(prefix + name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                self._watch.open_files.pop((path, name), None)
                self._set(path, name, None)
                continue
            stamp = _stamp(status)
            if stamps.get(name) == stamp and name not in forced:
                if folder.entries[name].kind == "folder":
                    self._waiting.append((trees.join(path, name), None))
                continue
            entry = self._entry(path, name, place, status)
            self._set(path, name, entry)
            if entry.kind == "folder":
                self._waiting.append((trees.join(path, name), None))
            if _is_settled(status):
                stamps[name] = stamp
            if entry.kind == "file" and status.st_nlink > 1:
                self._linked.add((path, name))

    def _set(self, path: str, name: str, entry: Entry | None) -> None:
        folder = self._folders[path]
        folder.stamps.pop(name, None)
        self._linked.discard((path, name))
        if entry is None:
            self._watch.files.unmarked.discard((path, name))
        if trees.without_contents(folder.entries.get(name)) == entry:
            return
        if entry is None or entry.kind != "folder":
            self._drop(trees.join(path, name))
        folder.entries.pop(name, None)
        if entry:
            folder.entries[name] = entry
        self._outdate(path)

    def _is_ignored(self, path: str, name: str, absolute: str, *, is_folder: bool) -> bool:
        if name.casefold() == ".git" or os.path.normpath(absolute) in self._state:
            return True
        chain, relative = self._folders[path].chain, trees.join(path, name)
        return name != gitignore.NAME and self._tracked.ignores(
            chain, relative, is_folder=is_folder
        )

    def _entry(self, path: str, name: str, place: OpenFolder, status: os.stat_result) -> Entry:
        absolute = os.path.join(self._workspace, trees.join(path, name))
        mode, folder = stat.S_IMODE(status.st_mode), is_folder(status)
        self._watch.files.unmarked.discard((path, name))
        if name == repositories.NAME:
            self._repositories.setdefault(path, None)
        if self._is_ignored(path, name, absolute, is_folder=folder):
            return Entry("ignored")
        if stat.S_ISREG(status.st_mode):  # before it is read, so that no write falls in between
            self._watch.files.add((path, name), place)
        sign = "" if folder else f"{status.st_size} {status.st_mtime_ns}"
        secrets, is_link = self._secrets, stat.S_ISLNK(status.st_mode)
        is_named = secrets.covers_folder(absolute) if folder else secrets.covers(absolute)
        if is_named and (folder or is_link or not secrets.is_exempt(absolute)):
            self._hidden |= {(path, name)} if stat.S_ISREG(status.st_mode) else set()
            return Entry("secret", mode, sign)
        if folder:
            return Entry("folder", mode)
        try:
            if is_link:
                return Entry("link", 0, place.target(name))
            if not stat.S_ISREG(status.st_mode):
                return Entry("special", mode)
            if too_much := self._too_much((path, name), status.st_size):
                return Entry(too_much, mode, sign)
            body = place.read(name, LARGEST_FILE)
        except OSError:
            return Entry("unreadable", mode, sign)
        # The user may have saved a secret there just before it was read.
        if is_named and not secrets.is_exempt(absolute):
            return Entry("secret", mode, sign)
        if not self._has_room(body):
            return Entry("large", mode, sign)
        return Entry("file", mode, self._store.put(body))

    def _has_room(self, body: bytes) -> bool:
        """Return whether a file fits. One session can fill the store and leave nothing to prune."""
        if self._room < len(body):
            self._room = int(limits.MOST_BYTES * _MOST_OF_CAP) - self._store.size()
        self._room -= len(body)
        return self._room >= 0 or self._store.has(sha256(body).hexdigest())

    def _too_much(self, name: Name, size: int) -> str | None:
        if size > LARGEST_FILE:
            return "large"
        if (known := self._kind(name)) == "file":
            return None
        if known == "excess" or size > self._bytes_left:
            return "excess"
        self._bytes_left -= size
        return None

    def _outdate(self, path: str) -> None:
        for each in (path, *trees.folders_of(path)):
            self._folders[each].digest = None

    def _drop(self, path: str) -> None:
        if folder := self._folders.pop(path, None):
            self._watch.remove(path, folder.watch)
            self._rules.pop(path, None)
            self._repositories.pop(path, None)
            for name in folder.entries:
                self._linked.discard((path, name))
                self._watch.files.unmarked.discard((path, name))
                self._drop(trees.join(path, name))

    def _digest(self, path: str) -> str:
        folder = self._folders[path]
        if folder.digest is None:
            for name, entry in folder.entries.items():
                if entry.kind == "folder":
                    folder.entries[name] = entry._replace(ref=self._digest(trees.join(path, name)))
            folder.digest = self._store.put(trees.encode(folder.entries))
        return folder.digest


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _is_settled(status: os.stat_result) -> bool:
    """Return whether a stamp can be trusted. A second write in one clock tick would keep it."""
    tick = _SECOND // 20 if status.st_mtime_ns % (_SECOND // 100) else 2 * _SECOND
    return abs(time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns)) > tick
