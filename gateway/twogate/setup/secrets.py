"""Telling what may be a secret in an agent's settings, and showing a change without it."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit
import yaml

from twogate.agents.registration import is_twogate_hook
from twogate.config.documents import Document, SettingsFile

_HIDDEN = "(hidden)"
_WORD = r"token|secret|passw|pwd|credential|auth|bearer|key|cookie|dsn|\bpass\b|\bpat\b"
_SECRET_NAME = re.compile(_WORD, re.I)
_SECRET_TEXT = re.compile(
    rf"(?:{_WORD})[\w-]*[\"']?\s*[=: ]\s*[^\s$]"  # --api-key=VALUE, Authorization: VALUE
    r"|://[^/\s]*:[^/\s$]*@|://[^/\s$]*@|://\S*\?\S*=[^$]"  # a URL with a user or a query
    r"|(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{24,}(?![\w/.-])"  # long and opaque
    r"|(?<![\w/-])(?:sk|pk|gh[pousr]|xox[a-z]|glpat)[-_]\w",
    re.I,
)
_REFERENCE = re.compile(r"(?:Bearer )?\$(?:\w+|\{(?:env:)?\w+(?::-)?\})|")
_VALUE_TABLES = ("env", "headers", "http_headers", "set")
_NEVER_SECRET = ("trusted_hash", "env_vars", "TWOGATE_STATE_DIR", "read", "write")


def may_hold_secret(words: Sequence[str]) -> bool:
    """Whether any of these words of a command line looks like a secret."""
    return bool(masked(list(words)) != list(words))


def masked(value: Any, key: str = "", *, hide: bool = False) -> Any:
    """A setting with whatever may be a secret hidden. `key` is the name that it has."""
    if key in _NEVER_SECRET:
        return value
    if isinstance(value, dict):
        hide = hide or key in _VALUE_TABLES
        return {
            name: masked(item, name, hide=hide or (_is_secret_name(name) and _is_plain(item)))
            for name, item in value.items()
        }
    if isinstance(value, list):
        flags = ["", *(item if isinstance(item, str) else "" for item in value)]
        return [
            masked(item, hide=hide or (flag.startswith("-") and _is_secret_name(flag)))
            for flag, item in zip(flags, value, strict=False)
        ]
    if isinstance(value, bool) or value is None or _REFERENCE.fullmatch(str(value)):
        return value
    if key == "command" and is_twogate_hook(str(value)):
        return value
    return _HIDDEN if hide or _SECRET_TEXT.search(str(value)) else value


def diff(document: Document, name: str) -> Iterator[str]:
    """The lines of a unified diff. Settings are parsed and masked, as any line may be secret."""
    before, after = document.before, document.text
    if isinstance(document, SettingsFile):
        before, after = (
            _masked_settings(document, data) for data in (document.data_before, document.data)
        )
    elif document.private:
        before, after = _masked_yaml(before), _masked_yaml(after)
    old_name = name if document.original is not None else "(new file)"
    lines = before.splitlines(), after.splitlines()
    return difflib.unified_diff(*lines, old_name, name, n=2, lineterm="")


def _is_secret_name(name: str) -> bool:
    return "=" not in name and _SECRET_NAME.search(name) is not None


def _is_plain(value: object) -> bool:
    return not isinstance(value, dict)


def _masked_settings(document: SettingsFile, data: Any) -> str:
    if document.is_toml:
        return tomlkit.dumps(masked(data))
    return "\n".join(_lines(masked(data), "", "")) if data else ""


def _lines(value: Any, label: str, margin: str) -> Iterator[str]:
    """An object's members a line each. A list of objects is short enough with one to a line."""
    if isinstance(value, dict) and value:
        yield f"{margin}{label}{{"
        for name, item in value.items():
            yield from _lines(item, f"{json.dumps(name, ensure_ascii=False)}: ", margin + "  ")
        yield f"{margin}}}"
    elif isinstance(value, list) and len(value) > 1 and label != '"args": ':
        yield f"{margin}{label}["
        yield from (f"{margin}  {json.dumps(item, ensure_ascii=False)}" for item in value)
        yield f"{margin}]"
    else:
        yield f"{margin}{label}{json.dumps(value, ensure_ascii=False)}"


def _masked_yaml(text: str) -> str:
    try:
        data = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return _HIDDEN
    return yaml.safe_dump(masked(data), sort_keys=False, width=1000) if data else ""
