"""Finding sessions in the log."""

from collections.abc import Callable
from dataclasses import dataclass

from twogate.errors import UsageError
from twogate.model import Caller, Principal
from twogate_audit.log.records import label
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

NEWEST = "last"


@dataclass(frozen=True)
class Session:
    key: str
    """Its value in the log's `session` index."""
    id: str
    principal: str
    workspace: str

    @property
    def caller(self) -> Caller:
        return Caller(Principal(self.principal), self.id)


def with_key(transaction: Transaction, key: str) -> Session | None:
    record = query.latest(transaction, "session = ? AND type = 'decision'", key)
    if not (record := record or query.latest(transaction, "session = ?", key)):
        return None
    names = query.names(transaction, {"call_id": "", "tool": "", "workspace": "", **record})
    return Session(key, names["session_id"], names["principal"], names["workspace"])


def with_id(
    transaction: Transaction, session_id: str | None, principal: str | None = None
) -> list[Session]:
    """None stands for any."""
    keys = query.sessions(transaction, session_id)
    own = (key for key in keys if principal is None or key.endswith(f"\n{label(principal)}"))
    return [session for key in own if (session := with_key(transaction, key))]


def find(transaction: Transaction, session_id: str, principal: str | None = None) -> Session:
    """The one session with this id."""
    if session := only(with_id(transaction, session_id, principal)):
        return session
    whose = "" if principal is None else f" of {principal!r}"
    raise UsageError(
        f"no session{whose} has the id {session_id!r}; see `twogate session list --all`"
    )


def newest(
    transaction: Transaction, among: list[Session], is_here: Callable[[str], bool]
) -> Session | None:
    """The one that made the latest call in a workspace that passes the test."""
    by_key = {session.key: session for session in among}
    latest = "SELECT max(seq) FROM records WHERE session = ? AND type = 'decision'"
    ends = {key: (transaction.first(latest, key) or [None])[0] or -1 for key in by_key}
    found, best = next((each for each in among if is_here(each.workspace)), None), -1
    # One id may have been used in several projects, so a session's last call does not settle it.
    for key in sorted(ends, key=lambda key: -ends[key]):
        if ends[key] <= best:
            break
        calls = "session = ? AND type = 'decision' AND seq > ? ORDER BY seq DESC"
        for record in query.select(transaction, calls, key, best):
            if is_here(query.names(transaction, record)["workspace"]):
                found, best = by_key[key], record["seq"]
                break
    return found


def only(found: list[Session], option: str = "--principal") -> Session | None:
    if len(found) > 1:
        principals = ", ".join(repr(session.principal) for session in found)
        raise UsageError(
            f"several principals have a session {found[0].id!r}: {principals}. "
            f"Name one with {option}"
        )
    return found[0] if found else None
