"""A tool call as each model API spells it, read into a ToolCall."""

import json
import re
import secrets
from dataclasses import replace
from hashlib import sha256

from twogate import known_agents
from twogate.config.settings import Limits
from twogate.errors import InputError
from twogate.formats import lenient_json, strict_json
from twogate.formats.lines import Line
from twogate.formats.text import shorten
from twogate.model import Caller, JsonObject, ToolCall
from twogate_audit import large_json

MAX_NAME = 4096
"""Characters in an id or a tool's name."""

_TYPES = ("tool_use", "function", "function_call", "tool_call")
_WRAPPERS = ("function", "functionCall", "function_call")
_ARGUMENT_KEYS = ("arguments", "input", "args")
_META_ID_KEYS = [key for agent in known_agents.all_facts() if (key := agent.mcp_call_id_key)]
_NEW_EACH_TIME = ("id", "call_id", "_meta", "turn", "tokens")
_SORTED = json.JSONEncoder(sort_keys=True)
_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


def new_call_id() -> str:
    """Make an id for a call that came without one."""
    return f"call_{secrets.token_hex(12)}"


def is_generated(call_id: str) -> bool:
    """Tell whether an id has the form that `new_call_id` gives."""
    return re.fullmatch("call_[0-9a-f]{24}", call_id) is not None


def new_session_id() -> str:
    return f"sess_{secrets.token_hex(12)}"


def read_call(line: Line, caller: Caller, limits: Limits) -> ToolCall:
    """Read a call in any accepted shape. One that cannot be read comes back as `malformed`."""
    try:
        fields = strict_json.parse_line(line, limits.request, limits.depth)
    except InputError as error:
        return salvaged_call(line.data, caller, error)
    return call_from(fields, caller, limits)


def salvaged_call(data: bytes, caller: Caller, error: InputError) -> ToolCall:
    """Return a `malformed` call with the ids and the name that broken JSON still shows."""
    call = _addressed(lenient_json.salvage(data), caller)
    unnamed = data.replace(json.dumps(call.call_id).encode(), b"", 1)
    return replace(call, malformed=str(error), sent_digest=sha256(unnamed).hexdigest())


def call_from(fields: object, caller: Caller, limits: Limits) -> ToolCall:
    """Do as `read_call` with JSON that is already parsed."""
    call = _addressed(fields if isinstance(fields, dict) else {}, caller)
    try:
        return _completed(call, _object(fields, "a call"), limits)
    except InputError as error:
        return replace(call, malformed=str(error), sent_digest=_digest(fields))


def read_mcp_call(params: JsonObject, caller: Caller, malformed: str | None = None) -> ToolCall:
    """Read the `params` of a `tools/call`, which cannot choose their session or context."""
    name, arguments = params.get("name"), params.get("arguments")
    given_id, checked = _first_text(*_meta_ids(params)), {}
    if not malformed:
        try:
            _check_name(name)
            checked = _optional_object(arguments, "'arguments'")
        except InputError as error:
            malformed = str(error)
    call_id, tool = given_id or new_call_id(), _first_text(name)
    call = ToolCall(caller, call_id, tool, checked, malformed=malformed, has_new_id=not given_id)
    return replace(call, sent_digest=_digest(params)) if malformed else call


def _digest(sent: object) -> str:
    """Hash a call without the fields that a retry would change."""
    if isinstance(sent, dict):
        sent = {
            key: {**value, "id": None} if key in _WRAPPERS and isinstance(value, dict) else value
            for key, value in sent.items()
            if key not in _NEW_EACH_TIME
        }
    return sha256(large_json.dumps(sent, _SORTED).encode()).hexdigest()


def _addressed(fields: JsonObject, caller: Caller) -> ToolCall:
    """Return a call with only its ids and its name, as far as those are usable."""
    body = next((fields[key] for key in _WRAPPERS if isinstance(fields.get(key), dict)), fields)
    # Responses items have both ids, and `call_id` is the one that the answer must carry.
    ids = [fields.get("call_id"), *_meta_ids(fields)]
    if "jsonrpc" not in fields:
        ids += [body.get("id"), fields.get("id")]
    caller = replace(caller, session_id=_first_text(fields.get("session_id"), caller.session_id))
    return ToolCall(caller, _first_text(*ids) or new_call_id(), _first_text(body.get("name")), {})


def _completed(call: ToolCall, fields: JsonObject, limits: Limits) -> ToolCall:
    if (kind := fields.get("type")) not in (None, *_TYPES):
        came = repr(shorten(kind, 80)) if isinstance(kind, str) else _KINDS[type(kind)]
        raise InputError(f"'type' must be tool_use, function or function_call, not {came}")
    holder = _only_key(fields, ("name", *_WRAPPERS))
    body = fields
    if holder in _WRAPPERS:
        _only_key(fields, (holder, *_ARGUMENT_KEYS))
        body = _object(fields[holder], repr(holder))
    _check_name(body.get("name"))
    for owner, key in ((fields, "call_id"), (fields, "id"), (body, "id"), (fields, "session_id")):
        if owner.get(key) is not None:
            _check_text(owner[key], key)
    turn, tokens = _optional_count(fields, "turn"), _optional_count(fields, "tokens")
    context = _optional_object(fields.get("context"), "'context'")
    arguments = _arguments(body, limits)
    return replace(call, arguments=arguments, turn=turn, tokens=tokens, context=context)


def _optional_count(fields: JsonObject, key: str) -> int | None:
    count = fields.get(key)
    if count is not None and (type(count) is not int or not 0 <= count < 2**53):
        raise InputError(f"{key!r} must be a whole number, 0 or more")
    return count


def _arguments(body: JsonObject, limits: Limits) -> JsonObject:
    key = _only_key(body, _ARGUMENT_KEYS)
    if key is None:
        # Running the tool with no arguments would be a guess.
        if misplaced := _only_key(body, ("parameters", "params", "tool_input")):
            raise InputError(f"a call's arguments go under 'arguments', not {misplaced!r}")
        return {}
    value = body[key]
    if key == "arguments" and isinstance(value, str):
        try:
            value = strict_json.parse(value.strip() or "{}", limits.request, limits.depth)
        except InputError as error:
            raise InputError(f"in 'arguments': {error}") from error
    return _object(value, repr(key))


def _only_key(fields: JsonObject, keys: tuple[str, ...]) -> str | None:
    """Return whichever of `keys` is set. Two are refused, as the host might read the other."""
    present = [key for key in keys if fields.get(key) is not None]
    if len(present) > 1:
        raise InputError(f"the call is ambiguous: it has both {present[0]!r} and {present[1]!r}")
    return present[0] if present else None


def _meta_ids(fields: JsonObject) -> list[object]:
    meta = fields.get("_meta")
    return [meta.get(key) for key in _META_ID_KEYS] if isinstance(meta, dict) else []


def _first_text(*values: object) -> str:
    return next((v for v in values if isinstance(v, str) and 0 < len(v) <= MAX_NAME), "")


def _check_name(name: object) -> None:
    if name in (None, ""):
        raise InputError('the call names no tool: expected {"name": …, "arguments": {…}}')
    _check_text(name, "name")


def _check_text(value: object, key: str) -> None:
    if not isinstance(value, str):
        raise InputError(f"{key!r} must be a string, not {_KINDS[type(value)]}")
    if len(value) > MAX_NAME:
        raise InputError(f"{key!r} is longer than {MAX_NAME:,} characters")


def _object(value: object, what: str) -> JsonObject:
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object, not {_KINDS[type(value)]}")
    return value


def _optional_object(value: object, what: str) -> JsonObject:
    return {} if value is None else _object(value, what)
