"""What a session's page shows: what stands out in the whole of it, and one stretch of its calls."""

import functools
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TypeVar

from twogate.formats.text import shorten
from twogate.model import JsonObject
from twogate.sessions import account
from twogate.sessions.history import History, Reading, one_call
from twogate.sessions.outline import Outline
from twogate.state import approvals
from twogate_audit.log.records import timestamp

T = TypeVar("T")

PAGE = 100
_MOST_LISTED = 10
_MOST_FILES = 200


def session_facts(outline: Outline, reading: Reading, start: int | None) -> JsonObject:
    """`start` counts calls from 1. Without it, the stretch is the latest."""

    @functools.cache
    def told(call_id: str) -> JsonObject:
        with reading() as transaction:  # one for each, since a payload can be huge
            call = one_call(transaction, call_id, outline.unresolved)
            described, cause = account.describe(call), account.cause(call)
            message = call.status in account.GATES and cause["message"]
            return described | {
                "message": shorten(message, 300) if message else None,
                "rules": cause["rules"],
                "changes": call.changes,
                "waived": call.decision.get("started")
                and call.decision.get("mode") == "observe"
                and described["decision"] != "allow",
                "bare": call.may_have_run and not (call.outcome or call.decision).get("enforced"),
            }

    total = len(outline.starts)
    first = max(1, total - PAGE + 1) if start is None or start > total else start
    with reading() as transaction:
        by_seq = "SELECT id FROM records WHERE seq = ?"
        starts = outline.starts[first - 1 : first - 1 + PAGE]
        rows = [transaction.first(by_seq, seq) for seq in starts]
        events = [*outline.latest_undos, *filter(None, [outline.latest_check])]
        happened = account.account(History(transaction, events, []))
    turns = groupby((told(row[0]) for row in rows if row), lambda call: call["turn"])
    pending = _pending(outline, reading)
    return {
        "began": outline.began,
        "last_active": outline.last_active,
        "agent": outline.agent,
        "tally": {key: getattr(outline.tally, key) for key in ("tokens", "compactions")}
        | {"turns": outline.tally.turns()},
        "labels": sorted(outline.tally.labels),
        "stretch": {"first": first, "last": first + len(rows) - 1, "total": total, "size": PAGE},
        "turns": [(turn, list(calls)) for turn, calls in turns],
        "unresolved": _latest(list(outline.unresolved), told),
        "running": _latest(list(outline.running), told),
        "pending": _latest(pending, lambda each: told(each[1]) | {"approval_id": each[0]}),
        "denials": {
            gate: {"count": outline.denied[gate], "latest": [told(call) for call in calls]}
            for gate, calls in outline.latest_denials.items()
            if calls
        },
        "files": _files([told(call) for call in outline.latest_writers], outline.writers),
        "undos": {"count": outline.undos, "latest": happened["undos"]},
        "check": next(iter(happened["checks"]), None),
    }


def _latest(items: Sequence[T], tell: Callable[[T], JsonObject]) -> JsonObject:
    return {"count": len(items), "latest": [tell(item) for item in items[-_MOST_LISTED:]]}


def _pending(outline: Outline, reading: Reading) -> list[tuple[str, str]]:
    """Each approval's id, and its call's."""
    now, found = timestamp(time.time()), []
    for name in (name for name, expires in outline.unanswered.items() if expires > now):
        with reading() as transaction:
            approval = approvals.find(transaction, name)
        if approval and approval.status == "pending":
            found.append((name, approval.request["id"]))
    return found


def _files(writers: list[JsonObject], count: int) -> JsonObject:
    paths: dict[str, list[tuple[str, JsonObject]]] = {}
    for call in writers:
        for each in call["changes"]:
            paths.setdefault(each["path"], []).append((each["change"], call))
    listed = sorted(paths.items())[:_MOST_FILES]
    changes = sum(call["changed"] for call in writers)
    return {
        "paths": listed,
        "unlisted": changes - sum(len(own) for _, own in listed),
        "writers": count,
        "read": len(writers),
    }
