"""A user's file, changed in memory, with the steps that would take each change back."""

import json
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from twogate.config.edit import encoded_like
from twogate.errors import ConfigError
from twogate.formats import jsonc
from twogate.formats.text import read_text
from twogate.model import JsonObject

Keys = Sequence[str | int]
_KINDS: dict[type, str] = {dict: "an object", list: "a list"}


class Document:
    """A text file that may not exist yet. `text` is what it is to hold."""

    def __init__(self, path: Path) -> None:
        self.path = path
        exists = os.path.exists(path)
        self.before = self.text = read_text(path) if exists else ""
        self.original = path.read_bytes() if exists else None
        self.steps: list[JsonObject] = []
        """The changes so far, as a receipt stores them for `take_back`."""
        self.private = False
        """Whether it is to be readable by its owner alone."""

    @property
    def changed(self) -> bool:
        return self.text != self.before

    @property
    def encoded(self) -> bytes:
        """`text` as bytes, in the file's own encoding and line ends."""
        return encoded_like(self.original or b"", self.text)

    def add_line(self, line: str) -> None:
        """Add a line at the end, unless the file has it."""
        if line not in self.text.split("\n"):
            self.text += "\n" * (self.text[-1:] not in ("", "\n")) + line + "\n"
            self.steps.append({"line": line})

    def take_back(self, step: JsonObject) -> None:
        """Undo one of `steps`, unless the user has since changed that part."""
        self.text = "\n".join(line for line in self.text.split("\n") if line != step["line"])


class SettingsFile(Document):
    """A JSON or TOML file, edited so that its comments and layout stay."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.is_toml = path.suffix == ".toml"
        self.data = self.data_before = self._parse()

    def get(self, *keys: str | int) -> Any:
        """The value at those keys, or None."""
        value: Any = self.data
        for key in keys:
            if isinstance(value, list) and isinstance(key, int):
                value = value[key]
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def table(self, *keys: str) -> JsonObject:
        """The object at those keys, or an empty one."""
        return value if isinstance(value := self.get(*keys), dict) else {}

    def items(self, *keys: str | int) -> list[Any]:
        """The list at those keys, or an empty one."""
        return value if isinstance(value := self.get(*keys), list) else []

    def strings(self, *keys: str) -> list[str]:
        """The strings in the list at those keys."""
        return [item for item in self.items(*keys) if isinstance(item, str)]

    def put(self, keys: Keys, value: object) -> None:
        """Set the value at those keys, making the objects above it. None deletes it."""
        if (old := self.get(*keys)) != value:
            self._make(keys[:-1], dict)
            self._write(keys, value)
            self.steps.append({"keys": list(keys), "old": old, "new": value})

    def delete(self, keys: Keys) -> None:
        self.put(keys, None)

    def prune(self, *keys: str) -> None:
        """Delete this member if it is empty, and each that is left empty above it."""
        for end in range(len(keys), 0, -1):
            if self.get(*keys[:end]) in ({}, []):
                self.delete(keys[:end])

    def add(self, keys: Keys, item: object) -> None:
        """Append an item to the list at those keys, unless the list has it."""
        if item not in self.items(*keys):
            self._make(keys, list)
            self._write([*keys, len(self.items(*keys))], item)
            self.steps.append({"keys": list(keys), "item": item})

    def swap(self, keys: Keys, old: object, item: object) -> None:
        """Put `item` in the place of `old`. Undoing this does not restore `old`."""
        self._write([*keys, self.items(*keys).index(old)], item)
        self.steps.append({"keys": list(keys), "item": item})

    def discard(self, keys: Keys, item: object) -> None:
        """Remove an item from the list at those keys. No step records this."""
        if item in self.items(*keys):
            self._write([*keys, self.items(*keys).index(item)], None)

    def take_back(self, step: JsonObject) -> None:
        """Undo one of `steps`, unless the user has since changed that part."""
        keys = step["keys"]
        if "item" in step:
            self.discard(keys, step["item"])
        elif self.get(*keys) == step["new"]:
            self.put(keys, step["old"])

    def _make(self, keys: Keys, kind: type) -> None:
        if (present := self.get(*keys)) is None:
            self.put(keys, kind())
        elif not isinstance(present, kind):
            raise ConfigError(f"`{'.'.join(map(str, keys))}` is not {_KINDS[kind]}", self.path)

    def _write(self, keys: Keys, value: object) -> None:
        if self.is_toml:
            self.text = _toml_with(self.text, keys, value)
        elif value is None:
            self.text = jsonc.delete(self.text, keys)
        else:
            self.text = jsonc.put(self.text, keys, value)
        self.data = self._parse()

    def _parse(self) -> JsonObject:
        try:
            data = tomllib.loads(self.text) if self.is_toml else jsonc.loads(self.text)
        except json.JSONDecodeError as error:
            raise ConfigError(f"not valid JSON: {error.msg}", self.path, error.lineno) from None
        except ValueError as error:
            raise ConfigError(f"cannot be parsed: {error}", self.path) from None
        except RecursionError:
            raise ConfigError("nested too deeply", self.path) from None
        if not isinstance(data, dict):
            raise ConfigError("expected an object of settings", self.path)
        return data


def deciding(files: Sequence[SettingsFile], *keys: str) -> tuple[Any, Path | None]:
    """A setting's value in the last of these files that has it, and that file's path."""
    values = ((file.get(*keys), file.path) for file in reversed(files))
    return next((each for each in values if each[0] is not None), (None, None))


def _toml_with(text: str, keys: Keys, value: object) -> str:
    parent: Any = (document := tomlkit.parse(text))
    for key in keys[:-1]:
        parent = parent[key]
    if value is None:
        del parent[keys[-1]]
        # The blank line that set the last table apart goes with it.
        rest = tomlkit.dumps(document).rstrip("\n")
        return rest and rest + text[len(text.rstrip("\n")) :]
    if isinstance(parent, list) and keys[-1] == len(parent):
        parent.append(value)
    else:
        parent[keys[-1]] = value
    return tomlkit.dumps(document)
