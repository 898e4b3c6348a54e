"""Decides which files are secrets: those that a pattern matches and that are not exempt."""

import contextlib
import fnmatch
import functools
import glob
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from twogate import known_agents
from twogate.config.files import CONFIG_NAMES
from twogate.config.settings import Settings
from twogate.config.tracked_files import counterpart
from twogate.errors import ConfigError
from twogate.isolation.exemptions.verdicts import Exemptions
from twogate.isolation.toolchains import credential_files

Inode = tuple[int, int]
"""A device, and a file's number on it."""

# These match files alone: a folder named .env is usually a virtual environment.
FILE_NAMES = (
    *(".env", ".env.*", "*.pem", "*.p12", "*.pfx", ".netrc", ".pgpass", ".git-credentials"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
)
SAMPLES = (".env*.example", ".env*.sample", ".env*.template", ".env*.dist")
_IN_HOME = (
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker/config.json", ".password-store"),
    *(".vault-token", ".terraform.d/credentials.tfrc.json"),
    *(".config/gcloud", ".config/gh", ".config/git/credentials", ".local/share/keyrings"),
    *(name for agent in known_agents.all_facts() for name in agent.secrets_in_home),
)
_IN_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/ssh/ssh_host_*_key", "/etc/ssl/private")
# Enough for `~/.gnupg/private-keys-v1.d/KEY`. These folders are listed for every call.
_LINK_DEPTH = 2
# The kernel stamps files from a clock that lags by up to a tick.
_TICK = 0.02


def _escape(path: str | Path) -> str:
    return re.sub(r"([*?\[\]\\!# ])", r"\\\1", PurePath(path).as_posix())


def _regex(pattern: str, key: str) -> str:
    # pathspec would take a class such as `[:digit:]` for the letters of its name.
    if not re.search(r"\[:\w+:\]", pattern):
        with contextlib.suppress(ValueError, re.error):
            if regex := GitIgnoreSpecPattern.pattern_to_regex(pattern)[0]:
                return str(re.compile(regex, re.S).pattern)
    raise ConfigError(f"{key}: {pattern!r} is not a valid pattern")


def _file_regex(names: tuple[str, ...]) -> str:
    choices = "|".join(re.escape(name).replace(r"\*", "[^/]*") for name in names)
    return rf"(?:.*/)?(?:{choices})\Z"


class PathPatterns:
    """Patterns as in .gitignore: the last that matches decides, and `!` makes an exception."""

    def __init__(self, settings: Settings, patterns: Sequence[str], key: str) -> None:
        self.rules: list[tuple[str, bool]] = []
        """Regular expressions for an absolute path without its first slash, with verdicts."""
        self.places: list[tuple[str, str]] = []
        """For each pattern with a fixed location: its fixed start, and the whole as a glob."""
        self._names: list[str] = []
        self._key = key
        base = settings.file.parent if settings.file else settings.workspace
        self._bases = (base, counterpart(Path(os.path.realpath(base)), settings.workspace))
        for pattern in patterns:
            self._add(pattern.removeprefix("!"), secret=not pattern.startswith("!"))

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], bool]]:
        return [(re.compile(regex, re.S), secret) for regex, secret in self.rules]

    def _add(self, pattern: str, *, secret: bool) -> None:
        pattern = pattern.rstrip("/").removesuffix("/**") or "/"
        name = pattern.removeprefix("**/")
        if "/" not in name and name != "~":
            self.rules.append((_regex(f"**/{name}", self._key), secret))
            self._names.append(name)
            return
        parts = PurePath(os.path.expanduser(pattern)).parts
        fixed = next((n for n, part in enumerate(parts) if glob.has_magic(part)), len(parts))
        starts, rest = [base.joinpath(*parts[:fixed]) for base in self._bases], parts[fixed:]
        forms = (*map(os.path.abspath, starts), *map(os.path.realpath, starts))
        for folder in dict.fromkeys(forms):
            self.rules.append((_regex("/".join((_escape(folder), *rest)), self._key), secret))
            if secret and "**" in rest:
                self._names.append(rest[-1])
            elif secret:
                self.places.append((folder, os.path.join(glob.escape(folder), *rest)))

    def covers(self, path: str | Path) -> bool:
        """Return whether the patterns match an absolute path."""
        relative = PurePath(path).as_posix().lstrip("/")
        return next(
            (secret for rx, secret in reversed(self._compiled) if rx.match(relative)), False
        )

    def covers_folder(self, path: str) -> bool:
        """Return whether the patterns match everything in a folder."""
        return self.covers(f"{path}/-")

    def may_lie_in(self, folder: str) -> bool:
        """Return whether a path below this folder could match. A bare name can match anywhere."""
        here = PurePath(folder)
        return bool(self._names) or any(
            PurePath(fixed).is_relative_to(here) or here.is_relative_to(fixed)
            for fixed, _ in self.places
        )


