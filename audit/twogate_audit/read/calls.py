"""How records become a call. Every reader of the log gets a call's status from here.

A call's records share its `id`, and come in this order:

    decision (held), approval, ..., decision, event `launched`, outcome

Only one decision is certain to be there.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from twogate_audit.log.record_types import (
    ApprovalRecord,
    DecisionRecord,
    EventRecord,
    OutcomeRecord,
    Record,
)
from twogate_audit.read import lookup
from twogate_audit.read.payloads import names_in
from twogate_audit.stores.store import Store, Transaction

IsRunning: TypeAlias = Callable[[str], bool]
"""Tells whether a live gateway is running the call with this id, which no record can."""

RUNNING, UNRESOLVED, NOT_STARTED = "running", "unresolved", "not_started"
_END_OF_LOG = 2**62


class Call(Struct, frozen=True, gc=False):
    """A call as its records tell it."""

    records: Sequence[Record]
    """Its own records, oldest first."""
    first: DecisionRecord
    last_decision: DecisionRecord
    outcome: OutcomeRecord | None
    answer: ApprovalRecord | None
    """The answer to its request for approval, which may have been given to an earlier call."""
    launched: bool
    """Whether the agent has started the wrapper that runs it."""
    running: bool = False
    """Whether a live gateway was found to be running it. It matters only if the call `is_open`."""
    names: dict[str, str] = {}
    """Its `principal`, `session_id`, `call_id`, `tool`, `workspace`, and any `agent` and
    `approver`, spelled out. Empty until `with_names` has read them."""

    @property
    def id(self) -> str:
        """The gateway's id for it."""
        return self.first.id

    @property
    def seq(self) -> int:
        """The position of its first record, by which calls are ordered."""
        return self.first.seq

    @property
    def time(self) -> str:
        return self.first.time

    @property
    def latest(self) -> DecisionRecord | OutcomeRecord:
        """Its outcome, or else its last decision. This record's payload holds any result."""
        return self.outcome or self.last_decision

    @property
    def status(self) -> str:
        """A result's status, or `running`, `unresolved` or `not_started` while it has no result."""
        if status := self.latest.status:
            return status
        if self.last_decision.wrapped and not self.launched:
            return NOT_STARTED
        return RUNNING if self.running else UNRESOLVED

    @property
    def is_open(self) -> bool:
        """Whether it has started and has no outcome, so that it is running or was lost."""
        return self.latest.status is None and self.status != NOT_STARTED

    @property
    def decision(self) -> str | None:
        """`allow`, `ask` or `deny`. None if no policy was reached."""
        return self.latest.decision

    @property
    def by(self) -> str | None:
        """Who decided."""
        return self.latest.by or self.last_decision.by

    @property
    def rules(self) -> tuple[str, ...]:
        """The ids of the rules behind its decision."""
        return self.last_decision.rules

    @property
    def stopping_rules(self) -> tuple[str, ...]:
        """The rules that kept it from running.

        The agent can refuse a call that a rule allowed, and that is not the rule's doing.
        """
        is_stopped = self.status in ("permission_denied", "approval_pending")
        return self.rules if is_stopped and self.decision != "allow" else ()

    @property
    def profile(self) -> str | None:
        """The isolation profile that it ran in, or was to run in."""
        return self.latest.profile

    @property
    def enforced(self) -> bool | None:
        """Whether a sandbox enforced that profile."""
        return self.latest.enforced

    @property
    def agent_sandbox(self) -> str | None:
        """The agent whose own sandbox was to run it."""
        return self.last_decision.agent_sandbox

    @property
    def blocked(self) -> tuple[str, ...]:
        """The kinds of resource that the sandbox refused it."""
        return self.outcome.blocked if self.outcome else ()

    @property
    def approval_id(self) -> str | None:
        """The approval that it waits for, or that decided it."""
        return self.latest.approval_id or self.last_decision.approval_id

    @property
    def may_have_run(self) -> bool:
        """Whether its tool ran, or may have."""
        return self.outcome.ran is not False if self.outcome else self.is_open

    @property
    def ran_unisolated(self) -> bool:
        """Whether it may have run with no sandbox around it."""
        return self.may_have_run and not self.enforced

    @property
    def waived(self) -> bool:
        """Whether it started only because the mode was `observe`."""
        decided = self.last_decision
        return decided.mode == "observe" and decided.started and self.decision in ("ask", "deny")

    def to_json(self) -> dict[str, Any]:
        """Return the call as `audit list --json` and the HTTP API give it."""
        first, decided, latest, names = self.first, self.last_decision, self.latest, self.names
        return {
            "id": first.id,
            "seq": first.seq,
            "time": first.time,
            "principal": names["principal"],
            "session_id": names["session_id"],
            "call_id": names["call_id"],
            "tool": names["tool"],
            "workspace": names["workspace"],
            "decision": latest.decision,
            "status": self.status,
            "approval_id": self.approval_id,
            "approver": names.get("approver"),
            "agent": names.get("agent"),
            "by": self.by,
            "rules": list(decided.rules),
            "policy": decided.policy,
            "profile": self.profile,
            "enforced": self.enforced,
            **({"agent_sandbox": self.agent_sandbox} if self.agent_sandbox else {}),
            **({"access": list(decided.access)} if decided.access else {}),
            **({"opened": list(decided.opened)} if decided.opened else {}),
            "started": decided.started,
            "blocked": list(self.blocked),
            "exit_code": self.outcome.exit_code if self.outcome else None,
            "ended": latest.time if latest.status else None,
            "mode": latest.mode,
            "last_seq": self.records[-1].seq,
        }


