"""What each of an agent's events, and the wrapper, is answered."""

import asyncio
import contextlib
import os
import secrets
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import structlog

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.dialect import Reply, dialect_of, failure_answer, lenient_json, stage_of
from twogate.agents.events import Event
from twogate.agents.intents import command_of
from twogate.agents.mcp_servers import is_proxied
from twogate.config.settings import Limits
from twogate.entrances.call_shapes import new_call_id
from twogate.entrances.hooks.gateways import Gateways
from twogate.entrances.hooks.open_calls import Entry, Ledger, likeness_of
from twogate.entrances.hooks.payloads import read_event, reported_outcome
from twogate.entrances.hooks.prompts import question
from twogate.entrances.hooks.wrapper_command import rewritten
from twogate.errors import InputError, TwogateError
from twogate.feedback import handler_notes
from twogate.feedback.masks import MASKED_NOTE
from twogate.masking import learn_environment, masked, masked_text
from twogate.model import Result, Status, Tool, ToolCall
from twogate.pipeline import agent_calls, agent_rules
from twogate.pipeline.gateway import Gateway, refuse_without_gateway
from twogate.stages import Admitted
from twogate.state import session_links
from twogate.telemetry.observers import continue_trace_of

log = structlog.get_logger()

_MARGIN = 5.0
"""Seconds before the hook's deadline at which a call stops waiting for its approval."""
_RECORDED = ("session_started", "session_ended", "compaction_started", "compaction_finished")


