"""The file of grants that `twogate allow` writes, and that people may edit."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from twogate.config.sections.network import read_host_rule
from twogate.config.values import Value, read_file
from twogate.model import JsonObject

GRANTS_NAME = "twogate.allow.yaml"


def grant_entries(file: Path) -> dict[str, list[Value]]:
    """The entries of each section, as written. A missing file has none."""
    if not os.path.lexists(file) or (top := read_file(file)) is None:
        return {}
    top.check_version()
    sections = top.section(READERS, also=("version",))
    return {name: section.items() for name, section in sections.items() if name in READERS}


def read_grants(file: Path) -> dict[str, list[JsonObject]]:
    """Read the grants, in the form that their Rego module takes."""
    granted: dict[str, list[JsonObject]] = {"commands": [], "hosts": [], "paths": [], "tools": []}
    for name, entries in grant_entries(file).items():
        into = granted[name if name in granted else "paths"]
        into += ({"text": entry.written(), **READERS[name](entry)} for entry in entries)
    return granted


def _command(value: Value) -> JsonObject:
    # Not `text`: in a command, ${NAME} is the shell's.
    try:
        words = shlex.split(value.written())
    except ValueError as error:
        value.fail(f"{value.shown} is not a command: {error}")
    if not words:
        value.expected("a command")
    program = words[0]
    if "/" in program:
        program = os.path.abspath(value.file.parent.resolve() / os.path.expanduser(program))
    return {"program": program, "arguments": words[1:]}


def _host(value: Value) -> JsonObject:
    rule = read_host_rule(value)
    return {"host": rule.host, "port": rule.port}


def _path(value: Value, *kinds: str) -> JsonObject:
    # The agent could point a link elsewhere, so only the way to the config is followed.
    named = os.path.expanduser(value.word())
    path = os.path.abspath(value.file.parent.resolve() / named)
    return {"prefix": path.rstrip("/") + "/", "kinds": kinds}


READERS: Mapping[str, Callable[[Value], JsonObject]] = {
    "commands": _command,
    "hosts": _host,
    "read": lambda value: _path(value, "read"),
    "write": lambda value: _path(value, "read", "write"),
    "tools": lambda value: {"text": value.word()},
}
