"""Calls that their caller runs. Their later records may come from any process, and come once."""

from pathlib import Path
from typing import cast

from twogate.errors import InputError
from twogate.model import Caller, Decider, JsonObject, Permission, Ruling, Tool, ToolCall, Verdict
from twogate.stages import Admitted, Handover
from twogate.state import entries
from twogate_audit.log.log import Appender
from twogate_audit.log.record_types import DecisionRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import has_payload, names_in, payload_of
from twogate_audit.stores.store import Transaction


def launch(log: Appender, admitted: Admitted) -> None:
    """Record that a wrapped command starts, which it may do once."""
    last = lookup.latest(log.transaction, Record, "id = ? AND type <> 'approval'", admitted.id)
    if not (isinstance(last, DecisionRecord) and last.wrapped):
        raise InputError("this command has already been run, or was withdrawn")
    if not has_payload(log.transaction, last):
        raise InputError("this command was erased from the log before it ran; make the call again")
    infer_approval(log, admitted)
    fields, payload = entries.of_call(admitted)
    log.append("event", {**fields, "event": "launched"}, payload)


def infer_approval(log: Appender, admitted: Admitted) -> None:
    """An agent does not report the answer to its prompt. That it went on is taken for a yes."""
    if not admitted.is_prompted:
        return
    if lookup.latest(log.transaction, Record, "id = ? AND type = 'approval'", admitted.id):
        return
    fields, payload = entries.of_call(admitted)
    fields |= {
        "approval": "approved",
        "approver": fields["principal"],
        "authenticated": "agent-prompt",
        "channel": "agent",
        "scope": "once",
        "inferred": True,
    }
    log.append("approval", fields, {**payload, "reason": None})


def restored(transaction: Transaction, caller: Caller, started: DecisionRecord) -> Admitted | None:
    """The admission behind this decision, unless Twogate itself ran the call."""
    if not started.handed:
        return None
    payload = payload_of(transaction, started) or _without_words(started)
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
        command_args=frozenset(payload.get("command_args", ())),
        waivable=is_observed,
        handover=Handover(started.wrapped, prompted=started.by == "agent"),
        permission=permission,
    )


def _without_words(started: DecisionRecord) -> JsonObject:
    """Enough of an erased call to record how it ended."""
    ruling: JsonObject = {"action": {"kind": "tool"}, "decision": started.decision, "rules": []}
    return {"arguments": {}, "context": {}, "policy_input": {}, "rulings": [ruling]}
