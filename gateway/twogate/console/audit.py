"""The list of calls, a call's page, and exports."""

import sys
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import RedirectResponse, Response

from twogate.console.access import Auditor
from twogate.console.download import Download
from twogate.console.render import page, url
from twogate.entrances.http.access import TheGateway
from twogate.errors import UsageError
from twogate.formats.text import leaves_no_mark, nearest, shorten
from twogate.state import State
from twogate.state.filters import CHOICES, selection_of, zone_of
from twogate.views import call as view
from twogate.views.action import action_target
from twogate.views.arguments import arguments_summary
from twogate.views.gates import way_through_gates
from twogate_audit import times
from twogate_audit.errors import IntegrityError
from twogate_audit.export import formats
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.approvals import find_approval
from twogate_audit.read.calls import Call
from twogate_audit.read.payloads import payload_of, payload_size
from twogate_audit.read.selection import Selection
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
        lambda store: formats.chunks(
            store, selection, form, rows, payloads=payloads, is_running=state.is_running
        ),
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
        size = payload_size(transaction, call.first)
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
