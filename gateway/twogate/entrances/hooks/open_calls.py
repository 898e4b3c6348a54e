"""The admitted calls whose end is not known yet: finding one again, and running a wrapped one.

Only Linux has what `tools.wrapped` imports, and only there is a command wrapped, so it loads late.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import secrets
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from twogate.agents.adapter import adapter_of
from twogate.agents.dialect import Reply
from twogate.agents.events import Event
from twogate.entrances.hooks import wire
from twogate.entrances.hooks.wrapper import FOLDER_CHANNEL, NOT_RUN
from twogate.feedback.masks import MASKED_NOTE
from twogate.feedback.replacements import text_of
from twogate.formats.text import visible
from twogate.isolation.executor import Executor
from twogate.launch import hook_argv
from twogate.model import JsonObject, Outcome, Status, Tool
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.temporary_files import Detour
from twogate.stages import Admitted

MOST_OPEN = 1000
_MAY_CHANGE_FOLDER = re.compile(r"\b(cd|pushd|popd|source|eval)\b|(^|[;&|({\s])\.\s")


@dataclass(eq=False)
class OpenCall:
    """An admitted call, with the event that announced it and the reply that it got."""

    gateway: Gateway
    admitted: Admitted
    event: Event
    digest: str
    reply: Reply = field(default_factory=Reply)
    ticket: str = ""
    """What the wrapper must show. Empty for a call that the agent runs itself."""
    followed_up: bool = False
    """The agent's second event for it has come."""
    may_outlast: bool = False
    """The agent has put the wrapper in the background, where it may not have started yet."""
    started: bool = False
    last_folder: str = ""
    """Where its command ended, if the agent's shell goes there too."""
    detour: Detour | None = None
    """Set if it names one of the session's temporary files."""

    def is_wrapped_as(self, command: object) -> bool:
        """Whether this is the wrapper's command line that the agent was given for the call."""
        return bool(self.ticket) and (self.reply.arguments or {}).get("command") == command

    def wrap(self, socket_path: str) -> JsonObject:
        """Give the call a ticket, and return its arguments with the wrapper as their command."""
        from twogate.tools.wrapped.command import quoted

        self.ticket = secrets.token_hex(16)
        start = shlex.join([*hook_argv(), "hook", "--run", f"{socket_path}#{self.ticket}"])
        line = f"{start} {quoted(self.event.arguments['command'])}"
        if self._keeps_folder:
            line = (
                f"{{ _folder=$({line} {FOLDER_CHANNEL}>&1 1>&4 4>&-); }} 4>&1; _status=$?; "
                '[ -d "$_folder" ] && cd -- "$_folder"; (exit $_status)'
            )
        return self.event.arguments | {"command": line}

    @property
    def _keeps_folder(self) -> bool:
        """Whether the command may end in another folder, where the agent would start its next."""
        may_change = _MAY_CHANGE_FOLDER.search(self.event.arguments["command"])
        return adapter_of(self.event.agent).keeps_folder and bool(may_change)

    async def run(
        self, cwd: str, env: Mapping[str, str], stdio: tuple[int, ...], gone: asyncio.Future[None]
    ) -> bytes:
        """Have the gateway run the call's command, and return the message that ends the wrapper."""
        from twogate.isolation.sandbox.pipes import write_all
        from twogate.tools.wrapped.command import WrappedCommand

        gateway, event, adapter = self.gateway, self.event, adapter_of(self.event.agent)
        text, in_background = event.arguments["command"], adapter.runs_in_background(event)
        command = WrappedCommand(
            gateway.isolator,
            gateway.settings.limits.output,
            event.caller,
            text,
            cwd,
            env,
            stdio,
            gone,
            reports_folder=self._keeps_folder,
            in_background=in_background,
            may_outlast_call=in_background or adapter.commands_outlast_calls,
            kinds=gateway.settings.mask.results,
            holds_output=bool(gateway.settings.replacing_handler(self.admitted.call.tool)),
        )
        surroundings = gateway.isolator.surroundings
        surroundings.learn(event.caller, env, *adapter.session_folders(event))

        async def run_in(executor: Executor) -> Outcome:
            outcome, actions = await command.run_in(executor), self.admitted.actions
            profile, missed = executor.profile, surroundings.missed
            return await missed.noted(outcome, profile, env, event.caller, text, actions)

        result = await gateway.handovers.run(self.admitted, run_in)
        self.last_folder = command.last_folder
        if command.holds_output and (output := text_of(result.content)):
            command.at_line_start = output.endswith("\n")
            with contextlib.suppress(OSError):
                await asyncio.to_thread(write_all, stdio[1], output.encode(errors="replace"))
        remark = result.message if result.noteworthy else ""
        status = NOT_RUN if result.exit_code is None else result.exit_code
        if result.status is Status.GATEWAY_ERROR and command.holds_output:
            status = status or 1  # or the lack of output could pass for the answer
        if not remark and (meaning := adapter.meaning_of_status(text, status)):
            status, remark = 0, f"exit status {status}, which here means: {meaning}."
        if command.has_masked and not result.masked:  # in a part that is too long to record
            remark = f"{remark} {MASKED_NOTE}".lstrip()
        if remark and not command.at_line_start:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.write, stdio[2], b"\n")
        return wrapper_answer(status, remark, command.last_folder)


