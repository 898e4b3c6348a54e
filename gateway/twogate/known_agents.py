"""Finds the coding agents that Twogate knows: one for each folder in `agents/`.

The hook client and the layers below `agents/` need an agent's name and paths, but not its adapter.
The client starts anew for every call, so this module imports only what Python has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_FOLDER = os.path.join(os.path.dirname(__file__), "agents")
_NAMES = sorted(
    name
    for name in os.listdir(_FOLDER)
    if "." not in name and os.path.isfile(os.path.join(_FOLDER, name, "__init__.py"))
)


class AgentFacts:
    """An agent's names and paths. The `__init__.py` of its folder subclasses this as `Facts`."""

    name: str
    """The name of its folder, as in `twogate hook NAME`."""
    title: str
    """What its makers call it."""

    project_variable: str | None = None
    """The environment variable in which it tells a hook the project's root."""
    roots_field: str | None = None
    """The payload's list of project roots, which is used if that variable is not set."""
    worktrees_folder: str | None = None
    """The folder of a repository in which it makes worktrees and goes on working."""
    hook_files: tuple[str, ...] = ()
    """The files that may hold its hooks, relative to a project or to the home folder."""

    protected_in_project: tuple[str, ...] = ()
    """Names of its settings, which no call may change, at any depth of a project."""
    protected_in_main_checkout: tuple[str, ...] = ()
    """Files of a repository's main checkout that it also obeys in a linked worktree."""
    protected_in_home: tuple[str, ...] = ()
    protected_in_system: tuple[str, ...] = ()
    secrets_in_home: tuple[str, ...] = ()
    """The files that hold its credentials."""
    ignore_files: tuple[str, ...] = ()
    """The names of its own files that keep other files out of its searches."""

    expands_bare_variables: bool = False
    """Whether `$NAME` in a server's settings is a variable, as `${NAME}` is."""
    mcp_call_id_key: str | None = None
    """The key of an MCP request's `_meta` under which it sends its id for the call."""
    reports_failed_calls: bool = True
    """Whether a hook hears of a call whose tool failed."""


def names() -> list[str]:
    """Return the agents' names in alphabetical order."""
    return list(_NAMES)


def load(name: str, module: str = "") -> "ModuleType":
    """Import an agent's folder, or one module in it."""
    path = f"twogate.agents.{name}.{module}".removesuffix(".")
    __import__(path)  # importlib is not loaded yet
    return sys.modules[path]


def facts(name: str) -> AgentFacts:
    """Return the facts of the agent with this name, which must be one of `names()`."""
    found: AgentFacts = load(name).Facts()
    return found


def all_facts() -> list[AgentFacts]:
    return [facts(name) for name in names()]


def holds_hooks(folder: str) -> bool:
    """Return whether the agents' settings in this folder seem to call Twogate."""
    for name in (name for agent in names() for name in facts(agent).hook_files):
        try:
            if os.path.isfile(path := os.path.join(folder, name)):
                with open(path, "rb") as file:
                    text = file.read(1 << 20).replace(b"\0", b"")
                if b"twogate" in text and b" hook " in text:
                    return True
        except OSError:
            continue
    return False


def project_folders(start: str) -> list[str]:
    """Return the folder and those above it, less the home folder and those above that."""
    home, found = os.path.join(os.path.realpath(os.path.expanduser("~")), ""), []
    while not home.startswith(os.path.join(start, "")) and start not in found:
        found.append(start)
        start = os.path.dirname(start)
    return found
