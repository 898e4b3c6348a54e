"""Finds the secrets that a layout would show, and hides them."""

import fnmatch
import functools
import glob
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from twogate.config.files import CONFIG_NAMES
from twogate.isolation import git, git_config, plan_inputs
from twogate.isolation.agent_folders import AGENT_NAMES
from twogate.isolation.inside import view
from twogate.isolation.inside.file_status import FileStatus
from twogate.isolation.paths import within_any
from twogate.isolation.plan import toolchains
from twogate.isolation.plan.authorship import Authorship
from twogate.isolation.plan.git_ignore import MOST_IGNORED_BY_PATH
from twogate.isolation.plan.installed_links import InstalledLinks
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.new_secrets import NewSecrets
from twogate.isolation.plan.secret_index import SecretIndex
from twogate.isolation.secrets import Inode, Secrets, shared_files
from twogate_audit.event_loop import before_slow_step

# A root outside the workspace may be all of home, or of the disk.
_DEPTH_OUTSIDE = 3
# A tool clones dependencies into these. Nobody works in them, and they must be free to go.
_FETCHED = frozenset(
    {"node_modules", "site-packages", ".venv", "venv", ".tox", "_deps", ".terraform", ".build"}
)
_GOVERNING = (*AGENT_NAMES, *CONFIG_NAMES)
# With more secrets and repositories than this, they are dealt with in a thread.
MOST_ON_LOOP = 50


def _for_root_only(top: str) -> Iterator[str]:
    """Yield the files that only their owner can read, as root could in a sandbox."""
    for parent, folders, files in os.walk(top):
        for name in (*folders, *files):
            path = os.path.join(parent, name)
            if not os.path.islink(path) and not os.stat(path).st_mode & stat.S_IROTH:
                yield path
                if name in folders:
                    folders.remove(name)


def _matches(start: str, place: str) -> list[str]:
    """Expand the glob `place`, which begins with the fixed path `start`."""
    found, pattern = [plan_inputs.note_path(start)], glob.escape(start)
    if place == pattern:
        return glob.glob(place)
    for part in place.removeprefix(pattern).strip("/").split("/"):
        for folder in found:
            plan_inputs.note_listing(folder)
        found = glob.glob(pattern := os.path.join(pattern, part))
    return found


def _target(path: str) -> str:
    """Resolve a path from an index, in which only the last name can be a link."""
    return os.path.realpath(path) if os.path.islink(plan_inputs.note_path(path)) else path


