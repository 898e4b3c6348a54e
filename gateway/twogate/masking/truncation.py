"""Half a secret could not be recognised, so a cut that would split one takes all of it."""

from twogate.masking.finder import current

MARGIN = 16 << 10
"""How far beyond a cut to look: more than the longest key."""


def head_without_half(head: bytes, following: bytes) -> bytes:
    finder = current()
    alone = set(finder.spans(head))
    starts = (span.start for span in finder.spans(head + following) if span not in alone)
    return head[: min((len(head), *starts))]


def tail_without_half(preceding: bytes, tail: bytes) -> bytes:
    """A secret is known by its start, which for a key is many lines before its end."""
    finder, cut = current(), len(preceding)
    alone = {span.end + cut for span in finder.spans(tail) if span.start}
    ends = (span.end for span in finder.spans(preceding + tail) if span.end not in alone)
    return tail[max((cut, *ends)) - cut :]
