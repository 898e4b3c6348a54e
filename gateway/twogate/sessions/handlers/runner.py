"""The user's own commands and URLs, called before a call, after it, and when the agent stops.

A handler may ask a model and be wrong, so what it says is recorded and shown as its own.
"""

import asyncio
import fnmatch
import json
import os
import time
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, structs

from twogate.config.settings import Handler, Settings
from twogate.diagnostics import log
from twogate.errors import GatewayError, InputError
from twogate.feedback import replacements
from twogate.feedback.results import with_notes
from twogate.formats import strict_json
from twogate.formats.text import visible
from twogate.isolation.isolator import Isolator
from twogate.masking import masked, masked_text
from twogate.model import Action, Caller, Decision, JsonObject, Result, Rule, Ruling, ToolCall
from twogate.sessions.handlers.replacing import Replacement, replacement_in
from twogate.sessions.handlers.transport import Program, Reply, post_to
from twogate.stages import Admitted, HandlerReport, HandlerVerdict, Judged
from twogate.state import State
from twogate.threads import at_once_or_in_thread, in_thread
from twogate_audit import large_json

_MOST_IN_A_REASON = 900
_ASKED_BEFORE = "It asked about this same call before, and a person's answer decides."
_MOST_WORDS = 4000
"""The most characters of a handler's message that are kept."""
_BY_STATUS: dict[int, HandlerVerdict] = {0: "pass", 2: "deny", 3: "ask"}
_BY_DECISION: dict[str, HandlerVerdict] = {"allow": "pass", "ask": "ask", "deny": "deny"}
_NO_REASON = "It gave no reason."


