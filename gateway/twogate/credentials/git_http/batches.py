"""Rewrites the requests and replies of LFS's batch API."""

import json
from collections.abc import Callable
from typing import Any

from twogate.errors import GatewayError
from twogate.formats.git_url import Direction
from twogate.isolation.network.exchange import Reply, Request
from twogate.model import JsonObject

_LARGEST_REQUEST, _LARGEST_REPLY = 1 << 20, 32 << 20
_DIRECTIONS: dict[str, Direction] = {"download": "fetch", "upload": "push"}
_METHODS = {"fetch": {"download": "GET"}, "push": {"upload": "PUT", "verify": "POST"}}
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)


def _only(given: Any, *keys: str) -> JsonObject:
    return {key: given[key] for key in keys if key in given}


async def read_batch(request: Request) -> Direction:
    """Return a batch's direction, and write it anew so that no server can read another in it."""
    body = await request.body_start(_LARGEST_REQUEST + 1)
    try:
        given = json.loads(body if len(body) <= _LARGEST_REQUEST else b"")
        direction = _DIRECTIONS[given["operation"]]
        batch = _only(given, "operation", "ref", "hash_algo")
        batch["objects"] = [_only(each, "oid", "size") for each in given["objects"]]
    except _MALFORMED:
        raise GatewayError("the LFS batch is malformed or too long") from None
    # Any other way to transfer is a program of its own, which would need the tokens.
    request.replace_body(json.dumps(batch | {"transfers": ["basic"]}).encode())
    request.headers.set("Accept-Encoding", "identity")
    return direction


async def hide_actions(
    reply: Reply, direction: Direction, issue: Callable[[Any, str], JsonObject]
) -> None:
    """Put a ticket in the place of each action. `issue` takes the action and its method."""
    if not 200 <= reply.status < 300:
        return

    def shown(each: Any) -> JsonObject:
        given = each.get("actions") or each.get("_links") or {}
        methods = _METHODS[direction].items()
        actions = {name: issue(given[name], method) for name, method in methods if given.get(name)}
        ticketed = {"actions": actions, "authenticated": True} if actions else {}
        return _only(each, "oid", "size", "error") | ticketed

    try:
        batch = json.loads(await reply.read(_LARGEST_REPLY) or b"")
        objects = [*map(shown, batch["objects"] or ())]
    except _MALFORMED:
        raise GatewayError("the LFS server's answer is malformed or too long") from None
    if (batch.get("transfer") or "basic") != "basic":
        raise GatewayError("the LFS server does not offer the basic way to transfer")
    answer = _only(batch, "hash_algo") | {"transfer": "basic", "objects": objects}
    reply.replace_body(json.dumps(answer).encode())
