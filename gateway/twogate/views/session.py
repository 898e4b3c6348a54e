"""A session's account, for `session show`, the HTTP API and the session's page in the console."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import groupby

import msgspec

from twogate.formats.text import shorten
from twogate.model import JsonObject, Status
from twogate.state.history import COMPLETION_CHECKED, UNDONE, History, Payloads
from twogate.state.tallies import Tally
from twogate.views.text import arguments_summary
from twogate_audit.log.record_types import EventRecord
from twogate_audit.read.approvals import find_approval
from twogate_audit.read.calls import Call
from twogate_audit.read.sessions import Session

GATE_OF_STATUS: dict[str, str] = {
    Status.INVALID_INPUT: "schema",
    Status.PERMISSION_DENIED: "permission",
    Status.SANDBOX_DENIED: "isolation",
    Status.BUDGET_EXHAUSTED: "budget",
}
"""The statuses that count as denials, each with the gate that gives it."""


@dataclass(frozen=True)
class SessionSummary:
    """A session's totals, with the fields of `session list --json`."""

    session_id: str
    principal: str
    agent: str | None
    workspace: str
    began: str
    last_active: str
    turns: int
    calls: int
    tokens: int
    labels: list[str]
    pending_approvals: list[str]
    compactions: int
    denied: int
    unresolved: int


class Step(msgspec.Struct, frozen=True):
    """One call of a session, with as much of its payloads as an account shows."""

    call: Call
    subject: str | None
    """The arguments in a few words. None if they were erased."""
    denial_message: str | None
    """What the model was told, if a gate denied the call."""
    changes: list[JsonObject]
    changes_uncertain: str | None
    erased: bool

    @property
    def seconds(self) -> float | None:
        """How long the call ran, if it has ended."""
        if (outcome := self.call.outcome) is None:
            return None
        began, ended = map(datetime.fromisoformat, (self.call.last_decision.time, outcome.time))
        return max(0.0, (ended - began).total_seconds())

    @property
    def exit_code(self) -> int | None:
        return self.call.outcome.exit_code if self.call.outcome else None

    @property
    def changed(self) -> int | None:
        """How many files the call changed, which may be more than `changes` names."""
        return self.call.outcome.changed if self.call.outcome else None

    @property
    def denying_rules(self) -> tuple[str, ...]:
        return self.call.rules if self.call.status == Status.PERMISSION_DENIED else ()

    @property
    def denial_cause(self) -> str:
        """What the model was told, in short, or the rules if that was erased. It may be empty."""
        return shorten(self.denial_message or ", ".join(self.denying_rules), 300)


@dataclass(frozen=True)
class Undo:
    """A `session undo`, and the changes that it made."""

    time: str
    changes: list[JsonObject]


@dataclass(frozen=True)
class CompletionCheck:
    """A check of whether the work was done. Its objections are empty if they were erased."""

    time: str
    holds: bool | None
    tells: bool
    objections: list[JsonObject]


class Account(msgspec.Struct, frozen=True):
    """All that a session did."""

    summary: SessionSummary
    steps: list[Step]
    undos: list[Undo]
    checks: list[CompletionCheck]

    @property
    def denials(self) -> dict[str, list[Step]]:
        """The denied calls, by gate."""
        return {gate: self.with_status(status) for status, gate in GATE_OF_STATUS.items()}

    def with_status(self, status: str) -> list[Step]:
        return [step for step in self.steps if step.call.status == status]

    def to_json(self) -> JsonObject:
        """Return the account as `session show --json` and the HTTP API give it."""
        account = {
            "turns": [
                {"turn": turn, "calls": [_step_json(step) for step in steps]}
                for turn, steps in by_turn(self.steps)
            ],
            "denials": {
                gate: [_denial_json(step) for step in steps] for gate, steps in self.denials.items()
            },
            "files": [
                {
                    "path": path,
                    "changes": [
                        {"call_id": step.call.names["call_id"], "change": change}
                        for change, step in changes
                    ],
                }
                for path, changes in changes_by_file(self.steps)
            ],
            "undos": [asdict(undo) for undo in self.undos],
            "unresolved": [_mention_json(step) for step in self.with_status(Status.UNRESOLVED)],
            "checks": [asdict(check) for check in self.checks],
        }
        return {**asdict(self.summary), "account": account}


