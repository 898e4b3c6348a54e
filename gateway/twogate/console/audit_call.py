"""One call's page."""

import sys
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import Response

from twogate.console.access import Auditor
from twogate.console.render import page
from twogate.entrances.http.access import TheGateway
from twogate.formats.text import shorten
from twogate.views import call as view
from twogate.views.action import action_target
from twogate.views.gates import way_through_gates
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.approvals import find_approval

router = APIRouter()

_MOST_CHARACTERS, _MOST_IN_A_LINE, _MOST_ITEMS = 5000, 300, 50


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
        most=sys.maxsize if whole else _MOST_CHARACTERS,
        most_items=sys.maxsize if whole else _MOST_ITEMS,
        brief=lambda text: text if whole else shorten(str(text), _MOST_IN_A_LINE),
    )
