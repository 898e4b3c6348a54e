"""The list of sessions, and a session's page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Generic, TypeVar

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from twogate.console.access import Auditor
from twogate.console.render import page
from twogate.entrances.http.access import TheGateway
from twogate.model import JsonObject
from twogate.state import State
from twogate.state.history import COMPLETION_CHECKED, UNDONE, Payloads
from twogate.views import session as view
from twogate.views.session import Step
from twogate_audit.read import lookup
from twogate_audit.read.approvals import pending_approvals
from twogate_audit.read.selection import matches_name
from twogate_audit.read.sessions import Session, keys_named, read_session
from twogate_audit.summary.reader import Summary

router = APIRouter()

T = TypeVar("T")
Number = Annotated[int | None, Query(ge=1, lt=2**63)]

_SESSIONS_A_PAGE, _CALLS_A_PAGE = 50, 100
_MOST_OPEN, _MOST_DENIALS, _MOST_UNDOS, _MOST_WRITERS, _MOST_FILES = 10, 5, 5, 100, 200
_NOTABLE = ("permission_denied", "sandbox_denied", "unresolved", "running")


@dataclass(frozen=True)
class _Latest(Generic[T]):
    """How many there are of something, and the latest few."""

    count: int
    latest: list[T]


@router.get("/sessions")
def listing(request: Request, _: Auditor, gateway: TheGateway, before: Number = None) -> Response:
    with gateway.state.summary() as summary:
        found = summary.sessions(_SESSIONS_A_PAGE + 1, before)
        # A call keeps the status `approval_pending` after its answer, so approvals are counted.
        pending = Counter(each.session for each in pending_approvals(summary.transaction))
        rows = []
        for session in found[:_SESSIONS_A_PAGE]:
            statuses = summary.session_statuses(session.key)
            notable = {status: statuses[status] for status in _NOTABLE}
            notable["approval_pending"] = pending[session.key]
            rows.append((session, _address_of(session), statuses.total(), notable))
        total = summary.session_count()
    return page(
        request,
        "sessions.html",
        summary=summary,
        rows=rows,
        total=total,
        is_first=before is None,
        older=found[-2].last_seq if len(found) > _SESSIONS_A_PAGE else None,
    )


@router.get("/sessions/one")
def one(
    request: Request,
    _: Auditor,
    gateway: TheGateway,
    session_id: Annotated[str, Query(alias="id")] = "",
    principal: str = "",
    start: Number = None,
) -> Response:
    state = gateway.state
    # An id is often pasted with a space or a line end, but may also really have one.
    found = _find(state, session_id, principal) or _find(state, session_id.strip(), principal)
    if len(found) != 1:
        return page(
            request,
            "session_choice.html",
            200 if found else 404,
            choices=[(session, _address_of(session)) for session in found[:_SESSIONS_A_PAGE]],
            more=len(found) > _SESSIONS_A_PAGE,
            wanted=session_id,
            principal=principal,
        )
    (session,) = found
    with state.summary() as summary:
        tally = state.tallies.of(summary.transaction, session.key)
        facts = _SessionPage(summary, session.key).facts(start)
    return page(
        request,
        "session.html",
        session=session,
        key=_address_of(session),
        summary=summary,
        tally=tally,
        **facts,
    )


class _SessionPage:
    """Reads what stands out in a whole session, and one page of its calls."""

    def __init__(self, summary: Summary, key: str) -> None:
        self._summary, self._key = summary, key
        self._transaction = summary.transaction
        self._steps: dict[int, Step | None] = {}

    def facts(self, start: int | None) -> JsonObject:
        """`start` counts calls from 1. Without it, the page is the last."""
        denials = {
            gate: self._with_status(status, _MOST_DENIALS)
            for status, gate in view.GATE_OF_STATUS.items()
        }
        return {
            "unresolved": self._with_status("unresolved", _MOST_OPEN),
            "running": self._with_status("running", _MOST_OPEN),
            "pending": self._pending(),
            "denials": {gate: denied for gate, denied in denials.items() if denied.count},
            **self._timeline(start),
            **self._files(),
            **self._events(),
        }

    def _timeline(self, start: int | None) -> JsonObject:
        seqs = self._summary.session_calls(self._key)
        if start is None or start > len(seqs):
            start = max(1, len(seqs) - _CALLS_A_PAGE + 1)
        shown = seqs[start - 1 : start - 1 + _CALLS_A_PAGE]
        return {
            "turns": view.by_turn(self._steps_at(shown)),
            "numbers": range(start, start + len(shown)),
            "total": len(seqs),
            "page_size": _CALLS_A_PAGE,
        }

    def _files(self) -> JsonObject:
        writers = self._latest(self._summary.session_calls(self._key, writers=True), _MOST_WRITERS)
        files = view.changes_by_file(writers.latest)[:_MOST_FILES]
        changed = sum(step.changed or 0 for step in writers.latest)
        unlisted = changed - sum(len(changes) for _, changes in files)
        return {"writers": writers, "files": files, "unlisted": unlisted}

    def _events(self) -> JsonObject:
        payloads = Payloads(self._transaction)
        undos = lookup.events_of_session(self._transaction, self._key, UNDONE)
        checks = lookup.events_of_session(self._transaction, self._key, COMPLETION_CHECKED)
        latest = [view.undo_of(undo, payloads) for undo in undos[-_MOST_UNDOS:]]
        return {
            "undos": _Latest(len(undos), latest),
            "check": view.check_of(checks[-1], payloads) if checks else None,
        }

    def _pending(self) -> _Latest[Step]:
        own = [each for each in pending_approvals(self._transaction) if each.session == self._key]
        # A call that was decided again may have asked with a later record than its first.
        asking = (lookup.record_at(self._transaction, each.seq) for each in own[-_MOST_OPEN:])
        seqs = [lookup.records_of_call(self._transaction, one.id or "")[0].seq for one in asking]
        return _Latest(len(own), self._steps_at(seqs))

    def _with_status(self, status: str, most: int) -> _Latest[Step]:
        return self._latest(self._summary.session_calls(self._key, status), most)

    def _latest(self, seqs: Sequence[int], most: int) -> _Latest[Step]:
        return _Latest(len(seqs), self._steps_at(seqs[-most:]))

    def _steps_at(self, seqs: Sequence[int]) -> list[Step]:
        for seq in set(seqs).difference(self._steps):
            call = self._summary.call_at(seq)
            # Payloads can be huge, so each call's are dropped before the next are read.
            self._steps[seq] = view.step_of(call, Payloads(self._transaction)) if call else None
        return [step for seq in seqs if (step := self._steps[seq])]


def _find(state: State, session_id: str, principal: str) -> list[Session]:
    """Each name may be spelled out, or be the digest that stands for it in the records."""
    with state.reading() as transaction:
        keys = keys_named(transaction, session_id)
        own = (key for key in keys if matches_name(principal or None, key.partition("\n")[2]))
        found = (read_session(transaction, key) for key in islice(own, _SESSIONS_A_PAGE + 1))
        return list(filter(None, found))


def _address_of(session: Session) -> dict[str, str]:
    """Return the query for a link. It has the records' labels, which are short and never erased."""
    session_id, _, principal = session.key.partition("\n")
    return {"id": session_id, "principal": principal}
