"""The file of grants that `twogate allow` writes. People may edit it, so its comments are kept."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import yaml

from twogate.config.accepted import in_force
from twogate.config.accepted.changes import editing
from twogate.config.edit import encoded_like, save_at, save_bytes
from twogate.config.files import TREE, Files
from twogate.config.sections.network import read_host_rule
from twogate.config.values import Readers, Value, read_file
from twogate.errors import ConfigError, UsageError
from twogate.model import JsonObject

GRANTS_NAME = "twogate.allow.yaml"

_HEADER = """\
# What `twogate allow` has granted. A rule that asks or denies still wins.
# A command is allowed with any further arguments, and a folder with all that it holds.
"""


def grant_entries(file: Path, files: Files = TREE) -> dict[str, list[Value]]:
    """The entries of each section, as written. A missing file has none."""
    if not files.exists(file) or (top := read_file(file, files)) is None:
        return {}
    top.check_version()
    sections = top.section(_READERS, also=("version",))
    return {name: section.items() for name, section in sections.items() if name in _READERS}


def read_grants(file: Path, files: Files = TREE) -> dict[str, list[JsonObject]]:
    """Read the grants, in the form that their Rego module takes."""
    granted: dict[str, list[JsonObject]] = {"commands": [], "hosts": [], "paths": [], "tools": []}
    for name, entries in grant_entries(file, files).items():
        into = granted[name if name in granted else "paths"]
        into += ({"text": entry.written(), **_READERS[name](entry)} for entry in entries)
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


_READERS: Readers = {
    "commands": _command,
    "hosts": _host,
    "read": lambda value: _path(value, "read"),
    "write": lambda value: _path(value, "read", "write"),
    "tools": lambda value: {"text": value.word()},
}


def check_grant(file: Path, section: str, entry: str) -> None:
    """Raise UsageError if this entry would not be valid in that section."""
    node = yaml.ScalarNode("tag:yaml.org,2002:str", entry, style='"')
    try:
        _READERS[section](Value(node, file, 0))
    except ConfigError as error:
        raise UsageError(error.cause) from None


def change_grant(
    file: Path, section: str, entry: str, *, granted: bool, config: Path | None = None
) -> bool:
    """Add the entry, or remove it if `granted` is false. Returns whether the grants changed.

    The accepted copy of `config` gets this change alone, whatever an agent has put in the file.
    """
    files = in_force(config)
    if (data := _changed(file, files, section, entry, granted)) is None:
        return False
    if config is None:
        save_bytes(file, data)
        return True
    with editing(config, {file: (files.data(file), data)}, all_in_tree=False) as places:
        if file not in places:
            save_bytes(file, data)
        elif place := places[file]:
            key, found = files.key(file), TREE.entry(Path(place))
            tree = Files({key: found} if found else {}, [key], files.folder)
            # What an agent has made unreadable stays as it is, until a person deals with it.
            in_tree = None
            with contextlib.suppress(UsageError):
                in_tree = _changed(file, tree, section, entry, granted)
            if in_tree is not None:
                save_at(place, in_tree)
    return True


def _changed(file: Path, files: Files, section: str, entry: str, granted: bool) -> bytes | None:
    """The file's bytes with that change, or None if it needs none."""
    read_grants(file, files)  # which refuses a file with a faulty entry
    present = grant_entries(file, files).get(section, [])
    same = [value for value in present if value.written() == entry]
    if bool(same) == granted:
        return None
    text = files.read_text(file) if files.exists(file) else _HEADER
    wanted = [value.written() for value in present if value not in same] + [entry] * granted
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    expected = {**_content(text), section: wanted}
    for changed in (_edited(lines, section, entry, present, same), _dumped(text, expected)):
        if changed is not None and _content(changed) == {k: v for k, v in expected.items() if v}:
            return encoded_like(files.data(file) or b"", changed)
    raise UsageError(f"{file} cannot be changed without losing its comments; edit it yourself")


def _edited(
    lines: list[str], section: str, entry: str, present: list[Value], same: list[Value]
) -> str:
    if same:
        gone = {value.line - 1 for value in same}
        return "".join(line for at, line in enumerate(lines) if at not in gone)
    item = f"- {_scalar(entry)}\n"
    if present:
        last = present[-1].node.end_mark.line
        indent = re.split(r"\S", lines[present[-1].line - 1])[0]
        return "".join([*lines[: last + 1], indent + item, *lines[last + 1 :]])
    empty = re.compile(rf"({section}:)(?:[ \t]*\[\])?([ \t]*(?:#.*)?\n)")
    for at, line in enumerate(lines):
        if found := empty.fullmatch(line):
            return "".join([*lines[:at], found[1], found[2], f"  {item}", *lines[at + 1 :]])
    return "".join([*lines, f"{section}:\n  {item}"])


def _dumped(text: str, content: dict[str, list[str]]) -> str | None:
    """Write the file anew, as lists in brackets need. None if a comment would be lost."""
    header = re.match(r"(?:[ \t]*(?:#.*)?\n)*", text)
    if header is None or re.search(r"(?:^|\s)#", text[header.end() :]):
        return None
    return header[0] + "".join(
        f"version: {entries}\n"
        if section == "version"
        else f"{section}:\n" + "".join(f"  - {_scalar(entry)}\n" for entry in entries)
        for section, entries in content.items()
    )


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[\w./][\w ./=@+,-]*(:\d+)?(?<! )", text, re.ASCII)
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _content(text: str) -> dict[str, list[str]]:
    try:
        sections = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return {"": ["unreadable"]}
    return {name: entries for name, entries in (sections or {}).items() if entries}
