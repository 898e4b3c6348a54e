"""Reads an agent's settings: its files, again only when they change, and its command line."""

import contextlib
import json
import os
import stat
import time
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar, cast

from twogate.errors import ConfigError
from twogate.formats import jsonc
from twogate.formats.text import read_text

T = TypeVar("T")

# A file that is changed twice within one tick of its clock keeps its stamp.
_CLOCK_TICK_NS = 2_000_000_000


def loaded(path: Path, parse: Callable[[str], T]) -> T:
    """Parse a file, taking an absent one for empty. Raises ConfigError for any other trouble."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return parse("")
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", path) from error
    if not stat.S_ISREG(found.st_mode) and os.path.realpath(path) != os.devnull:
        raise ConfigError("is not a file", path)
    if time.time_ns() - found.st_ctime_ns < _CLOCK_TICK_NS:
        return _read(path, parse)
    stamp = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return cast(T, _read_cached(path, parse, stamp))


@lru_cache(maxsize=256)
def _read_cached(path: Path, parse: Callable[[str], object], stamp: tuple[int, ...]) -> object:
    return _read(path, parse)


def _read(path: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path))
    except (ValueError, SyntaxError, RecursionError) as error:
        raise ConfigError(str(error), path) from error


def read_or_empty(path: Path) -> Any:
    """Parse a JSON or TOML file. One that does not load is empty, as it is to the agent."""
    with contextlib.suppress(ConfigError):
        return loaded(path, tomllib.loads if path.suffix == ".toml" else json_settings)
    return {}


def listed(folder: Path, suffix: str) -> list[Path]:
    """Return a folder's files with this suffix, in order. An absent folder has none."""
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", folder) from error
    # An editor's lock or a `._` twin has the suffix too.
    return [folder / name for name in names if name.endswith(suffix) and name[0] != "."]


def home(env: Mapping[str, str]) -> Path:
    """Return the home folder of the agent whose environment this is."""
    return Path(env.get("HOME") or Path.home())


def project_folders(project: Path, cwd: str | None) -> list[Path]:
    """Return the folders from the root of the project's repository down to `cwd`."""
    above = [project, *project.parents]
    top = next((folder for folder in above if os.path.exists(folder / ".git")), project)
    start = Path(cwd) if cwd and Path(cwd).is_relative_to(project) else project
    return [folder for folder in (*reversed(start.parents), start) if folder.is_relative_to(top)]


def json_settings(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas. Plain JSON takes a faster way."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return jsonc.loads(text)


def entries(settings: Any, key: str, kind: type[T]) -> list[T]:
    """Return the list under a dotted key. A single entry counts as a list of one."""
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


def list_at(value: Any, *keys: str) -> list[Any]:
    """Return the list that these keys lead to. Anything else counts as an empty one."""
    found = dig(value, *keys)
    return found if isinstance(found, list) else []


def first_setting(files: Iterable[Any], *keys: str) -> Any:
    """Return a setting's value from the first of these parsed files that has it."""
    values = (dig(settings, *keys) for settings in files)
    return next((value for value in values if value is not None), None)


def members(files: Iterable[Any], key: str) -> Iterator[tuple[str, Any]]:
    """Yield the members of the object that each of these parsed files has under this key."""
    for settings in files:
        found = dig(settings, key)
        yield from found.items() if isinstance(found, dict) else ()


def process_argv(pid: int) -> list[str]:
    """Return a process's command line. May raise OSError."""
    return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).removesuffix("\0").split("\0")


def parent_pid(pid: int) -> int:
    """Return the id of a process's parent. May raise OSError."""
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def flag_values(argv: Sequence[str], *names: str, many: bool = False) -> Iterator[str]:
    """Yield the values of these flags. With `many`, those are all words up to the next flag."""
    for at, word in enumerate(takewhile(lambda word: word != "--", argv)):
        name, equals, value = word.partition("=")
        if name in names and equals:
            yield value
        elif name in names:
            values = argv[at + 1 :] if many else argv[at + 1 : at + 2]
            yield from takewhile(lambda word: not word.startswith("-"), values)
