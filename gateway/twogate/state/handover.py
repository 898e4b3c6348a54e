"""Calls that their caller runs. Their later records may come from any process, and come once."""

from pathlib import Path

from twogate.errors import InputError
from twogate.model import (
    Action,
    Caller,
    Decision,
    Permission,
    Rule,
    Ruling,
    ToolCall,
    Verdict,
)
from twogate.state import entries
from twogate.state.values import Admitted, Attempt, Handover
from twogate_audit.log.log import Appender
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction


def launch(log: Appender, attempt: Attempt) -> None:
    last = query.latest(log.transaction, "id = ? AND type <> 'approval'", attempt.id)
    if last is None or last["type"] != "decision" or not last.get("wrapped"):
        raise InputError("this command has already been run, or was withdrawn")
    if entries.is_erased(log.transaction, last):
        raise InputError("this command was erased from the log before it ran; make the call again")
    infer_approval(log, attempt)
    fields, payload = entries.of_call(attempt)
    log.append("event", {**fields, "event": "launched"}, payload)


def infer_approval(log: Appender, attempt: Attempt) -> None:
    """An agent does not report the answer to its prompt. That it went on is taken for a yes."""
    if not (attempt.handover and attempt.handover.prompted):
        return
    if query.latest(log.transaction, "id = ? AND type = 'approval'", attempt.id):
        return
    fields, payload = entries.of_call(attempt)
    fields |= {
        "approval": "approved",
        "approver": fields["principal"],
        "authenticated": "agent-prompt",
        "channel": "agent",
        "scope": "once",
        "inferred": True,
    }
    log.append("approval", fields, {**payload, "reason": None})


def restored(transaction: Transaction, caller: Caller, started: Record) -> Admitted | None:
    """The admission behind this decision, unless Twogate itself ran the call."""
    if not started.get("handed"):
        return None
    payload = query.payload(transaction, started) or _without_words(started)
    names = query.names(transaction, started)
    call = ToolCall(
        caller,
        names["call_id"],
        names["tool"],
        payload["arguments"],
        started.get("turn"),
        payload["context"],
    )
    verdict = Verdict(tuple(map(_ruling, payload["rulings"])), started["policy"])
    waived = started.get("mode") == "observe" and verdict.decision is not Decision.ALLOW
    attempt = Attempt(
        started["id"],
        call,
        Path(names["workspace"]),
        verdict,
        payload["policy_input"],
        started["profile"],
        started["enforced"],
        waived=waived,
        handover=Handover(started.get("wrapped", False), prompted=started["by"] == "agent"),
    )
    permission = Permission(
        verdict.decision,
        started["by"],
        verdict.rules,
        started.get("approval_id"),
        "observe" if waived else None,
    )
    return Admitted(attempt, permission)


def _without_words(started: Record) -> Record:
    """Enough of an erased call to record how it ended."""
    ruling = {"action": {"kind": "tool"}, "decision": started["decision"], "rules": []}
    return {"arguments": {}, "context": {}, "policy_input": None, "rulings": [ruling]}


def _ruling(stored: Record) -> Ruling:
    facts = dict(stored["action"])
    rules = tuple(Rule(**rule) for rule in stored["rules"])
    action = Action(facts.pop("kind"), facts)
    return Ruling(action, Decision(stored["decision"]), rules, stored.get("handler"))
