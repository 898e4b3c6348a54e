"""Lists the paths that the agent may not change, whatever a rule or a profile says."""

import contextlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate import known_agents
from twogate.config.accepted.copy import policy_roots
from twogate.config.accepted.reading import in_force, kept_places
from twogate.config.files import CONFIG_NAMES, TREE, Files, is_within
from twogate.config.folders import config_dir
from twogate.config.openings import openings_of
from twogate.config.settings import Settings
from twogate.config.tracked_files import main_checkout
from twogate.errors import ConfigError
from twogate.isolation import git_config
from twogate.isolation.agent_folders import AGENT_NAMES, agent_folder, is_worktree_marker
from twogate.isolation.paths import real_home

_ANCHOR = ".twogate-anchor"
"""Protecting this name in a folder keeps that folder, and each link on the way to it, in place."""
_AGENTS = known_agents.all_facts()
_IN_MAIN_CHECKOUT = tuple(name for agent in _AGENTS for name in agent.protected_in_main_checkout)
_IN_HOME = tuple(name for agent in _AGENTS for name in agent.protected_in_home)
_IN_SYSTEM = tuple(path for agent in _AGENTS for path in agent.protected_in_system)
_START_UP = (".gitconfig", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv")
_PACKAGES = ("twogate", "twogate_audit", "twogate_policies")


def installed_code() -> list[str]:
    """Return the interpreter, the environment and the packages that Twogate runs from."""
    specs = (importlib.util.find_spec(name) for name in _PACKAGES)
    folders = [place for spec in specs if spec for place in spec.submodule_search_locations or ()]
    script = [sys.argv[0]] if os.path.basename(sys.argv[0]) == "twogate" else []
    # A whole prefix is Twogate's only if it is a virtual environment: /usr is one too.
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    base = (os.path.join(sys.base_prefix, part) for part in ("bin", "lib"))
    paths = (sys.executable, *environment, *base, *script, *folders, *sys.path)
    return [os.path.abspath(path) for path in dict.fromkeys(paths) if os.path.exists(path)]


def is_start_up_file(path: str) -> bool:
    """Return whether a real path is a file in home that the user's shell or git runs or obeys."""
    folder, name = os.path.split(path)
    return name in _START_UP and folder == real_home()


def _unconfined_server_code(settings: Settings) -> Iterator[str]:
    for server in settings.servers.values():
        if not settings.profiles[server.profile].isolated:
            words = (os.path.join(server.cwd, word) for word in (server.command, *server.args))
            yield from filter(os.path.isfile, words)


def _governing(settings: Settings, files: Files) -> tuple[list[str], list[str]]:
    """Return the config's files that a command may change, and those that none may."""
    file, workspace = settings.file, str(settings.workspace)
    own = [file, *map(file.with_name, CONFIG_NAMES[1:])] if file else []
    configs = [*map(str, own), *(os.path.join(workspace, name) for name in CONFIG_NAMES)]
    policies = [str(path) for path in settings.policy.paths]
    # Replicas may share a workspace, and would not see each other's marks.
    if settings.state.database:
        return [], [*configs, *policies]
    handlers = (str(path) for one in settings.handlers for path in one.code)
    code = [os.path.realpath(path) for path in (*handlers, *_unconfined_server_code(settings))]
    # These govern every project, and only some projects have a copy.
    users = policy_roots(str(settings.user_file), TREE) or () if settings.user_file else ()

    def stays(path: str) -> bool:
        real = files.real(Path(path))
        # A script may import what lies beside it, and a shadow is applied after its call.
        is_code = any(is_within(each, real) for each in code)
        has_no_copy = path in policies and (settings.policy.config is None or path in users)
        return is_code or has_no_copy or bool(agent_folder(real.removeprefix(workspace + os.sep)))

    paths = dict.fromkeys((*configs, *policies))
    return [path for path in paths if not stays(path)], [path for path in paths if stays(path)]


class Protected:
    """Twogate's config, policies, state and code, the agents' settings, and start-up files."""

    def __init__(self, settings: Settings, checkout: str | None = None) -> None:
        """`checkout` is the top of the repository, if the workspace is a subfolder of one."""
        workspace = str(settings.workspace)
        self._checkout = checkout = checkout or workspace
        way_up = (settings.workspace, *settings.workspace.parents)
        self.project_folders = [str(each) for each in way_up if each.is_relative_to(checkout)]
        """The workspace and the folders above it in that checkout, which agents read too."""
        self.hidden = tuple(map(str, settings.private_folders))
        self._real: tuple[str, ...] = ()
        self._configs: tuple[str, ...] = ()
        self._stale_at = 0.0
        file = settings.file
        # The config's relative paths start at its folder.
        config = [file.with_name(_ANCHOR)] if file else []
        config += (config_dir(), *map(Path, _links_below([str(config_dir())])))
        if file and (main := main_checkout(settings.workspace)):
            config += (main / name for name in _IN_MAIN_CHECKOUT)
        files = in_force(settings.policy.config)
        self.governing, self.config_read_only = _governing(settings, files)
        """The config's files, which a command may change since an accepted copy decides."""
        uncopied = (each for each in self.governing if files.key(Path(each)) not in files.covered)
        self._links, self._state_dir = _links_below(uncopied), settings.state_dir
        granted = (path for profile in settings.profiles.values() for path in profile.write)
        self._writable = [checkout, *map(os.path.realpath, granted)]
        self._openings = openings_of(settings)
        # Code that is imported from the workspace itself cannot be fenced off; see `__main__`.
        code = (path for path in installed_code() if os.path.realpath(path) != workspace)
        rules = [*self.config_read_only, *(path for one in settings.handlers for path in one.code)]
        self.fixed = [
            *map(str, (*config, *rules)),
            *_links_below(map(str, rules)),
            *(str(place) for place in settings.audit.publish if isinstance(place, os.PathLike)),
            *(os.path.expanduser(f"~/{name}") for name in (*_IN_HOME, *_START_UP)),
            # A new repository there would take the place of the real one, with hooks of its own.
            *(os.path.join(folder, ".git") for folder in self.project_folders[:-1]),
            *_IN_SYSTEM,
            *code,
            *_unconfined_server_code(settings),
            # A variable such as NODE_OPTIONS would run the agent's code with the server's rights.
            *map(str, settings.env_files),
        ]
        """The paths as they are named, with links unresolved. They need not exist."""
        self._of_agents = [os.path.join(at, n) for at in self.project_folders for n in AGENT_NAMES]
        self.agent_links = [
            *filter(os.path.islink, self._of_agents),
            *_links_below(self._of_agents),
        ]
        """The links among the agents' settings, whose targets count as those settings."""

    def covers(self, path: str) -> bool:
        """Return whether writing this real path would change something protected."""
        return self.is_read_only(path) or (_fold(path) + os.sep).startswith(self._configs)

    def is_read_only(self, path: str) -> bool:
        """Return whether no sandbox can change this real path on the host."""
        # An agent that starts in a subfolder obeys the settings there, which can end its hooks.
        inside = path.removeprefix(self._checkout + os.sep)
        if inside != path and (agent_folder(_fold(inside)) or is_worktree_marker(_fold(inside))):
            return True
        return (_fold(path) + os.sep).startswith(self._roots())

    def lies_below(self, path: str) -> bool:
        """Return whether removing this real path would take something protected with it."""
        folder = _fold(path).rstrip(os.sep) + os.sep
        roots = (
            *self._roots(),
            *self._configs,
            *(_fold(each) + os.sep for each in self._of_agents),
        )
        return any(root.startswith(folder) and os.path.lexists(root[:-1]) for root in roots)

    def _roots(self) -> tuple[str, ...]:
        """Return the real protected paths, cached briefly since a command may write thousands."""
        if time.monotonic() > self._stale_at:
            named = (
                *self.hidden,
                *self.fixed,
                *self.agent_links,
                *git_config.obeyed([self._checkout]),
            )
            self._real, self._configs = _prefixes(named), self._config_places()
            self._stale_at = time.monotonic() + 0.1
        return self._real

    def _config_places(self) -> tuple[str, ...]:
        """Other projects' count too, since what a file tool writes passes for the user's edit."""
        kept = self._kept([*self._writable, *self._openings.written])
        others = [path for path in (*self.governing, *self._links) if path not in kept]
        return (*(_fold(path) + os.sep for path in kept), *_prefixes(others))

    def with_links(self) -> list[str]:
        """Return `governing`, and the accepted links in it."""
        return [*self.governing, *self._links, *self._kept(self.governing)]

    def _kept(self, folders: list[str]) -> set[str]:
        with contextlib.suppress(ConfigError):  # no config loads then
            return kept_places(self._state_dir, folders)
        return set()

    def is_state(self, path: str) -> bool:
        """Return whether a real path lies in one of Twogate's private folders."""
        return (_fold(path) + os.sep).startswith(_prefixes(self.hidden))


def _prefixes(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(_fold(os.path.realpath(path)) + os.sep for path in paths)


def _fold(path: str) -> str:
    return path if sys.platform == "linux" else path.casefold()


def _links_below(folders: Iterable[str]) -> list[str]:
    """Return the links in protected folders, since they may lead to files elsewhere."""
    links: list[str] = []
    for folder in folders:
        for parent, subfolders, files in os.walk(folder):
            subfolders[:] = [
                name for name in subfolders if name not in ("worktrees", "node_modules")
            ]
            paths = (os.path.join(parent, name) for name in (*subfolders, *files))
            links += filter(os.path.islink, paths)
    return links
