"""The routes that look back over a session."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from twogate.entrances import requests
from twogate.entrances.call_shapes import MAX_NAME
from twogate.entrances.http.access import Agent, TheGateway, holding
from twogate.entrances.http.calls import Session, caller_of
from twogate.entrances.http.identity import Identity
from twogate.entrances.http.responses import Json
from twogate.errors import UsageError
from twogate.model import Role

router = APIRouter(prefix="/v1", tags=["agent"])


@router.post("/completion")
async def check_completion(
    request: Request, gateway: TheGateway, who: Agent, session_id: Session = None
) -> Json:
    """Ask before the agent stops. `holds` says whether all is done; send `message` to the model."""
    return Json(await gateway.check_completion(caller_of(request, who, session_id)))


@router.get("/sessions/{session_id:path}", tags=["auditor"])
def show_session(
    session_id: str,
    gateway: TheGateway,
    who: Annotated[Identity, Depends(holding(Role.AGENT, Role.AUDITOR))],
    principal: Annotated[
        str | None, Query(max_length=MAX_NAME, description="Whose, if several have this id.")
    ] = None,
) -> Json:
    """A session's state and account. An agent sees only its own."""
    if Role.AUDITOR not in who.roles:
        if principal not in (None, who.principal.id):
            raise HTTPException(404, requests.NO_SESSION)
        principal = who.principal.id
    try:
        found = requests.session(gateway, session_id, principal)
    except UsageError as error:
        raise HTTPException(409, str(error)) from error
    if found is None:
        raise HTTPException(404, requests.NO_SESSION)
    return Json(found)
