"""Refusing empty configs and keys, so that a failed save is not taken for the defaults."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from twogate.config.files import Files
from twogate.config.folders import state_dir
from twogate.config.values import Value
from twogate.errors import ConfigError

_SECTIONS = (
    *("policy", "mcpServers", "profiles", "session", "handlers", "approvals", "serve", "limits"),
    *("completion", "audit", "state"),
)
_OF_A_SERVER = ("profile", "excludeTools", "disabledTools", "arguments")


def refuse_missing_values(value: Value, keys: tuple[str, ...] = ()) -> None:
    """Raise ConfigError for a key with no value, here or below. `keys` lead to `value`."""
    for key, below in value.entries().items():
        if below.is_mapping:
            refuse_missing_values(below, (*keys, key))
        elif below.is_null and not _may_be_empty((*keys, key), below):
            below.fail("this key has no value; give it one, or remove the key to take the default")


def _may_be_empty(keys: tuple[str, ...], value: Value) -> bool:
    """A key may be empty only if its default neither drops a rule nor widens access."""
    match keys:
        case [section] if section in _SECTIONS:
            # With nothing at all after it, the file was probably cut short.
            return bool(value.files.read_text(value.file).rstrip().split("\n")[value.line :])
        case ["mcpServers", _, key, *_]:
            return key not in _OF_A_SERVER
        case ["profiles", _, "read" | "write" | "listen" | "sockets" | "env"]:
            return True
        case ["serve", "oidc", "roles", _] | ["policy", "disable"] | ["version" | "$schema"]:
            return True
    return False


def note_content(files: Iterable[Path]) -> None:
    """Record that these files hold settings, if there is a state folder to record it in."""
    for note in (note for note in map(_note, files) if not os.path.exists(note)):
        with contextlib.suppress(OSError):
            note.parent.mkdir(mode=0o700, exist_ok=True)
            note.touch(mode=0o600)


def refuse_emptied(file: Path, files: Files, *, is_local: bool) -> None:
    """Raise ConfigError if there is a sign that this empty config has lost its settings."""
    remedy = "Restore it, or write `version: 1` in it to take the defaults"
    if is_local and "#" in files.read_text(file):
        return  # its owner has commented the overrides out
    if os.path.exists(_note(file)):
        raise ConfigError(f"this file is empty, and it held settings before. {remedy}", file)
    if not is_local and (rules := next(file.parent.glob("*policies/*.rego"), None)):
        raise ConfigError(f"this file is empty, so {rules} would be ignored. {remedy}", file)


def _note(file: Path) -> Path:
    return state_dir() / "configs" / hashlib.sha256(bytes(file.absolute())).hexdigest()
