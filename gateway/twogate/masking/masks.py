"""Puts masks in place of secrets in text, JSON and streams. A value with none is not copied."""

import base64
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

from twogate.masking import formats
from twogate.masking.finder import SHORTEST, compiled, current, encoded
from twogate.masking.formats import Span
from twogate.masking.truncation import MARGIN
from twogate_audit import large_json

T = TypeVar("T")

MASK = re.compile(r"\[masked:[\w.-]{1,64}\]", re.ASCII)
_REMEMBERED = 64


def _mask(span: Span) -> str:
    return f"[masked:{span.name}]"


def _with_masks(data: bytes, spans: Iterable[Span], start: int = 0) -> bytes:
    parts = []
    for span in spans:
        parts += [data[start : span.start], _mask(span).encode()]
        start = span.end
    return b"".join((*parts, data[start:]))


def masks_for(text: str, *, only_given: bool = False) -> set[str]:
    """Return the masks that this text would get. `only_given` counts only known values."""
    given, spans = set(current().values.values()), current().spans(encoded(text))
    return {_mask(span) for span in spans if not only_given or span.name in given}


def masked_text(text: str) -> str:
    """Return the text with a mask in place of each secret."""
    data = encoded(text)
    if not (spans := current().spans(data)):
        return text
    try:
        return _with_masks(data, spans).decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a secret of raw bytes ended within a character
        return _with_masks(data, spans).decode(errors="replace")


def masked_lines(text: str) -> list[str]:
    """Mask the text and keep one entry for each line, for a view that shows only some of them."""
    data, parts, at = encoded(text), [], 0
    for span in current().spans(data):
        masks = [_mask(span).encode()] * (data.count(b"\n", span.start, span.end) + 1)
        parts += [data[at : span.start], b"\n".join(masks)]
        at = span.end
    return b"".join((*parts, data[at:])).decode(errors="replace").split("\n")


def masked(value: T) -> T:
    """Mask every string and every key of a JSON value."""
    texts: list[str] = []
    has_blob = _gather(value, texts)
    if not has_blob and not current().may_find(encoded("\n".join(texts))):
        return value
    changed = _masked(value)
    return value if changed == value else cast(T, changed)


def texts_in(value: object) -> list[str]:
    """Return every string and every key of a JSON value."""
    texts: list[str] = []
    _gather(value, texts)
    return texts


def masked_json(data: bytes) -> bytes:
    """Mask encoded JSON, parsing it only if it may hold a secret."""
    if not current().may_find(data):
        return data
    value = large_json.loads(data)
    changed = masked(value)
    return data if changed is value else large_json.dumps(changed).encode()


def _gather(value: object, texts: list[str]) -> bool:
    """Add the value's strings to `texts`, and return whether it holds a resource's `blob`."""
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
    """Mask the bytes behind base64, so that the result is still base64."""
    try:
        data = base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        return _masked(text)
    spans = current().spans(data)
    return base64.b64encode(_with_masks(data, spans)).decode() if spans else text


@functools.cache
def _unfinished_patterns() -> tuple[Any, Any]:
    unfinished = rb"""(?:%s)[\\"' :=]{0,13}\S*\z""" % formats.STARTS
    return compiled(unfinished), compiled(formats.KEY_HEADER + rb"(?:-{0,4}[^-])*-{0,7}\w{0,2}\z")


class MaskedStream:
    """Masks a stream. It holds back only what may start a secret, so that a prompt still shows.

    A secret's first few bytes may be passed on before it is recognised. The rest is then masked.
    """

    def __init__(self) -> None:
        self.has_masked = False
        self._passed = self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Take more bytes, and return those that can be passed on. Empty `data` ends the stream."""
        text, start = self._passed + self._held + data, len(self._passed)
        spans = [span for span in current().spans(text) if span.end > start]
        end = min(_unfinished_starts(text, spans), default=len(text)) if data else len(text)
        end = max(start, next((s.start for s in spans if s.start < end < s.end), end))
        spans = [span for span in spans if span.end <= end]
        self.has_masked |= bool(spans)
        self._passed, self._held = text[max(0, end - _REMEMBERED) : end], text[end:]
        return _with_masks(text[:end], spans, start)


def _unfinished_starts(text: bytes, spans: list[Span]) -> Iterator[int]:
    """Yield each place where a secret may start that has not yet ended."""
    unfinished, open_key = _unfinished_patterns()
    earliest = max(0, len(text) - MARGIN)
    if found := unfinished.search(text, earliest):
        yield found.start()
    if found := open_key.search(text, earliest):
        last_seen = max(found.start(), spans[-1].end if spans else 0)
        if len(text) - last_seen < 2 * formats.KEY_GAP:
            yield found.start()
    for first, spellings in current().spellings.items():
        at = max(0, len(text) - max(map(len, spellings))) - 1
        while (at := text.find(first[: SHORTEST - 2], at + 1)) >= 0:
            rest = text[at:]
            if any(each != rest and each.startswith(rest) for each in spellings):
                yield at
                break
