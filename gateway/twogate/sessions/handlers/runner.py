"""The user's own commands and URLs, called before a call, after it, and when the agent stops.

A handler may ask a model and be wrong, so what it says is recorded and shown as its own.
"""

import asyncio
import fnmatch
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import structlog

from twogate.config.settings import Handler, Settings
from twogate.errors import GatewayError
from twogate.feedback.results import with_notes
from twogate.formats.text import visible
from twogate.isolation.isolator import Isolator
from twogate.masking import masked, masked_text
from twogate.model import Action, Caller, Decision, JsonObject, Result, Rule, Ruling, ToolCall
from twogate.sessions.handlers import answers
from twogate.sessions.handlers.answers import Answer, bounded
from twogate.sessions.handlers.transport import Endpoint, Program, Reply
from twogate.stages import Admitted, HandlerReport, Judged
from twogate.state import State
from twogate.threads import at_once_or_in_thread, in_thread
from twogate_audit import large_json

log = structlog.get_logger()

_READERS: dict[str, Callable[[Reply], Answer]] = {
    "before": answers.before,
    "after": answers.after,
    "after_edit": answers.after,
    "stop": answers.at_stop,
}
_MOST_IN_A_REASON = 900
_ASKED_BEFORE = "It asked about this same call before, and a person's answer decides."


