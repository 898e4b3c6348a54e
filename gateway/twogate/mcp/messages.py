"""JSON-RPC messages: reading them strictly, and writing them."""

from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeAlias

import msgspec

from twogate.config.settings import Limits
from twogate.errors import InputError, TwogateError
from twogate.formats import strict_json
from twogate.formats.lines import Line
from twogate.mcp.methods import CALL_TOOL, CANCELLED
from twogate.mcp.protocol import INVALID_REQUEST, PARSE_ERROR
from twogate.model import JsonObject

Id: TypeAlias = int | str
Send: TypeAlias = Callable[[JsonObject], Awaitable[None]]


class RpcError(TwogateError):
    """A JSON-RPC error, to be passed on as it is."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    @classmethod
    def from_json(cls, error: JsonObject) -> Self:
        return cls(error["code"], error["message"], error.get("data"))

    def to_json(self) -> JsonObject:
        """Return the `error` member of a response."""
        fields: JsonObject = {"code": self.code, "message": self.message}
        return fields if self.data is None else {**fields, "data": self.data}


class Message(msgspec.Struct, frozen=True):
    """One JSON-RPC message.

    A request has an id and a method, a notification has no id, and a response has no method.
    """

    id: Id | None
    method: str | None
    params: JsonObject = msgspec.field(default_factory=dict)
    answer: JsonObject | RpcError | None = None
    fault: RpcError | None = None
    """Why it could not be read. The other fields then hold what could be salvaged."""

    @property
    def meta(self) -> JsonObject:
        return object_at(self.params, "_meta")

    @property
    def wants_reply(self) -> bool:
        """Whether this is a request, or could not be read."""
        return self.fault is not None or (self.id is not None and self.method is not None)


def read(line: Line, limits: Limits) -> Message:
    """Parse a client's message strictly. One that cannot be read comes back with a `fault`."""
    code = INVALID_REQUEST if line.too_long else PARSE_ERROR
    try:
        fields = strict_json.parse_line(line, limits.request, limits.depth)
        code = INVALID_REQUEST
        return _message(fields)
    except InputError as error:
        fields, fault = line.salvage(), RpcError(code, str(error))
    if _is_response(fields):  # its id is not the client's own
        return Message(None, None, fault=fault)
    found, method = fields.get("id"), fields.get("method")
    return Message(
        found if is_id(found) else None,
        method if isinstance(method, str) else None,
        object_at(fields, "params"),
        fault=fault,
    )


def _message(fields: object) -> Message:
    if isinstance(fields, list):
        raise InputError("batches are not supported: send one JSON object at a time")
    if not isinstance(fields, dict):
        raise InputError("not JSON-RPC: expected one JSON object")
    _expect(fields.get("jsonrpc") == "2.0", "jsonrpc", '"2.0"')
    if _is_response(fields):
        return _response(fields)
    found, method, params = fields.get("id"), fields.get("method"), fields.get("params")
    # Some clients write a notification's missing id as null.
    is_notice = str(method).startswith("notifications/") and found is None
    if not (is_notice or ("id" not in fields and method != CALL_TOOL)):
        _expect(is_id(found), "id", "a string or an integer")
    _expect(isinstance(method, str), "method", "a string")
    _expect(params is None or isinstance(params, dict), "params", "an object")
    return Message(found, method, params or {})


def _response(fields: JsonObject) -> Message:
    found, error = fields.get("id"), object_at(fields, "error")
    _expect(found is None or is_id(found), "id", "a string or an integer")
    if "result" in fields:
        _expect(isinstance(fields["result"], dict), "result", "an object")
        return Message(found, None, answer=fields["result"])
    is_valid = isinstance(error.get("code"), int) and isinstance(error.get("message"), str)
    _expect(is_valid, "error", "an object with a code and a message")
    return Message(found, None, answer=RpcError.from_json(error))


def _is_response(fields: JsonObject) -> bool:
    return "method" not in fields and ("result" in fields or "error" in fields)


def _expect(holds: bool, key: str, expected: str) -> None:
    if not holds:
        raise InputError(f"not JSON-RPC: {key!r} must be {expected}")


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def object_at(fields: JsonObject, key: str) -> JsonObject:
    """Return the object under `key`, or an empty one if something else is there."""
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def notice(method: str, params: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def cancellation(request_id: Id) -> JsonObject:
    return notice(CANCELLED, {"requestId": request_id})


def response(request_id: Id | None, answer: JsonObject | RpcError) -> JsonObject:
    """Return the response that carries a result or an error."""
    if isinstance(answer, RpcError):
        return {"jsonrpc": "2.0", "id": request_id, "error": answer.to_json()}
    return {"jsonrpc": "2.0", "id": request_id, "result": answer}
