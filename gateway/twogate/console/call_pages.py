"""A page of calls, at a cost that does not grow with the log."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from twogate.console.digest import Digest, Progress
from twogate.model import JsonObject
from twogate.state import State
from twogate_audit.read import query
from twogate_audit.read.selection import Selection

PAGE_CALLS = 50
MOST_RECORDS = 8000
"""How many records one page may search."""
# The calls that are being served share the store's reader, so it is held briefly.
_RECORDS_AT_ONCE = 256
_COST_OF_A_QUERY = 20


@dataclass(frozen=True)
class Page:
    calls: list[JsonObject]
    """Newest first."""
    older: int | None
    """The `before` of the next page, unless no older call can match."""
    newer: int | None
    """The `after` of the previous page, unless no newer call can match."""
    looked_to: str | None
    """The time at which the search was given up, if it was."""
    forward: bool
    progress: Progress | None
    """That of the digest, if it was needed."""


def page_of(
    state: State, digest: Digest, selection: Selection, before: int | None, after: int | None
) -> Page:
    """The calls just before or just after a `seq`, or else the newest."""
    # The log's own indexes find a period and a session, and all that they find is wanted.
    indexed = selection == Selection(
        selection.since, selection.until, session_id=selection.session_id
    )
    progress = None if indexed else digest.catch_up()
    forward, low = after is not None, -1 if after is None else after
    windows = digest.stretches(selection, low, before, newest_first=not forward)
    if not (indexed and selection.session_id):
        windows = _short(windows, forward)
    calls, resume, looked_to = _search(state, selection, windows, forward)
    if forward:
        older = low + 1 if any(digest.stretches(selection, before=low + 1)) else None
        return Page(calls[::-1], older, resume, looked_to, forward, progress)
    newer = None
    if before is not None and any(digest.stretches(selection, before - 1)):
        newer = max(before - 1, -1)
    return Page(calls, resume, newer, looked_to, forward, progress)


def _search(
    state: State, selection: Selection, windows: Iterator[range], forward: bool
) -> tuple[list[JsonObject], int | None, str | None]:
    """The calls, the last `seq` that was dealt with if more is left, and its time if cut short."""
    calls: list[JsonObject] = []
    cost = reached = 0
    for window in windows:
        if cost >= MOST_RECORDS:
            with state.reading() as transaction:
                record = query.latest(transaction, "seq <= ?", reached)
            return calls, reached, record["time"] if record else None
        found = state.calls(window.start - 1, selection, window.stop, not forward)
        calls += islice(found, PAGE_CALLS + 1 - len(calls))
        if len(calls) > PAGE_CALLS:
            return calls[:-1], calls[-2]["seq"], None
        cost, reached = cost + max(len(window), _COST_OF_A_QUERY), window[-1 if forward else 0]
    return calls, None, None


def _short(stretches: Iterator[range], forward: bool) -> Iterator[range]:
    for stretch in stretches:
        for at in range(0, len(stretch), _RECORDS_AT_ONCE):
            end = at + _RECORDS_AT_ONCE
            yield stretch[at:end] if forward else stretch[-end : -at or None]
