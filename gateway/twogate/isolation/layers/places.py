"""Finds this user's toolchain folders and settings, by the table of toolchains."""

import contextlib
import functools
import os
import pwd
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from twogate.config.settings import Settings
from twogate.isolation.inside.view import within
from twogate.isolation.layers.settings_files import Filtered, without_credentials
from twogate.isolation.paths import WritableFolders, follow, real_home, within_any
from twogate.isolation.plan.toolchains import SYSTEM
from twogate.isolation.secrets import PathPatterns, Secrets
from twogate.isolation.toolchains import JAVA_OPTIONS, TOOLCHAINS, Toolchain, shared_locator

_LARGEST_FILE = 1 << 20
_PASSWD = "/etc/passwd"
NAMES_CERTIFICATES = re.compile(r"(?i)(\A|\.)(cafile|cert|cainfo|ssl_verify|httpsCaFilePath)\Z")


@dataclass(frozen=True)
class Place:
    """One folder of a layer, by its real path."""

    path: str
    lower: int | None
    """The inode of the user's folder, if that is to be shown."""
    caches: tuple[str, ...] = ()
    """The caches that it is or holds. With no overlay, they are private and the rest read-only."""
    indexes: tuple[str, ...] = ()


class Places(msgspec.Struct):
    """What was found, with all that it was found from."""

    variables: object
    folders: list[Place] = msgspec.field(default_factory=list)
    files: dict[str, str] = msgspec.field(default_factory=dict)
    """The text to show at each real path."""
    links: dict[str, str] = msgspec.field(default_factory=dict)
    _folders_seen: dict[str, int | None] = msgspec.field(default_factory=dict)
    _files_seen: dict[str, tuple[int, int] | None] = msgspec.field(default_factory=dict)

    def is_current(self) -> bool:
        """Return whether the user has since made, removed or edited none of it."""
        return all(_inode(path) == was for path, was in self._folders_seen.items()) and all(
            _version(path) == was for path, was in self._files_seen.items()
        )

    def note_folder(self, named: str) -> int | None:
        return self._folders_seen.setdefault(named, _inode(named))

    def files_at(self, pattern: str) -> list[str]:
        if (folder := pattern.removesuffix("/*")) == pattern:
            return [pattern]
        with contextlib.suppress(OSError):
            if self._files_seen.setdefault(folder, _version(folder)):
                return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
        return []

    def read(self, named: str) -> str | None:
        if self._files_seen.setdefault(named, _version(named)):
            with contextlib.suppress(OSError, ValueError):
                if os.path.isfile(named) and os.path.getsize(named) < _LARGEST_FILE:
                    return Path(named).read_text("utf-8-sig")
        return None


def _inode(path: str) -> int | None:
    # Most are absent, and asking first is quicker than the error.
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino if os.access(path + "/", os.X_OK) else None
    return None


