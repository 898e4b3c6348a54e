"""Answers a hook: translates its event for the gateway, and the gateway's result for the agent."""

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from twogate import known_agents
from twogate.agents.adapter import BACKGROUND_FLAGS, adapter_of
from twogate.agents.dialect import Reply, dialect_of, failure_answer
from twogate.agents.events import Event
from twogate.agents.intents import command_of
from twogate.config.settings import Settings
from twogate.entrances.call_shapes import new_call_id
from twogate.entrances.hooks import own_results, prompts
from twogate.entrances.hooks.agent_writes import AgentWrites
from twogate.entrances.hooks.gateways import Gateways
from twogate.entrances.hooks.open_calls import OpenCall, OpenCalls, digest_of
from twogate.entrances.hooks.payloads import read_event, reported_outcome, salvage_event
from twogate.entrances.hooks.worktrees import Visits
from twogate.errors import InputError
from twogate.feedback.masks import with_note
from twogate.feedback.replacements import REPLACED_NOTE, withheld_words
from twogate.feedback.results import cause_of, notes_in
from twogate.masking import NO_KINDS, learn_environment, masked_text
from twogate.model import Result, Status, Tool, ToolCall
from twogate.pipeline import agent_calls
from twogate.pipeline.gateway import Gateway, refuse_without_gateway
from twogate.pipeline.temporary_files import Detour, TemporaryFiles
from twogate.stages import Admitted
from twogate.state import session_links
from twogate.telemetry.monitors import continue_trace_of
from twogate.threads import in_thread

_MARGIN = 5.0
"""Seconds before the hook's deadline at which a call stops waiting for its approval."""
_SESSION_STAGES = ("session_started", "session_ended", "compaction_started", "compaction_finished")


