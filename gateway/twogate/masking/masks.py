"""Puts masks in text, JSON and streams. A value that needs none is not copied.

Secrets are always masked. Personal data is masked if it is of the `kinds` that a caller gives.
"""

import base64
import bisect
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

import msgspec

from twogate.masking import formats, personal
from twogate.masking.finder import (
    SHORTEST,
    Scanner,
    compiled,
    current,
    encoded,
    may_be_split,
    merged,
)
from twogate.masking.formats import Span
from twogate.masking.personal import KINDS, NO_KINDS, Kinds, finder_of
from twogate.masking.truncation import MARGIN
from twogate_audit import large_json

T = TypeVar("T")

MASK = re.compile(r"\[masked:[\w.-]{1,64}\]", re.ASCII)
_REMEMBERED = 64
_AFTER_A_KEY, _ENDS_A_MEMBER = re.compile(rb'[^\\]": ?\Z'), re.compile(rb"\s{0,64}[,}]")
_WORD_LIST = re.compile(rb'"arg[sv]":\[')
_HIDDEN_FROM_HINTS = re.compile(rb'"(?:blob"|arg[sv]":\[)')
_LONGEST_LABEL, _FEW_ITEMS = 32, 8
_FEW_VALUES, _LONG_TEXT = 24, 64 << 10


def _mask(span: Span) -> str:
    return f"[masked:{span.name}]"


def _with_masks(
    data: bytes, spans: Iterable[Span], start: int = 0, end: int | None = None
) -> bytes:
    parts = []
    for span in spans:
        mask = _mask(span).encode()
        parts += [data[start : span.start], b'"%b"' % mask if _is_json_number(data, span) else mask]
        start = span.end
    return b"".join((*parts, data[start:end]))


def _is_json_number(data: bytes, span: Span) -> bool:
    """Its mask needs quotes, or a text that was JSON would be so no longer."""
    return bool(
        span.name in KINDS
        and data[span.start : span.end].isdigit()
        and _AFTER_A_KEY.search(data, max(0, span.start - 4), span.start)
        and _ENDS_A_MEMBER.match(data, span.end)
    )


def _spans(data: bytes, kinds: Kinds) -> list[Span]:
    secrets = current().spans(data)
    return merged(secrets + finder_of(kinds).spans(data)) if kinds else secrets


def masks_for(text: str, kinds: Kinds = NO_KINDS, *, only_given: bool = False) -> set[str]:
    """Return the masks that this text would get. Of secrets, `only_given` counts known values."""
    given, spans = {*current().values.values(), *kinds}, _spans(encoded(text), kinds)
    return {_mask(span) for span in spans if not only_given or span.name in given}


def masked_text(text: str, kinds: Kinds = NO_KINDS) -> str:
    """Return the text with a mask in place of each secret."""
    shown = _masked_string(text, current())
    return _masked_string(shown, finder_of(kinds)) if kinds else shown


def masked_line(text: str) -> str:
    """Mask a line for standard error or a trace, as any log of this process would."""
    return masked_text(text, personal.logged())


def _masked_string(text: str, finder: Scanner, key: str = "") -> str:
    label = encoded(f"{key[-_LONGEST_LABEL:]}= ") if key and finder.reads_labels else b""
    data = label + encoded(text)
    if not (spans := [span for span in finder.spans(data) if span.start >= len(label)]):
        return text
    shown = _with_masks(data, spans, len(label))
    try:
        return shown.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a secret of raw bytes ended within a character
        return shown.decode(errors="replace")


def masked_lines(text: str, kinds: Kinds = NO_KINDS) -> list[str]:
    """Mask the text and keep one entry for each line, for a view that shows only some of them."""
    data, parts, at = encoded(text), [], 0
    for span in _spans(data, kinds):
        masks = [_mask(span).encode()] * (data.count(b"\n", span.start, span.end) + 1)
        parts += [data[at : span.start], b"\n".join(masks)]
        at = span.end
    return b"".join((*parts, data[at:])).decode(errors="replace").split("\n")


def masked(value: T, kinds: Kinds = NO_KINDS) -> T:
    """Mask every string and every key of a JSON value."""
    texts: list[str] = []
    has_blob = _gather(value, texts)
    if has_blob or current().may_find(encoded("\n".join(texts))):
        value = _unless_equal(value, current())
    return without_personal_data(value, kinds)


def without_personal_data(value: T, kinds: Kinds) -> T:
    """Mask these kinds alone in a JSON value. A number that is one becomes a string."""
    is_suspect = kinds and (_is_mostly_text(value) or _may_be_in(value, finder_of(kinds)))
    return _unless_equal(value, finder_of(kinds)) if is_suspect else value


def _is_mostly_text(value: object) -> bool:
    """Whether it has so few values for its length that walking it is quicker than encoding it."""
    waiting, length = [value], 0
    for each in waiting:
        if isinstance(each, str):
            length += len(each)
        elif isinstance(each, dict | list | tuple):
            if len(waiting) + len(each) > _FEW_VALUES:
                return False
            waiting += each.values() if isinstance(each, dict) else each
    return length > _LONG_TEXT


def _may_be_in(value: object, finder: Scanner) -> bool:
    try:  # as JSON, numbers are text and each value follows its key
        data = msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        return True
    return _may_be_in_json(data, finder)


