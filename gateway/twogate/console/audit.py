"""The list of calls, and its export."""

from datetime import UTC, tzinfo
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from starlette.responses import RedirectResponse, Response

from twogate.console import audit_call, call_pages
from twogate.console.access import Auditor
from twogate.console.download import Download
from twogate.console.render import page, url
from twogate.entrances.http.access import TheGateway
from twogate.errors import UsageError
from twogate.formats.text import leaves_no_mark, nearest, shorten
from twogate.model import JsonObject
from twogate.state import State
from twogate.state.filters import CHOICES, selection_of, zone_of
from twogate.views.arguments import arguments_summary
from twogate_audit import times
from twogate_audit.errors import IntegrityError
from twogate_audit.export import formats
from twogate_audit.log import parts
from twogate_audit.log.records import label
from twogate_audit.read import query
from twogate_audit.read.selection import Selection

router = APIRouter()
router.include_router(audit_call.router)

_TIMES = ("since", "until", "tz")
_NAMES = ("workspace", "principal", "approver", "session", "tool", "rule")
_FILTERS = (*_TIMES, *_NAMES, *CHOICES)
_MOST_WORDS, _LARGEST_PAYLOAD = 120, 1 << 19
_EXPORTS = {
    "calls": ("csv", "calls", "twogate-calls.csv"),
    "approvals": ("csv", "approvals", "twogate-approvals.csv"),
    "jsonl": ("jsonl", "calls", "twogate-records.jsonl"),
    "ocsf": ("ocsf", "calls", "twogate-ocsf.jsonl"),
}
Seq = Annotated[int | None, Query(ge=-1, le=2**53)]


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
    found = call_pages.page_of(state, request.app.state.digest, selection, before, after)
    return page(
        request,
        "audit.html",
        **facts,
        problem=None,
        period=times.period(selection.since, selection.until, zone),
        found=found,
        rows=[{**call, "words": _words(state, call)} for call in found.calls],
        local=lambda time: times.local(time, zone),
        brief=lambda name: name if len(name) <= 60 else f"{name[:60]}…",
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
        lambda store: formats.chunks(
            store, selection, form, rows, payloads=payloads, is_running=state.is_running
        ),
        name,
        "text/csv" if form == "csv" else "application/jsonl",
    )


def _selected(request: Request, *others: str) -> tuple[Selection, tzinfo | None]:
    """A filter that was passed over would show more than the reader believes, so none is."""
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
    """A field cannot show every character. A name's digest selects the same calls."""
    return {
        key: label(text) if key in _NAMES and any(map(leaves_no_mark, text)) else text
        for key, text in filters.items()
    }


def _words(state: State, call: JsonObject) -> tuple[str, bool]:
    """A few words of what was called, and whether they are the agent's own."""
    with state.reading() as transaction:
        size = parts.size(transaction, call["seq"])
        if size is None:
            return "arguments no longer kept", False
        if size > _LARGEST_PAYLOAD:
            return "large arguments", False
        try:
            (record,) = query.select(transaction, "seq = ?", call["seq"])
            payload = query.payload(transaction, record) or {}
        except IntegrityError:
            return "arguments that do not match their record", False
    if not (arguments := payload.get("arguments")):
        return "unreadable request" if payload.get("malformed") else "no arguments", False
    return arguments_summary(arguments, _MOST_WORDS).replace("\n", "↵"), True
