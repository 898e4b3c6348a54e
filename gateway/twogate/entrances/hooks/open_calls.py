"""The admitted calls whose end is not known yet, and how a later event finds its call."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from twogate.agents.adapter import adapter_of
from twogate.agents.dialect import Reply
from twogate.agents.events import Event
from twogate.model import Tool
from twogate.pipeline.gateway import Gateway
from twogate.stages import Admitted

MOST_ENTRIES = 1000


@dataclass(eq=False)
class Entry:
    gateway: Gateway
    admitted: Admitted
    event: Event
    likeness: str
    reply: Reply
    ticket: str = ""
    """What the wrapper must show. Empty for a call that the agent runs itself."""
    echoed: bool = False
    """Cursor's second event for it has come."""
    launched: bool = False
    """The agent has put the wrapper in the background, where it may not have started yet."""
    started: bool = False

    @property
    def command(self) -> str:
        """As the agent will run it."""
        return str((self.reply.arguments or self.event.arguments).get("command"))


class Ledger:
    def __init__(self) -> None:
        self.entries: list[Entry] = []

    async def add(self, entry: Entry) -> None:
        """An agent that is killed never ends its session, so the oldest entries give way."""
        self.entries.append(entry)
        if oldest := {id(each) for each in self.entries[:-MOST_ENTRIES]}:
            await self.settle(lambda each: id(each) in oldest)

    def newest(self, event: Event, fits: Callable[[Entry], bool]) -> Entry | None:
        own = (entry for entry in reversed(self.entries) if entry.event.caller == event.caller)
        return next(filter(fits, own), None)

    def meant_by(self, event: Event, likeness: str) -> Entry | None:
        """The call that an event which follows its admission is about."""
        command = event.arguments.get("command")

        def fits(entry: Entry) -> bool:
            if event.call_id and entry.event.call_id:
                return entry.event.call_id == event.call_id
            return entry.likeness == likeness or (bool(entry.ticket) and entry.command == command)

        return self.newest(event, fits)

    def remove(self, entry: Entry) -> None:
        if entry in self.entries:
            self.entries.remove(entry)

    async def settle(self, which: Callable[[Entry], bool]) -> None:
        """No more is expected of these. One that is running records its own end."""
        for entry in [each for each in self.entries if not each.started and which(each)]:
            if entry.started:  # since an earlier one was recorded
                continue
            self.remove(entry)
            if entry.ticket:
                await entry.gateway.handovers.decline(entry.admitted)
            else:
                entry.gateway.handovers.abandon(entry.admitted.id)


def likeness_of(event: Event, tool: Tool) -> str:
    """Return a digest of the call that stays the same if the agent fills in defaults."""
    own = adapter_of(event.agent).own_tool(event, tool)
    keys: Iterable[str] = event.arguments
    if own and own.kind != "call" and (own.keys or own.kind == "inert"):
        keys = (*own.keys, *own.globs, "pattern")
    known = [tool.name, {key: event.arguments[key] for key in keys if event.arguments.get(key)}]
    return hashlib.sha256(json.dumps(known, sort_keys=True).encode()).hexdigest()[:16]
