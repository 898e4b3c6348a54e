"""When the rules of a workspace changed, and how.

A `policy` record says only that some process loaded a set. The next decision that names the set
says where. A set that decides again without being loaded again is another process taking its turn.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import NamedTuple

from twogate_audit.log.record_types import DecisionRecord, PolicyRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of
from twogate_audit.stores.store import Transaction

_MOST_CHANGES = 100
_MOST_DIFF_LINES = 400


class PolicySet(NamedTuple):
    digest: str
    revision: str | None


@dataclass
class Change:
    workspace: str
    before: PolicySet
    after: PolicySet
    time: str
    seq: int
    """Of the first decision under `after`."""
    returns: bool
    """Whether the workspace had used `after` before."""
    times: int = 0
    last_time: str = ""
    diff: list[tuple[str, str]] | None = None
    """Each line's kind and text. None if the log lacks the sources of either set."""
    lines_left_out: int = 0


@dataclass
class _Workspace:
    in_force: PolicySet
    seen: set[PolicySet]


@dataclass
class PolicyHistory:
    """Takes every record from the log's first, and keeps what happened in the period."""

    changes: list[Change] = field(default_factory=list)
    total: int = 0
    used: Counter[tuple[str, PolicySet]] = field(default_factory=Counter)
    """Decisions, by workspace and set."""
    _loaded: Counter[PolicySet] = field(default_factory=Counter)
    _workspaces: dict[str, _Workspace] = field(default_factory=dict)

    @property
    def left_out(self) -> int:
        return self.total - sum(change.times for change in self.changes)

    def add(self, record: Record, in_period: bool) -> None:
        if isinstance(record, PolicyRecord):
            self._loaded[PolicySet(record.policy, record.revision)] += 1
        elif isinstance(record, DecisionRecord) and record.policy:
            self._decided(record, PolicySet(record.policy, record.revision), in_period)

    def add_diffs(self, transaction: Transaction) -> None:
        for change in self.changes:
            before, after = (_sources(transaction, one) for one in (change.before, change.after))
            if before is not None and after is not None:
                lines = list(_diff(before, after))
                change.diff = lines[:_MOST_DIFF_LINES]
                change.lines_left_out = len(lines) - len(change.diff)

    def _decided(self, record: DecisionRecord, named: PolicySet, in_period: bool) -> None:
        place = self._workspaces.setdefault(record.workspace, _Workspace(named, {named}))
        if just_loaded := self._loaded[named] > 0:
            self._loaded[named] -= 1
        if in_period:
            self.used[record.workspace, named] += 1
        if named != place.in_force and (just_loaded or named not in place.seen):
            if in_period:
                self._changed(record, place, named)
            place.in_force = named
            place.seen.add(named)

    def _changed(self, record: DecisionRecord, place: _Workspace, after: PolicySet) -> None:
        self.total += 1
        step = record.workspace, place.in_force, after
        change = next((c for c in self.changes if (c.workspace, c.before, c.after) == step), None)
        if change is None:
            change = Change(*step, record.time, record.seq, after in place.seen)
            if len(self.changes) < _MOST_CHANGES:
                self.changes.append(change)
        change.times += 1
        change.last_time = record.time


def _sources(transaction: Transaction, named: PolicySet) -> dict[str, str] | None:
    record = lookup.policy_sources(transaction, named.digest)
    stored = payload_of(transaction, record) if record else None
    if stored is None:
        return None
    options = json.dumps(stored["options"], indent=2, sort_keys=True, ensure_ascii=False)
    return {**stored["files"], "(options)": options}


def _diff(before: dict[str, str], after: dict[str, str]) -> Iterator[tuple[str, str]]:
    kinds = {"+": "added", "-": "removed", "@": "hunk", " ": "same"}
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if old != new:
            yield "file", name + (" (new)" if old is None else " (removed)" if new is None else "")
            lines = list(unified_diff(_lines(old), _lines(new), lineterm=""))
            yield from ((kinds[line[0]], line) for line in lines[2:])


def _lines(text: str | None) -> list[str]:
    # `splitlines` would also break at characters that do not end a comment in Rego.
    return text.removesuffix("\n").split("\n") if text else []