class HookService:
    """Answers the hooks and the wrappers of one project."""

    def __init__(self, config: str, root: str, socket_path: str) -> None:
        self.gateways, self.open_calls = Gateways(config, root), OpenCalls()
        self._root, self._socket_path = root, socket_path
        self._temporary = TemporaryFiles()
        self._writes = AgentWrites()
        self._told: set[tuple[str, str, str]] = set()
        self._locks = weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    async def answer(
        self, agent: str, payload: bytes, env: Mapping[str, str], seconds: float, hook_pid: int = 0
    ) -> tuple[bytes, bytes]:
        """Return the hook's standard output and error, within this many seconds."""
        deadline, gateway = time.monotonic() + seconds - _MARGIN, None
        try:
            gateway = await self.gateways.current(env)
            event = read_event(agent, payload, self._root, env, gateway.settings.limits, hook_pid)
            if event.agent != agent and adapter_of(event.agent).has_own_hooks(event):
                return b"", b""
            learn_environment(gateway.settings, env)
            continue_trace_of(env)
            reply = self._with_notices(gateway, event, await self._reply(gateway, event, deadline))
            return _rendered(event, _masked(event, reply, gateway.settings)), b""
        except Exception as error:  # noqa: BLE001 - fail closed
            event = salvage_event(agent, payload, self._root, env)
            return await self._answer_failure(gateway, event, payload, error)

    def _with_notices(self, gateway: Gateway, event: Event, reply: Reply) -> Reply:
        """Tell the user and the model once in a session, and again with each prompt or refusal."""
        if not gateway.settings.notices:
            return reply
        text = f"Twogate: {' '.join(gateway.settings.notices)}"

        def is_first(whom: str, *stages: str) -> bool:
            key = event.caller.session_id, whom, text
            if is_new := event.stage in stages and key not in self._told:
                self._told.add(key)
            return is_new

        if is_first("user", "session_started", "before"):
            reply = replace(reply, notice=text)
        if is_first("model", "session_started", "after") or reply.decision in ("deny", "ask"):
            reply = replace(reply, reason=f"{reply.reason}\n{text}".lstrip())
        return reply

    async def _answer_failure(
        self, gateway: Gateway | None, event: Event, payload: bytes, error: Exception
    ) -> tuple[bytes, bytes]:
        """Deny a call, and record that if the log can be reached. A result is still masked."""
        cause = cause_of(error)
        if isinstance(error, InputError):
            cause = f"the hook's payload cannot be read: {cause}"
        if event.stage == "before":
            with contextlib.suppress(Exception):
                await self._record_failure(gateway, event, cause)
        elif event.stage == "session_ended":
            await self.gateways.end_session(event.caller)
        output, errors = failure_answer(event.agent, payload, masked_text(cause))
        if event.stage == "after" and not output:
            learn_environment(None, event.env)  # masking needs neither the log nor a policy
            settings, reply = self.gateways.settings, Reply()
            if settings and _awaits_handler(event, settings):
                reply = _withheld(event, f"no handler could check its result ({cause})")
            if (reply := _masked(event, reply, settings)).output is not None:
                output = _rendered(event, reply)
        return output, errors

    async def _record_failure(self, gateway: Gateway | None, event: Event, cause: str) -> None:
        call = ToolCall(event.caller, event.call_id or new_call_id(), event.tool, event.arguments)
        workspace = gateway.settings.workspace if gateway else Path(self._root)
        place = gateway.settings.place if gateway else self.gateways.place()
        mask = self.gateways.settings.mask if self.gateways.settings else None
        await refuse_without_gateway(place, workspace, call, cause, mask)

    async def _reply(self, gateway: Gateway, event: Event, deadline: float) -> Reply:
        adapter = adapter_of(event.agent)
        if event.stage in ("before", "after"):
            tool = adapter.called_tool(event, gateway.settings)
            if agent_calls.is_proxied(event, tool):
                return _leave_to_proxy(gateway, event, tool)
            digest = digest_of(event, tool)
            key = (event.caller.session_id, event.call_id or digest)
            async with self._locks.setdefault(key, asyncio.Lock()):
                if event.stage == "after":
                    return await self._after(gateway, event, digest)
                reply = self._reply_to_repeat(gateway, event, digest)
                return reply or await self._before(gateway, event, tool, digest, deadline)
        if event.stage == "prompt" and adapter.prompts_for_wrapper:
            return await self._prompt(gateway, event, deadline)
        if event.stage == "request":
            why = await agent_calls.check_instructions(gateway, event)
            return Reply(reason=f"Twogate: {why}" if why else "")
        if event.stage == "stop":
            return await self._stop(gateway, event)
        if event.stage == "session_ended":
            await self.open_calls.close(lambda call: call.event.caller == event.caller)
            self._writes.end(lambda call: call.event.caller == event.caller)
            await self.gateways.end_session(event.caller)
            await in_thread(self._temporary.end_session, gateway, event.caller)
            self._visits(event).forget()
        if event.stage in _SESSION_STAGES:
            keys = ("source", "reason", "trigger", "model")
            details = {key: event.text(key) for key in keys if event.text(key)}
            await gateway.note_session_event(event.stage, event.caller, details)
        return Reply()

    def _reply_to_repeat(self, gateway: Gateway, event: Event, digest: str) -> Reply | None:
        """Return the reply if this event needs no decision, since an agent may report a call twice.

        Either an earlier event has admitted the call, or a later one will tell more of it.
        """
        adapter = adapter_of(event.agent)
        if adapter.is_follow_up(event):
            call = self.open_calls.meant_by(event, digest)
            if call and call.event.name != event.name and not call.followed_up:
                call.followed_up = True
                return Reply("allow")
        elif adapter.is_reported_again(event):
            return Reply()
        call = self.open_calls.repeated_by(event)
        return call.reply if call and call.gateway is gateway and not call.started else None

    async def _before(
        self, gateway: Gateway, event: Event, tool: Tool, digest: str, deadline: float
    ) -> Reply:
        folders = adapter_of(event.agent).session_folders(event)
        gateway.isolator.surroundings.learn(event.caller, event.env, *folders)
        detour, wait = None, deadline - time.monotonic()
        if self._temporary.may_concern(event, tool, str(gateway.settings.workspace)):
            detour = await in_thread(self._temporary.plan, gateway, event, tool)
        admitted = await _admit(gateway, event, tool, digest, wait, detour=detour)
        if isinstance(admitted, Result):
            return Reply("deny", _refusal(admitted))
        call = OpenCall(gateway, admitted, event, digest, detour=detour)
        try:
            call.reply = await self._reply_to_admitted(call)
        except asyncio.CancelledError:  # the hook was killed, and some agents then run the tool
            gateway.handovers.abandon(admitted.id)
            raise
        except Exception:  # the hook denies the call, so no later event will end it
            await gateway.handovers.decline(admitted)
            raise
        await self.open_calls.add(call)
        return call.reply

    async def _reply_to_admitted(self, call: OpenCall) -> Reply:
        gateway, event, admitted = call.gateway, call.event, call.admitted
        if gateway.settings.observing:
            return Reply()
        if admitted.agent_sandbox:
            self._writes.begin(call)
        arguments = admitted.rewritten
        if call.detour:
            await in_thread(self._temporary.begin, call.detour)
            given = call.detour.arguments(arguments)
            arguments = None if given == event.arguments else given
        if admitted.is_wrapped and command_of(event, admitted.tool):
            arguments = call.wrap(self._socket_path)
        if admitted.is_prompted:
            return Reply("ask", await prompts.question(gateway, event, admitted), arguments)
        skips_prompt = agent_calls.may_skip_prompt(event, admitted)
        return Reply("allow" if skips_prompt else None, arguments=arguments)

    async def _prompt(self, gateway: Gateway, event: Event, deadline: float) -> Reply:
        """Answer the agent's question about a wrapper, or about leaving its own sandbox."""
        command = event.arguments.get("command")
        if self.open_calls.newest(event, lambda call: call.is_wrapped_as(command)):
            return Reply("allow")

        def is_confined(call: OpenCall) -> bool:
            return bool(call.admitted.agent_sandbox) and call.event.arguments["command"] == command

        if not (confined := self.open_calls.newest(event, is_confined)):
            return Reply()
        # It was judged for the sandbox that it would now leave, so it is judged again.
        await self.open_calls.close(lambda call: call is confined)
        event = replace(event, cwd=confined.event.shell_folder, arguments={"command": command})
        tool, digest = confined.admitted.tool, confined.digest
        # A person who has just approved this command is not sent a second request.
        asked = True if confined.admitted.asks else None
        admitted = await _admit(gateway, event, tool, digest, deadline - time.monotonic(), asked)
        if isinstance(admitted, Admitted):
            await self.open_calls.add(unconfined := OpenCall(gateway, admitted, event, digest))
            self._writes.begin(unconfined)
        self._writes.end(lambda call: call is confined)
        return Reply("deny", _refusal(admitted)) if isinstance(admitted, Result) else Reply()

    async def _after(self, gateway: Gateway, event: Event, digest: str) -> Reply:
        """The reply's reason reaches the model as a note, or with a denial as the result."""
        adapter, call = adapter_of(event.agent), self.open_calls.meant_by(event, digest)
        if call and call.ticket:
            in_background = adapter.runs_in_background(call.event)
            call.may_outlast = in_background or adapter.commands_outlast_calls
            await self.open_calls.close(lambda each: each is call and not each.may_outlast)
            return Reply()
        admitted: Admitted | None
        if call:
            self.open_calls.remove(call)
            self._writes.end(
                lambda each: each is call and not adapter.runs_in_background(each.event)
            )
            gateway, admitted = call.gateway, call.admitted
        else:
            admitted = await gateway.handovers.find(event.caller, event.call_id, digest)
        shown, notes = agent_calls.result_without_secrets(gateway, event, admitted), ""
        if call and call.detour:
            has_failed = event.name.endswith("Failure") or adapter.has_failed(event)
            notes = await in_thread(self._temporary.end, call.detour, has_failed)
        awaits_handler, output = _awaits_handler(event, gateway.settings), None
        # The wrapper records a command's outcome itself.
        if admitted and admitted.handover and not admitted.is_wrapped:
            told = replace(event, payload={"tool_response": shown}) if shown else event
            outcome = reported_outcome(told, gateway.settings.limits.output)
            response = shown or adapter.replaceable_result(event)
            if awaits_handler:
                outcome = own_results.with_texts_of(response, outcome)
            result = await gateway.finish(admitted, outcome)
            is_withheld = result.status is Status.GATEWAY_ERROR and (
                result.replaced or awaits_handler
            )
            notes = f"{notes} {result.message if is_withheld else notes_in(result)}".strip()
            if (result.replaced or is_withheld) and not gateway.settings.observing:
                if response is not None:
                    output = own_results.in_shape_of(response, result)
                notes = notes if is_withheld else f"The tool ran. {REPLACED_NOTE} {notes}".strip()
        elif awaits_handler and not (admitted or self._is_wrapper(event)):
            return _withheld(event, "Twogate has no record of the call for its handler to check")
        if shown:
            return Reply("deny", f"{output or shown}\n{notes}" if notes else shown)
        return Reply(None, notes and f"Twogate: {notes}", output=output)

    def _is_wrapper(self, event: Event) -> bool:
        """An agent that gives its calls no id reports a wrapped one under the wrapper's line."""
        return f"{self._socket_path}#" in str(event.arguments.get("command"))

    async def _stop(self, gateway: Gateway, event: Event) -> Reply:
        """A reply with a reason sends the agent back to work."""

        def ends_with_turn(call: OpenCall) -> bool:
            # A subagent or a background command may outlast the turn that started it.
            may_go_on = call.may_outlast or call.event.text("agent_id")
            return call.event.caller == event.caller and not may_go_on

        await self.open_calls.close(ends_with_turn)
        if adapter_of(event.agent).was_interrupted(event):
            return Reply()
        return Reply(reason=(await gateway.check_completion(event.caller))["message"] or "")

    def note_run(self, call: OpenCall) -> None:
        """Note that a wrapped command has ended, before the agent's shell follows it anywhere."""
        self.open_calls.remove(call)
        if call.last_folder and (folder := known_agents.facts(call.event.agent).worktrees_folder):
            with contextlib.suppress(OSError):
                self._visits(call.event).note(call.last_folder, folder)

    def _visits(self, event: Event) -> Visits:
        return Visits(os.path.dirname(self._socket_path), self._root, event.text("session_id"))

    async def redeem(self, ticket: str, command: str, cwd: str) -> OpenCall | str:
        """Return the call that the wrapper may now run, or why it may not."""
        call = self.open_calls.with_ticket(ticket)
        if call is None or call.event.arguments["command"] != command:
            return (
                "Nothing ran: this command was not admitted, has run already, or was withdrawn. "
                "Send the plain command again."
            )
        if os.path.realpath(cwd) != call.event.shell_folder:
            return await self._admit_elsewhere(call, cwd)
        call.started = True
        return call

    async def _admit_elsewhere(self, call: OpenCall, cwd: str) -> OpenCall | str:
        """Judge the command again for the folder it starts in, which its hook was not told."""
        await self.open_calls.close(lambda each: each is call)
        keys = ("command", *BACKGROUND_FLAGS)
        arguments = {key: value for key, value in call.event.arguments.items() if key in keys}
        event = replace(call.event, cwd=cwd, call_id="", arguments=arguments)
        gateway, tool = await self.gateways.current(event.env), Tool(event.tool, {})
        admitted = await _admit(gateway, event, tool, call.digest, 0, prompts_user=False)
        if isinstance(admitted, Result):
            return admitted.message
        if not admitted.is_wrapped:
            await gateway.handovers.decline(admitted)
            return f"Nothing ran. Name the folder in the command itself: cd {cwd} && …"
        call = replace(call, gateway=gateway, admitted=admitted, event=event, started=True)
        self.open_calls.calls.append(call)
        return call

    async def aclose(self) -> None:
        await self.open_calls.close(lambda _: True)
        self._temporary.close()
        self._writes.close()
        await self.gateways.aclose()


