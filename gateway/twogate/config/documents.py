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
    def __init__(self, path: Path) -> None:
        self.path = path
        exists = os.path.exists(path)
        self.before = self.text = read_text(path) if exists else ""
        self.original = path.read_bytes() if exists else None
        self.steps: list[JsonObject] = []
        self.private = False
        """Whether it is to be readable by its owner alone."""

    @property
    def changed(self) -> bool:
        return self.text != self.before

    @property
    def encoded(self) -> bytes:
        return encoded_like(self.original or b"", self.text)

    def add_line(self, line: str) -> None:
        if line not in self.text.split("\n"):
            self.text += "\n" * (self.text[-1:] not in ("", "\n")) + line + "\n"
            self.steps.append({"line": line})

    def take_back(self, step: JsonObject) -> None:
        self.text = "\n".join(line for line in self.text.split("\n") if line != step["line"])


class SettingsFile(Document):
    """JSON or TOML."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.is_toml = path.suffix == ".toml"
        self.data = self.data_before = self._parse()

    def get(self, *keys: str | int) -> Any:
        value: Any = self.data
        for key in keys:
            if isinstance(value, list) and isinstance(key, int):
                value = value[key]
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def table(self, *keys: str) -> JsonObject:
        return value if isinstance(value := self.get(*keys), dict) else {}

    def items(self, *keys: str | int) -> list[Any]:
        return value if isinstance(value := self.get(*keys), list) else []

    def put(self, keys: Keys, value: object) -> None:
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
        if item not in self.items(*keys):
            self._make(keys, list)
            self._write([*keys, len(self.items(*keys))], item)
            self.steps.append({"keys": list(keys), "item": item})

    def swap(self, keys: Keys, old: object, item: object) -> None:
        """Add an item in the place of another, which taking it back does not restore."""
        self._write([*keys, self.items(*keys).index(old)], item)
        self.steps.append({"keys": list(keys), "item": item})

    def discard(self, keys: Keys, item: object) -> None:
        if item in self.items(*keys):
            self._write([*keys, self.items(*keys).index(item)], None)

    def take_back(self, step: JsonObject) -> None:
        """What the user has changed since is left as they have it."""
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
