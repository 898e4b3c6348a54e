"""Finding the session that a person or a request names."""

from collections.abc import Callable

from twogate.errors import UsageError
from twogate_audit.log.record_types import DecisionRecord
from twogate_audit.read import lookup
from twogate_audit.read.payloads import names_in
from twogate_audit.read.sessions import Session, read_session, session_keys
from twogate_audit.stores.store import Transaction

NEWEST = "last"
"""The word that names the newest session, unless a session has it as its id."""


def with_id(
    transaction: Transaction, session_id: str | None, principal: str | None = None
) -> list[Session]:
    """Return the sessions with this id and principal. None stands for any."""
    keys = session_keys(transaction, session_id, principal)
    return [session for key in keys if (session := read_session(transaction, key))]


def find(transaction: Transaction, session_id: str, principal: str | None = None) -> Session:
    """Return the session with this id. Raises `UsageError` unless there is exactly one."""
    if session := only(with_id(transaction, session_id, principal)):
        return session
    whose = "" if principal is None else f" of {principal!r}"
    raise UsageError(
        f"no session{whose} has the id {session_id!r}; see `twogate session list --all`"
    )


def newest(
    transaction: Transaction, among: list[Session], is_here: Callable[[str], bool]
) -> Session | None:
    """Return the session that made the latest call in a workspace that `is_here`."""
    found, best = next((each for each in among if is_here(each.workspace)), None), -1
    # One id may have been used in several projects, so a session's last call does not settle it.
    for session in sorted(among, key=lambda each: -each.last_seq):
        if session.last_seq <= best:
            break
        later = "session = ? AND type = 'decision' AND seq > ? ORDER BY seq DESC"
        for record in lookup.select(transaction, DecisionRecord, later, session.key, best):
            if is_here(names_in(transaction, record)["workspace"]):
                found, best = session, record.seq
                break
    return found


def only(found: list[Session], option: str = "--principal") -> Session | None:
    """Return the one session, if any. For several, raises `UsageError` that names the option."""
    if len(found) > 1:
        principals = ", ".join(repr(session.principal) for session in found)
        raise UsageError(
            f"several principals have a session {found[0].id!r}: {principals}. "
            f"Name one with {option}"
        )
    return found[0] if found else None
