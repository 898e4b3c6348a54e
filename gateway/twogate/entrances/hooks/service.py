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
from twogate.agents import dialect, mcp_servers
from twogate.agents.codex.patches import patch_in_command
from twogate.agents.dialect import Reply
from twogate.agents.events import Event, read_event
from twogate.agents.intents import shell_folder, use_of
from twogate.config.settings import Limits
from twogate.entrances.call_shapes import new_call_id
from twogate.entrances.hooks import admission, agent_settings, search_masks
from twogate.entrances.hooks.gateways import Gateways
from twogate.entrances.hooks.masks import masked_reply
from twogate.entrances.hooks.open_calls import Entry, Ledger, likeness_of, restored
from twogate.entrances.hooks.outcomes import reported_outcome
from twogate.entrances.hooks.prompts import question
from twogate.entrances.hooks.wrapper_command import rewritten, runs_in_background
from twogate.errors import InputError, TwogateError
from twogate.feedback import handler_notes, results
from twogate.masking import learn_environment, masked_text
from twogate.model import JsonObject, Result, Status, Tool, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.state import Admitted, Attempt, State, new_id, session_links
from twogate.telemetry.observers import continue_trace_of

log = structlog.get_logger()

_MARGIN = 5.0
"""Seconds before the hook's deadline at which a call stops waiting for its approval."""
_EVENTS = {
    "sessionstart": "session_started",
    "sessionend": "session_ended",
    "precompact": "compaction_started",
    "postcompact": "compaction_finished",
}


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
            event = read_event(agent, payload, self._root, env, gateway.settings.limits)
            event = replace(event, hook_pid=hook_pid)
            if event.agent != agent and agent_settings.cursor_calls(event, "preToolUse"):
                return b"", b""  # Cursor reports the same to its own hook
            learn_environment(gateway.settings, env)
            continue_trace_of(env)
            reply = await self._reply(gateway, event, deadline)
            reply = masked_reply(event, reply, observing=gateway.settings.observing)
            # A tool's result is withheld in the words that would have stopped the tool.
            stage = "before" if reply.decision == "deny" else event.stage
            return dialect.render(event.agent, stage, event.name, reply), b""
        except InputError as error:
            cause = f"the hook's payload cannot be read: {error}"
        except TwogateError as error:
            cause = str(error)
        except Exception as error:
            log.error("internal error", exc_info=error)
            cause = f"Twogate failed unexpectedly ({type(error).__name__}: {error})"
        with contextlib.suppress(Exception):
            await self._record_failure(agent, payload, cause, gateway)
        said, error_text = dialect.failure(agent, payload, masked_text(cause))
        is_result = not said and dialect.stage_of(dialect.loosely(payload)) == "after"
        if is_result and not (gateway and gateway.settings.observing):
            with contextlib.suppress(InputError):  # masking needs neither the log nor a policy
                event = read_event(agent, payload, self._root, env, Limits())
                learn_environment(None, env)
                if (reply := masked_reply(event, Reply(), observing=False)).output is not None:
                    said = dialect.render(event.agent, "after", event.name, reply)
        return said, error_text

    async def _record_failure(
        self, agent: str, payload: bytes, cause: str, gateway: Gateway | None
    ) -> None:
        if dialect.stage_of(dialect.loosely(payload)) != "before":
            return
        try:
            event = read_event(agent, payload, self._root, {}, Limits())
        except InputError:
            stand_in = b'{"hook_event_name": "unreadable"}'
            event = read_event(agent, stand_in, self._root, {}, Limits())
        call = ToolCall(event.caller, event.call_id or new_call_id(), event.tool, event.arguments)
        workspace = gateway.settings.workspace if gateway else Path(self._root)
        place = gateway.settings.place if gateway else self.gateways.place()
        with contextlib.closing(State.open(place)) as state:
            attempt = Attempt(new_id(), call, workspace)
            await state.refuse(attempt, results.gateway_error(call, cause))

    async def _reply(self, gateway: Gateway, event: Event, deadline: float) -> Reply:
        if event.stage in ("before", "after"):
            tool = mcp_servers.tool_of(event, gateway.settings)
            if mcp_servers.is_proxied(event, tool):
                return self._leave_to_proxy(gateway, event, tool)
            likeness = likeness_of(event, tool)
            turn = (event.caller.session_id, event.call_id or likeness)
            async with self._turns.setdefault(turn, asyncio.Lock()):
                if event.stage == "after":
                    return await self._after(gateway, event, likeness)
                return await self._before(gateway, event, tool, likeness, deadline)
        if event.stage == "prompt" and event.agent == "codex":
            # Codex asks about the wrapper, whose command has been permitted already.
            command = event.arguments.get("command")
            known = self.ledger.newest(event, lambda e: bool(e.ticket) and e.command == command)
            return Reply("allow" if known else None)
        if event.stage == "request":
            return Reply(reason=await admission.check_instructions(gateway, event))
        if event.stage == "stop":
            return await self._stop(gateway, event)
        if event.stage == "end":
            await self.ledger.settle(lambda entry: entry.event.caller == event.caller)
        if name := _EVENTS.get(event.name.lower()):
            details = {key: event.text(key) for key in ("source", "reason", "trigger", "model")}
            await gateway.recorder.event(
                name, event.caller, {k: v for k, v in details.items() if v}
            )
        return Reply()

    def _leave_to_proxy(self, gateway: Gateway, event: Event, tool: Tool) -> Reply:
        if event.call_id:
            note = session_links.announce if event.stage == "before" else session_links.withdraw
            call = ToolCall(event.caller, event.call_id, tool.name, event.arguments)
            note(gateway.settings.state_dir, call)
        is_quiet = gateway.settings.observing or event.text("permission_mode") == "plan"
        return Reply(None if is_quiet else "allow")

    async def _before(
        self, gateway: Gateway, event: Event, tool: Tool, likeness: str, deadline: float
    ) -> Reply:
        if reply := self._already_answered(gateway, event, tool, likeness):
            return reply
        screened, objection = await admission.screen(gateway, event)
        wait = max(0.0, deadline - time.monotonic())
        admitted = await admission.admit(gateway, event, tool, likeness, wait, objection=objection)
        if isinstance(admitted, Result):
            return Reply("deny", _refusal(admitted))
        attempt, asked = admitted.attempt, ""
        if attempt.verdict and attempt.handover and attempt.handover.prompted:
            remedies = await admission.remedies(gateway, event, tool, attempt.call, attempt.verdict)
            asked = question(admitted, tool, admission.command_of(event, tool), remedies)
        entry = Entry(gateway, admitted, event, likeness, Reply())
        await self.ledger.add(entry)
        if not gateway.settings.observing:
            self._permit(entry, tool, screened, asked)
        return entry.reply

    def _already_answered(
        self, gateway: Gateway, event: Event, tool: Tool, likeness: str
    ) -> Reply | None:
        if event.name == "beforeShellExecution":
            entry = self.ledger.meant_by(event, likeness)
            if entry and entry.event.name != event.name and not entry.echoed:
                entry.echoed = True
                return Reply("allow")
        elif event.agent == "cursor" and event.tool.startswith("MCP:"):
            # That event names the server.
            is_early = event.name != "beforeMCPExecution"
            if is_early and agent_settings.cursor_calls(event, "beforeMCPExecution"):
                return Reply()
        twin = self.ledger.newest(event, lambda entry: _is_same_call(entry.event, event))
        return twin.reply if twin and twin.gateway is gateway and not twin.started else None

    def _permit(self, entry: Entry, tool: Tool, screened: JsonObject | None, asked: str) -> None:
        event, handover = entry.event, entry.admitted.attempt.handover
        assert handover is not None
        command = admission.command_of(event, tool)
        arguments = search_masks.permitted_arguments(
            event, screened, entry.admitted.attempt.verdict
        )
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
            entry.launched = runs_in_background(entry.event) or event.agent == "codex"
            await self.ledger.settle(lambda each: each is entry and not each.launched)
            return Reply()
        state = await gateway.open_state()
        admitted = entry.admitted if entry else await state.read(restored, event, likeness, state)
        if entry:
            self.ledger.remove(entry)
            gateway = entry.gateway
        shown, verdict = None, admitted.attempt.verdict if admitted else None
        if search_masks.is_screened(gateway.settings) and not search_masks.names_a_secret(verdict):
            paths = Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
            shown = search_masks.screened_result(event, paths)
        notes = ""
        # The wrapper records a command's outcome itself.
        if admitted and admitted.attempt.handover and not admitted.attempt.handover.wrapped:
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
        if event.text("status") in ("aborted", "error"):  # Cursor's agent did not choose to stop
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
        if os.path.realpath(cwd) != shell_folder(entry.event):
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
        admitted = await admission.admit(gateway, event, tool, entry.likeness, 0, unasked=True)
        if isinstance(admitted, Result):
            return admitted.message
        if not _is_wrapped(admitted):
            await gateway.decline(admitted)
            return f"Nothing ran. Name the folder in the command itself: cd {cwd} && …"
        entry = replace(entry, gateway=gateway, admitted=admitted, event=event, started=True)
        self.ledger.entries.append(entry)
        return entry

    async def aclose(self) -> None:
        await self.ledger.settle(lambda _: True)
        await self.gateways.aclose()


