"""Calls as they begin and change."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store

_PAGE = 500
_MAY_CHANGE = ("running", "not_started", "unresolved", "approval_pending")


class _Seen(NamedTuple):
    status: str
    approver: str | None
    last_seq: int
    told: bool


class Follower:
    """Once a call was told, so are its later states, whether or not the selection admits them."""

    def __init__(
        self,
        store: Store,
        is_running: Callable[[str], bool],
        selection: Selection,
        *,
        with_past: bool,
    ) -> None:
        self._store, self._is_running, self._selection = store, is_running, selection
        self._with_past = with_past
        self._seen: dict[str, _Seen] = {}
        self._next = self._size()

    def news(self) -> Iterator[Record]:
        """The summary of each call that has begun or changed since this was last asked."""
        if self._with_past:
            self._with_past = False
            # A running call is watched in any case, as its status is yet to come.
            wider = replace(self._selection, status=None)
            for past in query.calls(self._store, self._is_running, -1, wider, before=self._next):
                yield from self._noted(past, self._selection.admits(past))
        size = self._size()
        while self._next < size:
            start, self._next = self._next, min(self._next + _PAGE, size)
            with self._store.reading() as transaction:
                touched = "SELECT id FROM records WHERE seq >= ? AND seq < ? ORDER BY seq"
                rows = list(transaction.rows(touched, start, self._next))
            for call in dict.fromkeys(call for (call,) in rows if call):
                yield from self._looked_at(call)
        for call, seen in list(self._seen.items()):
            if seen.status == "running":  # a gateway that dies leaves no record of it
                yield from self._looked_at(call)
            elif seen.status not in _MAY_CHANGE and seen.last_seq < self._next:
                del self._seen[call]

    def _looked_at(self, call: str) -> Iterator[Record]:
        admitted = query.summary(self._store, call, self._is_running, self._selection)
        if found := admitted or query.summary(self._store, call, self._is_running):
            yield from self._noted(found, self._selection.admits(found) or admitted is not None)

    def _noted(self, call: Record, admitted: bool) -> Iterator[Record]:
        was = self._seen.pop(call["id"], None)
        told = admitted or bool(was and was.told)
        now = _Seen(call["status"], call["approver"], call["last_seq"], told)
        may_return = now.status in _MAY_CHANGE or now.last_seq >= self._next
        if now.status == "running" or (told and may_return):
            self._seen[call["id"]] = now
        if told and not (was and was.told and was[:2] == now[:2]):
            yield call

    def _size(self) -> int:
        with self._store.reading() as transaction:
            return Selection().seq_range(transaction).stop
