"""Keeps a body's statements in the order in which they were written.

Regorus runs a statement as soon as its variables have values, so it could fail, or print, where
OPA would have stopped before. Each statement is therefore made to mention the latest variable.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Body:
    parts: list[str] = field(default_factory=list)
    _latest: tuple[str, ...] = ()
    _bound: set[str] = field(default_factory=set)

    def in_turn(self, term: str, binds: Iterable[str] = ()) -> str:
        """The term, evaluated after what is in the body, unless that waits for it."""
        awaited = any(name in part for name in set(binds) - self._bound for part in self.parts)
        missing = [name for name in self._latest if name not in term]
        return f"[{term}, {', '.join(missing)}][0]" if missing and not awaited else term

    def add(self, text: str, binds: Iterable[str] = ()) -> None:
        self.parts.append(text)
        self._latest = tuple(sorted(set(binds) - self._bound)) or self._latest
        self._bound.update(self._latest)

    def __str__(self) -> str:
        return ";".join(self.parts)
