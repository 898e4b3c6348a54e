"""One call's page."""

import sys
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import Response

from twogate.console.access import Auditor
from twogate.console.gates import own_records, way_of
from twogate.console.render import page
from twogate.entrances.http.access import TheGateway
from twogate.formats.text import shorten
from twogate.model import JsonObject
from twogate.state import State
from twogate.views.action import action_target
from twogate.views.call import CHECKED_BY
from twogate_audit.log.records import label
from twogate_audit.read import query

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
    # `stories` alone would go on to look for a call id, which many calls can share.
    if not query.summary(state.store, label(wanted), state.is_running):
        raise HTTPException(404, "No call has this id. Look for it on the Audit page.")
    story = state.stories(wanted)[0]
    decisions = own_records(story, "decision")
    judged = next((one for one in decisions[::-1] if one["record"]["decision"]), decisions[-1])
    approval = _approval(state, decisions)
    return page(
        request,
        "audit_call.html",
        call=story,
        way=way_of(story, approval["status"] if approval else None),
        first=decisions[0],
        judged=judged,
        last=(own_records(story, "outcome") or decisions)[-1],
        approval=approval,
        answer=_answer(story),
        whole=whole,
        label=label,
        action_target=action_target,
        most=sys.maxsize if whole else _MOST_CHARACTERS,
        most_items=sys.maxsize if whole else _MOST_ITEMS,
        brief=lambda text: text if whole else shorten(str(text), _MOST_IN_A_LINE),
    )


def _approval(state: State, decisions: list[JsonObject]) -> JsonObject | None:
    asked = [one["record"]["approval_id"] for one in decisions if "approval_id" in one["record"]]
    return state.approval(asked[-1]) if asked else None


def _answer(story: JsonObject) -> JsonObject | None:
    answers = [one for one in story["records"] if "scope" in one["record"]]
    if not answers:
        return None
    entry = answers[-1]
    record, payload = entry["record"], entry["payload"] or {}
    took = None
    if "asked" in entry:
        asked, answered = map(datetime.fromisoformat, (entry["asked"], record["time"]))
        took = (answered - asked).total_seconds()
    return {
        **entry,
        "approver": payload.get("names", {}).get("approver", record["approver"]),
        "known_by": CHECKED_BY.get(record["authenticated"].partition(":")[0]),
        "took": took,
    }
