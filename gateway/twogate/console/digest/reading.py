"""From a short run of records to what they change."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from twogate_audit.errors import IntegrityError
from twogate_audit.log import records
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:.*Z")
_FIRST_OF_CALL = "(SELECT min(seq) FROM records AS same WHERE same.id = records.id)"
_RUN = f"SELECT seq, body, {_FIRST_OF_CALL} FROM records WHERE seq >= ? AND seq < ? ORDER BY seq"


class Change(NamedTuple):
    """A call's summary as it was counted, if it was, and as it is now."""

    old: Record | None
    new: Record


class Answer(NamedTuple):
    requested: str
    answer: str
    waited: float
    approver: str
    calls: list[int]
    """Where each call begins that the approval holds."""


@dataclass
class Activity:
    """A session's part in a run."""

    earlier: int | None
    """Its last record before the run."""
    first: int
    last: int = 0


@dataclass
class Batch:
    changes: list[Change] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    """When each approval was asked for."""
    answers: list[Answer] = field(default_factory=list)
    sessions: dict[str, Activity] = field(default_factory=dict)


def read(
    transaction: Transaction,
    run: range,
    counted_running: Container[str],
    is_running: Callable[[str], bool],
) -> Batch:
    batch = Batch()
    calls: dict[str, tuple[int, list[Record]]] = {}
    rows = list(transaction.rows(_RUN, run.start, run.stop))
    if missing := set(run).difference(row[0] for row in rows):
        raise IntegrityError(f"record {min(missing)} is missing")
    for seq, body, first in rows:
        record = records.parse_record(seq, body)
        if record["seq"] != seq:
            raise IntegrityError(f"record {seq} is out of place")
        if not (_TIME.fullmatch(record["time"]) and datetime.fromisoformat(record["time"])):
            raise IntegrityError(f"record {seq} has no valid time")
        if first is not None:
            calls.setdefault(record["id"], (first, []))[1].append(record)
        if "session_id" in record:
            _note_activity(transaction, batch, record)
        if record.get("approval") == "requested":
            batch.requests.append(record["time"])
        elif record.get("approval") in ("approved", "denied") and "approval_id" in record:
            batch.answers.append(_answer(transaction, record))
    for call, (first, new) in calls.items():
        earlier = "id = ? AND seq + 0 < ? ORDER BY seq"
        known = query.select(transaction, earlier, call, run.start) if first < run.start else []
        if (known or new)[0]["type"] == "decision":
            old = _summary(transaction, known, counted_running.__contains__) if known else None
            batch.changes.append(Change(old, _summary(transaction, known + new, is_running)))
    return batch


def calls_touched(transaction: Transaction, since: int) -> set[int]:
    """Where each call begins that the records from this one on may have changed."""
    firsts = f"SELECT {_FIRST_OF_CALL} FROM records WHERE"
    rows = transaction.rows(
        f"{firsts} seq >= ? UNION"
        f" {firsts} approval_id IN (SELECT approval_id FROM records WHERE seq >= ?)",
        since,
        since,
    )
    return {first for (first,) in rows if first is not None}


def session_of(record: Record) -> str:
    return records.session_key(record["principal"], record["session_id"])


def _summary(
    transaction: Transaction, own: list[Record], is_running: Callable[[str], bool]
) -> Record:
    call, _ = query.as_held(transaction, own)
    call["status"] = call["status"] or query.open_status(own, is_running(call["id"]))
    return call


def _note_activity(transaction: Transaction, batch: Batch, record: Record) -> None:
    key, seq = session_of(record), record["seq"]
    if key not in batch.sessions:
        before = "SELECT max(seq) FROM records WHERE session = ? AND seq < ?"
        (earlier,) = transaction.first(before, key, seq) or (None,)
        batch.sessions[key] = Activity(earlier, seq)
    batch.sessions[key].last = seq


def _answer(transaction: Transaction, record: Record) -> Answer:
    approval = record["approval_id"]
    request = query.latest(transaction, "approval_id = ? AND approval = 'requested'", approval)
    if request is None:
        raise IntegrityError(f"record {record['seq']} answers a request that is missing")
    held = transaction.rows(f"SELECT {_FIRST_OF_CALL} FROM records WHERE approval_id = ?", approval)
    waited = datetime.fromisoformat(record["time"]) - datetime.fromisoformat(request["time"])
    return Answer(
        request["time"],
        record["approval"],
        max(waited.total_seconds(), 0),
        record["approver"],
        [first for (first,) in held if first is not None],
    )
