"""Describes a request that is to carry a credential, as actions for the policy."""

import contextlib
import json
import re
from urllib.parse import quote, unquote_to_bytes

from twogate.config.settings import HostRule
from twogate.errors import InputError
from twogate.isolation.network.exchange import Request
from twogate.model import Action, JsonObject

LARGEST_READ = 8 << 20
_OVERRIDE = re.compile(
    r"x-(http-)?method(-override)?|x-(original|rewrite|forwarded)-(url|uri|method|host|prefix)"
    r"|forwarded|x-host"
)
# PHP reads a dot or a space in a field's name as an underscore.
_METHOD_FIELD = re.compile(rb"(?i)(?:^|[&;]) *[_.]method(?:\[[^=]*)?=|name\*?=\S{0,12}_method\b")


def check_no_override(request: Request, body: bytes) -> None:
    """Raise InputError if the server could be told to use another method, path or host."""
    for name, _ in request.headers:
        if _OVERRIDE.fullmatch(name.lower().replace("_", "-")):
            raise InputError(f"a credential is not sent with the header {name}")
    kind = request.headers.get("content-type").lower()
    is_form = request.method == "POST" and (not kind or "form" in kind or "multipart" in kind)
    if is_form and len(body) > LARGEST_READ and "multipart" not in kind:
        raise InputError("a credential is not sent with a form too large to be read")
    texts = (request.query.encode(), body if is_form else b"")
    has_field = any(_METHOD_FIELD.search(unquote_to_bytes(t.replace(b"+", b" "))) for t in texts)
    if "json" in kind and (b"_method" in body or b"\\u00" in body):
        with contextlib.suppress(ValueError, RecursionError):
            has_field |= isinstance(parsed := json.loads(body), dict) and "_method" in parsed
    if has_field:
        raise InputError("a credential is not sent with a `_method`; use the method itself")


def actions_of(request: Request, credential: str, body: bytes) -> list[Action]:
    """Return one action, or one for each GraphQL operation. `body` is the start of the body."""
    method, path, query = request.method, request.path.rstrip("/") or "/", request.query
    facts: JsonObject = {"credential": credential, "method": method, "host": request.host}
    facts |= {"port": request.port, "path": path, "query": query}
    is_read, place = method in ("GET", "HEAD", "OPTIONS"), request.origin + quote(path, "/@:,+=")

    def action(what: str, *, read_only: bool, **more: object) -> Action:
        return _action(facts | more | {"read_only": read_only}, what)

    whole = place + f"?{query}" * bool(query)
    hints = (
        path,
        query,
        request.headers.get("content-type"),
        body[:LARGEST_READ].decode("latin-1"),
    )
    if method not in ("GET", "HEAD", "POST") or not any(map(_may_be_graphql, hints)):
        return [action(whole, read_only=is_read)]
    from twogate.credentials import graphql  # slow to import

    is_readable = len(body) <= LARGEST_READ and not request.headers.get("content-encoding")
    found = graphql.operations(path, query, hints[2], body if is_readable else None)
    may_only_read = is_read or graphql.is_endpoint(path)
    return [
        action(
            f"{whole} (GraphQL that Twogate cannot read)"
            if each is graphql.UNREADABLE
            else f"{place} ({each.type} {', '.join(each.fields)})",
            read_only=may_only_read and each.type == "query",
            operation=each.type,
            fields=list(each.fields),
        )
        for each in found
    ] or [action(whole, read_only=is_read)]


def mutation(credential: str, place: HostRule, path: str, field: str) -> Action:
    """Return the action that a GraphQL mutation over HTTPS will be."""
    facts: JsonObject = {"credential": credential, "method": "POST", "host": place.host}
    facts |= {"port": place.port or 443, "path": path, "query": "", "read_only": False}
    facts |= {"operation": "mutation", "fields": [field]}
    return _action(facts, f"https://{str(place).removesuffix(':443')}{path} (mutation {field})")


def _action(facts: JsonObject, what: str) -> Action:
    summary = f"{facts['method']} {what} with the credential {facts['credential']}"
    return Action("request", facts | {"summary": summary})


def _may_be_graphql(text: str) -> bool:
    return "query" in text or "graphql" in text.lower()