class Service:
    def __init__(self, config: str, root: str, socket_path: str) -> None:
        self.gateways, self.ledger = Gateways(config, root), Ledger()
        self._root, self._socket_path = root, socket_path
        self._turns = weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    async def answer(
        self, agent: str, payload: bytes, env: Mapping[str, str], seconds: float, hook_pid: int = 0
    ) -> tuple[bytes, bytes]:
        """The hook's standard output and error."""
        deadline, gateway = time.monotonic() + seconds - _MARGIN, None
        try:
            gateway = await self.gateways.current(env)
            event = read_event(agent, payload, self._root, env, gateway.settings.limits, hook_pid)
            if event.agent != agent and adapter_of(event.agent).has_own_hooks(event):
                return b"", b""
            learn_environment(gateway.settings, env)
            continue_trace_of(env)
            reply = await self._reply(gateway, event, deadline)
            return _rendered(event, _masked(event, reply, gateway.settings.observing)), b""
        except InputError as error:
            cause = f"the hook's payload cannot be read: {error}"
        except TwogateError as error:
            cause = str(error)
        except Exception as error:
            log.error("internal error", exc_info=error)
            cause = f"Twogate failed unexpectedly ({type(error).__name__}: {error})"
        stage = stage_of(agent, lenient_json(payload))
        if stage == "before":
            with contextlib.suppress(Exception):
                await self._record_failure(agent, payload, cause, gateway)
        output, errors = failure_answer(agent, payload, masked_text(cause))
        if stage == "after" and not output and not (gateway and gateway.settings.observing):
            with contextlib.suppress(InputError):  # masking needs neither the log nor a policy
                event = read_event(agent, payload, self._root, env, Limits())
                learn_environment(None, env)
                if (reply := _masked(event, Reply(), observing=False)).output is not None:
                    output = _rendered(event, reply)
        return output, errors

    async def _record_failure(
        self, agent: str, payload: bytes, cause: str, gateway: Gateway | None
    ) -> None:
        try:
            event = read_event(agent, payload, self._root, {}, Limits())
        except InputError:
            stand_in = b'{"hook_event_name": "unreadable"}'
            event = read_event(agent, stand_in, self._root, {}, Limits())
        call = ToolCall(event.caller, event.call_id or new_call_id(), event.tool, event.arguments)
        workspace = gateway.settings.workspace if gateway else Path(self._root)
        place = gateway.settings.place if gateway else self.gateways.place()
        await refuse_without_gateway(place, workspace, call, cause)

    async def _reply(self, gateway: Gateway, event: Event, deadline: float) -> Reply:
        adapter = adapter_of(event.agent)
        if event.stage in ("before", "after"):
            tool = adapter.called_tool(event, gateway.settings)
            if is_proxied(event, tool):
                return self._leave_to_proxy(gateway, event, tool)
            likeness = likeness_of(event, tool)
            turn = (event.caller.session_id, event.call_id or likeness)
            async with self._turns.setdefault(turn, asyncio.Lock()):
                if event.stage == "after":
                    return await self._after(gateway, event, likeness)
                return await self._before(gateway, event, tool, likeness, deadline)
        if event.stage == "prompt" and adapter.prompts_for_wrapper:
            # The wrapper's command has been permitted already.
            command = event.arguments.get("command")
            known = self.ledger.newest(event, lambda e: bool(e.ticket) and e.command == command)
            return Reply("allow" if known else None)
        if event.stage == "request":
            return Reply(reason=await agent_calls.check_instructions(gateway, event))
        if event.stage == "stop":
            return await self._stop(gateway, event)
        if event.stage == "session_ended":
            await self.ledger.settle(lambda entry: entry.event.caller == event.caller)
        if event.stage in _RECORDED:
            details = {key: event.text(key) for key in ("source", "reason", "trigger", "model")}
            await gateway.note_session_event(
                event.stage, event.caller, {k: v for k, v in details.items() if v}
            )
        return Reply()

    def _leave_to_proxy(self, gateway: Gateway, event: Event, tool: Tool) -> Reply:
        if event.call_id:
            note = session_links.announce if event.stage == "before" else session_links.withdraw
            call = ToolCall(event.caller, event.call_id, tool.name, event.arguments)
            note(gateway.settings.state_dir, call)
        is_quiet = gateway.settings.observing or event.is_planning
        return Reply(None if is_quiet else "allow")

    async def _before(
        self, gateway: Gateway, event: Event, tool: Tool, likeness: str, deadline: float
    ) -> Reply:
        if reply := self._already_answered(gateway, event, tool, likeness):
            return reply
        wait = max(0.0, deadline - time.monotonic())
        admitted, secret_files = await agent_calls.admit(gateway, event, tool, likeness, wait)
        if isinstance(admitted, Result):
            return Reply("deny", _refusal(admitted))
        asked = ""
        if admitted.is_prompted:
            remedies = await agent_calls.remedies(
                gateway, event, tool, admitted.call, admitted.verdict
            )
            asked = question(admitted, tool, command_of(event, tool), remedies)
        entry = Entry(gateway, admitted, event, likeness, Reply())
        await self.ledger.add(entry)
        if not gateway.settings.observing:
            self._permit(entry, tool, secret_files, asked)
        return entry.reply

    def _already_answered(
        self, gateway: Gateway, event: Event, tool: Tool, likeness: str
    ) -> Reply | None:
        adapter = adapter_of(event.agent)
        if adapter.is_follow_up(event):
            entry = self.ledger.meant_by(event, likeness)
            if entry and entry.event.name != event.name and not entry.echoed:
                entry.echoed = True
                return Reply("allow")
        elif adapter.is_reported_again(event):
            return Reply()
        twin = self.ledger.newest(event, lambda entry: _is_same_call(entry.event, event))
        return twin.reply if twin and twin.gateway is gateway and not twin.started else None

    def _permit(self, entry: Entry, tool: Tool, secret_files: list[str], asked: str) -> None:
        event, handover = entry.event, entry.admitted.handover
        assert handover is not None
        command = command_of(event, tool)
        arguments = agent_rules.permitted_arguments(event, secret_files, entry.admitted.verdict)
        if handover.wrapped and command:
            entry.ticket = secrets.token_hex(16)
            line = rewritten(event, command, self._socket_path, entry.ticket)
            arguments = event.arguments | {"command": line}
        if not handover.prompted:
            entry.reply = Reply("allow" if _may_skip_prompt(entry, tool) else None, "", arguments)
        else:
            entry.reply = Reply("ask", asked, arguments)

    async def _after(self, gateway: Gateway, event: Event, likeness: str) -> Reply:
        """The reply's reason would reach the model as a note, or with a denial as the result."""
        entry = self.ledger.meant_by(event, likeness)
        if entry and entry.ticket:
            adapter = adapter_of(event.agent)
            in_background = adapter.runs_in_background(entry.event)
            entry.launched = in_background or adapter.commands_outlast_calls
            await self.ledger.settle(lambda each: each is entry and not each.launched)
            return Reply()
        admitted = (
            entry.admitted
            if entry
            else await gateway.handovers.find(event.caller, event.call_id, likeness)
        )
        if entry:
            self.ledger.remove(entry)
            gateway = entry.gateway
        verdict = admitted.verdict if admitted else None
        paths = Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
        shown = agent_rules.result_without_secrets(event, verdict, gateway.settings, paths)
        notes = ""
        # The wrapper records a command's outcome itself.
        if admitted and admitted.handover and not admitted.handover.wrapped:
            told = replace(event, payload={"tool_response": shown}) if shown else event
            outcome = reported_outcome(told, gateway.settings.limits.output)
            notes = handler_notes.notes_in(await gateway.finish(admitted, outcome))
        if shown:
            return Reply("deny", f"{shown}\n{notes}" if notes else shown)
        return Reply(None, notes and f"Twogate: {notes}")

    async def _stop(self, gateway: Gateway, event: Event) -> Reply:
        """The reply's reason would send the agent back to work."""
        # A subagent or a background command may outlast the turn that started it.
        await self.ledger.settle(
            lambda entry: (
                entry.event.caller == event.caller
                and not (entry.launched or entry.event.text("agent_id"))
            )
        )
        if adapter_of(event.agent).was_interrupted(event):
            return Reply()
        return Reply(reason=(await gateway.check_completion(event.caller))["message"] or "")

    async def redeem(self, ticket: str, command: str, cwd: str) -> Entry | str:
        """The call that the wrapper may now run, or why it may not."""
        known = (entry for entry in self.ledger.entries if entry.ticket and not entry.started)
        shown = os.fsencode(ticket)
        entry = next((e for e in known if secrets.compare_digest(e.ticket.encode(), shown)), None)
        if entry is None or entry.event.arguments["command"] != command:
            return (
                "Nothing ran: this command was not admitted, has run already, or was withdrawn. "
                "Send the plain command again."
            )
        if os.path.realpath(cwd) != entry.event.shell_folder:
            return await self._judge_anew(entry, cwd)
        entry.started = True
        return entry

    async def _judge_anew(self, entry: Entry, cwd: str) -> Entry | str:
        """Its paths were judged for another folder: not every Codex tells a call's `workdir`."""
        await self.ledger.settle(lambda each: each is entry)
        kept = ("command", "run_in_background", "is_background")
        arguments = {key: value for key, value in entry.event.arguments.items() if key in kept}
        event = replace(entry.event, cwd=cwd, call_id="", arguments=arguments)
        gateway, tool = await self.gateways.current(event.env), Tool(event.tool, {})
        admitted, _ = await agent_calls.admit(gateway, event, tool, entry.likeness, 0, unasked=True)
        if isinstance(admitted, Result):
            return admitted.message
        if not _is_wrapped(admitted):
            await gateway.handovers.decline(admitted)
            return f"Nothing ran. Name the folder in the command itself: cd {cwd} && …"
        entry = replace(entry, gateway=gateway, admitted=admitted, event=event, started=True)
        self.ledger.entries.append(entry)
        return entry

    async def aclose(self) -> None:
        await self.ledger.settle(lambda _: True)
        await self.gateways.aclose()


