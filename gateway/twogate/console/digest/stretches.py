"""Where the calls lie that a filter may admit: a bit for each record and trait, such as a tool.

In each block of records, the first traits get a bitmap of their own and the rest share some, as in
a Bloom filter. So no call is missed, and no choice of names costs over 20 bytes a record.
"""

from collections.abc import Iterator
from typing import TypeAlias

from twogate_audit.log.records import Record, label
from twogate_audit.read.selection import Selection

BLOCK = 8192
_OWN, _SHARED = 64, 64
_NAMES = ("workspace", "principal", "approver", "session_id", "tool")
_CHANGING = ("status", "decision")
"""These have few values, and always a bitmap of their own, from which a bit can be cleared."""
_NEAR, _LONGEST = 8, 256
"""Calls this near each other are read in one query, of at most so many records."""

Trait: TypeAlias = tuple[str, str | None]


class _Block:
    def __init__(self) -> None:
        self._own: dict[int, int] = {}
        self._shared = [0] * _SHARED

    def mark(self, trait: Trait, bit: int) -> None:
        key, own = hash(trait), self._own
        if key in own:
            own[key] |= bit
        elif trait[0] in _CHANGING or (len(own) < _OWN and trait[0] != "session_id"):
            own[key] = bit
        else:
            for place in _places(key):
                self._shared[place] |= bit

    def clear(self, trait: Trait, bit: int) -> None:
        self._own[hash(trait)] &= ~bit

    def having(self, trait: Trait) -> int:
        if (key := hash(trait)) in self._own or trait[0] in _CHANGING:
            return self._own.get(key, 0)
        if len(self._own) < _OWN and trait[0] != "session_id":
            return 0
        first, second, third = (self._shared[place] for place in _places(key))
        return first & second & third


class Stretches:
    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}

    def add(self, old: Record | None, new: Record) -> None:
        block, bit = self._at(new["seq"])
        for key in _CHANGING:
            if old:
                block.clear(_trait(key, old[key]), bit)
            block.mark(_trait(key, new[key]), bit)
        for key in _NAMES:
            if new[key] is not None:
                block.mark((key, new[key]), bit)
        for rule in new["rules"]:
            block.mark(("rule", rule), bit)

    def add_approver(self, seq: int, approver: str) -> None:
        block, bit = self._at(seq)
        block.mark(("approver", approver), bit)

    def candidates(
        self, wanted: list[set[Trait]], span: range, besides: set[int]
    ) -> list[tuple[int, int]]:
        """Each block's start and its bits within the span, oldest first."""
        found = []
        for number in range(span.start // BLOCK, -(-span.stop // BLOCK)):
            if block := self._blocks.get(number):
                start, bits = number * BLOCK, -1
                for spellings in wanted:
                    either = 0
                    for trait in spellings:
                        either |= block.having(trait)
                    bits &= either
                bits |= sum(1 << (seq - start) for seq in besides if seq // BLOCK == number)
                if bits:
                    low, high = max(span.start - start, 0), min(span.stop - start, BLOCK)
                    found.append((start, bits & ((1 << high) - (1 << low))))
        return found

    def _at(self, seq: int) -> tuple[_Block, int]:
        number, place = divmod(seq, BLOCK)
        if number not in self._blocks:
            self._blocks[number] = _Block()
        return self._blocks[number], 1 << place


def traits_of(selection: Selection) -> list[set[Trait]]:
    """A call needs one trait of each set. There are none if the log's own indexes suffice."""
    keys = [key for key in (*_CHANGING, *_NAMES, "rule") if getattr(selection, key) is not None]
    if keys == ["session_id"]:
        return []
    given = ((key, getattr(selection, key)) for key in keys)
    return [{_trait(key, name), _trait(key, label(name))} for key, name in given]


def runs(start: int, bits: int) -> Iterator[range]:
    """A block's candidates, newest first."""
    digits, gap = f"{bits:b}", "0" * _NEAR
    top, at = start + len(digits), 0
    while (at := digits.find("1", at)) >= 0:
        run = digits[at : at + _LONGEST].partition(gap)[0].rstrip("0")
        yield range(top - at - len(run), top - at)
        at += len(run)


def _trait(key: str, value: str | None) -> Trait:
    """No record tells when a running call is lost, so those two statuses are one trait."""
    return key, "unresolved" if (key, value) == ("status", "running") else value


def _places(key: int) -> tuple[int, int, int]:
    return key % _SHARED, (key >> 16) % _SHARED, (key >> 32) % _SHARED