def _is_same_call(first: Event, second: Event) -> bool:
    """A hook may be registered twice, and Codex reports a patch in a command as both."""
    if not first.call_id or (first.call_id, first.cwd) != (second.call_id, second.cwd):
        return False
    if (first.tool, second.tool) == ("Bash", "apply_patch"):
        patch = patch_in_command(str(first.arguments.get("command")))
        return patch is not None and patch.strip() == str(second.arguments.get("command")).strip()
    return (first.tool, first.arguments) == (second.tool, second.arguments)


def _is_wrapped(admitted: Admitted) -> bool:
    return admitted.attempt.handover is not None and admitted.attempt.handover.wrapped


def _refusal(result: Result) -> str:
    if result.ran is False or result.status is Status.UNRESOLVED:
        return f"Twogate: {result.message}"
    return (
        f"Twogate: a call with this id has run already, so it was not run again. {result.message}"
    )


def _may_skip_prompt(entry: Entry, tool: Tool) -> bool:
    """Some of the agent's prompts are not about permission, or guard what Twogate does not."""
    event, verdict = entry.event, entry.admitted.attempt.verdict
    if (use := use_of(event, tool)) and use.kind == "inert":
        return False  # a question to the user, or a plan to approve, is the tool's whole purpose
    if use and use.keeps_prompt:
        return False
    if event.arguments.get("dangerouslyDisableSandbox") and agent_settings.has_own_sandbox(event):
        return False
    if event.text("permission_mode") == "plan" and verdict:
        actions = (ruling.action for ruling in verdict.rulings)
        return all(action.kind == "read" or action.facts.get("read_only") for action in actions)
    return True