async def _admit(
    gateway: Gateway,
    event: Event,
    tool: Tool,
    digest: str,
    wait: float,
    prompts_user: bool | None = None,
    detour: Detour | None = None,
) -> Admitted | Result:
    """`prompts_user` overrides what the adapter says of the agent's prompt."""
    call = ToolCall(
        event.caller, event.call_id, tool.name, event.arguments, subagent=event.subagent
    )
    call = await gateway.handovers.with_free_id(call, digest)
    own = await agent_calls.hooked_tool(event, tool, gateway.settings)
    own = detour.applied_to(own, gateway) if detour else own
    own = own if prompts_user is None else replace(own, prompts=prompts_user)
    answer = await gateway.admit(call, own, max(0.0, wait))
    if isinstance(answer, Result) and answer.status is Status.APPROVAL_PENDING:
        return await prompts.with_remedies(gateway, event, call, own, answer)
    return answer


def _leave_to_proxy(gateway: Gateway, event: Event, tool: Tool) -> Reply:
    """`twogate mcp` decides the call, and is told the session that it belongs to."""
    if event.call_id:
        note = session_links.announce if event.stage == "before" else session_links.withdraw
        call = ToolCall(event.caller, event.call_id, tool.name, event.arguments)
        note(gateway.settings.state_dir, call)
    return Reply(None if gateway.settings.observing or event.is_planning else "allow")


