"""Works out which labels a call gives its session, by where its output comes from."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from twogate.agents.adapter import UNNAMED_SERVER, all_tools, tools_like
from twogate.config.settings import HostRule, LabelSources, Settings
from twogate.formats.git_url import parse_git_url
from twogate.isolation import egress
from twogate.isolation.secrets import PathPatterns
from twogate.mcp.methods import READ_RESOURCE
from twogate.model import Action, Tool
from twogate.stages import Judged

_WEB = LabelSources(tools=("fetch_url", "web_search"), hosts=(HostRule("*"),))
_DOWNLOADERS = ("curl", "wget", "ssh", "nc", "ncat", "netcat", "telnet")
_FORGE_CLIENTS = ("gh", "glab")
_GIT_DOWNLOADS = ("clone", "fetch", "pull")
_RECURSIVE_READERS = ("rg", "ag", "ack", "tar", "zip", "rsync")
_RECURSIVE_BY_OPTION = ("grep", "egrep", "fgrep", "cp", "diff")
_SHOW_NO_CONTENT = ("rm", "touch", "chmod", "tee", "git")
_RECURSIVE = re.compile(r"-[A-Za-z]*[rRad]|--(dereference-)?rec|--dir|--archive")


def label_sources(settings: Settings) -> Mapping[str, LabelSources]:
    """Return the config's labels. With the pack `untrusted-content`, the web is `untrusted`."""
    implied = {"untrusted": _WEB} if "untrusted-content" in settings.policy.packs else {}
    return {**implied, **settings.session.labels}


class Labeller:
    """Matches calls against each label's tools, servers, hosts and paths."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._sources = settings, label_sources(settings)
        self._paths = {
            name: PathPatterns(settings, sources.paths, f"session.labels.{name}.paths")
            for name, sources in self._sources.items()
            if sources.paths
        }

    def earned(self, judged: Judged) -> tuple[str, ...]:
        """Return the labels that this call's output gives its session."""
        if not self._sources:
            return ()
        tool, actions = judged.tool, judged.actions
        names, server = self._names(tool), _server(judged)
        is_offline = self._is_offline(judged)
        earned = [
            label
            for label, sources in self._sources.items()
            if _matches(names, sources.tools)
            or _is_among(server, sources.servers)
            or (sources.hosts and not is_offline and _connects(actions, sources.hosts))
            or (sources.paths and _reads(tool, actions, self._paths[label]))
        ]
        return tuple(sorted(earned))

    def _names(self, tool: Tool) -> list[str]:
        """Return every name that a config may use for this tool."""
        if tool.server is None:
            return tools_like(tool.name)
        server = self._settings.servers.get(tool.server)
        prefix = server.prefix if server else ""
        names = [tool.name, tool.name.removeprefix(prefix), prefix + tool.name]
        return [*names, *(f"mcp__{tool.server}__{name}" for name in names)]

    def _is_offline(self, judged: Judged) -> bool:
        """Whether it is a command with no network, which gets nothing from the hosts it names."""
        is_command = judged.tool.server is None and any(a.kind == "exec" for a in judged.actions)
        profile = self._settings.profiles[judged.profile].with_access(judged.all_access)
        return is_command and profile.is_offline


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
    return any(
        fnmatchcase(_normalised(name), _normalised(each)) for each in patterns for name in names
    )


def _normalised(name: str) -> str:
    """Put `_` for each character that a model's API refuses in a name, as agents do."""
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
    remotes = map(parse_git_url, (url for facts in commands for url in facts.get("fetches", ())))
    hosts = [(url.host, url.port_or_usual) for url in remotes if url and url.host]
    hosts += ((place["host"], place["port"]) for place in places)
    return any(egress.is_listed(rules, host, port) for host, port in hosts)


def _downloads(command: Mapping[str, object]) -> bool:
    """Whether it shows what strangers wrote, from a host that only a config file names."""
    program = command["program"]
    return program in _FORGE_CLIENTS or (
        program == "git" and command["subcommand"] in _GIT_DOWNLOADS
    )


def _files_given(actions: Sequence[Action]) -> Iterator[str]:
    """Yield the files named to programs that may show them, such as sqlite3."""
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
    """Whether the read of a folder shows the files in it, and does not only list or enter it."""
    commands = [action.facts for action in actions if action.kind == "exec"]
    if not commands:
        return not any(name == tool.name and own.only_lists for name, own in all_tools())
    return any(
        command["program"] in _RECURSIVE_READERS
        or command["subcommand"] == "grep"
        or (
            command["program"] in _RECURSIVE_BY_OPTION
            and any(map(_RECURSIVE.match, command["args"]))
        )
        or ((command["program"] == "find" or command["subcommand"] == "ls-files") and commands[1:])
        for command in commands
    )
