"""Leads an agent's own file tools to the temporary files that its shell sees.

The policy judges the session's file. The tool then gets a copy at the path that the model gave, or
where that name is taken, the path at which the host keeps the file.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from twogate.actions.files import LONGEST_PATH, Paths
from twogate.actions.temporary import as_seen
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.intents import intent_of
from twogate.agents.tools import AgentTool
from twogate.errors import InputError
from twogate.isolation.inside.view import covering, within
from twogate.isolation.lent_files import LentFiles, Place
from twogate.isolation.temporary import TemporarySpace
from twogate.model import Caller, Intent, JsonObject, Tool
from twogate.pipeline.agent_rules import objection
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool


@dataclass
class Detour:
    """How one call reaches the session's temporary files."""

    space: TemporarySpace
    own: AgentTool
    judged: JsonObject = field(default_factory=dict)
    """The arguments that name the files where they are kept."""
    given: JsonObject = field(default_factory=dict)
    """The arguments for the tool."""
    lent: list[Place] = field(default_factory=list)
    moved: list[Place] = field(default_factory=list)
    """The files that the tool reaches where they are kept."""
    obstacle: str = ""

    @property
    def writes(self) -> bool:
        return self.own.kind in ("write", "edit", "delete", "custom")

    def applied_to(self, own: OwnTool, gateway: Gateway) -> OwnTool:
        """Return the tool as the pipeline must judge it."""
        assert own.event is not None
        if self.own.kind == "shell":
            return own
        event = replace(own.event, arguments=self.judged)
        event = replace(event, payload=event.payload | {"tool_input": self.judged})

        def intent(paths: Paths) -> Intent:
            found = intent_of(event, own.tool, gateway.settings, paths)
            return replace(found, actions=tuple(as_seen(found.actions, self.space, paths)))

        denial = objection("temporary-file", self.obstacle) if self.obstacle else None
        return replace(own, intent=intent, event=event, objection=denial)

    def arguments(self, rewritten: JsonObject | None) -> JsonObject:
        """Return the tool's arguments, with what the pipeline has changed in the judged ones."""
        changed = {k: v for k, v in (rewritten or {}).items() if self.judged.get(k) != v}
        return self.given | changed


