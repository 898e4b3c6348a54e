"""Lists and counts that stay small, however long the log is."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

_MOST_NAMES = 10_000


def excerpt(text: str, most: int = 300) -> str:
    rest = len(text) - most
    return f"{text[:most]}… ({rest:,} more characters)" if rest > 0 else text


@dataclass
class Listing:
    """The first rows, and how many there were."""

    most: int = 100
    rows: list[dict[str, Any]] = field(default_factory=list)
    total: int = 0

    def add(self, row: dict[str, Any]) -> None:
        self.total += 1
        if len(self.rows) < self.most:
            self.rows.append({k: excerpt(v) if isinstance(v, str) else v for k, v in row.items()})

    @property
    def left_out(self) -> int:
        return self.total - len(self.rows)


@dataclass
class Ranking:
    """Counts by name. An agent can invent names without end, so late ones count only in total."""

    counts: Counter[str] = field(default_factory=Counter)
    total: int = 0

    def add(self, name: str) -> None:
        self.total += 1
        if name in self.counts or len(self.counts) < _MOST_NAMES:
            self.counts[name] += 1

    def top(self, most: int = 8) -> list[tuple[str, int]]:
        """The commonest names, then the rest together."""
        top = self.counts.most_common(most)
        rest = self.total - sum(count for _, count in top)
        return [*top, ("(all others)", rest)] if rest else top
