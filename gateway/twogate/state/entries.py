"""A call as the log holds it: names and numbers in the record, free text in the payload.

An entry is made before its transaction begins, with its long values already masked and encoded,
so that other calls do not wait for that work.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from twogate.formats.strict_json import quick_ascii
from twogate.masking import NO_KINDS, Kinds, masked_text
from twogate.model import (
    Access,
    Caller,
    Decider,
    JsonObject,
    Permission,
    Result,
    Ruling,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.stages import Admitted, Changes, Finished, HandlerReport, Handover, Judged, Received
from twogate.state import offers
from twogate.state.facts import Earlier
from twogate.state.fingerprints import Fingerprints
from twogate.state.sealing import Sealer
from twogate_audit.event_loop import before_slow_step
from twogate_audit.large_json import exceeds
from twogate_audit.log.parts import SHORTEST, Part
from twogate_audit.log.record_types import DecisionRecord, OutcomeRecord
from twogate_audit.log.records import call_key, label
from twogate_audit.read import lookup
from twogate_audit.read.payloads import names_in
from twogate_audit.stores.store import Transaction

Entry = tuple[JsonObject, JsonObject]
"""A record's fields, and its payload."""

_FEW_RULINGS = 16
_OF_AN_ADMISSION = ("arguments", "policy_input", "rulings", "access", "opened")


def named(names: Mapping[str, str]) -> Entry:
    """Names that are too long or odd for a record go in the payload, and leave a digest."""
    labels = {key: label(name) for key, name in names.items()}
    if labels == names:
        return labels, {}
    return labels, {"names": {key: name for key, name in names.items() if labels[key] != name}}


def event(name: str, caller: Caller | None, workspace: Path) -> Entry:
    """Return the start of an event's entry: its name, and whose it is."""
    return named({"event": name, **_caller_names(caller, workspace)})


def _caller_names(caller: Caller | None, workspace: Path) -> dict[str, str]:
    names = {"workspace": str(workspace)}
    if caller:
        names["principal"] = caller.principal.id
        names |= {"session_id": caller.session_id, "agent": caller.agent}
    return names


def of_call(stage: Received, kinds: Kinds = NO_KINDS) -> Entry:
    """The fields that every record of a call has."""
    call, verdict = stage.call, stage.verdict if isinstance(stage, Judged) else None
    names = _caller_names(call.caller, stage.workspace)
    # The name of a tool that does not exist is whatever the model wrote.
    tool = call.tool if verdict else masked_text(call.tool, kinds)
    record, payload = named({**names, "call_id": call.call_id, "tool": tool})
    return {**record, "id": stage.id, "decision": verdict and verdict.decision}, payload


def decision(
    stage: Received, fingerprints: Fingerprints, sealer: Sealer, result: Result | None = None
) -> Entry:
    """The decision on a call: with the result that ended it, or with none if it starts."""
    call, part = stage.call, sealer.part
    record, payload = of_call(stage, sealer.kinds)
    record |= {"started": result is None, "profile": None, "enforced": False}
    record |= fingerprints.of_stage(stage)
    record |= {"turn": call.turn} if call.turn is not None else {}
    record |= {"tokens": call.tokens} if call.tokens is not None else {}
    record |= _present(
        context=bool(call.context),
        context_inherited=stage.inherits_context,
        subagent=call.subagent and label(call.subagent),
        held=stage.held,
    )
    payload |= {
        "arguments": part(call.arguments),
        "context": call.context and part(call.context),
        "malformed": call.malformed,
        "policy_input": None,
    }
    if isinstance(stage, Judged):
        record |= _verdict_fields(stage)
        payload |= _verdict_payload(stage, sealer, payload["arguments"], payload["context"])
        _add_handlers(record, payload, stage.handlers)
        if result is None and stage.handover:
            record |= {"handed": True, "wrapped": stage.is_wrapped}
            record |= {"by": "agent"} if stage.is_prompted else {}
        record |= _present(labels=result is None and list(stage.labels))
    if result:
        record |= {"status": result.status, **_present(masked=result.masked)}
        payload["result"] = stored(result)
    return record, sealer.with_sealed(payload, _read_back(stage, starts=result is None))


def _read_back(stage: Received, *, starts: bool) -> set[str]:
    """Return the members of a decision's payload that later work rests on."""
    names = {"context"}
    if isinstance(stage, Judged):
        names.update(_OF_AN_ADMISSION if starts and stage.handover else ())
        names.update(("arguments",) if starts and stage.remembered else ())
        names.update(
            ("arguments", "rulings", "diff") if stage.needs_approval and not starts else ()
        )
    return names


