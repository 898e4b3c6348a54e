"""The inbox: a live list of waiting calls, beside the one call that is open.

Only the open call has buttons, and only the visitor opens another. So whatever comes and goes, a
click or a key answers the call that was read. The script puts the open call's id in the address,
so that Back and a reload come to that same call. Every lookup in the log uses an index.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from twogate.approvals.answers import bar_to_approving, describe
from twogate.approvals.display import SHARED, alike_actions, alike_reasons, notes
from twogate.config.settings import Profile
from twogate.console.access import Approver, Form, SignedIn
from twogate.console.render import diff_lines, in_full, page, url
from twogate.entrances.http.access import TheGateway
from twogate.errors import ForbiddenError, UsageError
from twogate.formats.text import shorten
from twogate.masking import MASK
from twogate.model import JsonObject, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import State, presence
from twogate.state.approvals import Reviewer, Scope, sessions_of
from twogate.state.history import Payloads
from twogate.state.sign_ins import SignIn
from twogate.views.access import access_phrases
from twogate.views.action import action_sentence
from twogate.views.text import arguments_summary
from twogate_audit.log.record_types import DecisionRecord
from twogate_audit.read.approvals import Approval, Pending, find_approval, pending_approvals
from twogate_audit.read.calls import Call, read_call
from twogate_audit.read.payloads import names_in, payload_of
from twogate_audit.read.sessions import latest_decisions
from twogate_audit.stores.store import Transaction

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
LISTED = 25
_STEPS = 5


@dataclass(frozen=True)
class Details:
    """All that the page tells of the open approval."""

    approval: Approval
    described: JsonObject
    """The approval as the commands and the HTTP API give it."""
    version: str
    agent: str | None
    context: JsonObject | None
    widened_from: str | None
    """The profile that the call would have had, if approving grants another."""
    added: list[str]
    already_open: list[str]
    masked: bool
    seconds_left: float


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
        await presence.note_watcher(gateway.state, f"console-{visitor.key[:16]}")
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


def _reviewer(visitor: SignIn) -> Reviewer:
    return Reviewer(visitor.name, visitor.authenticated, "console", tuple(visitor.groups))


def _inbox(
    request: Request,
    gateway: Gateway,
    visitor: SignIn,
    approval_id: str | None,
    status: int = 200,
    problem: str = "",
    reason: str = "",
) -> Response:
    state = gateway.state
    pending = _waiting(state)
    if approval_id is None and pending:
        approval_id = pending[0].id
    facts = _live(gateway, pending, approval_id)
    if details := facts["details"]:
        profile = gateway.settings.profiles.get(details.described["profile"])
        facts |= {
            "bar": bar_to_approving(details.described, _reviewer(visitor)),
            "steps": _last_steps(state, details.approval.request),
            "grants": list(_in_brief(profile)) if profile and profile.isolated else [],
        }
    elif approval_id is not None:
        raise HTTPException(404, "No approval has this id.")
    return page(request, "approvals.html", status, problem=problem, reason=reason, **facts)


def _news(request: Request, gateway: Gateway, approval_id: str, seen: str | None) -> Response:
    pending = _waiting(gateway.state)
    if seen == _page_version(pending, _version_of(gateway.state, approval_id)):
        return Response(status_code=204)
    return page(request, "approvals_news.html", **_live(gateway, pending, approval_id))


def _live(gateway: Gateway, pending: list[Pending], approval_id: str | None) -> JsonObject:
    details = _details(gateway.state, approval_id) if approval_id else None
    shown = listed(pending)
    others = [each for each in shown if each.id != approval_id]
    later = [each for each in others if details and each.seq > details.approval.request.seq]
    return {
        **_WORDING,
        "details": details,
        "opened": details and details.described,
        "count": len(pending),
        "newest": pending[-1].seq if pending else -1,
        "rows": [row for each in shown if (row := gateway.approvals.get(each.id))],
        "following": (later or others)[0].id if others else None,
        "seen": _page_version(pending, details.version if details else ""),
    }


def _page_version(pending: list[Pending], of_open: str) -> str:
    return sha256(" ".join([of_open, *(each.id for each in pending)]).encode()).hexdigest()


def _in_brief(profile: Profile) -> Iterator[str]:
    """Yield what an isolated profile grants, as clauses for an approver."""
    yield "writes the workspace" if profile.writes_workspace else "only reads the workspace"
    if profile.host_network:
        yield "has the host's whole network"
    elif profile.is_offline:
        yield "has no network"
    hosts = ["any host" if rule.host == "*" else rule.host for rule in profile.network]
    for verb, given in (
        ("reaches", hosts),
        ("also reads", profile.read),
        ("also writes", profile.write),
        ("listens on", profile.listen),
        ("uses the sockets", profile.sockets),
        ("sees the variables", profile.env),
    ):
        if given:
            yield f"{verb} {', '.join(map(str, given))}"


def _waiting(state: State) -> list[Pending]:
    """Return the pending approvals, oldest first."""
    with state.reading() as transaction:
        return pending_approvals(transaction)


def listed(pending: list[Pending]) -> list[Pending]:
    """Choose those to list. Principals and sessions take turns, so that a flood buries no call."""
    by_session = _in_turns(pending, lambda one: one.session)
    return sorted(_in_turns(by_session, lambda one: one.session.partition("\n")[2])[:LISTED])


def _in_turns(pending: list[Pending], owner: Callable[[Pending], str]) -> list[Pending]:
    seen: Counter[str] = Counter()

    def turn(one: Pending) -> int:
        seen[owner(one)] += 1
        return seen[owner(one)]

    return sorted(pending, key=turn)


def _version_of(state: State, approval_id: str) -> str:
    """Return a text that changes whenever the live parts of the approval's page do."""
    with state.reading() as transaction:
        found = find_approval(transaction, approval_id)
        return _version(transaction, found) if found else ""


def _version(transaction: Transaction, approval: Approval) -> str:
    return f"{approval.status} {approval.spent} {len(sessions_of(transaction, approval))}"


def _details(state: State, approval_id: str) -> Details | None:
    with state.reading() as transaction:
        if (approval := find_approval(transaction, approval_id)) is None:
            return None
        # The version comes first, so that a change in between shows at the next poll.
        request, version = approval.request, _version(transaction, approval)
        described = describe(transaction, approval)
        payload = payload_of(transaction, request) or {}
        agent = names_in(transaction, request).get("agent")
    usual = (payload.get("policy_input") or {}).get("isolation", {}).get("profile")
    return Details(
        approval,
        described,
        version,
        agent,
        context=payload.get("context"),
        widened_from=usual if request.profile not in (usual, None) else None,
        added=access_phrases(described["access"]),
        already_open=access_phrases(described["opened"]),
        masked=bool(request.masked or MASK.search(described["diff"] or "")),
        seconds_left=datetime.fromisoformat(request.expires).timestamp() - time.time(),
    )


def _last_steps(state: State, request: DecisionRecord) -> list[tuple[Call, JsonObject | None]]:
    """Return the session's calls before this one, oldest first, with any arguments not erased."""
    with state.reading() as transaction:
        # A call that waited has two decisions.
        decisions = latest_decisions(transaction, request.session, 2 * _STEPS, request.seq)
    ids = list(dict.fromkeys(record.id for record in decisions))[:_STEPS]
    running = {call_id: state.is_running(call_id) for call_id in reversed(ids)}
    with state.reading() as transaction:
        calls = (read_call(transaction, each, running=running[each]) for each in running)
        return [(one, Payloads(transaction).request(one).get("arguments")) for one in calls if one]
