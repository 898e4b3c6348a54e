"""Turns a call of an agent's tool into actions, so that one policy judges all agents alike."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from urllib.parse import unquote

from twogate.actions.argument_roles import MappedArguments
from twogate.actions.braces import MOST_WORDS, expand_braces
from twogate.actions.files import Paths
from twogate.actions.limits import unfollowed
from twogate.actions.searches.search import distinct, with_removed_files, with_search
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.globs import aims_at_secret
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.tools import AgentTool, opaque, split_globs
from twogate.config.settings import Settings
from twogate.errors import InputError
from twogate.model import Action, Intent, Tool

_CALL = Action("call")
_WILDCARD = re.compile(r"[*?\[(]")


def command_of(event: Event, tool: Tool) -> str | None:
    """Return the bash command that the call would run, if it runs one."""
    own, command = adapter_of(event.agent).own_tool(event, tool), event.arguments.get("command")
    return command if own and own.kind == "shell" and isinstance(command, str) else None


def intent_of(event: Event, tool: Tool, settings: Settings, paths: Paths) -> Intent:
    """Return all that the call would do. Raises InputError if its arguments do not say."""
    if server := settings.servers.get(tool.server or ""):
        bare = Tool(tool.name, {"name": tool.name, "inputSchema": {}}, tool.server)
        return MappedArguments(server, paths).intent(bare, event.arguments)
    own = adapter_of(event.agent).own_tool(event, tool)
    if own is None:
        return Intent((_CALL,))
    texts = event.argument_texts(own.keys)
    if own.keys and not texts and own.kind not in ("search", "call"):
        raise InputError(f"{tool.name} needs the argument {own.keys[0]!r}, as text")
    more = distinct(own.more_actions(event, paths))
    match own.kind:
        case "inert" | "custom":
            return Intent(more or (_CALL,), inert=own.kind == "inert" and not more)
        case "call":
            reads = (paths.action("read", path) for path in _files_meant(event, texts))
            return Intent(distinct([_CALL, *reads, *more]))
        case "shell":
            actions = command_actions(texts[0], paths, event.shell_folder)
            return Intent((*actions, *more), frozenset(own.keys))
        case "foreign_shell":
            return Intent((opaque("only bash commands can be followed"),), frozenset(own.keys))
    actions = distinct([*_file_actions(event, own, texts or ["."], paths), *more]) or (_CALL,)
    return Intent(actions, inert=all(_is_on_scratch_file(event, each) for each in actions))


def _file_actions(event: Event, own: AgentTool, texts: list[str], paths: Paths) -> Iterator[Action]:
    for path in _files_meant(event, texts):
        if own.kind in ("read", "edit", "search"):
            read = paths.action("read", path)
            yield with_search(read, own.search(event)) if own.search else read
        if own.kind in ("write", "edit", "delete"):
            removes = own.kind == "delete"
            recursive = removes and os.path.isdir(path)
            yield with_removed_files(
                paths.action("write", path, recursive=recursive, removes=removes)
            )
        for glob in event.argument_texts(own.globs):
            yield from _glob_actions(glob, path, paths, opens=own.search is not None)


def _glob_actions(glob: str, folder: str, paths: Paths, *, opens: bool) -> Iterator[Action]:
    """Yield a glob's reads. Unless the tool `opens` what matches, it reads only the folders."""
    for piece in dict.fromkeys((glob, *split_globs(glob))):
        if not piece or piece.startswith("!"):
            continue
        spellings = expand_braces(list(piece))
        if spellings is None:
            yield unfollowed(f"the glob is too involved, or has over {MOST_WORDS:,} alternatives")
        for spelling in spellings or ():
            yield from _reached("".join(spelling), folder, paths, opens)


def _reached(pattern: str, folder: str, paths: Paths, opens: bool) -> Iterator[Action]:
    pattern = os.path.expanduser(pattern if os.name == "nt" else pattern.replace("\\", ""))
    parts = pattern.split("/")
    fixed = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    start = os.path.join(folder, "/".join(parts[:fixed]) or ("/" if pattern[:1] == "/" else "."))
    rest = parts[fixed:]
    is_listed = not (opens or rest or os.path.isdir(start))
    yield paths.action("read", os.path.dirname(start) if is_listed else start)
    if ".." in rest:  # `**` may stand for no folder at all
        yield paths.action("read", os.path.join(start, *[".."] * rest.count("..")))
    whole = os.path.normpath(os.path.join(start, *rest))
    if opens and rest and aims_at_secret(whole, paths.secrets, dots=True):
        yield Action("read", {**paths.action("read", whole).facts, "secret": True})


def _files_meant(event: Event, texts: Iterable[str]) -> Iterator[str]:
    """Yield each file that the agent may take these for. Agents tidy a path before they open it."""
    adapter = adapter_of(event.agent)
    for text in texts:
        if text.startswith("file://"):
            spellings = [unquote(text.removeprefix("file://").removeprefix("localhost"))]
        else:
            spellings = [text, text.strip(), *adapter.path_spellings(event, text)]
        files = [os.path.join(event.cwd, os.path.expanduser(each)) for each in spellings]
        if not os.path.exists(files[0]):
            files += adapter.guessed_files(event, text, spellings)
        yield from dict.fromkeys((*files, *map(os.path.normpath, files)))


def _is_on_scratch_file(event: Event, action: Action) -> bool:
    """Whether the action is on the agent's own plans or notes, which ask only if a rule says so."""
    facts = action.facts
    if action.kind not in ("read", "write") or facts["secret"] or facts["in_workspace"]:
        return False
    writes = action.kind == "write"
    return adapter_of(event.agent).is_scratch_file(event, PurePath(facts["path"]), writes=writes)
