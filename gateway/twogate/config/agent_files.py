"""An agent's or editor's own file of MCP servers, read as a config.

What Twogate cannot apply is named in a warning. A server is left out if that might restrict it.
"""

import difflib
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from twogate import known_agents
from twogate.config import agent_entries, agent_switches
from twogate.config.agent_switches import at
from twogate.config.folders import holds_home
from twogate.config.sections.servers import SERVER_KEYS, URL_KEYS
from twogate.config.syntax import data_of, node_of
from twogate.config.values import Value, input_variable
from twogate.formats.text import shorten
from twogate.model import JsonObject

_IN_VS_CODE = (
    *((), ("mcp",), ("settings", "mcp"), ("customizations", "vscode", "mcp")),
    ("customizations", "vscode", "settings", "mcp"),
)
"""The places of `servers` and `inputs`: in mcp.json, settings, a workspace and a dev container."""
_BLOCKS = (
    *(("mcpServers",), ("mcp_servers",), ("context_servers",), ("amp.mcpServers",)),
    *((*place, "servers") for place in _IN_VS_CODE),
    ("mcp.servers",),
)
_THEIR_OWN = {
    "mcp_servers": ("profile", "profiles"),
    "mcp": ("mode",),
    "context_servers": ("profiles",),
    "customizations": ("secrets",),
}
"""For the name of a block, the keys that its agent has too, with another meaning."""
_NO_TYPOS = ("model", "modes", "server", "servers", "workspaces", "workspaceRoot")
_AT_THE_TOP = re.compile(r"\.mcp\.json|(opencode|kilo|\.?crush)\.jsonc?|.*\.code-workspace")
_IN_A_FOLDER = re.compile(r"(.*mcp.*|settings.*|opencode|kilo|devcontainer)\.jsonc?|config\.toml")
_MAY_MATTER = re.compile(
    r"able|activ|clud|deny|denied|block|allow|only|tool|permi|sandbox|restrict|filter|secur|polic"
    r"|auth|header|token|tcp|trust|approv|confirm|off|hid|skip|ignor|forbid",
    re.I,
)
_EDITORS_ALONE = re.compile(
    r"(?<!\$)\$\{(?:config|command|user_config|workspaceFolder)[:.]\w|\{file:"
)
_WITH_BARE_VARIABLES = [
    name
    for agent in known_agents.all_facts()
    if agent.expands_bare_variables
    for name in agent.protected_in_project
]
_INPUT = re.compile(r"(?<!\$)\$\{input:([^}:$]+)\}")


@dataclass(frozen=True)
class AgentFile(Value):
    """The top level of such a file, with Twogate's keys."""

    passwords: tuple[str, ...] = ()
    """The inputs that it marks as passwords."""


def as_config(top: Value, keys: Collection[str], here: Callable[[], Path]) -> Value:
    """Return an agent's file in Twogate's `keys`, and any other as it is.

    `here` gives the folder of a file that is for every project.
    """
    file = top.file
    if file.name.startswith("twogate.") or not top.is_mapping:
        return top
    data = data_of(top.node)
    blocks = list(_blocks(data, keys))
    project = _project(file, here)
    # Claude Code keeps each project's own servers and switches in the user's file.
    if "projects" in data and isinstance(at(data, "projects", name := str(here())), dict):
        blocks.insert(0, ("projects", name, "mcpServers"))
        data = data | {k: v for k, v in data["projects"][name].items() if k.startswith("disabled")}
    if not blocks:
        return top
    pairs = _own_pairs(top, blocks, keys)
    inputs = _inputs(data)
    servers = _servers(top, data, blocks, inputs)
    if not servers and len(pairs) + 1 < len(data) + (blocks != [("mcpServers",)]):
        pairs.setdefault("builtin_tools", node_of([], top.line))  # it never meant to offer a shell
    pairs["mcpServers"] = yaml.MappingNode("", servers, top.node.start_mark)
    named = [(node_of(key, _line(top.node, key)), node) for key, node in pairs.items()]
    return AgentFile(
        yaml.MappingNode("", named, top.node.start_mark),
        file,
        top.line,
        files=top.files,
        project=project,
        paths_start=project,
        passwords=tuple(name for name, each in inputs.items() if each.get("password") is True),
    )