class Secrets(PathPatterns):
    """The built-in patterns for secret files, followed by the config's `secrets`.

    `covers` goes by a path alone. `is_secret` is the answer for the file that is there now.
    """

    def __init__(self, settings: Settings) -> None:
        in_home = (*(f"~/{name}" for name in _IN_HOME), *credential_files())
        # The tokens of a person's servers are kept there, even while a change to it waits.
        local = [f"./{CONFIG_NAMES[1]}"] if settings.file else []
        super().__init__(settings, (*in_home, *_IN_SYSTEM, *local, *settings.secrets), "secrets")
        self.rules[:0] = [(_file_regex(FILE_NAMES), True), (_file_regex(SAMPLES), False)]
        self.name_pattern = "|".join(map(fnmatch.translate, (*FILE_NAMES, *self._names)))
        self.could_be_named = re.compile(self.name_pattern).match
        """A quick test of a bare name, which every secret that is not in `places` passes."""
        self._starts = tuple(start for start, _ in self.places)
        self._hides_whole = functools.lru_cache(maxsize=1 << 16)(self.covers_folder)
        self.exemptions = Exemptions(settings, self.is_named)
        usual = settings.profiles[settings.profile]
        opened = (*usual.read, *usual.write) if "read-secret" in settings.policy.disable else ()
        self.left_open = frozenset(map(str, opened))
        """The paths that the user has opened both in the profile and in the policy."""

    def is_named(self, path: str) -> bool:
        """Like `covers`, and quicker, but blind to files that only their folder makes secret."""
        may_be = self.could_be_named(os.path.basename(path)) or path.startswith(self._starts)
        return bool(may_be) and self.covers(path)

    def is_exempt(self, path: str, named: str | None = None) -> bool:
        """Return whether the file at a real path is open. `named` is a link that led to it."""
        # Nothing is exempt in a folder that is secret as a whole.
        folders = {os.path.dirname(path), os.path.dirname(named or path)}
        if any(map(self._hides_whole, folders)):
            return False
        is_singled_out = path.startswith(self._starts) and any(
            fnmatch.fnmatchcase(path, place) for _, place in self.places
        )
        return self.exemptions.is_open(path, named, is_singled_out=is_singled_out)

    def open_files(self) -> list[str]:
        """Return the exempt files among those judged so far, which after a plan is all of them."""
        return [path for path in tuple(self.exemptions.opened) if self.is_exempt(path)]

    def is_secret(self, path: str, named: str | None = None) -> bool:
        """Return whether the file at a real path is a secret. So is one that is yet to be made."""
        if named is None or not self.covers(named):
            named = path
            if not self.covers(path):
                return False
        return not self.is_exempt(path, named)


def _shared_inode(found: os.stat_result) -> Inode | None:
    """Return the inode of a non-empty file with several names. Package managers link empty ones."""
    is_shared = stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and found.st_size > 0
    return (found.st_dev, found.st_ino) if is_shared else None


def shared_files(paths: Iterable[str], depth: int = _LINK_DEPTH) -> Iterator[tuple[str, Inode]]:
    """Yield the files with more than one name, among these paths and in these folders."""
    for path in paths:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            if inode := _shared_inode(found):
                yield path, inode
            elif depth and stat.S_ISDIR(found.st_mode):
                yield from shared_files(
                    (os.path.join(path, n) for n in os.listdir(path)), depth - 1
                )


def is_link_to_secret(path: str, workspace: str, secrets: Secrets) -> bool:
    """Return whether a file is a hard link to a secret. The policy asks this for every tool."""
    try:
        found = os.stat(path)
    except OSError:
        return False
    if (inode := _shared_inode(found)) is None:
        return False
    # A new name changes the file's change time, so a search since then has seen all its names.
    if found.st_ctime > _search(workspace, secrets)[0] - _TICK:
        _search.cache_clear()
    names = _search(workspace, secrets)[1].get(inode, ())
    return any(secrets.is_secret(os.path.realpath(name), name) for name in names)


@functools.lru_cache(maxsize=4)
def _search(workspace: str, secrets: Secrets) -> tuple[float, dict[Inode, list[str]]]:
    """Return when the search began, and the secrets' names of each inode that has several."""
    began, named = time.time(), [path for _, place in secrets.places for path in glob.glob(place)]
    for parent, folders, files in os.walk(workspace):
        named += (os.path.join(parent, n) for n in filter(secrets.could_be_named, folders + files))
    names: dict[Inode, list[str]] = {}
    for path, inode in shared_files(named):
        if secrets.covers(path):
            names.setdefault(inode, []).append(path)
    return began, names
