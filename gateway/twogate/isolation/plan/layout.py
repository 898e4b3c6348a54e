"""A sandbox's file system, and the arguments that make bubblewrap build it."""

import functools
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from twogate.config.settings import Profile
from twogate.isolation import plan_inputs
from twogate.isolation.inside import view
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.paths import follow

# Under /dev because that is the sandbox's own even when a profile shows all of the host.
OWN_FILES = "/dev/.twogate"
EMPTY_FOLDER, NO_FILE = f"{OWN_FILES}/empty", f"{OWN_FILES}/null"
SPARE_ROOT = f"{OWN_FILES}/root"
GIT_COPIES = f"{OWN_FILES}/git"
# bubblewrap reads the whole mount table for each mount, and takes at most 9,000 arguments.
_MOST_FOR_BUBBLEWRAP = 150
_COVERS = (view.PINNED, view.PROTECTED, view.SECRET, view.SOCKET)


def local_copy(config: str) -> str:
    """Return where a sandbox has the copy that stands in for a repository's config."""
    return f"{GIT_COPIES}/repository{config}"


@dataclass(frozen=True)
class Mount:
    """What stands at one path. `kind` is one of the constants in `inside.view`."""

    kind: str
    is_folder: bool = True
    identity: tuple[int, int] | None = None
    """The host's device and inode, which show whether the file has been replaced since."""
    source: str | None = None
    """For a private folder, or a copy of a file, where the host keeps it."""
    overlay: str | None = None
    """If that folder is an overlay's upper one, where the overlay is mounted."""
    shadow: str | None = None
    """For a shadow, where the host keeps it."""
    copy: str | None = None
    """Where the host keeps what is shown here, read-only, in place of its own."""