class Handlers:
    """All the handlers of one config."""

    def __init__(self, settings: Settings, isolator: Isolator) -> None:
        self._settings, self._isolator = settings, isolator
        self._programs = {
            each.name: Program(each, settings, isolator)
            for each in settings.handlers
            if not each.url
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
            report, answer = await self._ask(handler, call.caller, facts)
            hint = masked_text(answer.hint)
            # Otherwise an inconsistent handler would pass a call that is sent often enough.
            if report.verdict == "pass" and handler.name in still_asking:
                report, hint = structs.replace(report, verdict="ask", words=_ASKED_BEFORE), ""
            reports.append(report)
            if report.verdict in ("ask", "deny"):
                judged = judged.with_ruling(_ruling(report, hint))
            if report.verdict in ("deny", "failed") and not self._settings.observing:
                break
        return structs.replace(judged, handlers=tuple(reports), policy_decision=own)

    def fault(self, judged: Judged) -> str | None:
        """Say which handler failed, if one did. The call then may not start."""
        for report in () if self._settings.observing else judged.handlers:
            if report.verdict == "failed":
                return f"handler '{report.name}' failed: {_one_line(report.words)}"
        return None

    async def after(
        self, admitted: Admitted, result: Result, state: State
    ) -> tuple[Result, tuple[HandlerReport, ...]]:
        """Run the `after` handlers. Return the result as they leave it, and their reports.

        It never raises, since the tool has run and its outcome must be recorded.
        """
        call, reports = admitted.call, list[HandlerReport]()
        handlers = self._for(call, "after", "after_edit")
        # A call that was cut short may have printed something too.
        unasked = [each for each in handlers if each.replaces and (result.ran or result.content)]
        # These come first, or another handler's note could quote what they hide.
        handlers = unasked + [each for each in handlers if result.ran and not each.replaces]
        if not handlers:
            return result, ()
        handler = handlers[0]
        try:
            earlier = await state.earlier(call) if admitted.handover else None
            if earlier and (earlier.result or (earlier.erased and not unasked)):
                return result, ()  # its end was reported before
            takes_files = any(each.when == "after_edit" for each in handlers)
            edited = await in_thread(self._edited, admitted, result) if takes_files else []
            for handler in handlers:
                files = [path for path in edited if self._wants_file(handler, path)]
                if files or handler.when == "after":
                    result, report = await self._after_one(handler, admitted, result, files)
                    unasked = [each for each in unasked if each is not handler]
                    reports.append(report)
        except asyncio.CancelledError:  # the tool has run, so its result must still be recorded
            reports.append(HandlerReport(handler.name, "failed", "the call was cancelled"))
        except (GatewayError, OSError) as error:
            reports.append(HandlerReport(handler.name, "failed", str(error)))
        if unasked:
            result = replacements.withheld(result, unasked[0].name, reports[-1].words)
        replacing = {each.name for each in handlers if each.replaces}
        notes = [
            r for r in reports if r.words and not (r.verdict == "failed" and r.name in replacing)
        ]
        return with_notes(result, notes), tuple(reports)

    async def _after_one(
        self, handler: Handler, admitted: Admitted, result: Result, files: Sequence[str]
    ) -> tuple[Result, HandlerReport]:
        facts = _facts(admitted) | {"result": replacements.for_handler(result)}
        report, answer = await self._ask(handler, admitted.call.caller, facts, files)
        if answer.replacement and admitted.is_wrapped and not handler.replaces:
            words = "the output was shown as it came; to replace it, give it `replaces: true`"
            return result, structs.replace(report, verdict="failed", words=words)
        if answer.replacement:
            result = replacements.replaced(result, *answer.replacement)
        elif handler.replaces and report.verdict == "failed":
            result = replacements.withheld(result, handler.name, report.words)
        elif handler.replaces:
            result = replacements.as_checked(result)
        return result, report

    async def at_stop(self, caller: Caller) -> list[HandlerReport]:
        """Run the `stop` handlers for this session."""
        facts = {
            "principal": {"id": caller.principal.id, "groups": list(caller.principal.groups)},
            "agent": caller.agent,
            "session": {"id": caller.session_id},
        }
        handlers = (each for each in self._settings.handlers if each.when == "stop")
        return [(await self._ask(each, caller, facts))[0] for each in handlers]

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
            if handler.when in moments and handler.covers(call.tool)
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
    ) -> tuple[HandlerReport, "_Answer"]:
        """Return the handler's report, and all of its answer."""
        about = {"handler": handler.name, "when": handler.when}
        about["workspace"] = str(self._settings.workspace)
        request = {**facts, **about, **({"files": files} if files else {})}
        body = await at_once_or_in_thread(_encoded, request, bool(handler.url)) + b"\n"
        started = time.monotonic()
        try:
            async with asyncio.timeout(handler.timeout):
                if handler.url:
                    reply = await post_to(handler, body)
                else:
                    reply = await self._programs[handler.name].ask(caller, body, files)
            read = _replacing if handler.replaces else _READERS[handler.when]
            answer = await at_once_or_in_thread(read, reply)
        except TimeoutError:
            answer = _Answer("failed", f"it did not answer within {handler.timeout:g}s")
        except GatewayError as error:
            answer = _Answer("failed", str(error))
        except Exception as error:
            log.error("internal error", exc_info=error)
            answer = _Answer("failed", f"Twogate could not call it ({type(error).__name__})")
        milliseconds = round((time.monotonic() - started) * 1000)
        # Mask first, since a secret that has been cut or quoted cannot be recognised.
        words = _bounded(masked_text(answer.words, self._settings.mask.results))
        return HandlerReport(handler.name, answer.verdict, words, milliseconds), answer


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _facts(judged: Judged) -> JsonObject:
    actions = [action.to_json() for action in judged.actions]
    return {**judged.policy_input, "actions": actions, "call_id": judged.call.call_id}


def _one_line(words: str) -> str:
    return visible(" ".join(_bounded(words, _MOST_IN_A_REASON).split()))


def _encoded(request: JsonObject, is_masked: bool) -> bytes:
    large_json.before_walking(request)
    return large_json.dumps(masked(request) if is_masked else request, json.JSONEncoder()).encode()