class Handlers:
    """All the handlers of one config."""

    def __init__(self, settings: Settings, isolator: Isolator) -> None:
        self._settings, self._isolator = settings, isolator
        self._transports = {
            each.name: Endpoint(each) if each.url else Program(each, settings, isolator)
            for each in settings.handlers
        }

    def has_before_handler(self, call: ToolCall) -> bool:
        """Whether any handler wants to see this call before it runs."""
        return bool(self._for(call, "before"))

    async def before(self, judged: Judged, still_asking: Collection[str]) -> Judged:
        """Run the `before` handlers. Return the call with their reports and rulings.

        `still_asking` names those whose earlier question about this same call is still open.
        """
        call, own, reports = judged.call, judged.verdict.decision, []
        facts = _facts(judged) | {"decision": own}
        for handler in self._for(call, "before"):
            answer, milliseconds = await self._ask(handler, call.caller, facts)
            # Otherwise an inconsistent handler would pass a call that is sent often enough.
            if answer.verdict == "pass" and handler.name in still_asking:
                answer = Answer("ask", _ASKED_BEFORE)
            reports.append(_report(handler, answer, milliseconds))
            if answer.verdict in ("ask", "deny"):
                judged = judged.with_ruling(_ruling(handler, answer))
            if answer.verdict in ("deny", "failed") and not self._settings.observing:
                break
        return replace(judged, handlers=tuple(reports), policy_decision=own)

    def fault(self, judged: Judged) -> str | None:
        """Say which handler failed, if one did. The call then may not start."""
        for report in () if self._settings.observing else judged.handlers:
            if report.verdict == "failed":
                return f"handler '{report.name}' failed: {_one_line(report.words)}"
        return None

    async def after(
        self, admitted: Admitted, result: Result, state: State
    ) -> tuple[Result, tuple[HandlerReport, ...]]:
        """Run the `after` handlers. Return the result with their notes, and their reports.

        It never raises, since the tool has run and its outcome must be recorded.
        """
        call, reports = admitted.call, list[HandlerReport]()
        if not (handlers := self._for(call, "after", "after_edit")) or not result.ran:
            return result, ()
        handler = handlers[0]
        try:
            earlier = await state.earlier(call) if admitted.handover else None
            if earlier and (earlier.result or earlier.erased):  # its end was reported before
                return result, ()
            takes_files = any(each.when == "after_edit" for each in handlers)
            edited = await in_thread(self._edited, admitted, result) if takes_files else []
            facts = _facts(admitted) | {"result": result.to_json()}
            for handler in handlers:
                files = [path for path in edited if self._wants_file(handler, path)]
                if files or handler.when == "after":
                    answer, milliseconds = await self._ask(handler, call.caller, facts, files)
                    reports.append(_report(handler, answer, milliseconds))
        except asyncio.CancelledError:  # the tool has run, so its result must still be recorded
            reports.append(HandlerReport(handler.name, "failed", "the call was cancelled"))
        except (GatewayError, OSError) as error:
            reports.append(HandlerReport(handler.name, "failed", str(error)))
        notes = [
            (one.name, one.words, one.verdict == "failed")
            for one in reports
            if one.verdict != "pass"
        ]
        return with_notes(result, notes), tuple(reports)

    async def at_stop(self, caller: Caller) -> list[HandlerReport]:
        """Run the `stop` handlers for this session, and return their reports."""
        facts = {
            "principal": {"id": caller.principal.id, "groups": list(caller.principal.groups)},
            "agent": caller.agent,
            "session": {"id": caller.session_id},
        }
        handlers = (each for each in self._settings.handlers if each.when == "stop")
        return [_report(each, *await self._ask(each, caller, facts)) for each in handlers]

    def objections(self, reports: Sequence[HandlerReport]) -> list[tuple[str, str]]:
        """Return the name and reason of each handler that objects to stopping, or that failed."""
        return [
            (one.name, visible(_objection(one), keep="\n\t"))
            for one in reports
            if one.verdict != "pass" and not self._settings.observing
        ]

    def _for(self, call: ToolCall, *moments: str) -> list[Handler]:
        return [
            handler
            for handler in self._settings.handlers
            if handler.when in moments and _matches(call.tool, handler.tools)
        ]

    def _edited(self, admitted: Admitted, result: Result) -> list[str]:
        # A command that fails may have written first. An edit that fails has not.
        wrote = result.status == "ok" or admitted.command_args or result.exit_code
        paths = {one.facts["path"] for one in admitted.actions if wrote and one.kind == "write"}
        return sorted(filter(self._is_workspace_file, paths))

    def _is_workspace_file(self, path: str) -> bool:
        """Whether a handler may be given this path. It may have a wider profile than the agent."""
        return (
            path.startswith(os.path.join(self._settings.workspace, ""))
            and os.path.realpath(path) == path
            and os.path.isfile(path)
            and not self._isolator.secrets.covers(path)
            and not self._isolator.protected.covers(path)
        )

    def _wants_file(self, handler: Handler, path: str) -> bool:
        if handler.when != "after_edit":
            return False
        relative = os.path.relpath(path, self._settings.workspace).replace(os.sep, "/")
        return any(_matches(name, handler.files) for name in (relative, os.path.basename(path)))

    async def _ask(
        self, handler: Handler, caller: Caller, facts: JsonObject, files: Sequence[str] = ()
    ) -> tuple[Answer, int]:
        """Return the handler's answer, and how many milliseconds it took."""
        about = {"handler": handler.name, "when": handler.when}
        about["workspace"] = str(self._settings.workspace)
        request = {**facts, **about, **({"files": files} if files else {})}
        body = await at_once_or_in_thread(_encoded, request, bool(handler.url))
        started = time.monotonic()
        try:
            async with asyncio.timeout(handler.timeout):
                reply = await self._transports[handler.name].ask(caller, body + b"\n", files)
            answer = _READERS[handler.when](reply)
        except TimeoutError:
            answer = Answer("failed", f"it did not answer within {handler.timeout:g}s")
        except GatewayError as error:
            answer = Answer("failed", str(error))
        except Exception as error:
            log.error("internal error", exc_info=error)
            answer = Answer("failed", f"Twogate could not call it ({type(error).__name__})")
        # Mask first, since a secret that has been cut or quoted cannot be recognised.
        answer = Answer(
            answer.verdict, bounded(masked_text(answer.words)), masked_text(answer.hint)
        )
        return answer, round((time.monotonic() - started) * 1000)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _facts(judged: Judged) -> JsonObject:
    actions = [action.to_json() for action in judged.actions]
    return {**judged.policy_input, "actions": actions, "call_id": judged.call.call_id}


def _report(handler: Handler, answer: Answer, milliseconds: int) -> HandlerReport:
    return HandlerReport(handler.name, answer.verdict, answer.words, milliseconds)


def _one_line(words: str) -> str:
    return visible(" ".join(bounded(words, _MOST_IN_A_REASON).split()))


def _encoded(request: JsonObject, is_masked: bool) -> bytes:
    large_json.before_walking(request)
    return large_json.dumps(masked(request) if is_masked else request, json.JSONEncoder()).encode()


def _ruling(handler: Handler, answer: Answer) -> Ruling:
    rule = Rule(f"handler:{handler.name}", _one_line(answer.words), _one_line(answer.hint) or None)
    return Ruling(Action("call"), Decision(answer.verdict), (rule,), handler.name)


def _objection(report: HandlerReport) -> str:
    failed = report.verdict == "failed"
    return f"It failed, so its check was not made: {report.words}" if failed else report.words
