"""The user's own commands and URLs, called before a call, after it, and when the agent stops.

A handler may ask a model and be wrong, so what it says is recorded and shown as its own.
"""

import asyncio
import fnmatch
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import structlog

from twogate.config.settings import Handler, Settings
from twogate.errors import GatewayError
from twogate.feedback import handler_notes
from twogate.formats.text import visible
from twogate.isolation.isolator import Isolator
from twogate.masking import masked, masked_text
from twogate.model import Action, Caller, Decision, JsonObject, Result, Rule, Ruling, ToolCall
from twogate.permission.gate import Judgement
from twogate.permission.policy.input import approval_binding
from twogate.sessions.handlers import answers
from twogate.sessions.handlers.answers import Answer, bounded
from twogate.sessions.handlers.transport import Endpoint, Program, Reply
from twogate.state import Attempt, State, entries
from twogate.threads import at_once_or_in_thread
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


class Objection(NamedTuple):
    name: str
    reason: str


class Vetted(NamedTuple):
    judged: Judgement
    attempt: Attempt
    fault: str | None = None
    """Why the call may not start, though nobody denied it."""


@dataclass(frozen=True)
class _Heard:
    handler: Handler
    answer: Answer
    milliseconds: int = 0


class Handlers:
    def __init__(self, settings: Settings, isolator: Isolator, state: Callable[[], State]) -> None:
        self._settings, self._isolator, self._state = settings, isolator, state
        self._reach = {
            each.name: Endpoint(each) if each.url else Program(each, settings, isolator)
            for each in settings.handlers
        }

    def may_stop(self, call: ToolCall) -> bool:
        return bool(self._for(call, "before")) and not self._settings.observing

    async def before(self, attempt: Attempt, judged: Judgement) -> Vetted:
        """The judgement, made stricter by each handler that objects."""
        call, own = attempt.call, judged.verdict.decision
        if not (handlers := self._for(call, "before")) or own is Decision.DENY:
            return Vetted(judged, attempt)
        actions = [action.to_json() for action in judged.actions]
        facts = {**judged.facts, "actions": actions, "call_id": call.call_id, "decision": own}
        asked = await self._state().read(self._still_asking, attempt, judged)
        heard, fault = list[_Heard](), None
        for handler in handlers:
            heard.append(await self._hear(handler, call.caller, facts))
            answer = heard[-1].answer
            # Otherwise a fickle handler would let a call through that is sent often enough.
            if answer.verdict == "pass" and handler.name in asked:
                answer = Answer("ask", _ASKED_BEFORE)
                heard[-1] = replace(heard[-1], answer=answer)
            if answer.verdict in ("ask", "deny"):
                judged = judged.with_ruling(_ruling(handler, answer))
            if answer.verdict in ("deny", "failed") and not self._settings.observing:
                fault = _failure(heard[-1]) if answer.verdict == "failed" else None
                break
        marks, details = _recorded(heard)
        return Vetted(judged, attempt.noting({**marks, "policy_decision": own}, details), fault)

    async def after(self, attempt: Attempt, result: Result) -> tuple[Attempt, Result]:
        """The result with the handlers' notes. Whatever becomes of them, it comes back."""
        call, heard = attempt.call, list[_Heard]()
        if not (handlers := self._for(call, "after", "after_edit")) or not result.ran:
            return attempt, result
        handler = handlers[0]
        try:
            earlier = await self._state().earlier(call) if attempt.handover else None
            if earlier and (earlier.result or earlier.erased):  # its end was reported before
                return attempt, result
            takes_files = any(each.when == "after_edit" for each in handlers)
            edited = await asyncio.to_thread(self._edited, attempt, result) if takes_files else []
            facts = _facts_after(attempt, result)
            for handler in handlers:
                if handler.when == "after":
                    heard.append(await self._hear(handler, call.caller, facts))
                elif files := [path for path in edited if self._takes(handler, path)]:
                    heard.append(await self._hear(handler, call.caller, facts, files))
        except asyncio.CancelledError:  # the tool has run, so its result must still be recorded
            heard.append(_Heard(handler, Answer("failed", "the call was cancelled")))
        except (GatewayError, OSError) as error:
            heard.append(_Heard(handler, Answer("failed", str(error))))
        if not heard:
            return attempt, result
        notes = [
            (one.handler.name, one.answer.words, one.answer.verdict == "failed")
            for one in heard
            if one.answer.verdict != "pass"
        ]
        return attempt.noting(*_recorded(heard)), handler_notes.with_notes(result, notes)

    async def objections(self, caller: Caller) -> list[Objection]:
        """Why this session's agent should not stop yet. A handler that fails has not agreed."""
        facts = {
            "principal": {"id": caller.principal.id, "groups": list(caller.principal.groups)},
            "agent": caller.agent,
            "session": {"id": caller.session_id},
        }
        handlers = [each for each in self._settings.handlers if each.when == "stop"]
        if not (heard := [await self._hear(each, caller, facts) for each in handlers]):
            return []
        marks, details = _recorded(heard)
        names = entries.caller_names(caller, self._settings.workspace)
        fields, odd = entries.named({"event": "stop_handlers", **names})
        await self._state().write(lambda log: log.append("event", fields | marks, odd | details))
        return [
            Objection(one.handler.name, visible(_objection(one.answer), keep="\n\t"))
            for one in heard
            if one.answer.verdict != "pass" and not self._settings.observing
        ]

    def _for(self, call: ToolCall, *moments: str) -> list[Handler]:
        return [
            handler
            for handler in self._settings.handlers
            if handler.when in moments and _matches(call.tool, handler.tools)
        ]

    def _still_asking(self, attempt: Attempt, judged: Judgement) -> list[str]:
        """The handlers whose question about this call has had no answer that the agent heard."""
        binding = approval_binding(
            attempt.call, judged.tool, judged.actions, judged.profile, attempt.workspace
        )
        request = self._state().open_request(attempt, binding) or {}
        return [one["name"] for one in request.get("handlers", ()) if one["verdict"] == "ask"]

    def _edited(self, attempt: Attempt, result: Result) -> list[str]:
        # A command that fails may have written first. An edit that fails has not.
        wrote = result.status == "ok" or attempt.command_args or result.exit_code
        rulings = attempt.verdict.rulings if attempt.verdict and wrote else ()
        paths = {one.action.facts["path"] for one in rulings if one.action.kind == "write"}
        return sorted(filter(self._is_work, paths))

    def _is_work(self, path: str) -> bool:
        """A handler may have a wider profile than the agent, and must not be led by a link."""
        return (
            path.startswith(os.path.join(self._settings.workspace, ""))
            and os.path.realpath(path) == path
            and os.path.isfile(path)
            and not self._isolator.secrets.covers(path)
            and not self._isolator.protected.covers(path)
        )

    def _takes(self, handler: Handler, path: str) -> bool:
        relative = os.path.relpath(path, self._settings.workspace).replace(os.sep, "/")
        return any(_matches(name, handler.files) for name in (relative, os.path.basename(path)))

    async def _hear(
        self, handler: Handler, caller: Caller, facts: JsonObject, files: Sequence[str] = ()
    ) -> _Heard:
        about = {"handler": handler.name, "when": handler.when}
        about["workspace"] = str(self._settings.workspace)
        told = {**facts, **about, **({"files": files} if files else {})}
        body = await at_once_or_in_thread(_encoded, told, bool(handler.url))
        started = time.monotonic()
        try:
            async with asyncio.timeout(handler.timeout):
                reply = await self._reach[handler.name].ask(caller, body + b"\n", files)
            answer = _READERS[handler.when](reply)
        except TimeoutError:
            answer = Answer("failed", f"it did not answer within {handler.timeout:g}s")
        except GatewayError as error:
            answer = Answer("failed", str(error))
        except Exception as error:
            log.error("internal error", exc_info=error)
            answer = Answer("failed", f"Twogate could not call it ({type(error).__name__})")
        # A secret that had been cut or quoted would no longer be recognised.
        answer = Answer(
            answer.verdict, bounded(masked_text(answer.words)), masked_text(answer.hint)
        )
        return _Heard(handler, answer, round((time.monotonic() - started) * 1000))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _facts_after(attempt: Attempt, result: Result) -> JsonObject:
    rulings = attempt.verdict.rulings if attempt.verdict else ()
    return {
        **(attempt.policy_input or {}),
        "actions": [one.action.to_json() for one in rulings if one.handler is None],
        "call_id": attempt.call.call_id,
        "result": result.to_json(),
    }


