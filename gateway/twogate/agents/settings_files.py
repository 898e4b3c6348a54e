"""Reading an agent's settings, again only when they change."""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from twogate.errors import ConfigError
from twogate.formats.text import read_text

T = TypeVar("T")

# A file that is changed twice within one tick of its clock keeps its stamp.
_SETTLED_NS = 2_000_000_000
_STRING = r'"(?>(?:[^"\\\n]|\\.)*)"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def loaded(path: Path, parse: Callable[[str], T]) -> T:
    """An absent file is parsed as an empty one. Any other trouble is a ConfigError."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return parse("")
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", path) from error
    if not stat.S_ISREG(found.st_mode) and os.path.realpath(path) != os.devnull:
        raise ConfigError("is not a file", path)
    if time.time_ns() - found.st_ctime_ns < _SETTLED_NS:
        return _read(path, parse)
    stamp = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return cast(T, _remembered(path, parse, stamp))


@lru_cache(maxsize=256)
def _remembered(path: Path, parse: Callable[[str], object], stamp: tuple[int, ...]) -> object:
    return _read(path, parse)


def _read(path: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path))
    except (ValueError, SyntaxError, RecursionError) as error:
        raise ConfigError(str(error), path) from error


def listed(folder: Path, suffix: str) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", folder) from error
    # An editor's lock or a `._` twin has the suffix too.
    return [folder / name for name in names if name.endswith(suffix) and name[0] != "."]


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def project_folders(project: Path, cwd: str | None) -> list[Path]:
    """From the root of the project's repository down to where the command starts."""
    above = [project, *project.parents]
    top = next((folder for folder in above if os.path.exists(folder / ".git")), project)
    start = Path(cwd) if cwd and Path(cwd).is_relative_to(project) else project
    return [folder for folder in (*reversed(start.parents), start) if folder.is_relative_to(top)]


def json_settings(text: str) -> Any:
    """Comments and trailing commas are passed over."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return json.loads(_LAST_COMMA.sub(r"\1", text)) if text.strip() else {}


def entries(settings: Any, key: str, kind: type[T]) -> list[T]:
    """The list under a dotted key. A single entry counts as a list of one."""
    for name in key.split("."):
        if not isinstance(settings, dict):
            raise ValueError(f"what should hold `{name}` is not an object")
        if (settings := settings.get(name)) is None:
            return []
    found = settings if isinstance(settings, list) else [settings]
    if not all(isinstance(entry, kind) for entry in found):
        raise ValueError(f"`{key}` must be a list of {'strings' if kind is str else 'tables'}")
    return found


def dig(value: Any, *keys: str) -> Any:
    """Return what these keys lead to in nested objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
