"""Following the log, to report calls as they begin and change."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from twogate_audit.read import lookup
from twogate_audit.read.calls import NOT_STARTED, RUNNING, UNRESOLVED, Call, IsRunning, find_call
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store

_PAGE = 500
_MAY_CHANGE = (RUNNING, NOT_STARTED, UNRESOLVED, "approval_pending")


class _Seen(NamedTuple):
    status: str
    approver: str | None
    last_seq: int
    reported: bool


class Follower:
    """Reports the selected calls, and then their later states, even if those are not selected."""

    def __init__(
        self, store: Store, is_running: IsRunning, selection: Selection, *, with_past: bool
    ) -> None:
        self._store, self._is_running, self._selection = store, is_running, selection
        self._with_past = with_past
        self._seen: dict[str, _Seen] = {}
        self._next = self._size()

    def news(self) -> Iterator[Call]:
        """Yield each call that has begun or changed since this was last asked."""
        if self._with_past:
            self._with_past = False
            # A running call is watched in any case, as its status is yet to come.
            wider = replace(self._selection, status=None)
            for past in list_calls(self._store, self._is_running, wider, before=self._next):
                yield from self._if_new(past)
        size = self._size()
        while self._next < size:
            start, self._next = self._next, min(self._next + _PAGE, size)
            with self._store.reading() as transaction:
                touched = "SELECT id FROM records WHERE seq >= ? AND seq < ? ORDER BY seq"
                rows = list(transaction.rows(touched, start, self._next))
            for call_id in dict.fromkeys(call_id for (call_id,) in rows if call_id):
                yield from self._if_new(find_call(self._store, call_id, self._is_running))
        for call_id, seen in list(self._seen.items()):
            if seen.status == RUNNING:  # a gateway that dies leaves no record of it
                yield from self._if_new(find_call(self._store, call_id, self._is_running))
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