def _blocks(data: JsonObject, own: Collection[str]) -> Iterator[tuple[str, ...]]:
    """Yield the places of the file's servers. The first that has a name defines it."""
    yield from (keys for keys in _BLOCKS if isinstance(at(data, *keys), dict | list))
    # In opencode's file `mcp` holds servers, and in others it holds settings.
    if isinstance(mcp := data.get("mcp"), dict) and "servers" not in mcp:
        if not mcp or any(isinstance(each, dict) for each in mcp.values()):
            yield ("mcp",)
    elif data and data.keys().isdisjoint(own):
        targets = (at(each, "command") or at(each, "url") for each in data.values())
        if all(isinstance(each, str) for each in targets):
            yield ()  # a plugin's file has nothing but servers


def _project(file: Path, here: Callable[[], Path]) -> Path | None:
    """The folder in which its agent starts servers, if the file's place tells that."""
    folder = file.parent.parent if file.parent.name == "settings" else file.parent
    if folder.name.startswith(".") and folder.name != ".config" and file.name != ".mcp.json":
        if not _IN_A_FOLDER.fullmatch(file.name):
            return None
        folder = folder.parent
    elif _AT_THE_TOP.fullmatch(file.name):
        folder = file.parent
    else:
        return None
    return here() if holds_home(folder) or folder.parent.name == ".config" else folder


def _own_pairs(
    top: Value, blocks: list[tuple[str, ...]], keys: Collection[str]
) -> dict[str, yaml.Node]:
    """Return the top-level keys that are Twogate's, and warn of the others."""
    if blocks == [()]:
        return {}
    holders = {block[0] for block in blocks}
    theirs = [key for holder in holders for key in _THEIR_OWN.get(holder, ())]
    own, others = [], []
    for key_node, node in top.node.value:
        key = str(key_node.value)
        is_packages = key == "version" and re.match(r"\d+\.\d+\.\d", str(node.value))
        is_ours = key in keys or (key not in _NO_TYPOS and _is_typo(key, keys))
        if key == "mcpServers" or (
            is_ours and not (key in theirs or key in holders or is_packages)
        ):
            own.append((key_node, node))  # a typo is refused with the others' mistakes
        elif not (key in (*holders, "inputs", "$schema") or agent_entries.is_comment(key)):
            others.append(key)
    if others:
        listed = shorten(", ".join(others), 300)
        _warn(top, f"not applied, apart from lists that switch servers or tools off: {listed}")
    entries = replace(top, node=yaml.MappingNode("", own)).entries()
    return {key: value.node for key, value in entries.items() if key != "mcpServers"}


def _inputs(data: JsonObject) -> dict[str, JsonObject]:
    lists = (at(data, *place, "inputs") for place in _IN_VS_CODE)
    found = (each for listed in lists if isinstance(listed, list) for each in listed)
    return {str(each["id"]): each for each in found if at(each, "id")}


def _servers(
    top: Value, data: JsonObject, blocks: list[tuple[str, ...]], inputs: dict[str, JsonObject]
) -> list[tuple[yaml.Node, yaml.Node]]:
    pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    left_out: list[tuple[Value, str]] = []
    has_any = False
    for block in blocks:
        text = functools.partial(_text, block[:1], top.file, inputs)
        for name, value in _entries(top, block):
            if name in pairs:
                _warn(value, "not read, as the file has a server of this name already")
                continue
            entry = agent_entries.translated(data_of(value.node), text)
            if any(entry.get(key) is off for key, off in (("disabled", True), ("enabled", False))):
                entry = {"disabled": True}
            elif why := _switched_off(data, name, entry):
                _warn(value, f"left out, as {why}")
                entry = {"disabled": True}
            elif why := _unusable(value, entry):
                left_out.append((value, why))
                entry = {"disabled": True}
            else:
                has_any = True
            pairs[name] = node_of(name, value.line), _entry_node(entry, value.node)
    for value, why in left_out:
        if not has_any:
            value.fail(why)
        _warn(value, f"left out: {why}")
    return list(pairs.values())


def _entries(top: Value, block: tuple[str, ...]) -> Iterator[tuple[str, Value]]:
    node: yaml.Node | None = top.node
    for key in block:
        found = [each for name, each in node.value if name.value == key] if node else []
        if found[1:]:
            top.fail(f"duplicate key {key!r}")
        node = found[0] if found else None
    if node is None or data_of(node) is None:
        return
    section = replace(top, node=node, where=".".join(block))
    if section.is_list:
        named = [(str(at(data_of(each.node), "name") or ""), each) for each in section.items()]
    else:
        named = list(_less_comments(section).entries().items())
    for name, value in named:
        if value.is_mapping:
            _less_comments(value).entries()  # which refuses a repeated key
            yield name, value
        elif block != ("mcp",):
            value.expected("a server's keys and values")


