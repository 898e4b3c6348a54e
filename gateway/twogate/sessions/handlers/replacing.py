"""Reads the answer of an `after` handler that replaces a result.

No error here quotes the handler, since what it printed may be the very text that it is to hide.
"""

from typing import Any, NamedTuple

from twogate.errors import GatewayError, InputError
from twogate.formats import strict_json
from twogate.model import JsonObject, text_block
from twogate.sessions.handlers.transport import MOST_REPLACING, Reply

_DEPTH = 128
_NEEDS = {"text": ("text",), "image": ("data", "mimeType"), "audio": ("data", "mimeType")}
_NEEDS |= {"resource_link": ("uri", "name")}


class Replacement(NamedTuple):
    content: list[JsonObject]
    structured: Any = None


def replacement_in(reply: Reply) -> tuple[Replacement | None, str]:
    """Return the new output, if there is one, and the note. Raises GatewayError for a failure."""
    if reply.status:
        raise GatewayError(f"it ended with exit status {reply.status}")
    if not reply.output.strip():
        return None, ""
    try:
        fields = strict_json.parse(reply.output, MOST_REPLACING, _DEPTH)
    except InputError:
        fields = None
    if not isinstance(fields, dict) or not ("result" in fields or fields.keys() <= {"note"}):
        raise GatewayError('its answer is neither empty nor JSON with a "result"')
    note = fields["note"].strip() if isinstance(fields.get("note"), str) else ""
    return _replacement(fields["result"]) if "result" in fields else None, note


def _replacement(result: object) -> Replacement:
    fields = result if isinstance(result, dict) else {"content": result}
    content = fields.get("content", [] if "structured_content" in fields else None)
    content = [text_block(content)] if isinstance(content, str) else content
    if not (isinstance(content, list) and all(map(_is_block, content))):
        raise GatewayError('its "result" is neither text nor an object with blocks in "content"')
    return Replacement(content, fields.get("structured_content"))


def _is_block(block: object) -> bool:
    match block:
        case {"type": "resource", "resource": {"uri": str()}}:
            return True
        case {"type": str() as kind, **fields} if kind in _NEEDS:
            return all(isinstance(fields.get(key), str) for key in _NEEDS[kind])
    return False
