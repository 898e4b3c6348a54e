"""How records become a session, and finding sessions by their id."""

from collections.abc import Iterator

import msgspec

from twogate_audit.log import records
from twogate_audit.log.record_types import DecisionRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import names_in
from twogate_audit.stores.store import Transaction


class Session(msgspec.Struct, frozen=True):
    """The records that share a principal and a session id. Its names are spelled out."""

    key: str
    """The two labels as one value, which is what the log's index holds."""
    id: str
    principal: str
    workspace: str
    """That of its latest call. One id may have been used in several."""
    agent: str | None
    """The agent that began it."""
    first_time: str
    last_time: str
    last_seq: int


def read_session(transaction: Transaction, key: str) -> Session | None:
    """Return the session with this key, if the log has a record of it."""
    if (last := lookup.latest(transaction, Record, "session = ?", key)) is None:
        return None
    (first,) = lookup.records_of_session(transaction, key, limit=1)
    decision = lookup.latest(transaction, Record, "session = ? AND type = 'decision'", key)
    names = names_in(transaction, decision or last)
    return Session(
        key,
        names["session_id"],
        names["principal"],
        names.get("workspace", ""),
        names_in(transaction, first).get("agent") or names.get("agent") or None,
        first.time,
        last.time,
        last.seq,
    )


def session_keys(
    transaction: Transaction, session_id: str | None = None, principal: str | None = None
) -> Iterator[str]:
    """Yield the key of each session with these names, spelled out. None stands for any."""
    prefix = "" if session_id is None else records.session_key("", records.label(session_id))
    suffix = "" if principal is None else records.session_key(records.label(principal), "")
    return (key for key in _keys_from(transaction, prefix) if key.endswith(suffix))


def keys_named(transaction: Transaction, session_id: str) -> list[str]:
    """Return the key of each session with this id, which may be spelled out or be its digest."""
    prefixes = (records.session_key("", held) for held in records.possible_labels(session_id))
    return [key for prefix in prefixes for key in _keys_from(transaction, prefix)]


def _keys_from(transaction: Transaction, prefix: str) -> Iterator[str]:
    following = "SELECT min(session) FROM records WHERE session > ?"
    (key,) = transaction.first(following, prefix) or (None,)
    while key is not None and key.startswith(prefix):
        yield key
        (key,) = transaction.first(following, key) or (None,)


def latest_decisions(
    transaction: Transaction, key: str, limit: int, before: int = 2**62
) -> list[DecisionRecord]:
    """Return a session's last decisions below the position `before`, newest first."""
    where = "session = ? AND seq < ? AND type = 'decision' ORDER BY seq DESC LIMIT ?"
    return lookup.select(transaction, DecisionRecord, where, key, before, limit)
