"""Keeps a running sandbox's layout in step with the host, and answers its observer's requests."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.file_status import status_of
from twogate.isolation.plan.authorship import Authorship
from twogate.isolation.plan.cache import PlanCache
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.new_secrets import Newcomer, NewSecrets
from twogate.isolation.sandbox.calls import Calls
from twogate.isolation.sandbox.mounts import Mounts
from twogate.isolation.secrets import Inode
from twogate.threads import in_thread, without_cancelling

# Seconds after which a plan and a check of the mounts are redone, even if nothing changed.
_CACHED_FOR = 2.0
# Between calls, planning takes at most this share of the time.
_PLANNING_SHARE = 0.25


class Upkeep:
    """The host's files change while a sandbox runs, so this keeps hiding and protecting them."""

    plan: Callable[[], Layout]
    """Returns a fresh layout."""
    planning: asyncio.Lock
    """Must be held to call `plan`, or to ask the cache."""
    authorship: Authorship
    new_secrets: NewSecrets

    def __init__(
        self,
        mounts: Mounts,
        calls: Calls,
        is_shared: Callable[[], bool],
        mirror_ports: Callable[[], Awaitable[None]],
    ) -> None:
        """The sandbox sets the four fields above, and a pool that takes it over sets them anew."""
        self._mounts, self._calls = mounts, calls
        self._is_shared, self._mirror_ports = is_shared, mirror_ports
        self.broker: Callable[[Layout, str, str, str], int | None] = lambda *_: None
        """Deals with the observer's requests: see `held.broker`. `planning` is held meanwhile."""
        self._following = asyncio.Lock()
        self._cache: PlanCache | None = None
        self._plan_until = self._rest_until = 0.0

    async def refresh(self, *, anew: bool = False) -> None:
        """Bring the mounts in step with the host. With `anew`, the last plan is not trusted."""
        try:
            if self._cache is None:
                self._cache = PlanCache(self._mounts.bubblewrap.pid)
                if not self._mounts.bubblewrap.alive:  # nothing would close them later
                    self._cache.close()
            cache = self._cache
            async with self.planning:
                if anew or time.monotonic() > self._plan_until or not cache.is_valid():
                    layout = await self._plan_beside_processes(cache)
                    self._mounts.spec = replace(self._mounts.spec, layout=layout)
                    self.authorship.follow(layout)
                    self._plan_until = time.monotonic() + _CACHED_FOR
            self._mounts.have_changed()
            await self._mounts.apply()
            await self._mirror_ports()
        except OSError as error:
            raise GatewayError(f"the sandbox could not be checked ({error})") from error

    async def _plan_beside_processes(self, cache: PlanCache) -> Layout:
        """A key that a running command has only just made must not be taken for the user's."""
        if is_writing := self._is_shared() and not self._calls.empty.is_set():
            await self._flush()
        with cache.recording():
            layout = await without_cancelling(self.plan)
        return self.authorship.less_unfinished(layout) if is_writing else layout

    async def keep_tight(self) -> None:
        """Put back the mounts that have come off while a process is alive, and hide new secrets."""
        async with self._following:
            await self._keep_tight()

    async def _keep_tight(self) -> None:
        cache, began = None if self.planning.locked() else self._cache, time.monotonic()
        is_unchanged = cache is not None and cache.is_valid()
        if not is_unchanged or began > self._mounts.applied_at + _CACHED_FOR:
            self._mounts.doubt()
        await self._mounts.apply()
        if began < self._rest_until:
            return
        is_observed = self._mounts.spec.profile.observe
        if self.is_between_calls:
            if not is_unchanged:
                await self.refresh()
        # A command keeps what it could see at its start, less the secrets that others save.
        elif is_observed and any(not new.wait for new in await self._newcomers()):
            await self._hide(lambda new: not new.wait)
            await self._mounts.apply()
        self._rest_until = began + (time.monotonic() - began) / _PLANNING_SHARE

    @property
    def is_between_calls(self) -> bool:
        return self._is_shared() and all(call.in_background for call in self._calls)

    async def answer(self, request: Message) -> None:
        """Have the broker deal with a request, and bring the mounts in step with what it did."""
        operation, path, source = (request[key] for key in ("operation", "path", "source"))
        try:
            # The monitor would take a name that the broker has made for one to protect.
            async with self._following:
                answer: Message = {"type": "answer", "result": None}
                if operation == "open":
                    answer["result"] = await self._before_open(path)
                elif operation == "links":
                    answer["symbolic"], answer["hard"] = await self._links_to_secrets()
                elif operation == "exists":
                    answer["result"] = os.path.lexists(source)
                else:
                    answer |= await self._broker_change(operation, path, source)
            await self._mounts.bubblewrap.ask(answer)
        except (GatewayError, OSError) as error:
            await self.end_because(error)

    async def _broker_change(self, operation: str, path: str, source: str) -> Message:
        async with self.planning:
            existed, layout = os.path.lexists(path), self._mounts.spec.layout
            answer = {"result": await in_thread(self.broker, layout, operation, path, source)}
        if operation == "cover" or existed != os.path.lexists(path):
            return answer | await self._replan()
        return answer

    async def _before_open(self, path: str) -> bool:
        """Hide a file that a process is waiting for, and return True, if it is a secret."""
        await self._flush()
        inode = (found := status_of(path)) and found.inode
        waits = [new.wait for new in await self._newcomers() if new.inode == inode]
        if waits or (found and found.links > 1):
            await asyncio.sleep(max(waits, default=0))
            await self._hide(lambda new: new.inode == inode or new.path == path, path)
        if is_hidden := self._mounts.spec.layout.kinds.get(path) == view.SECRET:
            self._mounts.doubt()
            await self._mounts.apply()
        return is_hidden

    async def _links_to_secrets(self) -> tuple[list[str], list[Inode]]:
        async with self.planning:
            return await without_cancelling(self.new_secrets.links, self._mounts.spec.layout)

    async def _newcomers(self) -> list[Newcomer]:
        async with self.planning:
            return await without_cancelling(self.new_secrets.find, self._mounts.spec.layout)

    async def _hide(self, is_due: Callable[[Newcomer], bool], opening: str = "") -> None:
        """Add masks to the layout, for the new secrets that are not the sandbox's own."""
        await self._flush()
        async with self.planning:
            found = await without_cancelling(self.new_secrets.find, self._mounts.spec.layout)
            due = list(filter(is_due, found))
            hidden = self.new_secrets.hidden
            layout = await without_cancelling(hidden, self._mounts.spec.layout, due, opening)
            self._mounts.spec = replace(self._mounts.spec, layout=layout)
            self.authorship.follow(layout)
        for collector in (each for call in self._calls for each in call.collectors):
            collector.follow(self._mounts.spec)

    async def _flush(self) -> None:
        """Take in all the changes that commands have made so far."""
        await self._mounts.bubblewrap.ask({"type": "flush"})
        self._mounts.bubblewrap.drain()

    async def _replan(self) -> Message:
        """Mount what a fresh plan calls for, and return what the observer must know of it."""
        await self.refresh(anew=True)
        return {"guarded": self._mounts.renew_guarded()}

    async def end_because(self, error: Exception) -> None:
        if self._mounts.bubblewrap.alive:
            log.error("ending a sandbox that cannot be kept tight", cause=str(error))
            await self._mounts.bubblewrap.close()

    async def close(self) -> None:
        if self._cache:
            async with self.planning:
                self._cache.close()