def _is_same_call(first: Event, second: Event) -> bool:
    if not first.call_id or (first.call_id, first.cwd) != (second.call_id, second.cwd):
        return False
    return adapter_of(first.agent).is_same_call(first, second)


def _masked(event: Event, reply: Reply, observing: bool) -> Reply:
    """Mask the secrets in a reply, and in the result of the agent's own tool."""
    if (reason := masked_text(reply.reason)) != reply.reason:
        reply = replace(reply, reason=f"{reason}\n{MASKED_NOTE}")
    if observing or event.stage != "after" or reply.decision == "deny":
        return reply
    result = adapter_of(event.agent).replaceable_result(event)
    if (shown := masked(result)) is result:
        return reply
    note = "\n".join(filter(None, (f"Twogate: The tool ran. {MASKED_NOTE}", reply.reason)))
    return replace(reply, reason=note, output=shown)


def _rendered(event: Event, reply: Reply) -> bytes:
    return dialect_of(event.agent).render(event.stage, event.name, reply)


def _is_wrapped(admitted: Admitted) -> bool:
    return admitted.handover is not None and admitted.handover.wrapped


def _refusal(result: Result) -> str:
    if result.ran is False or result.status is Status.UNRESOLVED:
        return f"Twogate: {result.message}"
    return (
        f"Twogate: a call with this id has run already, so it was not run again. {result.message}"
    )


def _may_skip_prompt(entry: Entry, tool: Tool) -> bool:
    """Some of the agent's prompts are not about permission, or guard what Twogate does not."""
    event, verdict = entry.event, entry.admitted.verdict
    adapter = adapter_of(event.agent)
    own = adapter.own_tool(event, tool)
    # A question to the user, or a plan to approve, is the whole purpose of some inert tools.
    if (own and (own.kind == "inert" or own.keeps_prompt)) or adapter.needs_own_prompt(event):
        return False
    if event.is_planning and verdict:
        actions = (ruling.action for ruling in verdict.rulings)
        return all(action.kind == "read" or action.facts.get("read_only") for action in actions)
    return True