def summary_of(session: Session, history: History) -> SessionSummary:
    """Return a session's totals. This reads no call's arguments or result."""
    tally = Tally()
    for record in history.records:
        tally.add(record)
    asked = dict.fromkeys(record.approval_id for record in history.records if record.approval_id)
    approvals = (find_approval(history.transaction, approval_id) for approval_id in asked)
    return SessionSummary(
        session_id=session.id,
        principal=session.principal,
        agent=session.agent,
        workspace=session.workspace,
        began=history.records[0].time,
        last_active=history.records[-1].time,
        turns=tally.turns(),
        calls=tally.calls,
        tokens=tally.tokens,
        labels=sorted(tally.labels),
        pending_approvals=[one.id for one in approvals if one and one.status == "pending"],
        compactions=tally.compactions,
        denied=sum(call.status in GATE_OF_STATUS for call in history.calls),
        unresolved=sum(call.status == Status.UNRESOLVED for call in history.calls),
    )


def account_of(session: Session, history: History) -> Account:
    payloads = history.payloads
    return Account(
        summary_of(session, history),
        [step_of(call, payloads) for call in history.calls],
        [undo_of(event, payloads) for event in history.events(UNDONE)],
        [check_of(event, payloads) for event in history.events(COMPLETION_CHECKED)],
    )


def subject_of(call: Call, payloads: Payloads) -> str | None:
    """Return a call's arguments in a few words, or None if they were erased."""
    arguments = payloads.request(call).get("arguments")
    return None if arguments is None else arguments_summary(arguments)


def step_of(call: Call, payloads: Payloads) -> Step:
    """Return what an account shows of a call."""
    ending = payloads.ending(call)
    return Step(
        call,
        subject_of(call, payloads),
        ending.get("result", {}).get("message") if call.status in GATE_OF_STATUS else None,
        payloads.changes(call),
        ending.get("changes_uncertain"),
        erased=not (payloads.request(call) and ending),
    )


def undo_of(event: EventRecord, payloads: Payloads) -> Undo:
    """Return what an account shows of an event `undone`."""
    return Undo(event.time, payloads.data(event).get("changes", []))


def check_of(event: EventRecord, payloads: Payloads) -> CompletionCheck:
    """Return what an account shows of an event `completion_checked`."""
    objections = payloads.data(event).get("objections", [])
    return CompletionCheck(event.time, event.holds, event.tells, objections)


def by_turn(steps: Iterable[Step]) -> list[tuple[int | None, list[Step]]]:
    """Group consecutive steps by the turn that their caller gave."""
    turns = groupby(steps, lambda step: step.call.last_decision.turn)
    return [(turn, list(own)) for turn, own in turns]


def changes_by_file(steps: Iterable[Step]) -> list[tuple[str, list[tuple[str, Step]]]]:
    """Return each changed path, with each kind of change and its step, in the order they ended."""
    files: dict[str, list[tuple[str, Step]]] = {}
    for step in sorted(steps, key=lambda step: step.call.latest.seq):
        for each in step.changes:
            files.setdefault(each["path"], []).append((each["change"], step))
    return sorted(files.items())


def _mention_json(step: Step) -> JsonObject:
    call = step.call
    return {
        "id": call.id,
        "call_id": call.names["call_id"],
        "tool": call.names["tool"],
        "subject": step.subject,
        "time": call.time,
    }


def _step_json(step: Step) -> JsonObject:
    return _mention_json(step) | {
        "turn": step.call.last_decision.turn,
        "seconds": step.seconds,
        "decision": step.call.last_decision.decision,
        "status": step.call.status,
        "exit_code": step.exit_code,
        "changed": step.changed,
        "changes_uncertain": step.changes_uncertain,
        "erased": step.erased,
    }


def _denial_json(step: Step) -> JsonObject:
    return _mention_json(step) | {
        "by": step.call.by if step.call.status == Status.PERMISSION_DENIED else None,
        "rules": list(step.denying_rules),
        "message": step.denial_message,
    }