def _version(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return ((found := os.stat(path)).st_ino, found.st_ctime_ns) if os.access(path, 0) else None
    return None


class UsersFiles:
    """Reads the files that the table names, if only the user can have written them."""

    def __init__(self, settings: Settings, writable: WritableFolders) -> None:
        self._writable = writable
        self._own_secrets = PathPatterns(settings, settings.secrets, "secrets")
        self._state = [os.path.realpath(folder) for folder in settings.private_folders]

    def read(self, paths: Iterable[str], places: Places) -> Iterator[tuple[str, str]]:
        """Yield each file's name and text. `places` notes what was looked at."""
        for pattern in shared_locator().expand(paths):
            for named in places.files_at(pattern):
                if self._writable.touches(named) or self._own_secrets.covers(named):
                    continue
                text = places.read(named)
                if text is not None and not within_any(os.path.realpath(named), self._state):
                    yield named, text


class PlaceFinder:
    """Takes nothing from a file or a link that the agent can write."""

    def __init__(self, settings: Settings, writable: WritableFolders, secrets: Secrets) -> None:
        self.locator = shared_locator()
        self._writable, self._secrets = writable, secrets
        self._files = UsersFiles(settings, writable)
        self._state = [os.path.realpath(folder) for folder in settings.private_folders]
        self._workspace = str(settings.workspace)
        self._prefixes = set(map(os.path.realpath, (sys.prefix, sys.base_prefix)))
        self.python = os.path.realpath(sys.base_prefix)
        """The observer runs from here, inside the sandbox, so no layer may replace any of it."""

    def find(self) -> Places:
        places = Places(self.locator.values)
        folders: dict[str, Place] = {}
        for toolchain in TOOLCHAINS.values():
            settings = self._settings(toolchain, places)
            for place in self._folders(toolchain, settings, places):
                if place.path not in folders or place.lower is not None:
                    folders[place.path] = place
            if toolchain.home_from_passwd:
                _add_passwd(places)
        shown = [path for path, place in folders.items() if place.lower is not None]
        caches = [path for place in folders.values() for path in place.caches]
        places.folders = [
            replace(place, caches=tuple(cache for cache in caches if within(cache, path)))
            for path, place in sorted(folders.items())
            if not within_any(os.path.dirname(path), shown)
        ]
        return places

    def _real(self, named: str, places: Places) -> str | None:
        real, links = follow(named)
        if self._writable.planted_link(links) or within_any(real, self._state):
            return None
        places.links.update(links)
        return real

    def _settings(self, toolchain: Toolchain, places: Places) -> Filtered:
        """Add the toolchain's settings files. Return the values of all of them."""
        expand, values = self.locator.expand, self.locator.values
        options = " ".join(one for name in JAVA_OPTIONS for one in values.get(name, ()))
        every = Filtered(values=re.findall(r"-D([\w.]+)=(\S+)", options))
        texts: dict[str, str] = {}
        for named, text in self._files.read(toolchain.settings, places):
            filtered = without_credentials(named, text)
            every.values += filtered.values
            if filtered.text or not self._secrets.covers(named):
                texts[named] = filtered.text
        self._add_first_settings(toolchain, every, texts)
        for key, value in every.values:
            for named in expand([value]) if NAMES_CERTIFICATES.search(key) else ():
                text = "" if self._writable.touches(named) else places.read(named) or ""
                if "-----BEGIN CERTIFICATE" in text and "PRIVATE KEY" not in text:
                    texts[named] = text
        for named, text in texts.items():
            if not self._writable.touches(named) and (real := self._real(named, places)):
                places.files[real] = text
        return every

    def _add_first_settings(self, tool: Toolchain, given: Filtered, texts: dict[str, str]) -> None:
        lines, expand = tool.first_settings, self.locator.expand
        if not any(any(given.values_of(re.split("[=:]", line)[0])) for line in lines.values()):
            for ending, line in lines.items():
                for named in (path for path in expand(tool.settings) if path.endswith(ending)):
                    texts[named] = f"{line.format(expand(tool.caches)[0])}\n{texts.get(named, '')}"

    def _folders(self, toolchain: Toolchain, settings: Filtered, places: Places) -> Iterator[Place]:
        on_path = set(map(os.path.realpath, filter(os.path.isabs, os.get_exec_path())))
        paths = functools.partial(self.locator.expand, values_of=settings.values_of)
        for role in ("caches", "environments", "programs", "installations", "homes"):
            for named in paths(getattr(toolchain, role)):
                lower = None if role == "homes" else places.note_folder(named)
                if role == "installations" and lower is None:
                    continue
                real = self._real(named, places)
                if real is None or not self._may_cover(real):
                    continue
                if self._secrets.covers_folder(real) or (
                    role == "programs" and real not in on_path
                ):
                    lower = None
                yield Place(real, lower, (real,) if role == "caches" else (), toolchain.indexes)

    def _may_cover(self, path: str) -> bool:
        """A variable may name any folder, and some hold far more than a cache."""
        too_much = (real_home(), self._workspace, "/tmp", "/usr/local/lib", *SYSTEM, *self._state)
        wide = (f"{real_home()}/{name}" for name in (".cache", ".config", ".local/share"))
        if any(within(each, path) for each in (*too_much, *wide)):
            return False
        own = (f"{self.python}/lib", f"{self.python}/bin", self._workspace)
        if within_any(path, ("/proc", "/dev", "/sys", *own)) or path in self._prefixes:
            return False
        if os.path.lexists(path) and not os.path.isdir(path):
            return False
        # A mount keeps its own name from being replaced, but not that of a folder above it.
        held = (self.python, os.path.realpath(sys.executable))
        return not any(within(each, path) for each in held) or os.path.dirname(self.python) == path


def _add_passwd(places: Places) -> None:
    """Make the password file agree with HOME. A directory service is out of a sandbox's reach."""
    uid, home = os.getuid(), os.path.expanduser("~")
    rows = [line.split(":") for line in (places.read(_PASSWD) or "").splitlines()]
    own = next((row for row in rows if row[2:3] == [str(uid)]), None)
    if not rows or ":" in home or (own and own[5:6] == [home]):
        return
    if own is None:
        own = ["user", "x", str(uid), str(os.getgid()), "", home, "/bin/sh"]
        with contextlib.suppress(KeyError):
            own[0] = pwd.getpwuid(uid).pw_name
        rows.append(own)
    own[5:6] = [home]
    places.files[os.path.realpath(_PASSWD)] = "".join(":".join(row) + "\n" for row in rows)
