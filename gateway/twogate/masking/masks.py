"""Text and JSON with masks in place of secrets. What holds none comes back as the same object."""

import base64
import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from twogate.masking.finder import current, encoded
from twogate.masking.formats import Span
from twogate_audit import large_json

T = TypeVar("T")

MASK = re.compile(r"\[masked:[\w.-]{1,64}\]", re.ASCII)


def _mask(span: Span) -> str:
    return f"[masked:{span.name}]"


def covered(data: bytes, spans: Iterable[Span], start: int = 0) -> bytes:
    parts = []
    for span in spans:
        parts += [data[start : span.start], _mask(span).encode()]
        start = span.end
    return b"".join((*parts, data[start:]))


def masks_for(text: str, *, only_given: bool = False) -> set[str]:
    """Those that a reader of this text is shown. `only_given` leaves out mere formats."""
    given, spans = set(current().values.values()), current().spans(encoded(text))
    return {_mask(span) for span in spans if not only_given or span.name in given}


def masked_text(text: str) -> str:
    data = encoded(text)
    if not (spans := current().spans(data)):
        return text
    try:
        return covered(data, spans).decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a secret of raw bytes ended within a character
        return covered(data, spans).decode(errors="replace")


def masked_lines(text: str) -> list[str]:
    """One for each of the text's lines, for a view that shows some of them without the others."""
    data, parts, at = encoded(text), [], 0
    for span in current().spans(data):
        masks = [_mask(span).encode()] * (data.count(b"\n", span.start, span.end) + 1)
        parts += [data[at : span.start], b"\n".join(masks)]
        at = span.end
    return b"".join((*parts, data[at:])).decode(errors="replace").split("\n")


def masked(value: T) -> T:
    """Every string of a JSON value, and every key."""
    texts: list[str] = []
    has_blob = _gather(value, texts)
    if not has_blob and not current().may_find(encoded("\n".join(texts))):
        return value
    changed = _masked(value)
    return value if changed == value else cast(T, changed)


def texts_in(value: object) -> list[str]:
    """Every string of a JSON value, and every key."""
    texts: list[str] = []
    _gather(value, texts)
    return texts


def masked_json(data: bytes) -> bytes:
    if not current().may_find(data):
        return data
    value = large_json.loads(data)
    changed = masked(value)
    return data if changed is value else large_json.dumps(changed).encode()


def _gather(value: object, texts: list[str]) -> bool:
    """Returns whether there is a resource's `blob` among them."""
    waiting, has_blob = [value], False
    for each in waiting:
        if isinstance(each, str):
            texts.append(each)
        elif isinstance(each, dict):
            has_blob = has_blob or "blob" in each
            waiting += each
            waiting += each.values()
        elif isinstance(each, (list, tuple)):
            waiting += each
    return has_blob


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return masked_text(value)
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_masked, value))
    if not isinstance(value, dict):
        return value
    shown: dict[Any, Any] = {}
    for number, (key, item) in enumerate(value.items(), 1):
        name = _masked(key)
        if name != key and (name in shown or name in value):
            name = f"{name} ({number})"
        if key == "data" and value.get("type") in ("image", "audio") and isinstance(item, str):
            shown[name] = item
        else:
            shown[name] = _blob(item) if key == "blob" and "uri" in value else _masked(item)
    return shown


def _blob(text: Any) -> Any:
    """It must still be base64 afterwards."""
    try:
        data = base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        return _masked(text)
    spans = current().spans(data)
    return base64.b64encode(covered(data, spans)).decode() if spans else text
