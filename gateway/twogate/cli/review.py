"""Showing a person what an agent has changed in the files that govern it, before it takes force."""

import difflib
import os
from collections.abc import Iterator

from twogate.config.accepted.changes import Review
from twogate.config.files import Entry
from twogate.formats.text import decode

_MOST_MATCHED = 20_000
"""Of a file with more lines, all are shown: matching them could take minutes."""
_KINDS = {
    "folder": "a folder",
    "absent": "missing",
    "dangling": "missing",
    "other": "no plain file",
}


def diff_lines(review: Review) -> Iterator[str]:
    """Yield all that accepting would change. The lines may hold control characters."""
    folder = os.path.dirname(review.accepted.config) + os.sep
    for path, old, new in review.differences:
        name = path.removeprefix(folder)
        yield from (f"--- {name} (accepted: {_nature(old)})", f"+++ {name} (now: {_nature(new)})")
        before, after = _lines(old), _lines(new)
        if max(len(before), len(after)) > _MOST_MATCHED:
            yield from (*(f"-{line}" for line in before), *(f"+{line}" for line in after))
        elif before != after:
            yield from list(difflib.unified_diff(before, after, lineterm=""))[2:]
        elif old and new and old.digest != new.digest:
            yield "The text is the same, in another encoding or with other line ends."


def _nature(entry: Entry | None) -> str:
    if entry is None:
        return "missing"
    words = _KINDS.get(entry.kind) or (f"unread, as {entry.why}" if entry.why else "a file")
    words += f" with {entry.names} hard links" * (entry.names > 1)
    return f"{words}, through a link to {entry.real}" if entry.links else words


def _lines(entry: Entry | None) -> list[str]:
    text = decode(entry.data, "replace") if entry else ""
    text = text.replace("\r\n", "\n").replace("\r", "\n").expandtabs(4)
    return text.removesuffix("\n").split("\n") if text else []