def call_from(
    transaction: Transaction, own: Sequence[Record], size: int = _END_OF_LOG
) -> Call | None:
    """Return the call that has these records, or None unless they begin with a decision.

    An answer that was given to an earlier call is looked up among the log's first `size` records.
    """
    if not own or not isinstance(first := own[0], DecisionRecord):
        return None
    decided, outcome, answer, launched = first, None, None, False
    for record in own[1:]:
        if isinstance(record, OutcomeRecord):
            outcome = record
        elif isinstance(record, DecisionRecord):
            decided, outcome = record, None
        elif isinstance(record, ApprovalRecord) and record.approval != "withdrawn":
            answer = record
        elif isinstance(record, EventRecord) and record.event == "launched":
            launched = True
    if decided.approval_id and not (answer and answer.approval_id == decided.approval_id):
        where = "approval_id = ? AND approval IN ('approved', 'denied') AND seq + 0 < ?"
        answer = lookup.latest(transaction, ApprovalRecord, where, decided.approval_id, size)
    return Call(own, first, decided, outcome, answer, launched)


def with_names(transaction: Transaction, call: Call, *, running: bool = False) -> Call:
    """Return the call with its `names` read, and with whether it is `running`."""
    names = names_in(transaction, call.first)
    if call.answer:
        names["approver"] = names_in(transaction, call.answer)["approver"]
    return replace(call, names=names, running=running)


def calls_from(
    transaction: Transaction, records: Iterable[Record], is_running: IsRunning
) -> list[Call]:
    """Return the calls that begin among these records, such as all those of one session.

    `is_running` must answer from before the records were read, or a call that ends just now would
    seem lost.
    """
    by_id: dict[str, list[Record]] = {}
    for record in records:
        if record.id is not None:
            by_id.setdefault(record.id, []).append(record)
    found = filter(None, (call_from(transaction, own) for own in by_id.values()))
    return [
        with_names(transaction, call, running=call.is_open and is_running(call.id))
        for call in found
    ]


def read_call(transaction: Transaction, call_id: str, *, running: bool) -> Call | None:
    """Return the call with this gateway id. `running` must date from before the transaction."""
    call = call_from(transaction, lookup.records_of_call(transaction, call_id))
    return call and with_names(transaction, call, running=running)


def find_call(store: Store, call_id: str) -> Call | None:
    """Return the call with this gateway id, as it stands now."""
    running = store.running.includes(call_id)
    with store.reading() as transaction:
        return read_call(transaction, call_id, running=running)
