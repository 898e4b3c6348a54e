"""Which payloads an erasure must remove: those of its target, and later ones that quote them."""

from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from twogate_audit.errors import IntegrityError
from twogate_audit.log.erasures import is_damaged
from twogate_audit.log.record_types import ApprovalRecord, DecisionRecord, EventRecord, Record
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.approvals import approval_of, find_approval
from twogate_audit.read.payloads import has_payload, names_in, payload_of
from twogate_audit.read.sessions import session_keys
from twogate_audit.stores.store import Store, Transaction

_PAGE = 500
_LOOKING_BACK = ("completion_checked", "stop_handlers", "undone")
"""Events that quote a session's earlier calls."""

_Chosen = Generator[tuple[Transaction, Record, bool], None, None]
"""Each record to erase, and whether that is only because it quotes another."""


@dataclass(frozen=True)
class Target:
    """A principal, one session of a principal, or all that is older than a time."""

    principal: str | None = None
    session_id: str | None = None
    before: str | None = None

    def to_json(self) -> dict[str, str]:
        """Return the target as an erasure record holds it."""
        return {key: label(value) for key, value in vars(self).items() if value is not None}


@dataclass
class Plan:
    """What erasing a target would remove, and what it would affect."""

    seqs: "array[int]" = field(default_factory=lambda: array("q"))
    """The records whose payloads go, in order."""
    calls: int = 0
    copies: int = 0
    """How many of the payloads are not the target's own, but quote it."""
    approvals: int = 0
    """How many approvals are pending, or given and not yet used."""
    unfinished: int = 0
    """How many calls have started and not ended."""
    sessions: set[str] = field(default_factory=set)
    """The keys of the sessions that go entirely, even if their payloads have gone already."""
    places: set[tuple[str, str, str]] = field(default_factory=set)
    """The workspace, principal and id of each of those."""
    undone: set[str] = field(default_factory=set)
    """The sessions with a later undo, whose snapshots hold what it took back."""


def plan_erasure(store: Store, target: Target) -> Plan:
    """Return what erasing the target would remove now. Nothing is changed."""
    plan = Plan()
    chosen = _older(store, target.before, plan) if target.before else _own(store, target, plan)
    try:
        with closing(chosen):  # left half read, it would hold the store, which then never closes
            for transaction, record, is_copy in chosen:
                if has_payload(transaction, record):
                    plan.seqs.append(record.seq)
                    plan.copies += is_copy
                    _count(transaction, record, plan)
    except (IntegrityError, LookupError, TypeError) as error:
        raise IntegrityError(
            f"a record is damaged ({error}); run `twogate audit verify`"
        ) from error
    if not target.before:
        plan.seqs = array("q", sorted(plan.seqs))
    return plan


def damaged_payloads(store: Store, plan: Plan) -> Iterator[int]:
    """Yield each record of the plan whose payload does not match its hash."""
    for start in range(0, len(plan.seqs), _PAGE):
        with store.reading() as transaction:
            bad = [seq for seq in plan.seqs[start : start + _PAGE] if is_damaged(transaction, seq)]
        yield from bad


def _own(store: Store, target: Target, plan: Plan) -> _Chosen:
    with store.reading() as transaction:
        plan.sessions = set(session_keys(transaction, target.session_id, target.principal or ""))
    answered = set()
    for key in plan.sessions:
        for transaction, record in lookup.paged(store, Record, "session = ?", key):
            _note_place(transaction, record, plan)
            if record.approval == "denied":
                answered.add(record.approval_id)
            yield transaction, record, False
    if target.session_id is None:  # the reasons that they gave to others
        for transaction, answer in lookup.paged(store, ApprovalRecord, "type = 'approval'"):
            if answer.approver == label(target.principal or "") != answer.principal:
                answered.add(answer.approval_id)
                yield transaction, answer, False
    # A denial's reason is told to whichever session makes the call next.
    for approval_id in answered:
        reported = "approval_id = ? AND approval = 'reported'"
        for transaction, record in lookup.paged(store, Record, reported, approval_id):
            if record.session not in plan.sessions:
                yield transaction, record, True


def _older(store: Store, before: str, plan: Plan) -> _Chosen:
    with_old_record: set[str | None] = set()
    with_old_context: set[str | None] = set()
    for transaction, record in lookup.paged(store, Record, "type <> 'policy'"):
        key = record.session
        has_context = isinstance(record, DecisionRecord) and record.context
        inherits = isinstance(record, DecisionRecord) and record.context_inherited
        if record.time < before:
            if key is not None:
                with_old_record.add(key)
                if has_context:
                    with_old_context.add(key)
                last = lookup.latest(transaction, Record, "session = ?", key)
                if last and last.time < before:
                    plan.sessions.add(key)
                    _note_place(transaction, record, plan)
            yield transaction, record, False
            continue
        if has_context and not inherits:
            with_old_context.discard(key)
        if (inherits and key in with_old_context) or _quotes_older(
            transaction, record, before, key in with_old_record
        ):
            if key and isinstance(record, EventRecord) and record.event == "undone":
                plan.undone.add(key)
            yield transaction, record, True


def _quotes_older(transaction: Transaction, record: Record, before: str, has_past: bool) -> bool:
    if record.approval == "reported":
        denial = find_approval(transaction, record.approval_id or "")
        if denial and denial.answer and denial.answer.time < before:
            return True
    if not has_past:
        return False
    if isinstance(record, EventRecord) and record.event in _LOOKING_BACK:
        return True
    if record.id is None:
        return False
    if lookup.records_of_call(transaction, record.id)[0].time < before:
        return True
    if not isinstance(record, DecisionRecord):
        return False
    given = (payload_of(transaction, record) or {}).get("policy_input") or {}
    return any(call["time"] < before for call in given.get("session", {}).get("history", ()))


def _note_place(transaction: Transaction, record: Record, plan: Plan) -> None:
    if isinstance(record, DecisionRecord) and record.started:
        names = names_in(transaction, record)
        plan.places.add((names["workspace"], names["principal"], names["session_id"]))


def _count(transaction: Transaction, record: Record, plan: Plan) -> None:
    if not isinstance(record, DecisionRecord):
        return
    earlier = "SELECT 1 FROM records WHERE id = ? AND seq < ?"
    plan.calls += not transaction.first(earlier, record.id, record.seq)
    plan.unfinished += record.started and not lookup.outcome_of(transaction, record.id)
    if record.approval == "requested":
        plan.approvals += approval_of(transaction, record).status in ("pending", "approved")
