"""The OpenAPI description as a page. FastAPI's own pages load their scripts from elsewhere."""

import functools
import json
from importlib.resources import files

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse

from twogate.model import JsonObject

router = APIRouter(include_in_schema=False)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
}


@router.get("/docs")
def page(request: Request) -> HTMLResponse:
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
    return HTMLResponse(html, headers=_HEADERS)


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
