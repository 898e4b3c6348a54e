"""Masks output that must be passed on as it comes."""

import functools
from collections.abc import Iterator
from typing import Any

from twogate.masking import formats
from twogate.masking.finder import SHORTEST, compiled, current
from twogate.masking.formats import Span
from twogate.masking.masks import with_masks
from twogate.masking.truncation import MARGIN

_REMEMBERED = 64


@functools.cache
def _patterns() -> tuple[Any, Any]:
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
        return with_masks(text[:end], spans, start)


def _unfinished_starts(text: bytes, spans: list[Span]) -> Iterator[int]:
    """Yield each place where a secret may start that has not yet ended."""
    unfinished, open_key = _patterns()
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
