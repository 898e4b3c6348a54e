"""Reading each value of a config as the type that its key calls for.

Errors quote a value as it was written, never as the environment filled it in.
"""

import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml

from twogate.config.files import TREE, Files
from twogate.config.syntax import read_tree
from twogate.diagnostics import log_to
from twogate.errors import ConfigError
from twogate.formats.text import nearest, shorten, visible

T = TypeVar("T")

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?:(?:env:)?(?P<name>[A-Za-z_]\w*|/)|input:(?P<input>[^}:$]+))"
    r"(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?",
    re.ASCII,
)
_FOR_THE_PROJECT = (
    *("workspaceFolder", "workspaceRoot", "workspacePath", "cwd", "extensionPath"),
    *("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT"),
)
EDITORS_VARIABLES: Mapping[str, Callable[[Path], object]] = {
    **dict.fromkeys(_FOR_THE_PROJECT, Path),
    "workspaceFolderBasename": lambda project: project.name,
    "userHome": lambda project: Path.home(),
    **dict.fromkeys(("pathSeparator", "/"), lambda project: os.sep),
}
"""What agents and editors fill in for a server, from the project's folder."""
# To replace these would drop, unseen, whatever the shared config gains later.
_ADDED_TO = ("secrets", "policy.paths")
_NULLS = ("", "~", "null", "Null", "NULL")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*"
_TIME_PART = _AMOUNT + r"(ms|min|s|m|h|d)\s*"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}


