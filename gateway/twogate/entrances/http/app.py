"""The routes, put together behind the guard."""

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from twogate import __version__
from twogate.entrances.http import calls, reference, review
from twogate.entrances.http.access import TheGateway, holding
from twogate.entrances.http.guard import MCP_PATHS, METADATA, Console, Guard, own_url
from twogate.entrances.http.health import Health
from twogate.entrances.http.limits import LoadLimits
from twogate.entrances.http.mcp_endpoint import McpEndpoint
from twogate.entrances.http.responses import Json, refusal
from twogate.errors import GatewayError
from twogate.model import Role
from twogate.pipeline.gateway import Gateway

_open = APIRouter(tags=["no token"])
_metrics = APIRouter(tags=["auditor"], dependencies=[Depends(holding(Role.AUDITOR))])


def make_app(
    gateway: Gateway,
    bound_to: str,
    mcp: McpEndpoint,
    console: Console,
    limits: LoadLimits,
    health: Health,
) -> ASGIApp:
    """Return the whole service: the API, `/mcp` and the console, behind the guard."""
    app = FastAPI(
        title="Twogate", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.gateway, app.state.health = gateway, health
    routers = (calls.router, review.approvals, review.audit)
    for router in (*routers, _metrics, reference.router, _open):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, GatewayError):
        app.add_exception_handler(kind, _refuse)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        """Send `/mcp` past FastAPI, which would only add to its latency."""
        await (mcp if scope["path"] in MCP_PATHS else app)(scope, receive, send)

    return Guard(route, console, gateway, bound_to, limits, mcp.largest_follow_up)


async def _refuse(_: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return refusal(error)
    if isinstance(error, RequestValidationError):
        faults = [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()]
        return Json({"detail": faults}, 422)
    return refusal(HTTPException(503, str(error)))


@_open.get("/healthz")
async def alive() -> Json:
    """The process answers."""
    return Json({"status": "ok"})


@_open.get("/readyz")
async def ready(request: Request) -> Json:
    """The log takes writes, OPA answers, commands start, and no stop has begun. Otherwise 503."""
    if failing := await request.app.state.health.failing():
        return Json({"status": "not ready", "failing": failing}, 503)
    return Json({"status": "ok"})


@_metrics.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """This replica's metrics, for Prometheus."""
    health: Health = request.app.state.health
    return await health.metrics()


@_open.get(METADATA)
async def resource_metadata(request: Request, gateway: TheGateway) -> Json:
    """Where to get a token (RFC 9728)."""
    oidc = gateway.settings.serve.oidc
    about = {"resource": own_url(gateway, request.scope), "bearer_methods_supported": ["header"]}
    return Json({**about, **({"authorization_servers": [oidc.issuer]} if oidc else {})})
