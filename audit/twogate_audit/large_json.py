"""JSON of any size, read and written so that other threads get their turn.

`json` holds Python's lock for the whole of a value, which for millions of items takes seconds.
"""

import heapq
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from twogate_audit.event_loop import before_slow_step, is_on_loop

LARGE = 1 << 17
"""About as many bytes of JSON as the event loop can deal with in a few milliseconds."""
_PER_VALUE, _RUN, _SORTED_RUN = 8, 512, 1 << 15
_CONTAINERS = (dict, list, tuple)
_SCALARS = frozenset({type(None), bool, int, float})
_COMPACT = json.JSONEncoder(separators=(",", ":"))


def exceeds(value: object, size: int = LARGE) -> bool:
    """Estimate whether a value's JSON is over `size` bytes, in time that `size` bounds."""
    waiting: list[Any] = [value]
    for each in waiting:
        if (kind := type(each)) is str:
            size -= len(each)
        elif kind in _SCALARS:
            pass
        elif isinstance(each, dict):
            if (size := size - _PER_VALUE * len(each)) < 0:
                return True
            waiting += each.values()
            try:
                size -= sum(map(len, each))
            except TypeError:  # a key that is no string
                waiting += each
        elif isinstance(each, (list, tuple)):
            if (size := size - _PER_VALUE * len(each)) < 0:
                return True
            waiting += each
        elif isinstance(each, str):
            size -= len(each)
    return size < 0


def before_walking(value: object) -> None:
    """Leave the event loop if the value is large. Call this before visiting all of it."""
    if is_on_loop() and exceeds(value):
        before_slow_step()


def loads(text: str | bytes, **hooks: Any) -> Any:
    """Do as `json.loads`. Large input gets hooks in Python, at which threads can switch."""
    if len(text) > LARGE:
        before_slow_step()
        hooks = {
            **hooks,
            "object_hook": lambda members: members,
            "parse_int": hooks.get("parse_int") or (lambda digits: int(digits)),
            "parse_float": hooks.get("parse_float") or (lambda digits: float(digits)),
        }
    return json.loads(text, **hooks)


def dumps(value: object, encoder: json.JSONEncoder = _COMPACT) -> str:
    """Return the same text as `encoder.encode`, for an encoder that does not indent."""
    if not exceeds(value):
        return encoder.encode(value)
    before_slow_step()
    return "".join(_pieces(value, encoder))


def _pieces(value: object, encoder: json.JSONEncoder) -> Iterator[str]:
    if not isinstance(value, _CONTAINERS):
        yield encoder.encode(value)
        return
    is_object = isinstance(value, dict)
    names_or_items = _sorted(value) if is_object and encoder.sort_keys else iter(value)
    yield "{" if is_object else "["
    separator = ""
    while run := list(islice(names_or_items, _RUN)):
        yield separator
        separator = encoder.item_separator
        yield from _run({key: value[key] for key in run} if is_object else run, encoder)
    yield "}" if is_object else "]"


def _run(run: dict[Any, Any] | list[Any], encoder: json.JSONEncoder) -> Iterator[str]:
    """Encode adjacent items of an array or an object, without the brackets."""
    if not exceeds(run):
        yield encoder.encode(run)[1:-1]
    elif len(run) > 1:
        items, middle = list(run.items() if isinstance(run, dict) else run), len(run) // 2
        yield from _run(type(run)(items[:middle]), encoder)
        yield encoder.item_separator
        yield from _run(type(run)(items[middle:]), encoder)
    elif isinstance(run, dict):
        ((key, member),) = run.items()
        yield encoder.encode({key: 0})[1:-2]
        yield from _pieces(member, encoder)
    else:
        yield from _pieces(run[0], encoder)


def _sorted(members: Any) -> Iterator[Any]:
    keys = list(members)
    starts = range(0, len(keys), _SORTED_RUN)
    return iter(heapq.merge(*(sorted(keys[at : at + _SORTED_RUN]) for at in starts)))
