"""The routes, put together behind the guard, and those that tell of the service itself."""

import functools
import json
from importlib.resources import files

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from twogate import __version__
from twogate.entrances.http import calls, metadata, review
from twogate.entrances.http.access import TheGateway, holding
from twogate.entrances.http.guard import Console, Guard, own_url
from twogate.entrances.http.health import Health
from twogate.entrances.http.limits import LoadLimits
from twogate.entrances.http.mcp_endpoint import McpEndpoint
from twogate.entrances.http.metadata import MCP_PATHS, METADATA
from twogate.entrances.http.responses import Json, refusal
from twogate.errors import GatewayError
from twogate.model import JsonObject, Role
from twogate.pipeline.gateway import Gateway

_open = APIRouter(tags=["no token"])
_metrics = APIRouter(tags=["auditor"], dependencies=[Depends(holding(Role.AUDITOR))])
_reference = APIRouter(include_in_schema=False)

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
}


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
    for router in (*routers, _metrics, _reference, _open):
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
@_open.get(f"{METADATA}/mcp")
@_open.get(f"{METADATA}/mcp/", include_in_schema=False)
async def resource_metadata(request: Request, gateway: TheGateway) -> Json:
    """Where to get a token (RFC 9728)."""
    oidc, scope = gateway.settings.serve.oidc, request.scope
    return Json(metadata.document(oidc, own_url(gateway, scope), scope["path"]))


@_reference.get("/docs")
def page(request: Request) -> HTMLResponse:
    """The OpenAPI description as a page. FastAPI's own pages load their scripts from elsewhere."""
    import jinja2  # here, since most servers never show a page

    described = request.app.openapi()
    schemas = described.get("components", {}).get("schemas", {})
    operations = [
        {"method": method.upper(), "path": path, **operation, **_body(operation, schemas)}
        for path, methods in described["paths"].items()
        for method, operation in methods.items()
    ]
    kind = functools.partial(_kind, schemas=schemas)
    source = files(__package__).joinpath("reference.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    html = template.render(info=described["info"], operations=operations, kind=kind)
    return HTMLResponse(html, headers=_PAGE_HEADERS)


def _resolved(schema: JsonObject, schemas: JsonObject) -> JsonObject:
    """Follow a schema's reference, and leave null out of its choices."""
    choices = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if len(choices) == 1:
        return _resolved(choices[0], schemas)
    return dict(schemas[schema["$ref"].rpartition("/")[2]]) if "$ref" in schema else schema


def _kind(schema: JsonObject, schemas: JsonObject) -> str:
    schema = _resolved(schema, schemas)
    return " | ".join(map(str, schema.get("enum", ()))) or str(schema.get("type", "any"))


def _body(operation: JsonObject, schemas: JsonObject) -> JsonObject:
    content = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    schema = _resolved(content.get("schema", {}), schemas)
    fields = [
        {
            "name": name,
            "in": "body",
            "required": name in schema.get("required", ()),
            "schema": field,
            "description": field.get("description", ""),
        }
        for name, field in schema.get("properties", {}).items()
    ]
    example = json.dumps(content["example"]) if "example" in content else ""
    return {"fields": [*operation.get("parameters", ()), *fields], "example": example}
