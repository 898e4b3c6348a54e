"""Finds the user's scripts that git's settings and hooks name, and those that these name in turn.

Only programs are shown. Any other file that a script reads may hold anything.
"""

import functools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from twogate.isolation import git, plan_inputs
from twogate.isolation.checkouts import is_too_wide
from twogate.isolation.paths import WritableFolders, within_any
from twogate.isolation.plan.user_git.credentials import code_holds_secret, holds_secret
from twogate.isolation.secrets import Secrets

_MOST_FILES, _LARGEST = 2000, 1 << 20
_OF_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/sys", "/nix/store")
_ENDINGS = (
    *(".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".jar"),
    *(".awk", ".sed", ".jq", ".lua"),
)
_SETS_SECRETS = re.compile(r"(?i)secret|token|credential|passw|keys?\b|\benv\b|private")
_FOLDERS = {"HOME": "~", "XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share"}
_VARIABLE = re.compile(rf"\$(\{{)?({'|'.join(_FOLDERS)})\b(?(1)(?:[^{{}}]|\{{\w+\}})*\}})")
_IMPORT = re.compile(r"^\s*(?:from|import) +(\w+(?:, *\w+)*)", re.M)
_REQUIRE = re.compile(r"""require\(["'](\.\.?/[\w./-]+)["']""")


class _Script(NamedTuple):
    holds_secret: bool
    names: tuple[str, ...]


def _folder_of(found: re.Match[str]) -> str:
    return os.environ.get(found[2]) or os.path.expanduser(_FOLDERS[found[2]])


def _modules(code: str) -> Iterator[str]:
    """Yield the files beside it that Python's or Node's code may load."""
    for name in re.findall(r"\w+", " ".join(_IMPORT.findall(code))):
        yield from (f"{name}.py", f"{name}/*")
    yield from (f"{name}.js" for name in _REQUIRE.findall(code))


@functools.lru_cache(maxsize=1024)
def paths_in(code: str, folder: str | None = None) -> tuple[str, ...]:
    """Return the paths that code may mean. `folder` is where it lies, if it is a script."""
    code = _VARIABLE.sub(_folder_of, re.sub(r"(?m)^\s*#(?!!).*|\0", "", code))
    quoted = (found[2] for found in re.finditer(r"""(["'])([~/].*?)\1""", code))
    bare = re.split(r"[\s`;|&<>(){}=,:!]+", re.sub(r"""["']""", "", code))
    paths = [f"{folder}/{module}" for module in _modules(code)] if folder else []
    for word in (*quoted, *bare):
        if word.startswith(("/", "~/")):
            paths.append(os.path.expanduser(word))
        # What follows `$(dirname "$0")`, or a variable that holds it.
        if folder and (beside := re.fullmatch(r"(?:\$\w+|\.|(\.\.))?(/.+)", word)):
            paths.append(f"{folder}/{beside[1] or ''}{beside[2]}")
    tidy = dict.fromkeys("/" + os.path.normpath(path).lstrip("/") for path in paths)
    return tuple(path for path in tidy if len(path) < 1024 and not within_any(path, _OF_SYSTEM))


def _version(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_mode, found.st_ino, found.st_size, found.st_ctime_ns


@functools.lru_cache(maxsize=_MOST_FILES)
def _read(path: str, real: str, version: tuple[int, ...]) -> _Script | None:
    """Return None for a file that is no program. `version` starts with its mode."""
    data, name = git.start_of(path, _LARGEST) or b"", os.path.basename(path)
    is_program = (
        data.startswith((b"#!", b"\x7fELF"))
        or (version[0] & stat.S_IXUSR and ("." not in name or name.endswith(_ENDINGS)))
        or (name.endswith(_ENDINGS) and not _SETS_SECRETS.search(name))
    )
    if not is_program:
        return None
    code = "" if b"\0" in data else os.fsdecode(data)
    folders = {os.path.dirname(path), os.path.dirname(real)}
    names = {named for folder in folders for named in paths_in(code, folder)}
    return _Script(code_holds_secret(code), tuple(sorted(names)))


@functools.lru_cache(maxsize=64)
def _data_holds_secret(text: str) -> bool:
    return holds_secret(text.strip()) if len(text.split()) == 1 else code_holds_secret(text)


def _listed(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(plan_inputs.note_listing(folder)))
    except OSError:
        return []
    return [f"{folder}/{name}" for name in names if name != ".git"]


class Scripts(msgspec.Struct):
    """Collects what is to be shown. It follows nothing that the agent could have written."""

    writable: WritableFolders
    secrets: Secrets
    shown: list[str] = msgspec.field(default_factory=list)
    with_secrets: list[str] = msgspec.field(default_factory=list)
    """Programs with a credential in their text."""
    hidden: list[str] = msgspec.field(default_factory=list)
    """What else in a folder of hooks holds a credential, or may."""
    left_out: set[str] = msgspec.field(default_factory=set)
    """The real paths of the other files that are named."""
    _seen: set[str] = msgspec.field(default_factory=set)

    def add_whole(self, path: str) -> bool:
        """Add a file or a folder that is git's own. Return whether it can be shown."""
        if not _version(plan_inputs.note_path(path)) or self.writable.touches(path):
            return False
        real = os.path.realpath(path)
        is_secret = self.secrets.covers(real) or self.secrets.covers_folder(real)
        if is_secret or is_too_wide(real) or self.writable.lies_below(real) or real == os.devnull:
            return False
        self.shown.append(path)
        self.add(below := list(self._below(path)))
        data = self.left_out.intersection(map(os.path.realpath, below))
        self.hidden += (file for file in data if _data_holds_secret(git.read_text(file)))
        self.hidden += filter(os.path.isdir, [f"{real}/.git"])
        return True

    def _below(self, folder: str, depth: int = 3) -> Iterator[str]:
        for path in _listed(folder):
            yield path
            if depth and os.path.isdir(path):
                yield from self._below(path, depth - 1)

    def add(self, paths: Iterable[str]) -> None:
        """Add those of the paths that are programs."""
        waiting = list(paths)
        while waiting and len(self._seen) < _MOST_FILES:
            if (path := waiting.pop()) not in self._seen:
                self._seen.add(path)
                waiting += self._visit(path)

    def _visit(self, path: str) -> Iterable[str]:
        folder, name = os.path.split(path)
        # A hook that runs each script of a folder.
        if name.endswith(".d") or "*" in name or "$" in name:
            folder = path if name.endswith(".d") else folder
            return [] if is_too_wide(os.path.realpath(folder)) else _listed(folder)
        version = _version(plan_inputs.note_path(path))
        if not version or not stat.S_ISREG(version[0]) or self.writable.touches(path):
            return []
        plan_inputs.note_condition(("script", path), lambda: _version(path) == version)
        real = os.path.realpath(path)
        is_secret = self.secrets.covers(path) or self.secrets.covers(real)
        if is_secret or not (script := _read(path, real, version)):
            self.left_out.add(real)
            return []
        self.shown.append(path)
        if script.holds_secret:
            self.with_secrets.append(real)
        for each in dict.fromkeys((path, real)):
            environment = os.path.dirname(os.path.dirname(each))
            if os.path.isfile(f"{environment}/pyvenv.cfg") and not is_too_wide(environment):
                self.shown.append(environment)
        return script.names
