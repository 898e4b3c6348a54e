"""Listing the calls of a selection from the records alone, and following them as they change."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from twogate_audit.log.record_types import Record, parse_record
from twogate_audit.read import lookup
from twogate_audit.read.calls import (
    NOT_STARTED,
    RUNNING,
    UNRESOLVED,
    Call,
    call_from,
    find_call,
    with_names,
)
from twogate_audit.read.selection import Selection
from twogate_audit.read.sessions import keys_named
from twogate_audit.stores.store import Store

_PAGE = 500
# All the records of each call that begins on the page.
_PAGE_OF_CALLS = """
    SELECT firsts.seq, own.seq, own.body FROM (
        SELECT seq, id FROM records
        WHERE {within} seq >= ? AND seq < ? AND type = 'decision'
        AND seq = (SELECT min(seq) FROM records AS same WHERE same.id = records.id)
        ORDER BY seq {order} LIMIT {size}
    ) AS firsts JOIN records AS own ON own.id = firsts.id
"""
_by_seq = attrgetter("seq")
_MAY_CHANGE = (RUNNING, NOT_STARTED, UNRESOLVED, "approval_pending")


def list_calls(
    store: Store,
    selection: Selection | None = None,
    *,
    after: int = -1,
    before: int | None = None,
    newest_first: bool = False,
) -> Iterator[Call]:
    """Yield each selected call whose `seq` lies between `after` and `before`.

    Calls that begin meanwhile are left out. No transaction stays open while the caller reads.
    """
    selection = selection or Selection()
    with store.reading() as transaction:
        span = selection.seq_range(transaction, after, before)
        wanted = selection.session_id
        keys: list[str | None] = [None] if wanted is None else [*keys_named(transaction, wanted)]
    size = max(_PAGE // max(len(keys), 1), 1)
    streams = [_paged(store, selection, span, key, size, newest_first) for key in keys]
    yield from heapq.merge(*streams, key=_by_seq, reverse=newest_first)


def _paged(
    store: Store,
    selection: Selection,
    span: range,
    session: str | None,
    size: int,
    newest_first: bool,
) -> Iterator[Call]:
    within, values = ("", ()) if session is None else ("session = ? AND", (session,))
    sql = _PAGE_OF_CALLS.format(within=within, order="DESC" if newest_first else "", size=size)
    any_status = replace(selection, status=None)
    while span:
        page: dict[int, list[Record]] = {}
        with store.reading() as transaction:
            for first, seq, body in transaction.rows(sql, *values, span.start, span.stop):
                page.setdefault(first, []).append(parse_record(seq, body))
            found = [
                with_names(transaction, call)
                for first in sorted(page, reverse=newest_first)
                if (call := call_from(transaction, sorted(page[first], key=_by_seq)))
                and (any_status if call.is_open else selection).selects(call)
            ]
        for call in found:
            if not call.is_open:
                yield call
            # It is read again after asking whether it runs, as it may have ended in between.
            elif (now := find_call(store, call.id)) and selection.selects(now):
                yield now
        if len(page) < size:
            return
        span = range(span.start, min(page)) if newest_first else range(max(page) + 1, span.stop)


def sample(calls: Iterable[Call], size: int, seed: str) -> list[Call]:
    """Return the calls with the least SHA-256 of seed, newline and id, oldest first.

    A hash, unlike `random`, draws alike everywhere, and a reviewer can redo it with other tools.
    """

    def lot(call: Call) -> bytes:
        return sha256(f"{seed}\n{call.id}".encode(errors="surrogatepass")).digest()

    return sorted(heapq.nsmallest(size, calls, key=lot), key=_by_seq)


class _Seen(NamedTuple):
    status: str
    approver: str | None
    last_seq: int
    reported: bool


class Follower:
    """Reports the selected calls, and then their later states, even if those are not selected."""

    def __init__(self, store: Store, selection: Selection, *, with_past: bool) -> None:
        self._store, self._selection, self._with_past = store, selection, with_past
        self._seen: dict[str, _Seen] = {}
        self._next = self._size()

    def news(self) -> Iterator[Call]:
        """Yield each call that has begun or changed since this was last asked."""
        if self._with_past:
            self._with_past = False
            # A running call is watched in any case, as its status is yet to come.
            wider = replace(self._selection, status=None)
            for past in list_calls(self._store, wider, before=self._next):
                yield from self._if_new(past)
        size = self._size()
        while self._next < size:
            start, self._next = self._next, min(self._next + _PAGE, size)
            with self._store.reading() as transaction:
                touched = "SELECT id FROM records WHERE seq >= ? AND seq < ? ORDER BY seq"
                rows = list(transaction.rows(touched, start, self._next))
            for call_id in dict.fromkeys(call_id for (call_id,) in rows if call_id):
                yield from self._if_new(find_call(self._store, call_id))
        for call_id, seen in list(self._seen.items()):
            if seen.status == RUNNING:  # a gateway that dies leaves no record of it
                yield from self._if_new(find_call(self._store, call_id))
            elif seen.status not in _MAY_CHANGE and seen.last_seq < self._next:
                del self._seen[call_id]

    def _if_new(self, call: Call | None) -> Iterator[Call]:
        """Note the call's state, and yield the call if that state is to be reported."""
        if call is None:
            return
        was = self._seen.pop(call.id, None)
        reported = self._selection.selects(call) or bool(was and was.reported)
        now = _Seen(call.status, call.names.get("approver"), call.records[-1].seq, reported)
        may_return = now.status in _MAY_CHANGE or now.last_seq >= self._next
        if now.status == RUNNING or (reported and may_return):
            self._seen[call.id] = now
        if reported and not (was and was.reported and was[:2] == now[:2]):
            yield call

    def _size(self) -> int:
        with self._store.reading() as transaction:
            return lookup.log_size(transaction)