def _verdict_fields(judged: Judged) -> JsonObject:
    verdict = judged.verdict
    return {
        "by": verdict.by,
        "policy": label(verdict.policy_digest),
        "rules": list(dict.fromkeys(label(rule.id) for rule in verdict.rules)),
        "profile": label(judged.profile),
        "enforced": judged.enforced,
        **_present(
            revision=verdict.revision and label(verdict.revision),
            access=list(judged.access.to_json()) if judged.access else None,
            opened=list(judged.opened.to_json()) if judged.opened else None,
            takes=judged.offer and judged.offer.seq,
            agent_sandbox=judged.agent_sandbox,
            may_change=judged.may_change,
            remembered=judged.remembered,
            policy_decision=judged.policy_decision,
        ),
    }


def _verdict_payload(
    judged: Judged, sealer: Sealer, arguments: object, context: object
) -> JsonObject:
    """`arguments` and `context` are as the payload holds them, so that each is encoded once."""
    verdict, facts, part = judged.verdict, dict(judged.policy_input), sealer.part
    facts |= {"args": arguments} if isinstance(arguments, Part) else {}
    facts |= {"context": context} if isinstance(context, Part) else {}
    if history := facts.get("session", {}).get("history"):
        history = [{**one, "args": part(one["args"])} for one in history]
        facts["session"] = facts["session"] | {"history": history}
    rulings = [ruling.to_json() for ruling in verdict.rulings]
    may_be_long = isinstance(arguments, Part) or len(rulings) > _FEW_RULINGS
    payload = {
        "policy_input": facts,
        "command_args": sorted(judged.command_args),
        "rulings": part(rulings, arguments) if may_be_long else rulings,
    }
    if verdict.policy_rulings not in ((), verdict.rulings):
        payload["policy_rulings"] = [
            {"decision": ruling.decision, "rules": [rule.to_json() for rule in ruling.rules]}
            for ruling in verdict.policy_rulings
        ]
    if judged.access:
        payload["access"] = judged.access.to_json()
    if judged.opened:
        payload["opened"] = judged.opened.to_json()
    if judged.needs_approval:
        payload["diff"] = part(judged.diff, arguments)
        payload |= _present(open_line=judged.open_line)
    return payload


def request(admitted: Admitted, verdict: Verdict) -> Entry:
    """The decision on what a running command asked Twogate to do for it."""
    record, payload = of_call(admitted)
    record |= {"event": "request", "decision": verdict.decision}
    record["policy"] = label(verdict.policy_digest)
    record["rules"] = list(dict.fromkeys(label(rule.id) for rule in verdict.rules))
    return record, payload | {"rulings": [ruling.to_json() for ruling in verdict.rulings]}


def outcome(finished: Finished, fingerprints: Fingerprints, sealer: Sealer) -> Entry:
    """How an admitted call ended."""
    record, payload = of_call(finished.admitted)
    result = finished.result
    isolation, code = result.isolation, result.exit_code
    record |= {
        "status": result.status,
        "ran": result.ran,
        "exit_code": code if code is None or abs(code) < 2**53 else None,
        "profile": isolation.profile and label(isolation.profile),
        "enforced": isolation.enforced,
        "observed": isolation.observed,
        "blocked": sorted({block.resource for block in isolation.blocked}),
        **fingerprints.of_files(finished.files_left),
        **_present(
            labels=list(finished.labels),
            masked=result.masked,
            approval_id=result.permission.approval_id,
            takes=finished.admitted.offer and finished.admitted.offer.seq,
        ),
    }
    if result.status is Status.PERMISSION_DENIED:
        record["by"] = result.permission.by
    payload["result"] = stored(result) | _output_parts(result, sealer)
    _add_handlers(record, payload, finished.handlers)
    if finished.offer:
        of_record, of_payload = offers.entry(finished.offer)
        record, payload = record | of_record, payload | of_payload
    if finished.changes:
        _add_changes(record, payload, finished.changes)
    # A call whose id Twogate made up is seldom sent again, so its personal data is not kept.
    read_back = ("offer",) if finished.admitted.call.has_new_id else ("offer", "result")
    return record, sealer.with_sealed(payload, read_back)


def _output_parts(result: Result, sealer: Sealer) -> JsonObject:
    """Servers often send a text twice, as content and as the structured result."""
    content: Any = result.content
    if is_large := exceeds(content):
        before_slow_step()
    is_ascii = all(str(block.get("text")).isascii() for block in content)
    if is_ascii and not is_large and not exceeds(result.upstream_extras, SHORTEST):
        return {}  # as a part it would take no less room, and more time
    quick = quick_ascii(content) if is_ascii and is_large and len(content) == 1 else None
    content = sealer.part(content, encoded=quick)
    return {"content": content, "upstream_extras": sealer.part(result.upstream_extras, content)}