def _less_comments(value: Value) -> Value:
    pairs = value.node.value
    kept = [
        (key, node)
        for key, node in pairs
        if isinstance(node, yaml.MappingNode) or not agent_entries.is_comment(str(key.value))
    ]
    return replace(value, node=yaml.MappingNode("", kept))


def _text(block: tuple[str, ...], file: Path, inputs: dict[str, JsonObject], text: str) -> str:
    """Write the references to variables, as this file's agent reads them, in Twogate's way."""
    if file.suffix == ".toml":  # Codex expands nothing
        return text.replace("${", "$${")
    if block == ("mcp",):
        text = re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1:-}", text)
    if file.parent.name in _WITH_BARE_VARIABLES or "crush" in file.name:
        text = re.sub(r"\$([A-Za-z_]\w*)(?![^{]*\})", r"${\1:-$\1}", text)

    def with_default(found: re.Match[str]) -> str:
        default = at(inputs, found[1], "default")
        if not isinstance(default, str) or input_variable(found[1]) in os.environ:
            return found[0]
        return default

    return _INPUT.sub(with_default, text)


def _switched_off(data: JsonObject, name: str, entry: JsonObject) -> str | None:
    """Say what switches the server off. If nothing does, add the tools that are denied."""
    if setting := agent_switches.why_off(data, name):
        return f"`{setting}` does not let it start"
    denied = agent_switches.denied_tools(data, name)
    if "*" in denied:
        return "the file has a rule that may deny any of its tools"
    if patterns := list(filter(agent_switches.is_pattern, denied)):
        return f"the file denies its tools {patterns[0]}, and Twogate takes only whole names"
    if denied and isinstance(present := entry.get("excludeTools", []), list):
        entry["excludeTools"] = [*present, *denied]
    return None


def _unusable(value: Value, entry: JsonObject) -> str | None:
    """Say why the server cannot work as its agent has it. If it can, drop its unknown keys."""
    unknown = [key for key in entry if key not in SERVER_KEYS]
    if any(_is_typo(key, SERVER_KEYS) for key in unknown):
        return None  # the server's reader says what was meant
    if matters := [
        key for key in unknown if _MAY_MATTER.search(key) and entry[key] not in ([], {})
    ]:
        return f"Twogate cannot apply its {matters[0]!r}; remove that key to do without it"
    if not any(key in entry for key in ("command", *URL_KEYS)):
        return "`command` is missing: name the program that starts this server, or its `url`"
    if "tcp" in entry or entry.get("type") in ("ws", "websocket", "sdk"):
        return "a transport other than stdio, HTTP and SSE is not supported"
    written = json.dumps(entry, ensure_ascii=False)
    if _EDITORS_ALONE.search(written):
        return "it has a variable that only its editor can fill in; write ${NAME} in its place"
    for name in _INPUT.findall(written):
        if input_variable(name) not in os.environ:
            return f"Twogate cannot ask for the input {name!r}; set {input_variable(name)}"
    if unknown:
        _warn(value, f"not applied: {shorten(', '.join(unknown), 300)}")
    for key in unknown:
        del entry[key]
    return None


def _is_typo(key: str, keys: Collection[str]) -> bool:
    folded = [each.casefold() for each in keys]
    return key == "policies" or bool(difflib.get_close_matches(key[:99].casefold(), folded, 1, 0.8))


def _entry_node(entry: JsonObject, original: yaml.Node) -> yaml.Node:
    """What is unchanged keeps its own nodes, and so its lines."""
    written = {key.value: node for key, node in original.value}
    pairs = []
    for key, value in entry.items():
        line = _line(original, key)
        is_same = key in written and data_of(written[key]) == value
        pairs.append((node_of(key, line), written[key] if is_same else node_of(value, line)))
    return yaml.MappingNode("", pairs, original.start_mark)


def _line(mapping: yaml.Node, key: str) -> int:
    found = next((node for node, _ in mapping.value if node.value == key), mapping)
    return int(found.start_mark.line) + 1


_warned: set[tuple[Path, str, str]] = set()


def _warn(value: Value, text: str) -> None:
    """Warn once, though a command may read the config several times."""
    if (said := (value.file, value.where, text)) not in _warned:
        _warned.add(said)
        value.warn(text)