def _ruling(report: HandlerReport, hint: str) -> Ruling:
    rule = Rule(f"handler:{report.name}", _one_line(report.words), _one_line(hint) or None)
    return Ruling(Action("call"), Decision(report.verdict), (rule,), report.name)


def _objection(report: HandlerReport) -> str:
    failed = report.verdict == "failed"
    return f"It failed, so its check was not made: {report.words}" if failed else report.words


class _Answer(Struct, frozen=True):
    verdict: HandlerVerdict
    words: str = ""
    hint: str = ""
    replacement: Replacement | None = None


def _before(reply: Reply) -> _Answer:
    """Interpret a reply before a call. Stray output is refused, since it could be a denial."""
    verdict = _BY_STATUS.get(reply.status or 0)
    if verdict is None:
        said = _output_text(reply)
        raise GatewayError(f"it ended with {_ending(reply)}" + (said and f": {said}"))
    if verdict == "pass":
        return _decision_in(reply) if _text(reply.output) else _Answer("pass")
    if "decision" in _fields(reply):
        told = _decision_in(reply)
        return _Answer("deny" if told.verdict == "deny" else verdict, told.words, told.hint)
    return _Answer(verdict, _output_text(reply) or _NO_REASON)


def _after(reply: Reply) -> _Answer:
    """Interpret a reply after a call. A failure is a note too: a linter fails on a finding."""
    note = _fields(reply).get("note")
    words = note.strip() if isinstance(note, str) else _output_text(reply)
    if reply.status:
        words = f"{words}\n({_ending(reply)})".lstrip()
    return _Answer("note", words) if words else _Answer("pass")


def _replacing(reply: Reply) -> _Answer:
    """Interpret the reply of a handler that has `replaces`, or that answers as if it had."""
    replacement, note = replacement_in(reply)
    verdict: HandlerVerdict = "replaced" if replacement else "note" if note else "pass"
    return _Answer(verdict, note, replacement=replacement)


def _after_any(reply: Reply) -> _Answer:
    is_replacement = not reply.status and _fields(reply).keys() - {"note"} == {"result"}
    return _replacing(reply) if is_replacement else _after(reply)


def _at_stop(reply: Reply) -> _Answer:
    """Interpret a reply to the completion check. A failure is an objection."""
    is_answer = reply.status is None and _text(reply.output)
    if is_answer or "decision" in _fields(reply):
        told = _decision_in(reply)
        if told.verdict != "pass":
            return _Answer("deny", f"{told.words} {told.hint}".strip())
    if reply.status:
        return _Answer("deny", f"{_output_text(reply)}\n({_ending(reply)})".lstrip())
    return _Answer("pass")


_READERS = {"before": _before, "after": _after_any, "after_edit": _after, "stop": _at_stop}


def _bounded(words: str, most: int = _MOST_WORDS) -> str:
    """Shorten a message to its start and its end, where a program sums up."""
    if (cut := len(words) - most) <= 0:
        return words
    return f"{words[: most // 2]}\n[{cut:,} characters were cut here]\n{words[-(most // 2) :]}"


def _decision_in(reply: Reply) -> _Answer:
    fields = _fields(reply)
    decision, reason, hint = (fields.get(key) or "" for key in ("decision", "reason", "hint"))
    if not all(isinstance(each, str) for each in (decision, reason, hint)) or (
        decision not in _BY_DECISION
    ):
        raise GatewayError(
            'its answer is neither empty nor JSON with a "decision" of allow, ask or deny: '
            + _text(reply.output)
        )
    verdict = _BY_DECISION[decision]
    return _Answer(verdict, reason.strip() or ("" if verdict == "pass" else _NO_REASON), hint)


def _fields(reply: Reply) -> JsonObject:
    try:
        fields = strict_json.parse(_text(reply.output).encode(), 1 << 20, 64)
    except InputError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def _output_text(reply: Reply) -> str:
    return "\n".join(filter(None, map(_text, (reply.output, reply.errors))))


def _ending(reply: Reply) -> str:
    return f"exit status {reply.status}" + (reply.blocked and f"; {reply.blocked}")
