"""What the environment of a session adds to its sandboxes: certificates and temporary folders.

A gateway serves hooks and wrappers whose variables are not its own, so it learns them as they come.
"""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from twogate.config.openings import PATH_KEYS, openings_of
from twogate.config.settings import Settings
from twogate.isolation import temporary
from twogate.isolation.inside.view import within
from twogate.isolation.paths import follow, real_home, within_any
from twogate.isolation.plan import certificates
from twogate.isolation.plan.missed_variables import MissedVariables
from twogate.isolation.temporary import TemporarySpace
from twogate.isolation.toolchains import shared_locator
from twogate.model import Caller

_MOST_SESSIONS, _MOST_PATHS = 1000, 32


@dataclass(frozen=True)
class Additions:
    """The paths that a sandbox has beyond its profile's."""

    certificates: tuple[str, ...] = ()
    """What variables name as such. The planner looks at the content."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    """These two are the agent's own folders for the session."""
    temporary: Mapping[str, str] = field(default_factory=dict)
    """For each temporary folder other than /tmp, where the host keeps the session's own."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The host's links that lead to those."""


def _joined(known: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*known, *new)))[-_MOST_PATHS:]


class Surroundings:
    """Remembers the `Additions` of each session of one workspace."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._openings = settings, openings_of(settings)
        self.sessions: dict[tuple[str, str], Additions] = {}
        self._variables: dict[tuple[str, str], Mapping[str, str]] = {}
        self.missed = MissedVariables(str(settings.workspace))

    def for_servers(self) -> Additions:
        return Additions(tuple(certificates.named_by(os.environ)))

    def of(self, caller: Caller) -> Additions:
        key = (caller.principal.id, caller.session_id)
        if key not in self.sessions:
            self.sessions[key] = self._with(Additions(), caller, os.environ)
            if len(self.sessions) > _MOST_SESSIONS:
                del self.sessions[next(iter(self.sessions))]
        return self.sessions[key]

    def variables_of(self, caller: Caller) -> Mapping[str, str]:
        """Return the latest variables of a session's agent over the gateway's, with secrets."""
        return {**os.environ, **self._variables.get((caller.principal.id, caller.session_id), {})}

    def learn(
        self,
        caller: Caller,
        env: Mapping[str, str],
        read: Iterable[str] = (),
        write: Iterable[str] = (),
        private: Iterable[str] = (),
    ) -> None:
        """Add what these variables name, and the agent's own folders."""
        shared_locator().learn(env)
        self._variables[caller.principal.id, caller.session_id] = env
        if len(self._variables) > _MOST_SESSIONS:
            del self._variables[next(iter(self._variables))]
        known = self._with(self.of(caller), caller, env, private)
        known = replace(known, read=_joined(known.read, read), write=_joined(known.write, write))
        self.sessions[caller.principal.id, caller.session_id] = known

    def _with(
        self, known: Additions, caller: Caller, env: Mapping[str, str], private: Iterable[str] = ()
    ) -> Additions:
        if sys.platform != "linux":
            return known
        folders, links = dict(known.temporary), dict(known.links)
        in_variables = (env.get(name, "") for name in temporary.VARIABLES)
        for named in filter(os.path.isabs, (*in_variables, *private)):
            real, on_the_way = follow(named)
            is_new = real not in folders and len(folders) < _MOST_PATHS
            if is_new and temporary.can_be_private(real) and not within_any(real, self._taken):
                name = hashlib.sha256(os.fsencode(real)).hexdigest()[:12]
                folders[real] = str(self._session_folder(caller) / f"tmp-{name}")
                links |= on_the_way
        named_files = _joined(known.certificates, certificates.named_by(env))
        return replace(known, certificates=named_files, temporary=folders, links=links)

    def _session_folder(self, caller: Caller) -> Path:
        from twogate.isolation.plan.private_folders import session_folder  # only Linux has this

        return Path(os.path.realpath(session_folder(self._settings, caller)))

    @property
    def _taken(self) -> list[str]:
        """The host's paths that the usual profile shows, or that must not be taken for scratch."""
        opened = (each.thing for each in self._openings.current if each.key in PATH_KEYS)
        return [*self._configured, *opened]

    @functools.cached_property
    def _configured(self) -> list[str]:
        settings = self._settings
        profile = settings.profiles[settings.profile]
        paths = (settings.workspace, *settings.private_folders, *profile.read, *profile.write)
        programs = (each for each in os.get_exec_path() if os.path.isabs(each) and each != "/tmp")
        named = map(str, (*paths, *profile.sockets, *programs, sys.base_prefix))
        return [os.path.realpath(path) for path in named if os.path.exists(path)]

    def temporary_space(self, caller: Caller, *, sees_users_files: bool) -> TemporarySpace | None:
        """Return the session's temporary folders, if its commands run in a sandbox."""
        if sys.platform != "linux" or not self._settings.profiles[self._settings.profile].isolated:
            return None
        added = self.of(caller)
        folders = dict(added.temporary)
        if "/tmp" not in self._taken:
            folders["/tmp"] = str(self._session_folder(caller) / "tmp")
        shown = (*self._tops(folders), *added.certificates, *added.read, *added.write)
        return TemporarySpace(folders, shown, sees_users_files)

    def _tops(self, folders: Iterable[str]) -> Iterator[str]:
        """Yield the entries that lead to a workspace or the like, and so stay the host's."""
        for folder in folders:
            below = (path for path in (*self._taken, real_home()) if within(path, folder))
            yield from {temporary.top_below(folder, path) for path in below if path != folder}
