"""What the approvals page reads from the log. Every lookup uses an index."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from twogate.config.settings import Profile
from twogate.masking import MASK
from twogate.model import JsonObject
from twogate.state import State, approvals
from twogate_audit.log.records import Record, session_key, timestamp
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

LISTED = 25
_STEPS = 5
_PENDING = """
    SELECT seq, approval_id, session, expires FROM records AS asked WHERE expires > ?
    AND EXISTS (SELECT 1 FROM payloads WHERE payloads.seq = asked.seq)
    AND NOT EXISTS (
        SELECT 1 FROM records
        WHERE approval_id = asked.approval_id
        AND approval IN ('approved', 'denied', 'withdrawn', 'superseded')
    )
"""
_NEWS = """
    SELECT seq, approval_id, session, expires, approval, type FROM records WHERE seq > ?
    ORDER BY seq
"""
_MOST_NEWS = 5000


@dataclass(frozen=True, order=True)
class Waiting:
    seq: int
    id: str
    session: str

    @property
    def principal(self) -> str:
        return self.session.partition("\n")[2]


class Queue:
    """The pending approvals. Every open inbox polls, so a look reads only what is new."""

    def __init__(self, state: State) -> None:
        self._state, self._lock = state, threading.Lock()
        self._pending: dict[str, tuple[Waiting, str]] = {}
        self._read_to: int | None = None

    def waiting(self) -> list[Waiting]:
        """Oldest first, without reading what they hold."""
        with self._lock:
            now = timestamp(time.time())
            with self._state.reading() as transaction:
                (last,) = transaction.first("SELECT max(seq) FROM records") or (None,)
                if last is not None and not self._follow(transaction, last):
                    self._pending = {
                        name: (Waiting(seq, name, session), expires)
                        for seq, name, session, expires in transaction.rows(_PENDING, now)
                    }
                self._read_to = last
            self._pending = {name: one for name, one in self._pending.items() if one[1] > now}
            return sorted(one for one, _ in self._pending.values())

    def _follow(self, transaction: Transaction, last: int) -> bool:
        """False if it is better to start afresh."""
        if self._read_to is None or last - self._read_to > _MOST_NEWS:
            return False
        for seq, name, session, expires, step, kind in list(transaction.rows(_NEWS, self._read_to)):
            if kind == "erasure":
                return False
            if expires:
                self._pending[name] = Waiting(seq, name, session), expires
            elif step in ("approved", "denied", "withdrawn", "superseded"):
                self._pending.pop(name, None)
        return True


def listed(pending: list[Waiting]) -> list[Waiting]:
    """Principals and their sessions take turns, so that one's flood buries no other's call."""
    by_session = _in_turns(pending, lambda one: one.session)
    return sorted(_in_turns(by_session, lambda one: one.principal)[:LISTED])


def _in_turns(pending: list[Waiting], owner: Callable[[Waiting], str]) -> list[Waiting]:
    seen: Counter[str] = Counter()

    def turn(one: Waiting) -> int:
        seen[owner(one)] += 1
        return seen[owner(one)]

    return sorted(pending, key=turn)


def progress(state: State, approval_id: str) -> str:
    with state.reading() as transaction:
        found = approvals.find(transaction, approval_id)
        return _progress(transaction, found) if found else ""


def _progress(transaction: Transaction, approval: approvals.Approval) -> str:
    """Differs whenever the live parts of the approval's page do."""
    return f"{approval.status} {approval.spent} {len(approvals.sessions_of(transaction, approval))}"


def details(state: State, approval_id: str) -> JsonObject | None:
    """`approvals.describe`, and what else a page tells of the approval."""
    with state.reading() as transaction:
        if (found := approvals.find(transaction, approval_id)) is None:
            return None
        # First, so that a change in between shows at the next look.
        progress = _progress(transaction, found)
        described = approvals.describe(transaction, found)
        payload = query.payload(transaction, found.request) or {}
    request, diff = found.request, described["diff"] or ""
    usual = (payload.get("policy_input") or {}).get("isolation", {}).get("profile")
    return described | {
        "request": request,
        "answer": found.answer,
        "ending": found.ending,
        "spent": found.spent,
        "progress": progress,
        "erased": found.erased,
        "agent": payload.get("names", {}).get("agent", request.get("agent")),
        "context": payload.get("context"),
        "widened_from": usual if request["profile"] not in (usual, None) else None,
        "masked": bool(request.get("masked") or MASK.search(diff)),
        "seconds_left": datetime.fromisoformat(request["expires"]).timestamp() - time.time(),
    }


def last_steps(state: State, request: Record) -> list[JsonObject]:
    """The calls of the session before this one, oldest first."""
    where = "session = ? AND seq < ? AND type = 'decision' ORDER BY seq DESC LIMIT ?"
    session = session_key(request["principal"], request["session_id"])
    with state.reading() as transaction:
        # A call that waited has two decisions.
        decisions = query.select(transaction, where, session, request["seq"], 2 * _STEPS)
    calls = list(dict.fromkeys(record["id"] for record in decisions))[:_STEPS]
    return [
        {**story, "arguments": (story["records"][0]["payload"] or {}).get("arguments")}
        for call in reversed(calls)
        for story in state.stories(call)
    ]


def grants(profile: Profile) -> Iterator[str]:
    yield "writes the workspace" if profile.writes_workspace else "only reads the workspace"
    if profile.host_network:
        yield "has the host's whole network"
    elif profile.is_offline:
        yield "has no network"
    hosts = ["any host" if rule.host == "*" else rule.host for rule in profile.network]
    for verb, given in (
        ("reaches", hosts),
        ("also reads", profile.read),
        ("also writes", profile.write),
        ("listens on", profile.listen),
        ("uses the sockets", profile.sockets),
        ("sees the variables", profile.env),
    ):
        if given:
            yield f"{verb} {', '.join(map(str, given))}"