def _may_be_in_json(data: bytes, finder: Scanner) -> bool:
    if finder.may_find(data) or b'"blob"' in data:
        return True
    return _WORD_LIST.search(data) is not None and finder.may_find(data.replace(b'","', b" "))


def _unless_equal(value: T, finder: Scanner) -> T:
    changed = _masked(value, finder)
    return value if changed == value else cast(T, changed)


def texts_in(value: object) -> list[str]:
    """Return every string and every key of a JSON value."""
    texts: list[str] = []
    _gather(value, texts)
    return texts


def may_hold(data: bytes, kinds: Kinds) -> bool:
    """A quick test of encoded JSON: False only if it holds no personal data of these kinds."""
    return bool(kinds) and _may_be_in_json(data, finder_of(kinds))


@functools.lru_cache(maxsize=4)
def _either(one: Scanner, other: Scanner) -> Any:
    """One pass takes half as long as two, which for a large value is worth compiling."""
    return compiled(one.pattern() + b"|" + other.pattern())


def masked_json(data: bytes, kinds: Kinds = NO_KINDS) -> bytes:
    """Mask encoded JSON, parsing it only if it may hold something to mask."""
    is_long = kinds and len(data) > large_json.LARGE and not _HIDDEN_FROM_HINTS.search(data)
    if is_long and not (may_be_split(data) or _either(current(), finder_of(kinds)).search(data)):
        return data
    if not (current().may_find(data) or may_hold(data, kinds)):
        return data
    value = large_json.loads(data)
    changed = masked(value, kinds)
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


def _masked(value: Any, finder: Scanner, under: str = "") -> Any:
    if isinstance(value, str):
        return _masked_string(value, finder, under)
    if isinstance(value, list | tuple):
        if finder.reads_labels and under in ("argv", "args"):
            value = _masked_across_words(value, finder)
        skips = finder.reads_labels and len(value) > _FEW_ITEMS
        items = (
            item
            if skips and not _may_be_in({under: item}, finder)
            else _masked(item, finder, under)
            for item in value
        )
        return tuple(items) if isinstance(value, tuple) else list(items)
    if finder.reads_labels and isinstance(value, int | float):
        found = MASK.search(_masked(repr(value), finder, under))
        return found[0] if found else value
    if not isinstance(value, dict):
        return value
    shown: dict[Any, Any] = {}
    for number, (key, item) in enumerate(value.items(), 1):
        name = _masked(key, finder)
        if name != key and (name in shown or name in value):
            name = f"{name} ({number})"
        if key == "data" and value.get("type") in ("image", "audio") and isinstance(item, str):
            shown[name] = item
        elif key == "blob" and "uri" in value:
            shown[name] = _blob(item, finder)
        else:
            shown[name] = _masked(item, finder, str(key))
    return shown


def _masked_across_words(words: Any, finder: Scanner) -> Any:
    """A shell splits a number that is written in groups, so each of its words gets the mask."""
    if not all(isinstance(word, str) for word in words):
        return words
    parts = [encoded(word) for word in words]
    starts, shown = list(itertools.accumulate((len(p) + 1 for p in parts), initial=0)), list(words)
    for span in finder.spans(b" ".join(parts)):
        first, last = (bisect.bisect_right(starts, at) - 1 for at in (span.start, span.end - 1))
        for at in range(first, last + 1) if first < last else ():
            inside = Span(max(0, span.start - starts[at]), span.end - starts[at], span.name)
            shown[at] = _with_masks(parts[at], [inside]).decode(errors="replace")
    return type(words)(shown)


def _blob(text: Any, finder: Scanner) -> Any:
    """Mask the bytes behind base64, so that the result is still base64."""
    try:
        data = base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        return _masked(text, finder)
    spans = finder.spans(data)
    return base64.b64encode(_with_masks(data, spans)).decode() if spans else text


@functools.cache
def _unfinished_patterns() -> tuple[Any, Any]:
    unfinished = rb"""(?:%s)[\\"' :=]{0,13}\S*\z""" % formats.STARTS
    return compiled(unfinished), compiled(formats.KEY_HEADER + rb"(?:-{0,4}[^-])*-{0,7}\w{0,2}\z")


class MaskedStream:
    """Masks a stream. It holds back only what may start a secret, so that a prompt still shows.

    A secret's first few bytes may be passed on before it is recognised. The rest is then masked.
    """

    def __init__(self, kinds: Kinds = NO_KINDS) -> None:
        self.has_masked, self._kinds = False, kinds
        self._passed = self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Take more bytes, and return those that can be passed on. Empty `data` ends the stream."""
        text, start = self._passed + self._held + data, len(self._passed)
        spans = [span for span in _spans(text, self._kinds) if span.end > start]
        end = min(_unfinished_starts(text, spans), default=len(text)) if data else len(text)
        if data and self._kinds:
            end = min(end, finder_of(self._kinds).unfinished_start(text))
        end = max(start, next((s.start for s in spans if s.start < end < s.end), end))
        spans = [span for span in spans if span.end <= end]
        self.has_masked |= bool(spans)
        self._passed, self._held = text[max(0, end - _REMEMBERED) : end], text[end:]
        return _with_masks(text, spans, start, end)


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
