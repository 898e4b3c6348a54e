"""One server as an agent or editor writes it, put into the keys of `mcpServers`."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from twogate.model import JsonObject

_RENAMED = {
    **dict.fromkeys(("enabled_tools", "enabledTools", "allowedTools"), "includeTools"),
    **dict.fromkeys(("disabled_tools", "blockedTools", "deniedTools"), "excludeTools"),
    **dict.fromkeys(("workingDirectory", "working_directory"), "cwd"),
    "environment": "env",
    "env_file": "envFile",
    "isActive": "enabled",
    "baseUrl": "url",
}
# Notes, timeouts, and grants of permission, which the profile and the policy take over.
_DROPPED = frozenset(
    (
        *(
            "description",
            "gallery",
            "version",
            "dev",
            "source",
            "settings",
            "icon",
            "disabledReason",
        ),
        *("startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "required"),
        *("trust", "default_tools_approval_mode", "supports_parallel_tool_calls"),
        *("autoApprove", "alwaysAllow", "autoapprove", "autoApproveTools", "alwaysLoad"),
    )
)
_COMMENT = re.compile(r"//|#|\$comment|_?comment|_(?!.*(?:disable|enable))", re.I)
_OF_A_TOOL = {"approval_mode", "enabled", "description", "output_token_limit"}
_PROTOCOL_HEADERS = ("accept", "content-type")
_URLS = ("url", "httpUrl", "serverUrl")


def is_comment(key: str) -> bool:
    """Tell whether a key is one of those that stand in for JSON's lack of comments."""
    return _COMMENT.match(key) is not None


def translated(entry: JsonObject, text: Callable[[str], str]) -> JsonObject:
    """Return the entry in Twogate's keys. One that is not known stays, for the caller to judge.

    `text` writes the agent's references to variables as `${NAME}`.
    """
    kept: JsonObject = {}
    for key, value in _flat(_each_text(entry, text)).items():
        if key in _DROPPED or is_comment(key):
            continue
        name = _RENAMED.get(key, key)
        if name == "excludeTools" and isinstance(kept.get(name), list) and isinstance(value, list):
            kept[name] = [*kept[name], *value]
        else:  # a second spelling keeps its own name, so that neither is lost
            kept[key if name in kept or (name in entry and name != "excludeTools") else name] = (
                value
            )
    _drop_unset(kept)
    _read_command(kept)
    _read_tool_table(kept)
    _read_codex_variables(kept)
    for key in ("headers", "http_headers"):
        if isinstance(headers := kept.get(key), dict):
            kept[key] = {n: v for n, v in headers.items() if n.lower() not in _PROTOCOL_HEADERS}
    if kept.get("authProviderType") == "dynamic_discovery":
        del kept["authProviderType"]
    if any(key in kept for key in _URLS) and "command" not in kept:
        kept = {k: v for k, v in kept.items() if k not in ("env", "envFile")}  # no agent sends them
    return kept


def _each_text(value: Any, text: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, text) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, text) for item in value]
    return text(value) if isinstance(value, str) else value


def _flat(entry: JsonObject) -> JsonObject:
    """Lift the keys of a nested `transport`, or of Zed's earlier `command`, into the entry."""
    for key in ("transport", "command"):
        if isinstance(inner := entry.get(key), dict):
            lifted = {"command" if name == "path" else name: each for name, each in inner.items()}
            entry = lifted | {name: each for name, each in entry.items() if name != key}
    return entry


def _drop_unset(entry: JsonObject) -> None:
    """An editor's form leaves an empty path, and in VS Code a variable that is null is not set."""
    for key in ("cwd", "envFile"):
        if entry.get(key) == "":
            del entry[key]
    if isinstance(env := entry.get("env"), dict):
        entry["env"] = {name: value for name, value in env.items() if value is not None}


def _read_command(entry: JsonObject) -> None:
    command, args = entry.get("command"), entry.get("args") or []
    # Cursor takes a whole command line. A path with a space in it is no such line.
    if isinstance(command, str) and not args and re.fullmatch(r"[\w.-]+ [^\\'\"]+", command):
        command = shlex.split(command)
    if isinstance(command, list) and command and isinstance(args, list):
        entry["command"], *words = command
        entry["args"] = [*words, *args]


def _read_tool_table(entry: JsonObject) -> None:
    """Codex's `tools` is a table of settings for each tool, and no list of those to offer."""
    if not isinstance(table := entry.get("tools"), dict):
        return
    settings = [{"enabled": each} if each is False else each for each in table.values()]
    if all(isinstance(s, dict) and s.keys() <= _OF_A_TOOL for s in settings):
        del entry["tools"]
        if off := [n for n, s in zip(table, settings, strict=True) if s.get("enabled") is False]:
            entry["excludeTools"] = [*as_list(entry.get("excludeTools")), *off]


def _read_codex_variables(entry: JsonObject) -> None:
    def add(key: str, more: JsonObject) -> None:
        if more and isinstance(present := entry.get(key) or {}, dict):
            entry[key] = more | present

    names = (
        n.get("name") if isinstance(n, dict) else n for n in as_list(entry.pop("env_vars", []))
    )
    add("env", {str(name): f"${{{name}:-}}" for name in names})
    headers = "headers" if "headers" in entry else "http_headers"
    if isinstance(entry.get("env_http_headers"), dict):
        add(headers, {h: f"${{{name}:-}}" for h, name in entry.pop("env_http_headers").items()})
    if name := entry.pop("bearer_token_env_var", None):
        add(headers, {"Authorization": f"Bearer ${{{name}}}"})
    oauth = {"scopes": entry.pop("scopes", None), "resource": entry.pop("oauth_resource", None)}
    add("oauth", {key: value for key, value in oauth.items() if value})


def as_list(value: object) -> list[Any]:
    """Return a setting that may be a list, one value or absent as a list."""
    return value if isinstance(value, list) else [value] if value else []
