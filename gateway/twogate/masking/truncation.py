"""Cuts long output without splitting what may be masked, since half could not be recognised."""

from twogate.masking.finder import current
from twogate.masking.formats import Span
from twogate.masking.personal import KINDS, REACH, finder_of

MARGIN = 16 << 10
"""How many bytes beyond a cut to look at: more than the longest key."""


def _split_by_the_cut(before: bytes, after: bytes) -> Span:
    """Return the personal data that a cut would split, counted from the cut. It may be empty."""
    cut = len(before := before[-REACH:])
    spans = finder_of(KINDS).spans(before + after[:REACH])
    split = (Span(start - cut, end - cut, kind) for start, end, kind in spans if start < cut < end)
    return next(split, Span(0, 0, ""))


def trim_head(head: bytes, following: bytes) -> bytes:
    """Return `head` less any secret that continues into `following`."""
    finder = current()
    alone = set(finder.spans(head))
    starts = (span.start for span in finder.spans(head + following) if span not in alone)
    return head[: min((len(head) + _split_by_the_cut(head, following).start, *starts))]


def trim_tail(preceding: bytes, tail: bytes) -> bytes:
    """Return `tail` less any secret that starts in `preceding`, perhaps many lines earlier."""
    finder, cut = current(), len(preceding)
    alone = {span.end + cut for span in finder.spans(tail) if span.start}
    ends = (span.end for span in finder.spans(preceding + tail) if span.end not in alone)
    return tail[max((cut + _split_by_the_cut(preceding, tail).end, *ends)) - cut :]


class ClippedOutput:
    """Keeps the first and last part of a stream, `most` bytes in all."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._head = self._tail = b""
        """Both keep a margin, which shows whether a cut would split a secret."""
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        kept = self._half + MARGIN
        self._head += data[: kept - len(self._head)]
        self._tail = (self._tail + data[-kept:])[-kept:]

    def text(self) -> str:
        """Return what was kept, with a note where the middle was cut out."""
        half, rest = self._half, self._total - len(self._head)
        if self._total <= 2 * half:
            return (self._head + self._tail[len(self._tail) - rest :]).decode(errors="replace")
        head = trim_head(self._head[:half], self._head[half:])
        start = len(self._tail) - half
        tail = trim_tail(self._tail[:start], self._tail[start:])
        cut = self._total - len(head) - len(tail)
        gap = f"\n[{cut:,} bytes of {self._total:,} were cut here]\n".encode()
        return (head + gap + tail).decode(errors="replace")
