"""Each caller's own list: which tools to leave out, and when MCP clients must list them again."""

import asyncio
import contextvars
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from twogate.actions.argument_roles import SureActions
from twogate.actions.interpreter import Interpreter
from twogate.config.settings import Profile, Settings
from twogate.diagnostics import log
from twogate.model import Principal, Tool
from twogate.permission.policy.live import LivePolicy
from twogate.threads import in_thread
from twogate.tools.upstream.clients import Clients

if TYPE_CHECKING:
    from twogate.permission.listing.denials import Denials

_WATCH_FILES, _WATCH_BUNDLE = 1.0, 5.0
"""Seconds between looks at the policy. A look at a bundle is a query, which OPA may log."""
_MOST_COMPARED = 16
"""With more principals than this, a new policy is announced without working out their lists."""


class _Listed(NamedTuple):
    denials: "Denials | None"
    tools: Sequence[Tool]
    denied: dict[str, str]


class ToolLists:
    """A list only spares a model the tools that it cannot use. Each call is still decided."""

    def __init__(self, settings: Settings, policy: LivePolicy, interpreter: Interpreter) -> None:
        self._settings, self._policy, self._interpreter = settings, policy, interpreter
        self.clients = Clients()
        self._denials: Denials | None = None
        self._listed: dict[Principal, _Listed] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def denied(self, principal: Principal, tools: Sequence[Tool]) -> dict[str, str]:
        """Return a rule's id for each of the gateway's tools that is always denied, by name."""
        return (await self._list(principal, tools)).denied

    async def names(self, principal: Principal, tools: Sequence[Tool]) -> list[str]:
        """Return the names on a principal's list."""
        denied = await self.denied(principal, tools)
        return [tool.name for tool in tools if tool.name not in denied]

    async def left_out(self, principal: Principal, tools: Sequence[Tool]) -> dict[str, str]:
        """As `denied`, for a list that is being sent. Clients hear if a new policy alters it."""
        listed, earlier = await self._list(principal, tools), self._listed.get(principal)
        if self.clients.attached:
            # One from an earlier policy stays, for the watcher to tell that principal's clients.
            has_room = len(self._listed) <= _MOST_COMPARED
            if earlier.denials is listed.denials if earlier else has_room:
                self._listed[principal] = listed
            if self._watcher is None:
                self._watcher = asyncio.create_task(self._watch(), context=contextvars.Context())
        return listed.denied

    async def denied_of_own(
        self, principal: Principal, tools: Sequence[tuple[Tool, SureActions]]
    ) -> dict[str, str]:
        """As `denied`, for tools that the caller runs itself."""
        denials, profile = await self._current(), self._settings.profiles["none"]
        described = [(tool, actions, profile) for tool, actions in tools]
        return await in_thread(denials.of, principal, described) if denials else {}

    async def aclose(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.gather(self._watcher, return_exceptions=True)
        await self.clients.aclose()

    async def _list(self, principal: Principal, tools: Sequence[Tool]) -> _Listed:
        denials = await self._current()
        described = ((it, self._interpreter.sure_actions(it), self._profile(it)) for it in tools)
        denied = await in_thread(denials.of, principal, described) if denials else {}
        return _Listed(denials, tools, denied)

    def _profile(self, tool: Tool) -> Profile | None:
        """A built-in tool's depends on the call, since something may be opened for it."""
        settings = self._settings
        return settings.profiles[settings.servers[tool.server].profile] if tool.server else None

    async def _current(self) -> "Denials | None":
        """None if no rule stops a call, or the rules are not known."""
        from twogate.permission.listing.denials import Denials  # which the hooks never need

        if self._settings.observing:
            return None
        if (chosen := await (await self._policy.current()).policy_set()) is None:
            return None
        if not (self._denials and self._denials.policy is chosen):
            self._denials = await in_thread(Denials, chosen)
        return self._denials

    async def _watch(self) -> None:
        """Otherwise only a call would notice a new policy, and nobody calls an unlisted tool."""
        opa = self._settings.policy.opa
        try:
            while True:
                await asyncio.sleep(_WATCH_BUNDLE if opa and not opa.push else _WATCH_FILES)
                if self.clients.attached and await self._has_changed():
                    self.clients.announce("notifications/tools/list_changed")
        except Exception as error:
            log.error("until the next list, no client hears of a new policy", exc_info=error)
            self._watcher = None

    async def _has_changed(self) -> bool:
        denials, has_changed = await self._current(), False
        for principal, earlier in list(self._listed.items()):
            if earlier.denials is denials:
                continue
            if len(self._listed) > _MOST_COMPARED:
                self._listed[principal], has_changed = earlier._replace(denials=denials), True
            else:
                self._listed[principal] = listed = await self._list(principal, earlier.tools)
                has_changed |= listed.denied.keys() != earlier.denied.keys()
        return has_changed
