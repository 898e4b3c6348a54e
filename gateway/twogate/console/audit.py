"""The list of calls, a call's page, and exports."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import islice
from typing import Annotated, Literal, cast

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from twogate.console.access import Auditor
from twogate.console.render import page, url
from twogate.entrances.http.access import TheGateway
from twogate.errors import UsageError
from twogate.formats.text import leaves_no_mark, nearest, shorten
from twogate.state import State
from twogate.state.filters import CHOICES, selection_of, zone_of
from twogate.views import call as view
from twogate.views.action import action_target
from twogate.views.gates import way_through_gates
from twogate.views.text import arguments_summary
from twogate_audit import times
from twogate_audit.errors import IntegrityError
from twogate_audit.export import formats
from twogate_audit.log import parts
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.approvals import find_approval
from twogate_audit.read.calls import Call
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction
from twogate_audit.summary.reader import Summary

router = APIRouter()

_TIMES = ("since", "until", "tz")
_NAMES = ("workspace", "principal", "approver", "session", "tool", "rule")
_FILTERS = (*_TIMES, *_NAMES, *CHOICES)
_CALLS_A_PAGE, _MOST_IN_A_ROW, _LARGEST_PAYLOAD = 50, 120, 1 << 19
_MOST_IN_A_VALUE, _MOST_IN_A_LINE, _MOST_ITEMS = 5000, 300, 50
_EXPORTS = {
    "calls": ("csv", "calls", "twogate-calls.csv"),
    "approvals": ("csv", "approvals", "twogate-approvals.csv"),
    "jsonl": ("jsonl", "calls", "twogate-records.jsonl"),
    "ocsf": ("ocsf", "calls", "twogate-ocsf.jsonl"),
}
Seq = Annotated[int | None, Query(ge=-1, le=2**53)]
_BYTES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Page:
    """A page of calls, newest first."""

    calls: list[Call]
    older: int | None
    """The `before` of the next page, if an older call matches."""
    newer: int | None
    """The `after` of the previous page, if a newer call matches."""


@router.get("/audit")
def calls(
    request: Request, _: Auditor, gateway: TheGateway, before: Seq = None, after: Seq = None
) -> Response:
    given, state = request.query_params, gateway.state
    filters = {key: given[key] for key in _FILTERS if given.get(key)}
    facts = {"filters": filters, "fields": _fields(filters), "choices": CHOICES}
    try:
        selection, zone = _selected(request, "before", "after")
        if before is not None and after is not None:
            raise UsageError("`before` cannot go with `after`")
    except UsageError as error:
        return page(request, "audit.html", 400, **facts, problem=shorten(str(error), 400))
    if "" in given.values():  # a form sends its empty fields too
        return RedirectResponse(url("audit", **filters, before=before, after=after), 303)
    with state.summary() as summary:
        found = page_of(summary, selection, before, after)
    return page(
        request,
        "audit.html",
        **facts,
        problem=None,
        period=times.period(selection.since, selection.until, zone),
        found=found,
        summary=summary,
        rows=[(call, *_arguments(state, call)) for call in found.calls],
        local=lambda time: times.local(time, zone),
        brief=lambda name: name if len(name) <= 60 else f"{name[:60]}…",
    )


@router.get("/audit/call")
def call(
    request: Request,
    _: Auditor,
    gateway: TheGateway,
    wanted: Annotated[str, Query(alias="id")],
    whole: bool = False,
) -> Response:
    state = gateway.state
    with state.reading() as transaction:
        # `stories` alone would go on to look for a call id, which many calls can share.
        if lookup.last_decision(transaction, label(wanted)) is None:
            raise HTTPException(404, "No call has this id. Look for it on the Audit page.")
    story = state.stories(wanted)[0]
    asked = [record.approval_id for record in story.call.records if record.approval_id]
    with state.reading() as transaction:
        approval = find_approval(transaction, asked[-1]) if asked else None
    judged = view.judged_entry(story)
    answers = (entry for entry in reversed(story.entries) if entry.record.approval != "withdrawn")
    return page(
        request,
        "audit_call.html",
        call=story.call,
        entries=story.entries,
        way=way_through_gates(story, approval.status if approval else None),
        first=view.entry_of(story, story.call.first),
        judged=judged,
        last=view.latest_entry(story),
        # What decided the call comes first, so that it is never among what is left out.
        rulings=sorted(
            view.policy_rulings(judged), key=lambda one: one["decision"] != judged.record.decision
        ),
        approval=approval,
        answer=next(filter(None, map(view.review_of, answers)), None),
        whole=whole,
        label=label,
        action_target=action_target,
        why_no_payload=view.why_no_payload,
        most=sys.maxsize if whole else _MOST_IN_A_VALUE,
        most_items=sys.maxsize if whole else _MOST_ITEMS,
        brief=lambda text: text if whole else shorten(str(text), _MOST_IN_A_LINE),
    )


@router.get("/audit/export")
def export(
    request: Request,
    _: Auditor,
    gateway: TheGateway,
    kind: Literal["calls", "approvals", "jsonl", "ocsf"],
    payloads: bool = False,
) -> Response:
    selection, state = _selected(request, "kind", "payloads")[0], gateway.state
    form, rows, name = _EXPORTS[kind]
    return Download(
        state.store,
        lambda store: formats.Export(store, selection, payloads).chunks(form, rows),
        name,
        "text/csv" if form == "csv" else "application/jsonl",
    )


def page_of(summary: Summary, selection: Selection, before: int | None, after: int | None) -> Page:
    """Return the calls just before or just after a `seq`, or else the newest."""
    low = -1 if after is None else after
    matching = summary.calls(selection, after=low, before=before, newest_first=after is None)
    calls = list(islice(matching, _CALLS_A_PAGE))
    onward = calls[-1].seq if next(matching, None) else None
    if after is not None:
        has_older = any(summary.calls(selection, before=after + 1, newest_first=True))
        return Page(calls[::-1], after + 1 if has_older else None, onward)
    if before is not None and any(summary.calls(selection, after=before - 1)):
        return Page(calls, onward, max(before - 1, -1))
    return Page(calls, onward, None)


def _selected(request: Request, *others: str) -> tuple[Selection, tzinfo | None]:
    """Parse the filters. An unknown one is an error: ignoring it would mislead the reader."""
    given = request.query_params
    for key in given:
        if key not in (*_FILTERS, *others):
            guess = f"did you mean {near!r}? " if (near := nearest(key, _FILTERS)) else ""
            raise UsageError(f"{key!r} is not a filter; {guess}(one of {', '.join(_FILTERS)})")
        if len(given.getlist(key)) > 1:
            raise UsageError(f"{key!r} is given more than once")
    since, until, tz = (given.get(key, "").strip() or None for key in _TIMES)
    names = {key: given.get(key) or None for key in (*_NAMES, *CHOICES)}
    names["session_id"] = names.pop("session")
    return selection_of(since, until, tz or "UTC", **names), zone_of(tz) if tz else UTC


def _fields(filters: dict[str, str]) -> dict[str, str]:
    """Return the form's values. A name that a field cannot show is replaced by its digest."""
    return {
        key: label(text) if key in _NAMES and any(map(leaves_no_mark, text)) else text
        for key, text in filters.items()
    }