def _add_changes(record: JsonObject, payload: JsonObject, changes: Changes) -> None:
    if changes.count is not None:
        record["changed"], payload["changes"] = changes.count, list(changes.by_call)
    payload |= _present(
        changes_by_others=list(changes.by_others), changes_uncertain=changes.uncertain
    )


def _add_handlers(
    record: JsonObject, payload: JsonObject, reports: Sequence[HandlerReport]
) -> None:
    if reports:
        record["handlers"] = [
            {"name": one.name, "verdict": one.verdict, "ms": one.milliseconds} for one in reports
        ]
        payload["handlers"] = {one.name: one.words for one in reports}


def stop_handlers(caller: Caller, workspace: Path, reports: Sequence[HandlerReport]) -> Entry:
    """What the handlers said when a session's agent wanted to stop."""
    record, payload = event("stop_handlers", caller, workspace)
    _add_handlers(record, payload, reports)
    return record, payload


def _present(**values: object) -> JsonObject:
    """A record leaves out a field that is false or empty."""
    return {key: value for key, value in values.items() if value}


def start_of(transaction: Transaction, call: ToolCall) -> DecisionRecord | None:
    """The decision that started a call with this principal, session and call id."""
    names = call.caller.principal.id, call.caller.session_id, call.call_id
    return lookup.latest(transaction, DecisionRecord, "started = ?", call_key(*map(label, names)))


def result_of(transaction: Transaction, sealer: Sealer, outcome: OutcomeRecord) -> Result | None:
    """Return the result that an outcome holds, or None if it has been erased."""
    payload = sealer.payload_of(transaction, outcome)
    return restored(payload["result"]) if payload else None


def earlier(
    transaction: Transaction,
    fingerprints: Fingerprints,
    sealer: Sealer,
    call: ToolCall,
    started: DecisionRecord,
    is_running: bool,
) -> Earlier:
    """What became of the call that `started` under the id which `call` uses again."""
    ended = lookup.outcome_of(transaction, started.id)
    result = result_of(transaction, sealer, ended) if ended else None
    return Earlier(
        same_call=started.fingerprint == fingerprints.of_call(call),
        result=result,
        running=is_running and ended is None,
        erased=ended is not None and result is None,
        masked=bool(ended and ended.masked),
    )


def stored(result: Result) -> JsonObject:
    """A result as a payload holds it."""
    return {
        **vars(result),
        "permission": result.permission.to_json(),
        "isolation": result.isolation.to_json(),
    }


def restored(held: JsonObject) -> Result:
    """Return the result that `stored` was given. Fields of another release are left out."""
    return msgspec.convert(held, Result)


def admission(
    transaction: Transaction, sealer: Sealer, caller: Caller, started: DecisionRecord
) -> Admitted | None:
    """The admission behind this decision, unless Twogate itself ran the call."""
    if not started.handed:
        return None
    payload = sealer.payload_of(transaction, started) or _without_words(started)
    names = names_in(transaction, started)
    call = ToolCall(
        caller,
        names["call_id"],
        names["tool"],
        payload["arguments"],
        started.turn,
        payload["context"],
    )
    verdict = Verdict(tuple(map(Ruling.from_json, payload["rulings"])), str(started.policy))
    is_observed = started.mode == "observe"
    permission = Permission(
        verdict.decision,
        cast(Decider, started.by),
        verdict.rules,
        started.approval_id,
        "observe" if is_observed and verdict.decision != "allow" else None,
    )
    return Admitted(
        id=started.id,
        call=call,
        workspace=Path(names["workspace"]),
        tool=Tool(call.tool, {}),
        actions=tuple(ruling.action for ruling in verdict.rulings if ruling.handler is None),
        verdict=verdict,
        policy_input=payload["policy_input"],
        profile=str(started.profile),
        enforced=bool(started.enforced),
        access=Access.from_json(payload.get("access", {})),
        opened=Access.from_json(payload.get("opened", {})),
        agent_sandbox=started.agent_sandbox,
        command_args=frozenset(payload.get("command_args", ())),
        waivable=is_observed,
        handover=Handover(started.wrapped, prompted=started.by == "agent"),
        permission=permission,
    )


def _without_words(started: DecisionRecord) -> JsonObject:
    """Enough of an erased call to record how it ended."""
    ruling: JsonObject = {"action": {"kind": "tool"}, "decision": started.decision, "rules": []}
    return {"arguments": {}, "context": {}, "policy_input": {}, "rulings": [ruling]}
