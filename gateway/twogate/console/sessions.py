"""The list of sessions, and a session's page."""

import functools
from collections import Counter
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from twogate.console.access import Auditor
from twogate.console.digest import Digest
from twogate.console.render import page
from twogate.console.session_account import session_facts
from twogate.entrances.http.access import TheGateway
from twogate.pipeline.gateway import Gateway
from twogate.sessions.outline import Outline
from twogate_audit.log.records import label, session_key
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.read.sessions import Session, read_session

router = APIRouter()

_PAGE = 50
_KEPT_OUTLINES = 16

Number = Annotated[int | None, Query(ge=1, lt=2**63)]


@router.get("/sessions")
def listing(request: Request, _: Auditor, before: Number = None) -> Response:
    digest: Digest = request.app.state.digest
    progress = digest.catch_up()
    found = digest.sessions(_PAGE + 1, before)
    # A call keeps the status `approval_pending` after its answer, so the inbox is asked.
    waiting = Counter(one.session for one in request.app.state.queue.waiting())
    return page(
        request,
        "sessions.html",
        progress=progress,
        sessions=[
            (one, waiting[session_key(one.principal, one.session_id)]) for one in found[:_PAGE]
        ],
        total=digest.session_count(),
        is_first=before is None,
        older=found[_PAGE - 1].last_seq if found[_PAGE:] else None,
    )


@router.get("/sessions/one")
def one(
    request: Request,
    _: Auditor,
    gateway: TheGateway,
    session_id: Annotated[str, Query(alias="id")] = "",
    principal: str = "",
    start: Number = None,
) -> Response:
    # An id is often pasted with a space or a line end, but may also really have one.
    found = _find(gateway, session_id, principal) or _find(gateway, session_id.strip(), principal)
    if len(found) != 1:
        choices = [(session, _labels(session)) for session in found[:_PAGE]]
        facts = {"wanted": session_id, "principal": principal, "more": bool(found[_PAGE:])}
        return page(request, "session_choice.html", 200 if found else 404, choices=choices, **facts)
    session, state = found[0], gateway.state
    outline = _outline(gateway, session.key)
    with outline.lock:
        outline.catch_up(state.reading, state.is_running)
        told = session_facts(outline, state.reading, start)
    return page(request, "session.html", session=session, key=_labels(session), **told)


@functools.lru_cache(_KEPT_OUTLINES)
def _outline(_: Gateway, key: str) -> Outline:
    return Outline(key)


def _find(gateway: Gateway, session_id: str, principal: str) -> list[Session]:
    """Each name may be spelled out, or be the digest that stands for it in the records."""
    with gateway.state.reading() as transaction:
        keys = filter(None, query.session_keys(transaction, Selection(session_id=session_id)))
        whose = (principal, label(principal))
        own = (key for key in keys if not principal or key.partition("\n")[2] in whose)
        found = (read_session(transaction, key) for key in islice(own, _PAGE + 1))
        return list(filter(None, found))


def _labels(session: Session) -> dict[str, str]:
    """For a link: these are short, and outlast an erasure."""
    session_id, _, principal = session.key.partition("\n")
    return {"id": session_id, "principal": principal}
