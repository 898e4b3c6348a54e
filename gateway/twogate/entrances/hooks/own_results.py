"""Takes the result of an agent's own tool apart for a replacing handler, and puts it together.

Claude Code ignores a replacement that is not in the tool's own shape, and would show the raw text.
So each text in the result becomes a block, and the handler's blocks go back in the same places.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from twogate.feedback.replacements import text_of
from twogate.model import Outcome, Result, text_block

_STRUCTURED = "structuredContent"
# The values of these say what shape the rest has.
_TAGS = ("type", "mode", "status", "mimeType", "mediaType")
_NOTHING = "[withheld]"
_BODIES = ("content", "stdout", "text", "result", "output")


def with_texts_of(response: Any, outcome: Outcome) -> Outcome:
    """Return the outcome with a block for each text, uncut, so that the handler sees it all."""
    content = tuple(text_block(text) for _, text in _texts(response))
    has_structure = isinstance(response, dict) and _STRUCTURED in response
    upstream = {_STRUCTURED: response[_STRUCTURED]} if has_structure else None
    return replace(outcome, content=content, upstream=upstream)


def in_shape_of(response: Any, result: Result | None) -> Any:
    """Return the response with the result's texts in place of its own. None withholds them."""
    old, blocks = _texts(response), result.content if result else ()
    new = [text_of([block]) for block in blocks]
    if old and len(new) != len(old):
        body = max(range(len(old)), key=lambda at: (old[at][0] in _BODIES, len(old[at][1])))
        new = [(text_of(blocks) or _NOTHING) * (at == body) for at in range(len(old))]
    texts = iter(new)
    shown = _mapped(response, lambda *_: next(texts))
    if isinstance(shown, dict) and _STRUCTURED in shown:
        extras = (result and result.upstream_extras) or {}
        del shown[_STRUCTURED]
        shown |= {_STRUCTURED: extras[_STRUCTURED]} if _STRUCTURED in extras else {}
    return shown


def _texts(response: Any) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    _mapped(response, lambda key, text: found.append((key, text)))
    return found


def _mapped(value: Any, change: Callable[[str, str], Any], key: str = "") -> Any:
    if isinstance(value, str):
        is_tag = key in _TAGS and value.isascii() and " " not in value and len(value) < 32
        return value if is_tag or not value else change(key, value)
    if isinstance(value, list):
        return [_mapped(item, change, key) for item in value]
    if not isinstance(value, dict):
        return value
    kept = ["data", "base64"] if "image" in str(value.get("type")) else []
    kept += [] if key else [_STRUCTURED]
    return {k: v if k in kept else _mapped(v, change, k) for k, v in value.items()}