def _arguments(state: State, call: Call) -> tuple[str, bool]:
    """Return the call's arguments in a few words, and whether those are the agent's own."""
    with state.reading() as transaction:
        size = parts.size(transaction, call.seq)
        if size is None:
            return "arguments no longer kept", False
        if size > _LARGEST_PAYLOAD:
            return "large arguments", False
        try:
            payload = payload_of(transaction, call.first) or {}
        except IntegrityError:
            return "arguments that do not match their record", False
    if not (arguments := payload.get("arguments")):
        return "unreadable request" if payload.get("malformed") else "no arguments", False
    return arguments_summary(arguments, _MOST_IN_A_ROW).replace("\n", "↵"), True


class _AbandonedError(Exception):
    pass


class _AbandonableStore:
    """Ends an export at its next read once the client has left.

    With a narrow filter, an export can read for minutes and have nothing to send.
    """

    def __init__(self, store: Store, is_abandoned: Callable[[], bool]) -> None:
        self._store, self._is_abandoned = store, is_abandoned
        self.running = store.running

    def reading(self) -> contextlib.AbstractContextManager[Transaction]:
        if self._is_abandoned():
            raise _AbandonedError
        return self._store.reading()


class Download(Response):
    """An export that is read out of the log as it is sent, and only while someone waits for it."""

    def __init__(
        self, store: Store, chunks: Callable[[Store], Iterator[bytes]], name: str, media_type: str
    ) -> None:
        disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
        super().__init__(headers=disposition, media_type=media_type)
        del self.headers["content-length"]
        self._store, self._chunks = store, chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        left = asyncio.create_task(_until_disconnected(receive))
        try:
            with contextlib.suppress(_AbandonedError):
                await self._stream(cast(Store, _AbandonableStore(self._store, left.done)), send)
        finally:
            left.cancel()

    async def _stream(self, store: Store, send: Send) -> None:
        chunks = await run_in_threadpool(self._chunks, store)
        # A fault in the first batch is told on a page. A later one breaks the download off.
        batch = await run_in_threadpool(_batch, chunks)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while batch:
            await send({"type": "http.response.body", "body": batch, "more_body": True})
            batch = await run_in_threadpool(_batch, chunks)
        await send({"type": "http.response.body"})


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _batch(chunks: Iterator[bytes]) -> bytes:
    """Join lines into a batch, since a trip to a thread for each line would cost too much."""
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= _BYTES_AT_ONCE:
            break
    return bytes(batch)
