"""Which labels a call earns for its session, by where its output comes from."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from twogate.agents.adapter import UNNAMED_SERVER, all_tools, tools_like
from twogate.config.settings import HostRule, LabelSources, Settings
from twogate.isolation.network import egress
from twogate.isolation.secrets import PathPatterns
from twogate.mcp.peers import READ_RESOURCE
from twogate.model import Action, Tool
from twogate.stages import Judged

_WEB = LabelSources(tools=("fetch_url", "web_search"), hosts=(HostRule("*"),))
_DOWNLOADERS = ("curl", "wget", "ssh", "nc", "ncat", "netcat", "telnet")
_FORGE_CLIENTS = ("gh", "glab")
_GIT_DOWNLOADS = ("clone", "fetch", "pull")
_SWEEPERS = ("rg", "ag", "ack", "tar", "zip", "rsync")
_SWEEP_ON_REQUEST = ("grep", "egrep", "fgrep", "cp", "diff")
_SHOW_NO_CONTENT = ("rm", "touch", "chmod", "tee", "git")
_RECURSIVE = re.compile(r"-[A-Za-z]*[rRad]|--(dereference-)?rec|--dir|--archive")


def label_sources(settings: Settings) -> Mapping[str, LabelSources]:
    """The config's, and web content as `untrusted` if the pack would otherwise do nothing."""
    implied = {"untrusted": _WEB} if "untrusted-content" in settings.policy.packs else {}
    return {**implied, **settings.session.labels}


class Labeller:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._sources = settings, label_sources(settings)
        self._paths = {
            name: PathPatterns(settings, sources.paths, f"session.labels.{name}.paths")
            for name, sources in self._sources.items()
            if sources.paths
        }

    def earned(self, judged: Judged) -> tuple[str, ...]:
        """The labels that this call's output gives its session."""
        if not self._sources:
            return ()
        tool, actions = judged.tool, judged.actions
        names, server = self._names(tool), _server(judged)
        is_cut_off = self._is_cut_off(judged)
        earned = [
            label
            for label, sources in self._sources.items()
            if _matches(names, sources.tools)
            or _is_among(server, sources.servers)
            or (sources.hosts and not is_cut_off and _connects(actions, sources.hosts))
            or (sources.paths and _reads(tool, actions, self._paths[label]))
        ]
        return tuple(sorted(earned))

    def _names(self, tool: Tool) -> list[str]:
        """All that a config may call this tool."""
        if tool.server is None:
            return tools_like(tool.name)
        server = self._settings.servers.get(tool.server)
        prefix = server.prefix if server else ""
        names = [tool.name, tool.name.removeprefix(prefix), prefix + tool.name]
        return [*names, *(f"mcp__{tool.server}__{name}" for name in names)]

    def _is_cut_off(self, judged: Judged) -> bool:
        """A command in a sandbox with no network gets nothing from the hosts that it names."""
        is_command = judged.tool.server is None and any(a.kind == "exec" for a in judged.actions)
        return is_command and self._settings.profiles[judged.profile].is_offline


def _server(judged: Judged) -> str | None:
    tool = judged.tool
    if tool.server is None and tool.name in tools_like(READ_RESOURCE):
        return str(judged.call.arguments.get("server") or UNNAMED_SERVER)
    return tool.server


def _is_among(server: str | None, patterns: Sequence[str]) -> bool:
    if server is None:
        return False
    return bool(patterns) if server == UNNAMED_SERVER else _matches([server], patterns)


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(_spelt(name), _spelt(each)) for each in patterns for name in names)


def _spelt(name: str) -> str:
    """Agents put `_` for the characters that their model's API refuses in a name."""
    return re.sub(r"[^A-Za-z0-9*?]", "_", name)


def _connects(actions: Sequence[Action], rules: Sequence[HostRule]) -> bool:
    if any(action.kind == "opaque" for action in actions) and any(
        action.facts.get("program") in _DOWNLOADERS for action in actions
    ):
        return True  # its host may be any
    commands = [action.facts for action in actions if action.kind == "exec"]
    if HostRule("*") in rules and any(map(_downloads, commands)):
        return True
    places = (action.facts for action in actions if action.kind == "connect")
    return any(egress.is_listed(rules, place["host"], place["port"]) for place in places)


def _downloads(command: Mapping[str, object]) -> bool:
    """These show what strangers wrote, and take their host from a config file."""
    program = command["program"]
    return program in _FORGE_CLIENTS or (
        program == "git" and command["subcommand"] in _GIT_DOWNLOADS
    )


def _files_given(actions: Sequence[Action]) -> Iterator[str]:
    """A program that Twogate does not know, such as sqlite3, may show any file that it is given."""
    for command in (action.facts for action in actions if action.kind == "exec"):
        if command["read_only"] or command["program"] in _SHOW_NO_CONTENT:
            continue
        for word in command["argv"][1:]:
            name = word.partition("=")[2] if word.startswith("-") else word
            if os.path.isfile(path := os.path.join(command["cwd"] or "", name)):
                yield os.path.realpath(path)


def _reads(tool: Tool, actions: Sequence[Action], patterns: PathPatterns) -> bool:
    paths = [action.facts["path"] for action in actions if action.kind == "read"]
    if any(map(patterns.covers, (*paths, *_files_given(actions)))):
        return True
    folders = [path for path in paths if os.path.isdir(path)]
    if any(map(patterns.covers_folder, folders)):
        return True
    return any(map(patterns.may_lie_in, folders)) and _opens_files_below(tool, actions)


def _opens_files_below(tool: Tool, actions: Sequence[Action]) -> bool:
    """To list a folder or enter it is a read of the folder too, but shows no file's content."""
    commands = [action.facts for action in actions if action.kind == "exec"]
    if not commands:
        return not any(name == tool.name and own.only_lists for name, own in all_tools())
    return any(
        command["program"] in _SWEEPERS
        or command["subcommand"] == "grep"
        or (command["program"] in _SWEEP_ON_REQUEST and any(map(_RECURSIVE.match, command["args"])))
        or ((command["program"] == "find" or command["subcommand"] == "ls-files") and commands[1:])
        for command in commands
    )
