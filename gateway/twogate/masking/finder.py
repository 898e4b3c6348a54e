"""Finds the secrets in some bytes. One pass of RE2 picks the few places that need a closer look."""

import abc
import base64
import bisect
import functools
import itertools
import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from twogate.formats.regex import compile_re2
from twogate.masking import formats
from twogate.masking.formats import Span

SHORTEST = 6
_ELLIPSIS = "…".encode()
_UTF16 = re.compile(rb"(?:[\t-~]\x00){7,}+[\t-~]?")
_ESCAPE, _ESCAPED_SPLITS = rb"\u00", (rb"\u0000", rb"\u001b", rb"\u001B")
_COLOURS = re.compile(rb"((?>(?:\x1b\[[\d;]{0,32}[mK])+))")


def compiled(pattern: bytes) -> Any:
    return compile_re2(pattern, latin1=True, never_capture=True, max_mem=64 << 20)


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def may_be_split(data: bytes) -> bool:
    """Whether UTF-16 or colours may break up a value, so that no pattern matches it as it is."""
    has_escape = b"\\" in data and _ESCAPE in data and any(one in data for one in _ESCAPED_SPLITS)
    return has_escape or b"\0" in data or b"\x1b" in data


class Scanner(abc.ABC):
    """Finds what is to be masked, also in UTF-16 and across terminal colours."""

    reads_labels = False
    """Whether a JSON value's key counts as the words before it, and a number as text."""

    @property
    @abc.abstractmethod
    def _hints(self) -> Any:
        """An RE2 pattern that matches wherever there is something to find."""

    @abc.abstractmethod
    def _plain_spans(self, data: bytes) -> list[Span]: ...

    def may_find(self, data: bytes) -> bool:
        """A quick test: False only if there is nothing, even within the strings of JSON."""
        return bool(may_be_split(data) or self._hints.search(data))

    def pattern(self) -> bytes:
        return bytes(self._hints.pattern)

    def spans(self, data: bytes) -> list[Span]:
        """Return the places to mask, in order and without overlaps."""
        found = self._plain_spans(data)
        for run in _UTF16.finditer(data) if b"\0" in data else ():
            for start, end, name in self._plain_spans(run[0][::2]):
                found.append(Span(run.start() + 2 * start, run.start() + 2 * end - 1, name))
        if b"\x1b" in data:
            found += self._across_colours(data)
        return merged(found)

    def _across_colours(self, data: bytes) -> Iterator[Span]:
        """Find values that colour codes split, as when a search highlights part of a word."""
        parts = _COLOURS.split(data)
        ends = list(itertools.accumulate(map(len, parts[::2])))
        skipped = [0, *itertools.accumulate(map(len, parts[1::2]))]
        for start, end, name in self._plain_spans(b"".join(parts[::2])):
            first, last = bisect.bisect_right(ends, start), bisect.bisect_left(ends, end)
            yield Span(start + skipped[first], end + skipped[last], name)