@dataclass(frozen=True)
class Value:
    """A node of a YAML file, with its place there. Each reader raises ConfigError."""

    node: yaml.Node
    file: Path
    line: int
    where: str = ""
    """The keys that lead here, joined by dots."""
    under: "Value | None" = None
    """What the shared config has in this place, if this value overrides it."""
    lenient: bool = False
    """Whether a variable that is not set is left as it is written."""
    files: Files = field(default=TREE, compare=False, repr=False)
    """The version of the config's files that it was read from."""
    project: Path | None = None
    """What `${workspaceFolder}` means. Only a server's settings have such variables."""
    paths_start: Path | None = None
    """Where relative paths start, if not at the file's folder."""

    def fail(self, cause: str) -> NoReturn:
        """Raise a ConfigError that names this value's file, line and keys."""
        place = f"{self.where}: " if self.where else ""
        raise ConfigError(visible(place + cause), self.file, self.line or None) from None

    def expected(self, what: str) -> NoReturn:
        """Fail, saying what was expected and what was written."""
        self.fail(f"expected {what}, got {self.shown}")

    def warn(self, text: str) -> None:
        """Print a warning that names this value's file, line and keys."""
        # The config loads before logging is set up, and structlog's default is stdout.
        place = f"{self.file}:{self.line}" if self.line else str(self.file)
        log_to(sys.stderr).warning(visible(": ".join(filter(None, (place, self.where, text)))))

    @property
    def start(self) -> Path:
        """The folder at which relative paths start."""
        return self.paths_start or self.file.parent

    @property
    def shown(self) -> str:
        """The value as an error may quote it."""
        if self.is_text:
            return repr(shorten(self.node.value, 80)) if self.node.value else "nothing"
        return "a list" if self.is_list else "keys and values"

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_null(self) -> bool:
        """Whether it is empty, or is YAML's null."""
        node = self.node
        return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS

    def entries(self) -> dict[str, "Value"]:
        """Read a mapping whose keys the user chooses."""
        if self.is_null:
            return {}
        if not self.is_mapping:
            self.expected("keys and values, as in `key: value`")
        own: dict[str, Value] = {}
        for key_node, node in self.node.value:
            key = self._at(key_node)
            name = key.written()
            if name in own:
                key.fail(f"duplicate key {key.shown}, first on line {own[name].line}")
            own[name] = replace(key, node=node, where=f"{self.where}.{name}".lstrip("."))
        if merge := own.pop("<<", None):
            for source in merge.items() if merge.is_list else [merge]:
                own = replace(source, where=self.where).entries() | own
        if self.under is None:
            return own
        shared = replace(self.under, lenient=self.lenient, project=self.project).entries()
        return shared | {
            name: value.over(shared[name]) if name in shared else value
            for name, value in own.items()
        }

    def over(self, shared: "Value") -> "Value":
        """Lay this value over the shared config's. Mappings merge, and most else replaces."""
        if self.is_null:
            return shared
        merges = shared.is_mapping or self.where in _ADDED_TO
        return replace(self, under=shared) if merges and not shared.is_null else self

    def section(self, keys: Collection[str], also: Collection[str] = ()) -> dict[str, "Value"]:
        """Read a mapping of known keys, dropping empty ones. Errors do not list `also`."""
        entries = self.entries()
        for key, value in entries.items():
            if key not in keys and key not in also:
                advice = advice_on(key, keys, also)
                replace(value, where=self.where).fail(f"unknown key {shorten(key, 80)!r}; {advice}")
        return {key: value for key, value in entries.items() if not value.is_null}

    def check_version(self) -> None:
        """Refuse a later version first, since that explains more than its unknown keys would."""
        version = self.entries().get("version")
        if version and not version.is_null and version.text() not in ("1", "1.0"):
            version.expected("1, the only config version that this Twogate reads")

    def fields(self, readers: "Readers") -> dict[str, Any]:
        """Read a section, passing each key that is present to its reader."""
        return {key: readers[key](value) for key, value in self.section(readers).items()}

    def read_as(self, kind: Callable[..., T], **readers: Callable[["Value"], Any]) -> T:
        """Read a section whose keys are the fields of a dataclass.

        A field's type chooses its reader, unless one is given. One with no default is required.
        """
        keys = inspect.signature(kind).parameters.values()
        by_key = {key.name: readers.get(key.name) or _BY_TYPE[key.annotation] for key in keys}
        found = self.fields(by_key)
        for key in keys:
            if key.default is key.empty and not found.get(key.name):
                self.fail(f"`{key.name}` is missing")
        return kind(**found)

    def items(self) -> list["Value"]:
        if not self.is_list:
            self.fail("expected a list, as in [a, b]")
        shared = self.under.items() if self.under else []
        return shared + [self._at(node) for node in self.node.value]

    def each(self, read: Callable[["Value"], T]) -> tuple[T, ...]:
        return tuple(map(read, self.items()))

    def written(self) -> str:
        """Read text, with `${NAME}` left as it is."""
        if not self.is_text:
            self.fail(f"expected text, got {self.shown}; if it is text, put it in quotes")
        try:  # JSON writes a character past U+FFFF as two escapes, which PyYAML leaves apart
            text = str(self.node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            self.fail("holds a lone surrogate, which is not text")
        if "\0" in text:
            self.fail("holds a NUL character")
        return text

    def text(self) -> str:
        """Read text, with `${NAME}` filled in from the environment."""
        return _REFERENCE.sub(self._look_up, self.written())

    def without_variables(self) -> str:
        """Read text, with each `${NAME}` replaced by its default or by nothing."""
        return _REFERENCE.sub(lambda found: found["default"] or "", self.written())

    def variables(self) -> dict[str, str]:
        """The environment variables that this value and those below it use."""
        if self.is_text:
            names = map(_variable, _REFERENCE.finditer(self.written()))
            return {name: os.environ[name] for name in names if name and name in os.environ}
        below = self.items() if self.is_list else self.entries().values()
        return {name: value for each in below for name, value in each.variables().items()}

    def word(self) -> str:
        """Read text that may not be empty."""
        if not (text := self.text()).strip():
            self.expected("text that is not empty")
        return text

    def words(self) -> tuple[str, ...]:
        """Read a list of texts, none of them empty."""
        return self.each(Value.word)

    def choice(self, choices: Collection[str], what: str = "value") -> str:
        """Read one of `choices`. An error calls it a `what`."""
        if (text := self.text()) not in choices:
            self.fail(f"unknown {what} {self.shown}; {advice_on(text, choices)}")
        return text

    def flag(self) -> bool:
        if (flag := _FLAGS.get(self.text().strip().lower())) is None:
            self.expected("true or false")
        return flag

    def count(self) -> int:
        """Read a whole number above 0."""
        digits = self.text().strip().replace("_", "")
        if not re.fullmatch("[0-9]{1,15}", digits) or not int(digits):
            self.expected("a whole number above 0")
        return int(digits)

    def duration(self) -> float:
        """Read a duration, in seconds."""
        text = self.text().strip().lower()
        if re.fullmatch(_AMOUNT, text):
            return float(text)
        if not re.fullmatch(f"(?:{_TIME_PART})+", text):
            self.expected("a duration such as 500ms, 45s, 10m or 2h")
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_TIME_PART, text))

    def time_limit(self) -> float:
        """Read a duration above 0, in seconds."""
        if not (seconds := self.duration()):
            self.expected("a duration above 0")
        return seconds

    def size(self) -> int:
        """Read a size, in bytes."""
        match = re.fullmatch(_AMOUNT + "([a-z]*)", self.text().strip().lower())
        size = int(Decimal(match[1]) * _BYTES.get(match[2], 0)) if match else 0
        if not 0 < size < 1 << 63:
            self.expected("a size above 0, such as 64KiB, 256MB or 2GiB")
        return size

    def path(self) -> Path:
        """Read a path, and make it absolute without following links."""
        if self.is_null:
            self.fail('expected a path; for the home folder, write "~" in quotes')
        text = os.path.expanduser(self.word())
        if text.startswith("~"):
            self.fail(f"{self.shown} starts at a home folder that is not known")
        return without_dots(self.start / text)

    def folder(self) -> Path:
        """Read the path of a folder that exists."""
        if not os.path.isdir(path := self.path()):
            self.fail(f"{self.shown} is not a folder (relative paths start at {self.start})")
        return path

    def _at(self, node: yaml.Node) -> "Value":
        return replace(self, node=node, line=node.start_mark.line + 1, under=None)

    def _look_up(self, reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        name, default = _variable(reference), reference["default"]
        if name is None:
            self.fail("expected ${NAME} or ${NAME:-default}; for a plain ${, write $${")
        if self.project and name in EDITORS_VARIABLES and name not in os.environ:
            return str(EDITORS_VARIABLES[name](self.project))
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ and not self.lenient:
            self.fail(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return os.environ.get(name, reference[0])


def input_variable(name: str) -> str:
    """The environment variable that answers `${input:NAME}`, for which VS Code would prompt."""
    return f"TWOGATE_INPUT_{re.sub('[^A-Za-z0-9]', '_', name).upper()}"


def _variable(reference: re.Match[str]) -> str | None:
    return input_variable(reference["input"]) if reference["input"] else reference["name"]


Readers = Mapping[str, Callable[[Value], Any]]
"""The reader for each key of a section."""

_BY_TYPE: dict[object, Callable[[Value], Any]] = {
    bool: Value.flag,
    int: Value.count,
    int | None: Value.count,
    float: Value.time_limit,
    float | None: Value.time_limit,
    str: Value.word,
    tuple[str, ...]: Value.words,
}


def read_present(keys: Mapping[str, Value], readers: Readers) -> dict[str, Any]:
    """Read those of a section's keys that are present and have a reader."""
    return {key: read(keys[key]) for key, read in readers.items() if key in keys}


def read_file(file: Path, files: Files = TREE) -> Value | None:
    """The top level of a YAML file, or None if the file is empty."""
    root = read_tree(files.read_text(file), file)
    return None if root is None else Value(root, file, root.start_mark.line + 1, files=files)


def merged(layers: Sequence[Value]) -> Value:
    """The first of these, with each later one laid over it."""
    return reduce(lambda shared, override: override.over(shared), layers)


def without_dots(path: Path) -> Path:
    """Remove `..` from a path, following only the links before it, on which it depends."""
    if ".." not in path.parts:
        return path
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:after])), *path.parts[after:])


def advice_on(word: str, choices: Collection[str], also: Collection[str] = ()) -> str:
    """Suggest the choice that an unknown word may be a typo of, or else list `choices`."""
    if close := nearest(word, [*choices, *also]):
        return f"did you mean {close!r}?"
    return f"choose from {', '.join(choices)}"
