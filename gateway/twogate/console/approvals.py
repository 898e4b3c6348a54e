"""The inbox: a live list of waiting calls, beside the one call that is open.

Only the open call has buttons, and only the visitor opens another. So whatever comes and goes, a
click or a key answers the call that was read. The script puts the open call's id in the address,
so that Back and a reload come to that same call.
"""

from hashlib import sha256

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from twogate.approvals.answers import bar_to_approving
from twogate.approvals.display import SHARED, alike_actions, alike_reasons, notes
from twogate.console import inbox, profiles
from twogate.console.access import Approver, Form, SignedIn, Visitor
from twogate.console.render import diff_lines, in_full, page, url
from twogate.entrances.http.access import TheGateway
from twogate.errors import ForbiddenError, UsageError
from twogate.formats.text import shorten
from twogate.model import JsonObject, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import presence
from twogate.state.approvals import Reviewer, Scope
from twogate.views.action import action_sentence
from twogate.views.text import arguments_summary
from twogate_audit.read.approvals import Pending

router = APIRouter()

_LONGEST_REASON = 10_000
_MOST_IN_A_LIST = 100
_ANSWERS: dict[str, tuple[bool, Scope]] = {
    "once": (True, "once"),
    "session": (True, "session"),
    "deny": (False, "once"),
}
_WORDING = {
    "in_full": in_full,
    "diff_lines": diff_lines,
    "brief": lambda text: shorten(text, _MOST_IN_A_LIST),
    "summary": lambda arguments: arguments_summary(arguments or {}, _MOST_IN_A_LIST),
    "action_sentence": action_sentence,
    "alike_actions": alike_actions,
    "alike_reasons": alike_reasons,
    "notes": notes,
    "shared": SHARED,
    "longest_reason": _LONGEST_REASON,
}


@router.get("/approvals")
def oldest(request: Request, gateway: TheGateway, visitor: SignedIn) -> Response:
    return _inbox(request, gateway, visitor, None)


@router.get("/approvals/one")
def one(request: Request, gateway: TheGateway, visitor: SignedIn) -> Response:
    return _inbox(request, gateway, visitor, request.query_params.get("id", "").strip())


@router.get("/approvals/given")
def given(request: Request, gateway: TheGateway, visitor: SignedIn) -> Response:
    rows = gateway.approvals.list("approved")
    return page(request, "approvals_given.html", rows=rows, **_WORDING)


@router.post("/approvals/news")
async def news(request: Request, gateway: TheGateway, visitor: SignedIn, form: Form) -> Response:
    """Return the live parts of the page, or status 204 if their version is still `seen`."""
    if form.get("watching") and Role.APPROVER in visitor.roles:
        await presence.note_watcher(gateway.state, f"console-{visitor.key_digest[:16]}")
    return await run_in_threadpool(_news, request, gateway, form.get("id", ""), form.get("seen"))


@router.post("/approvals/answer")
async def answer(request: Request, gateway: TheGateway, visitor: Approver, form: Form) -> Response:
    approval_id, reason = form.get("id", ""), form.get("reason", "").replace("\r\n", "\n").strip()
    try:
        if form.get("answer") not in (*_ANSWERS, "withdraw"):
            status, problem = 400, "the form says neither to approve nor to deny"
        elif len(reason) > _LONGEST_REASON:
            status, problem = 400, f"a reason has at most {_LONGEST_REASON:,} characters"
        else:
            approvals, reviewer = gateway.approvals, _reviewer(visitor)
            if form["answer"] == "withdraw":
                await approvals.withdraw(approval_id, reviewer, reason or None)
            else:
                approve, scope = _ANSWERS[form["answer"]]
                await approvals.answer(approval_id, approve, reviewer, reason or None, scope)
            return RedirectResponse(url("approvals/one", id=approval_id), 303)
    except UsageError as error:
        status, problem = 403 if isinstance(error, ForbiddenError) else 409, str(error)
    return await run_in_threadpool(
        _inbox, request, gateway, visitor, approval_id, status, problem, reason
    )


def _reviewer(visitor: Visitor) -> Reviewer:
    who = visitor.principal
    return Reviewer(who.id, visitor.authenticated, "console", who.groups)


def _inbox(
    request: Request,
    gateway: Gateway,
    visitor: Visitor,
    approval_id: str | None,
    status: int = 200,
    problem: str = "",
    reason: str = "",
) -> Response:
    state = gateway.state
    pending = inbox.waiting(state)
    if approval_id is None and pending:
        approval_id = pending[0].id
    facts = _live(gateway, pending, approval_id)
    if details := facts["details"]:
        profile = gateway.settings.profiles.get(details.described["profile"])
        facts |= {
            "bar": bar_to_approving(details.described, _reviewer(visitor)),
            "steps": inbox.last_steps(state, details.approval.request),
            "grants": list(profiles.in_brief(profile)) if profile and profile.isolated else [],
        }
    elif approval_id is not None:
        raise HTTPException(404, "No approval has this id.")
    return page(request, "approvals.html", status, problem=problem, reason=reason, **facts)


def _news(request: Request, gateway: Gateway, approval_id: str, seen: str | None) -> Response:
    pending = inbox.waiting(gateway.state)
    if seen == _version(pending, inbox.version_of(gateway.state, approval_id)):
        return Response(status_code=204)
    return page(request, "approvals_news.html", **_live(gateway, pending, approval_id))


def _live(gateway: Gateway, pending: list[Pending], approval_id: str | None) -> JsonObject:
    details = inbox.details(gateway.state, approval_id) if approval_id else None
    listed = inbox.listed(pending)
    others = [each for each in listed if each.id != approval_id]
    later = [each for each in others if details and each.seq > details.approval.request.seq]
    return {
        **_WORDING,
        "details": details,
        "opened": details and details.described,
        "count": len(pending),
        "newest": pending[-1].seq if pending else -1,
        "rows": [row for each in listed if (row := gateway.approvals.get(each.id))],
        "following": (later or others)[0].id if others else None,
        "seen": _version(pending, details.version if details else ""),
    }


def _version(pending: list[Pending], of_open: str) -> str:
    return sha256(" ".join([of_open, *(each.id for each in pending)]).encode()).hexdigest()