class SecretHider:
    """Adds the mounts that hide secrets to each layout of one workspace."""

    def __init__(self, workspace: str, secrets: Secrets) -> None:
        self._secrets = secrets
        self._indexes = {workspace: SecretIndex(workspace, secrets)}
        self._workspace = workspace
        found = self._indexes[workspace].repositories
        own = (path for path in found if _FETCHED.isdisjoint(path[len(workspace) :].split("/")))
        self.checkouts = sorted({workspace, *own})
        """The repositories that existed before the agent began. It may remove those it makes."""
        self._system = list(_for_root_only("/etc")) if os.geteuid() == 0 else []
        self._authors: list[Authorship] = []
        self.new_secrets = NewSecrets(secrets, self._named, self._is_accounted_for)
        self.installed = InstalledLinks(self._indexes[workspace], self._shared_secrets)
        inside = (place for start, place in secrets.places if view.within(start, workspace))
        names = (fnmatch.translate(os.path.basename(place)) for place in inside)
        self._names = "|".join((secrets.name_pattern, *names))

    def count(self) -> int:
        """Return how many secrets and repositories the last plan had to deal with."""
        return len(self.checkouts) + sum(len(index.secrets) for index in self._indexes.values())

    def agent_folders(self) -> set[str]:
        """Return what now has the name of an agent's settings, anywhere in the workspace."""
        return self._current_index(self._workspace).agent_folders

    def authorship(self, layout: Layout) -> Authorship:
        """Return what is to follow the writes of a new sandbox."""
        self._authors.append(author := Authorship(self._secrets, layout))
        return author

    def has_unsettled_writes(self) -> bool:
        return any(author.is_due for author in self._authors)

    def settle(self) -> None:
        """Exempt the files with a secret's name that sandboxes have written."""
        for author in tuple(self._authors):
            if author.is_due:
                indexes = [self._current_index(root) for root in self._indexes]
                if self.count() > MOST_ON_LOOP:
                    before_slow_step()
                author.settle({path: _target(path) for index in indexes for path in index.secrets})
            if author.is_closed and not author.is_due:
                self._authors.remove(author)

    def governing_below(self, paths: Iterable[str]) -> list[str]:
        """Return what would run outside a sandbox, in the folders that a yes lets it write."""
        governing: list[str] = []
        for root in filter(os.path.isdir, map(os.path.realpath, paths)):
            if not view.within(root, self._workspace):
                index = self._current_index(root, is_added=True)
                projects = {*index.repositories, *(git.checkout_around(root) or ())[:1]}
                projects = {each for each in projects if not view.within(each, self._workspace)}
                governing += git_config.obeyed(projects)
                governing += (f"{each}/{name}" for each in projects for name in _GOVERNING)
                governing += (p for p in index.agent_folders if not view.within(p, self._workspace))
        return governing

    def hide(
        self, layout: Layout, granted: Mapping[str, str], code: Iterable[str], added: Container[str]
    ) -> None:
        """Hide the secrets. `granted` maps the profile's real paths to their kind of access.

        Those that are `added` were the agent's choice, so they are searched to any depth.
        """
        self.settle()
        placed = {*self._placed(layout), *self._system}
        searched = (self._workspace, *toolchains.SYSTEM)
        roots = [r for r in (*granted, *code) if os.path.isdir(r) and not within_any(r, searched)]
        indexes = [self._current_index(r, is_added=r in added) for r in (self._workspace, *roots)]
        found = {path for index in indexes for path in index.secrets}
        opened = [path for path in granted if self._secrets.covers_folder(path)]
        layout.shows_secrets = any(map(os.path.isdir, opened))
        layout.granted = (*opened, *filter(os.path.isfile, granted))
        layout.secret_names = self._names
        names = sorted({*((_target(p), p) for p in found), *((p, p) for p in placed)})
        # Dependencies come last, since one of them may be a hard link to a secret.
        names.sort(key=lambda each: self._secrets.exemptions.is_among_dependencies(each[1]))
        for path, named in names:
            if layout.kind_at(path) not in view.SHOWN or self._is_open(layout, path, named):
                continue
            if path not in granted and not within_any(path, opened):
                self._hide(layout, path)
            else:
                layout.shows_secrets = True
                if granted.get(path) == view.READ:
                    layout.cover(path, view.READ)
            # This secret is recognised by its location, so it must not be moved.
            if path in placed:
                layout.pin_above(path)
        self._hide_hard_links(layout, indexes, lambda p: p in granted or within_any(p, opened))
        for index in indexes:
            plan_inputs.note_condition(
                index, functools.partial(index.is_unchanged_since, index.version)
            )
        if len(found) > MOST_IGNORED_BY_PATH:
            alike = found | indexes[0].exempt_files
            layout.exempt_files = {path for path in alike if layout.kind_at(path) != view.SECRET}
        for path in sorted(path for index in indexes for path in index.unlisted):
            if layout.kind_at(path) in view.SHOWN:
                layout.cover(path, view.SECRET)
        for path, kind in granted.items():
            if layout.kind_at(path) == view.SECRET and path not in layout.mounts:
                layout.shows_secrets = True
                layout.cover(path, kind)

    def _named(self, layout: Layout) -> set[str]:
        names = self._current_index(self._workspace).secrets.union(self._placed(layout))
        if len(names) > MOST_ON_LOOP:
            before_slow_step()
        return names

    def _shared_secrets(self) -> set[Inode]:
        """Return the secrets that have several names, even those that a profile opens."""
        placed = (path for _, place in self._secrets.places for path in glob.glob(place))
        named = (path for root in self._indexes for path in self._current_index(root).secrets)
        files = shared_files((*placed, *named))
        return {inode for p, inode in files if self._secrets.is_secret(os.path.realpath(p), p)}

    def _is_accounted_for(self, found: FileStatus) -> bool:
        return any(author.is_known(found) for author in tuple(self._authors))

    def _is_open(self, layout: Layout, path: str, named: str) -> bool:
        if path in self._system or not self._secrets.is_exempt(path, named):
            return False
        if version := self._secrets.exemptions.opened.get(path):
            layout.open_files[path] = version
        return True

    def _placed(self, layout: Layout) -> Iterator[str]:
        for start, place in self._secrets.places:
            if start != place or layout.kind_at(start) in view.SHOWN:
                for path in filter(self._secrets.covers, _matches(start, place)):
                    yield os.path.realpath(plan_inputs.note_path(path))

    def _hide(self, layout: Layout, path: str) -> None:
        try:
            mode = os.lstat(path).st_mode
        except PermissionError:
            # Its folder is locked, and the command that locked it could unlock it again.
            while not os.path.lexists(path):
                path = os.path.dirname(path)
            layout.cover(path, view.SECRET)
        except OSError:
            return
        else:
            is_secret_folder = stat.S_ISDIR(mode) and (
                path in self._system or self._secrets.covers_folder(path)
            )
            if is_secret_folder or stat.S_ISREG(mode) or stat.S_ISFIFO(mode):
                layout.cover(path, view.SECRET)

    def _current_index(self, root: str, *, is_added: bool = False) -> SecretIndex:
        if root not in self._indexes:
            depth = () if is_added else (_DEPTH_OUTSIDE,)
            self._indexes[root] = SecretIndex(root, self._secrets, *depth)
        self._indexes[root].refresh()
        return self._indexes[root]

    def _hide_hard_links(
        self, layout: Layout, indexes: list[SecretIndex], is_granted: Callable[[str], bool]
    ) -> None:
        """Hide the hard links to hidden secrets, and to secrets that the layout does not show."""
        hidden = set(layout.of_kind(view.SECRET)).difference(self._system)
        unseen = (start for start, place in self._secrets.places if start == place)
        secrets = (*hidden, *(path for path in unseen if layout.kind_at(path) not in view.SHOWN))
        shared = dict(shared_files(secrets))
        # No index gets an event when the first link to one of these is made.
        files = [path for path in hidden if not layout.mounts[path].is_folder]
        files = [path for path in files if not plan_inputs.has_file(path)]
        known = {path: shared[path] for path in files if path in shared}
        if files:
            plan_inputs.note_condition("hard links", lambda: dict(shared_files(files, 0)) == known)
        inodes = {
            inode
            for path, inode in shared.items()
            if layout.kind_at(path) not in view.SHOWN
            and (path in hidden or self._secrets.covers(path))
        }
        for index in indexes:
            index.track_inodes({number for _, number in inodes})
        linked = {path for index in indexes for path in index.linked}
        for path, inode in shared_files(linked, 0):
            is_open = inode in inodes and layout.kind_at(path) in view.SHOWN
            # Whatever folder this name lies in, the file came there as a link to a secret.
            if is_open and not (is_granted(path) or self._is_open(layout, path, "/")):
                self._hide(layout, path)

    def close(self) -> None:
        self.settle()
        for index in self._indexes.values():
            index.close()