class TemporaryFiles:
    """Plans and carries out the detours of one project's calls. Its methods may block."""

    def __init__(self) -> None:
        self._files, self._lock = LentFiles(), threading.Lock()

    @staticmethod
    def may_concern(event: Event, tool: Tool, workspace: str) -> bool:
        """A quick test, which a call that stays in the workspace fails."""
        adapter = adapter_of(event.agent)
        if (own := adapter.own_tool(event, tool)) is None:
            return False
        texts: list[str] = []

        def collect(text: str) -> str:
            texts.append(text)
            return text

        adapter.with_paths(event, own, collect)
        try:
            texts += [event.shell_folder] if own.kind == "shell" else []
            paths = [os.path.join(event.cwd, os.path.expanduser(text)) for text in texts]
            if any(len(path) > LONGEST_PATH or "\0" in path for path in paths):
                return False
            return not all(within(os.path.realpath(path), workspace) for path in paths)
        except (InputError, ValueError):
            return False  # the pipeline refuses the call, and says why

    def plan(self, gateway: Gateway, event: Event, tool: Tool) -> Detour | None:
        """Return the call's detour, if it names a temporary file of a sandboxed shell's."""
        adapter, surroundings = adapter_of(event.agent), gateway.isolator.surroundings
        own = adapter.own_tool(event, tool)
        space = surroundings.temporary_space(event.caller, sees_users_files=True)
        if not own or not space or gateway.settings.observing or adapter.has_own_sandbox(event):
            return None
        detour, routes = Detour(space, own), dict[str, tuple[str, str]]()

        def routed(which: int) -> Callable[[str], str]:
            def convert(text: str) -> str:
                if text not in routes:
                    routes[text] = self._route(detour, event, text)
                return routes[text][which]

            return convert

        with self._lock:
            if own.kind == "shell":  # the agent starts the wrapper in the host's folder
                self._route(detour, event, event.shell_folder)
            detour.judged = adapter.with_paths(event, own, routed(0))
            detour.given = adapter.with_paths(event, own, routed(1))
        is_concerned = any(
            judged != text or space.seen_as(text) for text, (judged, _) in routes.items()
        )
        return detour if is_concerned or detour.lent else None

    def _route(self, detour: Detour, event: Event, text: str) -> tuple[str, str]:
        """Return the path to judge, and the path to give to the tool."""
        adapter, space = adapter_of(event.agent), detour.space
        spellings = {text, text.strip(), *adapter.path_spellings(event, text)}
        if len(spellings) > 1 or text.startswith("file:"):
            return text, text  # the agent may take it for another file, so all count as the host's
        named = os.path.join(event.cwd, os.path.expanduser(text))
        real = space.resolve(named)
        # Some agents tidy a path before they open it.
        host = {os.path.realpath(named), os.path.realpath(os.path.normpath(named))}
        if (kept := space.kept_at(real)) is None or adapter.is_own_record(event, PurePath(real)):
            if real == os.path.realpath(named):
                return text, text
            return real, self._instead(detour, event, text, real)
        folder = covering(space.folders, real) or ""
        place = Place(folder, space.folders[folder], tuple(real[len(folder) :].split("/")[1:]))
        if host == {kept}:
            return kept, text
        is_moved = detour.own.kind == "search" and adapter.takes_other_paths
        if not is_moved and self._files.can_lend(place, whole=_is_whole(detour.own)):
            detour.lent.append(place)
            return kept, text if host == {real} else self._instead(detour, event, text, real)
        if not place.names and not adapter.takes_other_paths:
            return text, text
        detour.moved.append(place)
        return kept, self._instead(detour, event, text, kept)

    @staticmethod
    def _instead(detour: Detour, event: Event, text: str, path: str) -> str:
        if not adapter_of(event.agent).takes_other_paths:
            detour.obstacle = (
                f"This tool cannot reach the session's own {text}: it is a link, too large, or a "
                "name that is taken outside the sandbox. Use a shell command, or another name."
            )
        return path

    def begin(self, detour: Detour) -> None:
        """Lend the copies to a call that was admitted."""
        with self._lock:
            for place in detour.lent:
                self._files.lend(place, whole=_is_whole(detour.own), to_write=detour.writes)
            for place in detour.moved:
                os.makedirs(place.kept_folder, exist_ok=True)

    def end(self, detour: Detour, has_failed: bool) -> str:
        """Take back what the tool wrote. Return what the model must know."""
        notes = [
            f"{place.kept} is the session's {place.path}. Commands know it only as the latter; "
            "to edit it with a file tool, give the former."
            for place in detour.moved[:1]
        ]
        if not detour.writes or has_failed:
            return " ".join(notes)
        with self._lock:
            for place in detour.lent:
                try:
                    self._files.take_back(place)
                except OSError as error:
                    notes.append(f"Commands will not see this change to {place.path}: {error}.")
        written = (each.path for each in (*detour.lent, *detour.moved) if os.path.exists(each.kept))
        if listed := ", ".join(written):
            notes.append(f"This is in the session's private space, which does not last: {listed}.")
        return " ".join(notes)

    def end_session(self, gateway: Gateway, caller: Caller) -> None:
        """Remove a session's copies from the host."""
        if space := gateway.isolator.surroundings.temporary_space(caller, sees_users_files=True):
            with self._lock:
                self._files.withdraw(tuple(space.folders.values()))

    def close(self) -> None:
        with self._lock:
            self._files.withdraw()


def _is_whole(own: AgentTool) -> bool:
    return own.kind in ("search", "delete")