def _one_line(words: str) -> str:
    return visible(" ".join(bounded(words, _MOST_IN_A_REASON).split()))


def _encoded(told: JsonObject, is_masked: bool) -> bytes:
    large_json.before_walking(told)
    return large_json.dumps(masked(told) if is_masked else told, json.JSONEncoder()).encode()


def _ruling(handler: Handler, answer: Answer) -> Ruling:
    rule = Rule(f"handler:{handler.name}", _one_line(answer.words), _one_line(answer.hint) or None)
    return Ruling(Action("call"), Decision(answer.verdict), (rule,), handler.name)


def _failure(heard: _Heard) -> str:
    return f"handler '{heard.handler.name}' failed: {_one_line(heard.answer.words)}"


def _objection(answer: Answer) -> str:
    failed = answer.verdict == "failed"
    return f"It failed, so its check was not made: {answer.words}" if failed else answer.words


def _recorded(heard: Sequence[_Heard]) -> tuple[JsonObject, JsonObject]:
    """The fields of a record, and of its payload."""
    verdicts = [
        {"name": one.handler.name, "verdict": one.answer.verdict, "ms": one.milliseconds}
        for one in heard
    ]
    return {"handlers": verdicts}, {"handlers": {o.handler.name: o.answer.words for o in heard}}