class Finder(Scanner):
    """Finds known values, in any of their spellings, and the well-known formats."""

    def __init__(
        self, values: Mapping[bytes, str], renewed: Iterable[Mapping[bytes, str]] = ()
    ) -> None:
        """`values` are the lasting secrets with their names, and `renewed` spellings of others."""
        self.values = values
        self.spellings: dict[bytes, dict[bytes, str]] = {}
        """The name of each spelling's secret, grouped by the spelling's first bytes."""
        for value, name in values.items():
            for spelling in spellings_of(value):
                self.spellings.setdefault(spelling[:SHORTEST], {}).setdefault(spelling, name)
        for spellings in renewed:
            for spelling, name in spellings.items():
                self.spellings.setdefault(spelling[:SHORTEST], {}).setdefault(spelling, name)

    @functools.cached_property
    def _hints(self) -> Any:
        starts = {each[:8] for alike in self.spellings.values() for each in alike}
        starts |= {json.dumps(each.decode(errors="ignore"))[1:-1].encode() for each in starts}
        literals = ("".join(f"\\x{byte:02x}" for byte in each) for each in sorted(starts) if each)
        return compiled("|".join((*formats.HINTS, *literals)).encode())

    def _plain_spans(self, data: bytes) -> list[Span]:
        found: list[Span] = []
        at, covered, key_end = 0, range(0), 0
        while at < len(data) and (hint := self._hints.search(data, at)):
            start = hint.start()
            here = list(self._known_at(data, start))
            if start not in covered:
                here += formats.spans_at(data, start, within_key=start < key_end)
            if here:
                covered = range(here[-1].start, here[-1].end)
                key_end = covered.stop if here[-1].name == "private-key" else key_end
                found += here
            at = start + 1
        return found

    def _known_at(self, data: bytes, at: int) -> Iterator[Span]:
        for spelling, name in self.spellings.get(data[at : at + SHORTEST], {}).items():
            if data.startswith(spelling, at):
                yield Span(at, at + len(spelling), name)
            else:
                end = data.find(_ELLIPSIS, at, at + len(spelling) + len(_ELLIPSIS))
                if end > at and spelling.startswith(data[at:end]):  # a message has shortened it
                    yield Span(at, end, name)


def merged(spans: list[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap made one."""
    apart: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if apart and span.start < apart[-1].end:
            apart[-1] = apart[-1]._replace(end=max(span.end, apart[-1].end))
        else:
            apart.append(span)
    return apart


def spellings_of(value: bytes) -> set[bytes]:
    """Return the value as it is, and as JSON, URLs and base64 spell it."""
    text = value.decode(errors="replace")
    escaped = json.dumps(text)[1:-1]
    texts = [
        *(escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1], repr(text)[1:-1]),
        json.dumps(text, ensure_ascii=False)[1:-1],
        escaped.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&"}),  # as Go writes it
        *(quote(value), quote(value, safe=""), quote(value, safe="!*'()"), quote_plus(value)),
    ]
    return {each for each in (value, *map(encoded, texts), *_base64(value)) if each[SHORTEST - 1 :]}


def _base64(value: bytes) -> Iterator[bytes]:
    """Yield its base64 by itself, and at each of the three offsets within other bytes."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(value)
        for offset, mixed in enumerate((0, 2, 3)):
            yield encode(bytes(offset) + value)[mixed : (offset + len(value)) * 4 // 3]
    if len(value) > 57:  # the `base64` command breaks its lines
        yield base64.encodebytes(value).rstrip(b"=\n")[:-1]


_finder, _learning = Finder({}), threading.Lock()
_renewed: dict[str, dict[bytes, dict[bytes, str]]] = {}
"""By their holder, the secrets that are replaced from time to time, each with its spellings."""
_KEPT_OF_A_HOLDER = 8


def current() -> Finder:
    """Return the finder for all that this process has learnt."""
    return _finder


def learn(secrets: Iterable[tuple[str, bytes]]) -> None:
    """Add named secrets. None is forgotten: a value that left the config may still be in a file."""
    global _finder
    with _learning:
        new = {value: name for name, value in reversed(list(secrets))}
        if new.keys() - _finder.values.keys():
            _finder = Finder({**new, **_finder.values}, _all_renewed())


def learn_renewed(holder: str, name: str, values: Iterable[bytes]) -> None:
    """Add a holder's present secrets, and forget its oldest, since each hour may bring new ones."""
    global _finder
    with _learning:
        old = _renewed.get(holder, {})
        now = {each: old.get(each) or dict.fromkeys(spellings_of(each), name) for each in values}
        if now.keys() - old.keys():
            earlier = [item for item in old.items() if item[0] not in now]
            _renewed[holder] = dict([*earlier, *now.items()][-_KEPT_OF_A_HOLDER:])
            _finder = Finder(_finder.values, _all_renewed())


def _all_renewed() -> Iterator[dict[bytes, str]]:
    return (spellings for held in _renewed.values() for spellings in held.values())
