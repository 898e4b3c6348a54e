"""Cuts long output without splitting a secret, since half of one could not be recognised."""

from twogate.masking.finder import current

MARGIN = 16 << 10
"""How many bytes beyond a cut to look at: more than the longest key."""


def trim_head(head: bytes, following: bytes) -> bytes:
    """Return `head` less any secret that continues into `following`."""
    finder = current()
    alone = set(finder.spans(head))
    starts = (span.start for span in finder.spans(head + following) if span not in alone)
    return head[: min((len(head), *starts))]


def trim_tail(preceding: bytes, tail: bytes) -> bytes:
    """Return `tail` less any secret that starts in `preceding`, perhaps many lines earlier."""
    finder, cut = current(), len(preceding)
    alone = {span.end + cut for span in finder.spans(tail) if span.start}
    ends = (span.end for span in finder.spans(preceding + tail) if span.end not in alone)
    return tail[max((cut, *ends)) - cut :]
