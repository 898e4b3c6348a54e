"""The `mcpServers` section, as Twogate's users and other agents write it."""

import os
import re
from collections.abc import Collection, Mapping

from twogate.config.settings import Server
from twogate.config.unsupported import refuse
from twogate.config.values import Value

_KEYS = (
    *("command", "args", "env", "cwd", "profile"),
    *("tools", "excludeTools", "prefix", "strict_arguments", "arguments", "disabled"),
)
_ROLES = ("read", "write", "url", "command")
_ONLY = ("tools", "includeTools")
_EXCEPT = ("excludeTools", "disabledTools")
_TRANSPORT = ("type", "transport", "transportType")
_LOCAL_TYPES = ("stdio", "local")
_REMOTE_TYPES = ("http", "sse", "ws", "streamable-http", "streamableHttp", "streamable_http")
_REMOTE = ("url", "httpUrl", "serverUrl", "tcp", "headers", "oauth")
# Notes, and grants of permission, which only a policy can give.
_IGNORED = ("name", "description", "watchPaths", "autoApprove", "alwaysAllow", "trust")
_FOREIGN = (*_ONLY, *_EXCEPT, *_TRANSPORT, *_REMOTE, *_IGNORED, "enabled", "timeout", "envFile")


def read_servers(section: Value, profiles: Collection[str]) -> dict[str, Server]:
    return {
        name: _read_server(name, value, profiles)
        for name, value in section.entries().items()
        if _is_on(value.entries())
    }


def _is_on(keys: Mapping[str, Value]) -> bool:
    switches = (("disabled", False), ("enabled", True))
    return all(keys[key].flag() is on for key, on in switches if key in keys)


def _read_server(name: str, value: Value, profiles: Collection[str]) -> Server:
    keys = value.section(_KEYS, also=_FOREIGN)
    _check_foreign_keys(keys)
    if not name.strip() or not name.isprintable():
        value.fail("a server needs a name of printable characters")
    if "command" not in keys:
        value.fail("`command` is missing: name the program that starts this server")
    return Server(
        name=name,
        command=os.path.expanduser(keys["command"].word()),
        cwd=keys["cwd"].folder() if "cwd" in keys else value.file.parent,
        args=keys["args"].each(Value.text) if "args" in keys else (),
        env=_environment(keys["env"]) if "env" in keys else {},
        profile=keys["profile"].choice(profiles, "profile") if "profile" in keys else "online",
        tools=_only(value.entries()),
        excluded_tools=tuple(n for key in _EXCEPT if key in keys for n in keys[key].each(_tool)),
        prefix=_prefix(keys["prefix"]) if "prefix" in keys else "",
        strict_arguments="strict_arguments" not in keys or keys["strict_arguments"].flag(),
        arguments=_arguments(keys["arguments"]) if "arguments" in keys else {},
    )


def _check_foreign_keys(keys: Mapping[str, Value]) -> None:
    for key, value in keys.items():
        if key in _REMOTE:
            refuse(value, "remote")
        elif key in _TRANSPORT:
            if value.text() in _REMOTE_TYPES:
                refuse(value, "remote")
            value.choice(_LOCAL_TYPES, "transport")
        elif key == "envFile":
            refuse(value, key)
        elif key == "timeout":
            value.warn("not applied, as agents differ on its unit; the profile sets the limits")


def _environment(section: Value) -> dict[str, str]:
    entries = section.entries()
    for name, value in entries.items():
        if not re.fullmatch(r"[^\s=:]+", name):  # not quoted back, as the value is in there
            section.fail("expected NAME: value, with a colon and a plain space between them")
        if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", value.written()):
            value.warn("$NAME is passed as it is; write ${NAME} to read the environment")
    return {name: value.text() for name, value in entries.items()}


def _arguments(section: Value) -> dict[str, dict[str, tuple[str, ...]]]:
    return {
        tool: {name: _roles(roles) for name, roles in arguments.entries().items()}
        for tool, arguments in section.entries().items()
    }


def _roles(value: Value) -> tuple[str, ...]:
    listed = [value] if value.is_text else value.items()
    return tuple(dict.fromkeys(role.choice(_ROLES, "role") for role in listed))


def _only(entries: Mapping[str, Value]) -> tuple[str, ...] | None:
    """The tools on every list. A key with no list is refused here: its default is all tools."""
    lists = [
        entries[key].each(_tool)
        for key in _ONLY
        if key in entries and entries[key].each(Value.text) != ("*",)
    ]
    return tuple(name for name in lists[0] if name in lists[-1]) if lists else None


def _tool(value: Value) -> str:
    if re.search(r"[*?\[]", name := value.word()):
        value.expected("a tool's whole name, without wildcards")
    return name


def _prefix(value: Value) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{0,64}", prefix := value.text()):
        value.expected("up to 64 letters, digits, `_`, `.` and `-`")
    return prefix
