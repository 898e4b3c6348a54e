"""What a rule does with `input`, and for which calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from twogate.permission.rego.syntax import Ref, within
from twogate.workbench.lint.values import Constant, Field

Test = Literal["equals", "startswith", "endswith", "contains"]
NAME, SERVER = ("tool", "name"), ("tool", "server")
KIND, PROGRAM = ("action", "kind"), ("action", "program")
SELECTORS: tuple[Ref, ...] = (NAME, SERVER, KIND, PROGRAM)


@dataclass(frozen=True)
class Condition:
    """One of the SELECTORS passes a test against one of some texts."""

    path: Ref
    test: Test
    texts: frozenset[object]
    negated: bool = False

    def holds(self, value: object) -> bool:
        return any(passes(self.test, value, text) for text in self.texts) != self.negated


def passes(test: Test, value: object, text: object) -> bool:
    if test == "equals" or not (isinstance(value, str) and isinstance(text, str)):
        return value == text
    if test == "contains":
        return text in value
    return value.startswith(text) if test == "startswith" else value.endswith(text)


@dataclass(frozen=True)
class Touch:
    """One use of a field.

    `read`: any. `compared`: with `constant`. `relied_on`: in a way that an absent field defeats,
    such as `!=`. `missed`: the rule holds if the field is absent. `matched` and `ordered`: it
    alone is held against `literals`, by `test` or by size.
    """

    how: Literal["read", "compared", "relied_on", "missed", "matched", "ordered"]
    field: Field
    constant: Constant | None = None
    test: Test = "equals"
    scope: frozenset[Condition] = frozenset()
    needed: bool = True
    """The rule cannot hold by another way."""
    shared: bool = False
    """It is read in one of a helper's several definitions, which may be meant for other callers."""
    literals: frozenset[Constant] = frozenset()


@dataclass
class Trace:
    touches: set[Touch] = field(default_factory=set)
    conditions: set[Condition] = field(default_factory=set)
    present: set[Ref] = field(default_factory=set)
    """Fields that the rule tests for, so that it is plainly about calls that have them."""

    def add(self, other: "Trace") -> None:
        self.touches |= other.touches
        self.conditions |= other.conditions
        self.present |= other.present

    def add_aside(self, other: "Trace") -> None:
        """Add what may fail without harm: the inside of a `not` or of a comprehension."""
        kept = (touch for touch in other.touches if touch.how not in ("relied_on", "missed"))
        self.touches.update(replace(touch, needed=False) for touch in kept)

    def close(self) -> Self:
        """At the end of a body, its conditions apply to all that it touched."""
        self.touches = {
            touch if touch.shared else replace(touch, scope=touch.scope | self.conditions)
            for touch in self.touches
            if touch.how != "relied_on" or not self._is_guarded(touch.field.path)
        }
        return self

    def _is_guarded(self, path: Ref) -> bool:
        return any(within(tested, path) for tested in self.present)


def either(ways: Sequence[Trace]) -> Trace:
    """The trace of a rule with these definitions."""
    if len(ways) <= 1:
        return ways[0] if ways else Trace()
    touches = {
        replace(touch, needed=False, shared=touch.how in ("read", "matched", "ordered"))
        for way in ways
        for touch in way.touches
    }
    shared = set.intersection(*(way.conditions for way in ways))
    for path in SELECTORS:
        each = [named(way.conditions, path) for way in ways]
        if all(each):
            shared.add(Condition(path, "equals", frozenset().union(*each)))
    return Trace(touches, shared, set().union(*(way.present for way in ways)))


def named(conditions: Iterable[Condition], path: Ref) -> frozenset[object]:
    """The values that these conditions spell out for a selector."""
    spelt = (c for c in conditions if c.path == path and c.test == "equals" and not c.negated)
    return frozenset().union(*(condition.texts for condition in spelt))