def mount_of(path: str, kind: str) -> Mount | None:
    """Return a mount of the host's file or folder, or None if it does not exist."""
    try:
        found = os.lstat(plan_inputs.note_path(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Mount(kind, stat.S_ISDIR(found.st_mode), (found.st_dev, found.st_ino))


@dataclass
class Layout:
    """The mounts and links of one sandbox, by path."""

    mounts: dict[str, Mount] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """The host's links that lead to what is mounted."""
    guarded: set[str] = field(default_factory=set)
    """Protected names that no mount can cover."""
    shadowed: dict[str, str] = field(default_factory=dict)
    """The paths that have a shadow, or get one when they are made, each with its usual name."""
    sockets: list[str] = field(default_factory=list)
    unavailable: list[tuple[str, str]] = field(default_factory=list)
    """The paths that the profile names and the host lacks, each as (profile key, path)."""
    exempt_files: set[str] = field(default_factory=set)
    """The visible files that have a secret's name. Filled only if secrets are very many."""
    open_files: dict[str, tuple[int, int]] = field(default_factory=dict, compare=False)
    """The files with a secret's name that are exempt, each with its inode and change time."""
    shows_secrets: bool = False
    """Whether the profile opens a secret that exists."""
    granted: tuple[str, ...] = field(default=(), compare=False)
    """The files and folders whose secrets the profile opens."""
    secret_names: str = ""
    """A regular expression that the bare name of each secret file in the workspace matches."""
    wanted: set[str] = field(default_factory=set)
    """The files that the user's hooks and filters name, and that are not shown."""
    keeps_git_proxy: bool = False
    """Whether git goes by its own proxy, where otherwise it must go by Twogate's."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that lead programs to what is mounted for them."""

    def kind_at(self, path: str) -> str:
        """Return the kind of the mount that covers a path."""
        root = view.covering(self.mounts, path)
        return view.ABSENT if root is None else self.mounts[root].kind

    def of_kind(self, *kinds: str) -> list[str]:
        return [path for path, mount in self.mounts.items() if mount.kind in kinds]

    def cover(self, path: str, kind: str) -> None:
        """Mount the host's path as `kind`, if it exists."""
        if mount := mount_of(path, kind):
            self.mounts[path] = mount

    def pin_above(self, path: str) -> None:
        """Make each writable parent a mount point, so that no rename can move the path away."""
        while (parent := os.path.dirname(path)) != path:
            path = parent
            if (mount := self.mounts.get(path)) is None:
                if self.kind_at(path) in view.WRITABLE:
                    self.cover(path, view.PINNED)
            elif mount.kind == view.PINNED:
                return  # and so is all that lies above it

    def protect(self, paths: Iterable[str]) -> None:
        """Make these paths read-only. Links and absent names are left to `inside.guard`."""
        present: dict[str, None] = {}
        names: set[str] = set()
        folder_of = functools.cache(follow)
        waiting = list(paths)
        while waiting:
            folder, name = os.path.split(named := waiting.pop())
            real, links = folder_of(folder)
            names.update(links)
            real = plan_inputs.note_path(os.path.join(real, name))
            if name in ("", ".", "..") or os.path.islink(real):
                real, links = follow(named)
                names.update(links)
            if os.path.lexists(real):
                present[real] = None
                continue
            while not os.path.lexists(parent := os.path.dirname(real)):
                real = parent
            # A file where a folder is due could be replaced by that folder.
            names.add(real) if os.path.isdir(parent) else waiting.append(parent)
        for path in self.of_kind(*view.WRITABLE, view.SHADOW):
            if view.covering(present, path):
                self.cover(path, view.PROTECTED)
        for path in sorted(present):
            if self.kind_at(path) in view.WRITABLE:
                self.cover(path, view.PROTECTED)
            self.pin_above(path)
        for path in names:
            self._guard(path)

    def _guard(self, path: str) -> None:
        if self.kind_at(path) in view.WRITABLE:
            self.guarded.add(path)
        self.pin_above(path)

    def unguarded(self) -> set[str]:
        """Return the protected names that no mount can cover now, even if one did at first."""
        protected = self.of_kind(view.PROTECTED)
        return self.guarded | {p for p in protected if os.path.islink(p) or not os.path.exists(p)}

    @functools.cached_property
    def kinds(self) -> Mapping[str, str]:
        """The kind of each mount. It is cached, so read it only once the layout is complete."""
        return {path: mount.kind for path, mount in self.mounts.items()}

    @functools.cached_property
    def deferred(self) -> set[str]:
        """The mounts of a large layout that are added after bubblewrap starts. Also cached."""
        if len(self.mounts) <= _MOST_FOR_BUBBLEWRAP:
            return set()
        covers = {
            path
            for path in self.of_kind(*_COVERS)
            if self.kind_at(os.path.dirname(path)) in view.SHOWN and not self.mounts[path].copy
        }
        # What has another mount below it, the host's or ours, must be in place before that one.
        for path in (self.mounts.keys() - covers) | mount_points("self"):
            while path:
                covers.discard(path)
                path = path.rpartition("/")[0]
        return covers

    def private_place(self, path: str) -> tuple[str, list[str]] | None:
        """For a path in a private folder, return the host's folder and the names below it."""
        root = view.covering(self.mounts, os.path.dirname(path))
        if root is None or (source := self.mounts[root].source) is None:
            return None
        return source, os.path.relpath(path, root).split("/")

    def on_host(self, path: str) -> str:
        """Return where the host keeps what the sandbox has at a path, without following links."""
        place = self.private_place(path)
        return os.path.join(place[0], *place[1]) if place else path

    def stand_ins(self) -> list[str]:
        """Return the empty folders that bubblewrap mounts in place of the host's."""
        paths = sorted(set(self.of_kind(view.ABSENT, view.SECRET)) - self.deferred)
        folders = [path for path in paths if self.mounts[path].is_folder]
        return folders if "/" in self.mounts else ["/", *folders]

    def arguments(self, mask: str) -> Iterator[str]:
        """Yield bubblewrap's arguments. `mask` is the host's file that covers hidden ones."""
        for path in sorted(self.mounts.keys() - self.deferred):
            yield from _mount_arguments(path, self.mounts[path], mask)
        for path, target in self.links.items():
            if self.kind_at(path) == view.ABSENT:
                yield from ("--symlink", target, path)
        # A write to an empty stand-in would otherwise succeed, and vanish.
        for path in self.stand_ins():
            yield from ("--remount-ro", path)


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox was built from. `state` is the real path of the state folder."""

    profile: Profile
    layout: Layout
    workspace: str
    state: str


def _mount_arguments(path: str, mount: Mount, mask: str) -> tuple[str, ...]:
    if mount.copy:
        return ("--ro-bind", mount.copy, path)
    if mount.kind == view.OWN:
        return (f"--{path[1:]}", path)
    if mount.kind in (view.READ, view.PROTECTED):
        return ("--ro-bind", mount.source or path, path)
    if mount.kind in (*view.WRITABLE, view.PRIVATE, view.SHADOW):
        return ("--bind", mount.overlay or mount.source or mount.shadow or path, path)
    if mount.is_folder:
        return ("--tmpfs", path)
    return ("--ro-bind", mask if mount.kind == view.SECRET else "/dev/null", path)