class OpenCalls:
    """The open calls of one background gateway, oldest first."""

    def __init__(self) -> None:
        self.calls: list[OpenCall] = []

    async def add(self, call: OpenCall) -> None:
        """Add a call, and close the oldest if there are too many. A killed agent closes none."""
        self.calls.append(call)
        if oldest := set(self.calls[:-MOST_OPEN]):
            await self.close(lambda each: each in oldest)

    def newest(self, event: Event, fits: Callable[[OpenCall], bool]) -> OpenCall | None:
        own = (call for call in reversed(self.calls) if call.event.caller == event.caller)
        return next(filter(fits, own), None)

    def meant_by(self, event: Event, digest: str) -> OpenCall | None:
        """Return the call that a later event is about."""

        def fits(call: OpenCall) -> bool:
            if event.call_id and call.event.call_id:
                return call.event.call_id == event.call_id
            return call.digest == digest or call.is_wrapped_as(event.arguments.get("command"))

        return self.newest(event, fits)

    def repeated_by(self, event: Event) -> OpenCall | None:
        """Return the call that this event announces a second time."""

        def fits(call: OpenCall) -> bool:
            same_id = (call.event.call_id, call.event.cwd) == (event.call_id, event.cwd)
            return same_id and adapter_of(event.agent).is_same_call(call.event, event)

        return self.newest(event, fits) if event.call_id else None

    def with_ticket(self, ticket: str) -> OpenCall | None:
        """Return the call that has this ticket, unless it has started."""
        waiting = (call for call in self.calls if call.ticket and not call.started)
        shown = os.fsencode(ticket)
        return next((c for c in waiting if secrets.compare_digest(c.ticket.encode(), shown)), None)

    def remove(self, call: OpenCall) -> None:
        if call in self.calls:
            self.calls.remove(call)

    async def close(self, which: Callable[[OpenCall], bool]) -> None:
        """Stop waiting for these calls. One that is running is left to record its own end."""
        for call in [each for each in self.calls if not each.started and which(each)]:
            if call.started:  # while an earlier one was being recorded
                continue
            self.remove(call)
            if call.ticket:
                await call.gateway.handovers.decline(call.admitted)
            else:
                call.gateway.handovers.abandon(call.admitted.id)


def digest_of(event: Event, tool: Tool) -> str:
    """Return a digest of the call that stays the same if the agent fills in defaults."""
    own = adapter_of(event.agent).own_tool(event, tool)
    keys: Iterable[str] = event.arguments
    if own and own.kind != "call" and (own.keys or own.kind == "inert"):
        keys = (*own.keys, *own.globs, "pattern")
    known = [tool.name, {key: event.arguments[key] for key in keys if event.arguments.get(key)}]
    return hashlib.sha256(json.dumps(known, sort_keys=True).encode()).hexdigest()[:16]


def wrapper_answer(status: int, remark: str, folder: str = "") -> bytes:
    """Pack the wrapper's exit status, a remark for the model, and the command's last folder."""
    remark = remark and visible(f"Twogate: {remark}\n", keep="\n\t")
    return wire.pack(wire.DONE, b"%d" % status, remark.encode(), os.fsencode(folder))