def _refusal(result: Result) -> str:
    if result.ran is False or result.status is Status.UNRESOLVED:
        return f"Twogate: {result.message}"
    repeat = "a call with this id has run already, so it was not run again."
    return f"Twogate: {repeat} {result.message}"


def _awaits_handler(event: Event, settings: Settings) -> bool:
    """Whether the event brings a result that must not reach the model until a handler answers."""
    if settings.observing or not any(each.replaces for each in settings.handlers):
        return False
    adapter = adapter_of(event.agent)
    handler = settings.replacing_handler(adapter.called_tool(event, settings).name)
    return handler is not None and adapter.replaceable_result(event) is not None


def _withheld(event: Event, cause: str) -> Reply:
    words, response = withheld_words(cause), adapter_of(event.agent).replaceable_result(event)
    return Reply(None, f"Twogate: {words}", output=own_results.in_shape_of(response, None))


def _masked(event: Event, reply: Reply, settings: Settings | None) -> Reply:
    """Put masks in a reply, and in the result of the agent's own tool."""
    # A question is for the user, who must see what they approve.
    kinds = settings.mask.results if settings and reply.decision != "ask" else NO_KINDS
    reason, note = with_note(reply.reason, kinds)
    reply = replace(reply, reason=f"{reason}\n{note}") if note else reply
    if (settings and settings.observing) or event.stage != "after" or reply.decision == "deny":
        return reply
    result = adapter_of(event.agent).replaceable_result(event)
    shown, note = with_note(result if reply.output is None else reply.output, kinds)
    if not note:
        return reply
    reason = "\n".join(filter(None, (f"Twogate: The tool ran. {note}", reply.reason)))
    return replace(reply, reason=reason, output=shown)


def _rendered(event: Event, reply: Reply) -> bytes:
    return dialect_of(event.agent).render(event.stage, event.name, reply)
